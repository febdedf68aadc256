//! The accounts of a group's registered memory: slabs, cut into counted blocks of one size class.
//! `store` makes and unmakes the slabs.

use super::table::{Id, Table};
use super::wire_format::MOST_SMALL;
use crate::abi::layout::Segment;
use crate::error::Error;

/// A block of the smallest class holds a frame. Its payload starts on a cache line, after the header.
pub const PAYLOAD_AT: u64 = 64;
pub const FRAME_BLOCK: u64 = PAYLOAD_AT + MOST_SMALL;
pub const FRAMES: usize = 0;
/// Classes double up to 1 MiB. From there, four share each doubling.
const LAST_DOUBLING: usize = 9;
const CLASSES: usize = LAST_DOUBLING + 4 * 44;

/// Marks the count of a block that the program asked for.
const PROGRAMS: u32 = 1 << 31;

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

/// What a block is for decides how much of the budget it may take. What is left over is what lets a
/// group that sends at full rate still receive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// Up to a half.
    Program,
    /// A connection's first receives: up to a quarter.
    Connection,
    /// What arrives ahead of the program's asking: up to an eighth.
    Ahead,
    Needed,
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
    /// A mapped file, which our own code must not touch.
    pub may_fault: bool,
    /// By lane.
    pub keys: Vec<Keys>,
    /// `None` for a slab that is one buffer of the program's, and goes with it.
    pub class: Option<usize>,
    stride: u64,
    counts: Box<[u32]>,
    free: Vec<u32>,
    /// Its place among its class's slabs.
    rank: usize,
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
    pub programs: u64,
    others: u64,
    pub slabs: Table<Slab>,
    classes: Vec<Class>,
    /// The class that ran out, if a new slab could help.
    pub wanted: Option<usize>,
    /// Why the last slab could not be made. No other is tried while this stands.
    pub trouble: Option<Error>,
    /// Whether that try was made for a call of the program's.
    is_trouble_asked_for: bool,
    /// Slabs that are off the books, and still to be unmade.
    pub retired: Vec<(Id, u64)>,
    /// Whether a block has come free since this was cleared.
    pub has_news: bool,
}

pub fn class_of(length: u64) -> usize {
    if length <= MOST_SMALL {
        return FRAMES;
    }
    match (length - 1).ilog2() as usize {
        power @ ..20 => power - 10,
        power => LAST_DOUBLING + 1 + 4 * (power - 20) + ((length - 1) >> (power - 2)) as usize % 4,
    }
}

fn size_of_class(class: usize) -> u64 {
    match class.checked_sub(LAST_DOUBLING + 1) {
        None if class == FRAMES => FRAME_BLOCK,
        None => MOST_SMALL << class,
        Some(step) => (5 + step as u64 % 4) << (18 + step / 4),
    }
}

impl Slab {
    pub fn new(address: u64, length: u64, rights: u32, class: Option<usize>) -> Self {
        let stride = class.map_or(length, size_of_class);
        let blocks = (length / stride) as u32;
        let (counts, free) = (vec![0; blocks as usize].into(), (0..blocks).rev().collect());
        let keys = Vec::new();
        Self {
            address,
            length,
            rights,
            may_fault: false,
            keys,
            class,
            stride,
            counts,
            free,
            rank: 0,
            idle_ticks: 0,
        }
    }

    /// Whether the one holder of a part may write a header in front of it.
    #[inline(always)]
    pub fn has_headroom(&self, part: Part) -> bool {
        self.class == Some(FRAMES)
            && self.counts[part.block.slot as usize] & !PROGRAMS == 1
            && part.offset == Pool::frame(part.block, 0).offset
    }

    fn is_empty(&self) -> bool {
        self.free.len() == self.counts.len()
    }
}

impl Pool {
    pub fn new(budget: u64) -> Self {
        Self {
            budget,
            registered: 0,
            programs: 0,
            others: 0,
            slabs: Table::default(),
            classes: vec![Class::default(); CLASSES],
            wanted: None,
            trouble: None,
            is_trouble_asked_for: false,
            retired: Vec::new(),
            has_news: false,
        }
    }

    pub fn slab_length(&self, class: usize) -> u64 {
        let usual = 1 << (self.budget / 64).clamp(64 << 10, 512 << 10).ilog2();
        size_of_class(class).max(usual)
    }

    /// Whether a block for this length is within the program's share at all.
    pub fn could_lease(&self, length: u64) -> bool {
        length <= self.budget / 2 && size_of_class(class_of(length)) <= self.budget / 2
    }

    #[inline(always)]
    pub fn allows(&self, size: u64, claim: Claim) -> bool {
        match claim {
            Claim::Program => self.programs + size <= self.budget / 2,
            Claim::Connection => self.others + size <= self.budget / 4,
            Claim::Ahead => self.others + size <= self.budget / 8,
            Claim::Needed => true,
        }
    }

    #[inline(always)]
    pub fn take(&mut self, length: u64, claim: Claim) -> Option<Part> {
        let index = class_of(length);
        if !self.allows(size_of_class(index), claim) {
            return None;
        }
        let class = &mut self.classes[index];
        while let Some(&slab) = class.slabs.get(class.first_with_room) {
            if !self.slabs[slab].free.is_empty() {
                return self.take_from(slab, length, claim);
            }
            class.first_with_room += 1;
        }
        self.want(index);
        None
    }

