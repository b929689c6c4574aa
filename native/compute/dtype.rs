//! The types of elements, and the one way to go from such a type to Rust's.

use std::fmt;

use bytemuck::Pod;
use half::{bf16, f16};

use crate::error::Error;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $name:ident = $kind:literal $bits:literal $(as $rust:ty)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum DType {
            $($(#[$doc])* $name,)*
        }

        impl DType {
            /// The type that Nx calls `{kind, bits}`.
            pub fn named(kind: &str, bits: usize) -> Option<Self> {
                match (kind, bits) {
                    $(($kind, $bits) => Some(Self::$name),)*
                    _ => None,
                }
            }

            pub const fn kind(self) -> &'static str {
                match self {
                    $(Self::$name => $kind,)*
                }
            }

            #[inline(always)]
            pub const fn bits(self) -> usize {
                match self {
                    $(Self::$name => $bits,)*
                }
            }
        }

        $($(impl Element for $rust {
            const DTYPE: DType = DType::$name;
        })?)*
    };
}

dtypes! {
    F32 = "f" 32 as f32;
    F64 = "f" 64 as f64;
    F16 = "f" 16 as f16;
    Bf16 = "bf" 16 as bf16;
    F8E5M2 = "f" 8;
    F8E4M3Fn = "f8_e4m3fn" 8;
    S2 = "s" 2;
    S4 = "s" 4;
    S8 = "s" 8 as i8;
    S16 = "s" 16 as i16;
    S32 = "s" 32 as i32;
    S64 = "s" 64 as i64;
    U2 = "u" 2;
    U4 = "u" 4;
    U8 = "u" 8 as u8;
    U16 = "u" 16 as u16;
    U32 = "u" 32 as u32;
    U64 = "u" 64 as u64;
    C64 = "c" 64 as [f32; 2];
    C128 = "c" 128 as [f64; 2];
    Pred = "pred" 8;
    /// It only orders effects, and has no elements.
    Token = "token" 0;
}

/// A type of Rust that holds one element.
pub trait Element: Pod + Send + Sync {
    const DTYPE: DType;
}

impl Element for faer::c32 {
    const DTYPE: DType = DType::C64;
}

impl Element for faer::c64 {
    const DTYPE: DType = DType::C128;
}

impl DType {
    /// Whether several elements share a byte.
    pub const fn is_sub_byte(self) -> bool {
        matches!(self.bits(), 2 | 4)
    }

    /// The bytes of an element that has its own.
    #[inline(always)]
    pub(crate) const fn size(self) -> usize {
        self.bits() / 8
    }

    /// The type of `with_type!`'s `bits` that is as wide, for work that does not read numbers.
    pub(crate) const fn as_bits(self) -> Self {
        match self.bits() {
            8 => Self::S8,
            16 => Self::S16,
            32 => Self::S32,
            64 => Self::S64,
            _ => self,
        }
    }

    /// That of each part of a complex number, or else itself.
    pub(crate) const fn part(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            _ => self,
        }
    }

    /// A predicate is computed with as a byte that is 0 or 1.
    pub(crate) const fn as_byte_of_truth(self) -> Self {
        if matches!(self, Self::Pred) { Self::U8 } else { self }
    }

    /// From a name such as `bf16`.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (kind, bits) = name.split_at(name.find(|letter: char| letter.is_ascii_digit())?);
        Self::named(kind, bits.parse().ok()?)
    }

    pub(crate) fn unsupported(self) -> Error {
        Error::Argument(format!("cannot compute with {self}"))
    }
}

/// Written as Nx writes it.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pred | Self::Token | Self::F8E4M3Fn => f.write_str(self.kind()),
            _ => write!(f, "{}{}", self.kind(), self.bits()),
        }
    }
}

/// `with_type!(dtype, T in [f32, f64] => result)` evaluates `result` with `T` as that one of the
/// types which is `dtype`, and is an error if none is. Several arms are tried in turn.
macro_rules! with_type {
    ($dtype:expr, $T:ident in floats => $($rest:tt)*) => {
        $crate::dtype::with_type!($dtype, $T in [f32, f64] => $($rest)*)
    };
    ($dtype:expr, $T:ident in integers => $($rest:tt)*) => {
        $crate::dtype::with_type!($dtype, $T in [i8, i16, i32, i64, u8, u16, u32, u64] => $($rest)*)
    };
    ($dtype:expr, $T:ident in numbers => $result:expr) => {
        $crate::dtype::with_type!($dtype, $T in floats => $result, $T in integers => $result)
    };
    ($dtype:expr, $T:ident in bits => $result:expr) => {
        $crate::dtype::with_type!($dtype.as_bits(), $T in [i8, i16, i32, i64, [f64; 2]] => $result)
    };
    ($dtype:expr, $T:ident in [$($type:ty),*] => $result:expr $(, $($arms:tt)+)?) => {
        match $dtype {
            $(<$type as $crate::dtype::Element>::DTYPE => {
                type $T = $type;
                $result
            })*
            other => $crate::dtype::with_type!(other $(, $($arms)+)?),
        }
    };
    ($dtype:expr) => {
        Err($dtype.unsupported())
    };
}
pub(crate) use with_type;
