//! A queue pair as a target: it offers receives, turns messages into completions, and serves what
//! its peer cannot do alone.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::completions::Completions;
use super::inbox::message_flag::{CARRIED, FOLLOWERS_SHIFT, IMMEDIATE, STATUS, WRITE};
use super::payload::Span;
use super::prefetch;
use super::queue_pair::QueuePair;
use super::wire::{Note, Service, Wire};
use crate::abi::codes::{access, completed, completion_flag, status};
use crate::abi::layout::{ReceiveWorkRequest, Segment, WorkCompletion};
use crate::error::{Error, Result};
use crate::provider::Chain;
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate::Guard;

/// The private half of a receive queue. Counters wrap, and `freed <= landed <= offered`.
pub struct Receives {
    /// Serializes posting. It holds whether receives are being flushed.
    flushing: BiasedLock<bool, 0>,
    ids: Box<[AtomicU64]>,
    offered: AtomicU32,
    /// Written under the completion queue's lock.
    landed: AtomicU32,
    freed: AtomicU32,
}

impl Receives {
    pub fn new(depth: u32) -> Self {
        Self {
            flushing: BiasedLock::new(false),
            ids: (0..depth.next_power_of_two()).map(|_| AtomicU64::new(0)).collect(),
            offered: 0.into(),
            landed: 0.into(),
            freed: 0.into(),
        }
    }

    #[inline(always)]
    fn id(&self, number: u32) -> &AtomicU64 {
        &self.ids[number as usize & (self.ids.len() - 1)]
    }
}

