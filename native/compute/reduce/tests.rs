//! Each running fold along each kind of axis, against plain loops.

use super::{Fold, scan};
use crate::testing::{Tensor, ThreeThreads, assert_near, noise};
use crate::{Context, DType, Instructions};

#[test]
fn running_totals_agree_with_plain_loops() {
    type Combine = fn(f64, f64) -> f64;
    let folds: [(Fold, Combine); 3] =
        [(Fold::Sum, |x, y| x + y), (Fold::Max, f64::max), (Fold::Min, f64::min)];
    let all_sizes = [[3, 1, 1], [9, 5, 1], [4, 700, 1], [2, 30, 7], [300, 20, 24]];
    for (sizes @ [outer, length, inner], dtype) in
        all_sizes.into_iter().zip([DType::F64, DType::S32, DType::F32].into_iter().cycle())
    {
        // Whole numbers, so that sums are exact.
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
                let mut out = Tensor::unwritten(dtype, &sizes);
                scan(context, fold, 1, false, &x.input(), out.output()).unwrap();
                let so_far = |at: usize| {
                    let cell = at / (length * inner) * inner + at % inner;
                    line(cell).take(at / inner % length + 1).reduce(combine).unwrap()
                };
                check(out, &so_far, &format!("running {fold:?}"));
            }
        });
    }
}
