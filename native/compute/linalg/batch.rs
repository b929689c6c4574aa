//! Going through a batch of matrices, and converting them to and from the type to work in.

use bytemuck::Pod;
use half::{bf16, f16};

use super::matrix::{Matrix, Scalar};
use crate::context::Threads;
use crate::dtype::with_type;
use crate::error::{Error, Result, require};
use crate::shape::{Input, Output, Shape};
use crate::subnormals::with_subnormals;

/// Roughly in multiplications: less is done before another thread has woken up.
const MIN_TASK: usize = 1 << 15;

/// A type that an operand or result may have.
trait Stored: Pod {
    fn load<T: Scalar>(self) -> T;
    fn store<T: Scalar>(value: T) -> Self;
}

macro_rules! stored {
    ($($type:ty: |$x:ident| $load:expr, |$re:ident, $im:pat_param| $store:expr;)*) => {$(
        impl Stored for $type {
            fn load<T: Scalar>(self) -> T {
                let $x = self;
                let (re, im) = $load;
                T::new(re, im)
            }
            fn store<T: Scalar>(value: T) -> Self {
                let ($re, $im) = value.parts();
                $store
            }
        }
    )*};
}

stored! {
    f16: |x| (x.into(), 0.0), |re, _| f16::from_f64(re);
    bf16: |x| (x.into(), 0.0), |re, _| bf16::from_f64(re);
    f32: |x| (x.into(), 0.0), |re, _| re as f32;
    f64: |x| (x, 0.0), |re, _| re;
    [f32; 2]: |x| (x[0].into(), x[1].into()), |re, im| [re as f32, im as f32];
    [f64; 2]: |x| (x[0], x[1]), |re, im| [re, im];
}

macro_rules! with_stored {
    ($shape:expr, $function:ident($($argument:expr),*)) => {
        with_type!($shape.dtype(), S in [f16, bf16, f32, f64, [f32; 2], [f64; 2]] => {
            $function::<S, _>($($argument),*);
            Ok(())
        })
    };
}

/// The sizes of the matrices in a tensor.
pub fn sizes(shape: &Shape) -> Result<(usize, usize)> {
    match *shape.dims() {
        [.., rows, columns] => Ok((rows as usize, columns as usize)),
        _ => Err(Error::Argument(format!("expected matrices, got {shape}"))),
    }
}

/// Where one matrix of a result goes.
pub struct Target<'a> {
    shape: &'a Shape,
    bytes: &'a mut [u8],
    columns: usize,
}

impl Target<'_> {
    pub fn write<T: Scalar>(self, element: impl Fn(usize, usize) -> T) -> Result<()> {
        fn store<S: Stored, T: Scalar>(target: Target, element: impl Fn(usize, usize) -> T) {
            let rows = bytemuck::cast_slice_mut::<_, S>(target.bytes).chunks_mut(target.columns);
            for (i, row) in rows.enumerate() {
                row.iter_mut().enumerate().for_each(|(j, x)| *x = S::store(element(i, j)));
            }
        }
        with_stored!(self.shape, store(self, element))
    }

    /// With zeros above the diagonal.
    pub fn write_lower<T: Scalar>(self, matrix: &Matrix<T>) -> Result<()> {
        fn store<S: Stored, T: Scalar>(target: Target, matrix: &Matrix<T>) {
            let all = bytemuck::cast_slice_mut::<_, S>(target.bytes);
            all.fill(S::zeroed());
            for (i, row) in all.chunks_mut(target.columns).enumerate() {
                row.iter_mut().zip(&matrix.row(i)[..=i]).for_each(|(to, &x)| *to = S::store(x));
            }
        }
        with_stored!(self.shape, store(self, matrix))
    }

    pub fn write_nan(self) -> Result<()> {
        self.write(|_, _| faer::c64::new(f64::NAN, f64::NAN))
    }
}

fn read<T: Scalar>(input: &Input, index: usize) -> Result<Matrix<T>> {
    fn load<S: Stored, T: Scalar>(matrix: &mut Matrix<T>, bytes: &[u8], index: usize) {
        let rows = bytemuck::cast_slice::<_, S>(bytes).chunks(matrix.columns);
        for (i, row) in rows.skip(index * matrix.rows).take(matrix.rows).enumerate() {
            matrix.row_mut(i).iter_mut().zip(row).for_each(|(x, stored)| *x = stored.load());
        }
    }
    let (rows, columns) = sizes(&input.shape)?;
    let mut matrix = Matrix::zeros(rows, columns)?;
    with_stored!(input.shape, load(&mut matrix, input.bytes, index)).map(|()| matrix)
}

/// Calls `each` for every matrix of the batch. `results` has the sizes that each must have.
pub fn for_each<T: Scalar, const OPERANDS: usize, const RESULTS: usize>(
    threads: Threads,
    inputs: [Input; OPERANDS],
    outputs: [Output; RESULTS],
    results: [&[usize]; RESULTS],
    each: impl Fn(Threads, [Matrix<T>; OPERANDS], [Target; RESULTS]) -> Result<()> + Sync,
) -> Result<()> {
    let first = &inputs[0].shape;
    let (rows, columns) = sizes(first)?;
    let batch = &first.dims()[..first.dims().len() - 2];
    let has = |shape: &Shape, sizes: &[usize]| {
        let expected = batch.iter().copied().chain(sizes.iter().map(|&size| size as i64));
        shape.dims().iter().copied().eq(expected)
    };
    for Input { shape, .. } in &inputs {
        require!(has(shape, &[rows, sizes(shape)?.1]), "{shape} does not go with {first}");
    }
    for (Output { shape, .. }, sizes) in outputs.iter().zip(results) {
        require!(has(shape, sizes), "expected matrices of {sizes:?} from {first}, not {shape}");
    }
    if outputs.iter().all(|output| output.bytes.is_empty()) {
        return Ok(());
    }
    let empty = inputs.iter().any(|x| x.bytes.is_empty());
    require!(!empty, "cannot compute with the empty {first}");

    let count = first.count() / (rows * columns);
    let shapes = outputs.each_ref().map(|output| output.shape.clone());
    let mut chunks = outputs.map(|Output { bytes, .. }| bytes.chunks_mut(bytes.len() / count));
    let mut jobs: Vec<(usize, [Target; RESULTS])> = (0..count)
        .map(|index| {
            let target = |result: usize| Target {
                shape: &shapes[result],
                bytes: chunks[result].next().expect("one for each matrix"),
                columns: results[result].last().copied().unwrap_or(1),
            };
            (index, std::array::from_fn(target))
        })
        .collect();

    let run = |threads: Threads, (index, targets)| {
        let mut failure = None;
        let matrices =
            inputs.each_ref().map(|x| read(x, index).map_err(|error| failure = Some(error)));
        failure
            .map_or_else(|| each(threads, matrices.map(|x| x.expect("none failed")), targets), Err)
    };
    let work = first.count().saturating_mul(rows.max(8));
    let parts = threads.parts(work, MIN_TASK);
    if count < parts || parts == 1 {
        return with_subnormals(|| jobs.into_iter().try_for_each(|job| run(threads, job)));
    }
    let step = count.div_ceil(threads.tasks(work, MIN_TASK));
    let groups = std::iter::from_fn(|| {
        (!jobs.is_empty()).then(|| jobs.split_off(jobs.len().saturating_sub(step)))
    });
    threads.try_each(groups, |group| {
        with_subnormals(|| group.into_iter().try_for_each(|job| run(Threads::ONE, job)))
    })
}
