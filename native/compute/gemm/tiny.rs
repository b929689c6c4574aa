//! Many products of tiny matrices, such as rotations, for which a call of faer would take the longest.

use crate::number::Number;

type Multiply<T> = fn(&mut [T], &[T], &[T], usize);

/// The product for a right factor of these sizes, if it is tiny.
pub fn product<T: Number>(sizes: [usize; 2]) -> Option<Multiply<T>> {
    macro_rules! table {
        ($($depth:literal $columns:literal),*) => {
            match sizes {
                $([$depth, $columns] => Some(multiply::<T, $depth, $columns>),)*
                _ => None,
            }
        };
    }
    table!(2 2, 2 3, 2 4, 3 2, 3 3, 3 4, 4 2, 4 3, 4 4)
}

/// The three stacks are dense, and the left factors have so many `rows`.
fn multiply<T: Number, const DEPTH: usize, const COLUMNS: usize>(
    out: &mut [T],
    left: &[T],
    right: &[T],
    rows: usize,
) {
    let outs = out.as_chunks_mut::<COLUMNS>().0.chunks_exact_mut(rows);
    let lefts = left.as_chunks::<DEPTH>().0.chunks_exact(rows);
    let rights = right.as_chunks::<COLUMNS>().0.as_chunks::<DEPTH>().0;
    for ((out, left), right) in outs.zip(lefts).zip(rights) {
        for (out, factors) in out.iter_mut().zip(left) {
            *out = std::array::from_fn(|column| {
                let terms =
                    factors.iter().zip(right).map(|(factor, row)| factor.times(row[column]));
                terms.fold(T::zero(), T::plus)
            });
        }
    }
}
