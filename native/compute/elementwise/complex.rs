//! The arithmetic of complex numbers, and their parts.

use rustfft::num_complex::Complex;

use super::function::Function;
use crate::dtype::Element;
use crate::error::{Error, Result};

pub fn named<T: Element + num_traits::Float>(name: &str) -> Result<Function>
where
    Complex<T>: Element,
{
    let whole = <Complex<T>>::DTYPE;
    Ok(match name {
        "add" => Function::binary([whole; 2], |x: Complex<T>, y| x + y),
        "subtract" => Function::binary([whole; 2], |x: Complex<T>, y| x - y),
        "multiply" => Function::binary([whole; 2], |x: Complex<T>, y| x * y),
        "negate" => Function::unary([whole; 2], |x: Complex<T>| -x),
        "real" => Function::unary([whole, T::DTYPE], |x: Complex<T>| x.re),
        "imag" => Function::unary([whole, T::DTYPE], |x: Complex<T>| x.im),
        "complex" => Function::binary([T::DTYPE, whole], Complex::<T>::new),
        _ => return Err(Error::Argument(format!("cannot compute {name} in {whole}"))),
    })
}