impl QueuePair {
    #[inline(always)]
    pub fn offer(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize> {
        let receives = &self.receives;
        let flushing = receives.flushing.lock_unless_slow(guard).ok_or(Error::RETRY)?;
        if *flushing && guard.is_brief() {
            return Err(Error::RETRY);
        }
        let first = receives.offered.load(Relaxed);
        let room = self.sizes.receive_depth - first.wrapping_sub(receives.freed.load(Acquire));
        let mut number = first;
        for request in chain.requests().take(room as usize) {
            // SAFETY: the chain's requests are alive, and any bits are a valid request.
            let request = unsafe { request.read_volatile() };
            receives.id(number).store(request.id, Relaxed);
            let count = request.segment_count as usize;
            if count == 0 {
                self.inbox.write_offer(number, 0, Segment::default(), false);
            }
            for position in 0..count {
                // SAFETY: the chain keeps `count` segments alive, and any bits are a valid segment.
                let segment = unsafe { Segment::read_shared(request.segments.add(position)) };
                self.inbox.write_offer(number, position, segment, position + 1 < count);
            }
            number = number.wrapping_add(1);
        }
        receives.offered.store(number, Release);
        self.inbox.header().offered.0.store(number, Release);
        if *flushing {
            self.receive_queue.flush(self, guard);
        }
        Ok(number.wrapping_sub(first) as usize)
    }

    #[inline(always)]
    pub fn landed(&self) -> u32 {
        self.receives.landed.load(Relaxed)
    }

    /// Turns the messages that have arrived into completions.
    pub fn collect(&self, into: &mut Completions, guard: &Guard) {
        self.collect_arrived::<true>(into, guard);
    }

    /// As [`Self::collect`] for a watched inbox, where what the poll has no room for can stay.
    #[inline(always)]
    pub fn collect_watched(&self, into: &mut Completions, guard: &Guard) {
        // A payload may run into the slot's second cache line. Keeping that one here too means that
        // both are fetched together when the message comes, not one after the other.
        prefetch::for_reading(
            std::ptr::from_ref(self.inbox.message(self.landed()).0)
                .wrapping_byte_add(prefetch::LINE),
        );
        if self.inbox.has_message(self.landed()) {
            // A message is often answered at once.
            self.next_target.claim();
            self.collect_arrived::<false>(into, guard);
        }
    }

    #[inline(never)]
    fn collect_arrived<const ALL: bool>(&self, into: &mut Completions, guard: &Guard) {
        let offered = self.receives.offered.load(Acquire);
        let mut number = self.landed();
        // Taking them all is how an overrun comes to light.
        let all = ALL || !into.can_hold(offered.wrapping_sub(number));
        while (all || into.poll_has_room()) && number != offered && self.inbox.has_message(number) {
            let completion = self.open_message(number, guard);
            number = number.wrapping_add(1);
            into.push(completion, &self.receives.freed, number);
        }
        self.receives.landed.store(number, Relaxed);
        self.inbox.header().landed.0.store(number, Release);
    }

    #[inline(always)]
    fn open_message(&self, number: u32, guard: &Guard) -> WorkCompletion {
        let (message, carried) = self.inbox.message(number);
        let (outcome, length) = (message.outcome.load(Relaxed), message.length.load(Relaxed));
        if outcome & STATUS != status::SUCCESS {
            return self.bare_completion(self.receives.id(number).load(Relaxed), outcome & STATUS);
        }
        if outcome >> FOLLOWERS_SHIFT != 0 {
            // The run's other messages, and the head of the next run.
            for ahead in 1..(outcome >> FOLLOWERS_SHIFT) + 2 {
                prefetch::for_reading(self.inbox.message(number.wrapping_add(ahead)).0);
            }
        }
        if outcome & CARRIED != 0 {
            let payload = carried.split(length as usize).0;
            let placed = match self.inbox.first_segment(number, payload.length()) {
                Some(segment) => self.put_in_place(segment, payload, guard),
                None => self.scatter(number, payload, guard),
            };
            // The sender checked the key, so the region was closed while it was sending.
            if !placed && length > 0 {
                self.fail_soon();
                return self.bare_completion(
                    self.receives.id(number).load(Relaxed),
                    status::LOCAL_PROTECTION,
                );
            }
        }
        WorkCompletion {
            opcode: if outcome & WRITE == 0 {
                completed::RECEIVE
            } else {
                completed::RECEIVE_WRITE
            },
            length,
            immediate: message.immediate.load(Relaxed),
            flags: if outcome & IMMEDIATE == 0 { 0 } else { completion_flag::IMMEDIATE },
            ..self.bare_completion(self.receives.id(number).load(Relaxed), status::SUCCESS)
        }
    }

    #[inline(never)]
    fn scatter(&self, number: u32, mut rest: Span<'_>, guard: &Guard) -> bool {
        self.inbox.offer(number, rest.length()).all(|segment| {
            let piece;
            (piece, rest) = rest.split(segment.length as usize);
            self.put_in_place(segment, piece, guard)
        })
    }

    #[inline(always)]
    fn put_in_place(&self, segment: Segment, piece: Span<'_>, guard: &Guard) -> bool {
        let target = self.memory.span(segment, access::LOCAL_WRITE, guard);
        target.inspect(|target| target.copy_from(piece)).is_some()
    }

    /// Puts any carried payloads in place.
    pub fn land(&self, guard: &Guard) {
        // The shared counter moves only once the copies are done, even when another thread made them.
        if self.inbox.has_message(self.inbox.header().landed.0.load(Acquire)) {
            self.receive_queue.collect(self, guard);
        }
    }

    /// From now on, every receive completes as flushed. The peer must have stopped visiting.
    pub fn start_flushing_receives(&self, guard: &Guard) {
        let mut flushing = self.receives.flushing.lock(guard);
        if !std::mem::replace(&mut *flushing, true) {
            self.receive_queue.flush(self, guard);
        }
    }

    /// Returns whether any receive was flushed.
    pub fn flush_receives(&self, into: &mut Completions, guard: &Guard) -> bool {
        self.collect(into, guard);
        let (first, offered) = (self.landed(), self.receives.offered.load(Acquire));
        for number in (0..offered.wrapping_sub(first)).map(|step| first.wrapping_add(step)) {
            let flushed =
                self.bare_completion(self.receives.id(number).load(Relaxed), status::FLUSHED);
            into.push(flushed, &self.receives.freed, number.wrapping_add(1));
        }
        self.receives.landed.store(offered, Relaxed);
        first != offered
    }

    /// Sends the peer a region's file, so that it can do its own copying.
    pub fn serve_map(&self, key: u32, wire: &Wire, guard: &Guard) {
        let region = self.domain.device.regions.get(key, guard);
        let region = region.filter(|region| region.grant.domain == self.domain.serial);
        let file = region.and_then(|region| region.file.as_ref()).map(AsFd::as_fd);
        let file_serial = region.map_or(0, |region| {
            region.exported.store(true, SeqCst);
            region.grant.file_serial
        });
        wire.send(Note::Service(Service::Mapped { key, file_serial }), file.as_slice());
    }

    /// Copies between the bounce area and a region. Returns whether that was allowed.
    pub fn serve_copy(&self, segment: Segment, right: u32, guard: &Guard) -> bool {
        // Holding this keeps a flush from handing the buffer back while we write to it.
        let flushing = self.receives.flushing.lock(guard);
        self.land(guard);
        let rights = [access::LOCAL_WRITE, access::REMOTE_WRITE, access::REMOTE_READ];
        let region = self.memory.span(segment, right, guard).filter(|_| rights.contains(&right));
        let bounce = self.inbox.bounce().part(0, segment.length as usize);
        let (false, Some(region), Some(bounce)) = (*flushing, region, bounce) else { return false };
        if right == access::REMOTE_READ {
            bounce.copy_from(region);
        } else {
            region.copy_in_order_from(bounce);
        }
        true
    }
}
