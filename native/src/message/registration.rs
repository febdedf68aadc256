//! The pool's real memory. Each slab is a region of the embedded device, and is registered again on
//! every adapter that the group uses, so that any buffer serves any endpoint.

use std::collections::HashMap;

use super::group::Group;
use super::pool::{Claim, FRAMES, Keys, Slab};
use super::table::Id;
use crate::abi::codes::endpoint::SLAB_RETIRED;
use crate::abi::codes::{access, capability};
use crate::abi::records::RegionInfo;
use crate::error::{Result, fail};
use crate::handle;
use crate::owned::Owned;
use crate::provider::same_device;
use crate::verbs::{Device, Domain, Region};

/// A *lane* is a device's index here. The first is the embedded device's.
#[derive(Default)]
pub struct Store {
    lanes: Vec<Option<Domain>>,
    slabs: HashMap<Id, Stock>,
}

struct Stock {
    rights: u32,
    /// By lane. They are dropped last first, so that the pages go after every registration.
    regions: Vec<Option<Owned<Region>>>,
}

impl Drop for Stock {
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

impl Stock {
    fn register_on(&self, domain: &Domain) -> Result<(Owned<Region>, Keys)> {
        let has_atomics = domain.device.0.info().capabilities & u64::from(capability::ATOMICS) != 0;
        let rights = if has_atomics { self.rights } else { self.rights & !access::REMOTE_ATOMIC };
        let first =
            self.regions[0].as_ref().ok_or_else(|| fail!(INTERNAL, "A slab has no memory."))?;
        adopt(first.register_again(domain, rights)?)
    }
}

impl Store {
    pub fn new() -> Result<Self> {
        Ok(Self { lanes: vec![Some(Domain::new(&Device::open_local()?)?)], slabs: HashMap::new() })
    }
}

impl Group {
    /// Makes the slabs that the pool wants, and unmakes those that it has retired.
    #[cold]
    pub(super) fn tend_pool(&self) -> Result<()> {
        let store = &mut *self.store.lock();
        loop {
            self.unmake_retired(store)?;
            let wanted = self.locked(|state, _| {
                let class =
                    state.pool.wanted.take().filter(|class| !state.pool.has_block_of(*class));
                Ok(class.map(|class| (class, state.pool.slab_length(class))))
            })?;
            let Some((class, length)) = wanted else { return Ok(()) };
            // Peers read large messages from where they lie, and have no business among the frames.
            let rights =
                access::LOCAL_WRITE | if class == FRAMES { 0 } else { access::REMOTE_READ };
            let allocate = |domain: &Domain| Region::allocate(domain, length as i64, rights, false);
            let outcome = self.make_slab(store, length, rights, Some(class), allocate);
            self.locked(|state, guard| {
                (state.pool.trouble, state.pool.has_news) = (outcome.err(), true);
                state.run(guard);
                Ok(())
            })?;
        }
    }

