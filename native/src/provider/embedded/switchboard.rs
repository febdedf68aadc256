//! Where a process is reached by its GID, and a queue pair by its number.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::sync::{Arc, Weak};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::Device;
use super::doorway::Doorway;
use super::queue_pair::QueuePair;
use super::wire::{Arrival, Note, Wire};
use crate::abi::codes::limit;
use crate::error::{Attempt, Error, Result, fail};

/// Numbers 0 and 1 are reserved on InfiniBand, and the last is for multicast.
const FIRST_NUMBER: u32 = 2;

#[derive(Default)]
pub struct Switchboard {
    doorway: OnceCell<Doorway>,
    directory: Mutex<Directory>,
}

#[derive(Default)]
struct Directory {
    queue_pairs: HashMap<u32, Weak<QueuePair>>,
    last_number: u32,
}

fn name_of(gid: Ipv6Addr) -> String {
    format!("gid/{:x}", gid.to_bits())
}

pub fn dial(gid: Ipv6Addr) -> Result<Wire> {
    Wire::dial(&name_of(gid)).map_err(|cause| match cause {
        Errno::CONNREFUSED => fail!(
            NO_ROUTE,
            "Cannot reach {} on the embedded device: no process of this user on this host has that \
             GID. Check that the peer is still running, and that it uses the embedded device too.",
            gid.to_canonical()
        ),
        _ => Error::os(format_args!("reach {gid}"), cause),
    })
}

impl Switchboard {
    /// Starts to take calls, unless it has already.
    pub fn open(&self, device: &'static Device) -> Result<()> {
        let open = || {
            Doorway::open(
                Wire::named(&name_of(device.gid()))
                    .attempting("open the embedded device's port")?,
                |wire, arrival| {
                    let Arrival::Note(
                        note @ (Note::Pair { to, .. } | Note::Call { to, .. }),
                        files,
                    ) = arrival
                    else {
                        return;
                    };
                    let callee = device
                        .switchboard
                        .directory
                        .lock()
                        .queue_pairs
                        .get(&to)
                        .and_then(Weak::upgrade);
                    callee.inspect(|callee| callee.take_call(wire, note, files, None));
                },
            )
        };
        self.doorway.get_or_try_init(open).map(drop)
    }

    /// Gives a queue pair a number that no other has.
    pub fn enrol(&self, queue_pair: Weak<QueuePair>) -> u32 {
        let directory = &mut *self.directory.lock();
        loop {
            directory.last_number = ((directory.last_number + 1) % limit::NUMBER).max(FIRST_NUMBER);
            if let std::collections::hash_map::Entry::Vacant(vacancy) =
                directory.queue_pairs.entry(directory.last_number)
            {
                vacancy.insert(queue_pair);
                return directory.last_number;
            }
        }
    }

    pub fn remove(&self, number: u32) {
        self.directory.lock().queue_pairs.remove(&number);
    }

    pub fn queue_pairs(&self) -> Vec<Arc<QueuePair>> {
        self.directory.lock().queue_pairs.values().filter_map(Weak::upgrade).collect()
    }
}
