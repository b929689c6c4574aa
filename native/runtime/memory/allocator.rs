//! Settings of the C library's allocator, from which XLA takes its results and temporaries.
//!
//! glibc learns to keep large blocks that are freed and asked for again. The VM turns that off, by
//! setting a threshold of its own at start, so every run would fault in fresh pages. The VM's own
//! memory does not come from here.

/// Sets the thresholds to the values at which glibc's learning ends.
pub fn keep_warm() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;

        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        const TRIM_THRESHOLD: c_int = -1;
        const TOP_PAD: c_int = -2;
        const MMAP_THRESHOLD: c_int = -3;

        // Whoever has tuned the allocator knows better.
        let tuned = ["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"];
        if tuned.iter().all(|name| std::env::var_os(name).is_none()) {
            mallopt(MMAP_THRESHOLD, 32 << 20);
            mallopt(TRIM_THRESHOLD, 64 << 20);
            // Or a thread's second heap of 64 MiB is unmapped each time that it is empty.
            mallopt(TOP_PAD, 32 << 20);
        }
    }
}
