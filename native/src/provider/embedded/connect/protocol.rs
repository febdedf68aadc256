//! Protocol.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::provider::embedded::memory::atomic::AtomicOperation;
use crate::provider::embedded::shm::receive_ring::Shape;

/// The first byte of every note. Raise it with any change to the notes or the shared layouts.
pub const PROTOCOL_VERSION: u8 = 2;

/// What a queue pair tells its peer about itself. Files go with it: its process's board, its inbox,
/// the eventfd of its completion channel, and its shelf if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuePairInfo {
    pub process: u128,
    /// Whether the process issues and obeys `membarrier`.
    pub heavy_barriers: bool,
    pub domain: u64,
    pub shape: Shape,
    pub doorbell: u32,
    pub member: u32,
    pub serial: u64,
    pub number: u32,
    pub is_reliable: bool,
    /// The packet sequence number that it expects first.
    pub sequence: u32,
    /// Its shelf's serial and shape.
    pub srq_ring: Option<(u64, Shape)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ControlMessage<'a> {
    Request {
        info: QueuePairInfo,
        from: SocketAddr,
        to: SocketAddr,
        type_of_service: u8,
        private_data: &'a [u8],
    },
    Accept {
        info: QueuePairInfo,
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
        info: QueuePairInfo,
        to: u32,
    },
    /// Asks a datagram queue pair for `Accept`, with an inbox for this sender. Its board goes with it.
    OpenDatagramLink {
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
        operation: AtomicOperation,
    },
    Copied {
        allowed: bool,
    },
    /// Asks that carried payloads be put in place.
    Place,
    Placed,
    /// The sender of this note has put the receiver's queue pair in its error state, which
    /// raises this asynchronous event, if any.
    Fault {
        event: Option<u32>,
    },
    /// The receiver's shelf has fallen below its limit.
    SrqLimitReached,
    /// A region that the receiver may have mapped is closed.
    UnmapClosed,
}
