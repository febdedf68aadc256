//! The short way for a small message with nothing in its way. Each step looks everything up once,
//! and what it declines it leaves untouched for the general path.

use super::completions::read;
use super::matching::Filter;
use super::pool::{Part, Pool};
use super::queue_group::RECEIVE;
use super::send::{CONTROL_SLOTS, SIGNAL_EVERY};
use super::state::{CALLS_PER_ROUND, State};
use super::table::Id;
use super::wire_format::{HEADER, Header, Kind};
use crate::abi::codes::{completed, opcode, send_flag, status};
use crate::abi::layout::{Segment, SendWorkRequest, WorkCompletion};
use crate::sync::gate::Guard;
use crate::verbs::raw::NO_COMPLETIONS;

impl State {
    /// Sends a message inline, from the block that it was written in.
    #[inline(always)]
    pub fn send_express(
        &mut self,
        (mailbox, peer): (Id, Id),
        (lease, length): (Id, u64),
        tag: u64,
        guard: &Guard,
    ) -> Option<()> {
        let mailbox =
            self.mailboxes.get_mut(mailbox).filter(|mailbox| mailbox.closing.is_none())?;
        let id =
            mailbox.peers.get(if mailbox.is_tagged { peer } else { mailbox.only_peer })?.link?;
        let (link, part) = (&mut self.links[id], self.leases.find(lease)?);
        let slab = &self.pool.slabs[part.block.slab];
        let is_clear = length <= part.length.min(link.peers_longest)
            && length + HEADER as u64 <= link.inline_size.into()
            && slab.has_headroom(part)
            && link.is_open
            && link.credits.allow_message()
            && link.free_slots() > CONTROL_SLOTS
            && link.finished == link.ordered
            && link.outgoing.is_empty();
        let poster = link.poster.as_ref().filter(|_| is_clear)?;
        let address = slab.address + part.offset - HEADER as u64;
        let local_key = slab.keys[link.lane].local;
        let mut segments = [Segment { address, length: length as u32 + HEADER as u32, local_key }];
        let header = link.credits.depart(Kind::Small, 0, tag, false);
        // SAFETY: the part has headroom, in a block that the lease holds.
        unsafe { (address as *mut [u8; HEADER]).write(header.to_bytes()) };
        let sequence = link.posted + 1;
        let is_signaled = sequence - link.signaled >= SIGNAL_EVERY;
        let flags = send_flag::INLINE | if is_signaled { send_flag::SIGNALED } else { 0 };
        let request = SendWorkRequest::over(&mut segments, opcode::SEND, flags, sequence);
        // SAFETY: the one segment lies in that block.
        let outcome = unsafe { poster.send(&mut [request], guard) };

        (link.posted, link.is_stalled, link.has_sent_lately) = (sequence, false, true);
        if is_signaled {
            link.signaled = sequence;
        }
        mailbox.counters.messages_sent += 1;
        mailbox.counters.bytes_sent += length;
        self.leases.end(lease);
        self.pool.release(part.block);
        self.check_posted(id, outcome, 1);
        self.restock(id, true, guard);
        Some(())
    }

    /// Polls for an empty mailbox that has one link. Returns a lease if the first completion is a
    /// small message that the filter wants, and 0 if all is quiet. With `None` there is more to do.
    #[inline(always)]
    pub fn receive_express(&mut self, id: Id, filter: Filter, guard: &Guard) -> Option<Id> {
        let mailbox = self.mailboxes.get(id)?;
        let [link_id] = mailbox.links[..] else { return None };
        let link = &self.links[link_id];
        let polls = self.polls.wrapping_add(1);
        let is_plain = mailbox.closing.is_none()
            && mailbox.arrivals.is_empty()
            && mailbox.waiters.is_empty()
            && link.is_open
            && !(link.is_closing || link.peer_is_closing)
            && filter.allows(link.peer)
            && polls % CALLS_PER_ROUND != 0
            && !self.has_errands();
        let (bay, mut room) = (link.bay, NO_COMPLETIONS);
        let polled = self.bays.get(bay).filter(|_| is_plain)?.poller.poll(&mut room, guard);
        self.polls = polls;
        let completions = polled.inspect_err(|error| self.end_bay(bay, error)).ok()?;
        let Some(first) = completions.first() else { return Some(0) };
        let lease = self.take_express(link_id, first, filter);
        for completion in &completions[usize::from(lease.is_some())..] {
            self.complete(bay, completion, guard);
        }
        if self.has_errands() {
            self.run(guard);
        }
        lease
    }

    #[inline(always)]
    fn take_express(&mut self, id: Id, completion: &WorkCompletion, filter: Filter) -> Option<Id> {
        let link = &mut self.links[id];
        let bay = &mut self.bays[link.bay];
        let is_ours = completion.status == status::SUCCESS
            && completion.opcode == completed::RECEIVE
            && completion.id & RECEIVE != 0
            && completion.queue_pair == link.number
            && self.leases.has_room();
        let part = Pool::frame(bay.posted(completion.id).filter(|_| is_ours)?, 0);
        let start = self.pool.address(part) - HEADER as u64;
        // SAFETY: a frame's block has a header before its payload, and the bay holds it.
        let bytes = unsafe { read(start as *const u8) };
        let header = Header::parse(bytes, completion.length as usize).ok()?;
        if header.kind != Kind::Small || header.flags != 0 || !filter.wants(header.tag) {
            return None;
        }
        link.credits.arrive(&header).ok()?;
        let part = Part { length: u64::from(completion.length) - HEADER as u64, ..part };
        let lease = self.leases.open(part, header.tag, link.peer);
        bay.filled(completion.id);
        bay.promised -= 1 + u32::from(header.surrendered);
        link.has_been_heard = true;
        let counters = &mut self.mailboxes[link.mailbox].counters;
        counters.messages_received += 1;
        counters.bytes_received += part.length;
        if link.has_work_after(&header) {
            self.schedule(id);
        }
        Some(lease)
    }
}
