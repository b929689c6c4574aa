//! Has a GPU's programs call the host's linear algebra, on copies of their operands.
//!
//! XLA has none for a GPU, and Nx's own algorithms give other answers for a matrix of low rank or
//! of small numbers. A decomposition takes far longer than the copies.

use std::marker::PhantomData;

use super::host_io::Access;
use super::memory::AlignedBytes;
use crate::error::Result;
use crate::handlers::{self, Registrar};
use crate::pjrt::ffi::{Call, Handler, Tensor};
use crate::pjrt::{Platform, Plugin};

pub fn register(plugin: &Plugin) -> Result<()> {
    struct OnCuda<'a>(&'a Plugin);

    impl Registrar for OnCuda<'_> {
        fn add<H: Handler>(&mut self, name: &str) -> Result<()> {
            self.0.register::<Staged<H>>(name, Platform::Cuda)
        }
    }
    handlers::linear_algebra(&mut OnCuda(plugin))
}

/// The targets that `register` adds.
pub fn names() -> Result<Vec<String>> {
    struct Names(Vec<String>);

    impl Registrar for Names {
        fn add<H: Handler>(&mut self, name: &str) -> Result<()> {
            self.0.push(name.into());
            Ok(())
        }
    }
    let mut names = Names(Vec::new());
    handlers::linear_algebra(&mut names).map(|()| names.0)
}

struct Staged<H>(PhantomData<H>);

impl<H: Handler> Handler for Staged<H> {
    const NAME: &str = H::NAME;

    fn call(call: &Call) -> Result<()> {
        let access = Access::of(call, Platform::Cuda)?;
        let operands = call.operands()?;
        let mut results = call.results()?;
        let mut inputs = room_for(&operands)?;
        let mut outputs = room_for(&results)?;
        operands.iter().zip(&mut inputs).try_for_each(|(x, input)| access.read(x, input))?;

        let starts = |all: &mut [AlignedBytes]| all.iter_mut().map(|x| x.as_mut_ptr()).collect();
        // SAFETY: each has its tensor's size, and is not touched until the handler has returned.
        H::call(&unsafe { call.with_stand_ins(starts(&mut inputs), starts(&mut outputs)) })?;

        // SAFETY: these are the results, and nothing borrows the device's memory.
        results
            .iter_mut()
            .zip(&outputs)
            .try_for_each(|(x, bytes)| unsafe { access.write(x, bytes) })
    }
}

fn room_for(tensors: &[Tensor]) -> Result<Vec<AlignedBytes>> {
    tensors.iter().map(|tensor| AlignedBytes::new(tensor.shape.bytes())).collect()
}
