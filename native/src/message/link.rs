//! A link: the state of one connection between an endpoint and a peer.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::credits::Credits;
use super::memory::BlockRequest;
use super::pool::{Block, FRAME_BLOCK_SIZE, Part};
use super::state::Token;
use super::table::Id;
use super::transfers::Transfer;
use super::wire_format::{Header, MAX_CONTROL_FRAME};
use crate::error::{Error, fail};
use crate::verbs::raw::Poster;

/// Sized so that the link's scratch block holds one control frame for each slot of the send queue.
pub const SEND_DEPTH: u64 = FRAME_BLOCK_SIZE / MAX_CONTROL_FRAME as u64;

#[derive(Default)]
pub struct Link {
    pub endpoint: Id,
    pub peer: Id,
    /// `None` until the link has a queue pair, and again once its teardown starts.
    pub poster: Option<Poster>,
    pub queue_pair_number: u32,
    pub queue_group: Id,
    pub device_index: usize,
    /// Whether the device moves bytes with the calling thread's own copy, not in the background.
    pub copies_in_caller: bool,
    pub inline_size: u32,
    /// Holds the frames that we build ourselves, and headers that do not fit before their payload.
    pub scratch: Option<Block>,
    /// Whether it is established and has not failed.
    pub is_open: bool,
    pub was_open: bool,
    /// Why it is about to be torn down.
    pub failure: Option<Error>,
    /// The peer has broken the protocol, so its later frames are ignored.
    pub saw_violation: bool,
    pub credits: Credits,
    pub peer_max_message_size: u64,

    /// The sequence numbers of the last request that was posted, signaled and completed.
    pub posted: u64,
    pub signaled: u64,
    pub completed: u64,
    pub in_flight: VecDeque<InFlightRequest>,

    /// Messages that wait for a credit or for a slot in the send queue.
    pub outgoing: VecDeque<Outgoing>,
    /// Whether the present wait for credit has been counted in `credit_stalls`.
    pub is_stalled: bool,
    /// Large messages that the peer has yet to read, by the number in their RTS.
    pub rendezvous_sends: slab::Slab<(Part, Token)>,
    pub rendezvous_bytes: u64,
    /// The numbers of the peer's large messages that we have read, and have yet to acknowledge.
    pub pending_acks: VecDeque<u32>,
    /// How many of its messages are in the endpoint's matcher, and how many of those are large ones
    /// that are not fully fetched.
    pub unexpected_count: u32,
    pub unfetched_count: u32,

    pub transfers: VecDeque<Transfer>,
    /// Running counts of the program's transfers.
    pub transfers_queued: u64,
    pub transfers_started: u64,
    pub transfers_finished: u64,
    /// The sequence number of the program's last read or atomic. Until it completes, later writes
    /// and messages are fenced so that they cannot overtake it.
    pub last_read: u64,

    /// The flags of a control frame that must be sent even if no credits are due.
    pub pending_control: Option<u8>,
    /// "Lately" is since the last tick.
    pub has_received_lately: bool,
    pub silent_ticks: u32,
    pub has_sent_lately: bool,
    /// Whether the next control frame gives back the credits that this idle link does not need.
    pub should_surrender: bool,
    pub is_closing: bool,
    pub has_sent_closing: bool,
    pub peer_is_closing: bool,

    pub is_runnable: bool,
    pub block_requests: Vec<BlockRequest>,
}

/// A posted request that holds a block, or whose result is awaited.
pub struct InFlightRequest {
    pub sequence: u64,
    pub block: Option<Block>,
    pub on_complete: OnComplete,
}

#[derive(Clone, Copy)]
pub enum OnComplete {
    /// Reports success to the token, unless that is 0.
    PushResult(Token),
    /// Finishes one of the program's transfers. For an atomic, the address holds the old value.
    FinishTransfer(Token, Option<u64>),
    /// Finishes the fetch of a large message, given its id and the RTS number to acknowledge.
    FinishFetch(Id, u32),
}

pub struct Outgoing {
    pub part: Part,
    pub tag: u64,
    pub token: Token,
    /// Whether a thread waits for it. That wait ends when it is posted, not when it is delivered.
    pub is_blocking: bool,
    /// How many of the program's transfers must start before it.
    pub after_transfers: u64,
}

impl Link {
    #[inline(always)]
    pub fn free_slots(&self) -> u64 {
        SEND_DEPTH - (self.posted - self.completed)
    }

    /// Whether the link may have something to post, now that an eager frame with this header has
    /// arrived.
    #[inline(always)]
    pub fn has_work_after(&self, header: &Header) -> bool {
        !self.outgoing.is_empty()
            || self.credits.shortfall(false) > 0
            || self.credits.needs_update()
            || header.flags | header.controls != 0
    }

    /// Whether something that the program handed over has yet to be delivered.
    pub fn has_undelivered(&self) -> bool {
        !(self.outgoing.is_empty() && self.rendezvous_sends.is_empty())
            || self.transfers_finished != self.transfers_queued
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
