//! Receiving: delivering the messages that the endpoint's matcher picks, and fetching large ones.
//!
//! A message stays in the matcher until all of it has arrived and a receive takes it, so a receive
//! that gives up loses nothing.

use super::endpoint::removed_peer;
use super::link::OnComplete;
use super::matching::{ANY, Body, Filter, Message};
use super::memory::Fetch;
use super::pool::FRAME_BLOCK_SIZE;
use super::state::{FULL_POLL_INTERVAL, State, Token};
use super::table::Id;
use super::transfers::{RemoteOperation, Transfer};
use crate::abi::codes::opcode;
use crate::error::Result;
use crate::sync::gate::Guard;

impl State {
    /// Returns a lease, or 0 if no message is here.
    #[inline(never)]
    pub fn try_receive(&mut self, id: Id, filter: Filter, guard: &Guard) -> Result<Id> {
        self.is_receiving = true;
        let outcome = self.poll_and_take(id, filter, guard);
        self.is_receiving = false;
        outcome
    }

    #[inline(always)]
    fn poll_and_take(&mut self, id: Id, filter: Filter, guard: &Guard) -> Result<Id> {
        if self.live_endpoint(id, "receive")?.matcher.has_messages() {
            if let Some(lease) = self.take_match(id, filter)? {
                self.run_scheduled(guard);
                return Ok(lease);
            }
        }
        self.progress(id, guard);
        let lease = self.take_match(id, filter)?;
        if self.has_pending_work() {
            self.run_scheduled(guard);
        }
        Ok(lease.unwrap_or(0))
    }

    /// Posts a receive. The token's result is a lease on the message.
    pub fn receive(&mut self, id: Id, filter: Filter, token: Token, guard: &Guard) -> Result<()> {
        self.live_endpoint(id, "receive")?;
        match self.take_match(id, filter)? {
            Some(lease) => self.push_result(token, Ok(lease)),
            None => self.endpoints[id].matcher.post(filter, token),
        }
        self.expect_result();
        self.run_scheduled(guard);
        Ok(())
    }

    /// Leases the first complete message that matches. Fails if none can ever come.
    #[inline(always)]
    fn take_match(&mut self, id: Id, filter: Filter) -> Result<Option<Id>> {
        let matcher = &self.endpoints[id].matcher;
        if !matcher.has_messages() {
            return self.check_peer_open(id, filter).map(|()| None);
        }
        let found = match matcher.ready_at_front(filter) {
            None => self.search(id, filter)?,
            front => front,
        };
        let Some(found) = found else { return Ok(None) };
        self.leases.check_room()?;
        let message = self.endpoints[id].matcher.take(found);
        Ok(Some(self.lease_message(id, message)))
    }

    #[inline(always)]
    fn check_peer_open(&self, id: Id, filter: Filter) -> Result<()> {
        let endpoint = &self.endpoints[id];
        let peer = if endpoint.is_tagged { filter.peer } else { endpoint.only_peer };
        if peer == ANY {
            return Ok(());
        }
        endpoint.peers.get(peer).ok_or_else(removed_peer)?.end_cause.clone().map_or(Ok(()), Err)
    }

    /// Returns the first message that the receive may take. It also starts to fetch the large
    /// messages that match.
    #[inline(never)]
    fn search(&mut self, id: Id, filter: Filter) -> Result<Option<Id>> {
        let Some(found) = self.endpoints[id].matcher.search(filter) else {
            return self.check_peer_open(id, filter).map(|()| None);
        };
        if let Some(&Message { link, body: Body::Announced(rts), .. }) =
            self.endpoints[id].matcher.message(found.oldest)
        {
            if !self.fetch(id, found.oldest, Fetch::Needed) {
                self.endpoints[id].matcher.defer_fetch(found.oldest);
                self.check_fetch_refused(link, rts.length)?;
            }
        }
        for &other in found.worth_fetching() {
            if !self.fetch(id, other, Fetch::Ahead) {
                self.endpoints[id].matcher.defer_fetch(other);
            }
        }
        Ok(found.ready)
    }

    /// The message must be complete, and the leases must have room.
    #[inline(always)]
    fn lease_message(&mut self, id: Id, message: Message) -> Id {
        let Message { link, peer, tag, body: body @ Body::Complete(part) } = message else {
            return 0;
        };
        let endpoint = &mut self.endpoints[id];
        let counters = &mut endpoint.counters;
        (counters.messages_received, counters.bytes_received) =
            (counters.messages_received + 1, counters.bytes_received + part.length);
        counters.held_bytes -= body.backlog_cost();
        if self.is_receiving && part.length > FRAME_BLOCK_SIZE {
            // A program that receives large messages polls seldom. Count it as busy, so that the
            // progress loop still backs off.
            self.polls = self.polls.wrapping_add(FULL_POLL_INTERVAL);
        }
        if !endpoint.throttled_links.is_empty()
            && counters.held_bytes <= self.settings.backlog / 4 * 3
        {
            while let Some(other) = self.endpoints[id].throttled_links.pop() {
                self.schedule(other);
            }
        }
        if let Some(source) = self.links.get_mut(link) {
            source.unexpected_count -= 1;
            if source.unfetched_count > 0 || source.credits.shortfall(false) > 0 {
                self.schedule(link);
            }
        }
        self.lease_received(part, tag, peer)
    }

