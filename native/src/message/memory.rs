//! How links and receives get memory from the pool, and wait for it.

use super::pool::{Part, Quota};
use super::state::State;
use super::table::Id;
use crate::error::Result;

/// Why a large message is fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    /// A receive waits for it, or its sender waits to close.
    Needed,
    /// No receive has asked for it yet.
    Ahead,
}

impl State {
    /// A buffer to fetch one of a link's large messages into. If there is none now, the link is
    /// scheduled and its endpoint's receives are matched again once there is.
    pub fn allocate_for_fetch(&mut self, link: Id, length: u64, fetch: Fetch) -> Option<Part> {
        let quota = if fetch == Fetch::Needed { Quota::Unlimited } else { Quota::ReadAhead };
        let part = self.pool.allocate(length, quota);
        if part.is_none() {
            self.await_memory(link);
        }
        part
    }

    /// Fails if a needed fetch got no buffer because the system refused the memory.
    pub fn check_fetch_refused(&mut self, _link: Id, length: u64) -> Result<()> {
        self.pool.check_grow_error(length)
    }

    /// Leases a message to the program. The caller has checked that the leases have room.
    #[inline(always)]
    pub fn lease_received(&mut self, part: Part, tag: u64, peer: Id) -> Id {
        self.leases.open(part, tag, peer)
    }

    /// Ends the waits of a link that is being freed.
    pub fn stop_awaiting_memory(&mut self, link: Id) {
        self.links_awaiting_memory.retain(|other| *other != link);
    }

    /// The pool's timer. A slab that has been empty for more than `idle_ticks` is given back.
    pub fn tick_pool(&mut self, idle_ticks: u32) {
        self.pool.should_retry |= self.pool.grow_error.take().is_some();
        self.pool.retire_idle(idle_ticks);
    }
}
