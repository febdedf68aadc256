//! How links and receives get memory from the pool, and what becomes of the blocks that it hands
//! to waiters.

use super::pool::{Owner, Part, Purpose, Ticket, Waiter, class_of};
use super::progress_loop::tick_length;
use super::state::State;
use super::table::Id;
use crate::error::{Error, Result};
use crate::sync::gate::Guard;

/// Why a large message is fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    /// A receive waits for it, or its sender waits to close.
    Needed,
    /// No receive has asked for it yet.
    Ahead,
}

/// A link's request for a block. A link has at most one for each size class.
pub struct BlockRequest {
    class: usize,
    ticket: Ticket,
    /// `None` while it waits. Then the block, or why the system refused a slab for it.
    outcome: Option<Result<Part>>,
    /// Whether a tick has seen the outcome. The next one drops it, since the receive that wanted it
    /// must have given up.
    is_stale: bool,
}

impl State {
    /// A buffer to fetch one of a link's large messages into. If a needed fetch gets none now, the
    /// link is scheduled and its endpoint's receives are matched again once it can.
    pub fn allocate_for_fetch(&mut self, link: Id, length: u64, fetch: Fetch) -> Option<Part> {
        let purpose = if fetch == Fetch::Needed { Purpose::Fetch } else { Purpose::FetchAhead };
        if let Some(at) = self.find_request(link, length) {
            if let Some(Ok(part)) = self.links[link].block_requests[at].outcome {
                self.links[link].block_requests.swap_remove(at);
                return Some(Part { length, ..part });
            }
        }
        if self.keep_request(link, length, purpose) {
            return None;
        }
        let part = self.pool.allocate(length, purpose);
        if part.is_none() {
            self.add_request(link, length, purpose);
        }
        part
    }

    /// Asks for the block of one more receive, which the pool has just declined to allocate.
    #[cold]
    pub fn await_receive_block(&mut self, link: Id, purpose: Purpose) {
        if !self.keep_request(link, 0, purpose) {
            self.add_request(link, 0, purpose);
        }
    }

    fn find_request(&self, link: Id, length: u64) -> Option<usize> {
        self.links[link].block_requests.iter().position(|request| request.class == class_of(length))
    }

    /// Whether the link has a request that covers this one. One that is less urgent is dropped.
    fn keep_request(&mut self, link: Id, length: u64, purpose: Purpose) -> bool {
        let Some(at) = self.find_request(link, length) else { return false };
        if !self.links[link].block_requests[at].ticket.purpose.is_optional()
            || purpose.is_optional()
        {
            return true;
        }
        let request = self.links[link].block_requests.swap_remove(at);
        self.drop_request(request);
        false
    }

    fn add_request(&mut self, link: Id, length: u64, purpose: Purpose) {
        // What nobody needs yet waits for a new slab, but not for others to give memory back.
        if !purpose.is_optional() || self.pool.fits(length, purpose) {
            let ticket = self.pool.wait(Owner::Link(link), length, purpose);
            let request =
                BlockRequest { class: class_of(length), ticket, outcome: None, is_stale: false };
            self.links[link].block_requests.push(request);
        }
    }

    fn drop_request(&mut self, request: BlockRequest) {
        match request.outcome {
            None => _ = self.pool.cancel(request.ticket),
            Some(Ok(part)) => self.pool.release(part.block),
            Some(Err(_)) => {}
        }
    }

    /// Fails if a needed fetch got no buffer because the system refused the memory.
    pub fn check_fetch_refused(&mut self, link: Id, length: u64) -> Result<()> {
        let Some(at) = self.find_request(link, length) else { return Ok(()) };
        let requests = &mut self.links[link].block_requests;
        let Some(Err(error)) = requests[at].outcome.clone() else { return Ok(()) };
        requests.swap_remove(at);
        Err(error)
    }

