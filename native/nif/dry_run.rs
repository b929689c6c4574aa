//! Compiling for a GPU that is not there.

use rustler::{Binary, Env, NifResult};

use super::executable::{named, patiently};
use super::terms;
use crate::runtime::{DryRun, Program};

#[rustler::nif(schedule = "DirtyIo")]
fn dry_run(
    env: Env,
    worker: (Binary, Binary, String),
    device: (String, Vec<String>),
    program: Program,
    timeout_ms: Option<u64>,
) -> NifResult<Vec<(&'static str, i64)>> {
    let ((compiler, plugin, flags), (description, custom_calls)) = (worker, device);
    let (compiler, plugin) = (terms::path(&compiler).into(), terms::path(&plugin).into());
    let dry_run = DryRun { compiler, plugin, flags, description, custom_calls };
    Ok(named(patiently(env, timeout_ms, |patience| dry_run.compile(&program, patience))?))
}
