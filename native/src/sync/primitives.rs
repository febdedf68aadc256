//! The atomics, locks and thread identity of the code that loom checks.
//!
//! `tests/loom` compiles that code again under `cfg(loom)`, and then supplies these itself.

#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, compiler_fence, fence};
#[cfg(not(loom))]
pub use std::thread_local;

#[cfg(loom)]
pub use loom::thread_local;
#[cfg(not(loom))]
pub use parking_lot::{Mutex, MutexGuard};

#[cfg(loom)]
pub use crate::shim::{
    AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Mutex, MutexGuard, compiler_fence, fence,
    thread_pointer,
};

/// A number that no other live thread has, and that is never 0.
#[cfg(not(loom))]
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ELF TLS ABI keeps the thread pointer at offset 0 of the fs segment.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags, pure, nomem));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: user code may always read the thread pointer register.
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags, pure, nomem));
    }
    pointer
}
