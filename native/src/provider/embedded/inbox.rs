//! A queue pair's inbox: the memory that it shares with its one peer.
//!
//! The owner writes offers (its posted receives); the peer answers offer `n` with message `n`.
//! Either side may find anything in here, so every index is masked and every length is checked.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};

use super::MAX_QUEUE_DEPTH;
use super::payload::Span;
use crate::abi::codes::limit;
use crate::abi::layout::Segment;
use crate::error::{Result, fail};
use crate::memory::Mapping;
use crate::sync::Padded;

const MESSAGE_STRIDE: usize = 256;
/// The longest payload that rides in a message.
pub const MOST_CARRIED: usize = MESSAGE_STRIDE - size_of::<Message>();
/// The most that is copied between two checks of a key, and the size of the bounce area.
pub const CHUNK: usize = 1 << 20;

/// The visitor word of a peer that is at work here, but not on a region.
pub const VISITING: u32 = 1;

#[repr(C)]
pub struct Header {
    pub flags: Padded<Flags>,
    /// How many receives the owner has offered.
    pub offered: Padded<AtomicU32>,
    /// How many messages the owner has taken, and so how many carried payloads are in place.
    pub landed: Padded<AtomicU32>,
    /// Written by the peer: 0, [`VISITING`], or the key of the region that it is copying.
    pub visitor: Padded<AtomicU32>,
}

#[repr(C)]
pub struct Flags {
    /// The queue pair is in its error state. Either side may set this.
    pub failed: AtomicU32,
    /// The owner's completion queue looks here on every poll, so the peer need not ring its bell.
    pub watched: AtomicU32,
}

#[repr(C)]
pub struct Message {
    /// The message's number plus one, stored last.
    pub stamp: AtomicU32,
    pub length: AtomicU32,
    pub immediate: AtomicU32,
    /// The receive's status in the low byte, and the bits of [`message_flag`].
    pub outcome: AtomicU32,
}

pub mod message_flag {
    pub const STATUS: u32 = 0xff;
    /// The payload follows the message, and the owner has yet to put it in place.
    pub const CARRIED: u32 = 1 << 8;
    pub const IMMEDIATE: u32 = 1 << 9;
    pub const WRITE: u32 = 1 << 10;
    /// The top four bits say how many messages were published together with this one.
    pub const FOLLOWERS_SHIFT: u32 = 28;
}

#[repr(C)]
struct OfferedSegment {
    address: AtomicU64,
    /// The key in the high half; the length and [`MORE_SEGMENTS`] in the low.
    key_and_length: AtomicU64,
}

const MORE_SEGMENTS: u64 = 1 << 31;

/// An inbox's dimensions, which its owner tells the peer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub depth: u32,
    pub segments: u32,
}

pub struct Inbox {
    mapping: Mapping,
    /// The number of message slots, less one.
    mask: usize,
    segments: usize,
    offers_at: usize,
}

const MESSAGES_AT: usize = size_of::<Header>();

impl Shape {
    fn slots(self) -> usize {
        self.depth.next_power_of_two() as usize
    }

    fn offers_at(self) -> usize {
        MESSAGES_AT + self.slots() * MESSAGE_STRIDE
    }

    fn bytes(self) -> usize {
        let offers = 2 * self.slots() * self.segments as usize * size_of::<OfferedSegment>();
        (self.offers_at() + offers).next_multiple_of(4096) + CHUNK
    }
}

impl Inbox {
    pub fn create(shape: Shape) -> Result<(Self, OwnedFd)> {
        let (mapping, file) = Mapping::shareable("verbena-inbox", shape.bytes())?;
        Ok((Self::over(mapping, shape), file))
    }

    pub fn of_peer(file: impl AsFd, shape: Shape) -> Result<Self> {
        if !(1..=MAX_QUEUE_DEPTH).contains(&shape.depth)
            || !(1..=limit::SEGMENTS).contains(&shape.segments)
        {
            return Err(fail!(
                DEVICE,
                "Cannot connect: the peer's receive queue has an impossible size, {shape:?}. \
                 Check that the peer is a Verbena program."
            ));
        }
        Ok(Self::over(Mapping::of_sealed_file(file, shape.bytes())?, shape))
    }

    fn over(mapping: Mapping, shape: Shape) -> Self {
        let (mask, segments) = (shape.slots() - 1, shape.segments as usize);
        Self { mapping, mask, segments, offers_at: shape.offers_at() }
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and starts with a header, which is all atomics.
        unsafe { &*self.mapping.start().cast() }
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.header().flags.0.failed.load(Relaxed) != 0
    }

