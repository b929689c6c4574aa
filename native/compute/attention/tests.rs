//! Masks of every shape and spelling, against plain loops that read all keys.

use super::{Attention, attention};
use crate::formula::Formula;
use crate::formula::Operation::{self, *};
use crate::testing::{Tensor, assert_near, noise, with_each_context};
use crate::{DType, Layout, View, ViewMut};

const BATCH: usize = 2;
const HEADS: usize = 3;
const DEPTH: usize = 16;
const KEYS: usize = 150;

/// Whether the query of a sequence may see a key.
type Admits = fn(usize, usize, usize) -> bool;

const MASKS: [(&str, Admits); 6] = [
    ("causal", |_, query, key| key <= query),
    ("padded on the left", |sequence, query, key| key <= query && key >= 37 + 200 * sequence),
    ("padded on the right", |sequence, _, key| key < 9 + 70 * sequence),
    ("a window", |_, query, key| key.abs_diff(query + 60) < 20),
    ("with holes", |sequence, query, key| (key * 7 + query + sequence) % 5 == 0 && query % 9 > 0),
    ("open", |_, _, _| true),
];

#[derive(Clone, Copy, Debug)]
enum Spelling {
    Added(f32),
    Selected(f32),
}

impl Spelling {
    fn logit(self, score: f64, admitted: bool) -> f64 {
        match self {
            _ if admitted => score,
            Self::Added(low) => f64::from(score as f32 + low),
            Self::Selected(low) => low.into(),
        }
    }

    fn code(self) -> Vec<i64> {
        let (Self::Added(low) | Self::Selected(low)) = self;
        let low = [low.to_bits().into()];
        let masking: [(Operation, &[i64]); 2] = match self {
            Self::Added(_) => [(Select, &[1, 3, 2]), (Add, &[0, 4])],
            Self::Selected(_) => [(Negate, &[3]), (Select, &[1, 0, 2])],
        };
        let operands: [(Operation, &[i64]); 4] =
            [(Operand, &[0]), (Operand, &[1]), (Constant, &low), (Constant, &[0])];
        let softmax: [(Operation, &[i64]); 4] =
            [(Greatest, &[5]), (ExpOfDifference, &[5, 6]), (Sum, &[7]), (Divide, &[7, 8])];
        let steps = operands.iter().chain(&masking).chain(&softmax);
        steps.flat_map(|&(step, arguments)| [&[step as i64], arguments].concat()).collect()
    }
}

struct Case {
    admits: Admits,
    spelling: Spelling,
    rounds_values: bool,
    rows: usize,
    queries: Vec<f64>,
    keys: Vec<f64>,
    values: Vec<f64>,
}

impl Case {
    fn new(admits: Admits, spelling: Spelling, rows: usize) -> Self {
        let filled = |seed, rows| noise(seed, BATCH * HEADS * rows * DEPTH);
        let [queries, keys, values] = [filled(1, rows), filled(2, KEYS), filled(3, KEYS)];
        Self { admits, spelling, rounds_values: false, rows, queries, keys, values }
    }

    fn expected(&self) -> Vec<(f64, f64)> {
        let result = |(index, query): (usize, &[f64])| {
            let head = index / self.rows;
            let of_head = |all: &[f64]| all[head * KEYS * DEPTH..][..KEYS * DEPTH].to_vec();
            let logit = |(key, elements): (usize, &[f64])| {
                let score = query.iter().zip(elements).map(|(x, y)| x * y).sum();
                self.spelling.logit(score, (self.admits)(head / HEADS, index % self.rows, key))
            };
            let logits: Vec<_> = of_head(&self.keys).chunks(DEPTH).enumerate().map(logit).collect();
            let greatest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let powers: Vec<_> = logits.iter().map(|logit| (logit - greatest).exp()).collect();
            let values = of_head(&self.values);
            (0..DEPTH).map(move |column| {
                let terms = powers.iter().zip(values[column..].iter().step_by(DEPTH));
                (terms.map(|(x, y)| x * y).sum::<f64>() / powers.iter().sum::<f64>(), 1e-5)
            })
        };
        self.queries.chunks(DEPTH).enumerate().flat_map(result).collect()
    }

