//! Memory that other code or other processes can reach, and who keeps it alive.

mod allocation;
mod mapped;
mod object;

pub use allocation::{Allocation, Owner};
pub use mapped::check_readable;
pub use object::Object;
