//! Both directions of an open connection, and the ways in which each can end.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use rustix::time::{ClockId, clock_gettime};

use super::doorbell::{self, SleepId};
use super::layout::flag::{CLOSED, INPUT_SHUT, OUTPUT_SHUT, RESET};
use super::layout::{Layout, capacity};
use super::orphan;
use super::reader::Reader;
use super::writer::Writer;
use crate::abi::codes::ready;
use crate::error::Result;
use crate::memory::Mapping;
use crate::provider::stream_socket::{BufferSizes, StreamSocket};
use crate::stream::failures::{self, lost};
use crate::stream::registry;
use crate::stream::span::{END, Span, span};

/// A program that never sleeps learns of its peer's death within 2 to this power of nanoseconds.
const LIFE_CHECK_SHIFT: u32 = 26;
const MAX_DROPPED: u32 = 1 << 20;

pub struct Rings {
    reader: Reader,
    writer: Arc<Writer>,
    socket: Arc<dyn StreamSocket>,
    /// Our own copy of the flags that we have published.
    flags: AtomicU32,
    has_peer_left: AtomicBool,
    last_life_check: AtomicU64,
    /// On TCP the first write after the peer has closed succeeds, and programs count on it. This is
    /// how many more of its bytes may be dropped.
    droppable: AtomicU32,
    own_sizes: BufferSizes,
    peer_sizes: BufferSizes,
}

/// What both ends know once the listener has answered.
#[derive(Clone, Copy)]
pub struct Terms {
    pub is_client: bool,
    pub own_sizes: BufferSizes,
    pub peer_sizes: BufferSizes,
}

impl Terms {
    pub fn layout(self) -> Layout {
        match self.is_client {
            true => Layout::new(self.own_sizes, self.peer_sizes),
            false => Layout::new(self.peer_sizes, self.own_sizes),
        }
    }
}

impl Rings {
    pub fn new(
        mapping: Mapping,
        terms: Terms,
        budget: u64,
        socket: Arc<dyn StreamSocket>,
    ) -> Result<Self> {
        let Terms { is_client, own_sizes, peer_sizes } = terms;
        let [client, server] = terms.layout().rings(&Arc::new(mapping));
        let (own, peers) = if is_client { (client, server) } else { (server, client) };
        Ok(Self {
            reader: Reader::new(peers),
            writer: Writer::new(own, capacity(own_sizes, peer_sizes), budget)?,
            socket,
            flags: 0.into(),
            has_peer_left: false.into(),
            last_life_check: coarse_time().into(),
            droppable: MAX_DROPPED.into(),
            own_sizes,
            peer_sizes,
        })
    }

    pub fn mapping(&self) -> &Mapping {
        &self.reader.ring.mapping
    }

    pub fn set_send_buffer(&self, send: u64) {
        self.writer.set_capacity(capacity(BufferSizes { send, ..self.own_sizes }, self.peer_sizes));
    }

    pub fn on_hang_up(&self) {
        let is_open = (self.flags.load(Relaxed) | self.peer_flags()) & CLOSED == 0;
        if !self.has_peer_left.swap(true, SeqCst) && is_open {
            registry::count_dead_peer();
        }
    }

    /// A peer that died has closed in order, as it has on TCP.
    #[inline(always)]
    fn peer_flags(&self) -> u32 {
        let left = if self.has_peer_left.load(SeqCst) { CLOSED } else { 0 };
        self.reader.ring.header().published.flags.load(SeqCst) | left
    }

    #[inline(always)]
    fn check_life_now_and_then(&self) {
        let now = coarse_time();
        if self.last_life_check.load(Relaxed) != now {
            self.last_life_check.store(now, Relaxed);
            if self.socket.peer_has_left() {
                self.on_hang_up();
            }
        }
    }

    pub fn available(&self) -> u64 {
        if self.flags.load(Relaxed) & INPUT_SHUT == 0 {
            self.reader.unread().unwrap_or(0)
        } else {
            0
        }
    }

    /// The next bytes to read.
    #[inline(always)]
    pub fn peek(&self) -> Result<Span> {
        self.reader.prefetch();
        // The flags are read first, since they follow the last bytes.
        let peer = self.peer_flags();
        match self.reader.unread() {
            _ if self.flags.load(Relaxed) & INPUT_SHUT != 0 => Ok(END),
            None => {
                Err(lost("the peer claimed to have sent more than the space that it was given"))
            }
            Some(unread @ 1..) => Ok(self.reader.span(unread)),
            _ if peer & (OUTPUT_SHUT | RESET) == RESET => Err(failures::reset()),
            _ if peer & (OUTPUT_SHUT | CLOSED) != 0 => {
                self.reader.free_pages();
                Ok(END)
            }
            _ => {
                self.check_life_now_and_then();
                Ok(0)
            }
        }
    }

    /// Marks `length` bytes of the last span as read, and returns the next span.
    #[inline(always)]
    pub fn consume(&self, length: u32) -> Span {
        let unread = self.reader.unread().unwrap_or(0);
        let length = unread.min(length.into());
        if self.reader.consume(length) {
            self.socket.ring();
        }
        self.reader.span(unread - length)
    }

