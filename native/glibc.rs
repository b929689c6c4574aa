//! The settings of glibc's allocator. With another C library, these do nothing.

#[cfg(target_env = "gnu")]
unsafe extern "C" {
    safe fn mallopt(parameter: std::ffi::c_int, value: std::ffi::c_int) -> std::ffi::c_int;
    safe fn malloc_trim(padding: usize) -> std::ffi::c_int;
}

/// Has it reuse blocks of up to 32 MiB.
pub fn keep_warm() {
    #[cfg(target_env = "gnu")]
    {
        const TRIM_THRESHOLD: std::ffi::c_int = -1;
        const TOP_PAD: std::ffi::c_int = -2;
        const MMAP_THRESHOLD: std::ffi::c_int = -3;

        mallopt(MMAP_THRESHOLD, 32 << 20);
        mallopt(TRIM_THRESHOLD, 64 << 20);
        // Or a thread's second heap of 64 MiB is unmapped each time that it is empty.
        mallopt(TOP_PAD, 32 << 20);
    }
}

/// Gives the pages of free blocks back to the system.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    malloc_trim(0);
}
