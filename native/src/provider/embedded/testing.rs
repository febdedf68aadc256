//! The internals that `tests/embedded_fuzz.rs` needs in order to play a misbehaving peer.

use std::sync::Arc;

pub use super::connect::control_socket::{ControlSocket, PortSpace};
pub use super::connect::protocol::{ControlMessage, QueuePairInfo, Service};
pub use super::memory::atomic::AtomicOperation;
pub use super::memory::payload::Span;
pub use super::queue_pair::QueuePair;
pub use super::queue_pair::responder::Responder;
pub use super::shm::key_table::OwnKeyTable;
pub use super::shm::receive_ring::{ReceiveRing, RingHeader, Shape};
pub use super::shm::srq_ring::{SrqHeader, SrqRing};
use crate::provider;

/// Returns the embedded device's own view of one of its queue pairs.
pub fn downcast(queue_pair: Arc<dyn provider::QueuePair>) -> Arc<QueuePair> {
    provider::downcast(queue_pair).unwrap()
}
