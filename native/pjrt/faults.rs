//! What plugins do wrong, each up to the version of the API from which on XLA is known not to.

use super::{Client, Platform};

impl Client {
    /// After the first argument that it is told to keep, it copies all that are donated.
    pub fn stops_donating(&self) -> bool {
        self.is_before(114)
    }

    /// A run that fails may have overwritten a donated argument, and left it looking untouched.
    pub fn hides_donations(&self) -> bool {
        self.platform != Platform::Cpu && self.is_before(91)
    }

    /// A run that fails in a handler never frees its temporaries.
    pub fn leaks_failed_runs(&self) -> bool {
        self.platform != Platform::Cpu && self.is_before(114)
    }

    /// After an illegal address or the like, a run never ends. The driver calls no host function then.
    pub fn misses_device_errors(&self) -> bool {
        self.platform == Platform::Cuda && self.is_before(104)
    }

    fn is_before(&self, minor: i32) -> bool {
        self.plugin.api_version().1 < minor
    }
}
