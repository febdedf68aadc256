//! Hides the 40-byte global routing header (GRH) that a device writes in front of each datagram.
//!
//! Each datagram receive gets an extra first segment, which is a slot in a pool that its queue
//! owns. The user's request id is kept with the slot, and the request is posted with an id that
//! names the slot. A poll restores the user's id, subtracts the header from the length, and decodes
//! the header into an [`Origin`].

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use slab::Slab;

use super::Domain;
use crate::abi::codes::{access, completion_flag, limit, status};
use crate::abi::layout::{Origin, ReceiveWorkRequest, Segment, WorkCompletion};
use crate::error::{Result, fail};
use crate::handle;
use crate::memory::{Mapping, Pages};
use crate::provider::{Backing, Chain, Keys, Registration, WorkQueues};
use crate::sync::gate::Guard;
use crate::sync::published::Published;

const GRH_LENGTH: usize = 40;
const SLOT_SIZE: usize = 64;

/// From the top, a posted id has 16 bits of [`ID_MARKER`], 16 that change whenever the pool is
/// reset, 14 for the pool's index and 18 for the slot. The first three parts are the pool's prefix.
const SLOT_BITS: u32 = 18;
const MAX_POOLS: usize = 1 << 14;
const MAX_RETIRED: usize = 4096;

static POOLS: OnceCell<Published<PoolState, MAX_POOLS>> = OnceCell::new();
static INDEXES: Mutex<Slab<()>> = Mutex::new(Slab::new());
/// Random bits that tell our ids from the user's.
static ID_MARKER: Lazy<u64> = Lazy::new(|| RandomState::new().hash_one(0) >> 48);

/// The recent prefixes of pools that were reset or closed. Soft-RoCE still delivers the completions
/// of such a queue pair, and polls discard them by their prefix.
static RETIRED_PREFIXES: Mutex<VecDeque<u64>> = Mutex::new(VecDeque::new());

struct PoolState {
    /// The bits above the slot in this pool's ids.
    id_prefix: AtomicU64,
    slots: Box<[Slot]>,
    next: AtomicUsize,
    keys: Keys,
    /// Declared before `memory`, so that it is dropped first.
    _registration: Box<dyn Registration>,
    memory: Mapping,
}

#[derive(Default)]
struct Slot {
    taken: AtomicBool,
    id: AtomicU64,
}

/// The header slots of one queue pair or shared receive queue.
pub struct GrhPool {
    pools: &'static Published<PoolState, MAX_POOLS>,
    index: usize,
}

fn new_id_prefix(index: usize) -> u64 {
    (*ID_MARKER << 16 | handle::next_token() & 0xffff) * MAX_POOLS as u64 + index as u64
}

impl GrhPool {
    pub fn new(domain: &Domain, slots: u32) -> Result<Self> {
        let (pools, slots) =
            (POOLS.get_or_try_init(Published::new)?, slots.min(1 << SLOT_BITS) as usize);
        let (memory, file) = domain.backend.allocate(slots * SLOT_SIZE, Pages::Ordinary)?;
        // SAFETY: the pool drops the registration before the memory.
        let registration = unsafe {
            domain.backend.clone().register(
                memory.start(),
                memory.length(),
                access::LOCAL_WRITE,
                Backing::Allocated(file),
            )
        }?;
        let mut indexes = INDEXES.lock();
        if indexes.len() == MAX_POOLS {
            return Err(fail!(
                LIMIT,
                "Cannot have more than {MAX_POOLS} datagram queues open. Close some first."
            ));
        }
        let index = indexes.insert(());
        drop(indexes);
        let (id_prefix, keys) = (new_id_prefix(index).into(), registration.keys());
        let slots = (0..slots).map(|_| Slot::default()).collect();
        pools.put(
            index,
            PoolState {
                id_prefix,
                slots,
                next: 0.into(),
                keys,
                _registration: registration,
                memory,
            },
        );
        Ok(Self { pools, index })
    }

