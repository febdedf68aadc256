//! A queue pair's view of its peer, and the carrying out of one request there.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

use super::request::{Extra, Request, Step, Stop, WaitReason, check_local};
use super::transfer::{Action, ServiceState};
use crate::abi::codes::{access, device_event, opcode, send_flag, status};
use crate::abi::layout::Segment;
use crate::error::{Result, fail};
use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::connect::protocol::{QueuePairInfo, Service};
use crate::provider::embedded::memory::payload::Payload;
use crate::provider::embedded::memory::peer_process::PeerProcess;
use crate::provider::embedded::shm::key_table::{FAULT_FREE, Grant};
use crate::provider::embedded::shm::receive_ring::message_flag::{
    EAGER, IMMEDIATE, INVALIDATED, SLOT_SHIFT, WRITE,
};
use crate::provider::embedded::shm::receive_ring::{ACTIVE_NO_KEY, MAX_EAGER, ReceiveRing, down};
use crate::sync::barrier;
use crate::sync::gate::Guard;

/// After a request has had to wait for carried payloads to land, this many small sends are copied
/// straight to their buffers. A program that mixes sizes then waits once, not at every change.
const DIRECT_SENDS_AFTER_WAIT: u32 = 1024;

pub struct Link {
    pub peer: Arc<PeerProcess>,
    pub socket: Arc<ControlSocket>,
    pub ring: ReceiveRing,
    pub info: QueuePairInfo,
    channel: OwnedFd,
    /// Whether the peer's `membarrier` stands in for our fences.
    light_fences: bool,
    /// How many messages we have written, and how many offers we last saw.
    pub(super) delivered: u32,
    pub(super) posted: u32,
    /// On a shelf, what turns `delivered` into the slot that we have claimed, and how a message says so.
    skew: u32,
    pub(super) slot_bits: u32,
    /// The peer's `consumed` must reach this before we touch its memory.
    pub(super) must_land: Option<u32>,
    /// On a shelf, the peer's `consumed` as we last saw it.
    consumed: u32,
    landing_asked: bool,
    pub(super) direct_sends: u32,
    pub(super) errand: ServiceState,

    /// The first and last byte that the next request will write here, if it is like the last one.
    pub(super) next_target: [usize; 2],
    /// A region that we failed to map, and so ask the peer to serve.
    pub(super) unmappable: u64,
    /// How many bytes of the current request are in place.
    pub(super) moved: usize,
}

impl Link {
    pub fn new(
        socket: Arc<ControlSocket>,
        info: QueuePairInfo,
        mut files: Vec<OwnedFd>,
    ) -> Result<Self> {
        let srq_ring =
            info.srq_ring.and_then(|(serial, shape)| Some((serial, shape, files.pop()?)));
        let Ok([key_table, ring, channel]) = <[OwnedFd; 3]>::try_from(files) else {
            return Err(fail!(
                LIMIT,
                "Cannot connect: the peer's shared memory did not arrive, most likely because this \
                 process is out of file descriptors. Close some, or raise the limit (ulimit -n)."
            ));
        };
        let peer = PeerProcess::of(info.process, &key_table)?;
        let srq_ring = srq_ring
            .map(|(serial, shape, file)| peer.srq_ring(serial, shape, &file))
            .transpose()?;
        Ok(Self {
            ring: ReceiveRing::of_peer(ring, info.shape, srq_ring)?,
            light_fences: info.heavy_barriers && barrier::works_across_processes(),
            peer,
            socket,
            info,
            channel,
            delivered: 0,
            posted: 0,
            skew: 0,
            slot_bits: 0,
            must_land: None,
            consumed: 0,
            landing_asked: false,
            direct_sends: 0,
            errand: ServiceState::None,
            next_target: [0; 2],
            unmappable: 0,
            moved: 0,
        })
    }

    pub fn is_between_requests(&self) -> bool {
        self.moved == 0 && matches!(self.errand, ServiceState::None)
    }

