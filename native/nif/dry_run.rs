//! Compiling for a GPU that is not there.

use std::time::Duration;

use rustler::{Atom, Binary, Encoder, NifResult, Term};

use super::background::Call;
use super::executable::named;
use super::message::Tag;
use super::terms;
use crate::runtime::{DryRun, Patience};

#[rustler::nif]
fn dry_run(tag: Tag, arguments: Term) -> NifResult<Atom> {
    let call = Call::new(tag, arguments, |arguments, check| {
        let (worker, device, program, timeout): (_, _, _, Option<_>) = arguments.decode()?;
        let (compiler, plugin, flags): (Binary, Binary, _) = worker;
        let (description, custom_calls) = device;
        let compiler = terms::path(&compiler).into();
        let plugin = terms::path(&plugin).into();
        let dry_run = DryRun { compiler, plugin, flags, description, custom_calls };
        let patience = Patience { timeout: timeout.map(Duration::from_millis), check };
        Ok(named(dry_run.compile(&program, &patience)?).encode(arguments.get_env()))
    });
    call.start_compiling()
}
