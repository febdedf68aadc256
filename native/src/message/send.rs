//! Sending: messages, the credits that we grant, and control frames.

use super::credits::BASE_CREDITS;
use super::endpoint::removed_peer;
use super::link::{InFlightRequest, Link, OnComplete, Outgoing, SEND_DEPTH, peer_closed};
use super::pool::{FRAME_BLOCK_SIZE, PAYLOAD_OFFSET, Part, Pool, Purpose};
use super::state::{State, Token};
use super::table::Id;
use super::wire_format::{
    HEADER_SIZE, Header, Kind, MAX_ACKS, MAX_CONTROL_FRAME, MAX_EAGER, Rts, flag,
};
use crate::abi::codes::{access, opcode, send_flag, send_mode};
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::error::{Bytes, Error, Result, fail};
use crate::sync::gate::Guard;

/// At least one request in this many is signaled, so that the send queue's slots are freed.
pub const SIGNAL_INTERVAL: u64 = 16;
/// Slots of the send queue that messages leave free for control frames.
pub const CONTROL_SLOTS: u64 = 2;
/// A connected endpoint's send waits while the peer has this much of its large messages to read.
const MAX_RENDEZVOUS_BYTES: u64 = 8 << 20;
/// While the backlog is nearly full, credits are granted in batches of this many, not one by one.
const MIN_GRANT: u32 = 8;

impl State {
    /// Returns whether the message was posted, which ends its lease. An asynchronous send ends the
    /// lease even if the message is only queued.
    #[inline(never)]
    pub fn send(
        &mut self,
        (endpoint, peer): (Id, Id),
        (lease, length): (Id, u64),
        tag: u64,
        (mode, token): (u32, Token),
        guard: &Guard,
    ) -> Result<bool> {
        let part = self.range(lease, 0, length)?;
        if part.length > MAX_EAGER {
            self.check_readable(part)?;
        }
        let mut id = self.link_to(endpoint, peer, mode)?;
        if !self.can_send_now(id, part, mode)? {
            self.progress(endpoint, guard);
            id = self.link_to(endpoint, peer, mode)?;
            if !self.can_send_now(id, part, mode)? {
                self.queue_send(
                    id,
                    lease,
                    Outgoing {
                        part,
                        tag,
                        token,
                        is_blocking: mode != send_mode::ASYNC,
                        after_transfers: 0,
                    },
                );
                return Ok(false);
            }
        }
        self.leases.end(lease);
        self.post_message(id, part, tag, if mode == send_mode::ASYNC { token } else { 0 }, guard);
        self.replenish_credits(id, true, guard);
        Ok(true)
    }

    /// The link that carries messages to a peer. A tagged endpoint connects on first use.
    #[inline(always)]
    fn link_to(&mut self, id: Id, peer_id: Id, mode: u32) -> Result<Id> {
        let endpoint = self.live_endpoint(id, "send")?;
        let peer_id = if endpoint.is_tagged { peer_id } else { endpoint.only_peer };
        let peer = endpoint.peers.get_mut(peer_id).ok_or_else(removed_peer)?;
        match (peer.link, &peer.end_cause) {
            (Some(link), _) => Ok(link),
            (None, Some(end)) if !endpoint.is_tagged || peer.is_removed => Err(end.clone()),
            (None, _) => {
                peer.unreported_error
                    .take()
                    .filter(|_| mode == send_mode::TRY)
                    .map_or(Ok(()), Err)?;
                Ok(self.request_connect(id, peer_id))
            }
        }
    }

    #[inline(always)]
    fn can_send_now(&self, id: Id, part: Part, mode: u32) -> Result<bool> {
        let link = &self.links[id];
        if link.is_open && part.length > link.peer_max_message_size {
            return Err(self.too_long(id, part));
        }
        Ok(link.outgoing.is_empty()
            && self.has_room_for(link, part, link.transfers_queued, mode != send_mode::ASYNC))
    }

