//! A list of requests in a descriptor that Java changes in place.
//!
//! A plain list goes to the device as it is: whatever Java has stored, the device checks its keys.
//! Inline data is copied with no such check, so the shared requests never carry that flag. A list
//! that is marked inline, or may have changed in kind, is read once into a private copy, which is
//! checked against live regions and posted in its place.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::QueuePair;
use super::descriptor::Descriptor;
use super::region::{CLOSINGS, Region};
use super::request::{Fields, Request};
use crate::abi::codes::limit;
use crate::abi::layout::Segment;
use crate::abi::records::CallFacts;
use crate::error::{Error, Result, fail};
use crate::handle::{self, Handle};
use crate::provider::Chain;
use crate::sync::gate::Guard;

const BATCH_REQUESTS: usize = 16;
const BATCH_SEGMENTS: usize = 2 * limit::SEGMENTS as usize;

pub struct WorkList<R> {
    pub length: usize,
    requests: *mut R,
    segments: *mut Segment,
    /// The handle of each segment's region.
    regions: *mut Handle,
    /// Non-zero for each request that is to be sent inline.
    inline_marks: *mut u32,
    /// The value of [`CLOSINGS`] at which the list was found plain. Java clears it when it changes
    /// a region, an opcode or an inline mark, or empties a segment.
    verdict: *const AtomicU64,
    pub descriptor: Arc<Descriptor>,
}

// SAFETY: the pointers are into `descriptor`, and every access allows for racing writers.
unsafe impl<R> Send for WorkList<R> {}
// SAFETY: as above.
unsafe impl<R> Sync for WorkList<R> {}

/// Private copies of a run of requests.
struct Batch<R> {
    requests: [MaybeUninit<R>; BATCH_REQUESTS],
    segments: [MaybeUninit<Segment>; BATCH_SEGMENTS],
}

/// Splits Java's encoding into requests: the [`Fields`], a segment count, and for each segment a
/// region, an offset and a length.
fn decode(mut encoded: &[i64]) -> impl Iterator<Item = (Fields, &[i64])> + Clone {
    std::iter::from_fn(move || {
        let (fields, rest) = encoded.split_first_chunk()?;
        let (count, rest) = rest.split_first()?;
        let segments;
        (segments, encoded) =
            rest.split_at_checked(usize::try_from(*count).ok()?.checked_mul(3)?)?;
        Some((*fields, segments))
    })
}

impl<R: Request> WorkList<R> {
    pub fn new(encoded: &[i64], target: &QueuePair, guard: &Guard) -> Result<Self> {
        let (depth, most_segments) = R::limits(&target.sizes);
        let counts = decode(encoded).map(|(_, segments)| segments.len() / 3);
        let (length, attempt) = (counts.clone().count(), R::ATTEMPT);
        if length == 0 || length > depth as usize {
            return Err(fail!(
                ARGUMENT,
                "Cannot {attempt}: the list has {length} requests, and this queue takes 1 to \
                 {depth}. Split the list, or create the queue pair with a greater depth."
            ));
        }
        if let Some((index, count)) =
            counts.clone().enumerate().find(|(_, n)| *n > most_segments as usize)
        {
            return Err(fail!(
                ARGUMENT,
                "Cannot {attempt}: request {index} has {count} segments, and this queue pair takes \
                 {most_segments}. Use fewer, or create the queue pair with more."
            ));
        }
        let segment_count: usize = counts.sum();
        let (descriptor, [verdict, requests, segments, regions, inline_marks]) = Descriptor::of([
            size_of::<AtomicU64>(),
            length * size_of::<R>(),
            segment_count * size_of::<Segment>(),
            segment_count * size_of::<Handle>(),
            length * size_of::<u32>(),
        ]);
        let list = Self {
            length,
            requests: requests.cast(),
            segments: segments.cast(),
            regions: regions.cast(),
            inline_marks: inline_marks.cast(),
            verdict: verdict.cast(),
            descriptor: Arc::new(descriptor),
        };
        list.fill(encoded, guard)?;
        Ok(list)
    }

