//! The memory layout of XLA's foreign function interface, as far as we use it.
//! The plugin's wheel has no header for it, and it only ever grows at the ends. So each struct says
//! how long it is, and nothing of the plugin's is read beyond that.

use std::ffi::{c_char, c_int, c_void};

use crate::error::{Code, Error, Result};
use crate::pjrt::raw::copy_versioned;
use crate::pjrt::sys;

pub type Failure = *mut c_void;
pub type Context = *mut c_void;
pub type Function<Args> = unsafe extern "C" fn(*mut Versioned<Args>) -> Failure;

pub const METADATA_EXTENSION: c_int = 1;
pub const ARRAY_ATTRIBUTE: c_int = 1;
pub const SCALAR_ATTRIBUTE: c_int = 3;
pub const STRING_ATTRIBUTE: c_int = 4;

/// Nearly every struct starts with its size and a list of extensions.
#[repr(C)]
pub struct Versioned<T> {
    size: usize,
    pub extension: *mut Extension,
    pub body: T,
}

impl<T> Versioned<T> {
    pub fn new(body: T) -> Self {
        Self { size: size_of::<Self>(), extension: std::ptr::null_mut(), body }
    }
}

/// Borrows a struct of the plugin's, if it has all the fields of ours.
///
/// # Safety
///
/// `theirs` must start with its size, and be some version of `T` that stays unchanged for `'a`.
pub unsafe fn checked<'a, T>(theirs: *const T) -> Result<&'a T> {
    // SAFETY: the caller vouches for the size, and the size for the rest.
    unsafe {
        let found = theirs.cast::<usize>().read();
        let expected = size_of::<T>();
        if found < expected {
            return Err(mismatch(&format!("a struct has {found} bytes, not {expected}")));
        }
        Ok(&*theirs)
    }
}

fn mismatch(how: &str) -> Error {
    Code::UNIMPLEMENTED.error("custom call", format!("the plugin's FFI is not one we know: {how}"))
}

#[repr(C)]
pub struct Extension {
    size: usize,
    pub kind: c_int,
    next: *mut Extension,
}

/// An extension of the kind [`METADATA_EXTENSION`].
#[repr(C)]
pub struct MetadataExtension {
    base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Metadata {
    size: usize,
    pub version: Versioned<[c_int; 2]>,
}

#[repr(C)]
pub struct Frame {
    pub api: *const Versioned<Api>,
    pub context: Context,
    stage: c_int,
    pub operands: Versioned<Tensors>,
    pub results: Versioned<Tensors>,
    pub attributes: Versioned<Attributes>,
}

impl Frame {
    /// # Safety
    ///
    /// `theirs` must be a call frame of any version, which stays valid for `'a`.
    pub unsafe fn checked<'a>(theirs: *const Versioned<Self>) -> Result<&'a Self> {
        // SAFETY: the caller vouches for the frame.
        let frame = &unsafe { checked(theirs) }?.body;
        // The lists lie inside the frame, so a longer one too would move what follows it.
        let in_place =
            [frame.operands.size, frame.results.size] == [size_of::<Versioned<Tensors>>(); 2];
        in_place.then_some(frame).ok_or_else(|| mismatch("a call frame has another layout"))
    }
}

#[repr(C)]
pub struct Tensors {
    pub count: usize,
    kinds: *const c_int,
    pub items: *const *const Versioned<Tensor>,
}

#[repr(C)]
pub struct Tensor {
    pub primitive: c_int,
    pub data: *mut u8,
    pub rank: usize,
    pub dims: *const i64,
}

#[repr(C)]
pub struct Attributes {
    pub count: usize,
    pub kinds: *const c_int,
    pub names: *const *const Text,
    pub items: *const *const c_void,
}

#[repr(C)]
pub struct Text {
    pub bytes: *const u8,
    pub len: usize,
}

#[repr(C)]
pub struct Array {
    pub primitive: c_int,
    pub len: usize,
    pub data: *const c_void,
}

#[repr(C)]
pub struct Scalar {
    pub primitive: c_int,
    pub data: *const c_void,
}

#[repr(C)]
pub struct Api {
    version: Versioned<[c_int; 2]>,
    internal: usize,
    pub new_failure: Option<Function<NewFailure>>,
    get_message: usize,
    free_failure: Option<unsafe extern "C" fn(*mut Versioned<Failure>)>,
    register: usize,
    pub stream: Option<Function<Query<usize>>>,
    unused: [usize; 6],
    pub schedule: Option<Function<Schedule>>,
    also_unused: [usize; 4],
    pub launch_id: Option<Function<Query<i64>>>,
    pub device_ordinal: Option<Function<Query<i32>>>,
}

impl Api {
    /// A copy of the plugin's table, in which the functions that it is too old to have are `None`.
    ///
    /// # Safety
    ///
    /// `theirs` must be a table of any version.
    pub unsafe fn read(theirs: *const Versioned<Self>) -> Self {
        // SAFETY: the caller vouches for the table, and zero is a value of every field.
        unsafe { copy_versioned(theirs) }.body
    }

