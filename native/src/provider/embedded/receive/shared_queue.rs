//! The owner's side of a shared receive queue (SRQ). A datagram queue pair with no SRQ makes one
//! for itself, since it too has many senders.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::abi::layout::ReceiveWorkRequest;
use crate::error::{Error, Result};
use crate::provider::embedded::device::Device;
use crate::provider::embedded::shm::posted_receives::PostedReceives;
use crate::provider::embedded::shm::receive_ring::Shape;
use crate::provider::embedded::shm::srq_ring::SrqRing;
use crate::provider::{self, Chain, Sizes, WorkQueues};
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate::Guard;

/// A slot is free again once its completion has been polled.
pub const FREE: u32 = 0;
const POSTED: u32 = 1;
const COMPLETED: u32 = 2;

pub struct SharedReceiveQueue {
    receives: PostedReceives,
    pub srq_ring: Arc<SrqRing>,
    pub file: OwnedFd,
    pub serial: u64,
    pub token: u64,
    slots: Box<[Slot]>,
    poster: BiasedLock<Poster, 0>,
}

/// What the owner keeps for one receive.
#[derive(Default)]
pub struct Slot {
    pub state: AtomicU32,
    pub id: AtomicU64,
}

/// What only the posting thread uses.
struct Poster {
    posted: u32,
    next_slot: usize,
    flushing: bool,
    positions: Box<[RingPosition]>,
}

/// Where a slot is in the ring, and its claimant once that entry has been overwritten.
#[derive(Clone, Copy, Default)]
struct RingPosition {
    number: u32,
    claimant: Option<u32>,
}

impl SharedReceiveQueue {
    pub fn new(device: &Device, sizes: Sizes, token: u64) -> Result<Arc<Self>> {
        let (srq_ring, file) = SrqRing::create(Shape {
            depth: sizes.receive_depth,
            segments: sizes.receive_segments,
        })?;
        let depth = sizes.receive_depth as usize;
        let poster = Poster {
            posted: 0,
            next_slot: 0,
            flushing: false,
            positions: vec![RingPosition::default(); depth].into(),
        };
        Ok(Arc::new(Self {
            // SAFETY: this struct keeps the ring alive for as long as the view.
            receives: unsafe { srq_ring.view_receives() },
            srq_ring: Arc::new(srq_ring),
            file,
            serial: device.next_serial(),
            token,
            slots: (0..depth).map(|_| Slot::default()).collect(),
            poster: BiasedLock::new(poster),
        }))
    }

    /// Returns how many receives went in, and whether they are to be flushed.
    pub fn post(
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
            let Some(at) = candidates.find(|at| self.slots[*at].state.load(Acquire) == FREE) else {
                break;
            };
            // SAFETY: the request is the chain's.
            self.slots[at].id.store(unsafe { self.receives.write(at as u32, request) }, Relaxed);
            self.slots[at].state.store(POSTED, Release);
            self.publish(poster, at);
            (poster.next_slot, accepted) = (at + 1, accepted + 1);
        }
        Ok((accepted, poster.flushing))
    }

    /// Lists a slot in the ring, where senders can claim it.
    #[inline(always)]
    fn publish(&self, poster: &mut Poster, slot: usize) {
        let (number, (earlier, claimant)) = (poster.posted, self.srq_ring.read(poster.posted));
        let overwritten = number.wrapping_sub(self.srq_ring.ring_length());
        if let Some(position) = poster
            .positions
            .get_mut(earlier as usize)
            .filter(|position| position.number == overwritten)
        {
            position.claimant = Some(claimant);
        }
        poster.positions[slot] = RingPosition { number, claimant: None };
        poster.posted = number.wrapping_add(1);
        self.srq_ring.publish(number, slot as u32);
        self.srq_ring.header().posted.0.store(poster.posted, Release);
    }

    /// Marks the receive that a message names as completed. Returns `None` if no such receive is
    /// posted.
    #[inline(always)]
    pub fn complete(&self, slot: u32) -> Option<&Slot> {
        let slot =
            self.slots.get(slot as usize).filter(|slot| slot.state.load(Acquire) == POSTED)?;
        slot.state.store(COMPLETED, Relaxed);
        Some(slot)
    }

    /// Posts again the receives that a sender claimed and will never complete.
    pub fn reclaim(&self, claimant: u32, guard: &Guard) {
        let poster = &mut *self.poster.lock(guard);
        for (at, slot) in self.slots.iter().enumerate() {
            let position = poster.positions[at];
            if slot.state.load(Acquire) == POSTED
                && position.claimant.unwrap_or(self.srq_ring.read(position.number).1) == claimant
            {
                self.publish(poster, at);
            }
        }
    }

    /// Takes back every receive that nobody has claimed, oldest first.
    pub fn take_all(&self, claimant: u32) -> impl Iterator<Item = &Slot> {
        std::iter::from_fn(move || self.srq_ring.claim(claimant))
            .take(self.slots.len())
            .filter_map(|claim| self.complete(claim.slot))
    }

    pub fn set_flushing(&self, flushing: bool, guard: &Guard) {
        self.poster.lock(guard).flushing = flushing;
    }
}

impl WorkQueues for SharedReceiveQueue {
    fn post_receive(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize> {
        self.post(chain, guard).map(|(accepted, _)| accepted)
    }
}

impl provider::SharedReceiveQueue for SharedReceiveQueue {
    fn work_queues(self: Arc<Self>) -> Arc<dyn WorkQueues> {
        self
    }

    fn sizes(&self) -> Sizes {
        Sizes {
            receive_depth: self.srq_ring.shape.depth,
            receive_segments: self.srq_ring.shape.segments,
            ..Sizes::default()
        }
    }

    fn limit(&self) -> Result<u32> {
        Ok(self.srq_ring.header().limit.0.load(Relaxed))
    }

    fn set_limit(&self, limit: u32) -> Result<()> {
        self.srq_ring.header().limit.0.store(limit, Release);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::embedded::device::shared;
    use crate::sync::gate;

    #[test]
    fn a_receive_that_a_dead_sender_claimed_is_posted_again_however_many_laps_ago_it_was() {
        for laps in [0, 1, 20] {
            let sizes = Sizes { receive_depth: 2, receive_segments: 1, ..Sizes::default() };
            let queue = SharedReceiveQueue::new(shared().unwrap(), sizes, 0).unwrap();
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
                assert_eq!(queue.post(chain, &guard).unwrap().0, 1);
            };
            post(7);
            queue.srq_ring.claim(2).unwrap();
            for id in 0..laps {
                post(100 + id);
                queue
                    .complete(queue.srq_ring.claim(3).unwrap().slot)
                    .unwrap()
                    .state
                    .store(FREE, Release);
            }
            queue.reclaim(3, &guard);
            assert!(queue.srq_ring.claim(3).is_none());
            queue.reclaim(2, &guard);
            assert_eq!(Vec::from_iter(queue.take_all(3).map(|slot| slot.id.load(Relaxed))), [7]);
        }
    }
}
