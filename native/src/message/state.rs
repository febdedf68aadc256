//! Everything that a group's lock guards, and the scheduling of its links.

use std::collections::VecDeque;

use super::acceptor::EndpointAcceptor;
use super::endpoint::Endpoint;
use super::leases::Leases;
use super::link::Link;
use super::pool::Pool;
use super::queue_group::QueueGroup;
use super::table::{Id, Table};
use crate::abi::records::{Counters, GroupSettings};
use crate::error::Result;
use crate::sync::gate::Guard;

/// Identifies the Java future or thread that waits for an operation's result. 0 means that nobody
/// waits.
pub type Token = u64;

/// A call on an endpoint polls only its own queue group, except that one call in this many polls
/// them all.
pub const FULL_POLL_INTERVAL: u32 = 64;

pub struct State {
    pub settings: GroupSettings,
    pub is_closed: bool,
    pub pool: Pool,
    pub leases: Leases,
    pub queue_groups: Table<QueueGroup>,
    pub queue_group_ids: Vec<Id>,
    pub links: Table<Link>,
    pub endpoints: Table<Endpoint>,
    pub acceptors: Table<EndpointAcceptor>,
    /// The summed counters of the endpoints that have closed.
    pub closed_counters: Counters,
    /// Counts the program's polls, so that the progress loop can tell when to back off.
    pub polls: u32,
    /// Whether the running call is a receive of the program's.
    pub is_receiving: bool,

    /// Links that may have something to post.
    pub runnable: VecDeque<Id>,
    /// Links with a request that the pool has served or refused, which a tick may have to drop.
    pub settled_links: Vec<Id>,

    /// Finished operations, which the progress loop hands to Java.
    pub results: VecDeque<(Token, Result<u64>)>,
    /// Links that the progress loop must connect or tear down, since both are slow.
    pub to_connect: Vec<Id>,
    pub to_tear_down: Vec<Id>,
    /// Whether the progress loop must be woken once the lock is released.
    pub needs_wakeup: bool,
    /// Whether the completion queues are armed, so that the next completion wakes the progress
    /// loop.
    pub is_armed: bool,
}

impl State {
    pub fn new(settings: GroupSettings) -> Result<Self> {
        Ok(Self {
            settings,
            is_closed: false,
            pool: Pool::new(settings.budget),
            leases: Leases::new()?,
            queue_groups: Table::default(),
            queue_group_ids: Vec::new(),
            links: Table::default(),
            endpoints: Table::default(),
            acceptors: Table::default(),
            closed_counters: Counters::default(),
            polls: 0,
            is_receiving: false,
            runnable: VecDeque::new(),
            settled_links: Vec::new(),
            results: VecDeque::new(),
            to_connect: Vec::new(),
            to_tear_down: Vec::new(),
            needs_wakeup: false,
            is_armed: false,
        })
    }

    #[inline(always)]
    pub fn push_result(&mut self, token: Token, outcome: Result<u64>) {
        if token != 0 {
            self.results.push_back((token, outcome));
            self.needs_wakeup = true;
        }
    }

    /// Notes that a token now waits for a completion. The program may stop polling, so the progress
    /// loop is woken unless it has armed the queues.
    #[inline(always)]
    pub fn expect_result(&mut self) {
        self.needs_wakeup |= !self.is_armed;
    }

    /// Queues a link for [`Self::run_scheduled`].
    #[inline(always)]
    pub fn schedule(&mut self, id: Id) {
        if self
            .links
            .get_mut(id)
            .is_some_and(|link| !std::mem::replace(&mut link.is_runnable, true))
        {
            self.runnable.push_back(id);
        }
    }

    /// Polls on behalf of a call on one endpoint, and then runs the scheduled links.
    #[inline(always)]
    pub fn progress(&mut self, endpoint: Id, guard: &Guard) {
        self.polls = self.polls.wrapping_add(1);
        let own_queue_group =
            self.endpoints.get(endpoint).and_then(|endpoint| match endpoint.links[..] {
                [only] if self.polls % FULL_POLL_INTERVAL != 0 => {
                    Some(self.links[only].queue_group)
                }
                _ => None,
            });
        match own_queue_group {
            Some(queue_group) => self.poll_queue_group(queue_group, guard),
            None => self.poll_all(guard),
        };
        self.run_scheduled(guard);
    }

    /// Returns how many completions there were.
    pub fn poll_all(&mut self, guard: &Guard) -> usize {
        (0..self.queue_group_ids.len())
            .map(|at| self.poll_queue_group(self.queue_group_ids[at], guard))
            .sum()
    }

    #[inline(always)]
    pub fn has_pending_work(&self) -> bool {
        !self.runnable.is_empty() || self.pool.should_serve
    }

    /// Gives each link that has work one turn.
    #[inline(always)]
    pub fn run_scheduled(&mut self, guard: &Guard) {
        if self.pool.should_serve {
            self.serve_memory_waiters(guard);
        }
        for _ in 0..self.runnable.len() {
            let Some(id) = self.runnable.pop_front() else { break };
            if let Some(link) = self.links.get_mut(id) {
                link.is_runnable = false;
                self.progress_link(id, guard);
            }
        }
    }

    /// Cancels the operation that a token waits for. `owner` is its endpoint or acceptor. Returns
    /// false if it is too late.
    pub fn cancel(&mut self, owner: Id, token: Token) -> bool {
        fn remove<T>(queue: &mut VecDeque<T>, predicate: impl Fn(&T) -> bool) -> Option<T> {
            queue.iter().position(predicate).and_then(|at| queue.remove(at))
        }
        if let Some(ticket) = self.pool.ticket_of(token) {
            self.pool.cancel(ticket);
            return true;
        }
        if self
            .acceptors
            .get_mut(owner)
            .and_then(|acceptor| remove(&mut acceptor.accept_tokens, |other| *other == token))
            .is_some()
        {
            return true;
        }
        let Some(endpoint) = self.endpoints.get_mut(owner) else { return false };
        if endpoint.connect_token == token {
            endpoint.connect_token = 0;
            self.shut_down_endpoint(owner, std::time::Duration::ZERO, 0);
            return true;
        }
        if endpoint.matcher.cancel(token) {
            return true;
        }
        let found = endpoint.links.iter().find_map(|id| {
            remove(&mut self.links[*id].outgoing, |message| message.token == token)
                .map(|message| (*id, message))
        });
        found
            .inspect(|(link, message)| {
                self.pool.release(message.part.block);
                self.schedule(*link);
            })
            .is_some()
    }
}