    #[inline(always)]
    fn has_room_for(
        &self,
        link: &Link,
        part: Part,
        after_transfers: u64,
        is_blocking: bool,
    ) -> bool {
        // Tags let a receiver take large messages in any order, so there only the pool holds a sender back.
        let waits_for_reader = || {
            is_blocking
                && link.rendezvous_bytes >= MAX_RENDEZVOUS_BYTES
                && !self.endpoints[link.endpoint].is_tagged
        };
        link.is_open
            && link.credits.can_send_message()
            && link.free_slots() > CONTROL_SLOTS
            && link.transfers_started >= after_transfers
            && (part.length <= MAX_EAGER || !waits_for_reader())
    }

    fn check_readable(&self, part: Part) -> Result<()> {
        if self.pool.slabs[part.block.slab].rights & access::REMOTE_READ != 0 {
            return Ok(());
        }
        Err(fail!(
            ARGUMENT,
            "Cannot send {} from a shared buffer that lacks REMOTE_READ: the peer reads a large message from \
             where it lies. Allocate the buffer with that right.",
            Bytes(part.length)
        ))
    }

    #[cold]
    fn too_long(&self, id: Id, part: Part) -> Error {
        fail!(
            ARGUMENT,
            "Cannot send {} to {}: it takes messages of up to {}. Send it in pieces, or raise that side's \
             EndpointOptions.maxMessageSize and memoryBudget.",
            Bytes(part.length),
            self.remote_of(id),
            Bytes(self.links[id].peer_max_message_size)
        )
    }

    /// Queues a message that cannot be posted now. One with no token is only counted as refused.
    #[inline(never)]
    fn queue_send(&mut self, id: Id, lease: Id, message: Outgoing) {
        let link = &mut self.links[id];
        let endpoint = &mut self.endpoints[link.endpoint];
        let lacks_credit =
            !link.credits.can_send_message() || link.rendezvous_bytes >= MAX_RENDEZVOUS_BYTES;
        if lacks_credit && !std::mem::replace(&mut link.is_stalled, true) {
            endpoint.counters.credit_stalls += 1;
        }
        if message.token == 0 {
            endpoint.peers[link.peer].has_refused_send = !link.was_open;
            return;
        }
        if message.is_blocking {
            self.pool.retain(message.part.block);
        } else {
            self.leases.end(lease);
        }
        link.outgoing.push_back(Outgoing { after_transfers: link.transfers_queued, ..message });
        self.expect_result();
    }

    /// Posts all that the link has queued and has room for, and ends the link if its close is
    /// complete.
    #[inline(never)]
    pub fn progress_link(&mut self, id: Id, guard: &Guard) {
        if !self.links[id].is_open {
            return;
        }
        if self.links[id].unfetched_count > 0 {
            self.fetch_ahead(id);
        }
        self.replenish_credits(id, false, guard);
        if !self.links[id].transfers.is_empty() {
            self.post_transfers(id, guard);
        }
        loop {
            let link = &self.links[id];
            let is_next = |next: &Outgoing| {
                self.has_room_for(link, next.part, next.after_transfers, next.is_blocking)
            };
            let max_length = link.peer_max_message_size;
            let Some(next) = link
                .outgoing
                .front()
                .is_some_and(is_next)
                .then(|| self.links[id].outgoing.pop_front())
                .flatten()
            else {
                break;
            };
            if next.part.length > max_length {
                self.pool.release(next.part.block);
                self.push_result(next.token, Err(self.too_long(id, next.part)));
            } else if next.is_blocking {
                self.post_message(id, next.part, next.tag, 0, guard);
                self.push_result(next.token, Ok(0));
            } else {
                self.post_message(id, next.part, next.tag, next.token, guard);
            }
        }
        while self.post_control(id, guard) {}
        let link = &self.links[id];
        if link.has_sent_closing
            && link.completed == link.posted
            && (link.peer_is_closing || !link.has_undelivered())
        {
            self.end_link(id, peer_closed(self.remote_of(id)));
        }
    }

