//! Threefry-2x32 with 20 rounds, the block cipher from which Nx draws its random numbers.

use crate::context::Context;
use crate::dtype::DType;
use crate::error::{Result, require};
use crate::shape::{Input, Output};
use crate::simd::{Vector, Work};

/// How many pairs of words take each round together. Every step of a round waits for the one before.
const BLOCK: usize = 64;

/// Fewer pairs are done before another thread has woken up.
const MIN_TASK: usize = 1 << 14;

pub struct Cipher<'a> {
    /// A u32 for each key, in each. After its `n`th four rounds, counted from 0, a pair has the words
    /// `n` and `n + 1` of these three added, and the second also `n + 1` itself.
    pub keys: [&'a Input<'a>; 3],
    /// Four u8 in each, which take turns. A rotation by more than 32 leaves nothing.
    pub rotations: [&'a Input<'a>; 2],
}

/// `out` has the first words and then the second, each as a row for each key. So has each of `words`,
/// which have had their key added once. With `counters` they have one word for each key instead, and
/// its row counts up from the sum of that and the counter.
pub fn encrypt(
    context: Context,
    cipher: &Cipher,
    words: [&Input; 2],
    counters: Option<[i64; 2]>,
    out: Output,
) -> Result<()> {
    let [halves, rows, columns] = out.shape.sizes()?;
    let is_pairs = halves == 2 && out.shape.dtype() == DType::U32;
    require!(is_pairs, "expected the result to be two matrices of u32, got {}", out.shape);
    let count = rows * columns;
    let in_range = |&counter| u32::try_from(counter).is_ok();
    require!(counters.iter().flatten().all(in_range), "expected the counters to fit in u32");

    let given = if counters.is_some() { rows } else { count };
    let [first, second] = words.map(|x| exactly(x, DType::U32, given, "words"));
    let [k0, k1, k2] = cipher.keys.map(|x| exactly(x, DType::U32, rows, "keys"));
    let [even, odd] = cipher.rotations.map(|x| exactly(x, DType::U8, 4, "rotations"));
    let pairs = Pairs {
        words: [first?, second?],
        counters: counters.map(|both| both.map(|counter| counter as u32)),
        keys: [k0?, k1?, k2?],
        rotations: [even?, odd?],
        columns,
    };

    let (firsts, seconds) = out.elements::<u32>()?.split_at_mut(count);
    let step = count.div_ceil(context.threads.tasks(count, MIN_TASK)).next_multiple_of(BLOCK);
    let shares = firsts.chunks_mut(step).zip(seconds.chunks_mut(step)).enumerate();
    let instructions = context.instructions;
    context.threads.each(shares, |(index, out)| {
        instructions.run(Share { pairs: &pairs, start: index * step, out: out.into() });
    });
    Ok(())
}

fn exactly<'a, T: bytemuck::Pod>(
    x: &Input<'a>,
    dtype: DType,
    count: usize,
    name: &str,
) -> Result<&'a [T]> {
    let fits = x.shape.dtype() == dtype && x.shape.count() == count;
    require!(fits, "expected the {name} to be {count} of {dtype}, got {}", x.shape);
    x.elements()
}

struct Pairs<'a> {
    words: [&'a [u32]; 2],
    counters: Option<[u32; 2]>,
    keys: [&'a [u32]; 3],
    rotations: [&'a [u8]; 2],
    columns: usize,
}

/// The pairs from `start` on that one task encrypts.
struct Share<'a> {
    pairs: &'a Pairs<'a>,
    start: usize,
    out: [&'a mut [u32]; 2],
}

impl Work for Share<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, _zero: V) {
        let Self { pairs, start, out: [firsts, seconds] } = self;
        let mut words = [[0; BLOCK]; 2];
        let mut keys = [[0; BLOCK]; 3];
        let mut row = start / pairs.columns;
        let mut column = start % pairs.columns;

        for (firsts, seconds) in firsts.chunks_mut(BLOCK).zip(seconds.chunks_mut(BLOCK)) {
            let mut lane = 0;
            while lane < firsts.len() {
                let count = (firsts.len() - lane).min(pairs.columns - column);
                // With a constant count, the usual case has no loops.
                match count {
                    BLOCK => pairs.read([row, column], 0, BLOCK, &mut words, &mut keys),
                    _ => pairs.read([row, column], lane, count, &mut words, &mut keys),
                }
                lane += count;
                column += count;
                if column == pairs.columns {
                    row += 1;
                    column = 0;
                }
            }
            let mixed = rounds(words, &keys, pairs.rotations);
            for (out, mixed) in [firsts, seconds].into_iter().zip(&mixed) {
                match out.first_chunk_mut() {
                    Some(whole) => *whole = *mixed,
                    None => out.copy_from_slice(&mixed[..out.len()]),
                }
            }
        }
    }
}

