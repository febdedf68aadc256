//! The memory behind the pool. The local device allocates each slab, and the slab is registered
//! again on every other device that the group uses, so that any buffer serves any endpoint.

use std::collections::HashMap;

use super::group::Group;
use super::pool::{FRAME_CLASS, Keys, Quota, Slab};
use super::table::Id;
use crate::abi::codes::endpoint::SLAB_RETIRED;
use crate::abi::codes::{access, capability};
use crate::abi::records::RegionInfo;
use crate::error::{Result, fail};
use crate::handle::{self, Owned};
use crate::provider::same_device;
use crate::verbs::{Device, Domain, Region};

/// A *device index* is a position in `domains`. Index 0 is the local device.
#[derive(Default)]
pub struct Registrations {
    domains: Vec<Option<Domain>>,
    slabs: HashMap<Id, SlabRegions>,
}

struct SlabRegions {
    rights: u32,
    /// By device index. The first owns the pages, so they are dropped in reverse order.
    regions: Vec<Option<Owned<Region>>>,
}

impl Drop for SlabRegions {
    fn drop(&mut self) {
        while self.regions.pop().is_some() {}
    }
}

fn adopt(info: RegionInfo) -> Result<(Owned<Region>, Keys)> {
    handle::close(info.memory);
    Ok((
        Owned::adopt(info.handle)?,
        Keys { local: info.local_key as u32, remote: info.remote_key as u32 },
    ))
}

impl SlabRegions {
    fn register_on(&self, domain: &Domain) -> Result<(Owned<Region>, Keys)> {
        let has_atomics = domain.device.info().capabilities & u64::from(capability::ATOMICS) != 0;
        let rights = if has_atomics { self.rights } else { self.rights & !access::REMOTE_ATOMIC };
        let backing =
            self.regions[0].as_ref().ok_or_else(|| fail!(INTERNAL, "A slab has no memory."))?;
        adopt(backing.register_again(domain, rights)?)
    }
}

impl Registrations {
    pub fn new() -> Result<Self> {
        Ok(Self {
            domains: vec![Some(Domain::new(&Device::open_local()?)?)],
            slabs: HashMap::new(),
        })
    }
}

impl Group {
    /// Creates the slabs that the pool has asked for, and frees those that it has retired.
    #[cold]
    pub(super) fn resize_pool(&self) -> Result<()> {
        let registrations = &mut *self.registrations.lock();
        loop {
            self.free_retired(registrations)?;
            let wanted = self.with_state_no_resize(|state, _| {
                let class = state
                    .pool
                    .class_to_grow
                    .take()
                    .filter(|class| !state.pool.has_block_of(*class));
                Ok(class.map(|class| (class, state.pool.slab_length(class))))
            })?;
            let Some((class, length)) = wanted else { return Ok(()) };
            // Peers read large messages in place, but must not be able to read frames.
            let rights =
                access::LOCAL_WRITE | if class == FRAME_CLASS { 0 } else { access::REMOTE_READ };
            let allocate = |domain: &Domain| Region::allocate(domain, length as i64, rights, false);
            let outcome = self.create_slab(registrations, length, rights, Some(class), allocate);
            self.with_state_no_resize(|state, guard| {
                (state.pool.grow_error, state.pool.should_retry) = (outcome.err(), true);
                state.run_scheduled(guard);
                Ok(())
            })?;
        }
    }

