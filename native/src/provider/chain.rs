//! The linked list of work requests that one post passes to a provider.

use std::marker::PhantomData;

/// Requests that are adjacent in memory and linked in that order. A racing Java thread may change
/// any field except the links and the counts, so read each field once, through a raw pointer.
#[derive(Clone, Copy)]
pub struct Chain<'a, R> {
    pub(super) first: *mut R,
    pub(super) length: usize,
    requests: PhantomData<&'a R>,
}

impl<R> Chain<'_, R> {
    /// # Safety
    /// `first` must point to `length` (at least one) linked requests, of which the last has a null
    /// link. They and their segments must outlive the chain, and none may have more segments than
    /// the queue pair allows.
    ///
    /// An inline request, a datagram and a bind must not change while the chain exists. An inline
    /// request's memory must stay mapped. The objects that a datagram or a bind names must be the
    /// provider's own, and must outlive the chain.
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
