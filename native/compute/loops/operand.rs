//! Reads the blocks of an operand, wherever its elements lie.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::blocks::Blocks;
use crate::dtype::{DType, with_type};
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::movement::transpose_within;
use crate::shape::Input;
use crate::simd::{Instructions, MOST_LANES};

/// Shorter lines are read by a table of all their elements.
const SHORT: usize = 12;
/// So many repeats of an element are written at once.
const REPEATS: usize = 16;

/// A tensor as it is seen from a loop. A stride may be zero or negative.
pub struct Operand<'a> {
    bytes: &'a [u8],
    pub(super) dtype: DType,
    pub(super) start: isize,
    pub(super) layout: Layout,
}

impl<'a> Operand<'a> {
    pub fn new(x: &Input<'a>, start: isize, layout: Layout) -> Result<Self> {
        let dtype = x.shape.dtype().as_byte_of_truth();
        with_type!(dtype, T in bits => x.elements::<T>().map(drop))?;
        require!(
            layout.fits_from(start, x.shape.count()),
            "the axes {:?} from {start} on do not fit in {}",
            layout.0,
            x.shape
        );
        Ok(Self { bytes: x.bytes, dtype, start, layout })
    }

    /// If it is transposed, the elements of a loop that lie between two neighbours of its own.
    pub(super) fn across(&self) -> Option<usize> {
        let axes = &self.layout.0;
        let own = axes.iter().rposition(|&(size, stride)| stride == 1 && size >= MOST_LANES)?;
        let &(length, stride) = axes[own + 1..].last()?;
        (length >= MOST_LANES && stride > 1).then(|| axes[own + 1..].iter().map(|x| x.0).product())
    }

    /// Whether its elements follow each other.
    pub(super) fn is_dense(&self) -> bool {
        matches!(Layout::merged(self.layout.0.clone()).0[..], [] | [(_, 1)])
    }
}

/// A block as lines of elements that lie one stride apart.
pub struct Lines<'a> {
    pub operand: &'a Operand<'a>,
    length: usize,
    stride: isize,
    /// Of each line. There are none if a block's elements lie side by side.
    offsets: Vec<isize>,
    /// If the block's first axis is the operand's last, the lines for each place along it.
    transposed: Option<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(operand: &'a Operand<'a>, blocks: &Blocks) -> Self {
        let mut layout = blocks.layout(&operand.layout);
        if let [] | [(_, 1)] = layout.0[..] {
            return Self { operand, length: 0, stride: 1, offsets: Vec::new(), transposed: None };
        }
        let (length, stride) = match layout.0[..] {
            [.., (length, stride)] if length >= SHORT || stride == 0 => {
                layout.0.pop().expect("it has this axis")
            }
            _ => (1, 0),
        };
        let transposed = match layout.0[..] {
            [(first, 1), ..] if length >= MOST_LANES && stride > 1 => Some(layout.count() / first),
            _ => None,
        };
        Self { operand, length, stride, offsets: layout.offsets(0), transposed }
    }

    /// The `count` elements of the block that begins at `start`, if they need no copy.
    pub fn in_place(&self, start: isize, count: usize) -> Option<&'a [u8]> {
        let size = self.operand.dtype.size();
        self.offsets
            .is_empty()
            .then(|| &self.operand.bytes[start as usize * size..][..count * size])
    }

    /// Fills `out` from the block that begins at `start`.
    pub fn copy(&self, instructions: Instructions, start: isize, out: &mut [u8]) {
        let Operand { bytes, dtype, .. } = *self.operand;
        if let Some(block) = self.in_place(start, out.len() / dtype.size()) {
            return out.copy_from_slice(block);
        }
        let copied: Result<()> = with_type!(dtype, T in bits => {
            let (source, out) = (cast_slice::<_, T>(bytes), cast_slice_mut(out));
            match self.transposed {
                Some(lines) if out.len() >= MOST_LANES * lines * self.length => {
                    self.transpose(instructions, source, start, lines, out);
                }
                _ => instructions.widest(
                    #[inline(always)]
                    || self.copy_elements(source, start, out),
                ),
            }
            Ok(())
        });
        copied.expect("`Operand::new` has seen the type");
    }

    fn transpose<T: Pod>(
        &self,
        instructions: Instructions,
        source: &[T],
        start: isize,
        lines: usize,
        out: &mut [T],
    ) {
        let row = lines * self.length;
        let sizes = [self.length, out.len() / row];
        for (line, offset) in self.offsets[..lines].iter().enumerate() {
            let from = &source[(start + offset) as usize..];
            let to = &mut out[line * self.length..];
            transpose_within(instructions, from, sizes, [self.stride as usize, row], to);
        }
    }

    #[inline(always)]
    fn copy_elements<T: Pod>(&self, source: &[T], start: isize, out: &mut [T]) {
        if self.length == 1 {
            for (out, offset) in out.iter_mut().zip(&self.offsets) {
                *out = source[(start + offset) as usize];
            }
            return;
        }
        let mut done = 0;
        if self.stride == 0 && self.length <= REPEATS {
            // One store of a known size is the quickest. The next line overwrites what is too much.
            while let Some(line) =
                out.get_mut(done * self.length..).and_then(<[T]>::first_chunk_mut)
            {
                *line = [source[(start + self.offsets[done]) as usize]; REPEATS];
                done += 1;
            }
        }
        for (line, offset) in
            out[done * self.length..].chunks_mut(self.length).zip(&self.offsets[done..])
        {
            let first = (start + offset) as usize;
            match self.stride {
                0 => line.fill(source[first]),
                1 => line.copy_from_slice(&source[first..][..line.len()]),
                -1 => {
                    let elements = &source[first + 1 - line.len()..=first];
                    for (out, &x) in line.iter_mut().zip(elements.iter().rev()) {
                        *out = x;
                    }
                }
                stride => {
                    for (index, out) in line.iter_mut().enumerate() {
                        *out = source[first.wrapping_add_signed(index as isize * stride)];
                    }
                }
            }
        }
    }
}
