//! The Unix socket between two ends of a connection, and the notes that cross it.
//!
//! Sockets have abstract names, so a killed process leaves nothing behind. Each side has only a few
//! notes outstanding at a time, so a send never needs to wait.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

use super::atomic::Operation;
use super::inbox::Shape;

/// The first byte of every note. Raise it with any change to the notes or the shared layouts.
const PROTOCOL_VERSION: u8 = 2;
const LONGEST_NOTE: usize = 512;
const MOST_FILES: usize = 4;
const FREE_PORTS: std::ops::Range<u32> = 32_768..61_000;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// What a queue pair tells its peer about itself. Files go with it: its process's board, its inbox,
/// the eventfd of its completion channel, and its shelf if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub process: u128,
    /// Whether the process issues and obeys `membarrier`.
    pub heavy_barriers: bool,
    pub domain: u64,
    pub shape: Shape,
    pub bell: u32,
    pub member: u32,
    pub serial: u64,
    pub number: u32,
    pub is_reliable: bool,
    /// The packet sequence number that it expects first.
    pub sequence: u32,
    /// Its shelf's serial and shape.
    pub shelf: Option<(u64, Shape)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note<'a> {
    Request {
        card: Card,
        from: SocketAddr,
        to: SocketAddr,
        type_of_service: u8,
        private_data: &'a [u8],
    },
    Accept {
        card: Card,
        private_data: &'a [u8],
    },
    Reject {
        private_data: &'a [u8],
    },
    /// The listener on this port is bound to another address.
    WrongAddress,
    /// The connecting side has the acceptor's card.
    Ready,
    Service(Service),
    /// Asks for a datagram service. The answer is `Found` or `Reject`.
    Lookup {
        from: SocketAddr,
        to: SocketAddr,
        private_data: &'a [u8],
    },
    Found {
        process: u128,
        number: u32,
        private_data: &'a [u8],
    },
    /// Asks a queue pair that is connected by hand for `Accept`, once it has been told of this one.
    Pair {
        card: Card,
        to: u32,
    },
    /// Asks a datagram queue pair for `Accept`, with an inbox for this sender. Its board goes with it.
    Call {
        process: u128,
        from: u32,
        to: u32,
    },
    /// Tells a sender that its group has a new member. It hangs up once it knows.
    Joined,
}

/// Notes between connected queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    /// Asks for a region's file. The answer is `Mapped`, with the file unless the key is dead.
    Map {
        key: u32,
    },
    Mapped {
        key: u32,
        file_serial: u64,
    },
    /// Asks for a copy between a region and the bounce area. `right` gives the direction.
    Copy {
        key: u32,
        right: u32,
        address: u64,
        length: u32,
    },
    /// The answer is `Copied`, with the old value in the bounce area.
    Atomic {
        key: u32,
        address: u64,
        operation: Operation,
    },
    Copied {
        allowed: bool,
    },
    /// Asks that carried payloads be put in place.
    Land,
    Landed,
    /// The sender of this note has put the receiver's queue pair in its error state, which
    /// raises this asynchronous event, if any.
    Fault {
        event: Option<u32>,
    },
    /// The receiver's shelf has fallen below its limit.
    Low,
    /// A region that the receiver may have mapped is closed.
    Sweep,
}

#[allow(clippy::large_enum_variant, reason = "one lives on the stack for a moment")]
pub enum Arrival<'a> {
    Note(Note<'a>, Vec<OwnedFd>),
    Nothing,
    HungUp,
    /// Another version of the protocol, or not this protocol at all.
    Garbled,
}

pub type Room = [u8; LONGEST_NOTE];
pub const ROOM: Room = [0; LONGEST_NOTE];

/// Connections and datagram services have separate ports.
#[derive(Clone, Copy)]
pub enum Space {
    Connections,
    Datagrams,
}

impl Space {
    pub fn name_of(self, port: u16) -> String {
        match self {
            Self::Connections => port.to_string(),
            Self::Datagrams => format!("datagrams/{port}"),
        }
    }
}

pub struct Wire(OwnedFd);

impl Wire {
    /// Takes a port, or any free one for 0. Each user has ports of their own.
    pub fn bind(space: Space, port: u16) -> Result<(Self, u16), Errno> {
        let (socket, name_of) = (new_socket()?, |port| address_of(&space.name_of(port)));
        if port != 0 {
            return net::bind(&socket, &name_of(port)?).map(|()| (Self(socket), port));
        }
        let mut random = [0u8; 2];
        getrandom(&mut random, GetRandomFlags::empty())?;
        let (first, count) = (u32::from(u16::from_ne_bytes(random)), FREE_PORTS.len() as u32);
        for port in (0..count).map(|step| (FREE_PORTS.start + (first + step) % count) as u16) {
            match net::bind(&socket, &name_of(port)?) {
                Err(Errno::ADDRINUSE) => {}
                outcome => return outcome.map(|()| (Self(socket), port)),
            }
        }
        Err(Errno::ADDRINUSE)
    }

    pub fn named(name: &str) -> Result<Self, Errno> {
        let socket = new_socket()?;
        net::bind(&socket, &address_of(name)?).map(|()| Self(socket))
    }

    /// Connects to a name that a process of our user listens on.
    pub fn dial(name: &str) -> Result<Self, Errno> {
        let wire = Self(new_socket()?);
        wire.connect(name).map(|()| wire)
    }

    pub fn listen(&self) -> Result<(), Errno> {
        net::listen(&self.0, libc::SOMAXCONN)
    }

