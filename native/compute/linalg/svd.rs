//! The singular value decomposition.
//!
//! Nx's `pinv` and `least_squares` invert every value that is not zero, so a zero has to come out
//! as one, and a small value has to stay. Where f32 cannot tell them apart, it gives way to f64.

use faer::diag::Diag;
use faer::dyn_stack::MemStack;
use faer::linalg::matmul::matmul;
use faer::linalg::svd::{self as faer_svd, ComputeSvdVectors, SvdParams, svd_scratch};
use faer::{Accum, Auto, Par};

use super::batch::{self, Target};
use super::matrix::{Matrix, Scalar, real, scratch};
use super::spectral::{fail, normalise, signs};
use super::tall;
use crate::context::{Context, Threads};
use crate::dtype::DType;
use crate::error::Result;
use crate::shape::{Input, Output};

/// The longest side for which f32 is tried first. Beyond it, f32's sums leave few values certain.
const SINGLE: usize = 1 << 15;

/// Gives U, the values and Vᴴ. Their shapes say whether the matrices are full.
pub fn svd(
    Context { threads, .. }: Context,
    inputs: [Input; 1],
    mut outputs: [Output; 3],
) -> Result<()> {
    if tall::svd(threads, &inputs[0], &mut outputs)? {
        return Ok(());
    }
    match inputs[0].shape.dtype() {
        DType::C128 => svd_in::<faer::c64>(threads, inputs, outputs, f64::EPSILON),
        DType::C64 => svd_in::<faer::c64>(threads, inputs, outputs, f32::EPSILON.into()),
        DType::F64 => svd_in::<f64>(threads, inputs, outputs, f64::EPSILON),
        _ => svd_in::<f64>(threads, inputs, outputs, f32::EPSILON.into()),
    }
}

/// `rounding` is how far each element may be from what was meant, as a share of itself.
fn svd_in<T: Scalar>(
    threads: Threads,
    inputs: [Input; 1],
    outputs: [Output; 3],
    rounding: f64,
) -> Result<()> {
    let (m, n) = batch::sizes(&inputs[0].shape)?;
    let k = m.min(n);
    let inner = (batch::sizes(&outputs[0].shape)?.1, batch::sizes(&outputs[2].shape)?.0);
    let full = inner == (m, n);
    let (left, right) = if full { (m, n) } else { (k, k) };
    let single = T::IS_REAL && rounding > T::EPSILON && m.max(n) <= SINGLE;
    // Twice what rounding leaves in random matrices of low rank.
    let noise = (2 * k).min(16) as f64 * rounding;
    let sizes: [&[usize]; 3] = [&[m, left], &[k], &[right, n]];
    batch::for_each(threads, inputs, outputs, sizes, |_threads, [mut a], targets| {
        let Some(scale) = normalise::<T>(&mut a) else { return fail(targets) };
        if scale == 0.0 {
            return Factors::<T>::of_zeros(m, n, full)?.write(scale, targets);
        }
        if single
            && let Some(factors) = Factors::of(&a.mapped(|x| x.parts().0 as f32)?, full)?
            && factors.borne_out(&a, noise)?
        {
            return factors.write(scale, targets);
        }
        let Some(mut factors) = Factors::of(&a, full)? else { return fail(targets) };
        factors.clear_noise(&a, noise)?;
        factors.write(scale, targets)
    })
}

/// `u` and `v` hold their vectors as rows.
struct Factors<T> {
    u: Matrix<T>,
    values: Diag<T>,
    v: Matrix<T>,
}

impl<T: Scalar> Factors<T> {
    fn of_zeros(m: usize, n: usize, full: bool) -> Result<Self> {
        let k = m.min(n);
        let vectors = |length| Matrix::identity(if full { length } else { k }, length);
        Ok(Self { u: vectors(m)?, values: Diag::zeros(k), v: vectors(n)? })
    }

    /// `None` if the iterations do not converge.
    fn of(a: &Matrix<T>, full: bool) -> Result<Option<Self>> {
        let mode = if full { ComputeSvdVectors::Full } else { ComputeSvdVectors::Thin };
        // faer would start an oblong matrix with its QR, which takes what
        // is left of a column for zero below 16 units of rounding for each row.
        let params = SvdParams { qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() };
        let needs = svd_scratch::<T>(a.rows, a.columns, mode, mode, Par::Seq, params.into());
        let mut factors = Self::of_zeros(a.rows, a.columns, full)?;
        let (mut memory, _charge) = scratch(needs)?;
        let outcome = faer_svd::svd(
            a.view(),
            factors.values.as_mut(),
            Some(factors.u.view_mut().transpose_mut()),
            Some(factors.v.view_mut().transpose_mut()),
            Par::Seq,
            MemStack::new(&mut memory),
            params.into(),
        );
        Ok(outcome.ok().map(|()| factors))
    }

