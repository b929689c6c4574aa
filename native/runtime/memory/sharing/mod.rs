//! Memory that other code or other processes can reach, and who keeps it alive.

mod allocation;
mod object;

pub use allocation::{Allocation, Owner};
pub use object::Object;