    fn free_retired(&self, registrations: &mut Registrations) -> Result<()> {
        while let Some((id, length)) =
            self.with_state_no_resize(|state, _| Ok(state.pool.retired.last().copied()))?
        {
            registrations.slabs.remove(&id);
            self.with_state_no_resize(|state, _| {
                state.pool.retired.retain(|(other, _)| *other != id);
                (state.pool.registered, state.pool.should_retry) =
                    (state.pool.registered - length, true);
                state.push_result(SLAB_RETIRED as u64, Ok(id));
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Adds a slab to the pool. Returns a lease on a dedicated slab (one with no class), and
    /// otherwise 0. If the budget has no room, it creates nothing and returns 0.
    fn create_slab(
        &self,
        registrations: &mut Registrations,
        length: u64,
        rights: u32,
        class: Option<usize>,
        create_region: impl FnOnce(&Domain) -> Result<RegionInfo>,
    ) -> Result<Id> {
        let is_allowed =
            |pool: &super::pool::Pool| class.is_some() || pool.allows(length, Quota::Program);
        if !self.with_state_no_resize(|state, _| {
            Ok(is_allowed(&state.pool) && state.pool.make_room(length))
        })? {
            return Ok(0);
        }
        self.free_retired(registrations)?;
        let info = create_region(
            registrations
                .domains
                .first()
                .and_then(Option::as_ref)
                .ok_or_else(super::group::closed)?,
        )?;
        let (backing, keys) = adopt(info)?;
        let (mut slab_regions, mut slab) = (
            SlabRegions { rights, regions: vec![Some(backing)] },
            Slab::new(info.address, length, rights, class),
        );
        (slab.keys, slab.may_fault) = (vec![keys], rights & access::LOCAL_WRITE == 0);
        for entry in &registrations.domains[1..] {
            let (region, keys) =
                entry.as_ref().map(|domain| slab_regions.register_on(domain)).transpose()?.unzip();
            slab_regions.regions.push(region);
            slab.keys.push(keys.unwrap_or_default());
        }
        let (id, lease) = self.with_state_no_resize(|state, _| {
            class.map_or_else(|| state.leases.check_room(), |_| Ok(()))?;
            let id = state.pool.add(slab);
            let part = class
                .is_none()
                .then(|| state.pool.allocate_from(id, length, Quota::Program))
                .flatten();
            Ok((id, part.map_or(0, |part| state.leases.open(part, 0, 0))))
        })?;
        registrations.slabs.insert(id, slab_regions);
        Ok(lease)
    }

    /// Leases a dedicated slab: new memory, or a range of a file, with a registration of its own.
    pub fn lease_dedicated(
        &self,
        length: i64,
        rights: u32,
        file: Option<(&str, u64)>,
    ) -> Result<Id> {
        let rights =
            if file.is_some() { access::REMOTE_READ } else { rights | access::LOCAL_WRITE };
        let create_region = |domain: &Domain| match file {
            Some((path, offset)) => Region::map(domain, path, offset, Some(length), rights),
            None => Region::allocate(domain, length, rights, false),
        };
        let lease = self.create_slab(
            &mut self.registrations.lock(),
            length.max(0) as u64,
            rights,
            None,
            create_region,
        )?;
        self.with_state(
            |state, _| if lease == 0 { Err(state.over_budget(length as u64)) } else { Ok(lease) },
        )
    }

    /// A slab's memory, and whether it is read-only.
    pub fn view_slab(&self, id: Id) -> Result<(RegionInfo, bool)> {
        let registrations = self.registrations.lock();
        let slab_regions = registrations.slabs.get(&id).ok_or_else(super::leases::lease_closed)?;
        let backing = slab_regions.regions[0].as_ref().ok_or_else(super::leases::lease_closed)?;
        Ok((backing.view()?, slab_regions.rights & access::LOCAL_WRITE == 0))
    }

    /// A device's index and domain. On a device's first use, every slab is registered on it.
    pub(super) fn domain_for(&self, device: &Device) -> Result<(usize, Domain)> {
        let registrations = &mut *self.registrations.lock();
        let is_on_device = |entry: &Option<Domain>| {
            entry.as_ref().is_some_and(|domain| same_device(&domain.device.0, &device.0))
        };
        if let Some((at, Some(domain))) =
            registrations.domains.iter().enumerate().find(|(_, entry)| is_on_device(entry))
        {
            return Ok((at, domain.clone()));
        }
        device.refuse_iwarp("endpoints", "the verbs layer")?;
        let (domain, device_index) = (
            Domain::new(device)?,
            registrations
                .domains
                .iter()
                .position(Option::is_none)
                .unwrap_or(registrations.domains.len()),
        );
        let registered = registrations
            .slabs
            .iter()
            .map(|(id, slab_regions)| Ok((*id, slab_regions.register_on(&domain)?)));
        for (id, (region, keys)) in registered.collect::<Result<Vec<_>>>()? {
            if let Some(slab_regions) = registrations.slabs.get_mut(&id) {
                set_at(&mut slab_regions.regions, device_index, Some(region));
            }
            self.with_state_no_resize(|state, _| {
                Ok(state
                    .pool
                    .slabs
                    .get_mut(id)
                    .map(|slab| set_at(&mut slab.keys, device_index, keys)))
            })?;
        }
        set_at(&mut registrations.domains, device_index, Some(domain.clone()));
        Ok((device_index, domain))
    }

    /// Releases the devices that no queue group uses, since one of them may have been unplugged.
    pub(super) fn release_unused_devices(&self, is_used: impl Fn(usize) -> bool) {
        let registrations = &mut *self.registrations.lock();
        for device_index in
            (1..registrations.domains.len()).filter(|device_index| !is_used(*device_index))
        {
            if registrations.domains[device_index].take().is_some() {
                registrations
                    .slabs
                    .values_mut()
                    .for_each(|slab_regions| set_at(&mut slab_regions.regions, device_index, None));
            }
        }
    }
}

fn set_at<T: Default>(values: &mut Vec<T>, at: usize, value: T) {
    values.resize_with(values.len().max(at + 1), T::default);
    values[at] = value;
}
