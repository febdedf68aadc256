//! The shared memory of a shared receive queue (SRQ), from which many senders take receives.
//!
//! The owner keeps each posted receive in a slot, and lists the slots in a ring. A sender claims
//! one by writing its queue pair's number into the ring's entry, so the owner can tell which slots
//! a dead sender held.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::posted_receives::PostedReceives;
use super::receive_ring::Shape;
use crate::error::Result;
use crate::memory::{Mapping, prefetch};
use crate::sync::Padded;
use crate::sync::primitives::{AtomicU32, AtomicU64};

/// An entry holds 24 bits of its own number, 16 of a slot and 24 of the claimant's queue pair
/// number. No queue pair has the number 1.
const UNCLAIMED: u32 = 1;
const CLAIMANT_BITS: u32 = 24;

#[repr(C)]
pub struct SrqHeader {
    /// How many entries the owner has written.
    pub posted: Padded<AtomicU32>,
    /// No entry before this one is unclaimed.
    next: Padded<AtomicU32>,
    /// The SRQ limit. The sender that leaves fewer receives than this clears it, and tells the
    /// owner.
    pub limit: Padded<AtomicU32>,
}

pub struct SrqRing {
    mapping: Mapping,
    pub shape: Shape,
    ring_length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClaimedReceive {
    pub slot: u32,
    number: u32,
}

fn receives_at(shape: Shape) -> usize {
    size_of::<SrqHeader>() + 2 * shape.slots() * size_of::<AtomicU64>()
}

fn pack(number: u32, slot: u32, claimant: u32) -> u64 {
    (u64::from(number) << 16 | u64::from(slot as u16)) << CLAIMANT_BITS
        | u64::from(claimant % (1 << CLAIMANT_BITS))
}

impl SrqRing {
    pub fn create(shape: Shape) -> Result<(Self, OwnedFd)> {
        let (mapping, file) =
            Mapping::shareable("verbena-shelf", receives_at(shape) + PostedReceives::bytes(shape))?;
        Ok((Self { mapping, shape, ring_length: 2 * shape.slots() as u32 }, file))
    }

    pub fn of_peer(file: impl AsFd, shape: Shape) -> Result<Self> {
        let mapping = Mapping::of_sealed_file(
            file,
            receives_at(shape.check()?) + PostedReceives::bytes(shape),
        )?;
        Ok(Self { mapping, shape, ring_length: 2 * shape.slots() as u32 })
    }

    /// # Safety
    /// The ring must outlive the view.
    pub unsafe fn view_receives(&self) -> PostedReceives {
        // SAFETY: both constructors map `PostedReceives::bytes` from there, and the caller keeps
        // the mapping alive.
        unsafe { PostedReceives::at(self.mapping.start().add(receives_at(self.shape)), self.shape) }
    }

    #[inline(always)]
    pub fn header(&self) -> &SrqHeader {
        // SAFETY: the mapping is page-aligned and starts with a header, which is all atomics.
        unsafe { &*self.mapping.start().cast() }
    }

    pub fn ring_length(&self) -> u32 {
        self.ring_length
    }

    #[inline(always)]
    fn entry(&self, number: u32) -> &AtomicU64 {
        // SAFETY: the ring follows the header, and the index is masked.
        unsafe {
            &*self
                .mapping
                .start()
                .add(size_of::<SrqHeader>())
                .cast::<AtomicU64>()
                .add((number & (self.ring_length - 1)) as usize)
        }
    }

    /// The slot and the claimant at this number's place in the ring. The entry may be of another
    /// lap.
    #[inline(always)]
    pub fn read(&self, number: u32) -> (u32, u32) {
        let entry = self.entry(number).load(Acquire);
        (u32::from((entry >> CLAIMANT_BITS) as u16), entry as u32 % (1 << CLAIMANT_BITS))
    }

    #[inline(always)]
    pub fn publish(&self, number: u32, slot: u32) {
        self.entry(number).store(pack(number, slot, UNCLAIMED), Release);
    }

    /// Claims the oldest receive that nobody has claimed.
    #[inline(always)]
    pub fn claim(&self, claimant: u32) -> Option<ClaimedReceive> {
        let next = self.header().next.0.load(Relaxed);
        self.try_claim(next, claimant).or_else(|| self.search(next, claimant))
    }

    #[inline(never)]
    fn search(&self, from: u32, claimant: u32) -> Option<ClaimedReceive> {
        let posted = self.header().posted.0.load(Acquire);
        let candidates = posted.wrapping_sub(from).min(self.shape.depth);
        (1..=candidates).rev().find_map(|back| self.try_claim(posted.wrapping_sub(back), claimant))
    }

    #[inline(always)]
    fn try_claim(&self, number: u32, claimant: u32) -> Option<ClaimedReceive> {
        let (slot, holder) = self.read(number);
        let [free, ours] = [UNCLAIMED, claimant].map(|claimant| pack(number, slot, claimant));
        if holder != UNCLAIMED
            || self.entry(number).compare_exchange(free, ours, AcqRel, Relaxed).is_err()
        {
            return None;
        }
        self.header().next.0.store(number.wrapping_add(1), Relaxed);
        prefetch::for_writing(self.entry(number.wrapping_add(2)));
        Some(ClaimedReceive { slot, number })
    }

    /// The slot that the next claim will probably get.
    #[inline(always)]
    pub fn next_slot(&self) -> u32 {
        self.read(self.header().next.0.load(Relaxed)).0
    }

    /// Whether this claim is the one that took the SRQ below its limit.
    #[inline(always)]
    pub fn has_reached_limit(&self, claim: ClaimedReceive) -> bool {
        let SrqHeader { limit, posted, .. } = self.header();
        let least = limit.0.load(Relaxed);
        least != 0
            && posted.0.load(Relaxed).wrapping_sub(claim.number) <= least
            && limit.0.swap(0, Relaxed) != 0
    }
}

#[cfg(test)]
#[cfg(not(loom))]
mod tests {
    use super::*;

    #[test]
    fn racing_senders_take_each_receive_once_lap_after_lap() {
        const RECEIVES: u32 = 20_000;
        let shape = Shape { depth: 5, segments: 1 };
        let (own, file) = SrqRing::create(shape).unwrap();
        let taken = AtomicU32::new(0);
        let mut claims: Vec<_> = std::thread::scope(|scope| {
            let senders = [2, 3, 4].map(|claimant| {
                let (srq_ring, taken) = (SrqRing::of_peer(&file, shape).unwrap(), &taken);
                scope.spawn(move || {
                    let mut mine = Vec::new();
                    while taken.load(Acquire) < RECEIVES {
                        mine.extend(
                            srq_ring.claim(claimant).inspect(|_| _ = taken.fetch_add(1, AcqRel)),
                        );
                        std::thread::yield_now();
                    }
                    mine
                })
            });
            for number in 0..RECEIVES {
                while number.saturating_sub(taken.load(Acquire)) >= shape.depth {
                    std::thread::yield_now();
                }
                own.publish(number, number % 1000);
                own.header().posted.0.store(number + 1, Release);
            }
            senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
        });
        claims.sort_by_key(|claim| claim.number);
        assert!(
            claims
                .into_iter()
                .eq((0..RECEIVES).map(|number| ClaimedReceive { slot: number % 1000, number }))
        );
    }
}
