//! The 40-byte routing headers that devices put in front of each datagram.
//!
//! A datagram's receive gets a hidden first segment, in a pool that its queue owns, and its id is
//! swapped for a ticket that names the place. A poll undoes both, and says where the datagram is from.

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

const LENGTH: usize = 40;
const STRIDE: usize = 64;

/// A ticket is 16 random bits, 16 that change when a pool is renewed, the pool and the place.
const PLACE_BITS: u32 = 18;
const MOST_POOLS: usize = 1 << 14;
const MOST_RETIRED: usize = 4096;

static POOLS: OnceCell<Published<Pool, MOST_POOLS>> = OnceCell::new();
static INDEXES: Mutex<Slab<()>> = Mutex::new(Slab::new());
static MARK: Lazy<u64> = Lazy::new(|| RandomState::new().hash_one(0) >> 48);

/// Soft-RoCE keeps the completions of a queue pair that is gone, and we drop those by their series.
static RETIRED: Mutex<VecDeque<u64>> = Mutex::new(VecDeque::new());

struct Pool {
    /// What its tickets have above the place.
    series: AtomicU64,
    places: Box<[Place]>,
    next: AtomicUsize,
    keys: Keys,
    /// Declared before `memory`, so that it is dropped first.
    _registration: Box<dyn Registration>,
    memory: Mapping,
}

#[derive(Default)]
struct Place {
    taken: AtomicBool,
    id: AtomicU64,
}

/// One queue's pool.
pub struct Headers {
    pools: &'static Published<Pool, MOST_POOLS>,
    index: usize,
}

fn new_series(index: usize) -> u64 {
    (*MARK << 16 | handle::next_token() & 0xffff) * MOST_POOLS as u64 + index as u64
}

impl Headers {
    pub fn new(domain: &Domain, places: u32) -> Result<Self> {
        let (pools, places) =
            (POOLS.get_or_try_init(Published::new)?, places.min(1 << PLACE_BITS) as usize);
        let (memory, file) = domain.backend.allocate(places * STRIDE, Pages::Ordinary)?;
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
        if indexes.len() == MOST_POOLS {
            return Err(fail!(
                LIMIT,
                "Cannot have more than {MOST_POOLS} datagram queues open. Close some first."
            ));
        }
        let index = indexes.insert(());
        drop(indexes);
        let (series, keys) = (new_series(index).into(), registration.keys());
        let places = (0..places).map(|_| Place::default()).collect();
        pools.put(
            index,
            Pool { series, places, next: 0.into(), keys, _registration: registration, memory },
        );
        Ok(Self { pools, index })
    }

    /// Posts private copies of receives, each with a header's place in front.
    #[inline(never)]
    pub fn post(
        &self,
        chain: Chain<'_, ReceiveWorkRequest>,
        to: &dyn WorkQueues,
        guard: &Guard,
    ) -> Result<usize> {
        let Some(pool) = self.pools.get(self.index, guard) else { return Ok(0) };
        let mut accepted = 0;
        for request in chain.requests() {
            // SAFETY: the chain keeps its requests alive.
            match pool.post(unsafe { request.read() }, to, guard) {
                Ok(true) => accepted += 1,
                Err(error) if accepted == 0 => return Err(error),
                _ => break,
            }
        }
        Ok(accepted)
    }

    /// Frees the places of receives whose completions will never be polled.
    pub fn release(&self, tickets: Vec<u64>, guard: &Guard) {
        let Some(pool) = self.pools.get(self.index, guard) else { return };
        for id in tickets {
            pool.redeem(&mut WorkCompletion {
                id,
                status: status::FLUSHED,
                ..WorkCompletion::default()
            });
        }
    }

    /// Forgets every posted receive, as a reset or a close does.
    pub fn renew(&self, guard: &Guard) {
        let Some(pool) = self.pools.get(self.index, guard) else { return };
        let mut retired = RETIRED.lock();
        if retired.len() == MOST_RETIRED {
            retired.pop_front();
        }
        retired.push_back(pool.series.swap(new_series(self.index), Relaxed));
        pool.places.iter().for_each(|place| place.taken.store(false, Release));
    }
}

impl Drop for Headers {
    fn drop(&mut self) {
        self.renew(&crate::sync::gate::enter());
        self.pools.remove(self.index);
        INDEXES.lock().remove(self.index);
    }
}

