//! The requests of one post.

use std::marker::PhantomData;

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
