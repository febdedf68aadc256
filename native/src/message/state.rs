//! All that a group's lock guards, and the steps that move it along.

use std::collections::VecDeque;

use super::acceptor::Door;
use super::endpoint::Mailbox;
use super::leases::Leases;
use super::link::Link;
use super::pool::Pool;
use super::queue_group::Bay;
use super::table::{Id, Table};
use crate::abi::records::{Counters, GroupSettings};
use crate::error::Result;
use crate::sync::gate::Guard;

/// Names a future in Java. 0 is none.
pub type Token = u64;

/// A call on one endpoint polls its own bay, and every so many calls poll them all.
pub const CALLS_PER_ROUND: u32 = 64;

pub struct State {
    pub settings: GroupSettings,
    pub is_closed: bool,
    pub pool: Pool,
    pub leases: Leases,
    pub bays: Table<Bay>,
    pub bay_ids: Vec<Id>,
    pub links: Table<Link>,
    pub mailboxes: Table<Mailbox>,
    pub doors: Table<Door>,
    pub past_counters: Counters,
    /// Numbers arrivals and searches.
    pub serial: u64,
    pub polls: u32,
    /// Whether the running call is a receive of the program's.
    pub is_receiving: bool,

    /// Links that may have something to post.
    pub runnable: VecDeque<Id>,
    /// Links and tokens that wait for the pool.
    pub starved: Vec<Id>,
    pub awaiting_memory: Vec<Token>,

    pub reports: VecDeque<(Token, Result<u64>)>,
    pub to_dial: Vec<Id>,
    pub to_end: Vec<Id>,
    /// Whether the keeper must be woken once the lock is free.
    pub needs_keeper: bool,
    /// Whether a completion will wake it anyway.
    pub is_armed: bool,
}

impl State {
    pub fn new(settings: GroupSettings) -> Result<Self> {
        Ok(Self {
            settings,
            is_closed: false,
            pool: Pool::new(settings.budget),
            leases: Leases::new()?,
            bays: Table::default(),
            bay_ids: Vec::new(),
            links: Table::default(),
            mailboxes: Table::default(),
            doors: Table::default(),
            past_counters: Counters::default(),
            serial: 0,
            polls: 0,
            is_receiving: false,
            runnable: VecDeque::new(),
            starved: Vec::new(),
            awaiting_memory: Vec::new(),
            reports: VecDeque::new(),
            to_dial: Vec::new(),
            to_end: Vec::new(),
            needs_keeper: false,
            is_armed: false,
        })
    }

    #[inline(always)]
    pub fn report(&mut self, token: Token, outcome: Result<u64>) {
        if token != 0 {
            self.reports.push_back((token, outcome));
            self.needs_keeper = true;
        }
    }

    /// Notes that a token now waits, so that the keeper does not leave the polling to the program.
    #[inline(always)]
    pub fn expect_report(&mut self) {
        self.needs_keeper |= !self.is_armed;
    }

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

    /// Polls for a call on one mailbox, and does what follows.
    #[inline(always)]
    pub fn progress(&mut self, mailbox: Id, guard: &Guard) {
        self.polls = self.polls.wrapping_add(1);
        let own = self.mailboxes.get(mailbox).and_then(|mailbox| match mailbox.links[..] {
            [only] if self.polls % CALLS_PER_ROUND != 0 => Some(self.links[only].bay),
            _ => None,
        });
        match own {
            Some(bay) => self.poll_bay(bay, guard),
            None => self.poll_all(guard),
        };
        self.run(guard);
    }

    /// Returns how many completions there were.
    pub fn poll_all(&mut self, guard: &Guard) -> usize {
        (0..self.bay_ids.len()).map(|at| self.poll_bay(self.bay_ids[at], guard)).sum()
    }

    #[inline(always)]
    pub fn has_errands(&self) -> bool {
        !(self.runnable.is_empty() && self.starved.is_empty() && self.awaiting_memory.is_empty())
    }

    /// Gives each link that has work one turn.
    #[inline(always)]
    pub fn run(&mut self, guard: &Guard) {
        if !(self.starved.is_empty() && self.awaiting_memory.is_empty()) {
            self.share_out_memory();
        }
        for _ in 0..self.runnable.len() {
            let Some(id) = self.runnable.pop_front() else { break };
            if let Some(link) = self.links.get_mut(id) {
                link.is_runnable = false;
                self.pump(id, guard);
            }
        }
    }

    #[cold]
    pub fn share_out_memory(&mut self) {
        if !std::mem::take(&mut self.pool.has_news) {
            return;
        }
        while let Some(token) = self.awaiting_memory.pop() {
            self.report(token, Ok(0));
        }
        for _ in 0..self.starved.len() {
            let id = self.starved.remove(0);
            if let Some(link) = self.links.get_mut(id) {
                link.is_starved = false;
                let mailbox = link.mailbox;
                self.schedule(id);
                self.serve_waiters(mailbox);
            }
        }
    }

    /// Has a link tried again once the pool has news.
    pub fn starve(&mut self, id: Id) {
        if !std::mem::replace(&mut self.links[id].is_starved, true) {
            self.starved.push(id);
        }
    }

    /// Withdraws what a token waits for. Returns false if it is too late.
    pub fn cancel(&mut self, owner: Id, token: Token) -> bool {
        fn remove<T>(queue: &mut VecDeque<T>, picked: impl Fn(&T) -> bool) -> Option<T> {
            queue.iter().position(picked).and_then(|at| queue.remove(at))
        }
        if let Some(at) = self.awaiting_memory.iter().position(|other| *other == token) {
            self.awaiting_memory.swap_remove(at);
            return true;
        }
        if self
            .doors
            .get_mut(owner)
            .and_then(|door| remove(&mut door.takers, |taker| *taker == token))
            .is_some()
        {
            return true;
        }
        let Some(mailbox) = self.mailboxes.get_mut(owner) else { return false };
        if mailbox.opener == token {
            mailbox.opener = 0;
            self.shut(owner, std::time::Duration::ZERO, 0);
            return true;
        }
        if remove(&mut mailbox.waiters, |waiter| waiter.1 == token).is_some() {
            return true;
        }
        let found = mailbox.links.iter().find_map(|id| {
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
