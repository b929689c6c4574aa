//! Loading a plugin, and the one gate through which it is called.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr;

use parking_lot::Mutex;

use super::named_value::{self, Value};
use super::raw::{copy_versioned, sized, string};
use super::{environment, sys};
use crate::error::{Code, Error, Result};
use crate::library;

/// A loaded plugin. It is never unloaded: XLA leaves threads and exit handlers behind.
pub struct Plugin {
    /// A copy of the plugin's table, in which the functions it is too old to have are `None`.
    pub(super) api: sys::PJRT_Api,
    /// The `XLA_FLAGS` that it was loaded with. XLA reads them only once.
    pub flags: String,
    /// The inode of its file. The library stays mapped, so no other file can get that number.
    inode: Option<u64>,
}

// SAFETY: the table is never written after loading, and PJRT's functions are thread-safe.
unsafe impl Sync for Plugin {}

/// Calls a PJRT function, and returns its argument struct with the outputs filled in.
/// Must be used in an `unsafe` block that vouches for the pointers in the fields.
macro_rules! call {
    ($plugin:expr, $function:ident $fields:tt) => {{
        let plugin: &$crate::pjrt::Plugin = $plugin;
        let args = pastey::paste! { $crate::pjrt::raw::sized!([<$function _Args>] $fields) };
        plugin.invoke(stringify!($function), plugin.api.$function, args)
    }};
}

pub(super) use call;

impl Plugin {
    /// Loads and initialises the library at `path`, once, with `flags` as its `XLA_FLAGS`.
    pub fn load(path: &Path, flags: &str) -> Result<&'static Self> {
        // Keyed on the table's address: one library may be reached by several paths.
        static LOADED: Mutex<BTreeMap<usize, &Plugin>> = Mutex::new(BTreeMap::new());

        let mut loaded = LOADED.lock();
        if loaded.is_empty() {
            // SAFETY: no plugin has been loaded, and the lock keeps it so.
            unsafe { environment::initialise() };
        }
        let failed = |reason| Error::Plugin { path: PathBuf::from(path), reason };
        let table = open(path).map_err(failed)?;
        if let Some(plugin) = loaded.get(&table.addr()) {
            return Ok(plugin);
        }

        // SAFETY: `GetPjrtApi` returns a table that lives as long as its library.
        let api = unsafe { copy_versioned(table) };
        let plugin = Self { api, flags: flags.into(), inode: inode(path) };
        let (major, minor) = plugin.api_version();
        if major != sys::PJRT_API_MAJOR as i32 {
            let ours = sys::PJRT_API_MAJOR;
            return Err(failed(format!("it has API version {major}.{minor}, not {ours}.x")));
        }
        let known = |plugin: &Self| environment::KNOWN_VERSIONS.contains(&plugin.api_version().1);
        environment::set_flags(flags, known(&plugin) && loaded.values().copied().all(known));
        // SAFETY: no pointers are passed.
        unsafe { call!(&plugin, PJRT_Plugin_Initialize {}) }?;
        Ok(loaded.entry(table.addr()).or_insert(Box::leak(Box::new(plugin))))
    }

    /// Whether another process would load this very library from `path`.
    pub fn is_at(&self, path: &Path) -> bool {
        self.inode == inode(path)
    }

    /// An address in its library.
    pub fn address(&self) -> *const () {
        self.api.PJRT_Client_Create.map_or(ptr::null(), |function| function as *const ())
    }

    pub fn api_version(&self) -> (i32, i32) {
        let version = self.api.pjrt_api_version;
        (version.major_version, version.minor_version)
    }

    pub fn attributes(&self) -> Result<Vec<(String, Value)>> {
        // SAFETY: the attributes live as long as the process.
        unsafe {
            let out = call!(self, PJRT_Plugin_Attributes {})?;
            Ok(named_value::from_raw(out.attributes, out.num_attributes))
        }
    }

    /// The extension of the given type, if the plugin has one that is as large as `T`.
    pub(super) fn extension<T>(&self, kind: sys::PJRT_Extension_Type) -> Option<*const T> {
        let mut next = self.api.extension_start;
        // SAFETY: extensions form a list that lives as long as the plugin.
        while let Some(base) = unsafe { next.as_ref() } {
            if base.type_ == kind && base.struct_size >= size_of::<T>() {
                return Some(next.cast());
            }
            next = base.next;
        }
        None
    }

    /// # Safety
    ///
    /// `args` must meet the header's requirements for `function`.
    #[inline]
    pub(super) unsafe fn invoke<Args>(
        &self,
        operation: &'static str,
        function: Option<unsafe extern "C" fn(*mut Args) -> *mut sys::PJRT_Error>,
        mut args: Args,
    ) -> Result<Args> {
        let function = function.ok_or_else(|| {
            Code::UNIMPLEMENTED.error(operation, "the plugin does not have this function")
        })?;
        // SAFETY: the caller vouches for `args`, and a returned error is ours to free.
        unsafe { self.check(operation, self.with_room(&mut args, |args| function(args))) }?;
        Ok(args)
    }

    /// Lends a struct to the plugin. A plugin newer than our header refuses structs shorter than
    /// its own, so it gets a longer copy, in which the fields that we do not know are zero.
    ///
    /// # Safety
    ///
    /// `value` must start with its declared size, as a `usize`.
    #[inline]
    pub(super) unsafe fn with_room<T, R>(
        &self,
        value: &mut T,
        lend: impl FnOnce(*mut T) -> R,
    ) -> R {
        #[repr(C)]
        struct Longer<T>(T, [u8; 512]);

        if self.api_version().1 <= sys::PJRT_API_MINOR as i32 {
            return lend(value);
        }
        let mut longer = MaybeUninit::<Longer<T>>::zeroed();
        let ours = ptr::from_mut(value).cast::<u8>();
        let theirs = longer.as_mut_ptr().cast::<u8>();
        // SAFETY: both hold at least the declared size, and only that much is copied.
        unsafe {
            let size = ours.cast::<usize>().read();
            theirs.copy_from_nonoverlapping(ours, size);
            theirs.cast::<usize>().write(size_of::<Longer<T>>());
            let result = lend(theirs.cast());
            theirs.cast::<usize>().write(size);
            ours.copy_from_nonoverlapping(theirs, size);
            result
        }
    }

    /// Converts and frees a PJRT error.
    ///
    /// # Safety
    ///
    /// `error` must be null, or an error of this plugin that the caller owns.
    #[inline]
    pub(super) unsafe fn check(
        &self,
        operation: &'static str,
        error: *mut sys::PJRT_Error,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        if error.is_null() { Ok(()) } else { Err(unsafe { self.take_error(operation, error) }) }
    }

    /// # Safety
    ///
    /// `error` must be an error of this plugin that the caller owns.
    #[cold]
    unsafe fn take_error(&self, operation: &'static str, error: *mut sys::PJRT_Error) -> Error {
        let mut text = sized!(PJRT_Error_Message_Args { error });
        let mut status = sized!(PJRT_Error_GetCode_Args { error, code: Code::INTERNAL.0 });
        // SAFETY: the error is live until it is destroyed, after its message has been copied.
        unsafe {
            self.api.PJRT_Error_Message.inspect(|read| read(&mut text));
            self.api.PJRT_Error_GetCode.inspect(|read| _ = read(&mut status));
            let message = string(text.message, text.message_size);
            let mut destroy = sized!(PJRT_Error_Destroy_Args { error });
            self.api.PJRT_Error_Destroy.inspect(|free| free(&mut destroy));
            Error::from_plugin(operation, Code(status.code), message)
        }
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}

