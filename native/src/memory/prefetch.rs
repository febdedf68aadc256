//! Cache hints. They never fault, so any address will do.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const LINE: usize = 64;

/// Two addresses that will probably be written soon. Taking their cache lines from the peer's core
/// is the slowest step of a small request, so prefetching them lets that step overlap the others.
#[derive(Default)]
pub struct WriteHint([AtomicUsize; 2]);

impl WriteHint {
    #[inline(always)]
    pub fn set(&self, addresses: [usize; 2]) {
        self.0.iter().zip(addresses).for_each(|(kept, address)| kept.store(address, Relaxed));
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        self.0.iter().for_each(|kept| for_writing(kept.load(Relaxed) as *const u8));
    }
}

#[inline(always)]
pub fn for_reading<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

#[inline(always)]
pub fn for_writing<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see, and every x86-64 decodes this one.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}
