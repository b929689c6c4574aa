//! Buffers on the host as the operands and results of operations that bypass the plugin.

use super::{Buffer, HostBytes, Pool, Reservation, Storage};
use crate::error::{Error, Result, require};
use crate::pjrt::Shape;

impl Buffer {
    pub fn from_host_bytes(
        mut reservation: Reservation,
        device: usize,
        shape: Shape,
        bytes: HostBytes,
    ) -> Result<Self> {
        reservation.pool.check_device(device)?;
        shape.check_size(&bytes)?;
        check_on_host(reservation.pool, &shape)?;
        Ok(Self::new(&mut reservation, device, shape.into(), Storage::of_host_bytes(bytes)))
    }

    /// The buffer's bytes. If it has a pointer they may change, so this takes a copy, or is `None`.
    /// It is `None` then too if they are not there yet.
    pub fn lend(&self, may_copy: bool) -> Result<Option<HostBytes>> {
        check_on_host(&self.pool, self.shape())?;
        let storage = match self.storage_for("an operation") {
            Err(Error::Pending) if !may_copy => return Ok(None),
            storage => storage?,
        };
        if storage.allocation().is_some() {
            let copy = || storage.read_elements(self.shape()).map(HostBytes::Own);
            return may_copy.then(copy).transpose();
        }
        // Of the first owner, so that a loop of reshapes makes no chain.
        Ok(Some(HostBytes::Lent(storage.lender().cloned().unwrap_or(storage))))
    }
}

fn check_on_host(pool: &Pool, shape: &Shape) -> Result<()> {
    let is_plain = pool.on_host && !shape.dtype().is_sub_byte() && shape.bytes() > 0;
    require!(is_plain, "{shape} does not lie in the host's memory as whole bytes");
    Ok(())
}
