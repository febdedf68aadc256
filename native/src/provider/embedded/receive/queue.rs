//! A queue pair as a target: it offers receives, turns messages into completions, and serves what
//! its peer cannot do alone.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::shared_queue::{FREE, SharedReceiveQueue, Slot};
use crate::abi::codes::{access, completed, completion_flag, device_event, status};
use crate::abi::layout::{ReceiveWorkRequest, Segment, WorkCompletion};
use crate::error::{Error, Result};
use crate::memory::prefetch;
use crate::provider::Chain;
use crate::provider::embedded::completion::buffer::CompletionBuffer;
use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::connect::protocol::{ControlMessage, Service};
use crate::provider::embedded::memory::atomic::AtomicOperation;
use crate::provider::embedded::memory::payload::{Payload, Span};
use crate::provider::embedded::queue_pair::QueuePair;
use crate::provider::embedded::shm::receive_ring::ACTIVE_NO_KEY;
use crate::provider::embedded::shm::receive_ring::message_flag::{
    EAGER, FOLLOWERS_SHIFT, IMMEDIATE, INVALIDATED, SLOT_SHIFT, STATUS, WRITE,
};
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate::Guard;

/// The private half of a receive queue. Counters wrap, and `freed <= consumed <= posted`.
pub struct Receives {
    /// Serializes posting. It holds whether receives are being flushed.
    flushing: BiasedLock<bool, 0>,
    ids: Box<[AtomicU64]>,
    posted: AtomicU32,
    /// Written under the completion queue's lock.
    consumed: AtomicU32,
    freed: AtomicU32,
}

