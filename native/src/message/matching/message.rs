//! A message that has arrived, or been announced, and that no receive has taken yet.

use crate::message::pool::{FRAME_BLOCK_SIZE, Part};
use crate::message::table::Id;
use crate::message::wire_format::Rts;

#[derive(Clone, Copy)]
pub struct Message {
    pub link: Id,
    pub peer: Id,
    pub tag: u64,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    Complete(Part),
    /// A large message that is still in the sender's memory.
    Announced(Rts),
    /// A large message that is being read into this buffer.
    Fetching(Part),
}

impl Message {
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        matches!(self.body, Body::Complete(_))
    }

    #[inline(always)]
    pub fn is_announced(&self) -> bool {
        matches!(self.body, Body::Announced(_))
    }
}

impl Body {
    /// The bytes that it counts for against the endpoint's backlog.
    #[inline(always)]
    pub fn backlog_cost(self) -> u64 {
        match self {
            Self::Complete(part) | Self::Fetching(part) => part.length.max(FRAME_BLOCK_SIZE),
            Self::Announced(_) => FRAME_BLOCK_SIZE,
        }
    }
}