    fn fill(&self, encoded: &[i64], guard: &Guard) -> Result<()> {
        let mut position = 0;
        for (index, (fields, pieces)) in decode(encoded).enumerate() {
            let (mut request, inline) = R::from_fields(fields);
            request.set_segments(self.segments.wrapping_add(position), pieces.len() / 3);
            if index + 1 < self.length {
                request.set_next(self.requests.wrapping_add(index + 1));
            }
            // SAFETY: `new` made room for every request of `encoded`, and nobody shares it yet.
            unsafe {
                self.requests.add(index).write(request);
                self.inline_marks.add(index).write(inline.into());
            }
            for piece in pieces.chunks_exact(3) {
                let region: &Region = handle::borrow(piece[0] as Handle, R::ATTEMPT, guard)?;
                let address = region.address.wrapping_add(piece[1] as u64);
                let segment =
                    Segment { address, length: piece[2] as u32, local_key: region.local_key };
                // SAFETY: `new` made room for every segment of `encoded`, and nobody shares it yet.
                unsafe {
                    self.segments.add(position).write(segment);
                    self.regions.add(position).write(piece[0] as Handle);
                }
                position += 1;
            }
        }
        Ok(())
    }

    /// The addresses that Java needs.
    pub fn facts(&self) -> CallFacts {
        CallFacts {
            entries: self.requests as u64,
            segments: self.segments as u64,
            regions: self.regions as u64,
            inline_marks: self.inline_marks as u64,
            verdict: self.verdict as u64,
            ..CallFacts::default()
        }
    }

    #[inline(always)]
    fn verdict(&self) -> &AtomicU64 {
        // SAFETY: it points to eight aligned bytes of `descriptor`.
        unsafe { &*self.verdict }
    }

