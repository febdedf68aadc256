//! The allocator of a group's registered memory. Each slab is cut into reference-counted blocks of
//! one size class. This file only keeps the books: `registration.rs` creates and frees the slabs.

use super::table::{Id, Table};
use super::wire_format::MAX_EAGER;
use crate::abi::layout::Segment;
use crate::error::Error;

/// A block of the smallest class holds a frame. Its payload starts on a cache line, after the header.
pub const PAYLOAD_OFFSET: u64 = 64;
pub const FRAME_BLOCK_SIZE: u64 = PAYLOAD_OFFSET + MAX_EAGER;
pub const FRAME_CLASS: usize = 0;
/// Classes double up to 1 MiB. From there, four share each doubling.
const LAST_DOUBLING_CLASS: usize = 9;
const CLASS_COUNT: usize = LAST_DOUBLING_CLASS + 4 * 44;

/// Set in the reference count of a block that was allocated under [`Quota::Program`].
const PROGRAM_BIT: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub slab: Id,
    pub slot: u32,
}

/// Some of a block's bytes. The offset is into the slab.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub block: Block,
    pub offset: u64,
    pub length: u64,
}

/// What a block is for decides how much of the budget it may take. The quotas leave a part over,
/// so that a group that sends at full rate can still receive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quota {
    /// Buffers that the program acquires: up to a half.
    Program,
    /// A connection's first receives: up to a quarter.
    Connection,
    /// Receives and fetches that the program has not asked for yet: up to an eighth.
    ReadAhead,
    /// What a receive needs to make progress. Only the budget limits it.
    Unlimited,
}

/// A slab's keys on one device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keys {
    pub local: u32,
    pub remote: u32,
}

pub struct Slab {
    pub address: u64,
    pub length: u64,
    pub rights: u32,
    /// Whether it is a mapped file. Its pages can vanish, so only the device may read it.
    pub may_fault: bool,
    /// By device index.
    pub keys: Vec<Keys>,
    /// `None` for a dedicated slab, which is one buffer of the program's and is freed with it.
    pub class: Option<usize>,
    stride: u64,
    ref_counts: Box<[u32]>,
    free: Vec<u32>,
    index_in_class: usize,
    idle_ticks: u32,
}

#[derive(Default, Clone)]
struct Class {
    slabs: Vec<Id>,
    /// Taking from the oldest slab that has room lets the newer ones empty.
    first_with_room: usize,
}

pub struct Pool {
    pub budget: u64,
    pub registered: u64,
    pub program_bytes: u64,
    internal_bytes: u64,
    pub slabs: Table<Slab>,
    classes: Vec<Class>,
    /// The class that ran out, if a new slab could help.
    pub class_to_grow: Option<usize>,
    /// Why the last slab could not be created. No other is tried until this is cleared.
    pub grow_error: Option<Error>,
    /// Whether the last attempt to grow was made for a call of the program's.
    is_growing_for_program: bool,
    /// The ids and lengths of slabs that have left the pool, and whose memory is still to be freed.
    pub retired: Vec<(Id, u64)>,
    /// Whether an allocation that failed may now succeed.
    pub should_retry: bool,
}

pub fn class_of(length: u64) -> usize {
    if length <= MAX_EAGER {
        return FRAME_CLASS;
    }
    match (length - 1).ilog2() as usize {
        power @ ..20 => power - 10,
        power => {
            LAST_DOUBLING_CLASS + 1 + 4 * (power - 20) + ((length - 1) >> (power - 2)) as usize % 4
        }
    }
}

fn size_of_class(class: usize) -> u64 {
    match class.checked_sub(LAST_DOUBLING_CLASS + 1) {
        None if class == FRAME_CLASS => FRAME_BLOCK_SIZE,
        None => MAX_EAGER << class,
        Some(step) => (5 + step as u64 % 4) << (18 + step / 4),
    }
}

impl Slab {
    pub fn new(address: u64, length: u64, rights: u32, class: Option<usize>) -> Self {
        let stride = class.map_or(length, size_of_class);
        let blocks = (length / stride) as u32;
        let (ref_counts, free) = (vec![0; blocks as usize].into(), (0..blocks).rev().collect());
        let keys = Vec::new();
        Self {
            address,
            length,
            rights,
            may_fault: false,
            keys,
            class,
            stride,
            ref_counts,
            free,
            index_in_class: 0,
            idle_ticks: 0,
        }
    }

    /// Whether a header may be written just before the part: it starts a frame's payload, and
    /// nobody else holds the block.
    #[inline(always)]
    pub fn has_headroom(&self, part: Part) -> bool {
        self.class == Some(FRAME_CLASS)
            && self.ref_counts[part.block.slot as usize] & !PROGRAM_BIT == 1
            && part.offset == Pool::frame_payload(part.block, 0).offset
    }

