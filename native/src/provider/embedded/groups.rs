//! Multicast groups, which no process owns.
//!
//! Each member and each sender listens on a seat, which is a socket with a numbered name. A sender
//! takes its seat and then calls every member; a member takes its seat and then tells every sender.
//! So whichever comes second finds the other.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::doorway::Doorway;
use super::wire::{Arrival, Note, Wire};
use crate::error::{Error, Result, fail};

const SEATS: u32 = 256;

/// How long a new member waits for senders that have been stopped.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Member,
    Sender,
}

fn name_of(group: Ipv6Addr, role: Role, seat: u32) -> String {
    format!("group/{:x}/{role:?}/{seat}", group.to_bits())
}

pub fn take_seat(
    group: Ipv6Addr,
    role: Role,
    greet: impl Fn(&Arc<Wire>, Arrival<'_>) + Send + Sync + 'static,
) -> Result<Doorway> {
    for seat in 0..SEATS {
        match Wire::named(&name_of(group, role, seat)) {
            Err(Errno::ADDRINUSE) => {}
            Err(cause) => return Err(Error::os("join a multicast group", cause)),
            Ok(wire) => return Doorway::open(wire, greet),
        }
    }
    Err(fail!(
        LIMIT,
        "Cannot join the group {}: the embedded device allows {SEATS} queue pairs in one. Detach some first.",
        group.to_canonical()
    ))
}

/// Calls whoever has one of the seats that `wanted` picks.
pub fn call(group: Ipv6Addr, role: Role, wanted: impl Fn(u32) -> bool) -> Vec<(u32, Wire)> {
    let seats = (0..SEATS).filter(|seat| wanted(*seat));
    seats.filter_map(|seat| Some((seat, Wire::dial(&name_of(group, role, seat)).ok()?))).collect()
}

/// Returns once every sender knows to look for new members.
pub fn announce_member(group: Ipv6Addr) {
    let (senders, start) = (call(group, Role::Sender, |_| true), Instant::now());
    senders.iter().for_each(|(_, wire)| _ = wire.send(Note::Joined, &[]));
    senders.iter().for_each(|(_, wire)| {
        _ = wire.peer_leaves_within(PATIENCE.saturating_sub(start.elapsed()))
    });
}
