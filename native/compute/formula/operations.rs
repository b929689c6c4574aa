//! What a step can compute. A new operation is one row here, and a function if it needs one.

use super::functions;
use crate::simd::Row;
use crate::simd::{Lanes, Unrolled, Vector};

/// The vectors that a step takes at a time.
pub const UNROLL: usize = 4;

/// What runs a step, once its function is known.
pub trait Runner<V> {
    type Output;

    /// The two functions are one, for several vectors and for those that are left over.
    fn map<const N: usize>(
        self,
        several: impl Fn([Unrolled<V, UNROLL>; N]) -> Unrolled<V, UNROLL> + Copy,
        single: impl Fn([Unrolled<V, 1>; N]) -> Unrolled<V, 1> + Copy,
    ) -> Self::Output;

    fn reduce(self, of_row: impl Fn(Row<V>) -> V) -> Self::Output;
}

macro_rules! operations {
    (
        elements { $($code:literal $name:ident |$($argument:ident),*| $body:expr;)* }
        rows { $($row_code:literal $row_name:ident $method:ident;)* }
    ) => {
        /// Each has its code, which stored programs hold. Truth is 1 and falsehood 0.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operation {
            Operand = 0,
            Constant = 1,
            $($name = $code,)*
            $($row_name = $row_code,)*
        }

        impl Operation {
            pub(super) fn from_code(code: usize) -> Option<Self> {
                match code {
                    0 => Some(Self::Operand),
                    1 => Some(Self::Constant),
                    $($code => Some(Self::$name),)*
                    $($row_code => Some(Self::$row_name),)*
                    _ => None,
                }
            }

            /// How many earlier steps it reads.
            pub(super) fn arity(self) -> usize {
                match self {
                    Self::Operand | Self::Constant => 0,
                    $(Self::$name => [$(stringify!($argument)),*].len(),)*
                    $(Self::$row_name => 1,)*
                }
            }

            pub(super) fn reduces(self) -> bool {
                matches!(self, $(Self::$row_name)|*)
            }

            #[inline(always)]
            pub(super) fn run<V: Vector, R: Runner<V>>(self, runner: R) -> R::Output {
                match self {
                    Self::Operand | Self::Constant => unreachable!("they read no step"),
                    $(Self::$name => runner.map(
                        #[inline(always)] |[$($argument),*]| $body,
                        #[inline(always)] |[$($argument),*]| $body,
                    ),)*
                    $(Self::$row_name => runner.reduce(#[inline(always)] |row| row.$method()),)*
                }
            }
        }
    };
}

operations! {
    elements {
        2 Add |x, y| x + y;
        3 Subtract |x, y| x - y;
        4 Multiply |x, y| x * y;
        5 Divide |x, y| x / y;
        6 Maximum |x, y| functions::maximum(x, y);
        7 Minimum |x, y| crate::simd::minimum(x, y);
        8 Negate |x| x ^ x.splat(-0.0);
        9 Abs |x| functions::abs(x);
        10 Sqrt |x| x.sqrt();
        11 Rsqrt |x| x.splat(1.0) / x.sqrt();
        12 Exp |x| functions::exp(x);
        13 Logistic |x| functions::logistic(x);
        14 Tanh |x| functions::tanh(x);
        15 Erf |x| functions::erf(x);
        16 Less |x, y| truth(x, x.less(y));
        17 AtMost |x, y| truth(x, x.at_most(y));
        18 Equal |x, y| truth(x, x.equals(y));
        19 Unequal |x, y| x.splat(1.0) - truth(x, x.equals(y));
        20 Select |choice, x, y| Lanes::select(choice.equals(x.splat(0.0)), y, x);
        21 RoundToBf16 |x| x.rounded_to_bf16();
        22 RoundToF16 |x| x.map(#[inline(always)] |x: V| x.rounded_to_f16());
        25 Log |x| functions::log(x);
        27 ExpOfDifference |x, y| functions::exp(x - y);
        28 ErfInv |x| functions::erf_inv(x);
    }
    rows {
        23 Sum sum;
        24 Greatest maximum;
        26 Mean mean;
    }
}

impl Operation {
    pub(super) fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Multiply | Self::Maximum | Self::Minimum)
    }

    /// Whether it takes longer than to write a value to memory and read it again.
    pub(super) fn is_costly(self) -> bool {
        matches!(self, Self::Exp | Self::ExpOfDifference)
    }
}

/// 1 where the mask holds, and 0 elsewhere.
#[inline(always)]
fn truth<L: Lanes>(any: L, mask: L::Mask) -> L {
    L::select(mask, any.splat(1.0), any.splat(0.0))
}
