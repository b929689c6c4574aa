//! The variables that XLA reads. The VM has its own copy of the environment, which XLA does not see.

use std::env;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::thread::available_parallelism;

use parking_lot::Mutex;

/// By default XLA ends the process when one device waits 40 seconds for another.
const PATIENCE: &str = "--xla_cpu_collective_call_terminate_timeout_seconds=1000000000";

const THREADS: &str = "PJRT_NPROC";

/// The user's value of that variable, or else the cores of the process, within a container's quota.
pub fn default_threads() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let given = [THREADS, "NPROC"].iter().find_map(|name| env::var(name).ok()?.parse().ok());
        given.or(available_parallelism().ok()).map_or(1, usize::from)
    });
    *COUNT
}

/// Calls `create` while the variable that sizes a new client's pool holds `count`.
pub fn with_threads<T>(count: usize, create: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    replace(THREADS, &count.to_string());
    let created = create();
    replace(THREADS, &default_threads().to_string());
    created
}

/// XLA has no log sink, only this variable. A level that the user has set stands.
///
/// # Safety
///
/// No plugin may have been loaded: adding a variable can pull the list from under a reader.
pub unsafe fn initialise() {
    let threads = default_threads().to_string();
    for (name, value) in [("TF_CPP_MIN_LOG_LEVEL", "1"), ("XLA_FLAGS", ""), (THREADS, &threads)] {
        if env::var_os(name).is_none() {
            // SAFETY: the caller vouches that XLA has no threads, and the VM's read their own copy.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// The minor versions of the API whose plugins are known to have that flag.
pub const KNOWN_VERSIONS: RangeInclusive<i32> = 81..=122;

/// A plugin dies of a flag that it does not know, so ours is added only if `all_known`.
pub fn set_flags(users: &str, all_known: bool) {
    replace("XLA_FLAGS", &flags(users, all_known));
}

fn replace(name: &str, value: &str) {
    if env::var_os(name).is_some() {
        // SAFETY: replacing a value swaps one pointer, and the C library keeps the old string.
        unsafe { env::set_var(name, value) };
    }
}

/// The user's come last, and so win. Without a leading `--` they are the name of a file.
fn flags(users: &str, all_known: bool) -> String {
    let inline = users.trim().is_empty() || users.trim_start().starts_with("--");
    if all_known && inline { format!("{PATIENCE} {users}") } else { users.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_flag_is_added_only_where_it_is_understood() {
        assert_eq!(flags("--a", true), format!("{PATIENCE} --a"));
        assert_eq!(flags("--a", false), "--a");
        assert_eq!(flags("flags.txt", true), "flags.txt");
    }
}