fn open(path: &Path) -> std::result::Result<*const sys::PJRT_Api, String> {
    let library = library::load(path)?;
    // SAFETY: `GetPjrtApi` has this signature in every plugin.
    let table = unsafe {
        library::function::<unsafe extern "C" fn() -> *const sys::PJRT_Api>(library, "GetPjrtApi")?(
        )
    };
    if table.is_null() { Err("GetPjrtApi returned nothing".into()) } else { Ok(table) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A function of a later version, whose arguments have gained a field.
    unsafe extern "C" fn grown(args: *mut sys::PJRT_Buffer_IsOnCpu_Args) -> *mut sys::PJRT_Error {
        // SAFETY: the new field is read only if the struct says that it has one.
        unsafe {
            let long_enough = (*args).struct_size >= size_of_val(&*args) + size_of::<u64>();
            (*args).is_on_cpu = long_enough && args.add(1).cast::<u64>().read() == 0;
        }
        ptr::null_mut()
    }

    #[test]
    fn only_a_newer_plugin_gets_longer_structs() -> Result<()> {
        for (later, padded) in [(0, false), (1, true)] {
            let mut api = sys::PJRT_Api { PJRT_Buffer_IsOnCpu: Some(grown), ..Default::default() };
            api.pjrt_api_version.minor_version = sys::PJRT_API_MINOR as i32 + later;
            // SAFETY: `grown` follows no pointer in its arguments.
            let out = unsafe {
                call!(&Plugin { api, flags: String::new(), inode: None }, PJRT_Buffer_IsOnCpu {})
            }?;
            assert_eq!(out.is_on_cpu, padded);
        }
        Ok(())
    }

    #[test]
    fn a_function_that_an_older_plugin_lacks_is_an_error() {
        let mut table = sys::PJRT_Api { PJRT_Buffer_IsOnCpu: Some(grown), ..Default::default() };
        table.struct_size = std::mem::offset_of!(sys::PJRT_Api, PJRT_Buffer_IsOnCpu);
        // SAFETY: the table is whole.
        let api = unsafe { copy_versioned(&table) };
        let plugin = Plugin { api, flags: String::new(), inode: None };
        // SAFETY: the function is not reached.
        let outcome = unsafe { call!(&plugin, PJRT_Buffer_IsOnCpu {}) };
        assert!(outcome.is_err_and(|error| error.to_string().contains("does not have")));
    }
}
