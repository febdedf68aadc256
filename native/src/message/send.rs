//! Sending: messages, the credits that we grant, and control frames.

use super::credits::BASE;
use super::endpoint::removed_peer;
use super::link::{Flight, Link, Outgoing, SEND_DEPTH, Then, peer_closed};
use super::pool::{Claim, FRAME_BLOCK, PAYLOAD_AT, Part, Pool};
use super::state::{State, Token};
use super::table::Id;
use super::wire_format::{HEADER, Header, Kind, MOST_BARE, MOST_RELEASES, MOST_SMALL, Offer, flag};
use crate::abi::codes::{access, opcode, send_flag, send_mode};
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::error::{Bytes, Error, Result, fail};
use crate::sync::gate::Guard;

pub const SIGNAL_EVERY: u64 = 16;
/// Slots that messages leave to control frames.
pub const CONTROL_SLOTS: u64 = 2;
/// A connected endpoint's send waits while the peer has this much of its large messages to read.
const MOST_OFFERED: u64 = 8 << 20;
/// While the mailbox is nearly full, credits go out in lots of this many, and not one by one.
const LEAST_GRANT: u32 = 8;

impl State {
    /// Returns whether the message has gone, and its lease with it. An asynchronous send takes the
    /// lease either way.
    #[inline(never)]
    pub fn send(
        &mut self,
        (mailbox, peer): (Id, Id),
        (lease, length): (Id, u64),
        tag: u64,
        (mode, token): (u32, Token),
        guard: &Guard,
    ) -> Result<bool> {
        let part = self.range(lease, 0, length)?;
        if part.length > MOST_SMALL {
            self.check_readable(part)?;
        }
        let mut id = self.link_to(mailbox, peer, mode)?;
        if !self.is_clear_for(id, part, mode)? {
            self.progress(mailbox, guard);
            id = self.link_to(mailbox, peer, mode)?;
            if !self.is_clear_for(id, part, mode)? {
                self.defer(
                    id,
                    lease,
                    Outgoing { part, tag, token, is_blocking: mode != send_mode::ASYNC, after: 0 },
                );
                return Ok(false);
            }
        }
        self.leases.end(lease);
        self.post_message(id, part, tag, if mode == send_mode::ASYNC { token } else { 0 }, guard);
        self.restock(id, true, guard);
        Ok(true)
    }

    #[inline(always)]
    fn link_to(&mut self, id: Id, peer_id: Id, mode: u32) -> Result<Id> {
        let mailbox = self.open_mailbox(id, "send")?;
        let peer_id = if mailbox.is_tagged { peer_id } else { mailbox.only_peer };
        let peer = mailbox.peers.get_mut(peer_id).ok_or_else(removed_peer)?;
        match (peer.link, &peer.end) {
            (Some(link), _) => Ok(link),
            (None, Some(end)) if !mailbox.is_tagged || peer.is_removed => Err(end.clone()),
            (None, _) => {
                peer.unreported.take().filter(|_| mode == send_mode::TRY).map_or(Ok(()), Err)?;
                Ok(self.dial(id, peer_id))
            }
        }
    }

    #[inline(always)]
    fn is_clear_for(&self, id: Id, part: Part, mode: u32) -> Result<bool> {
        let link = &self.links[id];
        if link.is_open && part.length > link.peers_longest {
            return Err(self.too_long(id, part));
        }
        Ok(link.outgoing.is_empty()
            && self.has_room_for(link, part, link.ordered, mode != send_mode::ASYNC))
    }

