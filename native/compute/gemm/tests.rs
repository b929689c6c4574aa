//! Every row of the table that this processor can run, and every path to one, against plain loops.

use bytemuck::{cast_slice, cast_slice_mut};

use super::activations::Activations;
use super::blocks::Left;
use super::format::{GROUP, Scales, Traits};
use super::formats::{TABLE, int4};
use super::{Dense, Gemm, Layer, Right, Word, batched, dense};
use crate::context::Threads;
use crate::formula::{Epilogue, Formula, Operation};
use crate::scratch::Scratch;
use crate::testing::{Tensor, assert_near, noise, with_each_context};
use crate::{DType, Instructions, View, ViewMut};

/// Each element of the product, and `error` times the sum of its terms' sizes.
fn reference(left: &[f64], right: &[f64], depth: usize, error: f64) -> Vec<(f64, f64)> {
    let columns = right.len() / depth;
    let element = |row: &[f64], column: usize| {
        let terms = || row.iter().zip(right[column..].iter().step_by(columns)).map(|(x, y)| x * y);
        (terms().sum(), error * terms().map(f64::abs).sum::<f64>())
    };
    left.chunks(depth)
        .flat_map(|row| (0..columns).map(move |column| element(row, column)))
        .collect()
}

/// Weights that the format loses nothing of. Those of one that rounds are whole levels of a scale,
/// which differs from column to column, and from group to group if it has groups.
fn weights(format: &Traits, dtype: DType, depth: usize, columns: usize) -> Vec<f64> {
    let weight = |(index, x): (usize, f64)| {
        let row = index / columns;
        let x = if row.is_multiple_of(GROUP) { -1.0 } else { x };
        let (level, group) = match format.scales {
            Scales::Groups { .. } => (int4::LEVELS[(8.0 * x + 8.0) as usize].into(), row / GROUP),
            _ => ((x * 127.0).round(), 0),
        };
        match (format.scales, dtype) {
            (Scales::None, DType::S8 | DType::U8) => (x * 255.0).round(),
            (Scales::None, DType::Pred) => x.abs().round(),
            (Scales::None, _) => x,
            _ => level * 0.5_f64.powi(((index % columns + group) % 5) as i32),
        }
    };
    noise(depth, depth * columns).into_iter().enumerate().map(weight).collect()
}

/// Rows that the word loses nothing of, if it has only bytes.
fn activations(word: Word, rows: usize, depth: usize) -> Vec<f64> {
    let level = |(index, x): (usize, f64)| {
        let group = index % depth / GROUP + index / depth;
        let level =
            if (index % depth).is_multiple_of(GROUP) { -127.0 } else { (x * 127.0).round() };
        if word == Word::FourI8 { level * 0.25_f64.powi(group as i32 % 3) } else { x }
    };
    noise(rows, rows * depth).into_iter().enumerate().map(level).collect()
}

/// The matrix with these elements, stored by rows or by columns.
fn stored(dtype: DType, [rows, columns]: [usize; 2], values: &[f64], by_rows: bool) -> Tensor {
    if by_rows {
        return Tensor::new(dtype, &[rows, columns], values);
    }
    let turned = (0..values.len()).map(|index| values[index % rows * columns + index / rows]);
    Tensor::new(dtype, &[columns, rows], &turned.collect::<Vec<_>>())
}

fn matrix(tensor: &Tensor, by_rows: bool) -> View<'_> {
    tensor.view().rearranged(if by_rows { &[0, 1] } else { &[1, 0] })
}

#[test]
fn every_microkernel_gives_the_product_for_every_size_of_tile() {
    let mut count = 0;
    for microkernel in TABLE.iter().copied().flatten().filter(|kernel| kernel.needs.is_present()) {
        let own = Instructions::of(microkernel.needs);
        let format = &microkernel.format;
        let (left_type, error) = match format.word {
            Word::F32 | Word::FourI8 => (DType::F32, 2e-6),
            Word::TwoBf16 => (DType::Bf16, 2e-6),
            Word::TwoI16 => (DType::F32, 1e-4),
        };
        let types = if format.holds.is_empty() { &[DType::F32] } else { format.holds };
        let tiles = (1..=microkernel.rows + 1).map(|rows| [rows, 10, 3 * microkernel.columns - 1]);
        let others = [
            [1, 38, 9 * microkernel.columns],
            [2, 1, 1],
            [3, 7, 5],
            [2, 2 * format.block * format.word.depth() + 70, 19],
        ];
        let sizes = tiles
            .chain(others)
            .filter(|[_, depth, _]| format.word != Word::TwoBf16 || depth % 2 == 0);

        for (index, [rows, depth, columns]) in sizes.enumerate() {
            let dtype = types[index % types.len()];
            let by_rows = index % 2 == 0;
            let left =
                Tensor::new(left_type, &[rows, depth], &activations(format.word, rows, depth));
            let right =
                Tensor::new(dtype, &[depth, columns], &weights(format, dtype, depth, columns));
            let expected = reference(&left.values(), &right.values(), depth, error);
            let right = stored(dtype, [depth, columns], &right.values(), by_rows);

            let gemm = Gemm::new(microkernel, depth);
            let mut panels = Scratch::new(gemm.packed_size(columns).div_ceil(4));
            let panels = &mut cast_slice_mut(&mut panels)[..gemm.packed_size(columns)];
            gemm.pack(matrix(&right, by_rows).matrix(0), panels);
            let left = Activations::new(left.view().matrix(0), format.word, own, Threads::ONE);
            let starts: Vec<_> = (0..rows).map(|row| row * left.row_stride).collect();
            let stride = columns.next_multiple_of(microkernel.columns);
            let mut sums = vec![f32::NAN; rows * stride];
            let factors: Vec<_> = left.extents.iter().map(|row| gemm.factors()(row.size)).collect();
            let left =
                Left { words: left.words(), starts: &starts, factors: &factors, remainders: &[] };
            gemm.multiply(left, cast_slice(panels), &mut sums, |_| {});

            let found: Vec<_> =
                sums.chunks(stride).flat_map(|row| &row[..columns]).map(|&x| x.into()).collect();
            let case =
                format!("{:?} {format:?}, {dtype} {rows}x{depth}x{columns}", microkernel.needs);
            assert_near(&found, &expected, &case);
        }
        count += 1;
    }
    assert!(count >= 7, "even a processor without vectors has one for each format");
}

