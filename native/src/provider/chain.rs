//! The requests of one post.

use std::marker::PhantomData;

use crate::abi::codes::opcode;
use crate::abi::layout::{Segment, SendWorkRequest};

/// Requests that lie side by side and are linked in that order. A racing Java thread may change
/// any field but the links and counts, so readers take each field once, through raw pointers.
#[derive(Clone, Copy)]
pub struct Chain<'a, R> {
    pub(super) first: *mut R,
    pub(super) length: usize,
    requests: PhantomData<&'a R>,
}

impl<R> Chain<'_, R> {
    /// # Safety
    /// `first` must start `length` (at least one) linked requests, the last with a null link. They
    /// and their segments must outlive the chain, with no more segments than the queue pair allows.
    /// A request with the inline flag must not change, and must name memory that stays mapped.
    /// Nor may a datagram or a bind, whose objects must be the provider's own and outlive the chain.
    #[inline(always)]
    pub unsafe fn new(first: *mut R, length: usize) -> Self {
        Self { first, length, requests: PhantomData }
    }

    /// The requests after the first `count`, if there are any.
    #[inline(always)]
    pub(super) fn after(self, count: usize) -> Option<Self> {
        (count < self.length).then(|| Self {
            first: self.first.wrapping_add(count),
            length: self.length - count,
            ..self
        })
    }

    #[inline(always)]
    pub fn requests(&self) -> impl Iterator<Item = *const R> + use<R> {
        let first = self.first;
        (0..self.length).map(move |index| first.wrapping_add(index).cast_const())
    }
}

impl Segment {
    /// Copies a segment that Java may be changing, reading each field once.
    ///
    /// # Safety
    /// `shared` must be alive.
    #[inline(always)]
    pub unsafe fn read_shared(shared: *const Self) -> Self {
        // SAFETY: `shared` is alive, and any bits are valid in any field.
        unsafe {
            Self {
                address: (&raw const (*shared).address).read_volatile(),
                length: (&raw const (*shared).length).read_volatile(),
                local_key: (&raw const (*shared).local_key).read_volatile(),
            }
        }
    }
}

pub fn is_atomic(code: u32) -> bool {
    matches!(code, opcode::COMPARE_AND_SWAP | opcode::FETCH_AND_ADD)
}

impl SendWorkRequest {
    /// What an atomic compares or adds.
    pub fn operand(&self) -> u64 {
        u64::from(self.remote_key) | u64::from(self.queue_key) << 32
    }
}
