//! A stream's data path: it carries the protocol over a queue pair.
//!
//! The program copies bytes itself, into and out of *windows* of the stream's region.

use super::flow_control::Outflow;
use super::protocol::Protocol;
use super::send_buffer::Staging;
use super::wire_format::{AREA, Area, Greeting, SLOTS, Word};
use crate::abi::codes::{completed, completion_flag, opcode, ready, send_flag, status};
use crate::abi::layout::{Segment, SendWorkRequest, WorkCompletion};
use crate::abi::records::RegionInfo;
use crate::error::{Error, Result, fail};
use crate::memory::prefetch;
use crate::sync::gate::Guard;
use crate::verbs::raw::{BATCH, NO_COMPLETIONS, Poller, Poster, cause_of};

pub const RECEIVE_DEPTH: u32 = 256;
/// The rest of the receives wait to be posted in a batch, or take messages that need no credit.
const CREDITS: u16 = (RECEIVE_DEPTH - 2 * BATCH as u32) as u16;
/// Short enough for the peer to read one message while the next is written.
const LONGEST_MESSAGE: u32 = 64 << 10;

/// The region holds our target list, our two offers as the peer wants them, the ring and the send buffer.
const OFFERS_AT: u32 = 128;
pub const RING_AT: u32 = 4096;

/// An offset in the region and a length, which is -1 at the end of the stream.
pub type Window = u64;
const END: Window = u32::MAX as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Connecting,
    Open,
    /// The queue pair has failed, and the connection manager has yet to say why.
    Flushed,
    Ended,
}

pub struct Circuit {
    poster: Poster,
    poller: Poller,
    region: RegionInfo,
    half: u32,
    inline_size: u32,
    peer_slots: Area,
    unposted: u32,
    staging: Staging,
    /// On TCP the first write after the peer has closed succeeds, and programs count on it.
    may_drop_a_write: bool,
    /// Nothing that follows a violation is believed.
    has_been_cheated: bool,
    failure: Option<Error>,
    pub phase: Phase,
    pub protocol: Protocol,
    bytes_sent: u64,
}

impl Circuit {
    /// # Safety
    /// The region must stay mapped for as long as this exists, and be longer than the ring's end.
    pub unsafe fn new(
        poster: Poster,
        poller: Poller,
        region: RegionInfo,
        half: u32,
        inline_size: u32,
    ) -> Self {
        Self {
            poster,
            poller,
            region,
            half,
            inline_size,
            peer_slots: Area::default(),
            unposted: RECEIVE_DEPTH,
            staging: Staging::new(region.length as u32 - RING_AT - 2 * half),
            may_drop_a_write: true,
            has_been_cheated: false,
            failure: None,
            phase: Phase::Connecting,
            protocol: Protocol::new(half, CREDITS),
            bytes_sent: 0,
        }
    }

    fn area(&self, offset: u32, length: u32) -> Area {
        Area {
            address: self.region.address + u64::from(offset),
            key: self.region.remote_key as u32,
            length,
        }
    }

    /// Posts the receives, which must come before the peer sees what this returns.
    pub fn greet(&mut self, guard: &Guard) -> Result<Greeting> {
        self.post_receives(guard)?;
        let (slots, ring) = (self.area(0, SLOTS as u32), self.area(RING_AT, self.half));
        Ok(Greeting { wants_big_endian: false, credits: CREDITS, slots, ring })
    }

    pub fn open(&mut self, peer: &Greeting) {
        let offers = [0, self.half]
            .map(|at| self.area(RING_AT + at, self.half).to_bytes(peer.wants_big_endian));
        // SAFETY: they fit the region's first page.
        unsafe {
            ((self.region.address + u64::from(OFFERS_AT)) as *mut [[u8; AREA]; 2])
                .write_volatile(offers)
        };
        (self.protocol.outflow, self.peer_slots, self.phase) =
            (Outflow::new(peer), peer.slots, Phase::Open);
    }

