//! How links and mailboxes end: by closing, by failure, or by a peer's silence.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::credits::CONTROL;
use super::endpoint::{Closing, removed_peer, sum};
use super::link::{Then, lost, peer_closed};
use super::matching::Body;
use super::state::{State, Token};
use super::table::Id;
use super::wire_format::{Violation, flag};
use crate::abi::codes::failure;
use crate::error::{Error, fail};
use crate::handle;

impl State {
    /// Stops a link, and leaves the rest to the keeper. The first cause stands.
    #[cold]
    pub fn end_link(&mut self, id: Id, cause: Error) {
        let link = &mut self.links[id];
        link.is_open = false;
        if link.failure.is_none() {
            link.failure = Some(cause);
            self.to_end.push(id);
            self.needs_keeper = true;
        }
    }

    #[cold]
    pub fn lose_link(&mut self, id: Id, cause: impl Display, remedy: &str) {
        self.end_link(id, lost(self.remote_of(id), cause, remedy));
    }

    #[cold]
    pub fn blame_peer(&mut self, id: Id, violation: Violation) {
        self.links[id].is_distrusted = true;
        let error = lost(
            self.remote_of(id),
            format_args!("the peer sent {violation}"),
            "Check that it is a Verbena endpoint",
        );
        self.end_link(id, error.clone());
        // It may have left before its frame was read.
        self.links[id].failure = Some(error);
    }

    #[cold]
    pub fn end_bay(&mut self, id: Id, cause: &Error) {
        for link in Vec::from_iter(self.bays[id].links()) {
            self.end_link(link, cause.clone());
        }
    }

    /// The peer will send no more messages, and take none.
    #[cold]
    pub fn hear_closing(&mut self, id: Id) {
        let cause = peer_closed(self.remote_of(id));
        self.links[id].peer_is_closing = true;
        self.drop_outgoing(id, false, &cause);
        self.detach(id, &cause);
    }

    fn drop_outgoing(&mut self, id: Id, only_blocking: bool, cause: &Error) {
        for message in std::mem::take(&mut self.links[id].outgoing) {
            if only_blocking && !message.is_blocking {
                self.links[id].outgoing.push_back(message);
            } else {
                self.pool.release(message.part.block);
                self.report(message.token, Err(cause.clone()));
            }
        }
    }

    /// Tells a link's peer, and whoever waits for it, that nothing more will come that way.
    fn detach(&mut self, id: Id, cause: &Error) {
        let link = &self.links[id];
        let (owner, mailbox) = (link.mailbox, &mut self.mailboxes[link.mailbox]);
        let is_other = |other: &&Id| {
            **other != id
                && self.links[**other].peer == link.peer
                && !self.links[**other].peer_is_closing
        };
        let other = mailbox.links.iter().find(is_other).copied();
        let peer = &mut mailbox.peers[link.peer];
        if peer.link == Some(id) {
            peer.link = other;
            peer.unreported = std::mem::take(&mut peer.is_tried).then(|| cause.clone());
        }
        if other.is_none() && (link.was_open || !mailbox.is_tagged) {
            peer.end.get_or_insert_with(|| cause.clone());
        }
        self.serve_waiters(owner);
    }

    /// Gives back all that a link holds, once its queue pair is gone.
    pub fn bury(&mut self, id: Id) {
        let (remote, link) = (self.remote_of(id), &mut self.links[id]);
        let (owner, peer) = (link.mailbox, link.peer);
        let is_orderly = link.peer_is_closing && link.unfetched == 0 && !link.is_distrusted;
        let cause =
            link.failure.clone().filter(|_| !is_orderly).unwrap_or_else(|| peer_closed(remote));
        let has_lost_some = cause.kind() != failure::PEER_CLOSED
            && (link.has_undelivered() || link.flights.iter().any(|flight| flight.block.is_some()));
        let transfers =
            link.transfers.drain(..).map(|transfer| (Some(transfer.local.block), transfer.then));
        let offers = link.offers.drain().map(|(part, token)| (Some(part.block), Then::Tell(token)));
        let flights = link.flights.drain(..).map(|flight| (flight.block, flight.then));
        let held: Vec<_> = flights
            .chain(transfers)
            .chain(offers)
            .chain([(link.scratch.take(), Then::Tell(0))])
            .collect();
        if let Some(bay) = self.bays.get_mut(link.bay) {
            bay.promised -= link.credits.granted() + CONTROL;
            bay.dismiss(id);
        }
        for (block, then) in held {
            block.inspect(|block| self.pool.release(*block));
            if let Then::Tell(token) | Then::Finish(token, _) = then {
                self.report(token, Err(cause.clone()));
            }
        }
        self.drop_outgoing(id, false, &cause);
        // What follows a message that will never come goes too, so that the program sees no gap.
        let mut is_past_gap = false;
        self.drop_arrivals(owner, |arrival| {
            is_past_gap |= arrival.link == id && !matches!(arrival.body, Body::Here(_));
            is_past_gap && arrival.link == id
        });
        self.detach(id, &cause);
        let was_open = self.links.remove(id).is_some_and(|link| link.was_open);
        let mailbox = &mut self.mailboxes[owner];
        mailbox.links.retain(|other| *other != id);
        mailbox.starved.retain(|other| *other != id);
        if let Some(closing) = mailbox.closing.as_mut().filter(|_| has_lost_some) {
            closing.failure.get_or_insert(cause.clone());
        }
        if mailbox.is_tagged {
            self.forget_if_removed(owner, peer);
        } else if !was_open {
            let opener = std::mem::take(&mut mailbox.opener);
            self.report(opener, Err(cause));
            self.shut(owner, Duration::ZERO, 0);
        }
        self.finish_closing(owner);
    }

