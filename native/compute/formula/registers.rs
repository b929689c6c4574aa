//! A formula in which each step combines the value so far with an operand or a constant, as a bias,
//! a batch norm, a residual and a ReLU do. That value stays in registers, for a tile at a time.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;

use super::functions::{maximum, minimum};
use super::machine::Step;
use super::operations::Operation;
use crate::dtype::DType;
use crate::matrix::{Matrix, MatrixMut};
use crate::simd::{Instructions, LINE, Vector, Work, prefetch};

/// The rows that are held in registers at a time.
const TILE_ROWS: usize = 6;

/// The rows and columns of a tile, among all the sums of its product.
pub struct Sums<'a> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub floats: &'a [f32],
    pub stride: usize,
}

/// For one part of a result.
pub struct Chain<'a> {
    links: SmallVec<[(Link, Term); 8]>,
    out: Rows,
    sizes: [usize; 2],
    instructions: Instructions,
    memory: PhantomData<&'a mut [f32]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Add,
    Subtract,
    Multiply,
    Maximum,
    Minimum,
    /// It has no use for its term.
    RoundToBf16,
}

enum Term {
    Operand(Rows),
    Constant(u32),
}

/// Of f32 or bf16, side by side in each row.
#[derive(Clone, Copy)]
struct Rows {
    start: *const u8,
    /// In bytes, as is the size of an element.
    stride: usize,
    size: usize,
}

impl<'a> Chain<'a> {
    /// `None` if the steps are no chain from the first operand on, or if anything has another type.
    pub(super) fn new(
        steps: &[Step],
        other: impl Fn(usize) -> Matrix<'a>,
        out: &'a mut MatrixMut,
        instructions: Instructions,
    ) -> Option<Self> {
        let sizes = out.sizes();
        let out = Rows::of(out.place(), sizes)?;
        let term = |step: &Step| match (step.operation, step.arguments[0]) {
            (Operation::Constant, bits) => Some(Term::Constant(bits as u32)),
            (Operation::Operand, index @ 1..) => {
                Rows::of(other(index - 1), sizes).map(Term::Operand)
            }
            _ => None,
        };
        let is_first =
            |step: &Step| matches!(step.operation, Operation::Operand) && step.arguments[0] == 0;
        let mut links = SmallVec::new();
        let mut latest = steps.iter().position(is_first)?;
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.reads().is_empty()) {
            let link = Link::of(step.operation)?;
            let other = match *step.reads() {
                [x] if x == latest => Term::Constant(0),
                [x, y] if x == latest => term(&steps[y])?,
                [x, y] if y == latest && link != Link::Subtract => term(&steps[x])?,
                _ => return None,
            };
            links.push((link, other));
            latest = index;
        }
        (latest + 1 == steps.len()).then_some(Self {
            links,
            out,
            sizes,
            instructions,
            memory: PhantomData,
        })
    }

    /// Computes a tile of whole panels from its sums, with the bits that the steps would give.
    #[inline]
    pub fn apply(&mut self, tile: &Sums) {
        for top in tile.rows.clone().step_by(TILE_ROWS) {
            let rows = top..tile.rows.end.min(top + TILE_ROWS);
            self.instructions.run((&*self, &Sums { rows, columns: tile.columns.clone(), ..*tile }));
        }
    }
}

impl Work for (&Chain<'_>, &Sums<'_>) {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let (chain, Sums { rows, columns, floats: sums, stride }) = self;
        let [height, width] = chain.sizes;
        let panel = 2 * V::LANES;
        assert!((1..=TILE_ROWS).contains(&rows.len()) && rows.end <= height);
        assert!(columns.len().is_multiple_of(panel) && columns.end <= width);
        assert!((rows.end - 1) * stride + columns.end <= sums.len());
        let sums = Rows { start: sums.as_ptr().cast(), stride: 4 * stride, size: 4 };
        // A lower tile repeats its last row.
        let each_row = from_fn(|row| (rows.start + row).min(rows.end - 1));

