//! What can be waited for, by a thread or by a selector.

use std::sync::Weak;

use parking_lot::Mutex;

use crate::sync::gate::Guard;
use crate::wait::{Readable, Signal};

pub trait Source: Send + Sync {
    /// Returns the bits of `interest` that hold. If none does and `arm` is set, then once one may, the
    /// bell rings or the descriptor becomes readable.
    fn look(&self, interest: u32, arm: bool, guard: &Guard) -> u32;

    fn bell(&self) -> &Bell;
}

/// It is called inside the gate, and must only take note.
pub trait Watcher: Send + Sync {
    fn notice(&self, token: u32);
}

#[derive(Default)]
pub struct Bell {
    pub signal: Signal,
    pub descriptor: Option<Readable>,
    watchers: Mutex<Vec<(Weak<dyn Watcher>, u32)>>,
}

impl Bell {
    pub fn beside(descriptor: Readable) -> Self {
        let signal = Signal::beside(descriptor.clone());
        Self { signal, descriptor: Some(descriptor), watchers: Mutex::default() }
    }

    pub fn add(&self, watcher: Weak<dyn Watcher>, token: u32) {
        self.watchers.lock().push((watcher, token));
    }

    pub fn remove(&self, watcher: &dyn Watcher) {
        self.watchers.lock().retain(|(other, _)| !std::ptr::addr_eq(other.as_ptr(), watcher));
    }

    #[inline(never)]
    pub fn ring(&self) {
        self.signal.raise();
        for (watcher, token) in &*self.watchers.lock() {
            watcher.upgrade().inspect(|watcher| watcher.notice(*token));
        }
    }
}
