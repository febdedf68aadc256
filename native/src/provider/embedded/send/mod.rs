//! The sending side of a queue pair, which does nearly all of a request's work.
//!
//! A post enters `queue`. A small send or write finishes in `fast_path`. Any other request goes
//! through `dispatcher` to a `link`, or to `datagrams`, which keeps a link to each receiver. A link
//! copies with `transfer`, and writes messages to the peer's ring with `remote_queue`.
//!
//! A request that must wait stays in the `backlog` for as long as its `retry_policy` allows.
//! `raw_request` reads a request from the program's memory, and `request` is the device's own copy.

pub mod backlog;
pub mod datagrams;
pub mod dispatcher;
pub mod fast_path;
pub mod link;
pub mod queue;
pub mod raw_request;
pub mod remote_queue;
pub mod request;
pub mod retry_policy;
pub mod transfer;
