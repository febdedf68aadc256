//! A link: one connection's queues and accounts.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::credits::Credits;
use super::pool::{Block, FRAME_BLOCK, Part};
use super::state::Token;
use super::table::Id;
use super::transfers::Transfer;
use super::wire_format::{Header, MOST_BARE};
use crate::error::{Error, fail};
use crate::verbs::raw::Poster;

/// Each slot of the send queue has room for a bare frame in the link's one block.
pub const SEND_DEPTH: u64 = FRAME_BLOCK / MOST_BARE as u64;

#[derive(Default)]
pub struct Link {
    pub mailbox: Id,
    pub peer: Id,
    /// `None` until it has a queue pair, and again once that is going.
    pub poster: Option<Poster>,
    pub number: u32,
    pub bay: Id,
    pub lane: usize,
    pub inline_size: u32,
    pub scratch: Option<Block>,
    /// Whether it is established and has not failed.
    pub is_open: bool,
    pub was_open: bool,
    /// Why it is about to be torn down.
    pub failure: Option<Error>,
    /// The peer has broken the protocol, so its later frames are ignored.
    pub is_distrusted: bool,
    pub credits: Credits,
    pub peers_longest: u64,

    /// Requests of the send queue, counted from the start.
    pub posted: u64,
    pub signaled: u64,
    pub completed: u64,
    pub flights: VecDeque<Flight>,

    pub outgoing: VecDeque<Outgoing>,
    pub is_stalled: bool,
    /// Large messages that the peer has yet to read, by the number in their offer.
    pub offers: slab::Slab<(Part, Token)>,
    pub offered_bytes: u64,
    /// The numbers of the peer's offers that we are done with.
    pub releases: VecDeque<u32>,
    /// Its messages that wait in the mailbox, and how many of those are not here yet.
    pub queued: u32,
    pub unfetched: u32,

    pub transfers: VecDeque<Transfer>,
    /// The program's transfers, counted from the start.
    pub ordered: u64,
    pub started: u64,
    pub finished: u64,
    /// The request that what follows must not overtake: the program's last read or atomic.
    pub last_read: u64,

    /// Flags for a control frame that is due, whatever the credits need.
    pub to_say: Option<u8>,
    pub has_been_heard: bool,
    pub silent_ticks: u32,
    pub has_sent_lately: bool,
    pub surrenders: bool,
    pub is_closing: bool,
    pub has_said_closing: bool,
    pub peer_is_closing: bool,

    pub is_runnable: bool,
    pub is_starved: bool,
    /// The last search of the mailbox that had to skip this link's messages.
    pub skipped_in: u64,
}

/// A request that holds a block or owes a report until it completes.
pub struct Flight {
    pub sequence: u64,
    pub block: Option<Block>,
    pub then: Then,
}

#[derive(Clone, Copy)]
pub enum Then {
    /// Report to a token, unless it is 0.
    Tell(Token),
    /// One of the program's transfers has ended. If it was an atomic, the old value is at the address.
    Finish(Token, Option<u64>),
    /// A large message, by its serial, is here, and the peer's offer is done with.
    Deliver(u64, u32),
}

pub struct Outgoing {
    pub part: Part,
    pub tag: u64,
    pub token: Token,
    /// A thread waits for it to be taken on, and not for its delivery.
    pub is_blocking: bool,
    /// How many of the program's transfers must start before it.
    pub after: u64,
}

impl Link {
    #[inline(always)]
    pub fn free_slots(&self) -> u64 {
        SEND_DEPTH - (self.posted - self.completed)
    }

    /// Whether a small message that has just arrived leaves the link something to post.
    #[inline(always)]
    pub fn has_work_after(&self, header: &Header) -> bool {
        !self.outgoing.is_empty()
            || self.credits.wanted(false) > 0
            || self.credits.must_tell()
            || header.flags | header.controls != 0
    }

    /// Whether something that the program handed over has yet to be delivered.
    pub fn has_undelivered(&self) -> bool {
        !(self.outgoing.is_empty() && self.offers.is_empty()) || self.finished != self.ordered
    }
}

#[cold]
pub fn lost(remote: SocketAddr, cause: impl std::fmt::Display, remedy: &str) -> Error {
    fail!(LOST, "The connection with {remote} ended because {cause}. {remedy}.")
}

#[cold]
pub fn peer_closed(remote: SocketAddr) -> Error {
    fail!(
        PEER_CLOSED,
        "The peer {remote} has closed its endpoint, and will send and take nothing more. Close this one."
    )
}
