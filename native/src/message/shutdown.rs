//! How links and endpoints end: by closing, by failure, or by a peer's silence.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::credits::CONTROL_CREDITS;
use super::endpoint::{Closing, removed_peer, sum};
use super::link::{OnComplete, lost, peer_closed};
use super::state::{State, Token};
use super::table::Id;
use super::wire_format::{Violation, flag};
use crate::abi::codes::failure;
use crate::error::{Error, fail};
use crate::handle;

impl State {
    /// Stops a link, and asks the progress loop to tear it down. Only the first cause is kept.
    #[cold]
    pub fn end_link(&mut self, id: Id, cause: Error) {
        let link = &mut self.links[id];
        link.is_open = false;
        if link.failure.is_none() {
            link.failure = Some(cause);
            self.to_tear_down.push(id);
            self.needs_wakeup = true;
        }
    }

    #[cold]
    pub fn lose_link(&mut self, id: Id, cause: impl Display, remedy: &str) {
        self.end_link(id, lost(self.remote_of(id), cause, remedy));
    }

    #[cold]
    pub fn on_violation(&mut self, id: Id, violation: Violation) {
        self.links[id].saw_violation = true;
        let error = lost(
            self.remote_of(id),
            format_args!("the peer sent {violation}"),
            "Check that it is a Verbena endpoint",
        );
        self.end_link(id, error.clone());
        // The peer's disconnect may have been seen before its frame. The violation is the real
        // cause.
        self.links[id].failure = Some(error);
    }

    #[cold]
    pub fn end_queue_group(&mut self, id: Id, cause: &Error) {
        for link in Vec::from_iter(self.queue_groups[id].links()) {
            self.end_link(link, cause.clone());
        }
    }