    /// Takes the peer's answer to something that we asked.
    pub fn answered(&mut self, answer: Service) {
        match (answer, &self.errand) {
            (Service::Placed, _) => self.landing_asked = false,
            (_, ServiceState::Abandoned) => self.errand = ServiceState::None,
            (Service::Mapped { .. }, ServiceState::Pending) => self.errand = ServiceState::Mapped,
            (Service::Copied { allowed }, ServiceState::Pending) => {
                self.errand = ServiceState::Copied { allowed }
            }
            _ => {}
        }
    }

    /// Forgets the request that is under way.
    pub fn abandon(&mut self) {
        let is_owed = matches!(self.errand, ServiceState::Pending | ServiceState::Abandoned);
        (self.errand, self.moved) =
            (if is_owed { ServiceState::Abandoned } else { ServiceState::None }, 0);
    }

    #[inline(always)]
    pub fn perform(&mut self, request: &Request, local: &Payload<'_>, guard: &Guard) -> Step {
        // The peer flushes its receives only while no visitor is in.
        self.visit(ACTIVE_NO_KEY);
        let outcome = match request.opcode {
            // These complete nothing there, and `transfer` looks for silence before each copy.
            opcode::WRITE | opcode::READ | opcode::COMPARE_AND_SWAP | opcode::FETCH_AND_ADD
                if local.length() > 0 =>
            {
                self.reach(request, local, guard)
            }
            _ if self.ring.is_down() => Err(Stop::Wait(WaitReason::NoAck)),
            opcode::SEND | opcode::SEND_WITH_IMMEDIATE | opcode::SEND_WITH_INVALIDATE => {
                self.send(request, local, guard)
            }
            _ => self.reach(request, local, guard),
        };
        self.leave();
        match outcome {
            Ok(()) => self.moved = 0,
            Err(stop) if !self.info.is_reliable && stop.is_loss() => self.abandon(),
            Err(stop) => return Err(stop),
        }
        Ok(())
    }

    #[inline(always)]
    fn send(&mut self, request: &Request, local: &Payload<'_>, guard: &Guard) -> Step {
        self.await_receive()?;
        let (mut capacity, mut mappable, mut common_rights) = (0, true, u32::MAX);
        let granted =
            self.ring.receives.offer(self.receive_number(), local.length()).all(|segment| {
                capacity += segment.length as usize;
                let Some((grant, _)) = self.grant(segment, access::LOCAL_WRITE) else {
                    return false;
                };
                (mappable, common_rights) =
                    (mappable && grant.file_serial != 0, common_rights & grant.access);
                true
            });
        if !granted {
            return Err(self.spoil_receive(status::LOCAL_PROTECTION, status::REMOTE_OPERATION));
        }
        if capacity < local.length() {
            return Err(self.spoil_receive(status::LOCAL_LENGTH, status::REMOTE_INVALID_REQUEST));
        }
        let is_carried = local.length() <= MAX_EAGER
            && common_rights & FAULT_FREE != 0
            && (self.direct_sends == 0 || !mappable);
        if is_carried {
            local.gather(0, self.ring.message(self.delivered).1);
            check_local(local)?;
        } else {
            self.fill_receive(local, guard)?;
        }
        let extra = match request.opcode {
            opcode::SEND => 0,
            opcode::SEND_WITH_IMMEDIATE => IMMEDIATE,
            _ => self.invalidate(request.immediate)?,
        };
        self.deliver(
            request.immediate,
            request.flags,
            local.length(),
            if is_carried { extra | EAGER } else { extra },
        );
        if is_carried {
            self.must_land = Some(self.delivered);
        }
        Ok(())
    }

    /// Only we can use a window that is tied to our connection, so we take its key off the board.
    #[inline(never)]
    fn invalidate(&mut self, key: u32) -> Step<u32> {
        let entry = self.peer.key_table.entry(key);
        if entry.grant(key).is_some_and(|grant| grant.domain == self.info.serial)
            && entry.revoke(key)
        {
            return Ok(INVALIDATED);
        }
        Err(self.spoil_receive(status::LOCAL_PROTECTION, status::REMOTE_INVALID_REQUEST))
    }

