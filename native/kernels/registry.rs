//! Every kernel, under the names that programs call it by.

use super::{fold, fused, linalg, matmul, matvec, order, scan, sliding, softmax};
use crate::error::Result;
use crate::pjrt::ffi::{Handler, export_api};
use crate::pjrt::{Platform, Plugin};

pub fn register(plugin: &Plugin) -> Result<()> {
    add::<matmul::Matmul>(plugin, &[])?;
    export_api();
    add::<matvec::Matvec>(plugin, &[])?;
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
    if suffixes.is_empty() {
        return plugin.register::<H>(H::NAME, Platform::Cpu);
    }
    let register = |suffix| plugin.register::<H>(&format!("{}_{suffix}", H::NAME), Platform::Cpu);
    suffixes.iter().try_for_each(register)
}
