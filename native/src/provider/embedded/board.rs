//! The board: what a process shows to all its peers. It holds an entry for each region and each bound
//! window, and a bell for each completion queue.

use std::collections::VecDeque;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::{Attempt, Result, fail};
use crate::memory::Mapping;
use crate::sync::Padded;

/// A key is an index into the board, then this many bits that change whenever the index is reused.
pub const KEY_GENERATION_BITS: u32 = 14;
pub const KEY_GENERATIONS: u32 = 1 << KEY_GENERATION_BITS;
pub const MAX_REGIONS: usize = 1 << (u32::BITS - KEY_GENERATION_BITS);
const MAX_BELLS: usize = 1 << 16;
const UNIQUE_LOCAL: u8 = 0xfd;

/// A right that only regions have, and only those that our own code may copy.
pub const FAULT_FREE: u32 = 1 << 31;

#[inline(always)]
pub fn index_of(key: u32) -> usize {
    (key >> KEY_GENERATION_BITS) as usize
}

#[repr(C)]
pub struct Contents {
    /// Set while a message that asks this process to unmap closed regions is on its way.
    pub sweep_requested: Padded<AtomicU32>,
    keys: [KeyEntry; MAX_REGIONS],
    bells: [Bell; MAX_BELLS],
}

impl Contents {
    #[inline(always)]
    pub fn entry(&self, key: u32) -> &KeyEntry {
        &self.keys[index_of(key)]
    }

    #[inline(always)]
    pub fn bell(&self, index: u32) -> &Bell {
        &self.bells[index as usize % MAX_BELLS]
    }
}

/// One process's board, ours or a peer's.
pub struct Board(Mapping);

impl Board {
    pub fn of_peer(file: impl AsFd) -> Result<Self> {
        Mapping::of_sealed_file(file, size_of::<Contents>()).map(Self)
    }
}

impl Deref for Board {
    type Target = Contents;

    #[inline(always)]
    fn deref(&self) -> &Contents {
        // SAFETY: the mapping is page-aligned and large enough, and `Contents` is all atomics, for
        // which any bytes and any concurrent writer are valid.
        unsafe { &*self.0.start().cast() }
    }
}

pub struct OwnBoard {
    pub contents: Board,
    pub file: OwnedFd,
    /// Tells this process from all others, whatever their PID namespaces. It is also its GID.
    pub process: u128,
    bells: Mutex<Indexes>,
}

impl OwnBoard {
    pub fn new() -> Result<Self> {
        let (mapping, file) = Mapping::shareable("verbena-board", size_of::<Contents>())?;
        let mut process = [0u8; 16];
        getrandom(&mut process, GetRandomFlags::empty()).attempting("open the embedded device")?;
        process[0] = UNIQUE_LOCAL;
        let (process, bells) = (u128::from_be_bytes(process), Indexes::below(MAX_BELLS).into());
        Ok(Self { contents: Board(mapping), file, process, bells })
    }

    pub fn take_bell(&self) -> Result<u32> {
        let (index, _) = self.bells.lock().take("completion queues")?;
        let bell = self.contents.bell(index);
        bell.armed.store(DISARMED, Relaxed);
        bell.events.store(0, Relaxed);
        Ok(index)
    }

    pub fn return_bell(&self, index: u32) {
        self.bells.lock().give_back(index, 0);
    }
}

/// Hands out indexes from 1, each with a generation, and reuses the longest-free first.
pub struct Indexes {
    limit: usize,
    fresh: u32,
    free: VecDeque<(u32, u32)>,
}

impl Indexes {
    pub fn below(limit: usize) -> Self {
        Self { limit, fresh: 1, free: VecDeque::new() }
    }

    pub fn take(&mut self, things: &str) -> Result<(u32, u32)> {
        if let Some(reused) = self.free.pop_front() {
            return Ok(reused);
        }
        if self.fresh as usize == self.limit {
            return Err(fail!(
                LIMIT,
                "Cannot have more than {} {things} open on the embedded device. Close some first.",
                self.limit - 1
            ));
        }
        self.fresh += 1;
        Ok((self.fresh - 1, 0))
    }

    pub fn give_back(&mut self, index: u32, next_generation: u32) {
        self.free.push_back((index, next_generation));
    }
}

/// What a key allows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grant {
    pub access: u32,
    /// The serial of a domain, or of the one queue pair that a type 2 window is tied to.
    pub domain: u64,
    pub address: u64,
    pub length: u64,
    /// Names the memory file behind the region for good, or is 0 if peers cannot map it.
    pub file_serial: u64,
    /// Where `address` is in that file.
    pub file_offset: u64,
    /// The region's key, which differs from a window's own.
    pub region: u32,
}

impl Grant {
    /// The range's offset in the file, if this domain may use it with these rights.
    #[inline(always)]
    pub fn locate(&self, domain: u64, rights: u32, address: u64, length: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.address);
        let inside = offset <= self.length && length as u64 <= self.length - offset;
        (inside && self.domain == domain && self.access & rights == rights)
            .then_some(offset.wrapping_add(self.file_offset) as usize)
    }
}