    pub fn accept(&self) -> Result<Self, Errno> {
        net::accept_with(&self.0, FLAGS).map(Self)
    }

    /// Another user's listener counts as none.
    pub fn connect(&self, name: &str) -> Result<(), Errno> {
        net::connect(&self.0, &address_of(name)?)?;
        if self.leads_to_our_user() { Ok(()) } else { Err(Errno::CONNREFUSED) }
    }

    /// Abstract names have no permissions, so each side checks who is at the other end.
    pub fn leads_to_our_user(&self) -> bool {
        net::sockopt::socket_peercred(&self.0).is_ok_and(|peer| peer.uid == geteuid())
    }

    /// Returns whether the note went. If not it hangs up, and the peer then does too.
    pub fn send(&self, note: Note<'_>, files: &[BorrowedFd<'_>]) -> bool {
        let mut room = ROOM;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let attached = files.is_empty() || control.push(SendAncillaryMessage::ScmRights(files));
        let sent = postcard::to_slice(&(PROTOCOL_VERSION, note), &mut room).is_ok_and(|bytes| {
            net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).is_ok()
        });
        if !(attached && sent) {
            self.hang_up();
        }
        attached && sent
    }

    pub fn ask(&self, service: Service) -> bool {
        self.send(Note::Service(service), &[])
    }

    pub fn receive<'a>(&self, room: &'a mut Room) -> Arrival<'a> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(room)];
        let length = match net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
            // A reset is reported ahead of notes that are still queued; the hang-up follows them.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => return Arrival::Nothing,
            Ok(received) if received.bytes > 0 => received.bytes,
            _ => return Arrival::HungUp,
        };
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                files.extend(passed);
            }
        }
        decode(&room[..length]).map_or(Arrival::Garbled, |note| Arrival::Note(note, files))
    }

    /// Tells the peer that we are done with its memory. We can still learn when it says the same.
    pub fn hang_up(&self) {
        // This fails only on a socket that never connected.
        let _ = net::shutdown(&self.0, net::Shutdown::Write);
    }

    /// Makes the peer's further notes fail.
    pub fn stop_listening(&self) {
        // This fails only on a socket that never connected.
        let _ = net::shutdown(&self.0, net::Shutdown::Read);
    }

    /// Whether the peer has hung up or died. It means nothing after [`Self::stop_listening`].
    pub fn peer_has_left(&self) -> bool {
        self.peer_leaves_within(Duration::ZERO)
    }

    pub fn peer_leaves_within(&self, limit: Duration) -> bool {
        let (mut watched, limit) = (
            [PollFd::new(&self.0, PollFlags::RDHUP)],
            Timespec::try_from(limit).unwrap_or_default(),
        );
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&limit))).is_ok_and(|ready| ready > 0)
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn new_socket() -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

fn address_of(name: &str) -> Result<SocketAddrUnix, Errno> {
    SocketAddrUnix::new_abstract_name(format!("verbena/{}/{name}", geteuid().as_raw()).as_bytes())
}

fn decode(bytes: &[u8]) -> Option<Note<'_>> {
    let body = bytes.strip_prefix(&[PROTOCOL_VERSION])?;
    postcard::from_bytes(body).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::abi::codes::limit;

    fn connected() -> (Wire, Wire) {
        let (listener, port) = Wire::bind(Space::Connections, 0).unwrap();
        listener.listen().unwrap();
        let client = Wire::dial(&Space::Connections.name_of(port)).unwrap();
        (client, listener.accept().unwrap())
    }

    #[test]
    fn the_largest_note_arrives_with_its_files_and_before_the_hang_up() {
        let (client, server) = connected();
        let shape = Shape { depth: u32::MAX, segments: u32::MAX };
        let (process, domain, bell, member) = (u128::MAX, u64::MAX, u32::MAX, u32::MAX);
        let card = Card {
            process,
            heavy_barriers: true,
            domain,
            shape,
            bell,
            member,
            serial: domain,
            number: bell,
            is_reliable: true,
            sequence: bell,
            shelf: Some((domain, shape)),
        };
        let sent = Note::Accept { card, private_data: &[0xff; limit::ACCEPT_DATA as usize] };

        client.send(sent, &[client.as_fd(); MOST_FILES]);
        client.hang_up();

        let mut room = ROOM;
        let Arrival::Note(note, files) = server.receive(&mut room) else { panic!("no note") };
        assert_eq!((note, files.len()), (sent, MOST_FILES));
        assert!(matches!(server.receive(&mut room), Arrival::HungUp));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_are_garbled_or_a_note_that_reads_back_the_same(
            kind in 0..12u8,
            rest in prop::collection::vec(prop_oneof![4 => 0..2u8, 1 => 0..12u8, 1 => any::<u8>()], 0..120),
        ) {
            let (bytes, mut room) = ([&[PROTOCOL_VERSION, kind], &rest[..]].concat(), ROOM);
            if let Some(note) = decode(&bytes) {
                let again = postcard::to_slice(&(PROTOCOL_VERSION, note), &mut room).unwrap();
                prop_assert!(again.len() <= bytes.len());
                prop_assert_eq!(decode(again), Some(note));
            }
        }
    }

    #[test]
    fn another_version_is_not_decoded() {
        let mut room = ROOM;
        let bytes = postcard::to_slice(&(PROTOCOL_VERSION, Note::Ready), &mut room).unwrap();
        assert_eq!(decode(bytes), Some(Note::Ready));
        bytes[0] += 1;
        assert_eq!(decode(bytes), None);
    }
}
