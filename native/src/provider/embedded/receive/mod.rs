//! The receiving side of a queue pair.
//!
//! `queue` posts receives to the queue pair's ring, and turns the peer's messages into completions.
//! `shared_queue` is a shared receive queue (SRQ), whose receives many senders claim.

pub mod queue;
pub mod shared_queue;
