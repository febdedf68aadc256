//! The internals that `tests/embedded_fuzz.rs` needs in order to play a misbehaving peer.

use std::sync::Arc;

pub use super::atomic::Operation;
pub use super::board::OwnBoard;
pub use super::inbox::{Header, Inbox, Shape};
pub use super::payload::Span;
pub use super::queue_pair::QueuePair;
pub use super::shelf::{Header as ShelfHeader, Shelf};
pub use super::wire::{Card, Note, Service, Space, Wire};
use crate::provider;

/// Returns the embedded device's own view of one of its queue pairs.
pub fn downcast(queue_pair: Arc<dyn provider::QueuePair>) -> Arc<QueuePair> {
    provider::own(queue_pair).unwrap()
}