    /// Posts a copy of each receive, with a slot as its first segment.
    #[inline(never)]
    pub fn post(
        &self,
        chain: Chain<'_, ReceiveWorkRequest>,
        queues: &dyn WorkQueues,
        guard: &Guard,
    ) -> Result<usize> {
        let Some(pool) = self.pools.get(self.index, guard) else { return Ok(0) };
        let mut accepted = 0;
        for request in chain.requests() {
            // SAFETY: the chain keeps its requests alive.
            match pool.post(unsafe { request.read() }, queues, guard) {
                Ok(true) => accepted += 1,
                Err(error) if accepted == 0 => return Err(error),
                _ => break,
            }
        }
        Ok(accepted)
    }

    /// Frees the slots of receives whose completions will never be polled.
    pub fn release(&self, ids: Vec<u64>, guard: &Guard) {
        let Some(pool) = self.pools.get(self.index, guard) else { return };
        for id in ids {
            pool.restore(&mut WorkCompletion {
                id,
                status: status::FLUSHED,
                ..WorkCompletion::default()
            });
        }
    }

    /// Frees every slot, for when a reset or a close has discarded the posted receives.
    pub fn reset(&self, guard: &Guard) {
        let Some(pool) = self.pools.get(self.index, guard) else { return };
        let mut retired = RETIRED_PREFIXES.lock();
        if retired.len() == MAX_RETIRED {
            retired.pop_front();
        }
        retired.push_back(pool.id_prefix.swap(new_id_prefix(self.index), Relaxed));
        pool.slots.iter().for_each(|slot| slot.taken.store(false, Release));
    }
}

impl Drop for GrhPool {
    fn drop(&mut self) {
        self.reset(&crate::sync::gate::enter());
        self.pools.remove(self.index);
        INDEXES.lock().remove(self.index);
    }
}

impl PoolState {
    /// Returns false if the pool or the queue is full.
    fn post(
        &self,
        request: ReceiveWorkRequest,
        queues: &dyn WorkQueues,
        guard: &Guard,
    ) -> Result<bool> {
        let (first, count) = (self.next.load(Relaxed), self.slots.len());
        let try_take = |at: &usize| {
            !self.slots[*at].taken.load(Relaxed) && !self.slots[*at].taken.swap(true, Acquire)
        };
        let Some(at) = (first..count).chain(0..first).find(try_take) else { return Ok(false) };
        self.next.store(at + 1, Relaxed);
        self.slots[at].id.store(request.id, Relaxed);

        let mut segments = [MaybeUninit::uninit(); limit::SEGMENTS as usize];
        let address = self.keys.address + (at * SLOT_SIZE) as u64;
        segments[0].write(Segment {
            address,
            length: GRH_LENGTH as u32,
            local_key: self.keys.local,
        });
        for position in 0..request.segment_count as usize {
            // SAFETY: the chain keeps this many segments alive.
            segments[position + 1].write(unsafe { request.segments.add(position).read() });
        }
        let mut request = ReceiveWorkRequest {
            id: self.id_prefix.load(Relaxed) << SLOT_BITS | at as u64,
            next: std::ptr::null_mut(),
            segments: segments.as_mut_ptr().cast(),
            segment_count: request.segment_count + 1,
        };
        // SAFETY: both are local, and the queue was made with room for one more segment.
        let posted = queues.post_receive(unsafe { Chain::new(&raw mut request, 1) }, guard);
        if !matches!(posted, Ok(1)) {
            self.slots[at].taken.store(false, Release);
        }
        posted.map(|count| count == 1)
    }

    fn restore(&self, completion: &mut WorkCompletion) -> Option<Origin> {
        let at = completion.id as usize % (1 << SLOT_BITS);
        let slot = self
            .slots
            .get(at)
            .filter(|_| completion.id >> SLOT_BITS == self.id_prefix.load(Relaxed))?;
        let mut origin = Origin::default();
        if completion.status == status::SUCCESS {
            if completion.flags & completion_flag::ROUTING_HEADER != 0 {
                // SAFETY: the memory has `SLOT_SIZE` bytes for each slot, and the device has
                // finished writing this one.
                origin = decode(&unsafe {
                    self.memory.start().add(at * SLOT_SIZE).cast::<[u8; GRH_LENGTH]>().read()
                });
            }
            completion.length = completion.length.saturating_sub(GRH_LENGTH as u32);
            completion.flags |= completion_flag::DATAGRAM;
        }
        completion.id = slot.id.load(Relaxed);
        slot.taken.store(false, Release);
        Some(origin)
    }
}