    #[inline(always)]
    fn has_writing_ended(&self) -> bool {
        self.flags.load(Relaxed) & OUTPUT_SHUT != 0
            || self.peer_flags() & (INPUT_SHUT | CLOSED) != 0
    }

    /// Fails unless a write that nobody will read may pass as sent.
    #[cold]
    fn check_late_write(&self) -> Result<()> {
        let peer = self.peer_flags();
        if self.flags.load(Relaxed) & OUTPUT_SHUT != 0 {
            Err(failures::output_shut_down())
        } else if peer & RESET != 0 || (peer & CLOSED != 0 && self.droppable.load(Relaxed) == 0) {
            Err(failures::peer_gone())
        } else {
            Ok(())
        }
    }

    /// A span for about `wanted` bytes to send, which is empty if there is no room now.
    #[inline(always)]
    pub fn claim(&self, wanted: u32) -> Result<Span> {
        self.check_life_now_and_then();
        if self.has_writing_ended() {
            let ring = &self.writer.ring;
            let discarded = span(ring.offset_of_slot(0) as u32, ring.chunk_size() as u32);
            return self.check_late_write().map(|()| discarded);
        }
        Ok(self.writer.claim(wanted))
    }

    /// Sends the first `length` bytes of the claimed span, and returns the rest of it.
    #[inline(always)]
    pub fn commit(&self, length: u32) -> Result<Span> {
        self.check_life_now_and_then();
        if self.has_writing_ended() {
            self.check_late_write()?;
            if self.peer_flags() & CLOSED != 0 {
                self.count_dropped(length);
            }
            return Ok(0);
        }
        if length > self.writer.room() as u32 {
            return Err(failures::unclaimed(length));
        }
        if self.writer.commit(length) {
            self.socket.ring();
        }
        Ok(self.writer.room())
    }

    /// A write that has filled its span probably goes on in the next.
    #[cold]
    fn count_dropped(&self, length: u32) {
        let spans = [self.writer.room() as u32, self.writer.ring.chunk_size() as u32];
        let left = self.droppable.load(Relaxed).saturating_sub(length);
        self.droppable.store(if spans.contains(&length) { left } else { 0 }, Relaxed);
    }

    pub fn shut_down(&self, input: bool) {
        self.publish(if input { INPUT_SHUT } else { OUTPUT_SHUT });
        let sleeper = match input {
            true => &self.reader.ring.header().sleepers.writer,
            false => &self.writer.ring.header().sleepers.reader,
        };
        if doorbell::take(sleeper) {
            self.socket.ring();
        }
    }

    /// As on TCP, closing with bytes unread resets the connection. Hanging up then wakes the peer.
    pub fn close(&self, reset: bool) {
        if self.flags.load(Relaxed) & CLOSED == 0 {
            self.publish(if reset || self.available() > 0 { CLOSED | RESET } else { CLOSED });
        }
    }

    /// Follows [`Self::close`], once no call can be writing.
    pub fn leave_unread_bytes(&self) {
        orphan::adopt(self.writer.clone(), self.socket.clone());
    }

    fn publish(&self, flags: u32) {
        self.flags.fetch_or(flags, Relaxed);
        self.writer.ring.header().published.flags.fetch_or(flags, SeqCst);
    }

    /// The bits of `interest` that are ready. What has been written is delivered, since the peer's
    /// mapping outlives ours.
    #[inline(always)]
    pub fn readiness(&self, interest: u32) -> u32 {
        let is_readable = || {
            self.reader.unread() != Some(0)
                || self.peer_flags() & (OUTPUT_SHUT | CLOSED) != 0
                || self.flags.load(Relaxed) & (INPUT_SHUT | CLOSED) != 0
        };
        let is_writable = || self.has_writing_ended() || self.writer.claim(1) as u32 > 0;
        let mut found = interest & (ready::CONNECT | ready::DELIVERED);
        if interest & ready::READ != 0 && is_readable() {
            self.reader.prefetch();
            found |= ready::READ;
        }
        if interest & ready::WRITE != 0 && is_writable() {
            found |= ready::WRITE;
        }
        found
    }

    pub fn arm(&self, interest: u32, sleep: SleepId) {
        if interest & ready::READ != 0 {
            doorbell::arm(&self.reader.ring.header().sleepers.reader, sleep);
        }
        if interest & ready::WRITE != 0 {
            self.writer.arm(sleep);
        }
    }

    pub fn charged_bytes(&self) -> u64 {
        self.writer.charged_bytes()
    }

    /// The bytes sent and received.
    pub fn byte_counts(&self) -> [u64; 2] {
        [self.writer.written(), self.reader.consumed() + self.reader.unread().unwrap_or(0)]
    }
}

#[inline(always)]
fn coarse_time() -> u64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    (now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64) >> LIFE_CHECK_SHIFT
}