#[repr(C, align(64))]
pub struct KeyEntry {
    key: AtomicU32,
    access: AtomicU32,
    domain: AtomicU64,
    address: AtomicU64,
    length: AtomicU64,
    file_serial: AtomicU64,
    file_offset: AtomicU64,
    region: AtomicU32,
}

impl KeyEntry {
    pub fn publish(&self, key: u32, grant: &Grant) {
        self.access.store(grant.access, Relaxed);
        self.domain.store(grant.domain, Relaxed);
        self.address.store(grant.address, Relaxed);
        self.length.store(grant.length, Relaxed);
        self.file_serial.store(grant.file_serial, Relaxed);
        self.file_offset.store(grant.file_offset, Relaxed);
        self.region.store(grant.region, Relaxed);
        self.key.store(key, Release);
    }

    /// Returns whether the key was in force.
    pub fn revoke(&self, key: u32) -> bool {
        self.key.compare_exchange(key, 0, SeqCst, SeqCst).is_ok()
    }

    #[inline(always)]
    pub fn grant(&self, key: u32) -> Option<Grant> {
        (self.key.load(Acquire) == key).then(|| Grant {
            access: self.access.load(Relaxed),
            domain: self.domain.load(Relaxed),
            address: self.address.load(Relaxed),
            length: self.length.load(Relaxed),
            file_serial: self.file_serial.load(Relaxed),
            file_offset: self.file_offset.load(Relaxed),
            region: self.region.load(Relaxed),
        })
    }
}

const DISARMED: u32 = 0;
const ARMED_FOR_SOLICITED: u32 = 1;
const ARMED_FOR_ALL: u32 = 2;

/// Members whose numbers differ by this much share a bit.
pub const READY_BITS: usize = 64 * 64;

/// A completion queue's ready set and arming state.
#[repr(C, align(64))]
pub struct Bell {
    /// A bit for each word of `ready` that may be non-zero.
    summary: AtomicU64,
    armed: AtomicU32,
    /// Events that have fired and that the channel has not handed out.
    events: AtomicU32,
    ready: [AtomicU64; 64],
}

impl Bell {
    pub fn mark_ready(&self, member: u32) {
        let word = member as usize % READY_BITS / 64;
        self.ready[word].fetch_or(1 << (member % 64), SeqCst);
        self.summary.fetch_or(1 << word, SeqCst);
    }

    #[inline(always)]
    pub fn any_ready(&self) -> bool {
        self.summary.load(SeqCst) != 0
    }

    /// Clears the ready set, passing on each bit that was set.
    pub fn take_ready(&self, mut each: impl FnMut(usize)) {
        for word in set_bits(self.summary.swap(0, SeqCst)) {
            set_bits(self.ready[word].swap(0, SeqCst)).for_each(|bit| each(word * 64 + bit));
        }
    }

    pub fn arm(&self, solicited_only: bool) {
        self.armed
            .fetch_max(if solicited_only { ARMED_FOR_SOLICITED } else { ARMED_FOR_ALL }, SeqCst);
    }

    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        self.armed.load(SeqCst) != DISARMED
    }

    /// Raises an event on the channel if the queue is armed for this kind of completion.
    #[inline(always)]
    pub fn fire(&self, solicited: bool, channel: impl AsFd) {
        let needed = if solicited { ARMED_FOR_SOLICITED } else { ARMED_FOR_ALL };
        if self.armed.load(SeqCst) >= needed && self.armed.swap(DISARMED, SeqCst) != DISARMED {
            self.raise_event(channel);
        }
    }

    #[cold]
    pub fn raise_event(&self, channel: impl AsFd) {
        self.events.fetch_add(1, SeqCst);
        // This fails only when the counter is full, and then the channel is readable already.
        let _ = rustix::io::write(channel, &1u64.to_ne_bytes());
    }

    pub fn take_event(&self) -> bool {
        self.events.fetch_update(SeqCst, SeqCst, |events| events.checked_sub(1)).is_ok()
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn near_an_edge() -> impl Strategy<Value = u64> {
        prop_oneof![0..300u64, u64::MAX - 300..=u64::MAX]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_range_is_granted_exactly_when_it_lies_inside_the_region(
            start in 0..200u64, size in 1..200u64, address in near_an_edge(), length in near_an_edge(),
        ) {
            let grant = Grant { access: 1, domain: 1, address: start, length: size, ..Grant::default() };
            let end = u128::from(address) + u128::from(length);
            let inside = address >= start && end <= u128::from(start + size);
            prop_assert_eq!(grant.locate(1, 1, address, length as usize).is_some(), inside);
        }

        #[test]
        fn the_ready_set_returns_what_was_marked_once(
            members in prop::collection::vec(0..10_000u32, 0..50),
        ) {
            let board = OwnBoard::new().unwrap();
            let bell = board.contents.bell(board.take_bell().unwrap());
            members.iter().for_each(|member| bell.mark_ready(*member));

            let mut taken = Vec::new();
            bell.take_ready(|bit| taken.push(bit));

            let marked: BTreeSet<_> = members.iter().map(|m| *m as usize % READY_BITS).collect();
            prop_assert_eq!(taken, Vec::from_iter(marked));
            prop_assert!(!bell.any_ready());
        }
    }
}
