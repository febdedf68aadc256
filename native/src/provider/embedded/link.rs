//! A queue pair's view of its peer, and the carrying out of one request there.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

use super::board::Grant;
use super::inbox::message_flag::{CARRIED, IMMEDIATE, WRITE};
use super::inbox::{CHUNK, Inbox, MOST_CARRIED, VISITING};
use super::payload::Payload;
use super::peer::Peer;
use super::wire::{Card, Service, Wire};
use crate::abi::codes::{access, opcode, send_flag, status};
use crate::abi::layout::Segment;
use crate::error::{Result, fail};
use crate::sync::barrier;
use crate::sync::gate::Guard;

/// After a request has had to wait for carried payloads to land, this many small sends are copied
/// straight to their buffers. A program that mixes sizes then waits once, not at every change.
const DIRECT_SENDS_AFTER_WAIT: u32 = 1024;

/// A send, write or read, without its local memory.
#[derive(Clone, Copy)]
pub struct Request {
    pub id: u64,
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    pub remote_key: u32,
    pub remote_address: u64,
}

/// Why a request cannot finish now. It is tried again, and resumes where it stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    NoReceive,
    /// The peer's queue pair is in its error state.
    Silence,
    /// Carried payloads must land first.
    Unlanded,
    /// The peer's progress thread owes us a note.
    Answer,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Wait(Obstacle),
    /// The request has failed with this status.
    Fail(u32),
}

pub type Step<T = ()> = std::result::Result<T, Stop>;

enum Errand {
    None,
    Asked,
    Mapped,
    Copied { allowed: bool },
}

pub struct Link {
    pub peer: Arc<Peer>,
    pub wire: Arc<Wire>,
    pub(super) inbox: Inbox,
    card: Card,
    channel: OwnedFd,
    /// Whether the peer's `membarrier` stands in for our fences.
    light_fences: bool,
    /// How many messages we have written, and how many offers we last saw.
    pub(super) delivered: u32,
    pub(super) offered: u32,
    /// The peer's `landed` must reach this before we touch its memory.
    pub(super) must_land: Option<u32>,
    landing_asked: bool,
    pub(super) direct_sends: u32,
    errand: Errand,
    /// The first and last byte that the next request will write here, if it is like the last one.
    pub(super) next_target: [usize; 2],
    /// A region that we failed to map, and so ask the peer to serve.
    unmappable: u64,
    /// How many bytes of the current request are in place.
    moved: usize,
}

impl Link {
    pub fn new(wire: Arc<Wire>, card: Card, files: Vec<OwnedFd>) -> Result<Self> {
        let Ok([board, inbox, channel]) = <[OwnedFd; 3]>::try_from(files) else {
            return Err(fail!(
                LIMIT,
                "Cannot connect: the peer's shared memory did not arrive, most likely because this \
                 process is out of file descriptors. Close some, or raise the limit (ulimit -n)."
            ));
        };
        Ok(Self {
            peer: Peer::of(card.process, &board)?,
            inbox: Inbox::of_peer(inbox, card.shape)?,
            light_fences: card.heavy_barriers && barrier::works_across_processes(),
            wire,
            card,
            channel,
            delivered: 0,
            offered: 0,
            must_land: None,
            landing_asked: false,
            direct_sends: 0,
            errand: Errand::None,
            next_target: [0; 2],
            unmappable: 0,
            moved: 0,
        })
    }

    /// Whether the peer's progress thread has finished this write or read for us.
    fn is_served(&self, request: &Request, local: &Payload<'_>) -> bool {
        matches!(self.errand, Errand::Copied { allowed: true })
            && matches!(request.opcode, opcode::WRITE | opcode::READ)
            && local.length() - self.moved <= CHUNK
    }

    pub fn is_between_requests(&self) -> bool {
        self.moved == 0 && matches!(self.errand, Errand::None)
    }

