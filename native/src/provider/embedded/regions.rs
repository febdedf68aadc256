//! This process's registered regions. Peers can write to the board, so our own accesses are
//! checked against this private table.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::board::{Grant, Indexes, KEY_GENERATION_BITS, MAX_REGIONS, index_of};
use super::payload::Span;
use crate::abi::layout::Segment;
use crate::error::Result;
use crate::sync::gate::Guard;
use crate::sync::published::Published;

pub struct Region {
    key: u32,
    pub grant: Grant,
    pub file: Option<OwnedFd>,
    /// Whether any peer was given `file`.
    pub exported: AtomicBool,
}

pub struct Regions {
    table: Published<Region, MAX_REGIONS>,
    indexes: Mutex<Indexes>,
}

impl Regions {
    pub fn new() -> Result<Self> {
        Ok(Self { table: Published::new()?, indexes: Indexes::below(MAX_REGIONS).into() })
    }

    /// Returns the new region's key.
    ///
    /// # Safety
    /// The granted range must stay mapped, and writable if the grant allows any write, until
    /// [`Self::remove`] returns.
    pub unsafe fn add(&self, grant: Grant, file: Option<OwnedFd>) -> Result<u32> {
        let (index, generation) = self.indexes.lock().take("memory regions")?;
        let key = index << KEY_GENERATION_BITS | generation;
        self.table.put(index as usize, Region { key, grant, file, exported: false.into() });
        Ok(key)
    }

    /// Returns once no thread of this process is using the region.
    pub fn remove(&self, key: u32) {
        self.table.remove(index_of(key));
        let next_generation = key.wrapping_add(1) % (1 << KEY_GENERATION_BITS);
        self.indexes.lock().give_back(index_of(key) as u32, next_generation);
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, key: u32, guard: &'a Guard) -> Option<&'a Region> {
        self.table.get(index_of(key), guard).filter(|region| region.key == key)
    }
}

/// The regions that one domain's queue pairs may use.
pub struct LocalMemory {
    pub regions: &'static Regions,
    pub domain: u64,
}

impl LocalMemory {
    /// The memory that a segment names, if its key allows these rights there.
    #[inline(always)]
    pub fn span<'a>(&self, segment: Segment, rights: u32, guard: &'a Guard) -> Option<Span<'a>> {
        let (region, length) =
            (self.regions.get(segment.local_key, guard)?, segment.length as usize);
        region.grant.locate(self.domain, rights, segment.address, length)?;
        // SAFETY: the range is inside a region, which `remove` keeps mapped while `guard` lives.
        Some(unsafe { Span::new(segment.address as *mut u8, length) })
    }
}
