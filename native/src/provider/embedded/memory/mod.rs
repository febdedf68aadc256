//! Registered memory, and copying to and from it.
//!
//! A `domain` registers `regions` and binds `windows`, whose keys come from an `index_pool`.
//! `peer_process` maps other processes' regions. `payload` copies bytes, and `atomic` does the two
//! atomic operations.

pub mod atomic;
pub mod domain;
pub mod index_pool;
pub mod payload;
pub mod peer_process;
pub mod regions;
pub mod windows;
