//! The kernels that stand for one operation each, on dense tensors.

use exla_compute::convolution::{self, Sliding};
use exla_compute::reduce::{self, Fold};
use exla_compute::{DType, Input, Layout, View, fourier, gemm, linalg, movement, sort, threefry};

use super::context::kernels;
use super::views::numbers;
use crate::error::{Error, Result, require};
use crate::pjrt::ffi::Call;

kernels! {
    /// The attributes are the axes of a `dot_general`.
    Matmul = "exla_matmul" |call, context| {
        let ([lhs, rhs], [out]) = call.host_buffers()?;
        let left = factor(lhs, call.integers("lhs_batch")?, call.integers("lhs_contract")?, Side::Left)?;
        let right = factor(rhs, call.integers("rhs_batch")?, call.integers("rhs_contract")?, Side::Right)?;
        gemm::batched(context, &left, &right, out)
    }

    Sort = "exla_sort" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        sort::sort(context, call.flag("descending"), &x, out)
    }

    Argsort = "exla_argsort" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        sort::argsort(context, call.flag("descending"), &x, out)
    }

    TopK = "exla_top_k" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        sort::top_k(context, &x, out)
    }

    /// With the attribute `long`, each signal is given as a matrix.
    Fourier = "exla_fourier" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        let length = call.integer("length")? as usize;
        let eps = call.float("eps").unwrap_or(0.0);
        let transform = if call.flag("long") { fourier::long_fourier } else { fourier::fourier };
        transform(context, fourier::Transform { length, inverse: call.flag("inverse"), eps }, &x, out)
    }

    AddRows = "exla_add_rows" |call, context| {
        let ([table, indices, updates], [out]) = call.host_buffers()?;
        reduce::add_rows(context, [&table, &indices, &updates], out)
    }

    Pool = "exla_pool" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        reduce::pool(context, fold(call)?, &windows(call)?, &x, out)
    }

    PoolGradient = "exla_pool_gradient" |call, context| {
        let ([x, filler, gradient], [out]) = call.host_buffers()?;
        reduce::pool_gradient(context, fold(call)?, &windows(call)?, [&x, &filler, &gradient], out)
    }

    Scan = "exla_scan" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        let axis = call.integer("axis")? as usize;
        reduce::scan(context, fold(call)?, axis, call.flag("reverse"), &x, out)
    }

    /// With the attribute `counters`, the words are only the first of each key.
    Threefry = "exla_threefry" |call, context| {
        let ([first, second, k0, k1, k2, even, odd], [out]) = call.host_buffers()?;
        let counters = call.optional_integers("counters").map(|_| numbers(call, "counters"));
        let cipher = threefry::Cipher { keys: [&k0, &k1, &k2], rotations: [&even, &odd] };
        threefry::encrypt(context, &cipher, [&first, &second], counters.transpose()?, out)
    }

    Transpose = "exla_transpose" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        movement::transpose(context, &x, out)
    }

    Join = "exla_join" |call, context| {
        let (parts, mut outputs) = call.any_host_buffers()?;
        require!(outputs.len() == 1, "expected one result");
        movement::join(context, &parts, outputs.remove(0))
    }

    /// The operands are the tensor, whose memory the result takes over, the block, and an s64 for
    /// each axis. The attributes `block` and `run` make a larger block of the second operand.
    Update = "exla_update" |call, _| {
        let (tensor, operands) = call.host_buffers_in_place()?;
        let (elements, starts) =
            operands.split_first().ok_or_else(|| Error::Argument("expected a block".into()))?;
        let block = movement::Block {
            elements,
            sizes: call.integers("block").unwrap_or(elements.shape.dims()),
            run: call.integer("run").map_or(0, |run| run as usize),
            starts: &starts.iter().map(start).collect::<Result<Vec<_>>>()?,
        };
        movement::update(block, tensor)
    }

    /// Pages that have no memory yet get none before they are written, unless `dense` says that most will be.
    Zeros = "exla_zeros" |call, _| {
        let ([], [out]) = call.host_buffers()?;
        if call.flag("dense") {
            crate::os::prepare_to_write(out.bytes);
            out.bytes.fill(0);
        } else {
            crate::os::fill_with_zeros(out.bytes);
        }
        exla_compute::Result::Ok(())
    }

    Depthwise = "exla_depthwise" |call, context| {
        let ([x, kernel], [out]) = call.host_buffers()?;
        convolution::depthwise(context, sliding(call)?, &x, &kernel, out)
    }

    DepthwiseGradient = "exla_depthwise_gradient" |call, context| {
        let ([x, gradient], [out]) = call.host_buffers()?;
        convolution::depthwise_gradient(context, sliding(call)?, &x, &gradient, out)
    }

    KernelGradient = "exla_kernel_gradient" |call, context| {
        let ([x, gradient], [out]) = call.host_buffers()?;
        convolution::kernel_gradient(context, sliding(call)?, &x, &gradient, out)
    }

    OverlapAdd = "exla_overlap_add" |call, context| {
        let ([parts], [out]) = call.host_buffers()?;
        convolution::overlap_add(context, sliding(call)?, &parts, out)
    }

    Qr = "qr_cpu_custom_call" |call, context| {
        let (inputs, outputs) = call.host_buffers()?;
        linalg::qr(context, call.float("eps").unwrap_or(0.0), inputs, outputs)
    }

    Eigh = "eigh_cpu_custom_call" |call, context| {
        let (inputs, outputs) = call.host_buffers()?;
        linalg::eigh(context, call.float("eps").unwrap_or(0.0), inputs, outputs)
    }

    Svd = "exla_svd" |call, context| {
        let (inputs, outputs) = call.host_buffers()?;
        linalg::svd(context, inputs, outputs)
    }

    Lu = "exla_lu" |call, context| {
        let (inputs, outputs) = call.host_buffers()?;
        linalg::lu(context, inputs, outputs)
    }

    Determinant = "exla_determinant" |call, context| {
        let (inputs, outputs) = call.host_buffers()?;
        linalg::determinant(context, inputs, outputs)
    }

    Cholesky = "exla_cholesky" |call, context| {
        let (inputs, outputs) = call.host_buffers()?;
        linalg::cholesky(context, inputs, outputs)
    }

    Solve = "exla_solve" |call, context| {
        let (inputs, outputs) = call.host_buffers()?;
        linalg::solve(context, inputs, outputs)
    }

    TriangularSolve = "exla_triangular_solve" |call, context| {
        let (inputs, [out]) = call.host_buffers()?;
        let [lower, transposed, left_side] = ["lower", "transposed", "left_side"].map(|name| call.flag(name));
        linalg::triangular_solve(context, linalg::Triangle { lower, transposed, left_side }, inputs, out)
    }
}

