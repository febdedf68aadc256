//! The memory behind the pool. The local device allocates each slab, and the slab is registered
//! again on every other device that the group uses, so that any buffer serves any endpoint.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};

use super::group::Group;
use super::pool::{Keys, Part, Purpose, Slab, SlabPlan, holds_frames};
use super::state::State;
use super::table::Id;
use crate::abi::codes::endpoint::SLAB_RETIRED;
use crate::abi::codes::{access, capability, failure};
use crate::abi::records::RegionInfo;
use crate::error::{Result, fail};
use crate::handle::{self, Owned};
use crate::provider::same_device;
use crate::sync::gate::Guard;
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

    /// Creates a slab's memory, and registers it on every device.
    fn create(
        &self,
        plan: SlabPlan,
        rights: u32,
        create_region: impl Fn(&Domain, u64) -> Result<RegionInfo>,
    ) -> Result<(Slab, SlabRegions)> {
        let local = self.domains.first().and_then(Option::as_ref);
        let info = create_region(local.ok_or_else(super::group::closed)?, plan.length)?;
        let (backing, keys) = adopt(info)?;
        let mut slab_regions = SlabRegions { rights, regions: vec![Some(backing)] };
        let mut slab = Slab::new(info.address, plan.length, rights, plan.class);
        (slab.keys, slab.may_fault) = (vec![keys], rights & access::LOCAL_WRITE == 0);
        for entry in &self.domains[1..] {
            let (region, keys) =
                entry.as_ref().map(|domain| slab_regions.register_on(domain)).transpose()?.unzip();
            slab_regions.regions.push(region);
            slab.keys.push(keys.unwrap_or_default());
        }
        Ok((slab, slab_regions))
    }
}

impl Group {
    /// Frees the retired slabs, and makes one slab for a waiter. The progress loop makes any others,
    /// so that no call is held up for long by the needs of the rest. It also makes the first, if
    /// another thread is at work here and the caller need not wait.
    #[cold]
    pub(super) fn resize_pool(&self, waits: bool) -> Result<()> {
        let registrations =
            if waits { Some(self.registrations.lock()) } else { self.registrations.try_lock() };
        let Some(mut registrations) = registrations else {
            self.wake_progress_loop();
            return Ok(());
        };
        let next = self.with_state_no_resize(|state, _| Ok(state.pool.plan_for_waiter()))?;
        if let Some((ticket, plan)) = next {
            let outcome = self.add_pooled_slab(&mut registrations, plan, |state, _, guard| {
                state.run_scheduled(guard);
                Ok(())
            });
            if let Err(error) = outcome {
                self.with_state_no_resize(|state, guard| {
                    state.refuse_memory_waiter(ticket, error);
                    state.run_scheduled(guard);
                    Ok(())
                })?;
            }
        }
        self.finish_resizing(&mut registrations)
    }

    fn finish_resizing(&self, registrations: &mut Registrations) -> Result<()> {
        self.free_retired(registrations)?;
        self.with_state_no_resize(|state, _| {
            state.needs_wakeup |= state.pool.should_grow || !state.runnable.is_empty();
            Ok(())
        })
    }

    /// Allocates a block, from a new slab if need be, and passes it to `consume` without letting go
    /// of the state's lock. It passes `None` if the pool has no room.
    #[cold]
    pub(super) fn allocate_or_grow<T>(
        &self,
        length: u64,
        purpose: Purpose,
        consume: impl Fn(&mut State, Option<Part>, &Guard) -> Result<T>,
    ) -> Result<T> {
        let registrations = &mut *self.registrations.lock();
        let allocate = |state: &mut State, guard: &Guard| {
            let part = state.pool.allocate(length, purpose);
            consume(state, part, guard)
        };
        let step = self.with_state_no_resize(|state, guard| {
            Ok(match state.pool.plan(length, purpose) {
                Some(plan) => Continue(plan),
                None => Break(allocate(state, guard)),
            })
        })?;
        let outcome = match step {
            Continue(plan) => {
                self.add_pooled_slab(registrations, plan, |state, _, guard| allocate(state, guard))
            }
            Break(outcome) => outcome,
        };
        self.finish_resizing(registrations)?;
        outcome
    }

    pub(super) fn free_empty_slabs(&self) -> Result<()> {
        let registrations = &mut *self.registrations.lock();
        self.with_state_no_resize(|state, _| {
            state.pool.slabs.retire_idle(0);
            Ok(())
        })?;
        self.free_retired(registrations)
    }

    fn free_retired(&self, registrations: &mut Registrations) -> Result<()> {
        let retired = self
            .with_state_no_resize(|state, _| Ok(std::mem::take(&mut state.pool.slabs.retired)))?;
        for (id, length) in retired {
            registrations.slabs.remove(&id);
            self.with_state_no_resize(|state, _| {
                state.pool.registered -= length;
                state.push_result(SLAB_RETIRED as u64, Ok(id));
                Ok(())
            })?;
        }
        Ok(())
    }

    fn add_pooled_slab<T>(
        &self,
        registrations: &mut Registrations,
        plan: SlabPlan,
        on_added: impl FnOnce(&mut State, Id, &Guard) -> Result<T>,
    ) -> Result<T> {
        // Peers read large messages in place, but must not be able to read frames.
        let is_private = plan.class.is_some_and(holds_frames);
        let rights = access::LOCAL_WRITE | if is_private { 0 } else { access::REMOTE_READ };
        let allocate =
            |domain: &Domain, length: u64| Region::allocate(domain, length as i64, rights, false);
        self.add_slab(registrations, plan, rights, allocate, on_added)
    }

    /// Creates a slab and adds it to the pool. `on_added` runs before anyone else can use it.
    fn add_slab<T>(
        &self,
        registrations: &mut Registrations,
        plan: SlabPlan,
        rights: u32,
        create_region: impl Fn(&Domain, u64) -> Result<RegionInfo>,
        on_added: impl FnOnce(&mut State, Id, &Guard) -> Result<T>,
    ) -> Result<T> {
        self.free_retired(registrations)?;
        let (slab, slab_regions) = match registrations.create(plan, rights, &create_region) {
            Err(error) if error.kind() == failure::LIMIT => {
                let plan = self.with_state_no_resize(|state, _| Ok(state.pool.plan_again(plan)))?;
                self.free_retired(registrations)?;
                registrations.create(plan.ok_or(error)?, rights, &create_region)?
            }
            outcome => outcome?,
        };
        let (id, outcome) = self.with_state_no_resize(|state, guard| {
            let id = state.pool.add(slab);
            Ok((id, on_added(state, id, guard)))
        })?;
        registrations.slabs.insert(id, slab_regions);
        outcome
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
        let create_region = |domain: &Domain, _| match file {
            Some((path, offset)) => Region::map(domain, path, offset, Some(length), rights),
            None => Region::allocate(domain, length, rights, false),
        };
        let registrations = &mut *self.registrations.lock();
        let plan = self.with_state_no_resize(|state, _| {
            let length = length.max(0) as u64;
            state.pool.plan_dedicated(length).ok_or_else(|| state.over_budget(length))
        })?;
        let lease = self.add_slab(registrations, plan, rights, create_region, |state, slab, _| {
            state.pool.take_dedicated(slab).map_or(Ok(0), |part| state.lease_acquired(part))
        });
        self.finish_resizing(registrations)?;
        lease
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
                Ok(state.pool.slabs.keys_mut(id).map(|all| set_at(all, device_index, keys)))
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