    /// Message `number`'s slot, and the room for its payload.
    #[inline(always)]
    pub fn message(&self, number: u32) -> (&Message, Span<'_>) {
        let at = MESSAGES_AT + (number as usize & self.mask) * MESSAGE_STRIDE;
        // SAFETY: the masked slot lies inside the mapping and is aligned; a message is all atomics.
        unsafe {
            let slot = self.mapping.start().add(at);
            (&*slot.cast(), Span::new(slot.add(size_of::<Message>()), MOST_CARRIED))
        }
    }

    #[inline(always)]
    pub fn has_message(&self, number: u32) -> bool {
        self.message(number).0.stamp.load(Acquire) == number.wrapping_add(1)
    }

    /// There are two offer slots for each message slot, so that the owner's writes stay off the
    /// cache line that the peer is reading. All first segments lie together, then all second ones.
    #[inline(always)]
    fn offered_segment(&self, number: u32, position: usize) -> &OfferedSegment {
        assert!(position == 0 || position < self.segments);
        let slots = 2 * (self.mask + 1);
        let index = position * slots + (number as usize & (slots - 1));
        // SAFETY: `Shape::bytes` makes room for `segments * slots` of these, all atomics.
        unsafe { &*self.mapping.start().add(self.offers_at).cast::<OfferedSegment>().add(index) }
    }

    #[inline(always)]
    pub fn write_offer(&self, number: u32, position: usize, segment: Segment, more: bool) {
        let slot = self.offered_segment(number, position);
        let key_and_length = u64::from(segment.local_key) << 32
            | u64::from(segment.length) & (MORE_SEGMENTS - 1)
            | if more { MORE_SEGMENTS } else { 0 };
        // Programs offer the same buffers lap after lap; not storing keeps the peer's copy valid.
        if slot.address.load(Relaxed) != segment.address
            || slot.key_and_length.load(Relaxed) != key_and_length
        {
            slot.address.store(segment.address, Relaxed);
            slot.key_and_length.store(key_and_length, Relaxed);
        }
    }

    /// An offer's first `length` bytes, if its first segment holds them all.
    #[inline(always)]
    pub fn first_segment(&self, number: u32, length: usize) -> Option<Segment> {
        let slot = self.offered_segment(number, 0);
        let (address, packed) = (slot.address.load(Relaxed), slot.key_and_length.load(Relaxed));
        let segment = Segment { address, length: length as u32, local_key: (packed >> 32) as u32 };
        (length as u64 <= packed & (MORE_SEGMENTS - 1)).then_some(segment)
    }

    /// The segments of an offer that hold its first `length` bytes, each cut to what it holds.
    #[inline(always)]
    pub fn offer(&self, number: u32, mut length: usize) -> impl Iterator<Item = Segment> {
        let mut position = 0;
        std::iter::from_fn(move || {
            if length == 0 || position >= self.segments {
                return None;
            }
            let slot = self.offered_segment(number, position);
            let packed = slot.key_and_length.load(Relaxed);
            position = if packed & MORE_SEGMENTS == 0 { usize::MAX } else { position + 1 };
            let held = length.min((packed & (MORE_SEGMENTS - 1)) as usize);
            length -= held;
            let (address, local_key) = (slot.address.load(Relaxed), (packed >> 32) as u32);
            Some(Segment { address, length: held as u32, local_key })
        })
    }

    /// Where bytes wait while the owner's progress thread serves memory that cannot be mapped.
    pub fn bounce(&self) -> Span<'_> {
        Span::of(&self.mapping).split(self.mapping.length() - CHUNK).1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_peer_reads_an_offer_cut_to_the_message(
            depth in 1..40u32, number: u32, wanted in 0..400usize,
            lengths in prop::collection::vec(1..100u32, 1..5),
        ) {
            let shape = Shape { depth, segments: 4 };
            let (own, file) = Inbox::create(shape).unwrap();
            for (position, &length) in lengths.iter().enumerate() {
                let segment = Segment { address: position as u64, length, local_key: u32::MAX };
                own.write_offer(number, position, segment, position + 1 < lengths.len());
            }

            let seen: Vec<_> = Inbox::of_peer(&file, shape).unwrap().offer(number, wanted).collect();

            let capacity: u32 = lengths.iter().sum();
            prop_assert_eq!(seen.iter().map(|s| s.length).sum::<u32>(), capacity.min(wanted as u32));
            for (position, segment) in seen.iter().enumerate() {
                prop_assert_eq!((segment.address, segment.local_key), (position as u64, u32::MAX));
            }
        }
    }

    #[test]
    fn a_shape_that_does_not_fit_its_file_is_refused() {
        let (_own, file) = Inbox::create(Shape { depth: 1, segments: 1 }).unwrap();
        for (depth, segments) in [(0, 1), (1, 0), (u32::MAX, 1), (1, u32::MAX), (1024, 1)] {
            assert!(Inbox::of_peer(&file, Shape { depth, segments }).is_err());
        }
    }
}
