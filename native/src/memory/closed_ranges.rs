//! The address ranges of closed regions, which Java may still touch until it has collected them.
//!
//! Each is covered with anonymous pages, so the kernel merges it with its closed neighbours. A *run*
//! of them then counts once against `vm.max_map_count`. This type decides what to cover and what to
//! unmap, and its caller does so.

use std::ops::Range;

use rangemap::RangeSet;

#[derive(Default)]
pub struct ClosedRanges {
    runs: RangeSet<usize>,
    /// The parts of runs that Java can no longer reach, and that are not yet unmapped.
    unreachable: RangeSet<usize>,
    /// How many ranges could not be covered, and so keep their own mappings.
    uncovered: usize,
    bytes: usize,
}

impl ClosedRanges {
    pub fn mappings(&self) -> usize {
        self.runs.len() + self.uncovered
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What to cover in order to close a range: it, and perhaps some of the runs beside it. One page
    /// table maps `table_span` bytes.
    pub fn cover_for(&self, range: &Range<usize>, table_span: usize) -> Range<usize> {
        let below = self.runs.get(&(range.start - 1)).map_or(range.start, |run| run.start);
        let above = self.runs.get(&range.end).map_or(range.end, |run| run.end);
        // The kernel frees a page table only when all that it maps is replaced at once.
        let start = below.max(range.start / table_span * table_span);
        let end = above.min(range.end.next_multiple_of(table_span));
        // It does not join two runs that have both been written to, so the shorter is made afresh.
        if range.start - below < above - range.end { below..end } else { start..above }
    }

    pub fn add(&mut self, range: Range<usize>, is_covered: bool) {
        self.bytes += range.len();
        if is_covered {
            self.runs.insert(range);
        } else {
            self.uncovered += 1;
        }
    }

    /// Takes a range that Java can no longer reach, and returns what to unmap. Unmapping the middle
    /// of a run makes two, so from `max_runs` on, such a range waits for its neighbours.
    pub fn remove(&mut self, range: Range<usize>, max_runs: usize) -> Option<Range<usize>> {
        let Some(run) = self.runs.get(&range.start) else {
            (self.uncovered, self.bytes) = (self.uncovered - 1, self.bytes - range.len());
            return Some(range);
        };
        self.unreachable.insert(range.clone());
        let free = self.unreachable.get(&range.start)?.clone();
        if run.start < free.start && free.end < run.end && self.runs.len() >= max_runs {
            return None;
        }
        self.runs.remove(free.clone());
        self.unreachable.remove(free.clone());
        self.bytes -= free.len();
        Some(free)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const COUNT: usize = 48;

    fn shuffled() -> impl Strategy<Value = Vec<usize>> {
        Just((1..=COUNT).collect::<Vec<_>>()).prop_shuffle()
    }

    #[test]
    fn a_cover_takes_in_the_shorter_run_and_whole_page_tables() {
        let mut closed = ClosedRanges::default();
        assert_eq!(closed.cover_for(&(100..101), 8), 100..101);
        closed.add(10..100, true);
        assert_eq!(closed.cover_for(&(100..101), 8), 96..101);
        closed.add(101..130, true);
        assert_eq!(closed.cover_for(&(100..101), 8), 96..130);
        closed.add(130..300, true);
        assert_eq!(closed.cover_for(&(100..101), 8), 10..104);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_closed_pages_are_covered_and_only_unreachable_ones_unmapped(
            closing in shuffled(),
            collecting in shuffled(),
            uncovered in 0..=COUNT,
        ) {
            let (mut closed, mut mapped) = (ClosedRanges::default(), [false; COUNT + 2]);
            for page in closing {
                mapped[page] = true;
                prop_assert!(closed.cover_for(&(page..page + 1), 8).all(|page| mapped[page]));
                closed.add(page..page + 1, page != uncovered);
            }
            let mut reachable = mapped;
            for page in collecting {
                prop_assert!(closed.mappings() <= 5);
                reachable[page] = false;
                for page in closed.remove(page..page + 1, 4).unwrap_or_default() {
                    prop_assert!(!reachable[page] && std::mem::take(&mut mapped[page]));
                }
                prop_assert_eq!(closed.bytes(), mapped.iter().filter(|it| **it).count());
            }
            prop_assert_eq!((closed.mappings(), closed.bytes()), (0, 0));
        }
    }
}
