//! Endpoints: messages of any size with flow control and tags, and one-sided transfers.
//!
//! A [`Group`] keeps all its endpoints in one [`state::State`], behind one lock. Whichever thread
//! calls in polls the device and makes progress on every *link*, which is one connection to a peer.
//! The group's own thread runs the *progress loop*. It polls when no other thread does, and does
//! the slow work: connecting, tearing down and timers.
//!
//! A message of up to 2 KiB is *eager*: it travels in one send. A larger one goes by *rendezvous*:
//! the sender posts an RTS (request to send), and the receiver fetches the bytes with RDMA reads
//! and acknowledges them. `docs/endpoints.md` has the wire format.

// Plain data structures, which need no device.
mod credits; // Flow control for one link.
mod matching; // Which receive gets which message.
mod peers; // An endpoint's peers, by id, identity and address.
mod pool; // The budget, the allocator and the waiters for registered memory.
mod table; // Tables with ids that go stale safely.
mod wire_format; // Frames and the handshake's private data.

// What runs under the state's lock.
mod completions; // Handling arrived frames and finished requests.
mod endpoint; // The state of one endpoint.
mod fast_path; // Sending and receiving a small message when nothing is queued.
mod leases; // The buffers that the program holds.
mod link; // The state of one connection.
mod memory; // Getting memory from the pool, and waiting for it.
mod queue_group; // The SRQ and the completion queue that links share.
mod receive; // Delivering messages to receives, and fetching large ones.
mod send; // Posting messages and control frames, and granting credits.
mod shutdown; // Closing, failure and keepalive.
mod state; // The state itself, and the scheduling of links.
mod transfers; // RDMA reads, writes and atomics.

// What takes that lock only for short steps.
mod acceptor; // Listening and accepting.
mod connector; // Creating and destroying connections and queues.
mod group; // The locks and the entry points.
mod progress_loop; // The steps of the group's own thread.
mod registration; // Allocating and registering the pool's slabs.

pub use self::group::Group;
pub use self::matching::Filter;
pub use self::pool::Purpose;
pub use self::transfers::RemoteOperation;
