//! Loops over operands that lie in every way, against one element at a time.

use super::{Ending, Loop, Operand};
use crate::reduce::Fold;
use crate::testing::{Tensor, assert_near, noise, with_each_context};
use crate::{Context, DType, Layout};

fn whole_numbers(seed: usize, count: usize) -> Vec<f64> {
    noise(seed, count).iter().map(|x| (x * 9.0).round() + 0.0).collect()
}

/// Dense; repeated along the first or the last axis; reversed; and with its axes in reverse order.
fn layouts(sizes: [usize; 3]) -> Vec<(isize, Layout)> {
    let [a, b, c] = sizes.map(|size| size as isize);
    let strides = [
        (0, [b * c, c, 1]),
        (0, [0, c, 1]),
        (0, [b, 1, 0]),
        (c - 1, [b * c, c, -1]),
        (0, [1, a, a * b]),
    ];
    strides.map(|(start, strides)| (start, Layout(sizes.into_iter().zip(strides).collect()))).into()
}

#[test]
fn differences_and_their_reductions_agree_with_plain_loops() {
    let all_sizes = [
        [3, 1, 5],
        [70, 5, 1],
        [70, 3, 1],
        [40, 23, 1],
        [2, 9000, 1],
        [5, 300, 1],
        [2, 700, 7],
        [3, 6, 2500],
        [50, 9, 40],
        [37, 3, 19],
    ];
    let dtypes = [DType::F32, DType::F64, DType::S32];
    with_each_context(|context| {
        // The other sets add nothing that a loop uses.
        if !["portable", "avx2", "avx512"].contains(&context.instructions.name()) {
            return;
        }
        for (index, (sizes, lowered)) in
            all_sizes.into_iter().flat_map(|x| [(x, false), (x, true)]).enumerate()
        {
            let mut context = context;
            context.lowered = lowered;
            for (turn, (start, layout)) in layouts(sizes).into_iter().enumerate() {
                check(context, dtypes[(index + turn) % 3], sizes, start, layout);
            }
        }
    });
}

fn check(
    context: Context,
    dtype: DType,
    sizes @ [outer, length, inner]: [usize; 3],
    start: isize,
    layout: Layout,
) {
    let case = format!("{dtype} by {layout:?} with {:?}", context.instructions);
    let [xs, ys] = [1, 2].map(|seed| whole_numbers(seed, outer * length * inner));
    let pairs = xs.iter().zip(layout.offsets(start));
    let terms: Vec<_> = pairs.map(|(x, offset)| (x - ys[offset as usize]).abs()).collect();
    let [x, y, whole] = [&xs, &ys, &terms].map(|values| Tensor::new(dtype, &sizes, values));
    let operands = &[
        Operand::new(&x.input(), 0, x.layout()).unwrap(),
        Operand::new(&y.input(), start, layout).unwrap(),
        Operand::new(&whole.input(), 0, whole.layout()).unwrap(),
    ];
    let expect = |ending: Option<Ending>, dtype, expected: Vec<f64>| {
        let expected: Vec<_> = expected.into_iter().map(|x| (x, 0.0)).collect();
        for (operands, steps) in [(&operands[..2], "subtract 0 1,abs 2"), (&operands[2..], "")] {
            let mut out = Tensor::unwritten(dtype, &[expected.len()]);
            let reduction = ending.map(|ending| (1..2, ending));
            Loop { operands, steps, reduction }.run(context, out.output()).unwrap();
            assert_near(&out.values(), &expected, &case);
        }
    };
    let lines: Vec<Vec<_>> = (0..outer * inner)
        .map(|cell| {
            (0..length)
                .map(|at| terms[(cell / inner * length + at) * inner + cell % inner])
                .collect()
        })
        .collect();
    let each = |of_line: &dyn Fn(&[f64]) -> f64| lines.iter().map(|line| of_line(line)).collect();

    expect(None, dtype, terms.clone());
    expect(Some(Ending::Total(Fold::Sum)), dtype, each(&|line| line.iter().sum()));
    for (of, choose) in [(Fold::Max, f64::max as fn(f64, f64) -> f64), (Fold::Min, f64::min)] {
        let best = |line: &[f64]| line.iter().copied().reduce(choose).unwrap();
        expect(Some(Ending::Total(of)), dtype, each(&best));
        for last in [false, true] {
            let place = |line: &[f64]| {
                let best = best(line);
                let mut places = (0..line.len()).filter(|&at| line[at] == best);
                if last { places.next_back() } else { places.next() }.unwrap() as f64
            };
            expect(Some(Ending::Position { of, last }), DType::S32, each(&place));
        }
    }
}

#[test]
fn wrong_steps_and_layouts_are_refused() {
    let x = Tensor::new(DType::F32, &[4], &[1.0; 4]);
    let layout = |stride| Layout([(4, stride)].into_iter().collect());
    for (start, stride) in [(1, 1), (2, -1), (-1, 1), (0, isize::MAX)] {
        assert!(Operand::new(&x.input(), start, layout(stride)).is_err(), "{start} {stride}");
    }
    let operands = &[Operand::new(&x.input(), 3, layout(-1)).unwrap()];
    with_each_context(|context| {
        let run = |steps| {
            let mut out = Tensor::unwritten(DType::F32, &[4]);
            Loop { operands, steps, reduction: None }.run(context, out.output())
        };
        assert!(run("add 0 0").is_ok());
        for steps in
            ["add 0", "add 0 1", "abs", "guess 0", "f64 0", "f64 0,add 0 1", "select 0 0 0", "f0 0"]
        {
            assert!(run(steps).is_err(), "{steps}");
        }
    });
}