    /// Takes the peer's answer to something that we asked.
    pub fn answered(&mut self, answer: Service) {
        match (answer, &self.errand) {
            (Service::Landed, _) => self.landing_asked = false,
            (Service::Mapped { .. }, Errand::Asked) => self.errand = Errand::Mapped,
            (Service::Copied { allowed }, Errand::Asked) => {
                self.errand = Errand::Copied { allowed }
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub fn perform(&mut self, request: &Request, local: &Payload<'_>, guard: &Guard) -> Step {
        // The peer flushes its receives only while no visitor is in.
        self.visit(VISITING);
        let outcome = match request.opcode {
            _ if self.inbox.has_failed() && !self.is_served(request, local) => {
                Err(Stop::Wait(Obstacle::Silence))
            }
            opcode::SEND | opcode::SEND_WITH_IMMEDIATE => self.send(request, local, guard),
            _ => self.reach(request, local, guard),
        };
        self.leave();
        if outcome.is_ok() {
            self.moved = 0;
        }
        outcome
    }

    #[inline(always)]
    fn send(&mut self, request: &Request, local: &Payload<'_>, guard: &Guard) -> Step {
        self.await_offer()?;
        let (mut capacity, mut mappable) = (0, true);
        let granted = self.inbox.offer(self.delivered, local.length()).all(|segment| {
            capacity += segment.length as usize;
            let grant = self.grant(segment, access::LOCAL_WRITE);
            grant.inspect(|(grant, _)| mappable &= grant.file_serial != 0).is_some()
        });
        if !granted {
            return Err(self.spoil_receive(status::LOCAL_PROTECTION, status::REMOTE_OPERATION));
        }
        if capacity < local.length() {
            return Err(self.spoil_receive(status::LOCAL_LENGTH, status::REMOTE_INVALID_REQUEST));
        }

        let immediate = if request.opcode == opcode::SEND { 0 } else { IMMEDIATE };
        if local.length() <= MOST_CARRIED && (self.direct_sends == 0 || !mappable) {
            local.gather(0, self.inbox.message(self.delivered).1);
            self.deliver(request, local.length(), immediate | CARRIED);
            self.must_land = Some(self.delivered);
        } else {
            self.fill_receive(local, guard)?;
            self.deliver(request, local.length(), immediate);
        }
        Ok(())
    }

    #[inline(never)]
    fn fill_receive(&mut self, local: &Payload<'_>, guard: &Guard) -> Step {
        let mut at = 0;
        for position in 0.. {
            let next = self.inbox.offer(self.delivered, local.length()).nth(position);
            let Some(segment) = next else { break };
            if !self.transfer(segment, access::LOCAL_WRITE, at, local, guard)? {
                return Err(self.spoil_receive(status::LOCAL_PROTECTION, status::REMOTE_OPERATION));
            }
            at += segment.length as usize;
        }
        if local.length() <= MOST_CARRIED {
            self.direct_sends = self.direct_sends.saturating_sub(1);
        }
        Ok(())
    }

    /// A write or a read.
    #[inline(always)]
    fn reach(&mut self, request: &Request, local: &Payload<'_>, guard: &Guard) -> Step {
        let notifies = request.opcode == opcode::WRITE_WITH_IMMEDIATE;
        if notifies {
            self.await_offer()?;
        }
        let reads = request.opcode == opcode::READ;
        let right = if reads { access::REMOTE_READ } else { access::REMOTE_WRITE };
        let (address, local_key) = (request.remote_address, request.remote_key);
        let target = Segment { address, length: local.length() as u32, local_key };
        match (self.transfer(target, right, 0, local, guard)?, notifies) {
            (true, true) => self.deliver(request, local.length(), IMMEDIATE | WRITE),
            (true, false) => {}
            (false, true) => {
                return Err(self.spoil_receive(status::LOCAL_ACCESS, status::REMOTE_ACCESS));
            }
            (false, false) => return Err(self.fail_peer(status::REMOTE_ACCESS)),
        }
        Ok(())
    }

    /// Copies between `remote` and the part of `local` that starts `at`. Returns whether the key
    /// allowed it. As on hardware, no bytes need no key.
    #[inline(always)]
    fn transfer(
        &mut self,
        remote: Segment,
        right: u32,
        at: usize,
        local: &Payload<'_>,
        guard: &Guard,
    ) -> Step<bool> {
        let end = at + remote.length as usize;
        while self.moved < end {
            let (done, chunk) = (self.moved.saturating_sub(at), CHUNK.min(end - self.moved));
            // Before any check, since the peer may have closed the region as soon as it had the bytes.
            if let Errand::Copied { allowed } = self.errand {
                self.errand = Errand::None;
                if !allowed {
                    return Ok(false);
                }
                if right == access::REMOTE_READ {
                    local.scatter(self.moved, self.inbox.bounce().split(chunk).0);
                }
                self.moved += chunk;
                continue;
            }
            // The owner of a revoked key waits until we have stopped showing it.
            self.visit(remote.local_key.max(VISITING));
            if self.inbox.has_failed() {
                return Err(Stop::Wait(Obstacle::Silence));
            }
            let Some((grant, offset)) = self.grant(remote, right) else { return Ok(false) };
            let mapped = self.peer.region(remote.local_key, grant.file_serial, guard);
            let target = mapped.and_then(|region| region.part(offset + done, chunk));
            match (target, &self.errand) {
                (Some(_), Errand::None) if self.must_land.is_some() => {
                    self.await_landing()?;
                    continue;
                }
                (Some(source), Errand::None) if right == access::REMOTE_READ => {
                    local.scatter(self.moved, source);
                }
                (Some(target), Errand::None) => local.gather_in_order(self.moved, target),
                _ => {
                    let address = remote.address.wrapping_add(done as u64);
                    let piece = Segment { address, length: chunk as u32, ..remote };
                    self.run_errand(piece, right, &grant, target.is_some(), local)?;
                    continue;
                }
            }
            self.moved += chunk;
        }
        if right != access::LOCAL_WRITE || local.length() > MOST_CARRIED {
            self.keep_sending_directly();
        }
        Ok(true)
    }

    /// Gets the peer's progress thread to send a region's file or to copy a piece. Success means
    /// that it is worth looking again.
    #[cold]
    fn run_errand(
        &mut self,
        piece: Segment,
        right: u32,
        grant: &Grant,
        mapped: bool,
        local: &Payload<'_>,
    ) -> Step {
        let Segment { address, length, local_key: key } = piece;
        let bounce = self.inbox.bounce().split(length as usize).0;
        match std::mem::replace(&mut self.errand, Errand::None) {
            Errand::Mapped => {
                if !mapped {
                    self.unmappable = grant.file_serial;
                }
                return Ok(());
            }
            Errand::Asked | Errand::Copied { .. } => {}
            Errand::None if ![0, self.unmappable].contains(&grant.file_serial) => {
                self.wire.ask(Service::Map { key });
            }
            Errand::None => {
                if right != access::REMOTE_READ {
                    local.gather(self.moved, bounce);
                }
                self.wire.ask(Service::Copy { key, right, address, length });
            }
        }
        self.errand = Errand::Asked;
        Err(Stop::Wait(Obstacle::Answer))
    }

    #[inline(never)]
    fn await_landing(&mut self) -> Step {
        let landed = self.inbox.header().landed.0.load(Acquire);
        let unlanded = self.delivered.wrapping_sub(landed);
        if self.must_land.is_none_or(|last| unlanded <= self.delivered.wrapping_sub(last)) {
            self.must_land = None;
            return Ok(());
        }
        self.direct_sends = DIRECT_SENDS_AFTER_WAIT;
        if !std::mem::replace(&mut self.landing_asked, true) {
            self.wire.ask(Service::Land);
        }
        Err(Stop::Wait(Obstacle::Unlanded))
    }

    #[inline(always)]
    pub fn await_offer(&mut self) -> Step {
        if self.delivered == self.offered {
            self.offered = self.inbox.header().offered.0.load(Acquire);
            if self.delivered == self.offered {
                return Err(Stop::Wait(Obstacle::NoReceive));
            }
        }
        Ok(())
    }

    /// What the peer's key allows, and the segment's offset in that region.
    #[inline(always)]
    pub fn grant(&self, segment: Segment, right: u32) -> Option<(Grant, usize)> {
        let grant = self.peer.board.entry(segment.local_key).grant(segment.local_key)?;
        let offset =
            grant.locate(self.card.domain, right, segment.address, segment.length as usize)?;
        Some((grant, offset))
    }

    #[inline(always)]
    fn deliver(&mut self, request: &Request, length: usize, outcome: u32) {
        let message = self.inbox.message(self.delivered).0;
        message.length.store(length as u32, Relaxed);
        message.immediate.store(request.immediate, Relaxed);
        self.publish(outcome, request.flags & send_flag::SOLICITED != 0);
    }

    #[inline(always)]
    fn publish(&mut self, outcome: u32, solicited: bool) {
        self.announce(self.delivered, outcome, solicited);
        self.delivered = self.delivered.wrapping_add(1);
    }

    /// Makes a message visible, and sees to it that the peer's next poll finds it.
    #[inline(always)]
    pub fn announce(&self, number: u32, outcome: u32, solicited: bool) {
        let message = self.inbox.message(number).0;
        message.outcome.store(outcome, Relaxed);
        message.stamp.store(number.wrapping_add(1), Release);
        self.light_fence();
        if self.inbox.header().flags.0.watched.load(Relaxed) == 0 {
            self.ring(solicited);
        }
    }

    #[inline(never)]
    fn ring(&self, solicited: bool) {
        let bell = self.peer.board.bell(self.card.bell);
        bell.mark_ready(self.card.member);
        bell.fire(solicited, &self.channel);
    }

    /// Ends the peer's next receive with one status, and our request with another.
    #[cold]
    fn spoil_receive(&mut self, theirs: u32, ours: u32) -> Stop {
        let stop = self.fail_peer(ours);
        self.publish(theirs, true);
        stop
    }

    #[cold]
    fn fail_peer(&self, ours: u32) -> Stop {
        self.inbox.header().flags.0.failed.store(1, SeqCst);
        self.wire.ask(Service::Fault);
        Stop::Fail(ours)
    }

    #[inline(always)]
    pub fn visit(&self, word: u32) {
        self.inbox.header().visitor.0.store(word, Release);
        self.light_fence();
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.inbox.header().visitor.0.store(0, Release);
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