    #[inline(never)]
    fn fill_receive(&mut self, local: &Payload<'_>, guard: &Guard) -> Step {
        let mut at = 0;
        for position in 0.. {
            let next =
                self.ring.receives.offer(self.receive_number(), local.length()).nth(position);
            let Some(segment) = next else { break };
            if !self.transfer(segment, Action::Fill, at, local, guard)? {
                return Err(self.spoil_receive(status::LOCAL_PROTECTION, status::REMOTE_OPERATION));
            }
            at += segment.length as usize;
        }
        if local.length() <= MAX_EAGER {
            self.direct_sends = self.direct_sends.saturating_sub(1);
        }
        Ok(())
    }

    /// A write, a read or an atomic.
    #[inline(always)]
    fn reach(&mut self, request: &Request, local: &Payload<'_>, guard: &Guard) -> Step {
        let (address, local_key) = (request.remote_address, request.remote_key);
        let action = match request.extra {
            Extra::Atomic(_) if local.length() != 8 => {
                return Err(Stop::Fail(status::LOCAL_LENGTH));
            }
            Extra::Atomic(operation) => Action::Atomic(operation),
            _ if request.opcode == opcode::READ => Action::Read,
            _ => Action::Write,
        };
        let is_misaligned = action.right() == access::REMOTE_ATOMIC && address % 8 != 0;
        if is_misaligned || self.ring.flags().denied.load(Relaxed) & action.right() != 0 {
            return Err(self.refuse(status::REMOTE_INVALID_REQUEST, device_event::INVALID_REQUEST));
        }
        let notifies = request.opcode == opcode::WRITE_WITH_IMMEDIATE;
        if notifies {
            self.await_receive()?;
        }
        let target = Segment { address, length: local.length() as u32, local_key };
        match (self.transfer(target, action, 0, local, guard)?, notifies) {
            (true, true) => {
                self.deliver(request.immediate, request.flags, local.length(), IMMEDIATE | WRITE)
            }
            (true, false) => {}
            (false, true) if self.info.is_reliable => {
                return Err(self.spoil_receive(status::LOCAL_ACCESS, status::REMOTE_ACCESS));
            }
            (false, _) => {
                return Err(self.refuse(status::REMOTE_ACCESS, device_event::ACCESS_VIOLATION));
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn await_landing(&mut self) -> Step {
        let consumed = self.ring.header().consumed.0.load(Acquire);
        let unlanded = self.delivered.wrapping_sub(consumed);
        if self.must_land.is_none_or(|last| unlanded <= self.delivered.wrapping_sub(last)) {
            self.must_land = None;
            return Ok(());
        }
        self.direct_sends = DIRECT_SENDS_AFTER_WAIT;
        Err(self.ask_to_land())
    }

    fn ask_to_land(&mut self) -> Stop {
        if !std::mem::replace(&mut self.landing_asked, true) {
            self.socket.send_service(Service::Place);
        }
        Stop::Wait(WaitReason::Placement)
    }

    /// Takes a receive from the peer's shelf, once its inbox has room for the message.
    #[inline(never)]
    fn claim(&mut self) -> Step {
        if self.delivered.wrapping_sub(self.consumed) >= self.ring.slots() {
            self.consumed = self.ring.header().consumed.0.load(Acquire);
            if self.delivered.wrapping_sub(self.consumed) >= self.ring.slots() {
                return Err(self.ask_to_land());
            }
        }
        let srq_ring = self.ring.srq_ring();
        let claim = srq_ring
            .and_then(|srq_ring| srq_ring.claim(self.info.number))
            .ok_or(Stop::Wait(WaitReason::NoReceive))?;
        if srq_ring.is_some_and(|srq_ring| srq_ring.has_run_low(claim)) {
            self.socket.send_service(Service::SrqLimitReached);
        }
        self.posted = self.delivered.wrapping_add(1);
        (self.skew, self.slot_bits) =
            (claim.slot.wrapping_sub(self.delivered), claim.slot << SLOT_SHIFT);
        Ok(())
    }

    /// The offer that the next message answers.
    #[inline(always)]
    pub fn receive_number(&self) -> u32 {
        self.delivered.wrapping_add(self.skew)
    }

    /// Call it only during a visit, and for a request that will use the offer.
    #[inline(always)]
    pub fn await_receive(&mut self) -> Step {
        if self.delivered == self.posted {
            if self.ring.srq_ring().is_some() {
                return self.claim();
            }
            self.posted = self.ring.header().posted.0.load(Acquire);
            if self.delivered == self.posted {
                return Err(Stop::Wait(WaitReason::NoReceive));
            }
        }
        Ok(())
    }

    /// What the peer's key allows, and the segment's offset in the region's file.
    #[inline(always)]
    pub fn grant(&self, segment: Segment, right: u32) -> Option<(Grant, usize)> {
        let grant = self.peer.key_table.entry(segment.local_key).grant(segment.local_key)?;
        let offset =
            grant.locate(self.info.domain, right, segment.address, segment.length as usize)?;
        Some((grant, offset))
    }

    #[inline(always)]
    pub fn deliver(&mut self, immediate: u32, flags: u32, length: usize, outcome: u32) {
        let message = self.ring.message(self.delivered).0;
        message.length.store(length as u32, Relaxed);
        message.immediate.store(immediate, Relaxed);
        self.publish(outcome, flags & send_flag::SOLICITED != 0);
    }

    #[inline(always)]
    fn publish(&mut self, outcome: u32, solicited: bool) {
        self.announce(self.delivered, outcome | self.slot_bits, solicited);
        self.delivered = self.delivered.wrapping_add(1);
    }

    /// Makes a message visible, and sees to it that the peer's next poll finds it.
    #[inline(always)]
    pub fn announce(&self, number: u32, outcome: u32, solicited: bool) {
        let message = self.ring.message(number).0;
        message.outcome.store(outcome, Relaxed);
        message.stamp.store(number.wrapping_add(1), Release);
        self.light_fence();
        if self.ring.flags().watched.load(Relaxed) == 0 {
            self.ring(solicited);
        }
    }

    #[inline(never)]
    fn ring(&self, solicited: bool) {
        let doorbell = self.peer.key_table.doorbell(self.info.doorbell);
        doorbell.mark_ready(self.info.member);
        doorbell.fire(solicited, &self.channel);
    }

    /// Ends the peer's next receive with one status, and our request with another.
    #[cold]
    fn spoil_receive(&mut self, theirs: u32, ours: u32) -> Stop {
        self.fail_peer(None);
        self.publish(theirs, true);
        Stop::Fail(ours)
    }

    /// Ends our request for a fault that no completion there can report. An unreliable peer only
    /// drops it.
    #[cold]
    fn refuse(&self, ours: u32, event: u32) -> Stop {
        if self.ring.is_down() {
            return Stop::Wait(WaitReason::NoAck);
        }
        if self.info.is_reliable {
            self.fail_peer(Some(event));
        }
        Stop::Fail(ours)
    }

    fn fail_peer(&self, event: Option<u32>) {
        self.ring.set_down(down::FAILED, true);
        self.socket.send_service(Service::Fault { event });
    }

    #[inline(always)]
    pub fn visit(&self, word: u32) {
        self.ring.header().active_key.0.store(word, Release);
        self.light_fence();
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.ring.header().active_key.0.store(0, Release);
    }

    #[inline(always)]
    pub fn keep_sending_directly(&mut self) {
        if self.direct_sends != 0 {
            self.direct_sends = DIRECT_SENDS_AFTER_WAIT;
        }
    }

    #[inline(always)]
    fn light_fence(&self) {
        if self.light_fences { compiler_fence(SeqCst) } else { fence(SeqCst) }
    }
}