impl Pairs<'_> {
    /// Puts `count` pairs of a row and their key into a block, from `lane` on.
    #[inline(always)]
    fn read(
        &self,
        [row, column]: [usize; 2],
        lane: usize,
        count: usize,
        words: &mut [[u32; BLOCK]; 2],
        keys: &mut [[u32; BLOCK]; 3],
    ) {
        for (lanes, key) in keys.iter_mut().zip(self.keys) {
            lanes[lane..][..count].fill(key[row]);
        }
        for (half, lanes) in words.iter_mut().enumerate() {
            let lanes = &mut lanes[lane..][..count];
            let given = self.words[half];
            if let Some(counters) = self.counters {
                let first = given[row].wrapping_add(counters[half]).wrapping_add(column as u32);
                for (index, word) in lanes.iter_mut().enumerate() {
                    *word = first.wrapping_add(index as u32);
                }
            } else {
                lanes.copy_from_slice(&given[row * self.columns + column..][..count]);
            }
        }
    }
}

#[inline(always)]
fn rounds(
    [mut first, mut second]: [[u32; BLOCK]; 2],
    keys: &[[u32; BLOCK]; 3],
    rotations: [&[u8]; 2],
) -> [[u32; BLOCK]; 2] {
    for step in 0..5 {
        for &rotation in rotations[step % 2] {
            let kept = if rotation > 32 { 0 } else { u32::MAX };
            for lane in 0..BLOCK {
                first[lane] = first[lane].wrapping_add(second[lane]);
                second[lane] = (second[lane].rotate_left(rotation.into()) & kept) ^ first[lane];
            }
        }
        for lane in 0..BLOCK {
            first[lane] = first[lane].wrapping_add(keys[step % 3][lane]);
            let key = keys[(step + 1) % 3][lane].wrapping_add(step as u32 + 1);
            second[lane] = second[lane].wrapping_add(key);
        }
    }
    [first, second]
}

#[cfg(test)]
mod tests {
    use bytemuck::{Pod, cast_slice, cast_slice_mut};

    use super::*;
    use crate::Shape;
    use crate::testing::with_each_context;

    fn input<T: Pod>(dtype: DType, elements: &[T]) -> Input<'_> {
        let shape = Shape::new(dtype, &[elements.len() as i64]).unwrap();
        Input { shape, bytes: cast_slice(elements) }
    }

    /// With the standard's rotations and its schedule of each key.
    fn standard(
        context: Context,
        keys: &[[u32; 2]],
        words: [&[u32]; 2],
        counters: Option<[i64; 2]>,
        columns: usize,
    ) -> Vec<u32> {
        let schedule = |[a, b]: [u32; 2]| [b, a ^ b ^ 0x1BD1_1BDA, a];
        let schedules: [Vec<_>; 3] =
            [0, 1, 2].map(|word| keys.iter().map(|&key| schedule(key)[word]).collect());
        let schedules = schedules.each_ref().map(|words| input(DType::U32, words));
        let rotations = [&[13_u8, 15, 26, 6], &[17, 29, 16, 24]].map(|by| input(DType::U8, by));
        let cipher = Cipher { keys: schedules.each_ref(), rotations: rotations.each_ref() };
        let words = words.map(|words| input(DType::U32, words));
        let mut result = vec![0; 2 * keys.len() * columns];
        let shape = Shape::new(DType::U32, &[2, keys.len() as i64, columns as i64]).unwrap();
        let out = Output { shape, bytes: cast_slice_mut(&mut result) };
        encrypt(context, &cipher, words.each_ref(), counters, out).unwrap();
        result
    }

    fn one(context: Context, key: [u32; 2], block: [u32; 2]) -> Vec<u32> {
        let [first, second] = [0, 1].map(|half| [block[half].wrapping_add(key[half])]);
        standard(context, &[key], [&first, &second], None, 1)
    }

    #[test]
    fn gives_the_known_answers_of_random123() {
        with_each_context(|context| {
            assert_eq!(one(context, [0; 2], [0; 2]), [0x6B20_0159, 0x99BA_4EFE]);
            assert_eq!(one(context, [u32::MAX; 2], [u32::MAX; 2]), [0x1CB9_96FC, 0xBB00_2BE7]);
            let pi = one(context, [0x1319_8A2E, 0x0370_7344], [0x243F_6A88, 0x85A3_08D3]);
            assert_eq!(pi, [0xC492_3A9C, 0x483D_F7A0]);
        });
    }

    #[test]
    fn a_pair_is_the_same_in_any_block_and_task_whether_counted_or_given() {
        for [rows, columns] in [[1, 50_001], [3, 17_000], [20_000, 3], [70, 1]] {
            let keys: Vec<_> = (0..rows as u32).map(|row| [u32::MAX - row, 7 * row]).collect();
            let counters = [5, u32::MAX - 1];
            let block = |at: usize| counters.map(|first| first.wrapping_add((at % columns) as u32));
            let count = rows * columns;
            let starts: [Vec<_>; 2] = [0, 1].map(|half| keys.iter().map(|key| key[half]).collect());
            let words: [Vec<_>; 2] = [0, 1].map(|half| {
                (0..count)
                    .map(|at| block(at)[half].wrapping_add(keys[at / columns][half]))
                    .collect()
            });
            with_each_context(|context| {
                let given = standard(context, &keys, [&words[0], &words[1]], None, columns);
                let counters = Some(counters.map(i64::from));
                assert!(
                    given == standard(context, &keys, [&starts[0], &starts[1]], counters, columns)
                );
                for at in (0..count).rev().step_by(37) {
                    assert_eq!(
                        one(context, keys[at / columns], block(at)),
                        [given[at], given[count + at]]
                    );
                }
            });
        }
    }
}
