//! Reads a work request from the program's memory, where a racing Java thread may be changing it.

use std::marker::PhantomData;

use super::fast_path::SmallSend;
use super::request::{Extra, Request};
use crate::abi::codes::opcode;
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::abi::records::Route;
use crate::provider::Chain;
use crate::provider::embedded::memory::atomic::AtomicOperation;

/// Each method reads the field anew, so a value that is checked must be kept, not read again.
#[derive(Clone, Copy)]
pub struct RawRequest<'a>(*const SendWorkRequest, PhantomData<&'a SendWorkRequest>);

macro_rules! fields {
    ($($visibility:vis $name:ident: $type:ty = $field:ident),*) => {$(
        #[inline(always)]
        $visibility fn $name(self) -> $type {
            // SAFETY: the chain keeps the request alive, and any bits are valid in any field.
            unsafe { (&raw const (*self.0).$field).read_volatile() }
        }
    )*};
}

impl<'a> RawRequest<'a> {
    #[inline(always)]
    pub fn all(chain: Chain<'a, SendWorkRequest>) -> impl Iterator<Item = Self> {
        chain.requests().map(|request| Self(request, PhantomData))
    }

    fields! {
        pub id: u64 = id,
        pub opcode: u32 = opcode,
        pub flags: u32 = flags,
        pub immediate: u32 = immediate,
        pub remote_key: u32 = remote_key,
        pub remote_address: u64 = remote_address,
        queue_key: u32 = queue_key, first_segment: *mut Segment = segments,
        segment_count: u32 = segment_count
    }

    /// The whole request.
    ///
    /// # Safety
    /// `is_datagram` must be true only for a datagram queue pair's chain.
    #[inline(always)]
    pub unsafe fn request(self, is_datagram: bool) -> Request {
        let mut request = self.common_fields();
        if is_datagram {
            // SAFETY: a chain keeps each datagram's address handle alive, and on this device a
            // handle is a `Route`.
            let route = unsafe { &*(request.remote_address as *const Route) };
            let (traffic_class, flow_label) = (route.traffic_class as u8, route.flow_label as u32);
            request.extra = Extra::Datagram {
                gid: route.gid(),
                queue_key: self.queue_key(),
                traffic_class,
                flow_label,
            };
        } else if request.opcode > opcode::READ {
            // SAFETY: the chain keeps the request alive, and any bits are valid in any field.
            let whole = unsafe { self.0.read_volatile() };
            request.remote_key = whole.atomic_key;
            request.extra = match request.opcode {
                opcode::COMPARE_AND_SWAP => Extra::Atomic(AtomicOperation::Swap {
                    expected: whole.operand(),
                    new: whole.swap,
                }),
                opcode::FETCH_AND_ADD => Extra::Atomic(AtomicOperation::Add(whole.operand())),
                opcode::BIND_WINDOW => Extra::Bind(whole.binding),
                _ => Extra::None,
            };
        }
        request
    }

    /// The fields that a send, a write and any completion need.
    #[inline(always)]
    pub fn common_fields(self) -> Request {
        Request {
            id: self.id(),
            opcode: self.opcode(),
            flags: self.flags(),
            immediate: self.immediate(),
            remote_key: self.remote_key(),
            remote_address: self.remote_address(),
            extra: Extra::None,
        }
    }

    #[inline(always)]
    pub fn small_send(self) -> SmallSend {
        SmallSend {
            opcode: self.opcode(),
            flags: self.flags(),
            immediate: self.immediate(),
            segment: self.only_segment(),
        }
    }

    #[inline(always)]
    pub fn only_segment(self) -> Option<Segment> {
        let mut segments = self.segments();
        if segments.len() == 1 { segments.next() } else { None }
    }

    #[inline(always)]
    pub fn segments(self) -> impl ExactSizeIterator<Item = Segment> + Clone + use<'a> {
        let first = self.first_segment();
        // SAFETY: the chain keeps this many segments alive.
        (0..self.segment_count() as usize)
            .map(move |at| unsafe { Segment::read_shared(first.add(at)) })
    }
}
