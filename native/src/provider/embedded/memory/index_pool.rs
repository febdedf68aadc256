//! Allocates the indexes of keys and doorbells.

use std::collections::VecDeque;

use crate::error::{Result, fail};

/// Hands out indexes from 1, each with a generation, and reuses first the one that has been free
/// for longest.
pub struct IndexPool {
    limit: usize,
    next_unused: u32,
    free: VecDeque<(u32, u32)>,
}

impl IndexPool {
    pub fn below(limit: usize) -> Self {
        Self { limit, next_unused: 1, free: VecDeque::new() }
    }

    /// Returns an index and its generation. `what` is for the error message.
    pub fn take(&mut self, what: &str) -> Result<(u32, u32)> {
        if let Some(reused) = self.free.pop_front() {
            return Ok(reused);
        }
        if self.next_unused as usize == self.limit {
            return Err(fail!(
                LIMIT,
                "Cannot have more than {} {what} open on the embedded device. Close some first.",
                self.limit - 1
            ));
        }
        self.next_unused += 1;
        Ok((self.next_unused - 1, 0))
    }

    pub fn release(&mut self, index: u32, next_generation: u32) {
        self.free.push_back((index, next_generation));
    }
}