    /// Posts an eager frame or an RTS. It takes over one reference to the part's block.
    #[inline(always)]
    fn post_message(&mut self, id: Id, part: Part, tag: u64, token: Token, guard: &Guard) {
        let link = &mut self.links[id];
        (link.is_stalled, link.has_sent_lately) = (false, true);
        let endpoint = link.endpoint;
        if part.length <= MAX_EAGER {
            let header = link.credits.on_send(Kind::Eager, 0, tag, false);
            self.post_frame(id, header, &[], Some(part), token, guard);
        } else {
            let header = link.credits.on_send(Kind::Rts, 0, tag, false);
            let (address, key) = (
                self.pool.address(part),
                self.pool.slabs[part.block.slab].keys[link.device_index].remote,
            );
            let rts = Rts {
                address,
                length: part.length,
                key,
                number: link.rendezvous_sends.insert((part, token)) as u32,
            };
            link.rendezvous_bytes += part.length;
            self.post_frame(id, header, &rts.to_bytes(), None, 0, guard);
        }
        let counters = &mut self.endpoints[endpoint].counters;
        (counters.messages_sent, counters.bytes_sent) =
            (counters.messages_sent + 1, counters.bytes_sent + part.length);
        if token != 0 {
            self.expect_result();
        }
    }

    /// Posts a control frame if one is due and there is room. Returns whether it did.
    fn post_control(&mut self, id: Id, guard: &Guard) -> bool {
        let link = &mut self.links[id];
        let closes = link.is_closing
            && !link.has_sent_closing
            && link.outgoing.is_empty()
            && link.pending_acks.len() <= MAX_ACKS;
        let is_due = link.credits.needs_update()
            || link.pending_control.is_some()
            || !link.pending_acks.is_empty()
            || closes;
        if !(is_due && link.is_open && link.credits.can_send_control() && link.free_slots() > 0) {
            return false;
        }
        link.has_sent_closing |= closes;
        let flags =
            link.pending_control.take().unwrap_or(0) | if closes { flag::CLOSING } else { 0 };
        let header = link.credits.on_send(
            Kind::Control,
            flags,
            0,
            std::mem::take(&mut link.should_surrender),
        );
        let (mut body, count) = ([0; 4 * MAX_ACKS], link.pending_acks.len().min(MAX_ACKS));
        for (bytes, number) in body.chunks_exact_mut(4).zip(link.pending_acks.drain(..count)) {
            bytes.copy_from_slice(&number.to_le_bytes());
        }
        self.post_frame(id, header, &body[..4 * count], None, 0, guard);
        true
    }

    /// A frame is a header and then either a `body` of ours or the program's `payload`.
    #[inline(always)]
    fn post_frame(
        &mut self,
        id: Id,
        header: Header,
        body: &[u8],
        payload: Option<Part>,
        token: Token,
        guard: &Guard,
    ) {
        let (link, pool) = (&mut self.links[id], &mut self.pool);
        let (Some(poster), Some(scratch)) = (&link.poster, link.scratch) else { return };
        let (head, tail) = match payload {
            Some(part) if pool.slabs[part.block.slab].has_headroom(part) => (
                Part {
                    offset: part.offset - HEADER_SIZE as u64,
                    length: part.length + HEADER_SIZE as u64,
                    ..part
                },
                None,
            ),
            _ => {
                let offset = Pool::frame_payload(scratch, 0).offset - PAYLOAD_OFFSET
                    + link.posted % SEND_DEPTH * MAX_CONTROL_FRAME as u64;
                (
                    Part { block: scratch, offset, length: (HEADER_SIZE + body.len()) as u64 },
                    payload.filter(|part| part.length > 0),
                )
            }
        };
        let mut segments = [
            pool.segment(head, link.device_index),
            tail.map_or(Segment::default(), |part| pool.segment(part, link.device_index)),
        ];
        let start = segments[0].address as *mut u8;
        // SAFETY: `head` lies in a frame's block that we hold, and has room for the header and the body.
        unsafe {
            start.cast::<[u8; HEADER_SIZE]>().write(header.to_bytes());
            start.add(HEADER_SIZE).copy_from_nonoverlapping(body.as_ptr(), body.len());
        }
        let is_inline = segments[0].length + segments[1].length <= link.inline_size
            && tail.is_none_or(|part| !pool.slabs[part.block.slab].may_fault);
        let sequence = link.posted + 1;
        let is_tracked = token != 0 || (payload.is_some() && !is_inline);
        let is_signaled =
            is_tracked || sequence - link.signaled >= SIGNAL_INTERVAL || link.has_sent_closing;
        let flags = if is_inline { send_flag::INLINE } else { 0 }
            | if is_signaled { send_flag::SIGNALED } else { 0 }
            | if link.last_read > link.completed && header.kind != Kind::Control {
                send_flag::FENCE
            } else {
                0
            };
        let request = SendWorkRequest::new(
            &mut segments[..1 + usize::from(tail.is_some())],
            opcode::SEND,
            flags,
            sequence,
        );
        // SAFETY: the queue pair has two segments, and an inline frame lies in blocks that we hold.
        let outcome = unsafe { poster.send(&mut [request], guard) };
        link.posted = sequence;
        if is_signaled {
            link.signaled = sequence;
        }
        match payload.map(|part| part.block) {
            block if is_tracked => link.in_flight.push_back(InFlightRequest {
                sequence,
                block,
                on_complete: OnComplete::PushResult(token),
            }),
            Some(block) => pool.release(block),
            None => {}
        }
        self.check_posted(id, outcome, 1);
    }

