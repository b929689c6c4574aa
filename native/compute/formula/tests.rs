//! Formulas with several results, along each choice of axes, against plain loops.

use super::Operation::{self, *};
use super::{Formula, evaluate};
use crate::testing::{Tensor, assert_near, noise, with_each_context};
use crate::{Context, DType, Layout, View, ViewMut};

/// A norm of the first operand, times the second.
const NORM: [(Operation, &[i64]); 10] = [
    (Operand, &[0]),
    (Mean, &[0]),
    (Subtract, &[0, 1]),
    (Multiply, &[2, 2]),
    (Sum, &[3]),
    (Rsqrt, &[4]),
    (Multiply, &[2, 5]),
    (Operand, &[1]),
    (Multiply, &[6, 7]),
    (Greatest, &[8]),
];

fn formula(
    context: Context,
    steps: &[(Operation, &[i64])],
    operands: usize,
    results: &[i64],
) -> Formula {
    let code: Vec<_> =
        steps.iter().flat_map(|&(step, arguments)| [&[step as i64], arguments].concat()).collect();
    Formula::with_results(&code, operands, results, context.instructions).unwrap()
}

fn run(
    context: Context,
    formula: &Formula,
    reduced: &[usize],
    operands: &[View],
    results: &mut [Tensor],
) {
    let views = results.iter_mut().map(|tensor| {
        let layout = tensor.layout();
        ViewMut::new(tensor.output(), layout).unwrap()
    });
    evaluate(context, formula, reduced, operands, views.collect(), Default::default()).unwrap();
}

fn kept(sizes: &[usize], reduced: &[usize]) -> Vec<usize> {
    sizes
        .iter()
        .enumerate()
        .map(|(axis, &size)| if reduced.contains(&axis) { 1 } else { size })
        .collect()
}

/// Dense but for the `repeated` axes.
fn broadcast(sizes: &[usize], repeated: &[usize]) -> Layout {
    let Layout(mut axes) = Layout::dense(&kept(sizes, repeated));
    repeated.iter().for_each(|&axis| axes[axis] = (sizes[axis], 0));
    Layout(axes)
}

#[test]
fn a_norm_and_its_statistics_come_from_one_call() {
    let cases: [(&[usize], &[usize]); 10] = [
        (&[70], &[0]),
        (&[5, 37], &[1]),
        (&[3, 40, 128], &[2]),
        (&[37, 5], &[0]),
        (&[700, 48], &[0]),
        (&[3, 9, 1100], &[1]),
        (&[2, 3, 4, 5, 6], &[1, 3]),
        (&[30, 7, 200], &[0, 2]),
        (&[20, 30], &[0, 1]),
        (&[2, 66_000], &[1]),
    ];
    for (sizes, reduced) in cases {
        let x = Tensor::new(DType::F32, sizes, &noise(1, sizes.iter().product()));
        let scale_sizes = kept(sizes, &[0]);
        let scale = Tensor::new(DType::Bf16, &scale_sizes, &noise(2, scale_sizes.iter().product()));
        let kept = kept(sizes, reduced);

        // Which result of the reduction, and which scale, each element has.
        let cells = broadcast(sizes, reduced).offsets(0);
        let scales = scale.values();
        let scales: Vec<_> =
            broadcast(sizes, &[0]).offsets(0).iter().map(|&at| scales[at as usize]).collect();
        let fold = |start: f64, terms: &[f64], combine: fn(f64, f64) -> f64| {
            let mut totals = vec![start; kept.iter().product()];
            cells
                .iter()
                .zip(terms)
                .for_each(|(&cell, &x)| totals[cell as usize] = combine(totals[cell as usize], x));
            totals
        };
        let with = |terms: &[f64], totals: &[f64], combine: fn(f64, f64) -> f64| -> Vec<f64> {
            terms.iter().zip(&cells).map(|(&x, &cell)| combine(x, totals[cell as usize])).collect()
        };
        let sums = fold(0.0, &x.values(), |total, x| total + x);
        let means: Vec<_> =
            sums.iter().map(|sum| sum / (cells.len() / sums.len()) as f64).collect();
        let centred = with(&x.values(), &means, |x, mean| x - mean);
        let squares = fold(0.0, &centred, |total, x| total + x * x);
        let normed = with(&centred, &squares, |x, squares| x / squares.sqrt());
        let scaled: Vec<_> = normed.iter().zip(scales).map(|(x, scale)| x * scale).collect();
        let greatest = fold(f64::NEG_INFINITY, &scaled, f64::max);

        with_each_context(|context| {
            let operands = [x.view(), View::new(scale.input(), broadcast(sizes, &[0])).unwrap()];
            let mut results = [
                Tensor::unwritten(DType::F32, sizes),
                Tensor::unwritten(DType::F32, &kept),
                Tensor::unwritten(DType::F32, &kept),
                Tensor::unwritten(DType::F32, &kept),
                Tensor::unwritten(DType::Bf16, sizes),
                Tensor::unwritten(DType::F32, sizes),
            ];
            run(
                context,
                &formula(context, &NORM, 2, &[8, 1, 4, 9, 8, 2]),
                reduced,
                &operands,
                &mut results,
            );

            let expected = [
                (&scaled, 1e-6),
                (&means, 1e-6),
                (&squares, 2e-6),
                (&greatest, 1e-6),
                (&scaled, 4e-3),
                (&centred, 1e-6),
            ];
            for (index, (result, (values, error))) in results.iter().zip(expected).enumerate() {
                let values: Vec<_> =
                    values.iter().map(|&x| (x, error * x.abs().max(1.0))).collect();
                assert_near(
                    &result.values(),
                    &values,
                    &format!("result {index} of {sizes:?} along {reduced:?}"),
                );
            }
        });
    }
}

