//! What the progress thread does for a stream: the handshake, keepalive, the end of a close, and
//! giving credit while the program makes no calls.
//!
//! It watches the completion queue only then, since that costs each message a wake-up. While the program
//! is calling, it looks every tick at a counter and nothing else.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::io::{Phase, lost};
use super::registry::Entry;
use super::selectable::Source;
use super::socket::Stream;
use super::wire_format::Greeting;
use crate::abi::codes::connection_state::{DISCONNECTED, FAILED, REQUESTED, RESOLVED, RESOLVING};
use crate::abi::codes::{ready, status};
use crate::abi::records::RegionInfo;
use crate::error::{Error, Result, fail};
use crate::owned::Owned;
use crate::provider::connection::Parameters;
use crate::reactor::{Task, Timer, Watch};
use crate::sync::gate;
use crate::verbs::raw::{RETRIES, cause_of};
use crate::verbs::{CompletionQueue, QueuePair, Region};

const TICK: Duration = Duration::from_millis(20);

/// Dropped in this order.
pub struct Rigging {
    pub queue_pair: Owned<QueuePair>,
    pub _queue: Owned<CompletionQueue>,
    pub region: Owned<Region>,
    pub memory: RegionInfo,
    pub entry: Entry,
}

pub struct Tending {
    /// `None` once the stream is dismantled.
    pub rigging: Option<Rigging>,
    /// A closed stream keeps itself until the peer has all that it sent.
    pub lingering: Option<Arc<Stream>>,
    greeting: Greeting,
    deadline: Instant,
    connection_state: u32,
    calls: u32,
    /// The period, and when the next probe is due.
    keepalive: Option<(Duration, Instant)>,
    watch: Option<Watch>,
    timer: Option<Timer>,
}

impl Tending {
    pub fn new(rigging: Rigging, greeting: Greeting, deadline: Instant) -> Self {
        Self {
            rigging: Some(rigging),
            lingering: None,
            greeting,
            deadline,
            connection_state: RESOLVING,
            calls: 0,
            keepalive: None,
            watch: None,
            timer: None,
        }
    }
}

impl Task for Stream {
    fn run(self: Arc<Self>) {
        let tending = &mut *self.tending.lock();
        tending.timer.take().inspect(|timer| self.reactor.cancel(*timer));
        self.follow_connection(tending);
        if tending.rigging.is_none() || matches!(tending.connection_state, DISCONNECTED | FAILED) {
            tending.watch = None;
            return self.finish_closing(tending);
        }
        let now = Instant::now();
        if let Some((period, due)) = tending.keepalive.as_mut().filter(|(_, due)| *due <= now) {
            *due = now + *period;
            self.with(|circuit, guard| circuit.probe(guard));
        }
        let calls = self.calls.load(Relaxed);
        let is_attended =
            std::mem::replace(&mut tending.calls, calls) != calls && tending.lingering.is_none();
        if is_attended {
            tending.watch = None;
        } else {
            self.stand_in(tending);
        }
        let until_probe = tending.keepalive.map(|(_, due)| due - now);
        let delay = if tending.watch.is_none() { Some(until_tick(now)) } else { until_probe };
        if tending.rigging.is_some() {
            tending.timer = delay.map(|delay| self.reactor.after(delay, self.me.clone()));
        }
    }
}

/// Ticks fall together, so that all streams share one wake-up.
fn until_tick(now: Instant) -> Duration {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    TICK - Duration::from_nanos(((now - *ORIGIN).as_nanos() % TICK.as_nanos()) as u64)
}

impl Stream {
    /// Probes the peer every `period`, or never if that is zero.
    pub fn keep_alive(&self, period: Duration) {
        self.tending.lock().keepalive =
            (!period.is_zero()).then(|| (period, Instant::now() + period));
        self.reactor.after(Duration::ZERO, self.me.clone());
    }

    fn follow_connection(&self, tending: &mut Tending) {
        let has_ended = matches!(tending.connection_state, DISCONNECTED | FAILED);
        let (state, was_established) =
            self.connection.inspect(|progress| (progress.state, progress.was_established));
        if has_ended || (state == tending.connection_state && !self.is_flushed.load(Relaxed)) {
            return;
        }
        tending.connection_state = state;
        let outcome = match state {
            RESOLVED | REQUESTED => self.join(state == REQUESTED, tending),
            _ if was_established => self.open(),
            _ => Ok(()),
        };
        let cause = match (outcome, state) {
            (Err(cause), _) => Some(cause),
            (_, DISCONNECTED) if was_established => None,
            (_, DISCONNECTED | FAILED) => {
                let failure = self.connection.inspect(|progress| progress.failure.clone());
                Some(failure.unwrap_or_else(|| lost("it was closed before it was made")))
            }
            // This thread would have heard first of a disconnect that flushed the queue pair.
            _ if self.is_flushed.load(Relaxed) => Some(lost(&cause_of(status::FLUSHED))),
            _ => return,
        };
        self.end(cause, tending);
    }

    fn end(&self, cause: Option<Error>, tending: &mut Tending) {
        tending.connection_state = DISCONNECTED;
        self.with(|circuit, guard| circuit.end(cause, guard));
        self.connection.disconnect();
    }

    fn join(&self, accepting: bool, tending: &Tending) -> Result<()> {
        let Some(rigging) = &tending.rigging else { return Ok(()) };
        let with = Parameters { private_data: tending.greeting.to_bytes(), retries: RETRIES };
        let left = tending.deadline.saturating_duration_since(Instant::now());
        // Whole milliseconds read better in the message of a timeout.
        let limit = Duration::from_millis(left.as_millis() as u64 + 1);
        self.connection.join(accepting, &rigging.queue_pair, &with, limit)
    }

    fn open(&self) -> Result<()> {
        let greeting = self.connection.inspect(|progress| Greeting::parse(&progress.private_data));
        let greeting = greeting.map_err(|violation| {
            let remote = self.connection.id.remote_address();
            fail!(REJECTED, "Cannot connect to {remote}: it sent {violation}. Check that a socket listens on that RDMA port.")
        })?;
        self.with(|circuit, guard| {
            if circuit.phase == Phase::Connecting {
                circuit.open(&greeting);
                circuit.pump(guard);
            }
        });
        Ok(())
    }

    /// Makes progress in the program's place, and sees to it that the next completion brings us back.
    fn stand_in(&self, tending: &mut Tending) {
        let interest = if tending.lingering.is_some() { ready::DELIVERED } else { 0 };
        if self.check(interest, true, &gate::enter()) != 0 {
            return self.finish_closing(tending);
        }
        if let (None, Some(events)) = (&tending.watch, &self.bell().descriptor) {
            // Failing that, the ticks go on.
            tending.watch = self.reactor.watch(events.clone(), self.me.clone()).ok();
        }
    }

    fn finish_closing(&self, tending: &mut Tending) {
        if let Some(_me) = tending.lingering.take() {
            tending.watch = None;
            tending.rigging.as_ref().inspect(|rigging| rigging.entry.settle(|| self.stop()));
            self.connection.disconnect();
            tending.rigging = None;
        }
    }
}
