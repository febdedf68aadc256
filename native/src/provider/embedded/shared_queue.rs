//! The private half of a shelf. It is a shared receive queue, or a datagram queue pair's own.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Device;
use super::inbox::Shape;
use super::offers::Offers;
use super::shelf::Shelf;
use crate::abi::layout::ReceiveWorkRequest;
use crate::error::{Error, Result};
use crate::provider::{self, Chain, Sizes, WorkQueues};
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate::Guard;

/// A slot is vacant again once its completion has been polled.
pub const VACANT: u32 = 0;
const OFFERED: u32 = 1;
const ANSWERED: u32 = 2;

pub struct SharedReceiveQueue {
    offers: Offers,
    pub shelf: Arc<Shelf>,
    pub file: OwnedFd,
    pub serial: u64,
    pub token: u64,
    slots: Box<[Slot]>,
    poster: BiasedLock<Poster, 0>,
}

#[derive(Default)]
pub struct Slot {
    pub state: AtomicU32,
    pub id: AtomicU64,
}

struct Poster {
    offered: u32,
    next_slot: usize,
    flushing: bool,
    listings: Box<[Listing]>,
}

/// Where a slot is in the ring, and its claimant once that entry has been overwritten.
#[derive(Clone, Copy, Default)]
struct Listing {
    number: u32,
    claimant: Option<u32>,
}

impl SharedReceiveQueue {
    pub fn new(device: &Device, sizes: Sizes, token: u64) -> Result<Arc<Self>> {
        let (shelf, file) =
            Shelf::create(Shape { depth: sizes.receive_depth, segments: sizes.receive_segments })?;
        let depth = sizes.receive_depth as usize;
        let poster = Poster {
            offered: 0,
            next_slot: 0,
            flushing: false,
            listings: vec![Listing::default(); depth].into(),
        };
        Ok(Arc::new(Self {
            // SAFETY: we keep the shelf.
            offers: unsafe { shelf.view_offers() },
            shelf: Arc::new(shelf),
            file,
            serial: device.next_serial(),
            token,
            slots: (0..depth).map(|_| Slot::default()).collect(),
            poster: BiasedLock::new(poster),
        }))
    }

    /// Returns how many receives went in, and whether they are to be flushed.
    pub fn offer(
        &self,
        chain: Chain<'_, ReceiveWorkRequest>,
        guard: &Guard,
    ) -> Result<(usize, bool)> {
        let poster = &mut *self.poster.lock_unless_slow(guard).ok_or(Error::RETRY)?;
        if poster.flushing && guard.is_critical() {
            return Err(Error::RETRY);
        }
        let mut accepted = 0;
        for request in chain.requests() {
            let mut candidates = (poster.next_slot..self.slots.len()).chain(0..poster.next_slot);
            let Some(at) = candidates.find(|at| self.slots[*at].state.load(Acquire) == VACANT)
            else {
                break;
            };
            // SAFETY: the request is the chain's.
            self.slots[at].id.store(unsafe { self.offers.write(at as u32, request) }, Relaxed);
            self.slots[at].state.store(OFFERED, Release);
            self.list(poster, at);
            (poster.next_slot, accepted) = (at + 1, accepted + 1);
        }
        Ok((accepted, poster.flushing))
    }

    #[inline(always)]
    fn list(&self, poster: &mut Poster, slot: usize) {
        let (number, (earlier, claimant)) = (poster.offered, self.shelf.read(poster.offered));
        let overwritten = number.wrapping_sub(self.shelf.ring_length());
        if let Some(listing) = poster
            .listings
            .get_mut(earlier as usize)
            .filter(|listing| listing.number == overwritten)
        {
            listing.claimant = Some(claimant);
        }
        poster.listings[slot] = Listing { number, claimant: None };
        poster.offered = number.wrapping_add(1);
        self.shelf.publish(number, slot as u32);
        self.shelf.header().offered.0.store(poster.offered, Release);
    }

    /// The receive that a message names, unless the sender has made that up.
    #[inline(always)]
    pub fn answer(&self, slot: u32) -> Option<&Slot> {
        let slot =
            self.slots.get(slot as usize).filter(|slot| slot.state.load(Acquire) == OFFERED)?;
        slot.state.store(ANSWERED, Relaxed);
        Some(slot)
    }

    /// Offers again what a sender claimed and will never answer.
    pub fn reclaim(&self, claimant: u32, guard: &Guard) {
        let poster = &mut *self.poster.lock(guard);
        for (at, slot) in self.slots.iter().enumerate() {
            let listing = poster.listings[at];
            if slot.state.load(Acquire) == OFFERED
                && listing.claimant.unwrap_or(self.shelf.read(listing.number).1) == claimant
            {
                self.list(poster, at);
            }
        }
    }

    /// Takes back every receive that nobody has claimed, oldest first.
    pub fn take_all(&self, claimant: u32) -> impl Iterator<Item = &Slot> {
        std::iter::from_fn(move || self.shelf.claim(claimant))
            .take(self.slots.len())
            .filter_map(|claim| self.answer(claim.slot))
    }

    pub fn set_flushing(&self, flushing: bool, guard: &Guard) {
        self.poster.lock(guard).flushing = flushing;
    }
}

impl WorkQueues for SharedReceiveQueue {
    fn post_receive(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize> {
        self.offer(chain, guard).map(|(accepted, _)| accepted)
    }
}

impl provider::SharedReceiveQueue for SharedReceiveQueue {
    fn queues(self: Arc<Self>) -> Arc<dyn WorkQueues> {
        self
    }

    fn sizes(&self) -> Sizes {
        Sizes {
            receive_depth: self.shelf.shape.depth,
            receive_segments: self.shelf.shape.segments,
            ..Sizes::default()
        }
    }

    fn limit(&self) -> Result<u32> {
        Ok(self.shelf.header().limit.0.load(Relaxed))
    }

    fn set_limit(&self, limit: u32) -> Result<()> {
        self.shelf.header().limit.0.store(limit, Release);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sync::gate;

    #[test]
    fn a_claim_that_a_dead_sender_held_is_offered_again_however_many_laps_ago_it_was() {
        for laps in [0, 1, 20] {
            let sizes = Sizes { receive_depth: 2, receive_segments: 1, ..Sizes::default() };
            let queue = SharedReceiveQueue::new(super::super::shared().unwrap(), sizes, 0).unwrap();
            let guard = gate::enter();
            let post = |id| {
                let mut request = ReceiveWorkRequest {
                    id,
                    next: std::ptr::null_mut(),
                    segments: std::ptr::null_mut(),
                    segment_count: 0,
                };
                // SAFETY: the request has no segments and no successor.
                let chain = unsafe { Chain::new(&raw mut request, 1) };
                assert_eq!(queue.offer(chain, &guard).unwrap().0, 1);
            };
            post(7);
            queue.shelf.claim(2).unwrap();
            for id in 0..laps {
                post(100 + id);
                queue
                    .answer(queue.shelf.claim(3).unwrap().slot)
                    .unwrap()
                    .state
                    .store(VACANT, Release);
            }
            queue.reclaim(3, &guard);
            assert!(queue.shelf.claim(3).is_none());
            queue.reclaim(2, &guard);
            assert_eq!(Vec::from_iter(queue.take_all(3).map(|slot| slot.id.load(Relaxed))), [7]);
        }
    }
}
