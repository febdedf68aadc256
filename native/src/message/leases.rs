//! Leases: the program's references to blocks of the pool. Java reads each lease's `LeaseInfo` from
//! a table that only this side writes.

use std::sync::Arc;

use super::pool::{Owner, Part, Purpose, Share};
use super::state::{State, Token};
use super::table::{Id, Table, index_of};
use crate::abi::codes::access;
use crate::abi::codes::endpoint::MAX_LEASES;
use crate::abi::records::{LeaseInfo, ShareInfo};
use crate::error::{Bytes, Error, Result, fail};
use crate::memory::{Mapping, Pages};

pub struct Leases {
    parts: Table<Part>,
    pub info_table: Arc<Mapping>,
}

impl Leases {
    pub fn new() -> Result<Self> {
        let info_table =
            Mapping::private_of(Pages::OnDemand, MAX_LEASES as usize * size_of::<LeaseInfo>())?;
        Ok(Self { parts: Table::default(), info_table: Arc::new(info_table) })
    }

    pub fn count(&self) -> usize {
        self.parts.len()
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.parts.len() < MAX_LEASES as usize
    }

    #[inline(always)]
    pub fn check_room(&self) -> Result<()> {
        if self.has_room() {
            return Ok(());
        }
        Err(fail!(
            LIMIT,
            "Cannot lease a buffer: {MAX_LEASES} are open, which is the limit. Close those that are done with."
        ))
    }

    /// Takes over one reference to the part's block. The caller has checked that there is room.
    #[inline(always)]
    pub fn open(&mut self, part: Part, tag: u64, source: u64) -> Id {
        let id = self.parts.insert(part);
        let info = LeaseInfo {
            slab: part.block.slab,
            offset: part.offset,
            length: part.length,
            tag,
            source,
        };
        let entry = self
            .info_table
            .start()
            .cast::<LeaseInfo>()
            .wrapping_add(index_of(id) % MAX_LEASES as usize);
        // SAFETY: the mapping is page-aligned and has that many entries.
        unsafe { entry.write_volatile(info) };
        id
    }

    #[inline(always)]
    pub fn find(&self, lease: Id) -> Option<Part> {
        self.parts.get(lease).copied()
    }

    #[inline(always)]
    pub fn part(&self, lease: Id) -> Result<Part> {
        self.find(lease).ok_or_else(lease_closed)
    }

    /// Ends a lease, and passes its reference to the caller.
    #[inline(always)]
    pub fn end(&mut self, lease: Id) -> Option<Part> {
        self.parts.remove(lease)
    }
}

#[cold]
pub fn lease_closed() -> Error {
    fail!(
        STATE,
        "Cannot use the buffer: it was closed or sent. Acquire another, or send a slice to keep it."
    )
}

impl State {
    /// Leases a new buffer from the slabs that the pool has. Returns 0 if it cannot, and a token
    /// then gets the lease as its result.
    #[inline(always)]
    pub fn acquire(&mut self, length: u64, purpose: Purpose, token: Token) -> Result<Id> {
        self.leases.check_room()?;
        if !self.pool.could_lease(length, 0) {
            return Err(self.over_budget(length));
        }
        if let Some(part) = self.pool.allocate(length, purpose) {
            return Ok(self.leases.open(part, 0, 0));
        }
        if token != 0 {
            self.pool.wait(Owner::Caller(token), length, purpose);
            self.expect_result();
        }
        Ok(0)
    }

    /// Leases a block that was allocated for the program, or gives it back if it cannot.
    pub fn lease_acquired(&mut self, part: Part) -> Result<Id> {
        self.leases.check_room().inspect_err(|_| self.pool.release(part.block))?;
        Ok(self.leases.open(part, 0, 0))
    }

    #[cold]
    pub fn over_budget(&self, length: u64) -> Error {
        let held = self.pool.used(Share::Program);
        if self.pool.could_lease(length, held) {
            return fail!(
                LIMIT,
                "Cannot lease {}: the pool's budget of {} has no room, with {} in received messages, {} in \
                 receive buffers and {} in the program's buffers. Close received messages, or raise \
                 EndpointOptions.memoryBudget.",
                Bytes(length),
                Bytes(self.pool.budget),
                Bytes(self.pool.used(Share::Messages)),
                Bytes(self.pool.used(Share::Connections)),
                Bytes(held)
            );
        }
        fail!(
            LIMIT,
            "Cannot lease {}: the program holds {} and may hold {}, which is half of the pool's budget. \
             Close buffers, wait for sends to finish, or raise EndpointOptions.memoryBudget.",
            Bytes(length),
            Bytes(held),
            Bytes(self.pool.budget / 2)
        )
    }

    #[inline(always)]
    pub fn release(&mut self, lease: Id) {
        if let Some(part) = self.leases.end(lease) {
            self.pool.release(part.block);
        }
    }

    /// A range of a lease, checked against its bounds.
    #[inline(always)]
    pub fn range(&self, lease: Id, offset: u64, length: u64) -> Result<Part> {
        let whole = self.leases.part(lease)?;
        whole.slice(offset, length).ok_or_else(|| {
            fail!(
                RANGE,
                "Cannot use {} bytes at offset {}: the buffer has {}. Keep the range inside it.",
                length as i64,
                offset as i64,
                whole.length
            )
        })
    }

    pub fn slice(&mut self, lease: Id, offset: u64, length: u64) -> Result<Id> {
        self.leases.check_room()?;
        let part = self.range(lease, offset, length)?;
        self.pool.retain(part.block);
        Ok(self.leases.open(part, 0, 0))
    }

    /// The address, key and rights by which a connected endpoint's peer reaches a lease.
    pub fn share(&mut self, endpoint: Id, lease: Id) -> Result<ShareInfo> {
        let (link, part) = (self.only_link(endpoint, "share a buffer")?, self.leases.part(lease)?);
        let slab = &self.pool.slabs[part.block.slab];
        if slab.class.is_some() {
            return Err(fail!(
                ARGUMENT,
                "Cannot share a pooled buffer: its memory serves others once it is closed. Make it with \
                 BufferPool.allocateShared or map."
            ));
        }
        let key = slab.keys[self.links[link].device_index].remote;
        Ok(ShareInfo {
            address: self.pool.address(part),
            key: key.into(),
            rights: (slab.rights & access::ANY_REMOTE).into(),
        })
    }
}
