//! Each fold along each kind of axis, against plain loops.

use super::{Fold, position, reduce, scan};
use crate::testing::{Tensor, ThreeThreads, assert_near, noise};
use crate::{Context, DType, Instructions};

#[test]
fn totals_running_totals_and_positions_agree_with_plain_loops() {
    type Combine = fn(f64, f64) -> f64;
    let folds: [(Fold, Combine); 3] =
        [(Fold::Sum, |x, y| x + y), (Fold::Max, f64::max), (Fold::Min, f64::min)];
    let all_sizes = [[3, 1, 1], [9, 5, 1], [4, 700, 1], [2, 30, 7], [300, 20, 24]];
    for (sizes @ [outer, length, inner], dtype) in
        all_sizes.into_iter().zip([DType::F64, DType::S32, DType::F32].into_iter().cycle())
    {
        // Whole numbers, so that sums are exact and there are ties.
        let values: Vec<_> =
            noise(length, outer * length * inner).iter().map(|x| (x * 9.0).round() + 0.0).collect();
        let x = Tensor::new(dtype, &sizes, &values);
        let line = |cell: usize| {
            values[cell / inner * length * inner + cell % inner..]
                .iter()
                .step_by(inner)
                .take(length)
                .copied()
        };
        let check = |found: Tensor, expected: &dyn Fn(usize) -> f64, what: &str| {
            let found = found.values();
            let expected: Vec<_> = (0..found.len()).map(|index| (expected(index), 0.0)).collect();
            assert_near(&found, &expected, &format!("{what} of {dtype}{sizes:?}"));
        };

        Context::enter(&ThreeThreads, Instructions::best(), None, |context| {
            for (fold, combine) in folds {
                let total = |cell| line(cell).reduce(combine).unwrap();
                let mut out = Tensor::unwritten(dtype, &[outer, inner]);
                reduce(context, fold, &x.input(), out.output()).unwrap();
                check(out, &total, &format!("{fold:?}"));

                let mut out = Tensor::unwritten(dtype, &sizes);
                scan(context, fold, 1, false, &x.input(), out.output()).unwrap();
                let so_far = |at: usize| {
                    let cell = at / (length * inner) * inner + at % inner;
                    line(cell).take(at / inner % length + 1).reduce(combine).unwrap()
                };
                check(out, &so_far, &format!("running {fold:?}"));

                for last in [false, true].into_iter().filter(|_| fold != Fold::Sum) {
                    let mut out = Tensor::unwritten(DType::S32, &[outer, inner]);
                    position(context, fold, last, &x.input(), out.output()).unwrap();
                    let place = |cell| {
                        let best = total(cell);
                        let mut places = line(cell).enumerate().filter(|&(_, x)| x == best);
                        if last { places.next_back() } else { places.next() }.unwrap().0 as f64
                    };
                    check(out, &place, &format!("position of {fold:?}"));
                }
            }
        });
    }
}
