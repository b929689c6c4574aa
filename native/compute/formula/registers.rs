//! An elementwise formula of a product's tile, whose latest value stays in registers. A step's other
//! argument is an operand, a constant, or an earlier value that was set aside.

use std::array::from_fn;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::machine::Step;
use super::operations::{Operation, Runner, UNROLL};
use crate::dtype::DType;
use crate::matrix::{Matrix, MatrixMut};
use crate::simd::Row;
use crate::simd::{Instructions, LINE, Unrolled, Vector, Work, prefetch};

/// The rows that are held in registers at a time, each with two vectors.
const TILE_ROWS: usize = 6;
/// The most values that are set aside at a time.
const SLOTS: usize = 8;

/// The rows and columns of a tile, and its sums from the first on.
pub struct Sums<'a> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub floats: &'a [f32],
    pub stride: usize,
}

/// For one part of a result.
pub struct Chain<'a> {
    links: SmallVec<[Link; 12]>,
    /// The result and the operands that have rows of their own, which are fetched ahead.
    far: SmallVec<[Rows; 3]>,
    out: Rows,
    sizes: [usize; 2],
    instructions: Instructions,
    memory: PhantomData<&'a mut [f32]>,
}

enum Link {
    /// Replaces the value.
    Load(Term),
    /// The term is its second argument, if it has two.
    Apply(Operation, Term),
    SetAside(usize),
}

#[derive(Clone, Copy)]
enum Term {
    Sums,
    Operand(Rows),
    Constant(u32),
    Slot(usize),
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
    /// The first operand is the sums. `None` if a step has three arguments, or anything has another type.
    pub(super) fn new(
        steps: &[Step],
        other: impl Fn(usize) -> Matrix<'a>,
        out: &'a mut MatrixMut,
        instructions: Instructions,
    ) -> Option<Self> {
        let sizes = out.sizes();
        let term = |step: usize| match steps[step] {
            Step { operation: Operation::Constant, arguments: [bits, ..], .. } => {
                Some(Term::Constant(bits as u32))
            }
            Step { operation: Operation::Operand, arguments: [0, ..], .. } => Some(Term::Sums),
            Step { operation: Operation::Operand, arguments: [index, ..], .. } => {
                let operand = other(index - 1);
                match operand.strides() {
                    [0, 0] => Some(Term::Constant(operand.get(0, 0).to_bits())),
                    _ => Rows::of(operand, sizes).map(Term::Operand),
                }
            }
            Step { slot, .. } => (slot < SLOTS).then_some(Term::Slot(slot)),
        };
        let mut links = SmallVec::new();
        let mut latest = None;
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.reads().is_empty()) {
            let (first, second) = match *step.reads() {
                [x] => (x, None),
                [x, y] if Some(y) == latest && step.operation.commutes() => (y, Some(x)),
                [x, y] => (x, Some(y)),
                _ => return None,
            };
            if let Some(latest) = latest {
                let is_read_later = steps[index + 1..].iter().any(|x| x.reads().contains(&latest));
                if is_read_later || second == Some(latest) {
                    let Term::Slot(slot) = term(latest)? else { unreachable!("it was computed") };
                    links.push(Link::SetAside(slot));
                }
            }
            if Some(first) != latest {
                links.push(Link::Load(term(first)?));
            }
            links.push(Link::Apply(step.operation, second.map_or(Some(Term::Sums), term)?));
            latest = Some(index);
        }
        if latest != Some(steps.len() - 1) {
            links.push(Link::Load(term(steps.len() - 1)?));
        }
        let out = Rows::of(out.place(), sizes)?;
        let far = (0..steps.len()).filter_map(|step| match term(step) {
            Some(Term::Operand(rows @ Rows { stride: 1.., .. })) => Some(rows),
            _ => None,
        });
        Some(Self {
            links,
            far: far.chain([out]).collect(),
            out,
            sizes,
            instructions,
            memory: PhantomData,
        })
    }

    /// Computes a tile of whole panels, with the bits that the steps would give.
    #[inline]
    pub fn apply(&mut self, tile: &Sums) {
        self.instructions.run((&*self, tile));
    }
}

impl Work for (&Chain<'_>, &Sums<'_>) {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let (chain, Sums { rows, columns, floats, stride }) = self;
        let top = rows.start;
        let [height, width] = chain.sizes;
        let panel = 2 * V::LANES;
        assert!((1..=TILE_ROWS).contains(&rows.len()) && top + rows.len() <= height);
        assert!(columns.len().is_multiple_of(panel) && columns.end <= width);
        assert!((rows.len() - 1) * stride + columns.len() <= floats.len());
        let sums = Rows { start: floats.as_ptr().cast(), stride: 4 * stride, size: 4 };
        let mut slots = [MaybeUninit::<Panel<V>>::uninit(); SLOTS];
        let mut place = Place {
            zero,
            top,
            left: columns.start,
            rows: from_fn(|row| row.min(rows.len() - 1)),
            sums,
            slots: slots.as_mut_ptr().cast(),
        };

        while place.left < columns.end {
            let mut values = [Unrolled([zero; UNROLL]); TILE_ROWS / 2];
            // SAFETY: each term has these rows and columns, and the result's are the chain's alone.
            // A slot is read only after its value has been set aside.
            unsafe {
                for link in &chain.links {
                    match *link {
                        Link::Load(term) => place.combine(
                            &mut values,
                            term,
                            #[inline(always)]
                            |_, x| x,
                        ),
                        Link::Apply(operation, term) => {
                            operation.run(Applying { place: &place, values: &mut values, term });
                        }
                        Link::SetAside(slot) => place.slots.add(slot).write(values),
                    }
                }
                place.store(values, chain.out);
            }

            // The tile on the right comes after those below, which leaves the memory enough time.
            for rows in &chain.far {
                rows.from(top, place.left + columns.len()).prefetch::<V>();
            }
            place.left += panel;
            place.sums.start = place.sums.start.wrapping_add(4 * panel);
        }
    }
}

