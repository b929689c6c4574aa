//! Registering a handler, and the function through which XLA enters it.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use parking_lot::Mutex;

use super::{Call, abi, export};
use crate::error::{Code, Error, Result, require};
use crate::pjrt::{Platform, Plugin, sys};

pub trait Handler {
    /// The target name in programs. Dumped executables hold it, so it never changes.
    const NAME: &str;

    fn call(call: &Call) -> Result<()>;
}

/// An XLA FFI handler of another library.
pub type Foreign = abi::Function<abi::Frame>;

/// The handlers by plugin, platform and name. The plugin reports
/// success even if a name is taken, and keeps the first handler.
static TAKEN: Mutex<BTreeMap<(usize, Platform, String), usize>> = Mutex::new(BTreeMap::new());

impl Plugin {
    /// The names that have been registered here.
    pub fn targets(&self, platform: Platform) -> Vec<String> {
        let taken = TAKEN.lock();
        let wanted = (std::ptr::from_ref(self).addr(), platform);
        let ours = taken.keys().filter(|(plugin, platform, _)| (*plugin, *platform) == wanted);
        ours.map(|(_, _, name)| name.clone()).collect()
    }

    /// Makes a handler available to programs on a platform. Registering it again does nothing.
    pub fn register<H: Handler>(&self, name: &str, platform: Platform) -> Result<()> {
        // SAFETY: `enter` keeps to the interface.
        unsafe { self.register_foreign(name, platform, enter::<H>) }
    }

    /// # Safety
    ///
    /// `handler` must keep to XLA's interface, and never be unloaded.
    pub unsafe fn register_foreign(
        &self,
        name: &str,
        platform: Platform,
        handler: Foreign,
    ) -> Result<()> {
        let mut taken = TAKEN.lock();
        let key = (std::ptr::from_ref(self).addr(), platform, name.into());
        if let Some(&first) = taken.get(&key) {
            require!(first == handler as usize, "the target {name} has another handler already");
            return Ok(());
        }
        let text = |text: &str| abi::Text { bytes: text.as_ptr(), len: text.len() };
        let registration = abi::Registration {
            size: std::mem::offset_of!(abi::Registration, traits) + size_of::<u32>(),
            name: text(name),
            handler,
            platform: text(match platform {
                Platform::Cpu => "Host",
                Platform::Cuda => "CUDA",
                Platform::Rocm => "ROCM",
                Platform::Other => {
                    return Err(
                        Code::UNIMPLEMENTED.error("register", "no custom calls on this platform")
                    );
                }
            }),
            traits: 0,
        };
        let registry = self.extension::<abi::Registry>(sys::PJRT_Extension_Type_FFI);
        // SAFETY: the extension of this type has this layout, and the plugin copies both strings.
        unsafe {
            let register = registry.and_then(|registry| (*registry).register);
            self.invoke("PJRT_FFI_Register_Handler", register, registration)?;
        }
        taken.insert(key, handler as usize);
        Ok(())
    }
}

unsafe extern "C" fn enter<H: Handler>(frame: *mut abi::Versioned<abi::Frame>) -> abi::Failure {
    // SAFETY: XLA passes a frame that is valid until we return. In every version it starts with the table.
    let api = unsafe { abi::Api::read((*frame).body.api) };
    // SAFETY: as above.
    let answer = || unsafe {
        if report_version(frame)? {
            return Ok(());
        }
        let frame = abi::Frame::checked(frame)?;
        H::call(&Call { api: &api, frame, lent: false.into(), stand_ins: None })
    };
    let (code, reason) = match catch_unwind(AssertUnwindSafe(answer)) {
        Ok(Ok(())) => return null_mut(),
        Ok(Err(Error::Xla { code, message, .. })) => (code, message),
        Ok(Err(error)) => (error.code(), format!("{}: {error}", H::NAME)),
        Err(_panic) => (Code::INTERNAL, format!("{} panicked", H::NAME)),
    };
    let message = CString::new(reason.replace('\0', "")).unwrap_or_default();
    let mut failure =
        abi::Versioned::new(abi::NewFailure { message: message.as_ptr(), code: code.0 });
    let new_failure = api.new_failure.expect("the first function of every version's table");
    // SAFETY: the plugin copies the message.
    unsafe { new_failure(&mut failure) }
}

/// XLA's first call of a handler only asks which version of the interface it uses.
/// Returns whether this is that call.
///
/// # Safety
///
/// `frame` must be a call frame of any version.
unsafe fn report_version(frame: *mut abi::Versioned<abi::Frame>) -> Result<bool> {
    // SAFETY: every frame has these two fields, and the kind of an extension says what it is.
    unsafe {
        let extension = (*frame).extension;
        if extension.is_null() || abi::checked(extension)?.kind != abi::METADATA_EXTENSION {
            return Ok(false);
        }
        let metadata = abi::checked(extension.cast::<abi::MetadataExtension>())?.metadata;
        abi::checked(metadata)?;
        (*metadata).version = abi::Versioned::new([0, 1]);
        export::LAST_API.set((*frame).body.api.expose_provenance());
    }
    Ok(true)
}
