//! The control messages that processes exchange.
//!
//! They are encoded by position, so the order of variants and fields is part of the format.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::provider::embedded::memory::atomic::AtomicOperation;
use crate::provider::embedded::shm::receive_ring::Shape;
use crate::provider::stream_socket::BufferSizes;

/// The first byte of every control message. Raise it with any change to these messages or to the
/// layouts in `shm` and `stream::shared`, unless an end that lacks the change can ignore it.
pub const PROTOCOL_VERSION: u8 = 3;

/// What a queue pair tells its peer about itself. Files go with it: its process's key table, its
/// receive ring, the eventfd of its completion channel, and its SRQ ring if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuePairInfo {
    pub process: u128,
    /// Whether the process issues and obeys `membarrier`.
    pub heavy_barriers: bool,
    pub domain: u64,
    pub shape: Shape,
    /// The index of its completion queue's doorbell, below its generation.
    pub doorbell: u32,
    /// The number under which to ring that doorbell.
    pub member: u32,
    pub serial: u64,
    pub number: u32,
    pub is_reliable: bool,
    /// The packet sequence number that it expects first.
    pub sequence: u32,
    /// Its SRQ's serial and shape.
    pub srq_ring: Option<(u64, Shape)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ControlMessage<'a> {
    /// Asks a listener for a connection. The reply is `Accept`, `Reject` or `WrongAddress`.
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
    /// The connecting side has received `Accept`.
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
    /// Asks a queue pair to connect with no connection manager. It replies `Accept` once its
    /// program has named this one as its peer.
    Pair {
        info: QueuePairInfo,
        to: u32,
    },
    /// Asks a datagram queue pair for `Accept`, with a receive ring for this sender. The sender's
    /// key table goes with it.
    OpenDatagramLink {
        process: u128,
        from: u32,
        to: u32,
    },
    /// Tells a sender that its group has a new member. It hangs up once it knows.
    Joined,
    /// Asks for a stream in shared memory. The reply is `StreamOpened` with the memory file, `Reject`
    /// with a text, or `WrongAddress`.
    OpenStream {
        from: SocketAddr,
        to: SocketAddr,
        sizes: BufferSizes,
    },
    StreamOpened {
        sizes: BufferSizes,
    },
    /// Asks a process what it is doing. The reply is `Ready`, with a file that holds the text.
    Status {
        with_connections: bool,
    },
}

/// Messages between connected queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    /// Asks for a region's file. The answer is `Mapped`, with the file unless the key has been
    /// revoked. A file that the program has mapped is opened for reading, if it still can be.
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
    /// Asks that in-slot payloads be copied to their receive buffers. The answer is `Placed`.
    Place,
    Placed,
    /// The sender of this message has put the receiver's queue pair in its error state, which
    /// raises this asynchronous event, if any.
    Fault {
        event: Option<u32>,
    },
    /// The receiver's SRQ has fallen below its limit.
    SrqLimitReached,
    /// A region that the receiver may have mapped, or whose file it may have, is closed.
    UnmapClosed,
}
