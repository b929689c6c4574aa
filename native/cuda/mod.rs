//! NVIDIA's driver, loaded at run time: copies on a stream, and memory shared between processes.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ops::Range;
use std::sync::LazyLock;

use crate::error::{Error, Result};
use crate::library;

type Status = c_uint;
type Handle = usize;

pub const IPC_HANDLE_SIZE: usize = 64;
const ENABLE_PEER_ACCESS: c_uint = 1;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;

/// The errors that a context never recovers from: of ECC and NVLink, and those of a running kernel.
const FATAL: [Status; 13] = [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721];

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub [u8; IPC_HANDLE_SIZE]);

macro_rules! driver {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        pub struct Driver {
            $($field: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        fn load() -> std::result::Result<Driver, String> {
            let library = library::load("libcuda.so.1".as_ref())?;
            // SAFETY: these are the signatures in NVIDIA's documentation of the driver.
            unsafe { Ok(Driver { $($field: library::function(library, $symbol)?,)* }) }
        }
    };
}

driver! {
    error_name = "cuGetErrorName"(Status, *mut *const c_char);
    device = "cuDeviceGet"(*mut c_int, c_int);
    attribute = "cuDeviceGetAttribute"(*mut c_int, c_int, c_int);
    retain_context = "cuDevicePrimaryCtxRetain"(*mut Handle, c_int);
    release_context = "cuDevicePrimaryCtxRelease_v2"(c_int);
    push_context = "cuCtxPushCurrent_v2"(Handle);
    pop_context = "cuCtxPopCurrent_v2"(*mut Handle);
    to_host = "cuMemcpyDtoHAsync_v2"(*mut u8, usize, usize, Handle);
    to_device = "cuMemcpyHtoDAsync_v2"(usize, *const u8, usize, Handle);
    synchronize = "cuStreamSynchronize"(Handle);
    query = "cuStreamQuery"(Handle);
    allocation = "cuMemGetAddressRange_v2"(*mut usize, *mut usize, usize);
    allocate = "cuMemAlloc_v2"(*mut usize, usize);
    free = "cuMemFree_v2"(usize);
    copy = "cuMemcpyDtoD_v2"(usize, usize, usize);
    export = "cuIpcGetMemHandle"(*mut IpcHandle, usize);
    open = "cuIpcOpenMemHandle_v2"(*mut usize, IpcHandle, c_uint);
    close = "cuIpcCloseMemHandle"(usize);
}

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: LazyLock<std::result::Result<Driver, String>> = LazyLock::new(load);
        DRIVER.as_ref().map_err(|why| Error::Cuda(format!("cannot load NVIDIA's driver: {why}")))
    }

    fn check(&self, failure: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = c"an unknown error".as_ptr();
        // SAFETY: on success the driver points `name` at a static string.
        let name = unsafe {
            let known = (self.error_name)(status, &mut name) == 0;
            if known { CStr::from_ptr(name).to_string_lossy() } else { status.to_string().into() }
        };
        Err(Error::Cuda(format!("{failure}: {name}")))
    }
}

