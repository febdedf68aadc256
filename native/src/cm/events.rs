//! The queue of connection events that a caller's own loop reads.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::abi::records::ConnectionEventInfo;
use crate::handle::{Resource, named};
use crate::reactor::{self, Task};
use crate::wait::{Readable, Signal};

#[derive(Default)]
pub struct EventChannel {
    events: Mutex<VecDeque<ConnectionEventInfo>>,
    signal: Signal,
}

named!(EventChannel, EventChannel, "event channel");

impl Resource for EventChannel {
    fn signal(&self) -> Option<&Signal> {
        Some(&self.signal)
    }
}

impl EventChannel {
    /// A channel whose sleepers also wake when `readable` is.
    pub fn beside(readable: Readable) -> Self {
        Self { events: Mutex::default(), signal: Signal::beside(readable) }
    }

    pub fn has_events(&self) -> bool {
        !self.events.lock().is_empty()
    }

    pub fn next(&self) -> Option<ConnectionEventInfo> {
        self.events.lock().pop_front()
    }
}

/// Where one listener or connection reports.
#[derive(Default)]
pub enum Sink {
    #[default]
    Nowhere,
    Channel(Weak<EventChannel>, u64),
    /// The progress thread runs it after each report.
    Task(Weak<dyn Task>),
}

impl Sink {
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
            // Whatever reports has started the reactor.
            Self::Task(task) => {
                _ = reactor::get().map(|reactor| reactor.after(Duration::ZERO, task.clone()))
            }
        }
    }
}
