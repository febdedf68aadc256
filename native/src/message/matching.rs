//! Receiving: which message a receive gets.
//!
//! A message stays in its endpoint's queue until all of it has arrived and a receive takes it, so a
//! receive that gives up loses nothing. Of one link's messages that match, a receive always takes
//! the earliest.

use super::endpoint::removed_peer;
use super::link::OnComplete;
use super::memory::Fetch;
use super::pool::{FRAME_BLOCK_SIZE, Part};
use super::state::{FULL_POLL_INTERVAL, State, Token};
use super::table::Id;
use super::transfers::{RemoteOperation, Transfer};
use super::wire_format::Rts;
use crate::abi::codes::endpoint::ANY_PEER;
use crate::abi::codes::opcode;
use crate::error::Result;
use crate::sync::gate::Guard;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Filter {
    pub peer: Id,
    pub tag: u64,
    /// The bits of the tag that must agree.
    pub mask: u64,
}

/// A message that has arrived, or been announced, and that no receive has taken yet.
pub struct UnexpectedMessage {
    serial: u64,
    pub link: Id,
    pub peer: Id,
    tag: u64,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    Complete(Part),
    /// A large message that is still in the sender's memory.
    Announced(Rts),
    /// A large message that is being read into this buffer.
    Fetching(Part),
}

const ANY: Id = ANY_PEER as Id;

impl Filter {
    #[inline(always)]
    fn matches(self, message: &UnexpectedMessage) -> bool {
        self.matches_peer(message.peer) && self.matches_tag(message.tag)
    }

    #[inline(always)]
    pub fn matches_peer(self, peer: Id) -> bool {
        self.peer == ANY || self.peer == peer
    }

    #[inline(always)]
    pub fn matches_tag(self, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0
    }
}