    /// Leases a message to the program. The caller has checked that the leases have room.
    #[inline(always)]
    pub fn lease_received(&mut self, part: Part, tag: u64, peer: Id) -> Id {
        self.pool.charge_as_message(part.block);
        self.leases.open(part, tag, peer)
    }

    /// Ends the waits of a link that is being freed.
    pub fn stop_awaiting_memory(&mut self, link: Id) {
        for request in std::mem::take(&mut self.links[link].block_requests) {
            self.drop_request(request);
        }
    }

    /// Gives each waiter that the pool can serve its block. It may schedule links.
    #[cold]
    pub fn serve_memory_waiters(&mut self, guard: &Guard) {
        while let Some((waiter, part)) = self.pool.serve() {
            match (waiter.owner, waiter.ticket.purpose) {
                (Owner::Caller(token), _) => {
                    let lease = self.lease_acquired(part);
                    self.push_result(token, lease);
                }
                (Owner::Link(link), Purpose::Receive | Purpose::SpareReceive) => {
                    self.links[link]
                        .block_requests
                        .retain(|request| request.ticket != waiter.ticket);
                    self.post_awaited_receive(link, part, guard);
                }
                (Owner::Link(link), _) => self.settle_request(link, waiter, Ok(part)),
            }
        }
    }

    /// Serves the waiters at the end of a call, and leaves their links to the progress loop.
    #[cold]
    pub fn finish_serving(&mut self, guard: &Guard) {
        self.serve_memory_waiters(guard);
        self.needs_wakeup |= !self.runnable.is_empty();
    }

    fn post_awaited_receive(&mut self, id: Id, part: Part, guard: &Guard) {
        let link = &self.links[id];
        if link.is_open && !self.queue_groups[link.queue_group].has_unreserved_receive() {
            self.repost(link.queue_group, part.block, guard);
        } else {
            self.pool.release(part.block);
        }
        // At once, or another link of the queue group could reserve the receive.
        self.replenish_credits(id, false, guard);
    }

    /// Tells a waiter that the system refused the slab that it needs.
    pub fn refuse_memory_waiter(&mut self, ticket: Ticket, error: Error) {
        let Some(waiter) = self.pool.cancel(ticket) else { return };
        match waiter.owner {
            Owner::Caller(token) => self.push_result(token, Err(error)),
            Owner::Link(link) => self.settle_request(link, waiter, Err(error)),
        }
    }

    fn settle_request(&mut self, id: Id, waiter: Waiter, outcome: Result<Part>) {
        let link = &mut self.links[id];
        if let Some(request) =
            link.block_requests.iter_mut().find(|request| request.ticket == waiter.ticket)
        {
            request.outcome = Some(outcome);
        }
        let endpoint = link.endpoint;
        self.settled_links.push(id);
        self.schedule(id);
        if waiter.ticket.purpose == Purpose::Fetch {
            self.match_pending_receives(endpoint);
        }
    }

    /// The pool's timer. A slab that has been empty for more than `idle_ticks` is given back.
    pub fn tick_pool(&mut self, idle_ticks: u32) {
        self.expire_requests();
        for waiter in self.pool.dismiss_optional_waiters() {
            if let Owner::Link(link) = waiter.owner {
                self.links[link].block_requests.retain(|request| request.ticket != waiter.ticket);
            }
        }
        self.pool.tick(tick_length(&self.settings));
        self.pool.slabs.retire_idle(idle_ticks);
    }

    /// Gives back the blocks that no receive came for, and lets refused links ask again.
    fn expire_requests(&mut self) {
        let mut ids = std::mem::take(&mut self.settled_links);
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            let Some(link) = self.links.get_mut(id) else { continue };
            for mut request in std::mem::take(&mut link.block_requests) {
                if request.is_stale || matches!(request.outcome, Some(Err(_))) {
                    self.drop_request(request);
                    self.schedule(id);
                    continue;
                }
                if request.outcome.is_some() {
                    request.is_stale = true;
                    self.settled_links.push(id);
                }
                self.links[id].block_requests.push(request);
            }
        }
    }
}
