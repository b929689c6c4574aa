//! XLA for the BEAM. Each layer uses only those below it:
//!
//! - [`nif`] turns terms into values and back, and picks the scheduler;
//! - [`direct`] calls [`exla_compute`] for small operations, without XLA;
//! - [`runtime`] decides who owns memory, and where and when a program runs;
//! - [`source`] checks a program's text, and adapts it;
//! - [`handlers`] lets XLA call [`exla_compute`] for what it is slow at;
//! - [`pjrt`] holds the safe owners of the plugin's handles, and [`cuda`] those of the driver's;
//! - [`os`] has all that differs between operating systems.

// The tests run with no VM, so the NIF cannot be linked into them.
#![cfg_attr(test, allow(dead_code, unused_imports))]

mod cuda;
mod direct;
mod error;
mod exit;
mod handlers;
mod library;
mod limits;
#[cfg(not(test))]
mod nif;
#[allow(dead_code, reason = "some of it is for `exla_compiler`")]
mod os;
mod pjrt;
mod runtime;
mod source;
