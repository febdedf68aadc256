//! Where connection events go: to a channel that a caller's loop reads, or to a task on the
//! progress thread.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::abi::records::ConnectionEventInfo;
use crate::handle::{Resource, handle_kind};
use crate::reactor::{self, Task};
use crate::wait::{Readable, Signal};

#[derive(Default)]
pub struct EventChannel {
    events: Mutex<VecDeque<ConnectionEventInfo>>,
    signal: Signal,
}

handle_kind!(EventChannel, EventChannel, "event channel");

impl Resource for EventChannel {
    fn signal(&self) -> Option<&Signal> {
        Some(&self.signal)
    }
}

impl EventChannel {
    /// A channel whose sleepers also wake when `readable` can be read.
    pub fn with_readable(readable: Readable) -> Self {
        Self { events: Mutex::default(), signal: Signal::with_readable(readable) }
    }

    pub fn has_events(&self) -> bool {
        !self.events.lock().is_empty()
    }

    pub fn next(&self) -> Option<ConnectionEventInfo> {
        self.events.lock().pop_front()
    }
}

/// Where a listener or a connection reports its changes of state.
#[derive(Default)]
pub enum EventSink {
    #[default]
    Nowhere,
    Channel(Weak<EventChannel>, u64),
    /// The progress thread runs the task after each change.
    Task(Weak<dyn Task>),
}

impl EventSink {
    pub fn new(channel: &Arc<EventChannel>, token: u64) -> Self {
        Self::Channel(Arc::downgrade(channel), token)
    }

    pub(super) fn report(&self, state: u32) {
        match self {
            Self::Nowhere => {}
            Self::Channel(channel, token) => {
                if let Some(channel) = channel.upgrade() {
                    channel
                        .events
                        .lock()
                        .push_back(ConnectionEventInfo { token: *token, state: state.into() });
                    channel.signal.raise();
                }
            }
            // This cannot fail, since a connection exists only once the reactor has started.
            Self::Task(task) => {
                _ = reactor::get().map(|reactor| reactor.after(Duration::ZERO, task.clone()))
            }
        }
    }
}