    /// The connection has ended, for this cause or because the peer has gone.
    pub fn end(&mut self, cause: Option<Error>, guard: &Guard) {
        while self.phase != Phase::Connecting && self.poll(guard) > 0 {}
        match cause {
            Some(cause) => self.fail(cause),
            None if self.failure.is_none() => self.protocol.see_off(),
            None => {}
        }
        self.phase = Phase::Ended;
    }

    #[cold]
    fn fail(&mut self, cause: Error) {
        if !self.protocol.peer_left {
            self.failure.get_or_insert(cause);
        }
    }

    #[cold]
    fn break_down(&mut self, cause: Option<Error>) {
        if let Some(cause) = cause {
            self.fail(cause);
        }
        if self.phase == Phase::Open {
            self.phase = Phase::Flushed;
        }
    }

    /// Takes what has arrived, and sends what is owed.
    #[inline(always)]
    pub fn pump(&mut self, guard: &Guard) {
        if self.phase == Phase::Open {
            while self.poll(guard) == BATCH {}
            self.do_duties(guard);
        }
    }

    #[inline(always)]
    fn poll(&mut self, guard: &Guard) -> usize {
        let mut room = NO_COMPLETIONS;
        match self.poller.poll(&mut room, guard) {
            Ok(completions) => completions.iter().map(|completion| self.take(completion)).count(),
            Err(cause) => {
                self.break_down(Some(cause));
                0
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, completion: &WorkCompletion) {
        if completion.status != status::SUCCESS {
            let is_news = completion.status != status::FLUSHED;
            return self.break_down(is_news.then(|| failed_with(completion.status)));
        }
        if completion.opcode & completed::RECEIVE == 0 {
            return self.staging.complete(completion.id);
        }
        self.unposted += 1;
        let list = self.region.address as *const [u8; AREA];
        // SAFETY: the target list starts the region, and the protocol names one of its slots.
        let slot = |index: usize| unsafe { list.add(index % SLOTS).read_volatile() };
        let heard = match completion.flags & completion_flag::IMMEDIATE {
            _ if self.has_been_cheated => Ok(()),
            0 => Err("a message with no immediate data"),
            _ => self.protocol.hear(u32::from_be(completion.immediate), completion.length, slot),
        };
        if let Err(violation) = heard {
            self.fail(lost(&format!("the peer sent {violation}")));
            self.has_been_cheated = true;
            self.protocol.give_up();
        }
    }

    #[inline(always)]
    fn do_duties(&mut self, guard: &Guard) {
        if self.unposted >= BATCH as u32 || self.protocol.has_duty() {
            self.pay_up(guard).unwrap_or_else(|cause| self.break_down(Some(cause)));
        }
    }

    #[inline(never)]
    fn pay_up(&mut self, guard: &Guard) -> Result<()> {
        self.post_receives(guard)?;
        while self.phase == Phase::Open && self.staging.has_slot() {
            let Some(duty) = self.protocol.next_duty() else { break };
            let (mut source, mut target) = (0, Area::default());
            if let Some(number) = duty.offer {
                let slot = number % u64::from(self.peer_slots.length);
                let address = self.peer_slots.address + slot * AREA as u64;
                target = Area { address, length: AREA as u32, ..self.peer_slots };
                source = OFFERS_AT + (number % 2) as u32 * AREA as u32;
            }
            let mark = self.staging.post(0, !matches!(duty.word, Word::Credit(_)));
            self.post(Some(duty.word), source, target, mark, guard)?;
        }
        Ok(())
    }

    fn post_receives(&mut self, guard: &Guard) -> Result<()> {
        while self.unposted >= BATCH as u32 && self.phase != Phase::Flushed {
            match self.poster.receive(&[(0, Segment::default()); BATCH], guard)? {
                0 => break,
                posted => self.unposted -= posted as u32,
            }
        }
        Ok(())
    }

    /// Writes the region's bytes from `source` to `target`.
    #[inline(always)]
    fn post(
        &self,
        word: Option<Word>,
        source: u32,
        target: Area,
        (id, is_signaled): (u64, bool),
        guard: &Guard,
    ) -> Result<()> {
        let (address, local_key) =
            (self.region.address + u64::from(source), self.region.local_key as u32);
        let mut segment = [Segment { address, length: target.length, local_key }];
        let flags = if is_signaled { send_flag::SIGNALED } else { 0 }
            | if (1..=self.inline_size).contains(&target.length) { send_flag::INLINE } else { 0 };
        let opcode = if word.is_some() { opcode::WRITE_WITH_IMMEDIATE } else { opcode::WRITE };
        let request = SendWorkRequest {
            immediate: word.map_or(0, Word::to_bits).to_be(),
            remote_address: target.address,
            remote_key: target.key,
            ..SendWorkRequest::over(
                &mut segment[..usize::from(target.length > 0)],
                opcode,
                flags,
                id,
            )
        };
        // SAFETY: there is at most one segment, and it lies in the region.
        match unsafe { self.poster.send(&mut [request], guard) }? {
            0 => Err(lost("its send queue overflowed")),
            _ => Ok(()),
        }
    }

    /// Sends a write of nothing, which fails if the peer's device does not answer.
    pub fn probe(&mut self, guard: &Guard) {
        if self.phase == Phase::Open && self.staging.has_slot() && self.staging.is_settled() {
            let mark = self.staging.post(0, true);
            let posted = self.post(None, 0, Area::default(), mark, guard);
            posted.unwrap_or_else(|cause| self.break_down(Some(cause)));
        }
    }

    pub fn arm(&mut self, guard: &Guard) {
        self.poller.arm(guard).unwrap_or_else(|cause| self.break_down(Some(cause)));
    }

    /// Whether the connection is made. Fails if it never will be.
    pub fn is_connected(&self) -> Result<bool> {
        match &self.failure {
            Some(cause) if self.peer_slots.length == 0 => Err(cause.clone()),
            _ => Ok(self.phase != Phase::Connecting),
        }
    }

    /// Marks `length` bytes of the last window as read, and returns the rest of it.
    #[inline(always)]
    pub fn consume(&mut self, length: u32, guard: &Guard) -> Window {
        self.protocol.inflow.take(length.min(self.protocol.inflow.readable().1));
        self.do_duties(guard);
        self.readable()
    }

    #[inline(always)]
    fn readable(&self) -> Window {
        let (offset, length) = self.protocol.inflow.readable();
        u64::from(RING_AT + offset) << 32 | u64::from(length)
    }

    /// The next bytes to read.
    #[inline(always)]
    pub fn peek(&mut self, guard: &Guard) -> Result<Window> {
        // With these lines at hand while we poll, they are fetched again beside the message, not after it.
        let next = (self.region.address + (self.readable() >> 32)) as *const u8;
        prefetch::for_reading(next);
        prefetch::for_reading(next.wrapping_add(prefetch::LINE));
        self.pump(guard);
        match self.readable() {
            window if window as u32 > 0 || !self.has_reading_ended() => Ok(window),
            _ => self.end_of_stream(),
        }
    }

    #[inline(always)]
    fn has_reading_ended(&self) -> bool {
        let protocol = &self.protocol;
        protocol.peer_shut || protocol.peer_left || protocol.reads_shut || self.failure.is_some()
    }

    #[cold]
    fn end_of_stream(&self) -> Result<Window> {
        match &self.failure {
            _ if self.protocol.peer_shut => Ok(END),
            Some(cause) => Err(cause.clone()),
            None if self.protocol.was_reset => Err(fail!(
                PEER_CLOSED,
                "The peer reset the connection: it closed its socket with bytes unread, or with a linger time of 0."
            )),
            None => Ok(END),
        }
    }

    #[inline(always)]
    fn has_writing_ended(&self) -> bool {
        self.protocol.writes_shut || self.protocol.peer_left || self.failure.is_some()
    }

    #[inline(always)]
    fn writable(&self) -> Window {
        let (offset, room) = self.staging.room();
        let length = room.min(self.protocol.outflow.room()).min(LONGEST_MESSAGE);
        u64::from(RING_AT + 2 * self.half + offset) << 32 | u64::from(length)
    }

    /// Room for the next bytes to send.
    #[inline(always)]
    pub fn claim(&mut self, guard: &Guard) -> Result<Window> {
        self.pump(guard);
        if self.has_writing_ended() {
            let start = RING_AT + 2 * self.half;
            let length = (self.region.length - u64::from(start)).min(LONGEST_MESSAGE.into());
            return self.check_late_write().map(|()| u64::from(start) << 32 | length);
        }
        self.staging.rewind();
        Ok(self.writable())
    }

    #[cold]
    fn check_late_write(&self) -> Result<()> {
        match &self.failure {
            Some(cause) => Err(cause.clone()),
            None if self.protocol.writes_shut => {
                Err(fail!(PEER_CLOSED, "Cannot write: the socket's output has been shut down."))
            }
            None if self.may_drop_a_write && !self.protocol.was_reset => Ok(()),
            None => Err(fail!(
                PEER_CLOSED,
                "Cannot write: the peer has closed its socket, or has died."
            )),
        }
    }

    /// Sends the first `length` bytes of the last claim. Returns the next, which may be empty.
    #[inline(always)]
    pub fn commit(&mut self, length: u32, guard: &Guard) -> Result<Window> {
        if self.has_writing_ended() {
            self.check_late_write()?;
            self.may_drop_a_write = false;
            return Ok(0);
        }
        let offset = RING_AT + 2 * self.half + self.staging.room().0;
        if !(1..=self.protocol.outflow.room().min(self.region.length as u32 - offset))
            .contains(&length)
        {
            return Err(fail!(
                INTERNAL,
                "Cannot send {length} bytes: no such room was claimed. This is a bug; please report it."
            ));
        }
        let target = self.protocol.outflow.spend(length);
        let mark = self.staging.post(if length > self.inline_size { length } else { 0 }, false);
        let posted = self.post(Some(Word::Data(length)), offset, target, mark, guard);
        posted.inspect_err(|cause| self.break_down(Some(cause.clone())))?;
        self.bytes_sent += u64::from(length);
        self.pump(guard);
        self.staging.rewind();
        Ok(if self.has_writing_ended() { 0 } else { self.writable() })
    }

    /// The bytes sent and received.
    pub fn traffic(&self) -> [u64; 2] {
        [self.bytes_sent, self.protocol.inflow.arrived]
    }

    /// The bits of [`ready`] that hold now.
    #[inline(always)]
    pub fn readiness(&self) -> u32 {
        let is_live = self.phase == Phase::Open;
        [
            (ready::READ, self.protocol.inflow.unread() > 0 || self.has_reading_ended()),
            (ready::WRITE, (is_live && self.writable() as u32 > 0) || self.has_writing_ended()),
            (ready::CONNECT, self.phase != Phase::Connecting),
            (
                ready::DELIVERED,
                !is_live || (self.staging.is_settled() && !self.protocol.has_duty()),
            ),
        ]
        .into_iter()
        .fold(0, |all, (bit, holds)| if holds { all | bit } else { all })
    }
}

#[cold]
fn failed_with(failure: u32) -> Error {
    match failure {
        // A dying process can lose its memory before its queue pair.
        status::REMOTE_ACCESS | status::REMOTE_INVALID_REQUEST => {
            lost("the peer refused a write to its own buffer, as it may while it dies")
        }
        _ => lost(&cause_of(failure)),
    }
}

#[cold]
pub fn lost(cause: &str) -> Error {
    fail!(LOST, "The connection ended because {cause}. Close this socket, and connect again.")
}
