//! Memory regions.

use std::any::Any;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::{Domain, insert_with_memory, within};
use crate::abi::codes::access;
use crate::abi::records::RegionFacts;
use crate::error::{Bytes, Result, fail};
use crate::handle::{Resource, named};
use crate::memory::{self, Mapping};
use crate::provider::Registration;

/// Moves whenever a region closes, so that prepared calls know to check theirs again. Never 0.
pub static CLOSINGS: AtomicU64 = AtomicU64::new(1);

pub struct Region {
    pub(super) address: u64,
    pub(super) length: u64,
    pub(super) domain: u64,
    pub(super) local_key: u32,
    pub(super) is_writable: bool,
    /// Declared before `owner`, so that it is dropped first.
    registration: Mutex<Option<Box<dyn Registration>>>,
    owner: Arc<dyn Any + Send + Sync>,
}

named!(Region, Region, "memory region");

impl Resource for Region {
    fn close(&self) {
        CLOSINGS.fetch_add(1, SeqCst);
        self.registration.lock().take();
        self.owner.downcast_ref::<Mapping>().inspect(|mapping| mapping.release_pages());
    }
}

impl Region {
    pub fn allocate(domain: &Domain, length: i64, rights: u32) -> Result<RegionFacts> {
        let length = check(domain, length, rights)?;
        let (mapping, file) = domain.backend.allocate(length)?;
        // SAFETY: the mapping is writable, and is its own owner.
        unsafe { Self::open(domain, mapping.start(), length, rights, file, Arc::new(mapping)) }
    }

    /// # Safety
    /// The range must stay mapped until `owner` is dropped, and be writable if `rights` allow writes.
    pub unsafe fn register(
        domain: &Domain,
        start: *mut u8,
        length: i64,
        rights: u32,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<RegionFacts> {
        // SAFETY: as our caller promises.
        unsafe { Self::open(domain, start, check(domain, length, rights)?, rights, None, owner) }
    }

    /// # Safety
    /// As for [`Self::register`].
    unsafe fn open(
        domain: &Domain,
        start: *mut u8,
        length: usize,
        rights: u32,
        file: Option<OwnedFd>,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<RegionFacts> {
        // SAFETY: the region drops `owner` only after the registration.
        let registration = unsafe { domain.backend.clone().register(start, length, rights, file) }?;
        let (local_key, remote_key) = (registration.local_key(), registration.remote_key());
        let region = Arc::new(Self {
            address: start as u64,
            length: length as u64,
            domain: domain.serial,
            local_key,
            is_writable: rights & access::LOCAL_WRITE != 0,
            registration: Mutex::new(Some(registration)),
            owner: owner.clone(),
        });
        let (handle, memory) = insert_with_memory(region, owner)?;
        let (local_key, remote_key) = (local_key.into(), remote_key.into());
        Ok(RegionFacts { handle, memory, address: start as u64, local_key, remote_key })
    }
}

fn check(domain: &Domain, length: i64, rights: u32) -> Result<usize> {
    if rights & access::REMOTE_WRITE != 0 && rights & access::LOCAL_WRITE == 0 {
        return Err(fail!(
            ARGUMENT,
            "Cannot create a memory region: REMOTE_WRITE needs LOCAL_WRITE as well. Pass both."
        ));
    }
    if u64::try_from(length).is_ok_and(|length| length > memory::installed()) {
        return Err(fail!(
            LIMIT,
            "Cannot create a memory region of {}: a region stays in memory, and this machine has \
             {} MiB. Ask for less.",
            Bytes(length as u64),
            memory::installed() >> 20
        ));
    }
    let (most, device) = (domain.device.facts().max_region_size, domain.device.name());
    Ok(within(length, most, "create a memory region", "a length", device)? as usize)
}