    /// How many values are too large to come from the noise of the elements, or of our own sums.
    fn certain(&self, noise: f64) -> usize {
        let sums = (4 * self.u.columns.max(self.v.columns)) as f64 * T::EPSILON;
        let bar = noise.max(sums) * self.values[0].size();
        (0..self.values.dim()).take_while(|&index| self.values[index].size() > bar).count()
    }

    /// Whether every value is certain, or else far above the noise and above what `Av - σu` leaves.
    fn borne_out<W: Scalar>(&self, a: &Matrix<W>, noise: f64) -> Result<bool> {
        let (first, count) = (self.certain(noise), self.values.dim());
        let least = self.values[count - 1].size();
        if first == count || least <= noise * self.values[0].size() {
            return Ok(first == count);
        }
        let wide = |x: T| W::new(x.parts().0, x.parts().1);
        let images = images_of(&self.v.mapped(wide)?, first, count - first, a)?;
        let residuals = (first..count).flat_map(|index| {
            let pairs = self.u.row(index).iter().zip(images.row(index - first));
            pairs.map(move |(&u, &image)| image - wide(u) * wide(self.values[index]))
        });
        let residual = residuals.map(|x| x.size().powi(2)).sum::<f64>().sqrt();
        Ok(a.rows >= a.columns && residual <= least / 4.0)
    }

    /// Makes zero each doubtful value that the matrix does not bear out.
    ///
    /// A value is `uᴴAv`. One that our sums made up is not, and the noise of the
    /// elements moves one by up to `noise · |u|ᵀ|A||v|`. That bound, unlike a share
    /// of the largest value, is small where the vectors meet only small elements.
    fn clear_noise(&mut self, a: &Matrix<T>, noise: f64) -> Result<()> {
        let first = self.certain(noise);
        let largest = self.values[0].size();
        let count = self.values.dim() - first;
        if count == 0 {
            return Ok(());
        }
        let images = images_of(&self.v, first, count, a)?;
        let bounds = images_of(&self.v.mapped(T::size)?, first, count, &a.mapped(T::size)?)?;
        for (row, index) in (first..first + count).enumerate() {
            let u = self.u.row(index).iter();
            let value = self.values[index];
            // Elements this small add nothing to a true value, but all of one that is made up.
            let terms =
                u.clone().zip(images.row(row)).filter(|(u, _)| u.size().powi(2) > T::EPSILON);
            let error = terms.fold(value, |rest, (u, &y)| rest - u.conjugate() * y);
            let bound: f64 = u.zip(bounds.row(row)).map(|(u, y)| u.size() * y).sum();
            if error.size() > value.size() / 4.0 || value.size() <= noise * bound.min(largest) {
                self.values[index] = real(0.0);
            }
        }
        Ok(())
    }

    fn write(self, scale: f64, [u_out, values_out, v_out]: [Target; 3]) -> Result<()> {
        let Self { u, values, v } = &self;
        let k = self.values.dim();
        // A value that was cleared may stand before one that was not.
        let mut order: Vec<_> = (0..u.rows.max(v.rows)).collect();
        order[..k].sort_by_key(|&index| values[index].size() == 0.0);
        // A pair of vectors has one sign, which the shorter decides.
        let mut u_signs = signs(u);
        let mut v_signs = signs(v);
        let (longer, shorter) =
            if u.columns < v.columns { (&mut v_signs, &u_signs) } else { (&mut u_signs, &v_signs) };
        longer[..k].copy_from_slice(&shorter[..k]);
        u_out.write(|i, j| u[(order[j], i)] * u_signs[order[j]])?;
        values_out.write(|_, j| values[order[j]].size() * scale)?;
        v_out.write(|i, j| (v[(order[i], j)] * v_signs[order[i]]).conjugate())
    }
}

/// `Av` for `count` of the rows `v`, from `first` on, as rows.
fn images_of<T: Scalar>(
    vectors: &Matrix<T>,
    first: usize,
    count: usize,
    a: &Matrix<T>,
) -> Result<Matrix<T>> {
    let mut images = Matrix::zeros(count, a.rows)?;
    let rows = vectors.view().subrows(first, count);
    matmul(images.view_mut(), Accum::Replace, rows, a.view().transpose(), real(1.0), Par::Seq);
    Ok(images)
}