    fn check(&self, expected: &[(f64, f64)], name: &str) {
        let rows = self.rows;
        let tensor = |rows, values| Tensor::new(DType::F32, &[BATCH, HEADS, rows, DEPTH], values);
        let queries = tensor(rows, &self.queries);
        let keys = tensor(KEYS, &self.keys);
        let values = tensor(KEYS, &self.values);
        let admitted = |at: usize| (self.admits)(at / KEYS / rows, at / KEYS % rows, at % KEYS);
        let mask: Vec<_> =
            (0..BATCH * rows * KEYS).map(|at| u8::from(admitted(at)).into()).collect();
        let mask = Tensor::new(DType::Pred, &[BATCH, rows, KEYS], &mask);
        let Layout(mut axes) = mask.layout();
        axes.insert(1, (HEADS, 0));

        with_each_context(|mut context| {
            context.lowered = rows < 8;
            let mut out = Tensor::unwritten(DType::F32, &[BATCH, HEADS, rows, DEPTH]);
            let layout = out.layout();
            let layer = Attention {
                queries: queries.view(),
                keys: keys.view().rearranged(&[0, 1, 3, 2]),
                values: values.view(),
                formula: Formula::new(&self.spelling.code(), 2, context.instructions).unwrap(),
                others: vec![View::new(mask.input(), Layout(axes.clone())).unwrap()],
                result: ViewMut::new(out.output(), layout).unwrap(),
                rounds_values: self.rounds_values,
            };
            attention(context, layer, None).unwrap();
            assert_near(&out.values(), expected, &format!("{name}, {:?}", self.spelling));
        });
    }
}

#[test]
fn any_mask_gives_what_all_keys_give() {
    let spellings = [
        Spelling::Added(f32::MIN),
        Spelling::Added(f32::NEG_INFINITY),
        Spelling::Selected(-1e4),
        Spelling::Selected(-3.0),
    ];
    for (index, (name, admits)) in MASKS.into_iter().enumerate() {
        for spelling in [spellings[0], spellings[1 + index % 3]] {
            for rows in [1, 3, 7, 61] {
                let case = Case::new(admits, spelling, rows);
                case.check(&case.expected(), name);
            }
        }
    }
}

#[test]
fn rounded_values_err_by_no_more_than_bf16_with_any_mask() {
    for (name, admits) in MASKS {
        let case = Case { rounds_values: true, ..Case::new(admits, Spelling::Added(f32::MIN), 61) };
        // The weights add up to 1 and no value is above that, so this is what one rounding may err by.
        let expected: Vec<_> = case.expected().iter().map(|&(sum, _)| (sum, 1.0 / 256.0)).collect();
        case.check(&expected, name);
    }
}

#[test]
fn keys_that_are_masked_out_are_not_read() {
    let mut case = Case::new(MASKS[2].1, Spelling::Added(f32::MIN), 40);
    let expected = case.expected();
    for all in [&mut case.keys, &mut case.values] {
        all.chunks_mut(KEYS * DEPTH).for_each(|head| head[79 * DEPTH..].fill(f64::NAN));
    }
    case.check(&expected, "NaN in the padding");
}

#[test]
fn masked_keys_count_again_beside_scores_that_are_lower_still() {
    for rows in [2, 40] {
        let mut case = Case::new(MASKS[2].1, Spelling::Selected(-1e4), rows);
        case.queries.fill(-1e3);
        case.keys.fill(1.0);
        case.check(&case.expected(), "scores of -16,000");
    }
}

#[test]
fn a_nan_in_a_query_stays_in_its_row_though_that_sees_no_key() {
    let mut case = Case::new(MASKS[1].1, Spelling::Added(f32::MIN), 61);
    case.queries[3 * DEPTH] = f64::NAN;
    case.check(&case.expected(), "a NaN in a padded query");
}
