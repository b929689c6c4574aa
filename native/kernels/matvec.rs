//! A large f32 matrix times a vector, as in decoding a token. It waits for memory, so
//! each thread reads whole rows, several at a time.

use super::threads::Threads;
use super::vectorised;
use crate::error::{Error, Result, require};
use crate::pjrt::Shape;
use crate::pjrt::ffi::{Call, Handler};

/// Fewer elements are read before another thread has woken up.
const MIN_TASK: usize = 1 << 17;
const ROWS: usize = 4;
const LANES: usize = 16;

/// The attribute `axis` is the one of the matrix that is contracted.
pub struct Matvec;

impl Handler for Matvec {
    const NAME: &str = "exla_matvec";

    fn call(call: &Call) -> Result<()> {
        let (([matrix, vector], [out]), axis) = (call.host_buffers()?, call.integer("axis")?);
        let (&[rows @ (1..), width @ (1..)], 0..=1) = (matrix.shape.dims(), axis) else {
            return Err(Error::Argument(format!(
                "cannot contract axis {axis} of {}",
                matrix.shape
            )));
        };
        let (rows, width) = (rows as usize, width as usize);
        let is_f32 = |shape: &&Shape| (shape.element().kind, shape.element().bits) == ("f", 32);
        let counts = if axis == 0 { (rows, width) } else { (width, rows) };
        require!(
            [&matrix.shape, &vector.shape, &out.shape].iter().all(is_f32)
                && (vector.shape.count(), out.shape.count()) == counts,
            "{} times {} is not {}",
            matrix.shape,
            vector.shape,
            out.shape
        );
        let (threads, out) = (Threads::of(call), out.elements::<f32>()?);
        let (matrix, vector) = (matrix.elements::<f32>()?, vector.elements::<f32>()?);
        let step = rows.div_ceil(threads.tasks(matrix.len(), MIN_TASK)).next_multiple_of(ROWS);
        let blocks = matrix.chunks(step * width);
        if axis == 1 {
            threads.each(blocks.zip(out.chunks_mut(step)), |(block, out)| dots(block, vector, out));
        } else {
            let mut sums = vec![0.0; blocks.len() * width];
            let tasks = blocks.zip(vector.chunks(step)).zip(sums.chunks_mut(width));
            threads.each(tasks, |((block, weights), sum)| add_rows(block, weights, sum));
            out.fill(0.0);
            add_rows(&sums, &vec![1.0; sums.len() / width], out);
        }
        Ok(())
    }
}

/// The rows of a group, of which the last stands in for any that are missing.
#[inline(always)]
fn rows_of(group: &[f32], width: usize) -> [&[f32]; ROWS] {
    std::array::from_fn(|row| &group[(row * width).min(group.len() - width)..][..width])
}

fn dots(block: &[f32], vector: &[f32], out: &mut [f32]) {
    let (width, (pieces, rest)) = (vector.len(), vector.as_chunks::<LANES>());
    vectorised(
        #[inline(always)]
        || {
            for (group, out) in block.chunks(ROWS * width).zip(out.chunks_mut(ROWS)) {
                let rows = rows_of(group, width).map(<[f32]>::as_chunks::<LANES>);
                let mut sums = [[0.0; LANES]; ROWS];
                for (index, piece) in pieces.iter().enumerate() {
                    for (sum, (row, _)) in sums.iter_mut().zip(rows) {
                        *sum = std::array::from_fn(|lane| {
                            row[index][lane].mul_add(piece[lane], sum[lane])
                        });
                    }
                }
                for ((out, sum), (_, tail)) in out.iter_mut().zip(sums).zip(rows) {
                    *out = sum.into_iter().chain(tail.iter().zip(rest).map(|(x, y)| x * y)).sum();
                }
            }
        },
    );
}

fn add_rows(block: &[f32], weights: &[f32], sum: &mut [f32]) {
    let (width, (groups, rest)) = (sum.len(), weights.as_chunks::<ROWS>());
    vectorised(
        #[inline(always)]
        || {
            for (group, w) in block.chunks(ROWS * width).zip(groups) {
                let [a, b, c, d] = rows_of(group, width);
                for ((((sum, a), b), c), d) in sum.iter_mut().zip(a).zip(b).zip(c).zip(d) {
                    *sum += a.mul_add(w[0], b * w[1]) + c.mul_add(w[2], d * w[3]);
                }
            }
            for (row, weight) in block.rchunks(width).zip(rest.iter().rev()) {
                sum.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * weight);
            }
        },
    );
}
