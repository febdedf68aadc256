//! What can be waited for, by a thread or by a selector.

use std::sync::Weak;

use parking_lot::Mutex;

use crate::sync::gate::Guard;
use crate::wait::{Readable, Signal};

pub trait Selectable: Send + Sync {
    /// Returns the bits of `interest` that are ready. If none is and `arm` is set, then the
    /// notifier fires, or its descriptor becomes readable, once one may be.
    fn poll_ready(&self, interest: u32, arm: bool, guard: &Guard) -> u32;

    fn notifier(&self) -> &Notifier;
}

/// Told when a notifier fires. It is called inside the gate and under locks, so it must only take
/// note.
pub trait Watcher: Send + Sync {
    fn on_notify(&self, token: u32);
}

/// Wakes the threads that sleep on a stream or a listener, and tells its watchers.
#[derive(Default)]
pub struct Notifier {
    pub signal: Signal,
    /// A stream's completion channel. A listener has none.
    pub descriptor: Option<Readable>,
    watchers: Mutex<Vec<(Weak<dyn Watcher>, u32)>>,
}

impl Notifier {
    pub fn with_descriptor(descriptor: Readable) -> Self {
        let signal = Signal::with_readable(descriptor.clone());
        Self { signal, descriptor: Some(descriptor), watchers: Mutex::default() }
    }

    pub fn add_watcher(&self, watcher: Weak<dyn Watcher>, token: u32) {
        self.watchers.lock().push((watcher, token));
    }

    pub fn remove_watcher(&self, watcher: &dyn Watcher) {
        self.watchers.lock().retain(|(other, _)| !std::ptr::addr_eq(other.as_ptr(), watcher));
    }

    #[inline(never)]
    pub fn notify(&self) {
        self.signal.raise();
        for (watcher, token) in &*self.watchers.lock() {
            watcher.upgrade().inspect(|watcher| watcher.on_notify(*token));
        }
    }
}
