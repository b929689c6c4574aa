//! Every kernel, under the names that programs call it by.

use std::marker::PhantomData;

use super::packed::offered_by;
use super::working_memory::on_behalf_of;
use super::{fold, fused, linalg, matmul, order, scan, sliding, softmax, transpose, update};
use crate::error::{Code, Result};
use crate::pjrt::ffi::{Call, Handler, export_api};
use crate::pjrt::{Platform, Plugin};

pub fn register(plugin: &Plugin) -> Result<()> {
    add::<matmul::Matmul>(plugin, &[])?;
    export_api();
    add::<fused::Matvec>(plugin, &[])?;
    add::<fused::Product>(plugin, &[])?;
    add::<fused::Convolution>(plugin, &[])?;
    add::<fused::Attention>(plugin, &[])?;
    add::<fused::Rows>(plugin, &[])?;
    add::<order::Sort>(plugin, &[])?;
    add::<order::Argsort>(plugin, &[])?;
    add::<order::TopK>(plugin, &[])?;
    add::<fold::Reduce>(plugin, &[])?;
    add::<fold::Position>(plugin, &[])?;
    add::<fold::Pool>(plugin, &[])?;
    add::<scan::Scan>(plugin, &[])?;
    add::<softmax::Softmax>(plugin, &[])?;
    add::<transpose::Transpose>(plugin, &[])?;
    add::<update::Update>(plugin, &[])?;
    add::<sliding::Depthwise>(plugin, &[])?;
    add::<sliding::DepthwiseGradient>(plugin, &[])?;
    add::<sliding::KernelGradient>(plugin, &[])?;
    add::<sliding::OverlapAdd>(plugin, &[])?;
    add::<linalg::Qr>(plugin, &["f32", "f64", "f16", "bf16", "c64", "c128"])?;
    add::<linalg::Eigh>(plugin, &["f32", "f64", "f16", "bf16", "c64", "c128"])?;
    add::<linalg::Svd>(plugin, &[])?;
    add::<linalg::Lu>(plugin, &[])?;
    add::<linalg::Cholesky>(plugin, &[])?;
    add::<linalg::Solve>(plugin, &[])
}

/// A handler sees its types for itself, but the names of some targets end in one.
fn add<H: Handler>(plugin: &Plugin, suffixes: &[&str]) -> Result<()> {
    let register = |name: &str| plugin.register::<UnlessCancelled<H>>(name, Platform::Cpu);
    if suffixes.is_empty() {
        return register(H::NAME);
    }
    suffixes.iter().try_for_each(|suffix| register(&format!("{}_{suffix}", H::NAME)))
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
