//! Hearing that the VM halts.

use std::ffi::{c_int, c_void};

use libloading::os::unix::Library;
use rustler::Env;

use crate::exit;

/// Must be called while the NIF is loaded. The VM has this from OTP 26 on.
pub fn listen(env: Env) {
    const ON_HALT: c_int = 2;
    type SetOption = unsafe extern "C" fn(*mut c_void, c_int, ...) -> c_int;

    extern "C" fn halting(_private: *mut c_void) {
        exit::register();
    }

    // SAFETY: this is the function's signature, and the option takes a callback like `halting`.
    unsafe {
        if let Ok(set_option) = Library::this().get::<SetOption>(b"enif_set_option") {
            set_option(env.as_c_arg().cast(), ON_HALT, halting as extern "C" fn(*mut c_void));
        }
    }
}
