//! Completion queues and their events.
//!
//! `queue` finds the receive rings that hold new messages. `buffer` keeps completions until they
//! are polled. `channel` is the eventfd on which a program sleeps.

pub mod buffer;
pub mod channel;
pub mod queue;
