//! The off-heap block behind a prepared call.

use std::cell::UnsafeCell;

use crate::error::Result;
use crate::memory::try_with_capacity;

/// Zeroed memory that Java and Rust both write. It shares no cache line with anything else.
pub struct Descriptor(Box<[CacheLine]>);

#[repr(C, align(64))]
struct CacheLine(UnsafeCell<[u8; 64]>);

// SAFETY: the bytes are reached only through raw pointers, by code that expects racing writers.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    /// Makes room for arrays of these sizes in bytes, and returns where each starts.
    pub fn allocate<const N: usize>(sizes: [usize; N]) -> Result<(Self, [*mut u8; N])> {
        let sizes = sizes.map(|size| size.next_multiple_of(size_of::<u64>()));
        let lines = sizes.iter().sum::<usize>().div_ceil(size_of::<CacheLine>());
        let mut memory = try_with_capacity(lines, "prepare a call")?;
        memory.resize_with(lines, || CacheLine([0; 64].into()));
        let descriptor = Self(memory.into());
        let mut next = descriptor.0.as_ptr().cast_mut().cast::<u8>();
        let starts = sizes.map(|size| {
            let start = next;
            next = next.wrapping_add(size);
            start
        });
        Ok((descriptor, starts))
    }
}