/// The stream that XLA gives a handler, on whose thread the stream's context is current.
/// Each copy comes after all that is on the stream, and is over when it returns.
pub struct Stream(pub &'static Driver, pub usize);

impl Stream {
    /// # Safety
    ///
    /// The device must have as many bytes as `target` at `source`.
    pub unsafe fn read(&self, source: usize, target: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the source, and the target outlives the copy.
        self.finish(unsafe { (self.0.to_host)(target.as_mut_ptr(), source, target.len(), self.1) })
    }

    /// # Safety
    ///
    /// As many bytes as `source` must be the caller's to overwrite at `target`.
    pub unsafe fn write(&self, target: usize, source: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the target, and the source outlives the copy.
        self.finish(unsafe { (self.0.to_device)(target, source.as_ptr(), source.len(), self.1) })
    }

    fn finish(&self, status: Status) -> Result<()> {
        self.0.check("cannot copy between the host and the device", status)?;
        // SAFETY: the stream is valid during the handler's call.
        self.0.check("cannot wait for the device", unsafe { (self.0.synchronize)(self.1) })
    }
}

/// A device, by the driver's number.
#[derive(Clone, Copy)]
pub struct Gpu(pub &'static Driver, pub c_int);

impl Gpu {
    /// The major number of its compute capability.
    pub fn generation(self) -> Result<i32> {
        let Self(driver, ordinal) = self;
        let mut device = 0;
        let mut major = 0;
        let failure = "cannot ask for the GPU's compute capability";
        // SAFETY: the driver only writes the two numbers.
        unsafe {
            driver.check(failure, (driver.device)(&mut device, ordinal))?;
            driver
                .check(failure, (driver.attribute)(&mut major, COMPUTE_CAPABILITY_MAJOR, device))?;
        }
        Ok(major)
    }

    /// Fails if the device will run nothing more for this process.
    pub fn check_alive(self) -> Result<()> {
        self.call("the GPU has failed, and is lost until the VM is restarted", || {
            // SAFETY: this asks about the context's default stream, and waits for nothing.
            let status = unsafe { (self.0.query)(0) };
            if FATAL.contains(&status) { status } else { 0 }
        })
    }

    /// The driver's allocation that holds `address`. XLA cuts many buffers from one.
    pub fn allocation(self, address: usize) -> Result<Range<usize>> {
        let mut start = 0;
        let mut size = 0;
        // SAFETY: the driver only looks the address up.
        self.call("the address is not in the device's memory", || unsafe {
            (self.0.allocation)(&mut start, &mut size, address)
        })?;
        Ok(start..start + size)
    }

    /// Copies memory of the device into an allocation of its own. The driver has no handle for XLA's
    /// memory, and one would show another process every buffer beside this one.
    ///
    /// # Safety
    ///
    /// `source` must be memory of this device that nothing writes meanwhile.
    pub unsafe fn export(self, source: Range<usize>) -> Result<Exported> {
        let driver = self.0;
        let failure = "unable to get an IPC handle";
        let mut start = 0;
        // SAFETY: the driver only writes the address.
        self.call(failure, || unsafe { (driver.allocate)(&mut start, source.len()) })?;
        let extent = start..start + source.len();
        let mut exported = Exported { gpu: self, extent, handle: IpcHandle([0; _]) };
        // SAFETY: the allocation is ours and as long as the source, for which the caller vouches.
        unsafe {
            self.call(failure, || (driver.copy)(start, source.start, source.len()))?;
            self.call(failure, || (driver.synchronize)(0))?;
            self.call(failure, || (driver.export)(&mut exported.handle, start))?;
        }
        Ok(exported)
    }

    pub fn open(self, handle: IpcHandle) -> Result<IpcMapping> {
        let mut start = 0;
        // SAFETY: the driver checks the handle.
        self.call("unable to get pointer for IPC handle", || unsafe {
            (self.0.open)(&mut start, handle, ENABLE_PEER_ACCESS)
        })?;
        Ok(IpcMapping { gpu: self, start })
    }

    /// Makes a call in the device's primary context, which is the one that XLA uses.
    fn call(self, failure: &str, call: impl FnOnce() -> Status) -> Result<()> {
        let Self(driver, ordinal) = self;
        let mut device = 0;
        let mut context = 0;
        // SAFETY: the context is retained while it is current, and both steps are undone.
        unsafe {
            driver.check(failure, (driver.device)(&mut device, ordinal))?;
            driver.check(failure, (driver.retain_context)(&mut context, device))?;
            let mut status = (driver.push_context)(context);
            if status == 0 {
                status = call();
                (driver.pop_context)(&mut context);
            }
            (driver.release_context)(device);
            driver.check(failure, status)
        }
    }
}

/// An allocation that other processes can open.
pub struct Exported {
    gpu: Gpu,
    pub extent: Range<usize>,
    pub handle: IpcHandle,
}

impl Drop for Exported {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        let _ = self.gpu.call("", || unsafe { (self.gpu.0.free)(self.extent.start) });
    }
}

/// Another process's allocation, mapped into this one.
pub struct IpcMapping {
    gpu: Gpu,
    pub start: usize,
}

impl Drop for IpcMapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping's only owner.
        let _ = self.gpu.call("", || unsafe { (self.gpu.0.close)(self.start) });
    }
}

#[cfg(test)]
mod tests;