impl Body {
    /// The bytes that it counts for against the endpoint's backlog.
    #[inline(always)]
    pub fn backlog_cost(self) -> u64 {
        match self {
            Self::Complete(part) | Self::Fetching(part) => part.length.max(FRAME_BLOCK_SIZE),
            Self::Announced(_) => FRAME_BLOCK_SIZE,
        }
    }
}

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
        if !self.live_endpoint(id, "receive")?.unexpected.is_empty() {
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
            None => self.endpoints[id].pending_receives.push_back((filter, token)),
        }
        self.expect_result();
        self.run_scheduled(guard);
        Ok(())
    }

    /// Leases the first complete message that matches. Fails if none can ever come.
    #[inline(always)]
    fn take_match(&mut self, id: Id, filter: Filter) -> Result<Option<Id>> {
        let endpoint = &self.endpoints[id];
        let found = match endpoint.unexpected.front() {
            None => return self.check_peer_open(id, filter).map(|()| None),
            Some(first) if filter.matches(first) && matches!(first.body, Body::Complete(_)) => {
                Some(0)
            }
            Some(_) => self.search(id, filter)?,
        };
        found.map(|at| self.lease_message(id, at)).transpose()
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

    /// Returns the index of the first message that the receive may take. It also starts to fetch
    /// the large messages that match.
    #[inline(never)]
    fn search(&mut self, id: Id, filter: Filter) -> Result<Option<usize>> {
        self.serial += 1;
        let (search, mut has_match) = (self.serial, false);
        for at in 0..self.endpoints[id].unexpected.len() {
            let message = &self.endpoints[id].unexpected[at];
            if !filter.matches(message) {
                continue;
            }
            let (body, link) = (message.body, self.links.get_mut(message.link));
            let is_behind = link.is_some_and(|link| {
                std::mem::replace(&mut link.skipped_in_search, search) == search
            });
            let is_first = !std::mem::replace(&mut has_match, true);
            match body {
                _ if is_behind && !self.endpoints[id].is_tagged => break,
                _ if is_behind => {}
                Body::Complete(_) => return Ok(Some(at)),
                Body::Fetching(_) => {}
                Body::Announced(rts) => {
                    if !self.fetch(id, at, if is_first { Fetch::Needed } else { Fetch::Ahead })
                        && is_first
                    {
                        self.check_fetch_refused(
                            self.endpoints[id].unexpected[at].link,
                            rts.length,
                        )?;
                    }
                }
            }
        }
        if has_match { Ok(None) } else { self.check_peer_open(id, filter).map(|()| None) }
    }

    #[inline(always)]
    fn lease_message(&mut self, id: Id, at: usize) -> Result<Id> {
        self.leases.check_room()?;
        let endpoint = &mut self.endpoints[id];
        let message =
            if at == 0 { endpoint.unexpected.pop_front() } else { endpoint.unexpected.remove(at) };
        let Some(UnexpectedMessage { link, peer, tag, body: body @ Body::Complete(part), .. }) =
            message
        else {
            return Ok(0);
        };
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
        Ok(self.lease_received(part, tag, peer))
    }

    #[inline(always)]
    pub fn on_message(&mut self, id: Id, tag: u64, body: Body) {
        let link = &mut self.links[id];
        if link.is_closing {
            return self.discard(id, body);
        }
        self.serial += 1;
        link.unexpected_count += 1;
        link.unfetched_count += u32::from(matches!(body, Body::Announced(_)));
        let (owner, endpoint) = (link.endpoint, &mut self.endpoints[link.endpoint]);
        endpoint.counters.held_bytes += body.backlog_cost();
        endpoint.unexpected.push_back(UnexpectedMessage {
            serial: self.serial,
            link: id,
            peer: link.peer,
            tag,
            body,
        });
        if !endpoint.pending_receives.is_empty() {
            self.match_newest(owner);
        }
    }

    /// Gives the newest message to the oldest receive that wants it.
    #[inline(never)]
    fn match_newest(&mut self, id: Id) {
        let endpoint = &self.endpoints[id];
        let Some(newest) = endpoint.unexpected.back() else { return };
        let has_all_fetched = self.links[newest.link].unfetched_count == 0;
        match endpoint.pending_receives.iter().position(|(filter, _)| filter.matches(newest)) {
            Some(at) if has_all_fetched => {
                let outcome = self.lease_message(id, endpoint.unexpected.len() - 1);
                self.endpoints[id]
                    .pending_receives
                    .remove(at)
                    .inspect(|(_, token)| self.push_result(*token, outcome));
            }
            Some(_) => self.match_pending_receives(id),
            None => {}
        }
    }

    /// Tries each waiting receive again, oldest first.
    pub fn match_pending_receives(&mut self, id: Id) {
        let (mut at, mut unmatched) = (0, None);
        while let Some(&(filter, token)) = self.endpoints[id].pending_receives.get(at) {
            match (unmatched != Some(filter))
                .then(|| self.take_match(id, filter).transpose())
                .flatten()
            {
                Some(outcome) => {
                    self.endpoints[id].pending_receives.remove(at);
                    self.push_result(token, outcome);
                }
                None if !self.endpoints[id].is_tagged => break,
                None => (at, unmatched) = (at + 1, Some(filter)),
            }
        }
    }

    /// Starts to fetch a link's next large message before a receive asks for it, if the backlog has
    /// room or the peer is waiting to close.
    pub fn fetch_ahead(&mut self, id: Id) {
        let link = &self.links[id];
        let (owner, endpoint) = (link.endpoint, &self.endpoints[link.endpoint]);
        if link
            .transfers
            .iter()
            .any(|transfer| matches!(transfer.on_complete, OnComplete::FinishFetch(..)))
        {
            return;
        }
        let next =
            endpoint.unexpected.iter().enumerate().find_map(|(at, message)| match message.body {
                Body::Announced(rts) if message.link == id => Some((at, rts.length)),
                _ => None,
            });
        match next {
            Some((at, _)) if link.peer_is_closing => _ = self.fetch(owner, at, Fetch::Needed),
            // This thread would do the copy itself, so nothing overlaps. It would only take a
            // second buffer, and two do not stay in the cache as one does.
            Some(_) if self.is_receiving && link.copies_in_caller => {}
            Some((at, length))
                if endpoint.counters.held_bytes + length <= self.settings.backlog =>
            {
                self.fetch(owner, at, Fetch::Ahead);
            }
            _ => {}
        }
    }

    /// Queues the read of a large message. Returns false if the pool has no room now.
    fn fetch(&mut self, id: Id, at: usize, fetch: Fetch) -> bool {
        let message = &self.endpoints[id].unexpected[at];
        let (Body::Announced(rts), link) = (message.body, message.link) else { return true };
        let Some(local) = self.allocate_for_fetch(link, rts.length, fetch) else { return false };
        let endpoint = &mut self.endpoints[id];
        let message = &mut endpoint.unexpected[at];
        self.pool.retain(local.block);
        message.body = Body::Fetching(local);
        endpoint.counters.held_bytes += message.body.backlog_cost() - FRAME_BLOCK_SIZE;
        let operation = RemoteOperation {
            opcode: opcode::READ,
            address: rts.address,
            key: rts.key,
            ..RemoteOperation::default()
        };
        self.links[link].transfers.push_back(Transfer {
            operation,
            local,
            on_complete: OnComplete::FinishFetch(message.serial, rts.number),
        });
        self.schedule(link);
        true
    }

    /// Marks a large message as complete, now that its last read has finished.
    pub fn on_fetched(&mut self, id: Id, serial: u64) {
        let link = &mut self.links[id];
        let (owner, unexpected) = (link.endpoint, &mut self.endpoints[link.endpoint].unexpected);
        let Ok(at) = unexpected.binary_search_by_key(&serial, |message| message.serial) else {
            return;
        };
        if let Body::Fetching(part) = unexpected[at].body {
            unexpected[at].body = Body::Complete(part);
            link.unfetched_count -= 1;
            self.match_pending_receives(owner);
        }
    }

    /// Drops the queued messages that `predicate` picks. It sees them in the order of arrival.
    pub fn drop_unexpected(
        &mut self,
        id: Id,
        mut predicate: impl FnMut(&UnexpectedMessage) -> bool,
    ) {
        for message in std::mem::take(&mut self.endpoints[id].unexpected) {
            if !predicate(&message) {
                self.endpoints[id].unexpected.push_back(message);
                continue;
            }
            self.endpoints[id].counters.held_bytes -= message.body.backlog_cost();
            if let Some(link) = self.links.get_mut(message.link) {
                link.unexpected_count -= 1;
                link.unfetched_count -= u32::from(!matches!(message.body, Body::Complete(_)));
            }
            self.discard(message.link, message.body);
        }
    }

    /// An RTS is left unacknowledged, so that its sender learns that the message was not delivered.
    fn discard(&mut self, link: Id, body: Body) {
        if let Body::Complete(part) | Body::Fetching(part) = body {
            self.pool.release(part.block);
        }
        self.schedule(link);
    }
}
