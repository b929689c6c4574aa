//! A signal that is too long for one plan, as a matrix whose columns are transformed twice.
//!
//! This is Bailey's algorithm in four steps. The first pass writes its results as rows, which is the
//! transpose that it needs, so the second can work in place.

use std::f64::consts::TAU;

use rustfft::num_complex::Complex;

use super::batch::{Batch, Finish};
use super::plan::{Kind, LONGEST, MIN_TASK, Real, Transform, plan};
use super::strips::{self, Strips};
use crate::context::Threads;
use crate::dtype::Element;
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::memory::Charge;
use crate::shape::{Input, Output};
use crate::view::ViewMut;

/// Each matrix of the operand is one signal, and each of the result, with the sizes swapped, its spectrum.
pub fn transform<T: Real>(threads: Threads, how: Transform, x: &Input, out: Output) -> Result<()>
where
    Complex<T>: Element,
{
    let [count, rows, columns] = x.shape.sizes()?;
    let sizes = [count, columns, rows];
    require!(
        out.shape.sizes()? == sizes
            && x.shape.dtype() == out.shape.dtype()
            && rows * columns == how.length
            && rows.max(columns) <= LONGEST,
        "cannot transform {} to {}, with a length of {}",
        x.shape,
        out.shape,
        how.length
    );
    let points: &[Complex<T>] = x.elements()?;
    let out = ViewMut::new(out, Layout::dense(&sizes))?;
    let tasks = threads.tasks(points.len(), MIN_TASK);
    let roots = Roots::new(how);
    let [first, second] = [columns, rows].map(|across| Strips::new(threads, count, across));
    let each = Batch::<T>::bytes(rows, first.width).max(Batch::<T>::bytes(columns, second.width));
    let _charge = Charge::of(threads.count() * each)?;

    let down = plan::<T>(rows, Kind::Complex(how.direction()));
    threads.each(first.shares(tasks), |share| {
        let mut batch = Batch::new(&down, rows, first.width);
        for (matrix, some) in share {
            let signals = batch.signals(some.len());
            for (index, row) in points[matrix * how.length..].chunks(columns).take(rows).enumerate()
            {
                strips::read_row(&row[some.clone()], index, signals, rows);
            }
            let spectra: &[Complex<T>] = batch.transform(some.len(), rows, Finish::NOTHING);
            // SAFETY: each strip becomes rows of its own.
            let mut out = unsafe { out.part(matrix, &some, &(0..rows)) };
            for (index, spectrum) in spectra.chunks(rows).enumerate() {
                for (bin, (to, x)) in out.row(index).iter_mut().zip(spectrum).enumerate() {
                    *to = x * roots.power::<T>(bin * (some.start + index));
                }
            }
        }
    });

    let down = plan::<T>(columns, Kind::Complex(how.direction()));
    threads.each(second.shares(tasks), |share| {
        let mut batch = Batch::new(&down, columns, second.width);
        for (matrix, some) in share {
            // SAFETY: no other task has this strip.
            let mut out = unsafe { out.part(matrix, &(0..columns), &some) };
            let signals = batch.signals::<Complex<T>>(some.len());
            (0..columns).for_each(|row| strips::read_row(out.row(row), row, signals, columns));
            let spectra = batch.transform::<Complex<T>>(some.len(), columns, Finish::of(how));
            strips::write(spectra, columns, out);
        }
    });
    Ok(())
}

/// The powers of a root of unity, each as the product of one from either table.
struct Roots {
    coarse: Vec<Complex<f64>>,
    fine: Vec<Complex<f64>>,
    bits: u32,
}

impl Roots {
    fn new(Transform { length, inverse, .. }: Transform) -> Self {
        let bits = length.ilog2().div_ceil(2);
        let turn = if inverse { TAU } else { -TAU };
        let power = |exponent: usize| Complex::cis(exponent as f64 / length as f64 * turn);
        let coarse = (0..length).step_by(1 << bits).map(power).collect();
        Self { coarse, fine: (0..1 << bits).map(power).collect(), bits }
    }

    #[inline(always)]
    fn power<T: Real>(&self, exponent: usize) -> Complex<T> {
        let root = self.coarse[exponent >> self.bits] * self.fine[exponent & (self.fine.len() - 1)];
        Complex::new(T::from(root.re).expect("a float"), T::from(root.im).expect("a float"))
    }
}