    #[inline(always)]
    pub fn take_from(&mut self, id: Id, length: u64, claim: Claim) -> Option<Part> {
        let slab = &mut self.slabs[id];
        let (slot, is_programs) = (slab.free.pop()?, claim == Claim::Program);
        slab.counts[slot as usize] = if is_programs { PROGRAMS + 1 } else { 1 };
        slab.idle_ticks = 0;
        *(if is_programs { &mut self.programs } else { &mut self.others }) += slab.stride;
        let lead = if slab.class == Some(FRAMES) { PAYLOAD_AT } else { 0 };
        Some(Part {
            block: Block { slab: id, slot },
            offset: u64::from(slot) * slab.stride + lead,
            length,
        })
    }

    #[cold]
    fn want(&mut self, class: usize) {
        if self.trouble.is_none() && self.make_room(self.slab_length(class)) {
            self.wanted = Some(class);
        }
    }

    /// Fails with why a block of this length cannot be had. Trouble that the program did not ask about
    /// may be over by now, so that is tried again first.
    #[cold]
    pub fn report_trouble(&mut self, length: u64) -> Result<(), Error> {
        let Some(trouble) = self.trouble.take() else { return Ok(()) };
        if std::mem::take(&mut self.is_trouble_asked_for) {
            return Err(trouble);
        }
        self.want(class_of(length));
        self.is_trouble_asked_for = self.wanted.is_some();
        Ok(())
    }

    /// Retires empty slabs until one of this length would fit the budget, if that is enough.
    pub fn make_room(&mut self, length: u64) -> bool {
        let leaving: u64 = self.retired.iter().map(|(_, length)| length).sum();
        let mut excess = (self.registered - leaving + length).saturating_sub(self.budget);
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
        slab.rank = class.map_or(0, |class| self.classes[class].slabs.len());
        self.registered += slab.length;
        self.is_trouble_asked_for = false;
        self.has_news = true;
        let id = self.slabs.insert(slab);
        class.inspect(|class| self.classes[*class].slabs.push(id));
        id
    }

    pub fn has_block_of(&self, class: usize) -> bool {
        self.classes[class].slabs.iter().any(|id| !self.slabs[*id].free.is_empty())
    }

    #[inline(always)]
    pub fn hold(&mut self, block: Block) {
        self.slabs[block.slab].counts[block.slot as usize] += 1;
    }

    #[inline(always)]
    pub fn release(&mut self, block: Block) {
        let slab = &mut self.slabs[block.slab];
        let count = &mut slab.counts[block.slot as usize];
        *count -= 1;
        if *count & !PROGRAMS != 0 {
            return;
        }
        *(if *count == PROGRAMS { &mut self.programs } else { &mut self.others }) -= slab.stride;
        slab.free.push(block.slot);
        self.has_news = true;
        match slab.class {
            Some(class) => {
                let first = &mut self.classes[class].first_with_room;
                *first = slab.rank.min(*first);
            }
            None => self.retire(block.slab),
        }
    }

    #[cold]
    fn retire(&mut self, id: Id) {
        let Some(slab) = self.slabs.remove(id) else { return };
        self.retired.push((id, slab.length));
        if let Some(class) = slab.class.map(|class| &mut self.classes[class]) {
            class.slabs.remove(slab.rank);
            class.first_with_room = 0;
            class.slabs.iter().enumerate().for_each(|(rank, id)| self.slabs[*id].rank = rank);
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
    pub fn frame(block: Block, length: u64) -> Part {
        Part { block, offset: u64::from(block.slot) * FRAME_BLOCK + PAYLOAD_AT, length }
    }

    #[inline(always)]
    pub fn address(&self, part: Part) -> u64 {
        self.slabs[part.block.slab].address + part.offset
    }

    /// The part must be under 4 GiB.
    #[inline(always)]
    pub fn segment(&self, part: Part, lane: usize) -> Segment {
        let slab = &self.slabs[part.block.slab];
        Segment {
            address: slab.address + part.offset,
            length: part.length as u32,
            local_key: slab.keys[lane].local,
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
                prop_assert!(class < CLASSES && size_of_class(class) >= length);
                prop_assert!(class <= 1 || size_of_class(class - 1) < length);
            }
        }

        #[test]
        fn blocks_never_overlap_the_budget_holds_and_all_comes_back(
            steps in prop::collection::vec((any::<bool>(), 0..21u32, any::<usize>()), 0..300),
        ) {
            let (mut pool, mut held) = (Pool::new(4 << 20), Vec::<Part>::new());
            for (takes, bits, pick) in steps {
                if !takes && !held.is_empty() {
                    pool.release(held.swap_remove(pick % held.len()).block);
                    continue;
                }
                let (length, claim) = (1 << bits, [Claim::Program, Claim::Needed][pick % 2]);
                let mut part = pool.take(length, claim);
                if let Some(class) = pool.wanted.take() {
                    pool.registered -= pool.retired.drain(..).map(|(_, length)| length).sum::<u64>();
                    pool.add(Slab::new(0, pool.slab_length(class), 0, Some(class)));
                    part = Some(pool.take(length, claim).unwrap());
                }
                if let Some(new) = part {
                    let apart = |old: &Part| old.offset + old.length <= new.offset || new.offset + length <= old.offset;
                    prop_assert!(held.iter().all(|old| old.block.slab != new.block.slab || apart(old)));
                    held.push(new);
                }
                prop_assert!(pool.registered <= pool.budget && pool.programs <= pool.budget / 2);
            }
            held.into_iter().for_each(|part| pool.release(part.block));
            pool.retire_idle(0);
            prop_assert_eq!((pool.slabs.len(), pool.programs, pool.others), (0, 0, 0));
        }
    }
}