    fn is_empty(&self) -> bool {
        self.free.len() == self.ref_counts.len()
    }
}

impl Pool {
    pub fn new(budget: u64) -> Self {
        Self {
            budget,
            registered: 0,
            program_bytes: 0,
            internal_bytes: 0,
            slabs: Table::default(),
            classes: vec![Class::default(); CLASS_COUNT],
            class_to_grow: None,
            grow_error: None,
            is_growing_for_program: false,
            retired: Vec::new(),
            should_retry: false,
        }
    }

    pub fn slab_length(&self, class: usize) -> u64 {
        let default_length = 1 << (self.budget / 64).clamp(64 << 10, 512 << 10).ilog2();
        size_of_class(class).max(default_length)
    }

    /// Whether a block of this length would fit the program's quota if the program held nothing
    /// else.
    pub fn could_lease(&self, length: u64) -> bool {
        length <= self.budget / 2 && size_of_class(class_of(length)) <= self.budget / 2
    }

    #[inline(always)]
    pub fn allows(&self, size: u64, quota: Quota) -> bool {
        match quota {
            Quota::Program => self.program_bytes + size <= self.budget / 2,
            Quota::Connection => self.internal_bytes + size <= self.budget / 4,
            Quota::ReadAhead => self.internal_bytes + size <= self.budget / 8,
            Quota::Unlimited => true,
        }
    }

    /// Returns `None` if the quota or the class is used up. In the second case it asks for a new
    /// slab, through `class_to_grow`.
    #[inline(always)]
    pub fn allocate(&mut self, length: u64, quota: Quota) -> Option<Part> {
        let index = class_of(length);
        if !self.allows(size_of_class(index), quota) {
            return None;
        }
        let class = &mut self.classes[index];
        while let Some(&slab) = class.slabs.get(class.first_with_room) {
            if !self.slabs[slab].free.is_empty() {
                return self.allocate_from(slab, length, quota);
            }
            class.first_with_room += 1;
        }
        self.request_slab(index);
        None
    }

    #[inline(always)]
    pub fn allocate_from(&mut self, id: Id, length: u64, quota: Quota) -> Option<Part> {
        let slab = &mut self.slabs[id];
        let (slot, is_for_program) = (slab.free.pop()?, quota == Quota::Program);
        slab.ref_counts[slot as usize] = if is_for_program { PROGRAM_BIT + 1 } else { 1 };
        slab.idle_ticks = 0;
        *(if is_for_program { &mut self.program_bytes } else { &mut self.internal_bytes }) +=
            slab.stride;
        let headroom = if slab.class == Some(FRAME_CLASS) { PAYLOAD_OFFSET } else { 0 };
        Some(Part {
            block: Block { slab: id, slot },
            offset: u64::from(slot) * slab.stride + headroom,
            length,
        })
    }

    #[cold]
    fn request_slab(&mut self, class: usize) {
        if self.grow_error.is_none() && self.make_room(self.slab_length(class)) {
            self.class_to_grow = Some(class);
        }
    }

    /// Fails if the pool could not grow for this caller. An error from growing in the background
    /// may be out of date, so in that case it asks for the slab again.
    #[cold]
    pub fn check_grow_error(&mut self, length: u64) -> Result<(), Error> {
        let Some(grow_error) = self.grow_error.take() else { return Ok(()) };
        if std::mem::take(&mut self.is_growing_for_program) {
            return Err(grow_error);
        }
        self.request_slab(class_of(length));
        self.is_growing_for_program = self.class_to_grow.is_some();
        Ok(())
    }

    /// Retires empty slabs until a new one of this length fits the budget. Returns false, and
    /// retires none, if that would not be enough.
    pub fn make_room(&mut self, length: u64) -> bool {
        let retiring: u64 = self.retired.iter().map(|(_, length)| length).sum();
        let mut excess = (self.registered - retiring + length).saturating_sub(self.budget);
        let empty = || self.slabs.iter().filter(|(_, slab)| slab.is_empty());
        if excess > 0 && empty().map(|(_, slab)| slab.length).sum::<u64>() < excess {
            return false;
        }
        while excess > 0 {
            let Some(id) = self.slabs.iter().find(|(_, slab)| slab.is_empty()).map(|(id, _)| id)
            else {
                break;
            };
            excess = excess.saturating_sub(self.slabs[id].length);
            self.retire(id);
        }
        true
    }

    pub fn add(&mut self, mut slab: Slab) -> Id {
        let class = slab.class;
        slab.index_in_class = class.map_or(0, |class| self.classes[class].slabs.len());
        self.registered += slab.length;
        self.is_growing_for_program = false;
        self.should_retry = true;
        let id = self.slabs.insert(slab);
        class.inspect(|class| self.classes[*class].slabs.push(id));
        id
    }

