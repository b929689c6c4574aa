//! Every kernel, under the names that programs call it by.

use super::{fused, migration, plain};
use crate::error::Result;
use crate::pjrt::ffi::{Handler, export_api};
use crate::pjrt::{Platform, Plugin};

/// Where handlers are added.
pub trait Registrar {
    fn add<H: Handler>(&mut self, name: &str) -> Result<()>;

    fn kernel<H: Handler>(&mut self) -> Result<()> {
        self.add::<H>(H::NAME)
    }

    /// A handler sees its types for itself, but the names of some targets end in one.
    fn kernel_by_type<H: Handler>(&mut self) -> Result<()> {
        ["f32", "f64", "f16", "bf16", "c64", "c128"]
            .iter()
            .try_for_each(|name| self.add::<H>(&format!("{}_{name}", H::NAME)))
    }
}

struct OnHost<'a>(&'a Plugin);

impl Registrar for OnHost<'_> {
    fn add<H: Handler>(&mut self, name: &str) -> Result<()> {
        self.0.register::<H>(name, Platform::Cpu)
    }
}

pub fn register(plugin: &Plugin) -> Result<()> {
    let host = &mut OnHost(plugin);
    host.kernel::<plain::Matmul>()?;
    // A registration is what shows us the plugin's table of functions.
    export_api();
    host.kernel::<fused::Product>()?;
    host.kernel::<fused::QuantizedProduct>()?;
    host.kernel::<fused::Quantize>()?;
    host.kernel::<fused::Convolution>()?;
    host.kernel::<fused::Attention>()?;
    host.kernel::<fused::Evaluate>()?;
    host.kernel::<fused::Loop>()?;
    host.kernel::<plain::Sort>()?;
    host.kernel::<plain::Argsort>()?;
    host.kernel::<plain::TopK>()?;
    host.kernel::<plain::Fourier>()?;
    host.kernel::<plain::TriangularSolve>()?;
    host.kernel::<plain::AddRows>()?;
    host.kernel::<plain::Pool>()?;
    host.kernel::<plain::PoolGradient>()?;
    host.kernel::<plain::Scan>()?;
    host.kernel::<plain::Threefry>()?;
    host.kernel::<plain::Transpose>()?;
    host.kernel::<plain::Join>()?;
    host.kernel::<plain::Update>()?;
    host.kernel::<plain::Zeros>()?;
    host.kernel::<plain::Depthwise>()?;
    host.kernel::<plain::DepthwiseGradient>()?;
    host.kernel::<plain::KernelGradient>()?;
    host.kernel::<plain::OverlapAdd>()?;
    host.kernel::<migration::Rows>()?;
    host.kernel::<migration::Reduce>()?;
    host.kernel::<migration::Position>()?;
    host.kernel::<migration::Softmax>()?;
    host.kernel::<migration::Matvec>()?;
    linear_algebra(host)
}

pub fn linear_algebra(registrar: &mut impl Registrar) -> Result<()> {
    registrar.kernel_by_type::<plain::Qr>()?;
    registrar.kernel_by_type::<plain::Eigh>()?;
    registrar.kernel::<plain::Svd>()?;
    registrar.kernel::<plain::Lu>()?;
    registrar.kernel::<plain::Determinant>()?;
    registrar.kernel::<plain::Cholesky>()?;
    registrar.kernel::<plain::Solve>()
}
