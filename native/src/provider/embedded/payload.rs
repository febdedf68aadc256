//! Copies to and from the pieces of memory that make up one message.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering::Release, fence};

use crate::abi::codes::limit;
use crate::memory::Mapping;

/// Bytes that stay mapped for `'a`. Others may write them at any time, so they are never a slice.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: *mut u8,
    length: usize,
    mapped: PhantomData<&'a [u8]>,
}

impl<'a> Span<'a> {
    /// # Safety
    /// The range must stay mapped for `'a`, and be writable if it is ever the target of a copy.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self { start, length, mapped: PhantomData }
    }

    #[inline(always)]
    pub fn of(mapping: &'a Mapping) -> Self {
        Self { start: mapping.start(), length: mapping.length(), mapped: PhantomData }
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn part(self, offset: usize, length: usize) -> Option<Self> {
        let inside = offset <= self.length && length <= self.length - offset;
        inside.then(|| Self { start: self.start.wrapping_add(offset), length, ..self })
    }

    /// The first `at` bytes, or all if there are fewer, and the rest.
    #[inline(always)]
    pub fn split(self, at: usize) -> (Self, Self) {
        let at = at.min(self.length);
        let rest = Self { start: self.start.wrapping_add(at), length: self.length - at, ..self };
        (Self { length: at, ..self }, rest)
    }

    /// Copies as many bytes as both spans have.
    #[inline(always)]
    pub fn copy_from(self, source: Span<'_>) {
        // SAFETY: both ranges are mapped, and `copy` allows them to overlap.
        unsafe { std::ptr::copy(source.start, self.start, self.length.min(source.length)) }
    }
}

const MOST_SPANS: usize = limit::SEGMENTS as usize;

/// A message's local memory, in order.
pub struct Payload<'a> {
    count: usize,
    length: usize,
    spans: [MaybeUninit<Span<'a>>; MOST_SPANS],
}

impl<'a> Payload<'a> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { count: 0, length: 0, spans: [const { MaybeUninit::uninit() }; MOST_SPANS] }
    }

    #[inline(always)]
    pub fn push(&mut self, span: Span<'a>) {
        self.spans[self.count].write(span);
        self.count += 1;
        self.length += span.length;
    }

    #[inline(always)]
    pub fn length(&self) -> usize {
        self.length
    }

    /// Pairs the message's bytes from `offset` on with the bytes of `other`.
    #[inline(always)]
    fn zip<'b>(&self, mut offset: usize, mut other: Span<'b>, each: impl Fn(Span<'a>, Span<'b>)) {
        for span in &self.spans[..self.count] {
            // SAFETY: `push` has written the first `count` spans.
            let (skipped, mine) = unsafe { span.assume_init() }.split(offset);
            offset -= skipped.length;
            let (theirs, rest) = other.split(mine.length);
            if theirs.length > 0 {
                each(mine, theirs);
            }
            other = rest;
        }
    }

    /// Fills `target` with the message's bytes from `offset` on.
    #[inline(always)]
    pub fn gather(&self, offset: usize, target: Span<'_>) {
        self.zip(offset, target, |mine, theirs| theirs.copy_from(mine));
    }

    /// Puts `source` into the message at `offset`.
    #[inline(always)]
    pub fn scatter(&self, offset: usize, source: Span<'_>) {
        self.zip(offset, source, |mine, theirs| mine.copy_from(theirs));
    }

    /// As [`Self::gather`], but the last word lands last and once, as it does from an adapter.
    /// Programs poll on it, and `memcpy` may store a byte twice or out of order.
    #[inline(always)]
    pub fn gather_in_order(&self, offset: usize, target: Span<'_>) {
        let tail_length = match target.length {
            8.. => 8,
            4.. => 4,
            length => length.min(1),
        };
        let (body, tail) = target.split(target.length - tail_length);
        let mut word = [0u8; 8];
        // SAFETY: `word` outlives the span and holds `tail_length` bytes.
        self.gather(offset + body.length, unsafe { Span::new(word.as_mut_ptr(), tail_length) });
        self.gather(offset, body);
        fence(Release);
        // SAFETY: `tail` is mapped and has as many bytes as each arm stores.
        unsafe {
            match tail_length {
                8 => tail.start.cast::<u64>().write_unaligned(u64::from_ne_bytes(word)),
                4 => tail
                    .start
                    .cast::<u32>()
                    .write_unaligned(word.as_ptr().cast::<u32>().read_unaligned()),
                1 => tail.start.write(word[0]),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn span_of(bytes: &mut [u8]) -> Span<'_> {
        // SAFETY: the span borrows the slice.
        unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
    }

    fn payload_of(pieces: &mut [Vec<u8>]) -> Payload<'_> {
        let mut payload = Payload::new();
        pieces.iter_mut().for_each(|piece| payload.push(span_of(piece)));
        payload
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pieces_copy_as_their_concatenation_does(
            mut pieces in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..20), 0..6),
            cuts: (usize, usize),
        ) {
            let mut whole = pieces.concat();
            let from = cuts.0 % (whole.len() + 1);
            let to = from + cuts.1 % (whole.len() - from + 1);

            let mut gathered = vec![0; to - from];
            payload_of(&mut pieces).gather_in_order(from, span_of(&mut gathered));
            prop_assert_eq!(&gathered, &whole[from..to]);

            gathered.reverse();
            payload_of(&mut pieces).scatter(from, span_of(&mut gathered));
            whole[from..to].reverse();
            prop_assert_eq!(pieces.concat(), whole);
        }
    }
}