    fn unmake_retired(&self, store: &mut Store) -> Result<()> {
        while let Some((id, length)) =
            self.locked(|state, _| Ok(state.pool.retired.last().copied()))?
        {
            store.slabs.remove(&id);
            self.locked(|state, _| {
                state.pool.retired.retain(|(other, _)| *other != id);
                (state.pool.registered, state.pool.has_news) =
                    (state.pool.registered - length, true);
                state.report(SLAB_RETIRED as u64, Ok(id));
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Returns a lease on a slab of no class, and otherwise 0. Without room it makes nothing, and returns 0.
    fn make_slab(
        &self,
        store: &mut Store,
        length: u64,
        rights: u32,
        class: Option<usize>,
        make: impl FnOnce(&Domain) -> Result<RegionInfo>,
    ) -> Result<Id> {
        let is_allowed =
            |pool: &super::pool::Pool| class.is_some() || pool.allows(length, Claim::Program);
        if !self.locked(|state, _| Ok(is_allowed(&state.pool) && state.pool.make_room(length)))? {
            return Ok(0);
        }
        self.unmake_retired(store)?;
        let info =
            make(store.lanes.first().and_then(Option::as_ref).ok_or_else(super::group::closed)?)?;
        let (first, keys) = adopt(info)?;
        let (mut stock, mut slab) = (
            Stock { rights, regions: vec![Some(first)] },
            Slab::new(info.address, length, rights, class),
        );
        (slab.keys, slab.may_fault) = (vec![keys], rights & access::LOCAL_WRITE == 0);
        for lane in &store.lanes[1..] {
            let (region, keys) =
                lane.as_ref().map(|domain| stock.register_on(domain)).transpose()?.unzip();
            stock.regions.push(region);
            slab.keys.push(keys.unwrap_or_default());
        }
        let (id, lease) = self.locked(|state, _| {
            class.map_or_else(|| state.leases.check_room(), |_| Ok(()))?;
            let id = state.pool.add(slab);
            let part =
                class.is_none().then(|| state.pool.take_from(id, length, Claim::Program)).flatten();
            Ok((id, part.map_or(0, |part| state.leases.open(part, 0, 0))))
        })?;
        store.slabs.insert(id, stock);
        Ok(lease)
    }

    /// Leases memory that has a registration of its own: new, or part of a file.
    pub fn lease_apart(&self, length: i64, rights: u32, file: Option<(&str, u64)>) -> Result<Id> {
        let rights =
            if file.is_some() { access::REMOTE_READ } else { rights | access::LOCAL_WRITE };
        let make = |domain: &Domain| match file {
            Some((path, offset)) => Region::map(domain, path, offset, Some(length), rights),
            None => Region::allocate(domain, length, rights, false),
        };
        let lease =
            self.make_slab(&mut self.store.lock(), length.max(0) as u64, rights, None, make)?;
        self.with(
            |state, _| if lease == 0 { Err(state.past_share(length as u64)) } else { Ok(lease) },
        )
    }

    /// A slab's memory, and whether it is read-only.
    pub fn view_slab(&self, id: Id) -> Result<(RegionInfo, bool)> {
        let store = self.store.lock();
        let stock = store.slabs.get(&id).ok_or_else(super::leases::gone)?;
        let first = stock.regions[0].as_ref().ok_or_else(super::leases::gone)?;
        Ok((first.view()?, stock.rights & access::LOCAL_WRITE == 0))
    }

    /// A device's lane. A new one gets every slab.
    pub(super) fn lane_of(&self, device: &Device) -> Result<(usize, Domain)> {
        let store = &mut *self.store.lock();
        let is_its = |lane: &Option<Domain>| {
            lane.as_ref().is_some_and(|domain| same_device(&domain.device.0, &device.0))
        };
        if let Some((at, Some(domain))) =
            store.lanes.iter().enumerate().find(|(_, lane)| is_its(lane))
        {
            return Ok((at, domain.clone()));
        }
        device.refuse_iwarp("endpoints", "the verbs layer")?;
        let (domain, lane) = (
            Domain::new(device)?,
            store.lanes.iter().position(Option::is_none).unwrap_or(store.lanes.len()),
        );
        let made = store.slabs.iter().map(|(id, stock)| Ok((*id, stock.register_on(&domain)?)));
        for (id, (region, keys)) in made.collect::<Result<Vec<_>>>()? {
            if let Some(stock) = store.slabs.get_mut(&id) {
                put(&mut stock.regions, lane, Some(region));
            }
            self.locked(|state, _| {
                Ok(state.pool.slabs.get_mut(id).map(|slab| put(&mut slab.keys, lane, keys)))
            })?;
        }
        put(&mut store.lanes, lane, Some(domain.clone()));
        Ok((lane, domain))
    }

    /// Lets go of the adapters that no bay uses, which may have been removed.
    pub(super) fn drop_lanes_but(&self, is_used: impl Fn(usize) -> bool) {
        let store = &mut *self.store.lock();
        for lane in (1..store.lanes.len()).filter(|lane| !is_used(*lane)) {
            if store.lanes[lane].take().is_some() {
                store.slabs.values_mut().for_each(|stock| put(&mut stock.regions, lane, None));
            }
        }
    }
}

fn put<T: Default>(values: &mut Vec<T>, at: usize, value: T) {
    values.resize_with(values.len().max(at + 1), T::default);
    values[at] = value;
}