#[test]
fn the_mean_of_equal_elements_is_exact_and_a_nan_stays_in_its_own_maximum() {
    let steps: [(Operation, &[i64]); 3] = [(Operand, &[0]), (Mean, &[0]), (Greatest, &[0])];
    let value = f64::from(1234.567_f32);
    for (sizes, axis) in [([2, 777], 1), ([2, 70_001], 1), ([70_001, 2], 0)] {
        let mut values = vec![value; sizes[0] * sizes[1]];
        values[sizes[0] * sizes[1] - 1] = f64::NAN;
        let x = Tensor::new(DType::F32, &sizes, &values);
        with_each_context(|context| {
            let mut results = [0, 1].map(|_| Tensor::unwritten(DType::F32, &kept(&sizes, &[axis])));
            run(context, &formula(context, &steps, 1, &[1, 2]), &[axis], &[x.view()], &mut results);
            for result in results {
                assert_near(
                    &result.values(),
                    &[(value, 0.0), (f64::NAN, 0.0)],
                    &format!("{sizes:?}"),
                );
            }
        });
    }
}

#[test]
fn a_value_that_waits_in_a_result_reaches_all_its_readers() {
    let steps: [(Operation, &[i64]); 8] = [
        (Operand, &[0]),
        (Greatest, &[0]),
        (ExpOfDifference, &[0, 1]),
        (Sum, &[2]),
        (Subtract, &[2, 3]),
        (Greatest, &[4]),
        (Add, &[2, 0]),
        (Divide, &[2, 3]),
    ];
    for (sizes, axis) in [([9, 7], 1), ([3, 1041], 1), ([2, 70_001], 1), ([301, 1100], 0)] {
        let x = Tensor::new(DType::F32, &sizes, &noise(3, sizes[0] * sizes[1]));
        let values = x.values();
        let cells = broadcast(&sizes, &[axis]).offsets(0);
        let mut maxima = vec![f64::NEG_INFINITY; sizes[1 - axis]];
        let mut sums = vec![0.0; sizes[1 - axis]];
        let each = || values.iter().zip(cells.iter().map(|&cell| cell as usize));
        each().for_each(|(&x, cell)| maxima[cell] = maxima[cell].max(x));
        each().for_each(|(x, cell)| sums[cell] += (x - maxima[cell]).exp());
        let power = |x: &f64, cell: usize| (x - maxima[cell]).exp();
        let expected: [Vec<_>; 3] = [
            each().map(|(x, cell)| power(x, cell) / sums[cell]).map(|y| (y, 2e-6 * y)).collect(),
            each().map(|(x, cell)| (power(x, cell) + x, 2e-6)).collect(),
            sums.iter().map(|sum| (1.0 - sum, 2e-6 * sum)).collect(),
        ];

        with_each_context(|context| {
            let shapes = [&sizes[..], &sizes, &kept(&sizes, &[axis])];
            let mut results = shapes.map(|sizes| Tensor::unwritten(DType::F32, sizes));
            let formula = formula(context, &steps, 1, &[7, 6, 5]);
            run(context, &formula, &[axis], &[x.view()], &mut results);
            for (result, expected) in results.iter().zip(&expected) {
                assert_near(&result.values(), expected, &format!("{sizes:?}"));
            }
        });
    }
}
