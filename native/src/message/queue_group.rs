//! A bay: the receive queue and the completion queue that some links of one device share.
//!
//! Posted receives cannot be taken back, and a completion queue must hold all that can complete. So
//! a group has as many bays of one size as it needs, and one that empties is given back whole.

use super::credits::{BASE, CONTROL};
use super::link::SEND_DEPTH;
use super::pool::{Block, Claim, Pool};
use super::table::Id;
use super::wire_format::HEADER;
use crate::abi::layout::Segment;
use crate::error::Result;
use crate::sync::gate::Guard;
use crate::verbs::raw::{BATCH, Poller, Poster};

pub const MOST_LINKS: u32 = 64;
/// What a link is promised from the start.
pub const FIRST_RECEIVES: u32 = BASE + CONTROL;
/// Receives that go to whichever links are busy.
const SURPLUS: u32 = 128;
pub const DEPTH: u32 = MOST_LINKS * (FIRST_RECEIVES + BASE) + SURPLUS;
pub const COMPLETIONS: u32 = DEPTH + MOST_LINKS * SEND_DEPTH as u32;

/// Marks the id of a receive. The rest is its place in `blocks`.
pub const RECEIVE: u64 = 1 << 63;

pub struct Bay {
    pub lane: usize,
    pub poller: Poller,
    receives: Poster,
    /// Those that are posted. There are never fewer than are `promised`, so no sender meets RNR.
    blocks: slab::Slab<Block>,
    pub promised: u32,
    /// Queue pair numbers and their links, in order.
    members: Vec<(u32, Id)>,
}

impl Bay {
    pub fn new(lane: usize, poller: Poller, receives: Poster) -> Self {
        Self { lane, poller, receives, blocks: slab::Slab::new(), promised: 0, members: Vec::new() }
    }

    pub fn links(&self) -> impl ExactSizeIterator<Item = Id> {
        self.members.iter().map(|(_, link)| *link)
    }

    pub fn admit(&mut self, number: u32, link: Id) {
        self.members
            .insert(self.members.partition_point(|member| member.0 < number), (number, link));
    }

    pub fn dismiss(&mut self, link: Id) {
        self.members.retain(|member| member.1 != link);
    }

    #[inline(always)]
    pub fn link_of(&self, number: u32) -> Option<Id> {
        self.members
            .binary_search_by_key(&number, |member| member.0)
            .ok()
            .map(|at| self.members[at].1)
    }

    /// How many more receives may be promised beyond the links' own shares.
    pub fn surplus(&self) -> u32 {
        (self.members.len() as u32 * FIRST_RECEIVES + SURPLUS).saturating_sub(self.promised)
    }

    /// Promises up to `count` more receives, and returns how many the pool allowed.
    pub fn promise(
        &mut self,
        count: u32,
        claim: Claim,
        pool: &mut Pool,
        guard: &Guard,
    ) -> Result<u32> {
        loop {
            let lacking = ((self.promised + count) as usize).saturating_sub(self.blocks.len());
            let (mut batch, mut taken) = ([(0, Segment::default()); BATCH], 0);
            while taken < lacking.min(BATCH) {
                let Some(part) = pool.take(0, claim) else { break };
                batch[taken] = self.list(part.block, pool);
                taken += 1;
            }
            if self.post(&batch[..taken], pool, guard)? < BATCH {
                break;
            }
        }
        let promised = count.min((self.blocks.len() as u32).saturating_sub(self.promised));
        self.promised += promised;
        Ok(promised)
    }

    /// Posts a block again, in place of the receive that it was.
    pub fn repost(&mut self, block: Block, pool: &mut Pool, guard: &Guard) -> Result<()> {
        let receive = self.list(block, pool);
        self.post(&[receive], pool, guard).map(drop)
    }

    #[inline(always)]
    fn list(&mut self, block: Block, pool: &Pool) -> (u64, Segment) {
        let payload = pool.segment(Pool::frame(block, super::wire_format::MOST_SMALL), self.lane);
        let (address, length) = (payload.address - HEADER as u64, payload.length + HEADER as u32);
        (RECEIVE | self.blocks.insert(block) as u64, Segment { address, length, ..payload })
    }

    fn post(
        &mut self,
        receives: &[(u64, Segment)],
        pool: &mut Pool,
        guard: &Guard,
    ) -> Result<usize> {
        let outcome = self.receives.receive(receives, guard);
        let refused = &receives[*outcome.as_ref().unwrap_or(&0)..];
        refused.iter().filter_map(|(id, _)| self.filled(*id)).for_each(|block| pool.release(block));
        outcome
    }

    #[inline(always)]
    pub fn posted(&self, id: u64) -> Option<Block> {
        self.blocks.get((id ^ RECEIVE) as usize).copied()
    }

    /// The block of a receive that has completed.
    #[inline(always)]
    pub fn filled(&mut self, id: u64) -> Option<Block> {
        self.blocks.try_remove((id ^ RECEIVE) as usize)
    }

    /// Every posted block. With no link left, nothing can fill them.
    pub fn abandon(&mut self) -> impl Iterator<Item = Block> {
        self.blocks.drain()
    }
}
