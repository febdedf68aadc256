//! The short way for the commonest requests: a small send or write from one segment, with nothing
//! in its way. Whatever it does not finish it leaves untouched for [`Link::perform`].

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::link::Link;
use super::raw_request::RawRequest;
use crate::abi::codes::{access, opcode, send_flag};
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::memory::prefetch;
use crate::provider::Chain;
use crate::provider::embedded::memory::payload::Span;
use crate::provider::embedded::memory::regions::LocalMemory;
use crate::provider::embedded::shm::key_table::FAULT_FREE;
use crate::provider::embedded::shm::receive_ring::message_flag::{
    EAGER, FOLLOWERS_SHIFT, IMMEDIATE, WRITE,
};
use crate::provider::embedded::shm::receive_ring::{ACTIVE_NO_KEY, MAX_EAGER};
use crate::sync::gate::Guard;

/// The most messages that become visible together.
const MAX_BATCH: usize = 16;
const MAX_WRITE: usize = 4096;

/// What it takes to carry a request's payload in a message.
#[derive(Clone, Copy)]
pub struct SmallSend {
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    /// `None` unless the request has exactly one.
    pub segment: Option<Segment>,
}

impl Link {
    /// Finishes as many of the chain's first requests as it can in one step, and returns how many.
    #[inline(always)]
    pub fn express(
        &mut self,
        chain: Chain<'_, SendWorkRequest>,
        memory: &LocalMemory,
        guard: &Guard,
    ) -> usize {
        let Some(first) = RawRequest::all(chain).next() else { return 0 };
        if first.opcode() == opcode::WRITE {
            let written = self.write(first, memory, guard).is_some();
            self.leave();
            written.into()
        } else if first.opcode() == opcode::WRITE_WITH_IMMEDIATE {
            let written = self.write_and_tell(first, memory, guard).is_some();
            self.leave();
            written.into()
        } else if chain.length == 1 {
            self.carry_run(std::iter::once(first.send()), memory, guard)
        } else {
            self.carry_list(
                RawRequest::all(chain).map(RawRequest::send),
                chain.length,
                memory,
                guard,
            )
        }
    }

    #[inline(always)]
    fn write(
        &mut self,
        request: RawRequest<'_>,
        memory: &LocalMemory,
        guard: &Guard,
    ) -> Option<()> {
        let source = span_within(request.only_segment()?, MAX_WRITE, memory, guard)?;
        let (address, local_key) = (request.remote_address(), request.remote_key());
        self.visit(local_key.max(ACTIVE_NO_KEY));
        let remote = Segment { address, length: source.length() as u32, local_key };
        let (grant, offset) = self.grant(remote, access::REMOTE_WRITE | FAULT_FREE)?;
        let target =
            self.peer.region(local_key, grant.file_serial, guard)?.part(offset, source.length())?;
        let is_denied = self.ring.flags().denied.load(Relaxed) & access::REMOTE_WRITE != 0;
        if self.must_land.is_some() || self.ring.is_down() || is_denied {
            return None;
        }
        target.copy_in_order_from(source);
        self.next_target = target.ends();
        self.keep_sending_directly();
        Some(())
    }

    #[inline(never)]
    fn write_and_tell(
        &mut self,
        request: RawRequest<'_>,
        memory: &LocalMemory,
        guard: &Guard,
    ) -> Option<()> {
        // Looking at a shelf claims a receive, which must then be used.
        (self.ring.srq_ring().is_none() && self.await_receive().is_ok()).then_some(())?;
        let (send, message) = (request.send(), self.ring.message(self.delivered).0);
        prefetch::for_writing(message);
        self.write(request, memory, guard)?;
        self.deliver(send.immediate, send.flags, send.segment?.length as usize, IMMEDIATE | WRITE);
        // Such writes usually fill a ring, so the next follows this one.
        let next = self.ring.message(self.delivered).0;
        self.next_target = [self.next_target[1] + 1, std::ptr::from_ref(next).addr()];
        Some(())
    }