        for left in columns.clone().step_by(panel) {
            let mut values = [[zero; 2]; TILE_ROWS];
            // SAFETY: each has these rows and columns, and the result's are the chain's alone.
            unsafe {
                let starts = sums.at(each_row, left);
                each(
                    &mut values,
                    #[inline(always)]
                    |_, row, column| zero.load(starts[row].cast::<f32>().add(column)),
                );
                for (link, term) in &chain.links {
                    match term {
                        Term::Operand(rows @ Rows { size: 2, .. }) => {
                            let starts = rows.at(each_row, left);
                            link.combine(
                                &mut values,
                                #[inline(always)]
                                |row, column| zero.load_bf16(starts[row].cast::<u16>().add(column)),
                            );
                        }
                        Term::Operand(rows) => {
                            let starts = rows.at(each_row, left);
                            link.combine(
                                &mut values,
                                #[inline(always)]
                                |row, column| zero.load(starts[row].cast::<f32>().add(column)),
                            );
                        }
                        Term::Constant(bits) => link.combine(
                            &mut values,
                            #[inline(always)]
                            |_, _| zero.bits(*bits),
                        ),
                    }
                }
                let outs =
                    values.iter().zip(chain.out.at(each_row, left).map(<*const u8>::cast_mut));
                if chain.out.size == 2 {
                    for ([first, second], start) in outs {
                        first.rounded_to_bf16().store_bf16(start.cast());
                        second.rounded_to_bf16().store_bf16(start.cast::<u16>().add(V::LANES));
                    }
                } else {
                    for ([first, second], start) in outs {
                        first.store(start.cast());
                        second.store(start.cast::<f32>().add(V::LANES));
                    }
                }
            }
        }

        // The tile below comes next.
        let below = each_row.map(|row| row + rows.len());
        chain.out.prefetch(below, columns);
        for (_, term) in &chain.links {
            if let Term::Operand(rows @ Rows { stride: 1.., .. }) = term {
                rows.prefetch(below, columns);
            }
        }
    }
}

type Panel<V> = [[V; 2]; TILE_ROWS];

/// Replaces each vector with what `function` makes of it, of its row and of its first column.
#[inline(always)]
fn each<V: Vector>(values: &mut Panel<V>, function: impl Fn(V, usize, usize) -> V) {
    for (row, [first, second]) in values.iter_mut().enumerate() {
        *first = function(*first, row, 0);
        *second = function(*second, row, V::LANES);
    }
}

impl Link {
    fn of(operation: Operation) -> Option<Self> {
        match operation {
            Operation::Add => Some(Self::Add),
            Operation::Subtract => Some(Self::Subtract),
            Operation::Multiply => Some(Self::Multiply),
            Operation::Maximum => Some(Self::Maximum),
            Operation::Minimum => Some(Self::Minimum),
            Operation::RoundToBf16 => Some(Self::RoundToBf16),
            _ => None,
        }
    }

    #[inline(always)]
    fn combine<V: Vector>(self, values: &mut Panel<V>, term: impl Fn(usize, usize) -> V) {
        macro_rules! with {
            ($function:path) => {
                each(
                    values,
                    #[inline(always)]
                    |value, row, column| $function(value, term(row, column)),
                )
            };
        }
        match self {
            Self::Add => with!(V::add),
            Self::Subtract => with!(V::sub),
            Self::Multiply => with!(V::mul),
            Self::Maximum => with!(maximum),
            Self::Minimum => with!(minimum),
            Self::RoundToBf16 => each(
                values,
                #[inline(always)]
                |value, _, _| value.rounded_to_bf16(),
            ),
        }
    }
}

impl Rows {
    fn of(matrix: Matrix, sizes: [usize; 2]) -> Option<Self> {
        let [stride, across] = matrix.strides();
        let size = matrix.dtype().size();
        assert_eq!(matrix.sizes(), sizes);
        (matches!(matrix.dtype(), DType::F32 | DType::Bf16) && across == 1).then_some(Self {
            start: matrix.address(0, 0),
            stride: stride * size,
            size,
        })
    }

    #[inline(always)]
    fn at(self, rows: [usize; TILE_ROWS], column: usize) -> [*const u8; TILE_ROWS] {
        rows.map(|row| self.start.wrapping_add(row * self.stride + column * self.size))
    }

    #[inline(always)]
    fn prefetch(self, rows: [usize; TILE_ROWS], columns: &Range<usize>) {
        for column in columns.clone().step_by(LINE / self.size) {
            self.at(rows, column).into_iter().for_each(prefetch);
        }
    }
}
