//! What sends and receives have in common, so that one list type serves both.

use std::ptr;

use crate::abi::codes::{opcode, send_flag};
use crate::abi::layout::{ReceiveWorkRequest, Segment, SendWorkRequest};
use crate::error::Result;
use crate::provider::direct::DirectPost;
use crate::provider::{self, Chain, Sizes};
use crate::sync::gate::Guard;

/// The fields that Java gives for a request: id, opcode, flags, immediate, remote address and
/// remote key. A receive uses only the first.
pub type Fields = [i64; 6];

pub trait Request: Copy + 'static {
    /// Continues "Cannot ".
    const ATTEMPT: &'static str;

    /// The queue's depth, and how many segments a request may have.
    fn limits(sizes: &Sizes) -> (u32, u32);

    /// An unlinked request with no segments, and whether it is to be sent inline.
    fn from_fields(fields: Fields) -> (Self, bool);

    /// Copies a request that Java may be changing, reading each field once.
    ///
    /// # Safety
    /// `shared` must be alive.
    unsafe fn snapshot(shared: *const Self) -> Self;

    fn segments(&self) -> (*mut Segment, usize);
    fn set_segments(&mut self, segments: *mut Segment, count: usize);
    fn set_next(&mut self, next: *mut Self);
    fn make_inline(&mut self);

    /// Whether the device writes to the request's memory.
    fn fills_memory(&self) -> bool;

    fn post(to: &dyn provider::QueuePair, chain: Chain<'_, Self>, guard: &Guard) -> Result<usize>;
    fn direct(to: &dyn provider::QueuePair) -> Option<DirectPost<Self>>;
}

macro_rules! common {
    ($($field:ident),*; $($rest:tt)*) => {
        #[inline(always)]
        unsafe fn snapshot(shared: *const Self) -> Self {
            Self {
                // SAFETY: `shared` is alive, and any bits are valid in any field.
                $($field: unsafe { (&raw const (*shared).$field).read_volatile() },)*
                next: ptr::null_mut(),
                $($rest)*
            }
        }

        #[inline(always)]
        fn segments(&self) -> (*mut Segment, usize) {
            (self.segments, self.segment_count as usize)
        }

        #[inline(always)]
        fn set_segments(&mut self, segments: *mut Segment, count: usize) {
            (self.segments, self.segment_count) = (segments, count as u32);
        }

        #[inline(always)]
        fn set_next(&mut self, next: *mut Self) {
            self.next = next;
        }
    };
}

impl Request for SendWorkRequest {
    const ATTEMPT: &'static str = "post a send";

    common!(id, segments, segment_count, opcode, flags, immediate, remote_address, remote_key; reserved: [0; 19]);

    fn limits(sizes: &Sizes) -> (u32, u32) {
        (sizes.send_depth, sizes.send_segments)
    }

    fn from_fields(
        [id, opcode, flags, immediate, remote_address, remote_key]: Fields,
    ) -> (Self, bool) {
        let request = Self {
            id: id as u64,
            next: ptr::null_mut(),
            segments: ptr::null_mut(),
            segment_count: 0,
            opcode: opcode as u32,
            flags: flags as u32 & !send_flag::INLINE,
            immediate: (immediate as u32).to_be(),
            remote_address: remote_address as u64,
            remote_key: remote_key as u32,
            reserved: [0; 19],
        };
        (request, flags as u32 & send_flag::INLINE != 0)
    }

    #[inline(always)]
    fn make_inline(&mut self) {
        self.flags |= send_flag::INLINE;
    }

    #[inline(always)]
    fn fills_memory(&self) -> bool {
        self.opcode == opcode::READ
    }

    #[inline(always)]
    fn post(to: &dyn provider::QueuePair, chain: Chain<'_, Self>, guard: &Guard) -> Result<usize> {
        to.post_send(chain, guard)
    }

    fn direct(to: &dyn provider::QueuePair) -> Option<DirectPost<Self>> {
        to.direct_send()
    }
}

impl Request for ReceiveWorkRequest {
    const ATTEMPT: &'static str = "post a receive";

    common!(id, segments, segment_count;);

    fn limits(sizes: &Sizes) -> (u32, u32) {
        (sizes.receive_depth, sizes.receive_segments)
    }

    fn from_fields([id, ..]: Fields) -> (Self, bool) {
        let (next, segments) = (ptr::null_mut(), ptr::null_mut());
        (Self { id: id as u64, next, segments, segment_count: 0 }, false)
    }

    fn make_inline(&mut self) {}

    #[inline(always)]
    fn fills_memory(&self) -> bool {
        true
    }

    #[inline(always)]
    fn post(to: &dyn provider::QueuePair, chain: Chain<'_, Self>, guard: &Guard) -> Result<usize> {
        to.post_receive(chain, guard)
    }

    fn direct(to: &dyn provider::QueuePair) -> Option<DirectPost<Self>> {
        to.direct_receive()
    }
}
