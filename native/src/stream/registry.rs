//! The roll of this process's streams: for counting their bytes, and for closing them at exit.

use std::collections::BTreeMap;
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::socket::Stream;
use crate::abi::codes::ready;
use crate::handle;
use crate::sync::gate;

/// How long an exit waits for what is still on its way.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);

struct Roll {
    streams: BTreeMap<u64, Weak<Stream>>,
    /// The bytes sent and received by those that have gone.
    past: [u64; 2],
}

static ROLL: Mutex<Roll> = Mutex::new(Roll { streams: BTreeMap::new(), past: [0; 2] });

/// A stream's place on the roll.
pub struct Entry(u64);

impl Entry {
    pub fn new(stream: Weak<Stream>) -> Self {
        static HOOK: Once = Once::new();
        // SAFETY: the library is never unloaded, and the function does not unwind.
        HOOK.call_once(|| _ = unsafe { libc::atexit(close_all) });
        let token = handle::next_token();
        ROLL.lock().streams.insert(token, stream);
        Self(token)
    }

    /// Moves the stream's counts to the past, in one step.
    pub fn settle(&self, stop: impl FnOnce() -> [u64; 2]) {
        let roll = &mut *ROLL.lock();
        roll.past = sum(roll.past, stop());
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        ROLL.lock().streams.remove(&self.0);
    }
}

fn sum(some: [u64; 2], more: [u64; 2]) -> [u64; 2] {
    [some[0] + more[0], some[1] + more[1]]
}

impl Roll {
    /// Drop them only once the roll is unlocked.
    fn present(&self) -> Vec<Arc<Stream>> {
        self.streams.values().filter_map(Weak::upgrade).collect()
    }
}

/// The bytes that all streams have sent and received.
pub fn totals() -> [u64; 2] {
    let roll = ROLL.lock();
    let streams = roll.present();
    let all = streams
        .iter()
        .filter_map(|stream| stream.with(|circuit, _| circuit.traffic()))
        .fold(roll.past, sum);
    drop(roll);
    all
}

/// The kernel delivers what a process wrote to a TCP socket before it exits, and so must we.
extern "C" fn close_all() {
    let _ = std::panic::catch_unwind(|| {
        let (mut streams, deadline) = (ROLL.lock().present(), Instant::now() + PATIENCE_AT_EXIT);
        streams.iter().for_each(|stream| stream.leave(false));
        loop {
            streams.retain(|stream| stream.check(ready::DELIVERED, false, &gate::enter()) == 0);
            if streams.is_empty() || Instant::now() > deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}
