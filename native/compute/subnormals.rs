//! Whether the processor flushes subnormal numbers to zero, as XLA has its threads do.

use std::arch::asm;

/// Calls `work` with IEEE 754's gradual underflow. faer's complex arithmetic scales through
/// subnormal numbers, and without them gives wrong vectors for a matrix of low rank.
pub fn with_subnormals<R>(work: impl FnOnce() -> R) -> R {
    flushing(0, work)
}

/// Calls `work` as XLA would. Flushing in software does not give the same bits.
pub fn without_subnormals<R>(work: impl FnOnce() -> R) -> R {
    flushing(FLUSH, work)
}

fn flushing<R>(bits: u64, work: impl FnOnce() -> R) -> R {
    struct Restore(u64);

    impl Drop for Restore {
        fn drop(&mut self) {
            set_mode(self.0);
        }
    }

    let before = Restore(mode());
    set_mode(before.0 & !FLUSH | bits);
    work()
}

const FLUSH: u64 = if cfg!(target_arch = "x86_64") { 0x8040 } else { 1 << 24 };

fn mode() -> u64 {
    let mut mode = 0_u64;
    // SAFETY: this only reads the control register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", inout(reg) mode, options(nostack));
    }
    mode
}

fn set_mode(mode: u64) {
    // SAFETY: only the flushing changes, which no unsafe code relies on, and it is put back.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) mode, options(nostack));
    }
}
