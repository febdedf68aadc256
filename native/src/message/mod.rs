//! Endpoints: messages of any size with flow control, tags, and one-sided transfers.
//!
//! A [`Group`] has one [`state::State`] behind one lock. Whichever thread calls in polls the device
//! and moves every link along. The group's own thread, its *keeper*, does so when no other does, and
//! does all that is slow: connecting, tearing down and timers. `docs/endpoints.md` has the wire format.

// The protocol, apart from any device.
mod credits;
mod fast_path;
mod pool;
mod table;
mod wire_format;

// What runs under the lock.
mod completions;
mod endpoint;
mod leases;
mod link;
mod matching;
mod queue_group;
mod send;
mod shutdown;
mod state;
mod transfers;

// What runs outside it.
mod acceptor;
mod connector;
mod group;
mod progress_loop;
mod registration;

pub use self::group::Group;
pub use self::matching::Filter;
pub use self::transfers::Order;