    /// The `count` requests from `first` on, if they can go to the device as they are.
    #[inline(always)]
    pub fn plain_chain(&self, first: usize, count: usize) -> Option<Chain<'_, R>> {
        let runs_to_the_end = first < self.length && first + count == self.length;
        let plain = runs_to_the_end && self.verdict().load(Relaxed) == CLOSINGS.load(Relaxed);
        // SAFETY: these requests are linked to the end of the list, within the queue pair's limits,
        // and without the inline flag; Java can change none of that.
        plain.then(|| unsafe { Chain::new(self.requests.add(first), count) })
    }

    /// As [`Self::post_copies`] for one request, and quicker for the usual inline one.
    #[inline(always)]
    pub fn post_one_copy(&self, index: usize, target: &QueuePair, guard: &Guard) -> Result<usize> {
        if let Some((mut request, true)) = (index < self.length).then(|| self.read_request(index)) {
            if let ((shared, 1), false) = (request.segments(), request.fills_memory()) {
                let mut segment = self.read_segment(shared, index, false, target, guard)?;
                if (1..=target.sizes.inline_size.unwrap_or(0)).contains(&segment.length) {
                    request.make_inline();
                    request.set_segments(&raw mut segment, 1);
                    // SAFETY: both are private copies, and the segment's region stays mapped while
                    // we are inside the gate.
                    return R::post(
                        &*target.backend,
                        unsafe { Chain::new(&raw mut request, 1) },
                        guard,
                    );
                }
            }
        }
        self.post_copies(index, 1, target, guard)
    }

    /// A copy of one of the list's requests, and whether it is marked inline.
    #[inline(always)]
    fn read_request(&self, index: usize) -> (R, bool) {
        assert!(index < self.length);
        // SAFETY: `index` is inside the list.
        unsafe {
            (
                R::snapshot(self.requests.add(index)),
                self.inline_marks.add(index).read_volatile() != 0,
            )
        }
    }

    /// Posts checked copies of `count` requests from `first` on, to the list's own queue pair.
    #[inline(never)]
    pub fn post_copies(
        &self,
        first: usize,
        count: usize,
        target: &QueuePair,
        guard: &Guard,
    ) -> Result<usize> {
        if first > self.length || count > self.length - first {
            return Err(outside_list(first, count, self.length));
        }
        if count == 0 {
            return Ok(0);
        }
        let (closings, end) = (CLOSINGS.load(Acquire), first + count);
        let mut batch = Batch::new();
        let (copied, mut plain) = self.copy(first..end, &mut batch, target, guard)?;
        if copied < count {
            // Check the rest first, so that a bad list posts nothing.
            plain &= self.check_range(first + copied..end, target, guard)?;
        }
        let accepted = R::post(&*target.backend, batch.chain(copied), guard)?;
        // Only now, so that a verdict also says that the queue pair is connected.
        if plain && count == self.length {
            self.verdict().store(closings, Relaxed);
        }
        if accepted < copied || copied == count {
            return Ok(accepted);
        }
        Ok(accepted + self.post_rest(first + copied..end, target, guard))
    }

    /// Some requests are in already, so a failure here only stops early; the caller meets it again
    /// with those that are left.
    #[cold]
    fn post_rest(&self, range: Range<usize>, target: &QueuePair, guard: &Guard) -> usize {
        let (mut batch, mut next) = (Batch::new(), range.start);
        while next < range.end {
            let Ok((copied, _)) = self.copy(next..range.end, &mut batch, target, guard) else {
                break;
            };
            let accepted = R::post(&*target.backend, batch.chain(copied), guard).unwrap_or(0);
            next += accepted;
            if accepted < copied {
                break;
            }
        }
        next - range.start
    }

    /// Fails as posting the whole list would.
    pub fn check(&self, target: &QueuePair, guard: &Guard) -> Result<()> {
        self.check_range(0..self.length, target, guard).map(drop)
    }

    /// Returns whether the requests are plain.
    #[cold]
    fn check_range(
        &self,
        mut range: Range<usize>,
        target: &QueuePair,
        guard: &Guard,
    ) -> Result<bool> {
        if guard.is_brief() {
            return Err(Error::RETRY);
        }
        let (mut batch, mut all_plain) = (Batch::new(), true);
        while !range.is_empty() {
            let (copied, plain) = self.copy(range.clone(), &mut batch, target, guard)?;
            range.start += copied;
            all_plain &= plain;
        }
        Ok(all_plain)
    }

    /// Copies and checks as many requests as fit, at least one. Returns how many, and whether they
    /// are plain.
    #[inline(always)]
    fn copy(
        &self,
        range: Range<usize>,
        batch: &mut Batch<R>,
        target: &QueuePair,
        guard: &Guard,
    ) -> Result<(usize, bool)> {
        let (copies, pieces) = (
            batch.requests.as_mut_ptr().cast::<R>(),
            batch.segments.as_mut_ptr().cast::<Segment>(),
        );
        let (mut copied, mut used, mut plain) = (0, 0, true);
        for index in range.take(BATCH_REQUESTS) {
            let (mut request, inline) = self.read_request(index);
            let (segments, count) = request.segments();
            if used + count > BATCH_SEGMENTS {
                break;
            }
            let (first_piece, mut bytes) = (used, 0);
            for shared in (0..count).map(|position| segments.wrapping_add(position)) {
                let segment =
                    self.read_segment(shared, index, request.fills_memory(), target, guard)?;
                // Some adapters take a length of 0 for 2 GiB.
                if segment.length != 0 {
                    // SAFETY: `used` is below `BATCH_SEGMENTS`, as checked above.
                    unsafe { pieces.add(used).write(segment) };
                    used += 1;
                    bytes += u64::from(segment.length);
                }
            }
            if inline {
                if request.fills_memory() || bytes > target.sizes.inline_size.unwrap_or(0).into() {
                    return Err(cannot_inline(index, request.fills_memory(), bytes, target));
                }
                request.make_inline();
            }
            plain &= !inline && used - first_piece == count;
            request.set_segments(pieces.wrapping_add(first_piece), used - first_piece);
            // SAFETY: `copied` is below `BATCH_REQUESTS`, and the request before it was written.
            unsafe {
                copies.add(copied).write(request);
                if copied > 0 {
                    (*copies.add(copied - 1)).set_next(copies.add(copied));
                }
            }
            copied += 1;
        }
        Ok((copied, plain))
    }

    /// Reads one of the list's segments once, and checks it against its region.
    #[inline(always)]
    fn read_segment(
        &self,
        shared: *const Segment,
        index: usize,
        filled: bool,
        target: &QueuePair,
        guard: &Guard,
    ) -> Result<Segment> {
        // SAFETY: `shared` is one of the list's segments, and `regions` has an entry for each.
        let (segment, region) = unsafe {
            (
                Segment::read_shared(shared),
                self.regions.offset(shared.offset_from(self.segments)).read_volatile(),
            )
        };
        let region: &Region = handle::borrow(region, R::ATTEMPT, guard)?;
        let offset = segment.address.wrapping_sub(region.address);
        let inside = offset <= region.length && u64::from(segment.length) <= region.length - offset;
        if !inside || region.domain != target.domain || (filled && !region.is_writable) {
            return Err(bad_segment(R::ATTEMPT, index, segment, inside, region, target));
        }
        Ok(Segment { local_key: region.local_key, ..segment })
    }
}