    /// Returns the arguments with their outputs filled in, unless the function is absent or fails.
    ///
    /// # Safety
    ///
    /// `function` must be of this table, and `args` must meet its requirements.
    pub unsafe fn call<Args>(&self, function: Option<Function<Args>>, args: Args) -> Option<Args> {
        let mut args = Versioned::new(args);
        // SAFETY: the caller vouches for the arguments, and a failure is ours to free.
        unsafe {
            let failure = function?(&mut args);
            if failure.is_null() {
                return Some(args.body);
            }
            self.free_failure?(&mut Versioned::new(failure));
        }
        None
    }
}

#[repr(C)]
pub struct Query<T> {
    pub context: Context,
    pub answer: T,
}

#[repr(C)]
pub struct NewFailure {
    pub message: *const c_char,
    pub code: u32,
}

#[repr(C)]
pub struct Schedule {
    pub context: Context,
    pub task: unsafe extern "C" fn(*mut c_void),
    pub data: *mut c_void,
}

/// The PJRT extension through which handlers are registered.
#[repr(C)]
pub struct Registry {
    base: sys::PJRT_Extension_Base,
    unused: [usize; 2],
    pub register: Option<unsafe extern "C" fn(*mut Registration) -> *mut sys::PJRT_Error>,
}

#[repr(C)]
pub struct Registration {
    pub size: usize,
    pub name: Text,
    pub handler: Function<Frame>,
    pub platform: Text,
    pub traits: u32,
}

#[cfg(test)]
mod tests {
    use std::mem::{offset_of, zeroed};

    use super::*;

    #[test]
    fn a_function_beyond_the_end_of_the_table_is_absent() {
        unsafe extern "C" fn seven(query: *mut Versioned<Query<i64>>) -> Failure {
            // SAFETY: `Api::call` passes a whole struct.
            unsafe { (*query).body.answer = 7 };
            std::ptr::null_mut()
        }

        let older = offset_of!(Versioned<Api>, body.launch_id);
        for (size, expected) in [(size_of::<Versioned<Api>>(), Some(7)), (older, None)] {
            // SAFETY: zero is a value of every field, and `seven` needs no context.
            let query = unsafe {
                let body = Api { launch_id: Some(seven), ..zeroed() };
                let api = Api::read(&Versioned { size, ..Versioned::new(body) });
                api.call(api.launch_id, zeroed())
            };
            assert_eq!(query.map(|query| query.answer), expected);
        }
    }

    #[test]
    fn a_frame_that_is_short_or_laid_out_otherwise_is_refused() {
        // SAFETY: zero is a value of every field, and no pointer is followed.
        let accepts = |change: fn(&mut Versioned<Frame>)| unsafe {
            let mut frame = Versioned::new(Frame {
                operands: Versioned::new(zeroed()),
                results: Versioned::new(zeroed()),
                attributes: Versioned::new(zeroed()),
                ..zeroed()
            });
            change(&mut frame);
            Frame::checked(&frame).is_ok()
        };
        assert!(accepts(|_| {}) && accepts(|frame| frame.size += 8));
        assert!(!accepts(|frame| frame.size -= 8));
        assert!(!accepts(|frame| frame.body.operands.size += 8));
    }
}