#[test]
fn a_layer_adds_its_bias_for_any_rows_in_any_format() {
    let code =
        [Operation::Operand as i64, 0, Operation::Operand as i64, 1, Operation::Add as i64, 0, 1];
    let formats = [
        (None, false, 2e-6),
        (Some("bf16"), true, 2e-3),
        (Some("int8"), false, 4e-3),
        (Some("int8"), true, 6e-3),
        (Some("int4"), true, 6e-2),
    ];
    let sizes = [[1, 600, 130], [2, 100, 64], [75, 100, 160], [2, 12_400, 3]];
    with_each_context(|context| {
        for (index, [rows, depth, columns]) in sizes.into_iter().enumerate() {
            let by_rows = index % 2 == 0;
            let left = Tensor::new(DType::F32, &[rows, depth], &noise(1, rows * depth));
            let right = Tensor::new(DType::F32, &[depth, columns], &noise(2, depth * columns));
            let weights = stored(DType::F32, [depth, columns], &right.values(), by_rows);
            let bias = Tensor::new(DType::F32, &[columns], &noise(3, columns));
            let exact = reference(&left.values(), &right.values(), depth, 1.0);

            for (narrowed, byte_words, error) in formats {
                let mut out = Tensor::unwritten(DType::F32, &[rows, columns]);
                let layout = out.layout();
                let spread = crate::Layout([(rows, 0), (columns, 1)].into_iter().collect());
                let epilogue = Epilogue {
                    formula: Formula::new(&code, 2, context.instructions).unwrap(),
                    others: vec![View::new(bias.input(), spread).unwrap()],
                    result: ViewMut::new(out.output(), layout).unwrap(),
                };
                let narrowed = narrowed.map(str::as_bytes);
                let right =
                    Right::Plain { weights: matrix(&weights, by_rows), narrowed, byte_words };
                let layers = smallvec::smallvec![Layer { right, epilogue, previous: None }];
                dense(context, Dense { left: left.view(), layers, folding: Default::default() })
                    .unwrap();

                let biases = bias.values().into_iter().cycle();
                let expected: Vec<_> = exact
                    .iter()
                    .zip(biases)
                    .map(|(&(sum, size), bias)| (sum + bias, size * error))
                    .collect();
                assert_near(
                    &out.values(),
                    &expected,
                    &format!("{narrowed:?} {rows}x{depth}x{columns}"),
                );
            }
        }
    });
}

#[test]
fn a_batch_is_multiplied_in_any_type_and_by_any_strides() {
    let sizes = [
        [3, 5, 7, 2],
        [1, 70, 300, 110],
        [1, 1, 700, 150],
        [7, 150, 70, 1],
        [1, 1, 64, 37],
        [2, 1, 5000, 1],
        [1, 1, 3000, 3],
    ];
    let types = [(DType::F32, 2e-6, 1.0), (DType::F64, 1e-14, 1.0), (DType::S32, 0.0, 99.0)];
    with_each_context(|context| {
        for ([count, rows, depth, columns], (dtype, error, scale)) in
            sizes.into_iter().flat_map(|sizes| types.map(|kind| (sizes, kind)))
        {
            let filled = |sizes: &[usize]| {
                let values: Vec<_> =
                    noise(sizes[1], sizes.iter().product()).iter().map(|x| x * scale).collect();
                Tensor::new(dtype, sizes, &values)
            };
            let left = filled(&[count, rows, depth]);
            // One matrix for the whole batch, stored by columns unless it has integers.
            let right = filled(&[depth, columns]);
            let by_rows = dtype == DType::S32 || count > 1;
            let kept = stored(dtype, [depth, columns], &right.values(), by_rows);
            let mut repeated = matrix(&kept, by_rows).layout().clone();
            repeated.0.insert(0, (count, 0));

            let mut out = Tensor::unwritten(dtype, &[count, rows, columns]);
            batched(
                context,
                &left.view(),
                &View::new(kept.input(), repeated).unwrap(),
                out.output(),
            )
            .unwrap();
            let expected = reference(&left.values(), &right.values(), depth, error);
            assert_near(
                &out.values(),
                &expected,
                &format!("{dtype} {count}x{rows}x{depth}x{columns}"),
            );
        }
    });
}
