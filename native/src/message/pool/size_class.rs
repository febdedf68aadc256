//! The sizes that blocks come in.

use crate::message::wire_format::MAX_EAGER;

/// A block of the smallest class holds a frame. Its payload starts on a cache line, after the header.
pub const PAYLOAD_OFFSET: u64 = 64;
pub const FRAME_BLOCK_SIZE: u64 = PAYLOAD_OFFSET + MAX_EAGER;
pub const FRAME_CLASS: usize = 0;
/// Classes double up to 1 MiB. From there, four share each doubling.
const LAST_DOUBLING_CLASS: usize = 9;
/// Frames in slabs of their own, which only small sends use.
pub const RESERVE_CLASS: usize = LAST_DOUBLING_CLASS + 4 * 44;
pub const CLASS_COUNT: usize = RESERVE_CLASS + 1;

#[inline(always)]
pub fn class_of(length: u64) -> usize {
    if length <= MAX_EAGER {
        return FRAME_CLASS;
    }
    match (length - 1).ilog2() as usize {
        power @ ..20 => power - 10,
        power => {
            LAST_DOUBLING_CLASS + 1 + 4 * (power - 20) + ((length - 1) >> (power - 2)) as usize % 4
        }
    }
}

#[inline(always)]
pub fn holds_frames(class: usize) -> bool {
    class == FRAME_CLASS || class == RESERVE_CLASS
}

#[inline(always)]
pub fn size_of_class(class: usize) -> u64 {
    match class.checked_sub(LAST_DOUBLING_CLASS + 1) {
        _ if holds_frames(class) => FRAME_BLOCK_SIZE,
        None => MAX_EAGER << class,
        Some(step) => (5 + step as u64 % 4) << (18 + step / 4),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_class_is_the_smallest_that_holds_a_length(seed: u64, bits in 1..62u32, near in 0..3u64) {
            for length in [seed >> (64 - bits), (1 << bits) + near - 1] {
                let class = class_of(length);
                prop_assert!(class < RESERVE_CLASS && size_of_class(class) >= length);
                prop_assert!(class <= 1 || size_of_class(class - 1) < length);
            }
        }
    }
}
