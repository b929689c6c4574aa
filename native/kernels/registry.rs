//! Every kernel, under the names that programs call it by.

use std::marker::PhantomData;

use super::packed::offered_by;
use super::working_memory::on_behalf_of;
use super::{fold, fused, linalg, matmul, order, scan, sliding, softmax, transpose, update};
use crate::error::{Code, Result};
use crate::pjrt::ffi::{Call, Handler, export_api};
use crate::pjrt::{Platform, Plugin};

/// Where handlers are added.
pub trait Registrar {
    fn add<H: Handler>(&mut self, name: &str) -> Result<()>;

    fn kernel<H: Handler>(&mut self) -> Result<()> {
        self.add::<UnlessCancelled<H>>(H::NAME)
    }

    /// A handler sees its types for itself, but the names of some targets end in one.
    fn kernel_by_type<H: Handler>(&mut self) -> Result<()> {
        ["f32", "f64", "f16", "bf16", "c64", "c128"]
            .iter()
            .try_for_each(|name| self.add::<UnlessCancelled<H>>(&format!("{}_{name}", H::NAME)))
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
    host.kernel::<matmul::Matmul>()?;
    export_api();
    host.kernel::<fused::Matvec>()?;
    host.kernel::<fused::Product>()?;
    host.kernel::<fused::Convolution>()?;
    host.kernel::<fused::Attention>()?;
    host.kernel::<fused::Rows>()?;
    host.kernel::<order::Sort>()?;
    host.kernel::<order::Argsort>()?;
    host.kernel::<order::TopK>()?;
    host.kernel::<fold::Reduce>()?;
    host.kernel::<fold::Position>()?;
    host.kernel::<fold::Pool>()?;
    host.kernel::<scan::Scan>()?;
    host.kernel::<softmax::Softmax>()?;
    host.kernel::<transpose::Transpose>()?;
    host.kernel::<update::Update>()?;
    host.kernel::<sliding::Depthwise>()?;
    host.kernel::<sliding::DepthwiseGradient>()?;
    host.kernel::<sliding::KernelGradient>()?;
    host.kernel::<sliding::OverlapAdd>()?;
    linear_algebra(host)
}

pub fn linear_algebra(registrar: &mut impl Registrar) -> Result<()> {
    registrar.kernel_by_type::<linalg::Qr>()?;
    registrar.kernel_by_type::<linalg::Eigh>()?;
    registrar.kernel::<linalg::Svd>()?;
    registrar.kernel::<linalg::Lu>()?;
    registrar.kernel::<linalg::Cholesky>()?;
    registrar.kernel::<linalg::Solve>()
}

/// Ends a cancelled run at its next kernel, wherever in the program that is.
struct UnlessCancelled<H>(PhantomData<H>);

impl<H: Handler> Handler for UnlessCancelled<H> {
    const NAME: &str = H::NAME;

    fn call(call: &Call) -> Result<()> {
        let run = call.launch_id().ok();
        if run.and_then(offered_by).is_some_and(|arguments| arguments.are_abandoned()) {
            return Err(Code::CANCELLED.error("run", "it was cancelled"));
        }
        on_behalf_of(run, || H::call(call))
    }
}
