//! Reduces a block of terms along the middle one of three axes, into running totals.

use std::hint::black_box;
use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::{One, Zero};

use super::monoid::{Bits, Extreme, Monoid};
use crate::dtype::DType;
use crate::movement::{columns_of, room_for_columns};
use crate::number::Number;
use crate::scratch::Scratch;
use crate::simd::{LINE, Row, Vector, Work};

/// Shorter rows are taken a column at a time, and fewer columns several rows at a time.
const SHORT: usize = 33;
/// How many totals are kept side by side for few columns.
const LANES: usize = 128;
/// What the compiler's loop over a row takes in one turn.
const RUN_BYTES: usize = 4 * LINE;

/// Terms are lifted with their index, combined in any order, and lowered to a result.
pub trait Reducer: Copy + Sync {
    type Item: Pod;
    type Total: Copy + Send;
    type Out: Pod + Send;

    /// Whether the index of a term matters.
    const INDEXED: bool = false;

    fn start(self) -> Self::Total;
    fn term(self, x: Self::Item, index: u32) -> Self::Total;
    fn merge(a: Self::Total, b: Self::Total) -> Self::Total;
    fn finish(self, total: Self::Total) -> Self::Out;

    /// Of a row that is not short, whose first term has this index.
    fn of_row<V: Vector>(self, zero: V, row: &[Self::Item], first: u32) -> Self::Total;

    /// `terms` has `length` rows of `inner` terms for each `inner` of the totals.
    #[inline(always)]
    fn absorb_block<V: Vector>(
        self,
        zero: V,
        totals: &mut [Self::Total],
        terms: &[Self::Item],
        [length, inner]: [usize; 2],
        first: u32,
    ) {
        if inner == 1 && length >= SHORT {
            for (total, row) in totals.iter_mut().zip(terms.chunks_exact(length)) {
                *total = Self::merge(*total, self.of_row(zero, row, first));
            }
        } else if inner == 1 && totals.len() >= 16 {
            self.absorb_short_rows(totals, terms, length, first);
        } else {
            for (totals, terms) in totals.chunks_mut(inner).zip(terms.chunks(length * inner)) {
                if inner < SHORT && terms.len() >= 2 * LANES {
                    self.absorb_few_columns(totals, terms, first);
                } else {
                    self.absorb_rows(totals, terms, first);
                }
            }
        }
    }

    #[inline(always)]
    fn absorb_rows(self, totals: &mut [Self::Total], mut terms: &[Self::Item], mut index: u32) {
        let inner = totals.len();
        while let Some(four) = terms.split_off(..4 * inner) {
            self.absorb_four(totals, [0, 1, 2, 3].map(|row| &four[row * inner..][..inner]), index);
            index = index.wrapping_add(4);
        }
        for (row, terms) in terms.chunks_exact(inner).enumerate() {
            self.absorb_row(totals, terms, index.wrapping_add(row as u32));
        }
    }

    /// Rows that follow each other, together, so that the totals are loaded and stored less often.
    #[inline(always)]
    fn absorb_four(self, totals: &mut [Self::Total], [a, b, c, d]: [&[Self::Item]; 4], first: u32) {
        let term = |x, row| self.term(x, first.wrapping_add(row));
        for (total, (((&a, &b), &c), &d)) in totals.iter_mut().zip(a.iter().zip(b).zip(c).zip(d)) {
            let pairs = [Self::merge(term(a, 0), term(b, 1)), Self::merge(term(c, 2), term(d, 3))];
            *total = Self::merge(*total, Self::merge(pairs[0], pairs[1]));
        }
    }

    #[inline(always)]
    fn absorb_row(self, totals: &mut [Self::Total], row: &[Self::Item], index: u32) {
        for (total, &x) in totals.iter_mut().zip(row) {
            *total = Self::merge(*total, self.term(x, index));
        }
    }

    #[inline(always)]
    fn absorb_short_rows(
        self,
        totals: &mut [Self::Total],
        terms: &[Self::Item],
        length: usize,
        first: u32,
    ) {
        let size = totals.len() * room_for_columns(length) * size_of::<Self::Item>();
        let mut memory = Scratch::new(size.next_multiple_of(LINE) / size_of::<f32>());
        let columns = cast_slice_mut(&mut memory);
        columns_of(terms, length, columns);
        self.absorb_rows(totals, &columns[..terms.len()], first);
    }

