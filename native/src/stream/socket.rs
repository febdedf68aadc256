//! A stream: its verbs objects, its lock, and the ways in.

use std::net::SocketAddr;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::background::{Rigging, Tending};
use super::io::{Circuit, Phase, RECEIVE_DEPTH, RING_AT};
use super::registry::Entry;
use super::selectable::{Bell, Source};
use super::send_buffer::SEND_DEPTH;
use crate::abi::codes::access;
use crate::abi::records::{QueueInitAttributes, StreamInfo, StreamSettings};
use crate::cm::{Choice, Connection, Sink};
use crate::error::{Error, Result};
use crate::handle::{self, Handle, Resource, named};
use crate::owned::Owned;
use crate::reactor::{self, Reactor, Task};
use crate::sync::biased_lock::{BiasedLock, PROTOCOL};
use crate::sync::gate::{self, Guard};
use crate::verbs::raw::{Poller, Poster};
use crate::verbs::{self, Channel, CompletionQueue, Device, Domain, QueuePair, Region};
use crate::wait::Signal;

/// Half of the ring, and the send buffer.
const USUAL_BUFFER: u64 = 128 << 10;
/// A ring is filled fastest once the reader's cache has let go of it, and this one is not locked.
const UNPINNED_HALF: u64 = 512 << 10;
const LEAST_BUFFER: u64 = 4 << 10;
const LARGEST_BUFFER: u64 = 64 << 20;

/// The locks are taken in the order `tending`, `state`.
pub struct Stream {
    state: BiasedLock<State, PROTOCOL>,
    /// Moves whenever the program makes progress, so that the progress thread can leave the lock alone.
    pub(super) calls: AtomicU32,
    /// Set when the queue pair has failed, which the progress thread must see to even so.
    pub(super) is_flushed: AtomicBool,
    pub(super) tending: Mutex<Tending>,
    pub(super) connection: Arc<Connection>,
    pub(super) reactor: &'static Reactor,
    pub(super) me: Weak<Self>,
    events: Channel,
    bell: Bell,
}

struct State {
    /// `None` once the stream is dismantled.
    circuit: Option<Circuit>,
    /// The readiness that somebody has gone to sleep for.
    awaited: u32,
    /// Whether the queue is armed, or its event is yet to be taken.
    is_armed: bool,
}

named!(Stream, Stream, "socket");

impl Resource for Stream {
    fn close(&self) {
        self.leave(false);
        if let Some(me) = self.me.upgrade() {
            self.tending.lock().lingering = Some(me.clone());
            me.run();
        }
    }

    fn signal(&self) -> Option<&Signal> {
        Some(&self.bell.signal)
    }
}

#[cold]
fn closed() -> Error {
    handle::closed("use a socket", "socket")
}

impl Stream {
    /// Starts to connect.
    pub fn connect(
        remote: SocketAddr,
        choice: Choice<'_>,
        settings: StreamSettings,
    ) -> Result<Arc<Self>> {
        let limit = Duration::from_nanos(settings.connect_limit);
        let deadline = Instant::now() + limit;
        Self::over(Connection::resolve(remote, choice, limit, Sink::default())?, settings, deadline)
    }

    /// Starts to make a connection, or to accept one.
    pub(super) fn over(
        connection: Arc<Connection>,
        settings: StreamSettings,
        deadline: Instant,
    ) -> Result<Arc<Self>> {
        let stream = Self::build(&connection, settings, deadline)
            .inspect_err(|_| connection.disconnect())?;
        connection.report_to(Sink::Task(stream.me.clone()));
        stream.clone().run();
        Ok(stream)
    }

    fn build(
        connection: &Arc<Connection>,
        settings: StreamSettings,
        deadline: Instant,
    ) -> Result<Arc<Self>> {
        let (device, reactor) = (Device(connection.id.device()), reactor::get()?);
        device.refuse_iwarp("sockets", "TCP or the verbs layer")?;
        let size = |asked: u64, usual| match asked {
            0 => usual,
            _ => asked.clamp(LEAST_BUFFER, LARGEST_BUFFER).next_multiple_of(LEAST_BUFFER),
        };
        let is_pinned = device.0.pins_memory();
        let half =
            size(settings.receive_buffer, if is_pinned { USUAL_BUFFER } else { UNPINNED_HALF });
        let length = u64::from(RING_AT) + 2 * half + size(settings.send_buffer, USUAL_BUFFER);

        // With a domain of its own, the peer's key opens nothing but this stream.
        let domain = Domain::new(&device)?;
        let memory = Region::allocate(
            &domain,
            length as i64,
            access::LOCAL_WRITE
                | access::REMOTE_WRITE
                | if is_pinned { 0 } else { access::ON_DEMAND },
            false,
        )?;
        handle::close(memory.memory);
        let region = Owned::<Region>::adopt(memory.handle)?;
        let events = Channel::new(&device)?;
        let capacity = (SEND_DEPTH + RECEIVE_DEPTH).into();
        let queue = Owned::<CompletionQueue>::adopt(
            CompletionQueue::create(&device, capacity, Some(&events))?.handle,
        )?;
        let options = QueueInitAttributes {
            send_depth: SEND_DEPTH.into(),
            receive_depth: RECEIVE_DEPTH.into(),
            send_segments: 1,
            receive_segments: 1,
            port: connection.id.port().into(),
            ..QueueInitAttributes::default()
        };
        let sizes = QueuePair::create_roomy(&domain, &queue, None, options)?;
        let queue_pair = Owned::<QueuePair>::adopt(sizes.handle)?;
        // SAFETY: the circuit is dropped before the rigging, which holds the queue pair and the region.
        let mut circuit = unsafe {
            Circuit::new(
                Poster::of(&queue_pair),
                Poller::of(&queue),
                memory,
                half as u32,
                sizes.inline_size as u32,
            )
        };
        let greeting = circuit.greet(&gate::enter())?;
        let state = State { circuit: Some(circuit), awaited: 0, is_armed: false };
        Ok(Arc::new_cyclic(|me: &Weak<Self>| {
            let rigging = Rigging {
                queue_pair,
                _queue: queue,
                region,
                memory,
                entry: Entry::new(me.clone()),
            };
            Self {
                state: BiasedLock::new(state),
                calls: 0.into(),
                is_flushed: false.into(),
                tending: Tending::new(rigging, greeting, deadline).into(),
                connection: connection.clone(),
                reactor,
                me: me.clone(),
                bell: Bell::beside(events.readable.clone()),
                events,
            }
        }))
    }

