//! The layouts in shared memory. Both sides may write to them, so neither trusts what it reads.
//!
//! Each process has one `key_table`, which also holds a `doorbell` for each completion queue. Each
//! queue pair has a `receive_ring`, and each shared receive queue (SRQ) has an `srq_ring`. Both
//! kinds of ring hold `posted_receives`. Any change to a layout needs a new `PROTOCOL_VERSION`.
//!
//! In `/proc/PID/maps`, a key table is `verbena-board`, a receive ring is `verbena-inbox`, and an
//! SRQ ring is `verbena-shelf`.

pub mod doorbell;
pub mod key_table;
pub mod posted_receives;
pub mod receive_ring;
pub mod srq_ring;
