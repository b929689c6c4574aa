//! Sorts many short rows at once, with a vector across them and no branch to guess wrong.

use bytemuck::{Pod, cast_slice_mut};

use crate::movement::{columns_of, room_for_columns};
use crate::scratch::Scratch;
use crate::simd::Instructions;

/// The comparisons grow faster with the length than those of any other sort.
pub const LONGEST: usize = 128;
/// The rows that are sorted together.
const ROWS: usize = 64;

/// Batcher's merge exchange, as in algorithm M of Knuth's section 5.2.2.
pub struct Network {
    length: usize,
    /// The places that are put in order, one pair after another.
    exchanges: Vec<[usize; 2]>,
}

impl Network {
    pub fn new(length: usize) -> Self {
        let top = length.next_power_of_two() / 2;
        let halves = |from: usize| std::iter::successors(Some(from), |half| Some(half / 2));
        let mut exchanges = Vec::new();
        for bit in halves(top).take_while(|&bit| bit > 0) {
            let merges = halves(top).take_while(|&span| span > bit).map(|span| (span - bit, bit));
            for (distance, set) in [(bit, 0)].into_iter().chain(merges) {
                let places = (0..length - distance).filter(|place| place & bit == set);
                exchanges.extend(places.map(|place| [place, place + distance]));
            }
        }
        Self { length, exchanges }
    }

    /// Fills each row of `out` from the least keys of a row of `x`. A key is made of an element and its index.
    pub fn sort<T: Pod, Key: Pod + Ord, Out>(
        &self,
        instructions: Instructions,
        x: &[T],
        out: &mut [Out],
        key: impl Fn(T, usize) -> Key,
        result: impl Fn(Key) -> Out,
    ) {
        let length = self.length;
        let kept = out.len() / (x.len() / length);
        let words = |size: usize| ROWS * room_for_columns(length) * size / size_of::<f32>();
        let mut memory = [size_of::<T>(), size_of::<Key>()].map(|size| Scratch::new(words(size)));
        let [columns, keys] = &mut memory;
        let columns: &mut [T] = cast_slice_mut(columns);
        let keys = &mut cast_slice_mut::<_, Key>(keys).as_chunks_mut::<ROWS>().0[..length];
        instructions.widest(
            #[inline(always)]
            || {
                for (x, out) in x.chunks(ROWS * length).zip(out.chunks_mut(ROWS * kept)) {
                    columns_of(x, length, columns);
                    let columns = columns.chunks(x.len() / length);
                    for (index, (keys, column)) in keys.iter_mut().zip(columns).enumerate() {
                        for (to, &x) in keys.iter_mut().zip(column) {
                            *to = key(x, index);
                        }
                    }
                    for &places in &self.exchanges {
                        let [low, high] = keys.get_disjoint_mut(places).expect("two of the places");
                        exchange(low, high);
                    }
                    for (row, out) in out.chunks_mut(kept).enumerate() {
                        for (to, keys) in out.iter_mut().zip(&*keys) {
                            *to = result(keys[row % ROWS]);
                        }
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn exchange<Key: Copy + Ord>(low: &mut [Key; ROWS], high: &mut [Key; ROWS]) {
    for (low, high) in low.iter_mut().zip(high) {
        (*low, *high) = ((*low).min(*high), (*low).max(*high));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::noise;

    #[test]
    fn rows_of_every_length_are_sorted() {
        for length in 2..=LONGEST {
            let x: Vec<_> = noise(length, 70 * length).iter().map(|x| (x * 99.0) as i32).collect();
            let mut expected = x.clone();
            expected.chunks_mut(length).for_each(<[_]>::sort);
            let mut found = vec![0; x.len()];
            Network::new(length).sort(Instructions::best(), &x, &mut found, |x, _| x, |key| key);
            assert_eq!(found, expected, "{length}");
        }
    }
}
