//! One run: checking its arguments, donating those that the program consumes, and executing.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

use super::buffer::Storage;
use super::{Buffer, Executable, Gone, HostData};
use crate::error::{Error, Result, require};
use crate::pjrt::{Shape, Target};

pub enum Argument<'a, Data> {
    Device(&'a Buffer),
    Host(Shape, Data),
}

/// One list of results for each device.
pub type Outputs = Vec<Vec<Buffer>>;

impl Executable {
    /// Runs on one list of arguments for each device, starting at `first_device`.
    pub fn run<Data: HostData>(
        &self,
        first_device: usize,
        arguments: &[Vec<Argument<Data>>],
    ) -> Result<Outputs> {
        let devices = self.devices(first_device)?;
        let _turns: Vec<_> = self.client.turns[devices.clone()].iter().map(RwLock::write).collect();
        self.run_on(devices, arguments)
    }

    /// Like [`run`](Self::run) for a brief program, but returns `None` rather than wait.
    pub fn try_run<Data: HostData>(
        &self,
        device: usize,
        arguments: &[Vec<Argument<Data>>],
    ) -> Result<Option<Outputs>> {
        let devices = self.devices(device)?;
        let turn = self.client.turns[devices.start].try_read().filter(|_| self.brief);
        turn.map(|_held| self.run_on(devices, arguments)).transpose()
    }

    fn devices(&self, first: usize) -> Result<Range<usize>> {
        match self.program.width() {
            1 => self.client.device(first).map(|_| first..first + 1),
            width => Ok(0..width),
        }
    }

    fn run_on<Data: HostData>(
        &self,
        devices: Range<usize>,
        arguments: &[Vec<Argument<Data>>],
    ) -> Result<Outputs> {
        let (width, lists) = (devices.len(), arguments.len());
        require!(
            lists == width,
            "expected {width} list(s) of arguments, one for each device, got {lists}"
        );
        let target = match width {
            1 => Target::Device(self.client.device(devices.start)?),
            _ => Target::Assigned,
        };

        let held =
            arguments.iter().zip(devices.clone()).map(|(list, device)| self.hold(device, list));
        let held = held.collect::<Result<Vec<_>>>()?;
        let (consumed, keep) = self.donate(arguments, &held);

        let buffers: Vec<_> =
            held.iter().map(|list| list.iter().map(|held| &held.buffer).collect()).collect();
        // SAFETY: `hold` checked the shapes, and `keep` lists all donated memory that others can see.
        let outcome = unsafe { self.pjrt.execute(target, &buffers, &keep) };

        let outputs = outcome.inspect_err(|_| {
            // A run that fails before it starts takes nothing from its caller.
            for (buffer, storage) in
                consumed.into_iter().filter(|(_, held)| !held.buffer.is_deleted())
            {
                buffer.fill(storage.clone());
            }
        })?;
        let register = |(list, device): (Vec<_>, usize)| {
            let results = self.pjrt.signature.results.iter().cloned().zip(list);
            results
                .map(|(shape, raw)| Buffer::new(&self.client, device, shape, Storage::from(raw)))
                .collect()
        };
        Ok(outputs.into_iter().zip(devices).map(register).collect())
    }

    /// Checks one device's arguments, and keeps their memory alive for the run.
    fn hold<Data: HostData>(
        &self,
        device: usize,
        arguments: &[Argument<Data>],
    ) -> Result<Vec<Arc<Storage>>> {
        let parameters = &self.pjrt.signature.parameters;
        let (expected, found) = (parameters.len(), arguments.len());
        require!(expected == found, "the program takes {expected} argument(s), got {found}");

        let hold = |(index, (argument, expected)): (usize, (&Argument<Data>, &Arc<Shape>))| {
            let found = match argument {
                Argument::Device(buffer) => buffer.shape(),
                Argument::Host(shape, _) => shape,
            };
            require!(
                *found == **expected,
                "expected argument {index} to be {expected}, got {found}"
            );
            match argument {
                Argument::Host(shape, data) => {
                    Storage::place(&self.client, device, shape, data).map(Arc::new)
                }
                Argument::Device(buffer) => self.hold_buffer(device, index, buffer),
            }
        };
        arguments.iter().zip(parameters).enumerate().map(hold).collect()
    }

    fn hold_buffer(&self, device: usize, index: usize, buffer: &Buffer) -> Result<Arc<Storage>> {
        let misplaced = |found| Err(Error::WrongDevice { index, expected: device, found });
        if !Arc::ptr_eq(&buffer.client, &self.client) {
            return misplaced(format!("device {} of another client", buffer.device()));
        }
        if buffer.device() != device {
            return misplaced(format!("device {}", buffer.device()));
        }
        buffer.storage().ok_or_else(|| Error::Deleted(format!("run (argument {index})")))
    }

    /// Empties the buffers that the program consumes. Returns them, and the parameters
    /// that XLA must copy after all, because a binary or another run shares their memory.
    #[allow(clippy::type_complexity)]
    fn donate<'a, Data>(
        &self,
        arguments: &[Vec<Argument<'a, Data>>],
        held: &'a [Vec<Arc<Storage>>],
    ) -> (Vec<(&'a Buffer, &'a Arc<Storage>)>, Vec<i64>) {
        let (mut consumed, mut keep) = (Vec::new(), Vec::new());
        for &index in &self.pjrt.signature.donated {
            for (arguments, held) in arguments.iter().zip(held) {
                let storage = &held[index];
                if let Argument::Device(buffer) = arguments[index]
                    && buffer.take(Gone::Donated).is_some()
                {
                    consumed.push((buffer, storage));
                }
                // With the slot empty no new reference can appear, so a count of one is final.
                if storage.borrowed || Arc::strong_count(storage) > 1 {
                    keep.push(index as i64);
                }
            }
        }
        (consumed, keep)
    }
}