    /// Makes the handles by which Java uses the stream and keeps its region mapped.
    pub fn publish(self: Arc<Self>) -> Result<StreamInfo> {
        let found = self
            .tending
            .lock()
            .rigging
            .as_ref()
            .map(|rigging| (Arc::clone(&rigging.region), rigging.memory));
        let (region, info) = found.ok_or_else(closed)?;
        let handle = handle::insert(self)?;
        let memory = verbs::keep(region).inspect_err(|_| handle::close(handle))?;
        Ok(StreamInfo { handle, memory, address: info.address, length: info.length })
    }

    /// The device, this side's address and the peer's, a line each.
    pub fn describe(&self) -> String {
        let id = &self.connection.id;
        format!("{}\n{}\n{}", id.device().name(), id.local_address(), id.remote_address())
    }

    /// A call on the data path. One that `pumps` takes what has arrived.
    #[inline(always)]
    pub fn cross(
        handle: Handle,
        pumps: bool,
        call: impl FnOnce(&mut Circuit, &Guard) -> Result<u64>,
    ) -> Result<u64> {
        let guard = gate::enter();
        let stream: &Self = handle::peek(handle, &guard).ok_or_else(closed)?;
        if pumps {
            stream.count_call();
        }
        stream.enter(&guard, |state| {
            state.circuit.as_mut().map_or_else(|| Err(closed()), |circuit| call(circuit, &guard))
        })
    }

    #[inline(always)]
    fn count_call(&self) {
        self.calls.store(self.calls.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// A call off the data path. Returns `None` once the stream is dismantled.
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut Circuit, &Guard) -> T) -> Option<T> {
        let guard = gate::enter();
        self.enter(&guard, |state| state.circuit.as_mut().map(|circuit| call(circuit, &guard)))
    }

    /// Whoever takes a completion wakes those who sleep for it.
    #[inline(always)]
    fn enter<T>(&self, guard: &Guard, call: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock(guard);
        let outcome = call(state);
        if state.awaited != 0
            || state.circuit.as_ref().is_some_and(|circuit| circuit.phase == Phase::Flushed)
        {
            self.spread_news(state);
        }
        outcome
    }

    #[inline(never)]
    fn spread_news(&self, state: &mut State) {
        if state.circuit.as_ref().is_none_or(|circuit| circuit.readiness() & state.awaited != 0) {
            state.awaited = 0;
            self.bell.ring();
        }
        let is_flushed =
            state.circuit.as_ref().is_some_and(|circuit| circuit.phase == Phase::Flushed);
        if is_flushed && !self.is_flushed.swap(true, Relaxed) {
            self.reactor.after(Duration::ZERO, self.me.clone());
        }
    }

    /// As [`Source::look`], for the progress thread too.
    #[inline(always)]
    pub(super) fn check(&self, interest: u32, arm: bool, guard: &Guard) -> u32 {
        self.enter(guard, |state| {
            let Some(circuit) = &mut state.circuit else { return interest };
            circuit.pump(guard);
            if arm && circuit.readiness() & interest == 0 {
                // An event is taken only here, so the queue is always armed again for other sleepers.
                if !state.is_armed || !matches!(self.events.next_event(), Ok(None)) {
                    state.is_armed = true;
                    circuit.arm(guard);
                    circuit.pump(guard);
                }
                state.awaited |= interest;
            }
            circuit.readiness() & interest
        })
    }

    /// Tells the peer that this side is closing.
    pub fn leave(&self, abruptly: bool) {
        self.with(|circuit, guard| {
            circuit.pump(guard);
            circuit.protocol.leave(abruptly);
            circuit.pump(guard);
        });
    }

    /// Stops the data path for good. Returns the bytes sent and received.
    pub(super) fn stop(&self) -> [u64; 2] {
        let circuit = self.enter(&gate::enter(), |state| state.circuit.take());
        circuit.map_or([0; 2], |circuit| circuit.traffic())
    }
}

impl Source for Stream {
    fn look(&self, interest: u32, arm: bool, guard: &Guard) -> u32 {
        self.count_call();
        self.check(interest, arm, guard)
    }

    fn bell(&self) -> &Bell {
        &self.bell
    }
}