    #[inline(always)]
    pub fn check_posted(&mut self, id: Id, outcome: Result<usize>, count: usize) {
        match outcome {
            Ok(accepted) if accepted == count => {}
            Ok(_) => self.lose_link(
                id,
                "the device refused a request",
                "The kernel log (dmesg) may say more",
            ),
            Err(error) => self.end_link(id, error),
        }
    }

    /// Posts receives for the credits that the peer should get next.
    #[inline(always)]
    pub fn replenish_credits(&mut self, id: Id, after_send: bool, guard: &Guard) {
        let wanted = self.links[id].credits.shortfall(after_send);
        if wanted > 0 {
            self.grant(id, wanted, guard);
        }
    }

    #[inline(never)]
    fn grant(&mut self, id: Id, wanted: u32, guard: &Guard) {
        let link = &mut self.links[id];
        if !link.is_open || link.peer_is_closing {
            return;
        }
        let (endpoint, queue_group) =
            (&mut self.endpoints[link.endpoint], &mut self.queue_groups[link.queue_group]);
        let granted = link.credits.granted();
        // A link whose messages have all been taken gets its base credits, however full the backlog
        // or the queue group is, so that other links cannot starve it.
        let essential = BASE_CREDITS.saturating_sub(granted + link.unexpected_count).min(wanted);
        let backlog_room = (self.settings.backlog.saturating_sub(endpoint.counters.held_bytes)
            / FRAME_BLOCK_SIZE)
            .saturating_sub(granted.into());
        let has_room = backlog_room >= wanted.min(MIN_GRANT).into();
        let queue_group_room =
            queue_group.spare_receives().max(BASE_CREDITS.saturating_sub(granted));
        let allowed = if has_room {
            wanted.min(queue_group_room).min(backlog_room.min(wanted.into()) as u32)
        } else {
            0
        };
        if !has_room && !endpoint.throttled_links.contains(&id) {
            endpoint.throttled_links.push(id);
        }
        let outcome = queue_group
            .reserve(essential, Purpose::Receive, &mut self.pool, guard)
            .and_then(|first| {
                Ok(first
                    + queue_group.reserve(
                        allowed.saturating_sub(first),
                        Purpose::SpareReceive,
                        &mut self.pool,
                        guard,
                    )?)
            });
        match outcome {
            Ok(count) => {
                if count > 0 {
                    link.credits.grant(count);
                }
                let needs_update = link.credits.needs_update();
                if count < essential {
                    self.await_receive_block(id, Purpose::Receive);
                } else if count < allowed {
                    self.await_receive_block(id, Purpose::SpareReceive);
                }
                if needs_update {
                    self.post_control(id, guard);
                }
            }
            Err(error) => self.end_link(id, error),
        }
    }
}