    #[inline(always)]
    pub fn on_message(&mut self, id: Id, tag: u64, body: Body) {
        let link = &mut self.links[id];
        if link.is_closing {
            return self.discard(id, body);
        }
        link.unexpected_count += 1;
        link.unfetched_count += u32::from(matches!(body, Body::Announced(_)));
        let (owner, endpoint) = (link.endpoint, &mut self.endpoints[link.endpoint]);
        endpoint.counters.held_bytes += body.backlog_cost();
        let message = Message { link: id, peer: link.peer, tag, body };
        if endpoint.matcher.has_receives() {
            self.offer_to_receives(owner, message);
        } else {
            endpoint.matcher.add_message(message);
        }
    }

    /// Gives a new message to the oldest receive that may take it, or else queues it.
    #[inline(never)]
    fn offer_to_receives(&mut self, id: Id, message: Message) {
        let matcher = &mut self.endpoints[id].matcher;
        let may_claim = self.links[message.link].unfetched_count == 0 && self.leases.has_room();
        if let Some(token) = may_claim.then(|| matcher.claim_receive(&message)).flatten() {
            let lease = self.lease_message(id, message);
            self.push_result(token, Ok(lease));
        } else {
            matcher.add_message(message);
            self.serve_woken_receives(id);
        }
    }

    /// Tries again the receives that the matcher has woken, oldest first.
    fn serve_woken_receives(&mut self, id: Id) {
        while let Some((receive, filter)) = self.endpoints[id].matcher.next_woken() {
            if let Some(outcome) = self.take_match(id, filter).transpose() {
                let token = self.endpoints[id].matcher.finish(receive);
                self.push_result(token, outcome);
            }
        }
    }

    /// Tries again the receives whose messages could not be fetched for lack of memory.
    pub fn match_pending_receives(&mut self, id: Id) {
        self.endpoints[id].matcher.wake_deferred();
        self.serve_woken_receives(id);
    }

    /// Fails the receives that only this peer could have matched, if it has ended and left them no
    /// message.
    pub fn fail_receives_from(&mut self, id: Id, peer: Id) {
        let endpoint = &mut self.endpoints[id];
        if endpoint.peers[peer].end_cause.is_some() {
            endpoint.matcher.wake_naming(if endpoint.is_tagged { peer } else { ANY });
            self.serve_woken_receives(id);
        }
    }

    /// Starts to fetch a link's next large message before a receive asks for it, if the backlog has
    /// room or the peer is waiting to close.
    pub fn fetch_ahead(&mut self, id: Id) {
        let link = &self.links[id];
        let (owner, endpoint) = (link.endpoint, &self.endpoints[link.endpoint]);
        // The queued transfers that are not the program's are fetches.
        if link.transfers.len() as u64 > link.transfers_queued - link.transfers_started {
            return;
        }
        let Some(next) = endpoint.matcher.next_announced(id) else { return };
        let Some(Message { body: Body::Announced(rts), .. }) = endpoint.matcher.message(next)
        else {
            return;
        };
        // If this thread would do the copy itself, nothing overlaps. It would only take a second
        // buffer, and two do not stay in the cache as one does.
        let would_overlap = !(self.is_receiving && link.copies_in_caller);
        if link.peer_is_closing {
            self.fetch(owner, next, Fetch::Needed);
        } else if would_overlap
            && endpoint.counters.held_bytes + rts.length <= self.settings.backlog
        {
            self.fetch(owner, next, Fetch::Ahead);
        }
    }

    /// Queues the read of a large message. Returns false if the pool has no room now.
    fn fetch(&mut self, id: Id, message: Id, fetch: Fetch) -> bool {
        let Some(&Message { link, body: Body::Announced(rts), .. }) =
            self.endpoints[id].matcher.message(message)
        else {
            return true;
        };
        let Some(local) = self.allocate_for_fetch(link, rts.length, fetch) else { return false };
        self.pool.retain(local.block);
        let (endpoint, body) = (&mut self.endpoints[id], Body::Fetching(local));
        endpoint.matcher.set_body(message, body);
        endpoint.counters.held_bytes += body.backlog_cost() - FRAME_BLOCK_SIZE;
        let operation = RemoteOperation {
            opcode: opcode::READ,
            address: rts.address,
            key: rts.key,
            ..RemoteOperation::default()
        };
        self.links[link].transfers.push_back(Transfer {
            operation,
            local,
            on_complete: OnComplete::FinishFetch(message, rts.number),
        });
        self.schedule(link);
        true
    }

    /// Marks a large message as complete, now that its last read has finished.
    pub fn on_fetched(&mut self, id: Id, message: Id) {
        let link = &mut self.links[id];
        let (owner, matcher) = (link.endpoint, &mut self.endpoints[link.endpoint].matcher);
        if let Some(&Message { body: Body::Fetching(part), .. }) = matcher.message(message) {
            matcher.set_body(message, Body::Complete(part));
            link.unfetched_count -= 1;
            self.serve_woken_receives(owner);
        }
    }

    /// Drops the queued messages that `predicate` picks, and tries again the receives that waited
    /// for them. It sees them in the order of arrival.
    pub fn drop_unexpected(&mut self, id: Id, predicate: impl FnMut(&Message) -> bool) {
        for message in self.endpoints[id].matcher.remove_messages(predicate) {
            self.endpoints[id].counters.held_bytes -= message.body.backlog_cost();
            if let Some(link) = self.links.get_mut(message.link) {
                link.unexpected_count -= 1;
                link.unfetched_count -= u32::from(!message.is_complete());
            }
            self.discard(message.link, message.body);
        }
        self.serve_woken_receives(id);
    }

    /// An RTS is left unacknowledged, so that its sender learns that the message was not delivered.
    fn discard(&mut self, link: Id, body: Body) {
        if let Body::Complete(part) | Body::Fetching(part) = body {
            self.pool.release(part.block);
        }
        self.schedule(link);
    }
}