    /// Starts to close a mailbox. The token is told once its links have delivered what was sent and
    /// ended, or have been cut off after `linger`.
    pub fn shut(&mut self, id: Id, linger: Duration, token: Token) {
        let Some(mailbox) = self.mailboxes.get_mut(id) else { return self.report(token, Ok(0)) };
        let deadline = Instant::now() + linger;
        let closing =
            mailbox.closing.get_or_insert(Closing { tokens: Vec::new(), deadline, failure: None });
        closing.deadline = closing.deadline.min(deadline);
        closing.tokens.push(token);
        let opener = std::mem::take(&mut mailbox.opener);
        for token in
            Vec::from_iter(mailbox.waiters.drain(..).map(|waiter| waiter.1).chain([opener]))
        {
            self.report(token, Err(handle::closed("wait", "endpoint")));
        }
        self.drop_arrivals(id, |_| true);
        for link in self.mailboxes[id].links.clone() {
            self.close_link(link, &handle::closed("send", "endpoint"));
        }
        self.cut_off_if_late(id, Instant::now());
        self.finish_closing(id);
        self.needs_keeper = true;
    }

    fn close_link(&mut self, id: Id, cause: &Error) {
        self.drop_outgoing(id, true, cause);
        let link = &mut self.links[id];
        link.is_closing = true;
        if !link.was_open && link.outgoing.is_empty() {
            self.end_link(id, peer_closed(self.remote_of(id)));
        }
        self.schedule(id);
    }

    fn cut_off_if_late(&mut self, id: Id, now: Instant) {
        let mailbox = &self.mailboxes[id];
        if mailbox.closing.as_ref().is_some_and(|closing| closing.deadline <= now) {
            for link in mailbox.links.clone() {
                self.end_link(link, fail!(
                    TIMEOUT,
                    "The endpoint was closed before {} had taken all that was sent, and the rest is lost. Check \
                     that the peer receives, or allow close more time.",
                    self.remote_of(link)
                ));
            }
        }
    }

    fn finish_closing(&mut self, id: Id) {
        if !self
            .mailboxes
            .get(id)
            .is_some_and(|mailbox| mailbox.closing.is_some() && mailbox.links.is_empty())
        {
            return;
        }
        let Some(mailbox) = self.mailboxes.remove(id) else { return };
        self.past_counters = sum(self.past_counters, mailbox.counters);
        if let Some(door) = self.doors.get_mut(mailbox.door) {
            door.forget(id);
        }
        if let Some(closing) = mailbox.closing {
            for token in closing.tokens {
                self.report(token, closing.failure.clone().map_or(Ok(0), Err));
            }
        }
    }

    /// Closes a tagged endpoint's links to one peer, and forgets it once they have ended.
    pub fn remove_peer(&mut self, id: Id, peer: Id) {
        let Some(mailbox) = self.mailboxes.get_mut(id) else { return };
        let Some(entry) = mailbox.peers.get_mut(peer) else { return };
        (entry.is_removed, entry.link, entry.end) = (true, None, Some(removed_peer()));
        let links: Vec<Id> =
            mailbox.links.iter().copied().filter(|link| self.links[*link].peer == peer).collect();
        self.drop_arrivals(id, |arrival| arrival.peer == peer);
        links.into_iter().for_each(|link| self.close_link(link, &removed_peer()));
        self.serve_waiters(id);
        self.forget_if_removed(id, peer);
        self.needs_keeper = true;
    }

    fn forget_if_removed(&mut self, id: Id, peer: Id) {
        let mailbox = &mut self.mailboxes[id];
        if mailbox.peers[peer].is_removed
            && mailbox.links.iter().all(|link| self.links[*link].peer != peer)
        {
            mailbox.peers.remove(peer);
        }
    }

    /// Time is counted in ticks, so that a pause of this process is not held against its peers.
    pub fn tick(&mut self, length: Duration) {
        let keepalive = Duration::from_nanos(self.settings.keepalive);
        let ticks_in = |span: Duration| {
            span.as_nanos().div_ceil(length.as_nanos()).min(u32::MAX.into()) as u32
        };
        let most_silence = ticks_in(keepalive);
        for id in self.links.ids_where(|link| link.is_open) {
            let link = &mut self.links[id];
            link.silent_ticks = if std::mem::take(&mut link.has_been_heard) {
                0
            } else {
                link.silent_ticks.saturating_add(1)
            };
            if !std::mem::take(&mut link.has_sent_lately)
                && link.credits.has_surplus()
                && link.outgoing.is_empty()
            {
                link.surrenders = true;
                link.to_say.get_or_insert(0);
            }
            if most_silence > 0 && link.silent_ticks == most_silence.div_ceil(3) {
                link.to_say = Some(flag::PING);
            }
            if most_silence > 0 && link.silent_ticks > most_silence {
                let remedy = "Check that it runs and that the link is up, or raise EndpointOptions.keepalive";
                self.lose_link(id, format_args!("the peer was silent for {keepalive:?}"), remedy);
            } else if link.to_say.is_some() || link.unfetched > 0 {
                self.schedule(id);
            }
        }
        let now = Instant::now();
        for id in self.mailboxes.ids_where(|mailbox| mailbox.closing.is_some()) {
            self.cut_off_if_late(id, now);
        }
        self.pool.has_news |= self.pool.trouble.take().is_some();
        self.pool.retire_idle(ticks_in(Duration::from_nanos(self.settings.idle_release)));
    }
}