impl<R> Batch<R> {
    #[inline(always)]
    fn new() -> Self {
        Self {
            requests: [const { MaybeUninit::uninit() }; BATCH_REQUESTS],
            segments: [const { MaybeUninit::uninit() }; BATCH_SEGMENTS],
        }
    }

    /// The `copied` requests that `WorkList::copy` has just left here.
    #[inline(always)]
    fn chain(&mut self, copied: usize) -> Chain<'_, R> {
        // SAFETY: `copy` linked them, and checked each segment against a region that stays mapped
        // while the caller is inside the gate. No other thread can change them.
        unsafe { Chain::new(self.requests.as_mut_ptr().cast(), copied) }
    }
}

#[cold]
#[inline(never)]
fn outside_list(first: usize, count: usize, length: usize) -> Error {
    let (first, count) = (first as i32, count as i32);
    fail!(
        RANGE,
        "Cannot post {count} requests from index {first}: the list has {length}. Stay within it."
    )
}

#[cold]
#[inline(never)]
fn cannot_inline(index: usize, reads: bool, bytes: u64, target: &QueuePair) -> Error {
    if reads {
        return fail!(
            ARGUMENT,
            "Cannot post a send: request {index} is a read, and only sends and writes can be inline. Clear its inline flag."
        );
    }
    fail!(
        ARGUMENT,
        "Cannot post a send: request {index} has {bytes} inline bytes, and this queue pair takes \
         {}. Clear its inline flag, or create the queue pair with a greater inline size.",
        target.sizes.inline_size.unwrap_or(0)
    )
}

#[cold]
#[inline(never)]
fn bad_segment(
    attempt: &str,
    index: usize,
    segment: Segment,
    inside: bool,
    region: &Region,
    target: &QueuePair,
) -> Error {
    if !inside {
        fail!(
            RANGE,
            "Cannot {attempt}: request {index} names {} bytes at offset {}, outside its region of \
             {} bytes. Keep the range inside the region.",
            segment.length,
            segment.address.wrapping_sub(region.address) as i64,
            region.length
        )
    } else if region.domain != target.domain {
        fail!(
            ARGUMENT,
            "Cannot {attempt}: request {index} uses a region of another protection domain. Create \
             the region in the queue pair's domain."
        )
    } else {
        fail!(
            ARGUMENT,
            "Cannot {attempt}: request {index} would write to a region without LOCAL_WRITE. Create \
             the region with that access."
        )
    }
}
