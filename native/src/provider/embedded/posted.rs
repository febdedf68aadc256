//! Reading a request of a chain, which a racing Java thread may be changing.

use std::marker::PhantomData;

use super::express::Parcel;
use super::link::Request;
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::provider::Chain;

/// Each method reads the field anew, so a value that is checked must be kept, not read again.
#[derive(Clone, Copy)]
pub struct Posted<'a>(*const SendWorkRequest, PhantomData<&'a SendWorkRequest>);

macro_rules! fields {
    ($($visibility:vis $name:ident: $type:ty = $field:ident),*) => {$(
        #[inline(always)]
        $visibility fn $name(self) -> $type {
            // SAFETY: the chain keeps the request alive, and any bits are valid in any field.
            unsafe { (&raw const (*self.0).$field).read_volatile() }
        }
    )*};
}

impl<'a> Posted<'a> {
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
        first_segment: *mut Segment = segments,
        segment_count: u32 = segment_count
    }

    #[inline(always)]
    pub fn request(self) -> Request {
        Request {
            id: self.id(),
            opcode: self.opcode(),
            flags: self.flags(),
            immediate: self.immediate(),
            remote_key: self.remote_key(),
            remote_address: self.remote_address(),
        }
    }

    #[inline(always)]
    pub fn parcel(self) -> Parcel {
        Parcel {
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
