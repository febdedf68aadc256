//! Compare-and-swap, and fetch-and-add.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::payload::{Payload, Span};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AtomicOperation {
    Swap { expected: u64, new: u64 },
    Add(u64),
}

impl AtomicOperation {
    /// Returns the old value.
    #[inline(always)]
    pub fn apply(self, word: &AtomicU64) -> u64 {
        match self {
            Self::Swap { expected, new } => {
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
            Self::Add(amount) => word.fetch_add(amount, SeqCst),
        }
    }

    /// As [`Self::apply`], on the side that owns the memory. On memory that may fault, it is atomic
    /// against other requests but not against the processor, as on most adapters.
    pub fn serve(self, target: &Payload<'_>) -> u64 {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        if let Some(word) = target.word() {
            return self.apply(word);
        }
        let (_lock, mut bytes) = (ONE_AT_A_TIME.lock(), [0; 8]);
        target.gather(0, Span::over(&mut bytes));
        let copy = AtomicU64::new(u64::from_ne_bytes(bytes));
        let (old, new) = (self.apply(&copy), copy.into_inner());
        if new != old {
            target.scatter(0, Span::over(&mut new.to_ne_bytes()));
        }
        old
    }
}
