//! A device's asynchronous events, queued for each subscriber.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::abi::records::DeviceEvent;
use crate::handle::{Resource, handle_kind};
use crate::wait::Signal;

/// A subscriber that falls this far behind loses its oldest events.
const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub struct Subscribers(Mutex<Vec<Weak<Subscription>>>);

#[derive(Default)]
pub struct Subscription {
    waiting: Mutex<VecDeque<DeviceEvent>>,
    signal: Signal,
}

handle_kind!(Subscription, Subscription, "event subscription");

impl Resource for Subscription {
    fn signal(&self) -> Option<&Signal> {
        Some(&self.signal)
    }
}

impl Subscribers {
    pub fn subscribe(&self) -> Arc<Subscription> {
        let (subscription, mut all) = (Arc::<Subscription>::default(), self.0.lock());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&subscription));
        subscription
    }

    #[cold]
    pub fn publish(&self, kind: u32, subject: u64) {
        for subscription in self.0.lock().iter().filter_map(Weak::upgrade) {
            let mut waiting = subscription.waiting.lock();
            if waiting.len() == MAX_WAITING {
                waiting.pop_front();
            }
            waiting.push_back(DeviceEvent { kind: kind.into(), subject });
            drop(waiting);
            subscription.signal.raise();
        }
    }
}

impl Subscription {
    pub fn next(&self) -> Option<DeviceEvent> {
        self.waiting.lock().pop_front()
    }
}