impl Pool {
    /// Returns whether there was room.
    fn post(
        &self,
        request: ReceiveWorkRequest,
        to: &dyn WorkQueues,
        guard: &Guard,
    ) -> Result<bool> {
        let (first, count) = (self.next.load(Relaxed), self.places.len());
        let is_won = |at: &usize| {
            !self.places[*at].taken.load(Relaxed) && !self.places[*at].taken.swap(true, Acquire)
        };
        let Some(at) = (first..count).chain(0..first).find(is_won) else { return Ok(false) };
        self.next.store(at + 1, Relaxed);
        self.places[at].id.store(request.id, Relaxed);

        let mut segments = [MaybeUninit::uninit(); limit::SEGMENTS as usize];
        let address = self.keys.address + (at * STRIDE) as u64;
        segments[0].write(Segment { address, length: LENGTH as u32, local_key: self.keys.local });
        for position in 0..request.segment_count as usize {
            // SAFETY: the chain keeps this many segments alive.
            segments[position + 1].write(unsafe { request.segments.add(position).read() });
        }
        let mut request = ReceiveWorkRequest {
            id: self.series.load(Relaxed) << PLACE_BITS | at as u64,
            next: std::ptr::null_mut(),
            segments: segments.as_mut_ptr().cast(),
            segment_count: request.segment_count + 1,
        };
        // SAFETY: both are local, and the queue was made with room for one more segment.
        let posted = to.post_receive(unsafe { Chain::new(&raw mut request, 1) }, guard);
        if !matches!(posted, Ok(1)) {
            self.places[at].taken.store(false, Release);
        }
        posted.map(|count| count == 1)
    }

    fn redeem(&self, completion: &mut WorkCompletion) -> Option<Origin> {
        let at = completion.id as usize % (1 << PLACE_BITS);
        let place = self
            .places
            .get(at)
            .filter(|_| completion.id >> PLACE_BITS == self.series.load(Relaxed))?;
        let mut origin = Origin::default();
        if completion.status == status::SUCCESS {
            if completion.flags & completion_flag::ROUTING_HEADER != 0 {
                // SAFETY: the memory has a stride for each place, and the device is done with this one.
                origin = decode(&unsafe {
                    self.memory.start().add(at * STRIDE).cast::<[u8; LENGTH]>().read()
                });
            }
            completion.length = completion.length.saturating_sub(LENGTH as u32);
            completion.flags |= completion_flag::DATAGRAM;
        }
        completion.id = place.id.load(Relaxed);
        place.taken.store(false, Release);
        Some(origin)
    }
}

/// Gives datagrams' completions their own ids and lengths, and their origins. Returns how many
/// completions are left, which is 0 only once `poll_again` finds none.
///
/// # Safety
/// Both arrays must have `count` entries, and as many as `poll_again` returns.
pub unsafe fn redeem(
    entries: *mut WorkCompletion,
    origins: *mut Origin,
    mut count: usize,
    guard: &Guard,
    poll_again: impl Fn() -> Result<usize>,
) -> Result<usize> {
    while count > 0 {
        // SAFETY: as our caller promises.
        match unsafe { redeem_each(entries, origins, count, guard) } {
            0 => count = poll_again()?,
            kept => return Ok(kept),
        }
    }
    Ok(0)
}

/// # Safety
/// Both arrays must have `count` entries.
unsafe fn redeem_each(
    entries: *mut WorkCompletion,
    origins: *mut Origin,
    count: usize,
    guard: &Guard,
) -> usize {
    let (Some(pools), mark) = (POOLS.get(), *MARK) else { return count };
    let mut kept = 0;
    for index in 0..count {
        // SAFETY: `index` is below `count`, and any bits are a valid completion.
        let mut completion = unsafe { entries.add(index).read_volatile() };
        let series = completion.id >> PLACE_BITS;
        if completion.id >> 48 == mark {
            match pools.get(series as usize, guard).and_then(|pool| pool.redeem(&mut completion)) {
                // SAFETY: `kept` is at most `index`.
                Some(origin) => unsafe { origins.add(kept).write(origin) },
                None if RETIRED.lock().contains(&series) => continue,
                None => {}
            }
        }
        // SAFETY: as above.
        unsafe { entries.add(kept).write(completion) };
        kept += 1;
    }
    kept
}

/// The header has IPv6's layout, except on RoCE v2 over IPv4, where its second half is that header
/// and its first half is undefined.
fn decode(header: &[u8; LENGTH]) -> Origin {
    const UDP: u8 = 17;
    let word = |at: usize| {
        u32::from_be_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
    };
    let sum: u32 = (20..LENGTH).step_by(4).map(|at| (word(at) >> 16) + (word(at) & 0xffff)).sum();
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
        let mut header = [0x45; LENGTH];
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
