//! Endpoints: messages of any size with flow control, tags, and one-sided transfers.
//!
//! A [`Group`] has one [`state::State`] behind one lock. Whichever thread calls in polls the device
//! and moves every link along. The group's own thread, its *keeper*, does so when no other does, and
//! does all that is slow: connecting, tearing down and timers. `docs/endpoints.md` has the wire format.

// The protocol, apart from any device.
mod credits;
mod express;
mod frame;
mod pool;
mod table;

// What runs under the lock.
mod bay;
mod endings;
mod inbound;
mod leases;
mod link;
mod mailbox;
mod matching;
mod outbound;
mod state;
mod transfers;

// What runs outside it.
mod doors;
mod group;
mod keeper;
mod store;
mod wiring;

pub use self::group::Group;
pub use self::matching::Filter;
pub use self::transfers::Order;
