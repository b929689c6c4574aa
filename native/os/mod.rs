//! All that differs between operating systems. Each of the two modules has the same functions.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod unix;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use unix::*;

pub const HUGE_PAGE: usize = 2 << 20;