    /// The peer will send no more messages, and take none.
    #[cold]
    pub fn on_peer_closing(&mut self, id: Id) {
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
                self.push_result(message.token, Err(cause.clone()));
            }
        }
    }

    /// Detaches a link from its `Peer`, and fails the receives that only this link could have
    /// matched.
    fn detach(&mut self, id: Id, cause: &Error) {
        let link = &self.links[id];
        let (owner, endpoint) = (link.endpoint, &mut self.endpoints[link.endpoint]);
        let is_other = |other: &&Id| {
            **other != id
                && self.links[**other].peer == link.peer
                && !self.links[**other].peer_is_closing
        };
        let other = endpoint.links.iter().find(is_other).copied();
        let peer = &mut endpoint.peers[link.peer];
        if peer.link == Some(id) {
            peer.link = other;
            peer.unreported_error =
                std::mem::take(&mut peer.has_refused_send).then(|| cause.clone());
        }
        if other.is_none() && (link.was_open || !endpoint.is_tagged) {
            peer.end_cause.get_or_insert_with(|| cause.clone());
        }
        self.fail_receives_from(owner, link.peer);
    }

    /// Frees all that a link holds and fails its unfinished operations, once its queue pair is
    /// gone.
    pub fn free_link(&mut self, id: Id) {
        let (remote, link) = (self.remote_of(id), &mut self.links[id]);
        let (owner, peer) = (link.endpoint, link.peer);
        let is_orderly = link.peer_is_closing && link.unfetched_count == 0 && !link.saw_violation;
        let cause =
            link.failure.clone().filter(|_| !is_orderly).unwrap_or_else(|| peer_closed(remote));
        let has_lost_messages = cause.kind() != failure::PEER_CLOSED
            && (link.has_undelivered()
                || link.in_flight.iter().any(|request| request.block.is_some()));
        let transfers = link
            .transfers
            .drain(..)
            .map(|transfer| (Some(transfer.local.block), transfer.on_complete));
        let rendezvous_sends = link
            .rendezvous_sends
            .drain()
            .map(|(part, token)| (Some(part.block), OnComplete::PushResult(token)));
        let in_flight =
            link.in_flight.drain(..).map(|request| (request.block, request.on_complete));
        let held: Vec<_> = in_flight
            .chain(transfers)
            .chain(rendezvous_sends)
            .chain([(link.scratch.take(), OnComplete::PushResult(0))])
            .collect();
        if let Some(queue_group) = self.queue_groups.get_mut(link.queue_group) {
            queue_group.reserved -= link.credits.granted() + CONTROL_CREDITS;
            queue_group.remove_link(id);
        }
        for (block, on_complete) in held {
            block.inspect(|block| self.pool.release(*block));
            if let OnComplete::PushResult(token) | OnComplete::FinishTransfer(token, _) =
                on_complete
            {
                self.push_result(token, Err(cause.clone()));
            }
        }
        self.drop_outgoing(id, false, &cause);
        // A large message that was not fetched is lost. Drop the link's later messages too, so that
        // the program sees no gap.
        if self.links[id].unfetched_count > 0 {
            let mut is_past_gap = false;
            self.drop_unexpected(owner, |message| {
                is_past_gap |= message.link == id && !message.is_complete();
                is_past_gap && message.link == id
            });
        }
        self.detach(id, &cause);
        self.stop_awaiting_memory(id);
        let was_open = self.links.remove(id).is_some_and(|link| link.was_open);
        let endpoint = &mut self.endpoints[owner];
        endpoint.links.retain(|other| *other != id);
        endpoint.throttled_links.retain(|other| *other != id);
        if let Some(closing) = endpoint.closing.as_mut().filter(|_| has_lost_messages) {
            closing.failure.get_or_insert(cause.clone());
        }
        if endpoint.is_tagged {
            self.forget_if_removed(owner, peer);
        } else if !was_open {
            let connect_token = std::mem::take(&mut endpoint.connect_token);
            self.push_result(connect_token, Err(cause));
            self.shut_down_endpoint(owner, Duration::ZERO, 0);
        }
        self.finish_closing(owner);
    }

    /// Starts to close an endpoint. The token gets its result once the links have delivered what
    /// was sent and ended, or have been cut off after `linger`.
    pub fn shut_down_endpoint(&mut self, id: Id, linger: Duration, token: Token) {
        let Some(endpoint) = self.endpoints.get_mut(id) else {
            return self.push_result(token, Ok(0));
        };
        let deadline = Instant::now() + linger;
        let closing =
            endpoint.closing.get_or_insert(Closing { tokens: Vec::new(), deadline, failure: None });
        closing.deadline = closing.deadline.min(deadline);
        closing.tokens.push(token);
        let connect_token = std::mem::take(&mut endpoint.connect_token);
        for token in endpoint.matcher.cancel_all().into_iter().chain([connect_token]) {
            self.push_result(token, Err(handle::closed("wait", "endpoint")));
        }
        self.drop_unexpected(id, |_| true);
        for link in self.endpoints[id].links.clone() {
            self.close_link(link, &handle::closed("send", "endpoint"));
        }
        self.enforce_linger(id, Instant::now());
        self.finish_closing(id);
        self.needs_wakeup = true;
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

    fn enforce_linger(&mut self, id: Id, now: Instant) {
        let endpoint = &self.endpoints[id];
        if endpoint.closing.as_ref().is_some_and(|closing| closing.deadline <= now) {
            for link in endpoint.links.clone() {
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
            .endpoints
            .get(id)
            .is_some_and(|endpoint| endpoint.closing.is_some() && endpoint.links.is_empty())
        {
            return;
        }
        let Some(endpoint) = self.endpoints.remove(id) else { return };
        self.closed_counters = sum(self.closed_counters, endpoint.counters);
        if let Some(acceptor) = self.acceptors.get_mut(endpoint.acceptor) {
            acceptor.forget(id);
        }
        if let Some(closing) = endpoint.closing {
            for token in closing.tokens {
                self.push_result(token, closing.failure.clone().map_or(Ok(0), Err));
            }
        }
    }

    /// Closes a tagged endpoint's links to one peer, and forgets it once they have ended.
    pub fn remove_peer(&mut self, id: Id, peer: Id) {
        let Some(endpoint) = self.endpoints.get_mut(id) else { return };
        let Some(entry) = endpoint.peers.get_mut(peer) else { return };
        (entry.is_removed, entry.link, entry.end_cause) = (true, None, Some(removed_peer()));
        let links: Vec<Id> =
            endpoint.links.iter().copied().filter(|link| self.links[*link].peer == peer).collect();
        self.drop_unexpected(id, |message| message.peer == peer);
        links.into_iter().for_each(|link| self.close_link(link, &removed_peer()));
        self.fail_receives_from(id, peer);
        self.forget_if_removed(id, peer);
        self.needs_wakeup = true;
    }

    fn forget_if_removed(&mut self, id: Id, peer: Id) {
        let endpoint = &mut self.endpoints[id];
        if endpoint.peers[peer].is_removed
            && endpoint.links.iter().all(|link| self.links[*link].peer != peer)
        {
            endpoint.peers.remove(peer);
        }
    }

    /// Runs the timers: keepalive, linger, and giving back idle credits and slabs. Silence is
    /// counted in ticks and not by the clock, so that a pause of this process does not make its
    /// peers look dead.
    pub fn tick(&mut self, length: Duration) {
        let keepalive = Duration::from_nanos(self.settings.keepalive);
        let ticks_in = |period: Duration| {
            period.as_nanos().div_ceil(length.as_nanos()).min(u32::MAX.into()) as u32
        };
        let max_silent_ticks = ticks_in(keepalive);
        for id in self.links.ids_where(|link| link.is_open) {
            let link = &mut self.links[id];
            link.silent_ticks = if std::mem::take(&mut link.has_received_lately) {
                0
            } else {
                link.silent_ticks.saturating_add(1)
            };
            if !std::mem::take(&mut link.has_sent_lately)
                && link.credits.has_surplus()
                && link.outgoing.is_empty()
            {
                link.should_surrender = true;
                link.pending_control.get_or_insert(0);
            }
            if max_silent_ticks > 0 && link.silent_ticks == max_silent_ticks.div_ceil(3) {
                link.pending_control = Some(flag::PING);
            }
            if max_silent_ticks > 0 && link.silent_ticks > max_silent_ticks {
                let remedy = "Check that it runs and that the link is up, or raise EndpointOptions.keepalive";
                self.lose_link(id, format_args!("the peer was silent for {keepalive:?}"), remedy);
            } else if link.pending_control.is_some() || link.unfetched_count > 0 {
                self.schedule(id);
            }
        }
        let now = Instant::now();
        for id in self.endpoints.ids_where(|endpoint| endpoint.closing.is_some()) {
            self.enforce_linger(id, now);
        }
        self.tick_pool(ticks_in(Duration::from_nanos(self.settings.idle_release)));
    }
}
