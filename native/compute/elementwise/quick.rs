//! Functions of floats for large tensors, which take whole vectors at a time.
//!
//! Each stays within its bound in docs/accuracy.md, which only some of glibc's do.

use bytemuck::{bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use num_traits::{AsPrimitive, Float};

use super::function::{Function, Runs};
use super::libmvec::{Routine, WIDEST};
use super::wider::{DoubleDouble, Wider};
use super::{polynomials, series};
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::formula::{Formula, Operation};
use crate::matrix::{Matrix, MatrixMut};
use crate::number::{Number, flushed};
use crate::simd::{Instructions, Set};

/// The elements that are converted at a time.
const RUN: usize = 256;

impl Function {
    /// As `named`, but the last bits may differ.
    pub fn quick(name: &str, dtype: DType, instructions: Instructions) -> Result<Self> {
        let of_formula = |operation| Some(of_formula(operation, instructions));
        let found = match (name, dtype) {
            ("exp", DType::F32) => of_formula(Operation::Exp),
            ("log", DType::F32) => of_formula(Operation::Log),
            ("sigmoid", DType::F32) => of_formula(Operation::Logistic),
            ("tanh", DType::F32) => of_formula(Operation::Tanh),
            ("erf", DType::F32) => of_formula(Operation::Erf),
            ("erf_inv", DType::F32) => of_formula(Operation::ErfInv),
            ("rsqrt", DType::F32) => {
                Some(Self::unary([dtype; 2], |x: f32| f64::from(x).sqrt().recip() as f32))
            }
            ("remainder", DType::F32) => Some(Self::new(&[dtype; 2], dtype, remainders)),
            ("expm1" | "log1p" | "sinh" | "asinh" | "acosh" | "atanh" | "erfc", DType::F32) => {
                of_library::<f32, f32>(name, instructions)
            }
            ("cosh" | "cbrt", DType::F32) => of_library::<f32, f64>(name, instructions),
            (
                "pow" | "expm1" | "log1p" | "sinh" | "cosh" | "asinh" | "acosh" | "atanh" | "erfc",
                DType::F64,
            ) => of_library::<f64, f64>(name, instructions),
            (_, DType::F32) => of_series::<f32, f64>(name, instructions),
            (_, DType::F64) => of_series::<f64, DoubleDouble>(name, instructions),
            _ => None,
        };
        let function = found.map_or_else(|| Self::named(name, dtype), Ok)?;
        Ok(match (name, dtype) {
            ("pow", DType::F32) => with_simple_powers::<f32>(function),
            ("pow", DType::F64) => with_simple_powers::<f64>(function),
            _ => function,
        })
    }
}

/// An eager power has its exponent as an operand, so no pass has seen that it is a square or a root.
fn with_simple_powers<T: Element + Float>(power: Function) -> Function {
    let square = Function::unary([T::DTYPE; 2], |x: T| x * x);
    // Unlike the root, the power is positive for -0 and for -∞.
    let root =
        Function::unary(
            [T::DTYPE; 2],
            |x: T| {
                if x.is_infinite() { x.abs() } else { x.sqrt().abs() }
            },
        );
    let two = T::one() + T::one();
    Function::new(&[T::DTYPE; 2], T::DTYPE, move |instructions, runs, out| {
        let exponents = cast_slice::<_, T>(runs[1]);
        let all_are =
            |y: T| exponents.first() == Some(&y) && runs[1].starts_with(&runs[1][size_of::<T>()..]);
        let simple = [(two, &square), (two.recip(), &root)].into_iter().find(|&(y, _)| all_are(y));
        (simple.map_or(&power, |(_, function)| function).apply)(instructions, runs, out);
    })
}

fn of_formula(operation: Operation, instructions: Instructions) -> Function {
    let code = [Operation::Operand as i64, 0, operation as i64, 0];
    let formula = Formula::new(&code, 1, instructions).expect("one step of one operand");
    Function::new(&[DType::F32], DType::F32, move |_, [x, ..], out| {
        formula.run(&[Matrix::of_row(x, DType::F32)], &mut [MatrixMut::of_row(out, DType::F32)]);
    })
}

fn of_series<T, W: Wider>(name: &str, instructions: Instructions) -> Option<Function>
where
    T: Element + Float + Into<f64>,
    f64: AsPrimitive<T>,
{
    macro_rules! each {
        (|$x:pat_param, $y:pat_param| $result:expr) => {
            with_exceptions::<T>(
                name,
                #[inline(always)]
                |x: T, y: T| {
                    let ($x, $y): (f64, f64) = (x.into(), y.into());
                    $result.as_()
                },
            )
        };
    }
    // Their sums need a fused multiply-add.
    if cfg!(target_arch = "x86_64") && !instructions.include(Set::Avx2) {
        return None;
    }
    match name {
        "log" => each!(|x, _| series::log::<W>(x)),
        "sin" => each!(|x, _| series::sin::<W>(x)),
        "cos" => each!(|x, _| series::cos::<W>(x)),
        "tan" => each!(|x, _| series::tan::<W>(x)),
        "asin" => with_exceptions::<T>(
            name,
            #[inline(always)]
            |x, _| polynomials::asin(x),
        ),
        "acos" => with_exceptions::<T>(
            name,
            #[inline(always)]
            |x, _| polynomials::acos(x),
        ),
        "atan" => each!(|x, _| series::atan::<W>(x)),
        "cbrt" if W::FOR_F64 => each!(|x, _| series::cbrt::<W>(x)),
        "atan2" => each!(|y, x| series::atan2::<W>(y, x)),
        "pow" if !W::FOR_F64 => each!(|x, y| series::pow(x, y)),
        "exp" if W::FOR_F64 => each!(|x, _| polynomials::exp(x)),
        "sigmoid" if W::FOR_F64 => each!(|x, _| polynomials::sigmoid(x)),
        "tanh" if W::FOR_F64 => each!(|x, _| polynomials::tanh(x)),
        "erf" if W::FOR_F64 => each!(|x, _| polynomials::erf(x)),
        "erf_inv" if W::FOR_F64 => each!(|x, _| polynomials::erf_inv(x)),
        _ => None,
    }
}

/// Takes `each` in vectors, and then the slow function of this name wherever that has given NaN.
fn with_exceptions<T: Element + Float>(
    name: &str,
    each: impl Fn(T, T) -> T + Copy + Sync + 'static,
) -> Option<Function> {
    let slow = Function::named(name, T::DTYPE).ok()?;
    let arity = slow.arity();
    Some(Function::new(&[T::DTYPE; 2][..arity], T::DTYPE, move |instructions, runs, out| {
        let [x, y] = [runs[0], runs[arity - 1]].map(cast_slice::<_, T>);
        let out = cast_slice_mut::<_, T>(out);
        let any_left = instructions.widest(
            #[inline(always)]
            || {
                let mut any_left = false;
                for ((out, &x), &y) in out.iter_mut().zip(x).zip(y) {
                    *out = each(x, y);
                    any_left |= out.is_nan();
                }
                any_left
            },
        );
        if any_left {
            for ((out, x), y) in out.iter_mut().zip(x).zip(y).filter(|((out, _), _)| out.is_nan()) {
                (slow.apply)(instructions, [bytes_of(x), bytes_of(y), &[]], bytes_of_mut(out));
            }
        }
    }))
}

/// Of `T`, by the library's function of `W`.
fn of_library<T, W>(name: &str, instructions: Instructions) -> Option<Function>
where
    T: Element + Float + AsPrimitive<W>,
    W: Element + Float + AsPrimitive<T>,
{
    let arity = if name == "pow" { 2 } else { 1 };
    let routine = Routine::find::<W>(name, arity, instructions)?;
    Some(Function::new(&[T::DTYPE; 2][..arity], T::DTYPE, move |instructions, runs, out| {
        // The library is slow for arguments outside a function's domain, and 1 is in nearly all.
        let mut operands = [[W::one(); RUN]; 2];
        instructions.widest(
            #[inline(always)]
            || {
                for (index, out) in cast_slice_mut::<_, T>(out).chunks_mut(RUN).enumerate() {
                    for (operand, run) in operands.iter_mut().zip(&runs[..arity]) {
                        let elements = &cast_slice::<_, T>(run)[index * RUN..];
                        for (to, &x) in operand.iter_mut().zip(elements) {
                            *to = flushed(x).as_();
                        }
                    }
                    let [x, y] = &mut operands;
                    let whole = out.len().next_multiple_of(WIDEST / size_of::<W>());
                    x[out.len()..whole].fill(W::one());
                    routine.apply(cast_slice_mut(&mut x[..whole]), cast_slice(&y[..whole]));
                    for (out, x) in out.iter_mut().zip(x) {
                        *out = flushed(x.as_());
                    }
                }
            },
        );
    }))
}

/// While the quotient is below 2²⁸, f64 has its whole part and the product with that exactly.
fn remainders(instructions: Instructions, [x, y, _]: Runs, out: &mut [u8]) {
    let pairs = || cast_slice::<_, f32>(x).iter().zip(cast_slice::<_, f32>(y));
    let out = cast_slice_mut::<_, f32>(out);
    let all_exact = instructions.widest(
        #[inline(always)]
        || {
            let mut all_exact = true;
            for (out, (&x, &y)) in out.iter_mut().zip(pairs()) {
                let quotient = (f64::from(x) / f64::from(y)).trunc();
                *out = ((f64::from(x) - quotient * f64::from(y)) as f32).copysign(x);
                all_exact &= (quotient.abs() < f64::from(1 << 28)) & y.is_finite();
            }
            all_exact
        },
    );
    if !all_exact {
        out.iter_mut().zip(pairs()).for_each(|(out, (&x, &y))| *out = x.remainder(y));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subnormals::without_subnormals;
    use crate::testing::noise;

    /// Each with its bound in docs/accuracy.md for f32.
    const BOUNDS: [(&str, f64); 20] = [
        ("cbrt", 0.73),
        ("pow", 1.9),
        ("expm1", 5.5),
        ("log1p", 2.4),
        ("sin", 0.56),
        ("cos", 0.56),
        ("tan", 1.7),
        ("asin", 2.1),
        ("acos", 1.9),
        ("atan", 0.81),
        ("atan2", 1.4),
        ("sinh", 2.3),
        ("cosh", 2.3),
        ("asinh", 2.8),
        ("acosh", 3.3),
        ("atanh", 2.6),
        ("erfc", 4.6),
        ("rsqrt", 1.0),
        ("remainder", 0.0),
        ("erf_inv", 3.1),
    ];

    fn apply<T: Element>(
        function: &Function,
        instructions: Instructions,
        x: &[T],
        y: &[T],
    ) -> Vec<T> {
        let mut out = x.to_vec();
        let runs = [cast_slice(x), cast_slice(y), &[]];
        without_subnormals(|| (function.apply)(instructions, runs, cast_slice_mut(&mut out)));
        out
    }

    /// By how many steps of f64 the quick function differs from the slow one, at each argument.
    fn steps_apart(name: &str, instructions: Instructions, x: &[f64], y: &[f64]) -> Vec<u64> {
        let functions =
            [Function::quick(name, DType::F64, instructions), Function::named(name, DType::F64)];
        let [found, exact] = functions.map(|each| apply(&each.unwrap(), instructions, x, y));
        let steps = found.iter().zip(exact).map(|(found, exact)| match exact.is_nan() {
            true => u64::from(!found.is_nan()) * u64::MAX,
            false => found.to_bits().abs_diff(exact.to_bits()),
        });
        steps.collect()
    }

    fn arguments() -> (Vec<f64>, Vec<f64>) {
        let special = [0.0, 1.0, 0.5, 1e-300, f64::INFINITY, f64::NAN, f64::MAX, 1e7, 708.2, 709.5];
        let special = [special, special.map(|x| -x)].concat();
        let scales = [1.0, 1.0, 3.0, 90.0, 1e-20, 1e5, 1e200].into_iter().cycle();
        // The noise has only the digits of f32.
        let ordinary = noise(1, 20_001).into_iter().zip(scales).map(|(x, scale)| x / 1.01 * scale);
        let steps = (1..2000).map(f64::from);
        let near_one = steps.clone().map(|step| 1.0 - step * step * f64::EPSILON);
        let near_zeros = steps.map(|step| step * step / 8.0 * std::f64::consts::PI);
        let ordinary = ordinary.chain(near_one).chain(near_zeros);
        let pairs = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
        pairs.chain(ordinary.clone().zip(ordinary.skip(1).step_by(2).cycle())).unzip()
    }

    /// The C library's are all but rounded correctly too, so few results can differ, and by little.
    #[test]
    fn series_of_f64_agree_with_the_c_library() {
        let (x, y) = arguments();
        for instructions in Instructions::all() {
            for name in ["log", "sin", "cos", "tan", "atan", "atan2", "cbrt"] {
                let steps = steps_apart(name, instructions, &x, &y);
                assert!(steps.iter().all(|&steps| steps <= 1), "{name}");
                let different = steps.iter().sum::<u64>();
                assert!(different <= x.len() as u64 / 200, "{different} of {name} differ");
            }
        }
    }

    /// Each may differ by the whole part of its bound in docs/accuracy.md. The slow sigmoid is a step off itself.
    #[test]
    fn other_functions_of_f64_keep_their_bounds_and_special_values() {
        let (x, y) = arguments();
        let bounds = [("exp", 1), ("sigmoid", 3), ("tanh", 3), ("erf", 1), ("erf_inv", 3)];
        for instructions in Instructions::all() {
            for (name, bound) in bounds.into_iter().chain([("asin", 1), ("acos", 1)]) {
                for (steps, x) in steps_apart(name, instructions, &x, &y).into_iter().zip(&x) {
                    assert!(steps <= bound, "{name} of {x:e} is {steps} steps off");
                }
            }
        }
    }

    #[test]
    fn squares_and_roots_are_the_powers_that_they_stand_for() {
        let (x, _) = arguments();
        for instructions in Instructions::all() {
            for [first, last] in [[2.0, 2.0], [0.5, 0.5], [2.0, 0.5], [0.5, 3.0]] {
                let y = [vec![first; x.len() - 1], vec![last]].concat();
                assert!(steps_apart("pow", instructions, &x, &y).iter().all(|&steps| steps <= 1));
            }
        }
    }

    #[test]
    fn functions_of_f32_keep_their_bounds_and_special_values() {
        let special =
            [0.0, -0.0, 1.0, -1.0, 2.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX];
        let scaled =
            noise(1, 20_001).into_iter().zip([1.0, 3.0, 90.0, 1e-20, 1e9].into_iter().cycle());
        let ordinary = scaled.map(|(x, scale)| (x * scale) as f32);
        let near_one = (1..2000).map(|step| 1.0 - (step * step) as f32 * f32::EPSILON / 2.0);
        let ordinary = ordinary.chain(near_one);
        let pairs = special.iter().flat_map(|&x| special.map(|y| (x, y)));
        let all: (Vec<_>, Vec<_>) =
            pairs.chain(ordinary.clone().zip(ordinary.skip(1).step_by(2).cycle())).unzip();
        let modest = (
            all.0.iter().map(|x| x % 1e3).filter(|x| x.is_finite()).collect(),
            vec![0.37; all.0.len()],
        );

        for instructions in Instructions::all() {
            for ((name, bound), (x, y)) in
                BOUNDS.into_iter().flat_map(|row| [(row, &all), (row, &modest)])
            {
                let y = &y[..x.len()];
                let found = apply(
                    &Function::quick(name, DType::F32, instructions).unwrap(),
                    instructions,
                    x,
                    y,
                );
                let [wide_x, wide_y] =
                    [&x[..], y].map(|x| x.iter().map(|&x| x.into()).collect::<Vec<f64>>());
                let exact = apply(
                    &Function::named(name, DType::F64).unwrap(),
                    instructions,
                    &wide_x,
                    &wide_y,
                );
                for (index, (found, exact)) in found.into_iter().zip(exact).enumerate() {
                    let rounded = flushed(exact as f32);
                    let ulp = f64::from(rounded.abs() - rounded.abs().next_down());
                    let is_near =
                        rounded.is_normal() && (f64::from(found) - exact).abs() <= bound * ulp;
                    let is_same =
                        found.to_bits() == rounded.to_bits() || (found.is_nan() && exact.is_nan());
                    assert!(
                        is_near || is_same,
                        "{name} of {:?} is {found}, not {exact}",
                        (x[index], y[index])
                    );
                }
            }
        }
    }
}