    #[inline(always)]
    fn has_room_for(&self, link: &Link, part: Part, after: u64, is_blocking: bool) -> bool {
        // Tags let a receiver take large messages in any order, so there only the pool holds a sender back.
        let waits_for_reader = || {
            is_blocking
                && link.offered_bytes >= MOST_OFFERED
                && !self.mailboxes[link.mailbox].is_tagged
        };
        link.is_open
            && link.credits.allow_message()
            && link.free_slots() > CONTROL_SLOTS
            && link.started >= after
            && (part.length <= MOST_SMALL || !waits_for_reader())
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
            Bytes(self.links[id].peers_longest)
        )
    }

    #[inline(never)]
    fn defer(&mut self, id: Id, lease: Id, message: Outgoing) {
        let link = &mut self.links[id];
        let mailbox = &mut self.mailboxes[link.mailbox];
        let lacks_credit = !link.credits.allow_message() || link.offered_bytes >= MOST_OFFERED;
        if lacks_credit && !std::mem::replace(&mut link.is_stalled, true) {
            mailbox.counters.credit_stalls += 1;
        }
        if message.token == 0 {
            mailbox.peers[link.peer].is_tried = !link.was_open;
            return;
        }
        if message.is_blocking {
            self.pool.hold(message.part.block);
        } else {
            self.leases.end(lease);
        }
        link.outgoing.push_back(Outgoing { after: link.ordered, ..message });
        self.expect_report();
    }

    /// Posts what a link can.
    #[inline(never)]
    pub fn pump(&mut self, id: Id, guard: &Guard) {
        if !self.links[id].is_open {
            return;
        }
        if self.links[id].unfetched > 0 {
            self.fetch_ahead(id);
        }
        self.restock(id, false, guard);
        if !self.links[id].transfers.is_empty() {
            self.post_transfers(id, guard);
        }
        loop {
            let link = &self.links[id];
            let is_next =
                |next: &Outgoing| self.has_room_for(link, next.part, next.after, next.is_blocking);
            let longest = link.peers_longest;
            let Some(next) = link
                .outgoing
                .front()
                .is_some_and(is_next)
                .then(|| self.links[id].outgoing.pop_front())
                .flatten()
            else {
                break;
            };
            if next.part.length > longest {
                self.pool.release(next.part.block);
                self.report(next.token, Err(self.too_long(id, next.part)));
            } else if next.is_blocking {
                self.post_message(id, next.part, next.tag, 0, guard);
                self.report(next.token, Ok(0));
            } else {
                self.post_message(id, next.part, next.tag, next.token, guard);
            }
        }
        while self.post_control(id, guard) {}
        let link = &self.links[id];
        if link.has_said_closing
            && link.completed == link.posted
            && (link.peer_is_closing || !link.has_undelivered())
        {
            self.end_link(id, peer_closed(self.remote_of(id)));
        }
    }

    /// Takes over one hold on the part.
    #[inline(always)]
    fn post_message(&mut self, id: Id, part: Part, tag: u64, token: Token, guard: &Guard) {
        let link = &mut self.links[id];
        (link.is_stalled, link.has_sent_lately) = (false, true);
        let mailbox = link.mailbox;
        if part.length <= MOST_SMALL {
            let header = link.credits.depart(Kind::Small, 0, tag, false);
            self.post_frame(id, header, &[], Some(part), token, guard);
        } else {
            let header = link.credits.depart(Kind::Large, 0, tag, false);
            let (address, key) =
                (self.pool.address(part), self.pool.slabs[part.block.slab].keys[link.lane].remote);
            let offer = Offer {
                address,
                length: part.length,
                key,
                number: link.offers.insert((part, token)) as u32,
            };
            link.offered_bytes += part.length;
            self.post_frame(id, header, &offer.to_bytes(), None, 0, guard);
        }
        let counters = &mut self.mailboxes[mailbox].counters;
        (counters.messages_sent, counters.bytes_sent) =
            (counters.messages_sent + 1, counters.bytes_sent + part.length);
        if token != 0 {
            self.expect_report();
        }
    }

    /// Returns whether one was due, and went.
    fn post_control(&mut self, id: Id, guard: &Guard) -> bool {
        let link = &mut self.links[id];
        let closes = link.is_closing
            && !link.has_said_closing
            && link.outgoing.is_empty()
            && link.releases.len() <= MOST_RELEASES;
        let is_due = link.credits.must_tell()
            || link.to_say.is_some()
            || !link.releases.is_empty()
            || closes;
        if !(is_due && link.is_open && link.credits.allow_control() && link.free_slots() > 0) {
            return false;
        }
        link.has_said_closing |= closes;
        let flags = link.to_say.take().unwrap_or(0) | if closes { flag::CLOSING } else { 0 };
        let header =
            link.credits.depart(Kind::Control, flags, 0, std::mem::take(&mut link.surrenders));
        let (mut body, count) = ([0; 4 * MOST_RELEASES], link.releases.len().min(MOST_RELEASES));
        for (bytes, number) in body.chunks_exact_mut(4).zip(link.releases.drain(..count)) {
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
        let (head, rest) = match payload {
            Some(part) if pool.slabs[part.block.slab].has_headroom(part) => (
                Part {
                    offset: part.offset - HEADER as u64,
                    length: part.length + HEADER as u64,
                    ..part
                },
                None,
            ),
            _ => {
                let offset = Pool::frame(scratch, 0).offset - PAYLOAD_AT
                    + link.posted % SEND_DEPTH * MOST_BARE as u64;
                (
                    Part { block: scratch, offset, length: (HEADER + body.len()) as u64 },
                    payload.filter(|part| part.length > 0),
                )
            }
        };
        let mut segments = [
            pool.segment(head, link.lane),
            rest.map_or(Segment::default(), |part| pool.segment(part, link.lane)),
        ];
        let start = segments[0].address as *mut u8;
        // SAFETY: `head` lies in a frame's block that we hold, and has room for the header and the body.
        unsafe {
            start.cast::<[u8; HEADER]>().write(header.to_bytes());
            start.add(HEADER).copy_from_nonoverlapping(body.as_ptr(), body.len());
        }
        let is_inline = segments[0].length + segments[1].length <= link.inline_size
            && rest.is_none_or(|part| !pool.slabs[part.block.slab].may_fault);
        let sequence = link.posted + 1;
        let is_watched = token != 0 || (payload.is_some() && !is_inline);
        let is_signaled =
            is_watched || sequence - link.signaled >= SIGNAL_EVERY || link.has_said_closing;
        let flags = if is_inline { send_flag::INLINE } else { 0 }
            | if is_signaled { send_flag::SIGNALED } else { 0 }
            | if link.last_read > link.completed && header.kind != Kind::Control {
                send_flag::FENCE
            } else {
                0
            };
        let request = SendWorkRequest::over(
            &mut segments[..1 + usize::from(rest.is_some())],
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
            block if is_watched => {
                link.flights.push_back(Flight { sequence, block, then: Then::Tell(token) })
            }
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
    pub fn restock(&mut self, id: Id, after_send: bool, guard: &Guard) {
        let wanted = self.links[id].credits.wanted(after_send);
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
        let (mailbox, bay) = (&mut self.mailboxes[link.mailbox], &mut self.bays[link.bay]);
        let granted = link.credits.granted();
        // A link whose messages have all been taken gets these, however full the mailbox or the bay is.
        let needed = BASE.saturating_sub(granted + link.queued).min(wanted);
        let room = (self.settings.backlog.saturating_sub(mailbox.counters.held_bytes)
            / FRAME_BLOCK)
            .saturating_sub(granted.into());
        let has_room = room >= wanted.min(LEAST_GRANT).into();
        let share = bay.surplus().max(BASE.saturating_sub(granted));
        let allowed =
            if has_room { wanted.min(share).min(room.min(wanted.into()) as u32) } else { 0 };
        if !has_room && !mailbox.starved.contains(&id) {
            mailbox.starved.push(id);
        }
        let outcome = bay.promise(needed, Claim::Needed, &mut self.pool, guard).and_then(|first| {
            Ok(first
                + bay.promise(
                    allowed.saturating_sub(first),
                    Claim::Ahead,
                    &mut self.pool,
                    guard,
                )?)
        });
        match outcome {
            Ok(count) => {
                if count > 0 {
                    link.credits.grant(count);
                }
                let must_tell = link.credits.must_tell();
                if count < needed.max(allowed) && link.credits.granted() < BASE {
                    self.starve(id);
                }
                if must_tell {
                    self.post_control(id, guard);
                }
            }
            Err(error) => self.end_link(id, error),
        }
    }
}
