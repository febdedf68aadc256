//! The fast path, for a small message when nothing is queued before it. Each function looks
//! everything up once. When it returns `None`, the general path (`send.rs`, `receive.rs`) takes
//! over.

use super::completions::read_once;
use super::matching::Filter;
use super::pool::{Part, Pool};
use super::queue_group::RECEIVE_BIT;
use super::send::{CONTROL_SLOTS, SIGNAL_INTERVAL};
use super::state::{FULL_POLL_INTERVAL, State};
use super::table::Id;
use super::wire_format::{HEADER_SIZE, Header, Kind};
use crate::abi::codes::{completed, opcode, send_flag, status};
use crate::abi::layout::{Segment, SendWorkRequest, WorkCompletion};
use crate::sync::gate::Guard;
use crate::verbs::raw::UNINIT_COMPLETIONS;

impl State {
    /// Sends a message inline, from the block that it was written in.
    #[inline(always)]
    pub fn try_send_fast(
        &mut self,
        (endpoint, peer): (Id, Id),
        (lease, length): (Id, u64),
        tag: u64,
        guard: &Guard,
    ) -> Option<()> {
        let endpoint =
            self.endpoints.get_mut(endpoint).filter(|endpoint| endpoint.closing.is_none())?;
        let id =
            endpoint.peers.get(if endpoint.is_tagged { peer } else { endpoint.only_peer })?.link?;
        let (link, part) = (&mut self.links[id], self.leases.find(lease)?);
        let slab = &self.pool.slabs[part.block.slab];
        let can_send = length <= part.length.min(link.peer_max_message_size)
            && length + HEADER_SIZE as u64 <= link.inline_size.into()
            && slab.has_headroom(part)
            && link.is_open
            && link.credits.can_send_message()
            && link.free_slots() > CONTROL_SLOTS
            && link.transfers_finished == link.transfers_queued
            && link.outgoing.is_empty();
        let poster = link.poster.as_ref().filter(|_| can_send)?;
        let address = slab.address + part.offset - HEADER_SIZE as u64;
        let local_key = slab.keys[link.device_index].local;
        let mut segments =
            [Segment { address, length: length as u32 + HEADER_SIZE as u32, local_key }];
        let header = link.credits.on_send(Kind::Eager, 0, tag, false);
        // SAFETY: the part has headroom, in a block that the lease holds.
        unsafe { (address as *mut [u8; HEADER_SIZE]).write(header.to_bytes()) };
        let sequence = link.posted + 1;
        let is_signaled = sequence - link.signaled >= SIGNAL_INTERVAL;
        let flags = send_flag::INLINE | if is_signaled { send_flag::SIGNALED } else { 0 };
        let request = SendWorkRequest::new(&mut segments, opcode::SEND, flags, sequence);
        // SAFETY: the one segment lies in that block.
        let outcome = unsafe { poster.send(&mut [request], guard) };

        (link.posted, link.is_stalled, link.has_sent_lately) = (sequence, false, true);
        if is_signaled {
            link.signaled = sequence;
        }
        endpoint.counters.messages_sent += 1;
        endpoint.counters.bytes_sent += length;
        self.leases.end(lease);
        self.pool.release(part.block);
        self.check_posted(id, outcome, 1);
        self.replenish_credits(id, true, guard);
        Some(())
    }

    /// Polls for an endpoint that has one link and nothing queued. Returns a lease if the first
    /// completion is an eager message that matches the filter, and 0 if there is no completion.
    #[inline(always)]
    pub fn try_receive_fast(&mut self, id: Id, filter: Filter, guard: &Guard) -> Option<Id> {
        let endpoint = self.endpoints.get(id)?;
        let [link_id] = endpoint.links[..] else { return None };
        let link = &self.links[link_id];
        let polls = self.polls.wrapping_add(1);
        let is_eligible = endpoint.closing.is_none()
            && !endpoint.matcher.has_messages()
            && !endpoint.matcher.has_receives()
            && link.is_open
            && !(link.is_closing || link.peer_is_closing)
            && filter.matches_peer(link.peer)
            && polls % FULL_POLL_INTERVAL != 0
            && !self.has_pending_work();
        let (queue_group, mut buffer) = (link.queue_group, UNINIT_COMPLETIONS);
        let polled = self
            .queue_groups
            .get(queue_group)
            .filter(|_| is_eligible)?
            .poller
            .poll(&mut buffer, guard);
        self.polls = polls;
        let completions =
            polled.inspect_err(|error| self.end_queue_group(queue_group, error)).ok()?;
        let Some(first) = completions.first() else { return Some(0) };
        let lease = self.lease_eager_message(link_id, first, filter);
        for completion in &completions[usize::from(lease.is_some())..] {
            self.on_completion(queue_group, completion, guard);
        }
        if self.has_pending_work() {
            self.run_scheduled(guard);
        }
        lease
    }

    #[inline(always)]
    fn lease_eager_message(
        &mut self,
        id: Id,
        completion: &WorkCompletion,
        filter: Filter,
    ) -> Option<Id> {
        let link = &mut self.links[id];
        let queue_group = &mut self.queue_groups[link.queue_group];
        let is_ours = completion.status == status::SUCCESS
            && completion.opcode == completed::RECEIVE
            && completion.id & RECEIVE_BIT != 0
            && completion.queue_pair == link.queue_pair_number
            && self.leases.has_room();
        let part =
            Pool::frame_payload(queue_group.posted_block(completion.id).filter(|_| is_ours)?, 0);
        let start = self.pool.address(part) - HEADER_SIZE as u64;
        // SAFETY: a frame's block has a header before its payload, and the queue group holds it.
        let bytes = unsafe { read_once(start as *const u8) };
        let header = Header::parse(bytes, completion.length as usize).ok()?;
        if header.kind != Kind::Eager || header.flags != 0 || !filter.matches_tag(header.tag) {
            return None;
        }
        link.credits.on_receive(&header).ok()?;
        let part = Part { length: u64::from(completion.length) - HEADER_SIZE as u64, ..part };
        queue_group.take_block(completion.id);
        queue_group.reserved -= 1 + u32::from(header.surrendered);
        link.has_received_lately = true;
        let counters = &mut self.endpoints[link.endpoint].counters;
        counters.messages_received += 1;
        counters.bytes_received += part.length;
        let peer = link.peer;
        if link.has_work_after(&header) {
            self.schedule(id);
        }
        Some(self.lease_received(part, header.tag, peer))
    }
}
