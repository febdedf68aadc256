//! Posted receives, as senders see them in shared memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::receive_ring::Shape;
use crate::abi::layout::{ReceiveWorkRequest, Segment};
use crate::memory::prefetch;

#[repr(C)]
struct PostedSegment {
    address: AtomicU64,
    /// The key in the high half; the length and [`MORE_SEGMENTS`] in the low.
    key_and_length: AtomicU64,
}

const MORE_SEGMENTS: u64 = 1 << 31;

/// A view of the array of receives in a receive ring or an SRQ ring.
pub struct PostedReceives {
    start: *const PostedSegment,
    slots: usize,
    segments: usize,
}

// SAFETY: it points only to atomics, which any thread may use.
unsafe impl Send for PostedReceives {}
// SAFETY: it points only to atomics, which any thread may use.
unsafe impl Sync for PostedReceives {}

impl PostedReceives {
    pub fn bytes(shape: Shape) -> usize {
        2 * shape.slots() * shape.segments as usize * size_of::<PostedSegment>()
    }

    /// # Safety
    /// `start` must be aligned, and [`Self::bytes`] from there must outlive the view.
    pub unsafe fn at(start: *mut u8, shape: Shape) -> Self {
        Self { start: start.cast(), slots: 2 * shape.slots(), segments: shape.segments as usize }
    }

    /// Writes a receive's segments, and returns its id.
    #[inline(always)]
    pub unsafe fn write(&self, number: u32, request: *const ReceiveWorkRequest) -> u64 {
        // SAFETY: the chain's requests are alive, and any bits are a valid request.
        let request = unsafe { request.read_volatile() };
        let count = request.segment_count as usize;
        if count == 0 {
            self.write_segment(number, 0, Segment::default(), false);
        }
        for position in 0..count {
            // SAFETY: the chain keeps `count` segments alive, and any bits are a valid segment.
            let segment = unsafe { Segment::read_shared(request.segments.add(position)) };
            self.write_segment(number, position, segment, position + 1 < count);
        }
        request.id
    }

    /// There are two entries for each message slot, so that the owner's writes stay off the cache
    /// line that the peer is reading. All first segments lie together, then all second ones, and so
    /// on.
    #[inline(always)]
    fn segment(&self, number: u32, position: usize) -> &PostedSegment {
        assert!(position == 0 || position < self.segments);
        let index = position * self.slots + (number as usize & (self.slots - 1));
        // SAFETY: `bytes` makes room for `segments * slots` of these, all atomics.
        unsafe { &*self.start.add(index) }
    }

    #[inline(always)]
    pub fn write_segment(&self, number: u32, position: usize, segment: Segment, more: bool) {
        let slot = self.segment(number, position);
        let key_and_length = u64::from(segment.local_key) << 32
            | u64::from(segment.length) & (MORE_SEGMENTS - 1)
            | if more { MORE_SEGMENTS } else { 0 };
        // Programs post the same buffers again and again. Skipping the store keeps the line in the
        // peer's cache.
        if slot.address.load(Relaxed) != segment.address
            || slot.key_and_length.load(Relaxed) != key_and_length
        {
            slot.address.store(segment.address, Relaxed);
            slot.key_and_length.store(key_and_length, Relaxed);
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, number: u32) {
        prefetch::for_reading(self.segment(number, 0));
    }

    /// A receive's first `length` bytes, if its first segment holds them all.
    #[inline(always)]
    pub fn first_segment(&self, number: u32, length: usize) -> Option<Segment> {
        let slot = self.segment(number, 0);
        let (address, packed) = (slot.address.load(Relaxed), slot.key_and_length.load(Relaxed));
        let segment = Segment { address, length: length as u32, local_key: (packed >> 32) as u32 };
        (length as u64 <= packed & (MORE_SEGMENTS - 1)).then_some(segment)
    }

    /// The segments of a receive that hold its first `length` bytes, each cut to what it holds.
    #[inline(always)]
    pub fn segments_for(&self, number: u32, mut length: usize) -> impl Iterator<Item = Segment> {
        let mut position = 0;
        std::iter::from_fn(move || {
            if length == 0 || position >= self.segments {
                return None;
            }
            let slot = self.segment(number, position);
            let packed = slot.key_and_length.load(Relaxed);
            position = if packed & MORE_SEGMENTS == 0 { usize::MAX } else { position + 1 };
            let held = length.min((packed & (MORE_SEGMENTS - 1)) as usize);
            length -= held;
            let (address, local_key) = (slot.address.load(Relaxed), (packed >> 32) as u32);
            Some(Segment { address, length: held as u32, local_key })
        })
    }
}