pub fn fold(call: &Call) -> Result<Fold> {
    Ok(Fold::named(call.string("operation")?)?)
}

fn windows(call: &Call) -> Result<reduce::Windows> {
    Ok(reduce::Windows {
        sizes: numbers(call, "sizes")?,
        strides: numbers(call, "strides")?,
        padding: numbers(call, "padding")?,
    })
}

fn sliding<'a>(call: &Call<'a>) -> Result<Sliding<'a>> {
    Ok(Sliding {
        strides: call.integers("strides")?,
        low_padding: call.integers("low_padding")?,
        base_dilations: call.integers("base_dilations")?,
        window_dilations: call.integers("window_dilations")?,
    })
}

fn start(start: &Input) -> Result<i64> {
    let is_index = start.shape.dtype() == DType::S64 && start.shape.count() == 1;
    require!(is_index, "expected a start to be an s64, got {}", start.shape);
    Ok(start.elements()?[0])
}

pub enum Side {
    Left,
    Right,
}

/// A factor as a stack of matrices. Its contracted axes must lie side by side, and so must its free ones.
pub fn factor<'a>(x: Input<'a>, batch: &[i64], contract: &[i64], side: Side) -> Result<View<'a>> {
    let sizes: Vec<_> = x.shape.dims().iter().map(|&dim| dim as usize).collect();
    let is_free = |axis: &i64| !batch.contains(axis) && !contract.contains(axis);
    let free: Vec<_> = (0..sizes.len() as i64).filter(is_free).collect();
    let adjacent = |axes: &[i64]| axes.windows(2).all(|pair| pair[0] + 1 == pair[1]);
    require!(
        batch.len() + contract.len() + free.len() == sizes.len()
            && adjacent(contract)
            && adjacent(&free),
        "the axes {batch:?} and {contract:?} do not make {} a stack of matrices",
        x.shape
    );
    let Layout(dense) = Layout::dense(&sizes);
    let merged = |axes: &[i64]| {
        let merge =
            |(size, _), &axis: &i64| (size * dense[axis as usize].0, dense[axis as usize].1);
        axes.iter().fold((1, 0), merge)
    };
    let matrix = match side {
        Side::Left => [&free, contract],
        Side::Right => [contract, &free],
    };
    Ok(View::new(x, Layout(batch.chunks(1).chain(matrix).map(merged).collect()))?)
}
