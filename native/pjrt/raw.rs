//! Making the C API's structs, and reading its arrays.

/// The size that the header declares for a struct, which leaves out trailing padding.
macro_rules! declared_size {
    ($name:ident) => {
        pastey::paste! { $crate::pjrt::sys::[<$name _STRUCT_SIZE>] as usize }
    };
}

/// Builds a PJRT struct: its size set, the given fields filled in, the rest zero.
macro_rules! sized {
    ($name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $crate::pjrt::sys::$name {
            struct_size: $crate::pjrt::raw::declared_size!($name),
            $($field $(: $value)?,)*
            ..Default::default()
        }
    };
}

pub(super) use {declared_size, sized};

/// Borrows an array that the plugin owns, whose pointer may be null when it is empty.
///
/// # Safety
///
/// Unless `len` is 0, `data` must point to `len` values that stay unchanged for `'a`.
pub unsafe fn array<'a, T>(data: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller vouches for a non-empty array.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, len) } }
}

/// Copies a string that the plugin owns.
///
/// # Safety
///
/// As for [`array`].
pub unsafe fn string(data: *const std::ffi::c_char, len: usize) -> String {
    // SAFETY: the caller vouches for the bytes, which are copied at once.
    String::from_utf8_lossy(unsafe { array(data.cast(), len) }).into_owned()
}

/// Copies a struct of any version. The fields that it is too old to have are zero.
///
/// # Safety
///
/// `theirs` must start with its own size, and zero must be a value of every field of `T`.
pub unsafe fn copy_versioned<T>(theirs: *const T) -> T {
    let mut ours = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: no more is read than the struct says it has, and no more is written than ours has.
    unsafe {
        let size = theirs.cast::<usize>().read().min(size_of::<T>());
        ours.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(theirs.cast(), size);
        ours.assume_init()
    }
}