    #[inline(always)]
    fn absorb_few_columns(self, totals: &mut [Self::Total], terms: &[Self::Item], first: u32) {
        let inner = totals.len();
        let rows = 1 << (LANES / inner).ilog2();
        let mut lanes = [self.start(); LANES];
        let mut indices = [0_u32; LANES];
        for (row, indices) in indices.chunks_mut(inner).enumerate() {
            indices.fill(first.wrapping_add(row as u32));
        }
        let mut terms = terms;
        if !Self::INDEXED {
            let whole = terms.split_off(..terms.len() - terms.len() % (rows * inner));
            self.absorb_rows(&mut lanes[..rows * inner], whole.expect("a part of them"), 0);
        }
        for terms in terms.chunks(rows * inner) {
            for ((lane, index), &x) in lanes.iter_mut().zip(&mut indices).zip(terms) {
                *lane = Self::merge(*lane, self.term(x, *index));
                *index = index.wrapping_add(rows as u32);
            }
        }
        for half in (0..rows.ilog2()).rev() {
            let (front, back) = lanes.split_at_mut(inner << half);
            Self::merge_all(front, back);
        }
        Self::merge_all(totals, &lanes);
    }

    #[inline(always)]
    fn merge_all(totals: &mut [Self::Total], others: &[Self::Total]) {
        for (total, &other) in totals.iter_mut().zip(others) {
            *total = Self::merge(*total, other);
        }
    }
}

/// One call of `absorb_block`, for any vector.
pub struct Absorb<'a, R: Reducer> {
    pub reducer: R,
    pub totals: &'a mut [R::Total],
    pub terms: &'a [R::Item],
    pub sizes: [usize; 2],
    pub first: u32,
}

impl<R: Reducer> Work for Absorb<'_, R> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        self.reducer.absorb_block(zero, self.totals, self.terms, self.sizes, self.first);
    }
}

/// The sum, or else the product, carried in the wider type.
#[derive(Clone, Copy, Default)]
pub struct Widened<T, const SUM: bool>(PhantomData<T>);

impl<T: Number, const SUM: bool> Reducer for Widened<T, SUM> {
    type Item = T;
    type Total = T::Wide;
    type Out = T;

    #[inline(always)]
    fn start(self) -> T::Wide {
        if SUM { Zero::zero() } else { One::one() }
    }

    #[inline(always)]
    fn term(self, x: T, _index: u32) -> T::Wide {
        x.widen()
    }

    #[inline(always)]
    fn merge(a: T::Wide, b: T::Wide) -> T::Wide {
        if SUM { a.plus(b) } else { a.times(b) }
    }

    #[inline(always)]
    fn finish(self, total: T::Wide) -> T {
        T::narrow(total)
    }

    #[inline(always)]
    fn of_row<V: Vector>(self, zero: V, row: &[T], _first: u32) -> T::Wide {
        let mut totals = [self.start(); 4];
        if SUM && T::DTYPE == DType::F32 {
            // SAFETY: these are the row's own elements.
            let sum =
                unsafe { Row::new(zero, row.as_ptr().cast(), V::LANES, row.len()) }.sum().first();
            return cast_slice::<_, T>(&[sum])[0].widen();
        } else if !matches!(T::DTYPE, DType::F32 | DType::F64) {
            // Only for integers may the compiler choose the order.
            for &x in row {
                totals[0] = Self::merge(totals[0], x.widen());
            }
        } else if row.len() >= 2 * LANES {
            // With a width that it knows, the compiler unrolls the loop, and leaves it without vectors.
            let mut lanes = [self.start(); LANES / 2];
            let lanes = &mut lanes[..black_box(LANES / 2)];
            let (whole, rest) = row.split_at(row.len() - row.len() % (LANES / 2));
            self.absorb_rows(lanes, whole, 0);
            self.absorb_row(lanes, rest, 0);
            for four in lanes.as_chunks::<4>().0 {
                Self::merge_all(&mut totals, four);
            }
        } else {
            let (fours, rest) = row.as_chunks::<4>();
            for four in fours {
                self.absorb_row(&mut totals, four, 0);
            }
            self.absorb_row(&mut totals, rest, 0);
        }
        let [a, b, c, d] = totals;
        Self::merge(Self::merge(a, b), Self::merge(c, d))
    }
}

impl<B: Bits> Reducer for Extreme<B> {
    type Item = B;
    type Total = B;
    type Out = B;

    #[inline(always)]
    fn start(self) -> B {
        self.identity()
    }

    #[inline(always)]
    fn term(self, x: B, _index: u32) -> B {
        self.lift(x)
    }

    #[inline(always)]
    fn merge(a: B, b: B) -> B {
        Self::combine(a, b)
    }

    #[inline(always)]
    fn finish(self, total: B) -> B {
        self.lower(total)
    }

    #[inline(always)]
    fn of_row<V: Vector>(self, _zero: V, row: &[B], _first: u32) -> B {
        // What whole runs leave would be taken one element at a time, and one that is seen twice does no harm.
        let run = (RUN_BYTES / size_of::<B>()).min(row.len());
        let mut total = self.identity();
        for part in [&row[..row.len() - row.len() % run], &row[row.len() - run..]] {
            for &x in part {
                total = Self::combine(total, self.lift(x));
            }
        }
        total
    }
}