impl Receives {
    pub fn new(depth: u32) -> Self {
        Self {
            flushing: BiasedLock::new(false),
            ids: (0..depth.next_power_of_two()).map(|_| AtomicU64::new(0)).collect(),
            posted: 0.into(),
            consumed: 0.into(),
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
        if let Some(shared) = &self.shared_queue {
            return self.offer_on_shelf(shared, chain, guard);
        }
        let receives = &self.receives;
        let flushing = receives.flushing.lock_unless_slow(guard).ok_or(Error::RETRY)?;
        if *flushing && guard.is_critical() {
            return Err(Error::RETRY);
        }
        let first = receives.posted.load(Relaxed);
        let room = self.sizes.receive_depth - first.wrapping_sub(receives.freed.load(Acquire));
        let mut number = first;
        for request in chain.requests().take(room as usize) {
            // SAFETY: the request is the chain's.
            receives
                .id(number)
                .store(unsafe { self.ring.receives.write(number, request) }, Relaxed);
            number = number.wrapping_add(1);
        }
        receives.posted.store(number, Release);
        self.ring.header().posted.0.store(number, Release);
        if *flushing {
            self.receive_queue.flush(self, guard);
        }
        Ok(number.wrapping_sub(first) as usize)
    }

    #[inline(never)]
    fn offer_on_shelf(
        &self,
        shared: &SharedReceiveQueue,
        chain: Chain<'_, ReceiveWorkRequest>,
        guard: &Guard,
    ) -> Result<usize> {
        let (accepted, flushing) = shared.offer(chain, guard)?;
        if flushing {
            self.receive_queue.flush(self, guard);
        }
        Ok(accepted)
    }

    /// The shelf of a datagram queue pair that does not share its receives.
    fn own_shelf(&self) -> Option<&SharedReceiveQueue> {
        self.shared_queue.as_deref().filter(|_| self.sizes.receive_depth > 0)
    }

    /// Drops every receive, once the queue pair has left its completion queue.
    pub fn renew_receives(&self, guard: &Guard) {
        *self.receives.flushing.lock(guard) = false;
        [&self.receives.posted, &self.receives.consumed, &self.receives.freed]
            .iter()
            .for_each(|counter| counter.store(0, Release));
        if let Some(srq_ring) = self.own_shelf() {
            srq_ring.set_flushing(false, guard);
            srq_ring.take_all(self.number).for_each(|slot| slot.state.store(FREE, Release));
        }
    }

    /// Collects what the peer sent, and puts back on the shelf what it only claimed.
    pub fn settle_claims(&self, guard: &Guard) {
        if let Some(shared) = &self.shared_queue {
            self.receive_queue.collect(self, guard);
            // One that is stopped in a copy may yet finish it, so its receive is never offered again.
            if self.active_key() <= ACTIVE_NO_KEY {
                shared.reclaim(self.number, guard);
            }
        }
    }

    #[inline(always)]
    pub fn consumed(&self) -> u32 {
        self.receives.consumed.load(Relaxed)
    }

    /// Turns the messages that have arrived into completions.
    pub fn collect(&self, into: &mut CompletionBuffer, guard: &Guard) {
        self.collect_arrived::<true>(into, guard);
    }

    /// As [`Self::collect`] for a watched inbox, where what the poll has no room for can stay.
    #[inline(always)]
    pub fn collect_watched(&self, into: &mut CompletionBuffer, guard: &Guard) {
        // A payload may run into the slot's second cache line. Keeping that one here too means that
        // both are fetched together when the message comes, not one after the other.
        prefetch::for_reading(
            std::ptr::from_ref(self.ring.message(self.consumed()).0)
                .wrapping_byte_add(prefetch::LINE),
        );
        if self.ring.has_message(self.consumed()) {
            // A message is often answered at once. Through a shelf that takes long enough for the peer's
            // polling to take the line back first.
            if self.shared_queue.is_none() {
                self.next_target.claim();
            }
            self.collect_arrived::<false>(into, guard);
        }
    }

    #[inline(never)]
    fn collect_arrived<const ALL: bool>(&self, into: &mut CompletionBuffer, guard: &Guard) {
        let mut number = self.consumed();
        if let Some(shared) = &self.shared_queue {
            number = self.collect_from_shelf(shared, number, into, guard);
        } else {
            let posted = self.receives.posted.load(Acquire);
            // Taking them all is how an overrun comes to light.
            let all = ALL || !into.can_hold(posted.wrapping_sub(number));
            while (all || into.poll_has_room()) && number != posted && self.ring.has_message(number)
            {
                let (message, id) =
                    (self.ring.message(number), self.receives.id(number).load(Relaxed));
                let completion =
                    self.open_message(number, number, id, message.0.outcome.load(Relaxed), guard);
                number = number.wrapping_add(1);
                into.push(completion, &self.receives.freed, number);
            }
        }
        self.receives.consumed.store(number, Relaxed);
        self.ring.header().consumed.0.store(number, Release);
    }

    /// Returns the number of the next message.
    #[inline(never)]
    fn collect_from_shelf(
        &self,
        shared: &SharedReceiveQueue,
        first: u32,
        into: &mut CompletionBuffer,
        guard: &Guard,
    ) -> u32 {
        let mut number = first;
        while number.wrapping_sub(first) < self.ring.slots() && self.ring.has_message(number) {
            let outcome = self.ring.message(number).0.outcome.load(Relaxed);
            let offer = u32::from((outcome >> SLOT_SHIFT) as u16);
            if let Some(slot) = shared.answer(offer) {
                let mut completion =
                    self.open_message(number, offer, slot.id.load(Relaxed), outcome, guard);
                if let Some(parent) = &self.parent {
                    parent.adopt(&mut completion);
                }
                into.push(completion, &slot.state, FREE);
            }
            number = number.wrapping_add(1);
        }
        number
    }

    #[inline(always)]
    fn open_message(
        &self,
        number: u32,
        offer: u32,
        id: u64,
        outcome: u32,
        guard: &Guard,
    ) -> WorkCompletion {
        let (message, carried) = self.ring.message(number);
        let length = message.length.load(Relaxed);
        if outcome & STATUS != status::SUCCESS {
            return self.bare_completion(id, outcome & STATUS);
        }
        if outcome >> FOLLOWERS_SHIFT != 0 {
            // The run's other messages, and the head of the next run.
            for ahead in 1..(outcome >> FOLLOWERS_SHIFT) + 2 {
                prefetch::for_reading(self.ring.message(number.wrapping_add(ahead)).0);
            }
        }
        if outcome & EAGER != 0 {
            let payload = carried.split(length as usize).0;
            let placed = match self.ring.receives.first_segment(offer, payload.length()) {
                Some(segment) => self.put_in_place(segment, payload, guard),
                None => self.scatter(offer, payload, guard),
            };
            // The sender checked the key, so the region was closed while it was sending.
            if !placed && length > 0 {
                self.fail_soon();
                return self.bare_completion(id, status::LOCAL_PROTECTION);
            }
        }
        let flag = |ours: u32, theirs: u32| if outcome & ours == 0 { 0 } else { theirs };
        WorkCompletion {
            opcode: if outcome & WRITE == 0 {
                completed::RECEIVE
            } else {
                completed::RECEIVE_WRITE
            },
            length,
            immediate: message.immediate.load(Relaxed),
            flags: flag(IMMEDIATE, completion_flag::IMMEDIATE)
                | flag(INVALIDATED, completion_flag::INVALIDATED),
            ..self.bare_completion(id, status::SUCCESS)
        }
    }

    #[inline(never)]
    fn scatter(&self, number: u32, mut rest: Span<'_>, guard: &Guard) -> bool {
        self.ring.receives.offer(number, rest.length()).all(|segment| {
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
        if self.ring.has_message(self.ring.header().consumed.0.load(Acquire)) {
            self.receive_queue.collect(self, guard);
        }
    }

    /// From now on, every receive completes as flushed. The peer must have stopped visiting.
    pub fn start_flushing_receives(&self, guard: &Guard) {
        self.settle_claims(guard);
        self.own_shelf().inspect(|srq_ring| srq_ring.set_flushing(true, guard));
        let mut flushing = self.receives.flushing.lock(guard);
        if std::mem::replace(&mut *flushing, true) {
            return;
        }
        if self.sizes.receive_depth > 0 {
            self.receive_queue.flush(self, guard);
        } else if self.parent.is_none() {
            self.publish(device_event::LAST_RECEIVE);
        }
    }

    /// Returns whether any receive was flushed.
    pub fn flush_receives(&self, into: &mut CompletionBuffer, guard: &Guard) -> bool {
        if let Some(srq_ring) = self.own_shelf() {
            let flush = |slot: &Slot| {
                into.push(
                    self.bare_completion(slot.id.load(Relaxed), status::FLUSHED),
                    &slot.state,
                    FREE,
                )
            };
            return srq_ring.take_all(self.number).map(flush).count() > 0;
        }
        self.collect(into, guard);
        let (first, posted) = (self.consumed(), self.receives.posted.load(Acquire));
        for number in (0..posted.wrapping_sub(first)).map(|step| first.wrapping_add(step)) {
            let flushed =
                self.bare_completion(self.receives.id(number).load(Relaxed), status::FLUSHED);
            into.push(flushed, &self.receives.freed, number.wrapping_add(1));
        }
        self.receives.consumed.store(posted, Relaxed);
        first != posted
    }

    /// Sends the peer a region's file, so that it can do its own copying.
    pub fn serve_map(&self, key: u32, socket: &ControlSocket, guard: &Guard) {
        let region = self.domain.device.regions.get(key, guard);
        let region = region.filter(|region| region.grant.domain == self.domain.serial);
        let file = region.and_then(|region| region.file.as_ref()).map(AsFd::as_fd);
        let file_serial = region.map_or(0, |region| {
            region.exported.store(true, SeqCst);
            region.grant.file_serial
        });
        socket.send(ControlMessage::Service(Service::Mapped { key, file_serial }), file.as_slice());
    }

    /// Copies between the bounce area and a region, or does an atomic there. Returns whether that
    /// was allowed.
    pub fn serve_copy(
        &self,
        mut segment: Segment,
        right: u32,
        operation: Option<AtomicOperation>,
        guard: &Guard,
    ) -> bool {
        // Holding these keeps a flush from handing the buffer back, and a window from moving, while we work.
        let flushing = self.receives.flushing.lock(guard);
        self.land(guard);
        let windows = self.domain.windows.lock();
        let mut needed = right;
        if let Some(region) = self.behind_window(&windows, segment, right) {
            (segment.local_key, needed) = (region, 0);
        }
        let mut target = Payload::new();
        let is_open = !*flushing && self.memory.add_to(&mut target, segment, needed, guard);
        match (
            self.ring.bounce().part(0, segment.length as usize).filter(|_| is_open),
            right,
            operation,
        ) {
            (Some(bounce), access::REMOTE_READ, None) => target.gather(0, bounce),
            (Some(bounce), access::REMOTE_WRITE | access::LOCAL_WRITE, None) => {
                target.scatter_in_order(0, bounce)
            }
            (Some(bounce), access::REMOTE_ATOMIC, Some(operation)) => {
                bounce.copy_from(Span::over(&mut operation.serve(&target).to_ne_bytes()))
            }
            _ => return false,
        }
        !target.has_faulted()
    }
}