    /// Sends as many of the first of `count` parcels as it can in one step, and returns how many.
    #[inline(never)]
    pub fn carry_list(
        &mut self,
        small_sends: impl Iterator<Item = SmallSend>,
        count: usize,
        memory: &LocalMemory,
        guard: &Guard,
    ) -> usize {
        if self.ring.srq_ring().is_some() {
            return self.carry_run(small_sends.take(MAX_BATCH), memory, guard);
        }
        if self.await_receive().is_err() {
            return 0;
        }
        // Asking for all the slots at once overlaps their cache misses.
        let count = count.min(MAX_BATCH).min(self.posted.wrapping_sub(self.delivered) as usize);
        for ahead in 1..count as u32 {
            prefetch::for_writing(self.ring.message(self.delivered.wrapping_add(ahead)).0);
        }
        self.carry_run(small_sends.take(count), memory, guard)
    }

    /// The first message is stamped last, so that the receiver leaves the others' cache lines alone
    /// until they are all written, and then fetches them together.
    #[inline(always)]
    fn carry_run(
        &mut self,
        small_sends: impl Iterator<Item = SmallSend>,
        memory: &LocalMemory,
        guard: &Guard,
    ) -> usize {
        self.visit(ACTIVE_NO_KEY);
        let open = self.direct_sends == 0 && !self.ring.is_down();
        let (first, mut flags, mut first_outcome) = (self.delivered, 0, 0);
        for send in small_sends.take_while(|_| open) {
            let Some(outcome) = self.carry(send, memory, guard) else { break };
            let message = self.ring.message(self.delivered).0;
            if self.delivered == first {
                first_outcome = outcome;
            } else {
                message.outcome.store(outcome, Relaxed);
                message.stamp.store(self.delivered.wrapping_add(1), Release);
            }
            self.delivered = self.delivered.wrapping_add(1);
            flags |= send.flags;
        }
        let count = self.delivered.wrapping_sub(first);
        if count > 0 {
            self.announce(
                first,
                first_outcome | (count - 1) << FOLLOWERS_SHIFT,
                flags & send_flag::SOLICITED != 0,
            );
            self.must_land = Some(self.delivered);
            self.ring
                .srq_ring()
                .inspect(|srq_ring| self.ring.receives.prefetch(srq_ring.next_slot()));
        }
        self.leave();
        count as usize
    }

    /// Fills the next message, but for its outcome and stamp. Returns the outcome.
    #[inline(always)]
    fn carry(&mut self, send: SmallSend, memory: &LocalMemory, guard: &Guard) -> Option<u32> {
        let outcome = match send.opcode {
            opcode::SEND => EAGER,
            opcode::SEND_WITH_IMMEDIATE => EAGER | IMMEDIATE,
            _ => return None,
        };
        let source = span_within(send.segment?, MAX_EAGER, memory, guard)?;
        self.await_receive().ok()?;
        self.grant(
            self.ring.receives.first_segment(self.receive_number(), source.length())?,
            access::LOCAL_WRITE | FAULT_FREE,
        )?;
        let (message, room) = self.ring.message(self.delivered);
        room.copy_from(source);
        message.length.store(source.length() as u32, Relaxed);
        message.immediate.store(send.immediate, Relaxed);
        let (next, its_room) = self.ring.message(self.delivered.wrapping_add(1));
        self.next_target =
            [std::ptr::from_ref(next).addr(), its_room.split(source.length()).0.ends()[1]];
        Some(outcome | self.slot_bits)
    }
}

#[inline(always)]
fn span_within<'a>(
    segment: Segment,
    longest: usize,
    memory: &LocalMemory,
    guard: &'a Guard,
) -> Option<Span<'a>> {
    (segment.length as usize <= longest).then(|| memory.span(segment, 0, guard))?
}
