//! Allocates the indexes of keys and doorbells.

use std::collections::VecDeque;

use crate::error::{Result, fail};

/// Hands out indexes from 1, each with a generation, and reuses the longest-free first.
pub struct IndexPool {
    limit: usize,
    fresh: u32,
    free: VecDeque<(u32, u32)>,
}

impl IndexPool {
    pub fn below(limit: usize) -> Self {
        Self { limit, fresh: 1, free: VecDeque::new() }
    }

    pub fn take(&mut self, things: &str) -> Result<(u32, u32)> {
        if let Some(reused) = self.free.pop_front() {
            return Ok(reused);
        }
        if self.fresh as usize == self.limit {
            return Err(fail!(
                LIMIT,
                "Cannot have more than {} {things} open on the embedded device. Close some first.",
                self.limit - 1
            ));
        }
        self.fresh += 1;
        Ok((self.fresh - 1, 0))
    }

    pub fn release(&mut self, index: u32, next_generation: u32) {
        self.free.push_back((index, next_generation));
    }
}
