//! Receiving: which message a receive gets.
//!
//! A message stays in its mailbox until all of it is here and a receive takes it, so a receive that
//! gives up loses nothing. A receive never takes a link's message past an earlier one that matches.

use super::endpoint::removed_peer;
use super::link::Then;
use super::pool::{Claim, FRAME_BLOCK, Part};
use super::state::{CALLS_PER_ROUND, State, Token};
use super::table::Id;
use super::transfers::{Order, Transfer};
use super::wire_format::Offer;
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

pub struct Arrival {
    serial: u64,
    pub link: Id,
    pub peer: Id,
    tag: u64,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    Here(Part),
    Offered(Offer),
    Coming(Part),
}

const ANY: Id = ANY_PEER as Id;

impl Filter {
    #[inline(always)]
    fn matches(self, arrival: &Arrival) -> bool {
        self.allows(arrival.peer) && self.wants(arrival.tag)
    }

    #[inline(always)]
    pub fn allows(self, peer: Id) -> bool {
        self.peer == ANY || self.peer == peer
    }

    #[inline(always)]
    pub fn wants(self, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0
    }
}

impl Body {
    /// What it counts for against the backlog.
    #[inline(always)]
    pub fn weight(self) -> u64 {
        match self {
            Self::Here(part) | Self::Coming(part) => part.length.max(FRAME_BLOCK),
            Self::Offered(_) => FRAME_BLOCK,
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
        if !self.open_mailbox(id, "receive")?.arrivals.is_empty() {
            if let Some(lease) = self.take(id, filter)? {
                self.run(guard);
                return Ok(lease);
            }
        }
        self.progress(id, guard);
        let lease = self.take(id, filter)?;
        if self.has_errands() {
            self.run(guard);
        }
        Ok(lease.unwrap_or(0))
    }

    /// Has a token told of the message that it gets.
    pub fn receive(&mut self, id: Id, filter: Filter, token: Token, guard: &Guard) -> Result<()> {
        self.open_mailbox(id, "receive")?;
        match self.take(id, filter)? {
            Some(lease) => self.report(token, Ok(lease)),
            None => self.mailboxes[id].waiters.push_back((filter, token)),
        }
        self.expect_report();
        self.run(guard);
        Ok(())
    }

    /// Fails if no message that matches can ever come.
    #[inline(always)]
    fn take(&mut self, id: Id, filter: Filter) -> Result<Option<Id>> {
        let mailbox = &self.mailboxes[id];
        let found = match mailbox.arrivals.front() {
            None => return self.check_hope(id, filter).map(|()| None),
            Some(first) if filter.matches(first) && matches!(first.body, Body::Here(_)) => Some(0),
            Some(_) => self.search(id, filter)?,
        };
        found.map(|at| self.hand_over(id, at)).transpose()
    }

    #[inline(always)]
    fn check_hope(&self, id: Id, filter: Filter) -> Result<()> {
        let mailbox = &self.mailboxes[id];
        let peer = if mailbox.is_tagged { filter.peer } else { mailbox.only_peer };
        if peer == ANY {
            return Ok(());
        }
        mailbox.peers.get(peer).ok_or_else(removed_peer)?.end.clone().map_or(Ok(()), Err)
    }

    /// Also starts to fetch the large messages that stand in the way.
    #[inline(never)]
    fn search(&mut self, id: Id, filter: Filter) -> Result<Option<usize>> {
        self.serial += 1;
        let (search, mut has_match) = (self.serial, false);
        for at in 0..self.mailboxes[id].arrivals.len() {
            let arrival = &self.mailboxes[id].arrivals[at];
            if !filter.matches(arrival) {
                continue;
            }
            let (body, link) = (arrival.body, self.links.get_mut(arrival.link));
            let is_behind =
                link.is_some_and(|link| std::mem::replace(&mut link.skipped_in, search) == search);
            let is_first = !std::mem::replace(&mut has_match, true);
            match body {
                _ if is_behind && !self.mailboxes[id].is_tagged => break,
                _ if is_behind => {}
                Body::Here(_) => return Ok(Some(at)),
                Body::Coming(_) => {}
                Body::Offered(offer) => {
                    if !self.fetch(id, at, if is_first { Claim::Needed } else { Claim::Ahead })
                        && is_first
                    {
                        self.pool.report_trouble(offer.length)?;
                    }
                }
            }
        }
        if has_match { Ok(None) } else { self.check_hope(id, filter).map(|()| None) }
    }

    #[inline(always)]
    fn hand_over(&mut self, id: Id, at: usize) -> Result<Id> {
        self.leases.check_room()?;
        let mailbox = &mut self.mailboxes[id];
        let arrival =
            if at == 0 { mailbox.arrivals.pop_front() } else { mailbox.arrivals.remove(at) };
        let Some(Arrival { link, peer, tag, body: body @ Body::Here(part), .. }) = arrival else {
            return Ok(0);
        };
        let counters = &mut mailbox.counters;
        (counters.messages_received, counters.bytes_received) =
            (counters.messages_received + 1, counters.bytes_received + part.length);
        counters.held_bytes -= body.weight();
        if self.is_receiving && part.length > FRAME_BLOCK {
            // The program is at work here, though its polls are few.
            self.polls = self.polls.wrapping_add(CALLS_PER_ROUND);
        }
        if !mailbox.starved.is_empty() && counters.held_bytes <= self.settings.backlog / 4 * 3 {
            while let Some(other) = self.mailboxes[id].starved.pop() {
                self.schedule(other);
            }
        }
        if let Some(source) = self.links.get_mut(link) {
            source.queued -= 1;
            if source.unfetched > 0 || source.credits.wanted(false) > 0 {
                self.schedule(link);
            }
        }
        Ok(self.leases.open(part, tag, peer))
    }

    #[inline(always)]
    pub fn arrive(&mut self, id: Id, tag: u64, body: Body) {
        let link = &mut self.links[id];
        if link.is_closing {
            return self.discard(id, body);
        }
        self.serial += 1;
        link.queued += 1;
        link.unfetched += u32::from(matches!(body, Body::Offered(_)));
        let (owner, mailbox) = (link.mailbox, &mut self.mailboxes[link.mailbox]);
        mailbox.counters.held_bytes += body.weight();
        mailbox.arrivals.push_back(Arrival {
            serial: self.serial,
            link: id,
            peer: link.peer,
            tag,
            body,
        });
        if !mailbox.waiters.is_empty() {
            self.offer_newest(owner);
        }
    }

    /// Gives the newest message to the oldest receive that wants it.
    #[inline(never)]
    fn offer_newest(&mut self, id: Id) {
        let mailbox = &self.mailboxes[id];
        let Some(newest) = mailbox.arrivals.back() else { return };
        let has_none_before = self.links[newest.link].unfetched == 0;
        match mailbox.waiters.iter().position(|(filter, _)| filter.matches(newest)) {
            Some(at) if has_none_before => {
                let outcome = self.hand_over(id, mailbox.arrivals.len() - 1);
                self.mailboxes[id]
                    .waiters
                    .remove(at)
                    .inspect(|(_, token)| self.report(*token, outcome));
            }
            Some(_) => self.serve_waiters(id),
            None => {}
        }
    }

    /// Tries each waiting receive again, oldest first.
    pub fn serve_waiters(&mut self, id: Id) {
        let (mut at, mut unserved) = (0, None);
        while let Some(&(filter, token)) = self.mailboxes[id].waiters.get(at) {
            match (unserved != Some(filter)).then(|| self.take(id, filter).transpose()).flatten() {
                Some(outcome) => {
                    self.mailboxes[id].waiters.remove(at);
                    self.report(token, outcome);
                }
                None if !self.mailboxes[id].is_tagged => break,
                None => (at, unserved) = (at + 1, Some(filter)),
            }
        }
    }

    /// Starts on a link's next large message, if the backlog has room or the peer waits to close.
    pub fn fetch_ahead(&mut self, id: Id) {
        let link = &self.links[id];
        let (owner, mailbox) = (link.mailbox, &self.mailboxes[link.mailbox]);
        if link.transfers.iter().any(|transfer| matches!(transfer.then, Then::Deliver(..))) {
            return;
        }
        let next =
            mailbox.arrivals.iter().enumerate().find_map(|(at, arrival)| match arrival.body {
                Body::Offered(offer) if arrival.link == id => Some((at, offer.length)),
                _ => None,
            });
        match next {
            Some((at, _)) if link.peer_is_closing => _ = self.fetch(owner, at, Claim::Needed),
            // The embedded device copies in the caller, and one buffer stays in its cache where two do not.
            Some(_) if self.is_receiving && link.lane == 0 => {}
            Some((at, length)) if mailbox.counters.held_bytes + length <= self.settings.backlog => {
                self.fetch(owner, at, Claim::Ahead);
            }
            _ => {}
        }
    }

    /// Returns false if the pool has no room now.
    fn fetch(&mut self, id: Id, at: usize, claim: Claim) -> bool {
        let mailbox = &mut self.mailboxes[id];
        let arrival = &mut mailbox.arrivals[at];
        let (Body::Offered(offer), link) = (arrival.body, arrival.link) else { return true };
        let Some(local) = self.pool.take(offer.length, claim) else {
            self.starve(link);
            return false;
        };
        self.pool.hold(local.block);
        arrival.body = Body::Coming(local);
        mailbox.counters.held_bytes += arrival.body.weight() - FRAME_BLOCK;
        let order = Order {
            opcode: opcode::READ,
            address: offer.address,
            key: offer.key,
            ..Order::default()
        };
        self.links[link].transfers.push_back(Transfer {
            order,
            local,
            then: Then::Deliver(arrival.serial, offer.number),
        });
        self.schedule(link);
        true
    }

    /// All of a large message is here.
    pub fn deliver(&mut self, id: Id, serial: u64) {
        let link = &mut self.links[id];
        let (owner, arrivals) = (link.mailbox, &mut self.mailboxes[link.mailbox].arrivals);
        let Ok(at) = arrivals.binary_search_by_key(&serial, |arrival| arrival.serial) else {
            return;
        };
        if let Body::Coming(part) = arrivals[at].body {
            arrivals[at].body = Body::Here(part);
            link.unfetched -= 1;
            self.serve_waiters(owner);
        }
    }

    /// Drops the messages that `picked` chooses, in order.
    pub fn drop_arrivals(&mut self, id: Id, mut picked: impl FnMut(&Arrival) -> bool) {
        for arrival in std::mem::take(&mut self.mailboxes[id].arrivals) {
            if !picked(&arrival) {
                self.mailboxes[id].arrivals.push_back(arrival);
                continue;
            }
            self.mailboxes[id].counters.held_bytes -= arrival.body.weight();
            if let Some(link) = self.links.get_mut(arrival.link) {
                link.queued -= 1;
                link.unfetched -= u32::from(!matches!(arrival.body, Body::Here(_)));
            }
            self.discard(arrival.link, arrival.body);
        }
    }

    /// An offer is left unreleased, so that its sender learns that it was not delivered.
    fn discard(&mut self, link: Id, body: Body) {
        if let Body::Here(part) | Body::Coming(part) = body {
            self.pool.release(part.block);
        }
        self.schedule(link);
    }
}