    pub fn has_block_of(&self, class: usize) -> bool {
        self.classes[class].slabs.iter().any(|id| !self.slabs[*id].free.is_empty())
    }

    #[inline(always)]
    pub fn retain(&mut self, block: Block) {
        self.slabs[block.slab].ref_counts[block.slot as usize] += 1;
    }

    #[inline(always)]
    pub fn release(&mut self, block: Block) {
        let slab = &mut self.slabs[block.slab];
        let count = &mut slab.ref_counts[block.slot as usize];
        *count -= 1;
        if *count & !PROGRAM_BIT != 0 {
            return;
        }
        *(if *count == PROGRAM_BIT {
            &mut self.program_bytes
        } else {
            &mut self.internal_bytes
        }) -= slab.stride;
        slab.free.push(block.slot);
        self.should_retry = true;
        match slab.class {
            Some(class) => {
                let first = &mut self.classes[class].first_with_room;
                *first = slab.index_in_class.min(*first);
            }
            None => self.retire(block.slab),
        }
    }

    #[cold]
    fn retire(&mut self, id: Id) {
        let Some(slab) = self.slabs.remove(id) else { return };
        self.retired.push((id, slab.length));
        if let Some(class) = slab.class.map(|class| &mut self.classes[class]) {
            class.slabs.remove(slab.index_in_class);
            class.first_with_room = 0;
            class
                .slabs
                .iter()
                .enumerate()
                .for_each(|(index_in_class, id)| self.slabs[*id].index_in_class = index_in_class);
        }
    }

    /// Counts a tick against each empty slab, and retires those that have had more than `ticks`.
    pub fn retire_idle(&mut self, ticks: u32) {
        for id in self.slabs.ids_where(Slab::is_empty) {
            self.slabs[id].idle_ticks += 1;
            if self.slabs[id].idle_ticks > ticks {
                self.retire(id);
            }
        }
    }

    /// The payload of a frame's block.
    #[inline(always)]
    pub fn frame_payload(block: Block, length: u64) -> Part {
        Part { block, offset: u64::from(block.slot) * FRAME_BLOCK_SIZE + PAYLOAD_OFFSET, length }
    }

    #[inline(always)]
    pub fn address(&self, part: Part) -> u64 {
        self.slabs[part.block.slab].address + part.offset
    }

    /// The part must be under 4 GiB.
    #[inline(always)]
    pub fn segment(&self, part: Part, device_index: usize) -> Segment {
        let slab = &self.slabs[part.block.slab];
        Segment {
            address: slab.address + part.offset,
            length: part.length as u32,
            local_key: slab.keys[device_index].local,
        }
    }
}

impl Part {
    /// `None` unless the range is inside.
    #[inline(always)]
    pub fn slice(self, offset: u64, length: u64) -> Option<Self> {
        let inside = offset <= self.length && length <= self.length - offset;
        inside.then(|| Self { offset: self.offset + offset, length, ..self })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_class_is_the_smallest_that_holds_a_length(seed: u64, bits in 1..62u32, near in 0..3u64) {
            for length in [seed >> (64 - bits), (1 << bits) + near - 1] {
                let class = class_of(length);
                prop_assert!(class < CLASS_COUNT && size_of_class(class) >= length);
                prop_assert!(class <= 1 || size_of_class(class - 1) < length);
            }
        }

        #[test]
        fn blocks_never_overlap_the_budget_holds_and_all_comes_back(
            steps in prop::collection::vec((any::<bool>(), 0..21u32, any::<usize>()), 0..300),
        ) {
            let (mut pool, mut held) = (Pool::new(4 << 20), Vec::<Part>::new());
            for (allocates, bits, pick) in steps {
                if !allocates && !held.is_empty() {
                    pool.release(held.swap_remove(pick % held.len()).block);
                    continue;
                }
                let (length, quota) = (1 << bits, [Quota::Program, Quota::Unlimited][pick % 2]);
                let mut part = pool.allocate(length, quota);
                if let Some(class) = pool.class_to_grow.take() {
                    pool.registered -= pool.retired.drain(..).map(|(_, length)| length).sum::<u64>();
                    pool.add(Slab::new(0, pool.slab_length(class), 0, Some(class)));
                    part = Some(pool.allocate(length, quota).unwrap());
                }
                if let Some(new) = part {
                    let is_disjoint = |old: &Part| old.offset + old.length <= new.offset || new.offset + length <= old.offset;
                    prop_assert!(held.iter().all(|old| old.block.slab != new.block.slab || is_disjoint(old)));
                    held.push(new);
                }
                prop_assert!(pool.registered <= pool.budget && pool.program_bytes <= pool.budget / 2);
            }
            held.into_iter().for_each(|part| pool.release(part.block));
            pool.retire_idle(0);
            prop_assert_eq!((pool.slabs.len(), pool.program_bytes, pool.internal_bytes), (0, 0, 0));
        }
    }
}
