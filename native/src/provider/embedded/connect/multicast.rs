//! Multicast groups, which no process owns.
//!
//! Each member and each sender listens on a socket whose name holds the group, its role and the
//! first free index. A sender listens and then connects to every member. A member listens and then
//! tells every sender. So whichever comes second finds the other.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::control_socket::{ControlSocket, Received};
use super::protocol::ControlMessage;
use super::unix_acceptor::UnixAcceptor;
use crate::error::{Error, Result, fail};

const MAX_PER_ROLE: u32 = 256;

/// How long a new member waits for senders that have been stopped.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(1);

/// The names of the variants are part of the sockets' names.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Member,
    Sender,
}

fn name_of(group: Ipv6Addr, role: Role, index: u32) -> String {
    format!("group/{:x}/{role:?}/{index}", group.to_bits())
}

/// Listens under the first free index of a role.
pub fn listen(
    group: Ipv6Addr,
    role: Role,
    handler: impl Fn(&Arc<ControlSocket>, Received<'_>) + Send + Sync + 'static,
) -> Result<UnixAcceptor> {
    for index in 0..MAX_PER_ROLE {
        match ControlSocket::bind_name(&name_of(group, role, index)) {
            Err(Errno::ADDRINUSE) => {}
            Err(cause) => return Err(Error::os("join a multicast group", cause)),
            Ok(socket) => return UnixAcceptor::open(socket, handler),
        }
    }
    Err(fail!(
        LIMIT,
        "Cannot join the group {}: the embedded device allows {MAX_PER_ROLE} queue pairs in one. Detach some first.",
        group.to_canonical()
    ))
}

/// Connects to whoever listens under one of the indexes that `wanted` picks.
pub fn connect_all(
    group: Ipv6Addr,
    role: Role,
    wanted: impl Fn(u32) -> bool,
) -> Vec<(u32, ControlSocket)> {
    let indexes = (0..MAX_PER_ROLE).filter(|index| wanted(*index));
    indexes
        .filter_map(|index| {
            Some((index, ControlSocket::connect_to(&name_of(group, role, index)).ok()?))
        })
        .collect()
}

/// Returns once every sender knows to look for new members.
pub fn announce_member(group: Ipv6Addr) {
    let (senders, start) = (connect_all(group, Role::Sender, |_| true), Instant::now());
    senders.iter().for_each(|(_, socket)| _ = socket.send(ControlMessage::Joined, &[]));
    senders.iter().for_each(|(_, socket)| {
        _ = socket.peer_leaves_within(ANNOUNCE_TIMEOUT.saturating_sub(start.elapsed()))
    });
}