/// Restores the ids and lengths of datagram completions, fills in their origins, and removes those
/// of retired pools. Returns how many are left. If none is, it calls `poll_again`, so that 0 still
/// means an empty queue.
///
/// # Safety
/// Both arrays must have `count` entries, and as many as `poll_again` returns.
pub unsafe fn restore_completions(
    entries: *mut WorkCompletion,
    origins: *mut Origin,
    mut count: usize,
    guard: &Guard,
    poll_again: impl Fn() -> Result<usize>,
) -> Result<usize> {
    while count > 0 {
        // SAFETY: as our caller promises.
        match unsafe { restore_each(entries, origins, count, guard) } {
            0 => count = poll_again()?,
            kept => return Ok(kept),
        }
    }
    Ok(0)
}

/// # Safety
/// Both arrays must have `count` entries.
unsafe fn restore_each(
    entries: *mut WorkCompletion,
    origins: *mut Origin,
    count: usize,
    guard: &Guard,
) -> usize {
    let (Some(pools), marker) = (POOLS.get(), *ID_MARKER) else { return count };
    let mut kept = 0;
    for index in 0..count {
        // SAFETY: `index` is below `count`, and any bits are a valid completion.
        let mut completion = unsafe { entries.add(index).read_volatile() };
        let id_prefix = completion.id >> SLOT_BITS;
        if completion.id >> 48 == marker {
            match pools
                .get(id_prefix as usize, guard)
                .and_then(|pool| pool.restore(&mut completion))
            {
                // SAFETY: `kept` is at most `index`.
                Some(origin) => unsafe { origins.add(kept).write(origin) },
                None if RETIRED_PREFIXES.lock().contains(&id_prefix) => continue,
                None => {}
            }
        }
        // SAFETY: as above.
        unsafe { entries.add(kept).write(completion) };
        kept += 1;
    }
    kept
}

/// A GRH has the layout of an IPv6 header. The exception is RoCE v2 over IPv4, where the last 20
/// bytes are the IPv4 header and the first 20 are undefined.
fn decode(header: &[u8; GRH_LENGTH]) -> Origin {
    const UDP: u8 = 17;
    let word = |at: usize| {
        u32::from_be_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
    };
    let sum: u32 =
        (20..GRH_LENGTH).step_by(4).map(|at| (word(at) >> 16) + (word(at) & 0xffff)).sum();
    if header[20] == 0x45 && (header[0] >> 4 != 6 || sum % 0xffff == 0) {
        let [source, destination] =
            [32, 36].map(|at| Ipv4Addr::from_bits(word(at)).to_ipv6_mapped().octets());
        return Origin {
            source,
            destination,
            flow_label: 0,
            traffic_class: header[21].into(),
            over_udp: 1,
        };
    }
    let [source, destination] = [8, 24].map(|start| std::array::from_fn(|at| header[start + at]));
    let (flow_label, traffic_class) = (word(0) & 0xf_ffff, (word(0) >> 20 & 0xff) as u16);
    Origin { source, destination, flow_label, traffic_class, over_udp: (header[6] == UDP).into() }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[test]
    fn an_ipv4_header_is_found_behind_what_an_ipv6_one_left() {
        let mut header = [0x45; GRH_LENGTH];
        header[..8].copy_from_slice(&[0x62, 0x81, 0x23, 0x45, 0, 0, 0x1b, 1]);
        let origin = decode(&header);
        assert_eq!(
            (origin.source, origin.traffic_class, origin.flow_label, origin.over_udp),
            ([0x45; 16], 0x28, 0x12345, 0)
        );

        header[20..].copy_from_slice(&[
            0x45, 0x20, 0, 0x3c, 0, 0, 0x40, 0, 0x40, 17, 0xb6, 0x8d, 192, 0, 2, 1, 192, 0, 2, 2,
        ]);
        let origin = decode(&header);
        assert_eq!(
            (Ipv6Addr::from(origin.source).to_string(), origin.traffic_class),
            ("::ffff:192.0.2.1".into(), 0x20)
        );
    }
}