/// Its rows in pairs.
type Panel<V> = [Unrolled<V, UNROLL>; TILE_ROWS / 2];

/// One panel of a tile.
struct Place<V> {
    zero: V,
    top: usize,
    left: usize,
    /// From the top. A lower tile repeats its last row.
    rows: [usize; TILE_ROWS],
    /// From the panel's first on.
    sums: Rows,
    slots: *mut Panel<V>,
}

impl<V: Vector> Place<V> {
    /// Replaces each value with what `function` makes of it and the term.
    ///
    /// # Safety
    ///
    /// The term must have this panel.
    #[inline(always)]
    unsafe fn combine(
        &self,
        values: &mut Panel<V>,
        term: Term,
        function: impl Fn(Unrolled<V, UNROLL>, Unrolled<V, UNROLL>) -> Unrolled<V, UNROLL>,
    ) {
        let zero = self.zero;
        macro_rules! with {
            (|$row:pat_param, $column:pat_param| $load:expr) => {{
                with!(0, |$row, $column| $load);
                with!(1, |$row, $column| $load);
                with!(2, |$row, $column| $load);
            }};
            ($pair:literal, |$row:pat_param, $column:pat_param| $load:expr) => {{
                let mut loaded = Unrolled([zero; UNROLL]);
                for (index, vector) in loaded.0.iter_mut().enumerate() {
                    let ($row, $column) = (self.rows[2 * $pair + index / 2], index % 2 * V::LANES);
                    *vector = $load;
                }
                values[$pair] = function(values[$pair], loaded);
            }};
        }
        let rows = match term {
            Term::Constant(bits) => return with!(|_, _| zero.bits(bits)),
            Term::Sums => self.sums,
            Term::Operand(rows) => rows.from(self.top, self.left),
            Term::Slot(slot) => {
                Rows { start: self.slots.wrapping_add(slot).cast(), stride: 8 * V::LANES, size: 4 }
            }
        };
        // SAFETY: the caller's promise.
        unsafe {
            match rows.size {
                2 if rows.stride == 0 => {
                    let start = rows.row::<u16>(0);
                    let both = [zero.load_bf16(start), zero.load_bf16(start.add(V::LANES))];
                    with!(|_, column| both[column / V::LANES])
                }
                2 => with!(|row, column| zero.load_bf16(rows.row::<u16>(row).add(column))),
                _ => with!(|row, column| zero.load(rows.row::<f32>(row).add(column))),
            }
        }
    }

    /// From the bottom up, so that a row overwrites its repetitions.
    ///
    /// # Safety
    ///
    /// The result must have this panel.
    #[inline(always)]
    unsafe fn store(&self, values: Panel<V>, out: Rows) {
        let out = out.from(self.top, self.left);
        macro_rules! each {
            (|$value:ident, $row:ident, $column:ident| $store:expr) => {
                for (pair, vectors) in values.iter().enumerate().rev() {
                    for (index, $value) in vectors.0.iter().enumerate().rev() {
                        let ($row, $column) =
                            (self.rows[2 * pair + index / 2], index % 2 * V::LANES);
                        $store;
                    }
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            match out.size {
                2 => {
                    each!(|x, row, at| x.rounded_to_bf16().store_bf16(out.row::<u16>(row).add(at)))
                }
                _ => each!(|x, row, at| x.store(out.row::<f32>(row).add(at))),
            }
        }
    }
}

/// Only a chain's `run` makes one, whose terms have the place.
struct Applying<'a, V> {
    place: &'a Place<V>,
    values: &'a mut Panel<V>,
    term: Term,
}

impl<V: Vector> Runner<V> for Applying<'_, V> {
    type Output = ();

    #[inline(always)]
    fn map<const N: usize>(
        self,
        several: impl Fn([Unrolled<V, UNROLL>; N]) -> Unrolled<V, UNROLL> + Copy,
        _single: impl Fn([Unrolled<V, 1>; N]) -> Unrolled<V, 1> + Copy,
    ) {
        let Self { place, values, term } = self;
        if N == 1 {
            // These are the costly ones, so repeated rows are left out.
            let last = place.rows[TILE_ROWS - 1];
            values[0] = several([values[0]; N]);
            if last >= 2 {
                values[1] = several([values[1]; N]);
            }
            if last >= 4 {
                values[2] = several([values[2]; N]);
            }
        } else if N == 2 {
            // SAFETY: see the type.
            unsafe {
                place.combine(
                    values,
                    term,
                    #[inline(always)]
                    |x, y| {
                        let mut arguments = [x; N];
                        arguments[N - 1] = y;
                        several(arguments)
                    },
                );
            }
        }
    }

    // Or else its `self` would keep the values in memory.
    #[inline(always)]
    fn reduce(self, _of_row: impl Fn(Row<V>) -> V) {
        unreachable!("an epilogue does not reduce");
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
    fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.start.wrapping_add(row * self.stride + column * self.size), ..self }
    }

    #[inline(always)]
    fn row<T>(self, row: usize) -> *mut T {
        self.start.wrapping_add(row * self.stride).cast_mut().cast()
    }

    /// Asks for one panel of a tile.
    #[inline(always)]
    fn prefetch<V: Vector>(self) {
        for row in 0..TILE_ROWS {
            prefetch(self.row::<u8>(row));
            if 2 * V::LANES * self.size > LINE {
                prefetch(self.row::<u8>(row).wrapping_add(LINE));
            }
        }
    }
}
