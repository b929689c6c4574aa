//! Infeed, outfeed and callbacks: what a running program exchanges with the host.

mod access;
mod callback;
mod feed;
mod value;

pub use access::Access;
pub use callback::{Answer, Reply, Request};
pub use feed::{Feeds, Waiter};
pub use value::{Incoming, Outgoing};

/// Whether a program may name one of the handlers. Bytecode too holds their names as they are.
pub fn is_in(source: &[u8]) -> bool {
    memchr::memmem::find(source, b"exla_host_").is_some()
}
