//! A connection: a provider's id, driven through [`Progress`] with deadlines.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::progress::Progress;
use super::{Choice, Sink, route};
use crate::abi::codes::connection_state::{CONNECTING, REQUESTED, RESOLVED, RESOLVING};
use crate::abi::codes::{limit, purpose};
use crate::error::{Result, fail};
use crate::handle::{Resource, named};
use crate::provider::connection::{CmEvent, CmId, Observer, Parameters};
use crate::reactor::{self, Reactor, Task, Timer};
use crate::verbs::QueuePair;
use crate::wait::Signal;

pub struct Connection {
    pub id: Arc<dyn CmId>,
    reactor: &'static Reactor,
    signal: Signal,
    inner: Mutex<Inner>,
}

struct Inner {
    progress: Progress,
    sink: Sink,
    deadline: Option<(Timer, Duration)>,
}

named!(Connection, Connection, "connection");

impl Resource for Connection {
    fn close(&self) {
        self.inner.lock().sink = Sink::default();
        self.disconnect();
    }

    fn signal(&self) -> Option<&Signal> {
        Some(&self.signal)
    }
}

impl Connection {
    /// Starts finding the route to `remote`.
    pub fn resolve(
        remote: SocketAddr,
        choice: Choice<'_>,
        limit: Duration,
        sink: Sink,
    ) -> Result<Arc<Self>> {
        let connection = Self::start(route::id_to(remote, choice)?, None, sink)?;
        let mut inner = connection.inner.lock();
        if inner.progress.state == RESOLVING {
            connection.set_deadline(&mut inner, limit);
        }
        drop(inner);
        Ok(connection)
    }

    /// `request` is the peer's private data, if it is the one that connects.
    pub(super) fn start(
        id: Arc<dyn CmId>,
        request: Option<Vec<u8>>,
        sink: Sink,
    ) -> Result<Arc<Self>> {
        let progress = Progress::new(id.remote_address(), id.device().name(), request);
        let inner = Mutex::new(Inner { progress, sink, deadline: None });
        let connection =
            Arc::new(Self { id, reactor: reactor::get()?, signal: Signal::default(), inner });
        connection.id.clone().start(Arc::<Self>::downgrade(&connection))?;
        Ok(connection)
    }

    /// Hands a request to its taker. Returns false if the peer has given up already.
    pub fn hand_over(&self, sink: &mut Sink) -> bool {
        let mut inner = self.inner.lock();
        let waiting = inner.progress.state == REQUESTED;
        if waiting {
            inner.sink = std::mem::take(sink);
        }
        waiting
    }

    pub fn report_to(&self, sink: Sink) {
        self.inner.lock().sink = sink;
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Progress) -> T) -> T {
        look(&self.inner.lock().progress)
    }

    /// Starts to accept a request, or to connect, as `accepting` says.
    pub fn join(
        self: &Arc<Self>,
        accepting: bool,
        queue_pair: &QueuePair,
        with: &Parameters,
        limit: Duration,
    ) -> Result<()> {
        let (needed, attempt, most) = match (accepting, self.id.purpose()) {
            (true, purpose::CONNECTION) => (REQUESTED, "accept", limit::ACCEPT_DATA),
            (false, purpose::CONNECTION) => (RESOLVED, "connect", limit::CONNECT_DATA),
            (true, _) => (REQUESTED, "accept", limit::ANSWER_DATA),
            (false, _) => (RESOLVED, "connect", limit::LOOKUP_DATA),
        };
        check_length(&with.private_data, most, attempt)?;
        let mut inner = self.inner.lock();
        inner.progress.require(needed, attempt)?;
        let me = Arc::downgrade(self);
        let end = move || drop(me.upgrade().inspect(|connection| connection.disconnect()));
        let queue_pair = queue_pair.claim(&self.id.device(), (self.id.purpose(), attempt), end)?;
        inner.progress.state = CONNECTING;
        self.set_deadline(&mut inner, limit);
        drop(inner);

        let id = self.id.clone();
        let started =
            if accepting { id.accept(queue_pair, with) } else { id.connect(queue_pair, with) };
        started.unwrap_or_else(|error| self.on_event(CmEvent::Failed(error)));
        Ok(())
    }

    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        let is_lookup = self.id.purpose() == purpose::LOOKUP;
        check_length(
            private_data,
            if is_lookup { limit::ANSWER_DATA } else { limit::REJECT_DATA },
            "reject",
        )?;
        // A peer that has given up needs no answer.
        if self.inspect(|progress| progress.failure.is_some() && !progress.was_established) {
            return Ok(());
        }
        self.inspect(|progress| progress.require(REQUESTED, "reject"))?;
        self.id.reject(private_data);
        self.disconnect();
        Ok(())
    }

    /// Ends the connection at once, without waiting for the peer.
    pub fn disconnect(&self) {
        self.id.end();
        self.advance(Progress::leave);
    }

    fn set_deadline(self: &Arc<Self>, inner: &mut Inner, limit: Duration) {
        inner.deadline = Some((self.reactor.after(limit, Arc::<Self>::downgrade(self)), limit));
    }

    fn advance(&self, step: impl FnOnce(&mut Progress) -> bool) {
        let mut inner = self.inner.lock();
        if step(&mut inner.progress) {
            inner.deadline.take().inspect(|(timer, _)| self.reactor.cancel(*timer));
            inner.sink.report(inner.progress.state);
            self.signal.raise();
        }
    }
}

impl Observer for Connection {
    fn on_event(&self, notice: CmEvent) {
        // First, so that whoever sees the end also finds the queue pair flushed.
        if !matches!(notice, CmEvent::Resolved | CmEvent::Established(_)) {
            self.id.end();
        }
        self.advance(|progress| progress.apply(notice));
    }
}

impl Task for Connection {
    fn run(self: Arc<Self>) {
        let inner = self.inner.lock();
        let overdue = inner.deadline.and_then(|(_, limit)| inner.progress.overdue(limit));
        drop(inner);
        if let Some(error) = overdue {
            self.on_event(CmEvent::Failed(error));
        }
    }
}

fn check_length(private_data: &[u8], most: u32, attempt: &str) -> Result<()> {
    if private_data.len() > most as usize {
        return Err(fail!(
            ARGUMENT,
            "Cannot {attempt} with {} bytes of private data: the limit is {most}. Send the rest as \
             a message once connected.",
            private_data.len()
        ));
    }
    Ok(())
}
