//! A table that the data path reads without a lock. A value that is removed or replaced is freed
//! only after every call inside the gate has left it.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::gate::{self, Guard};
use crate::error::Result;
use crate::memory::Mapping;

/// `N` optional values. Only the pages of the index that are in use take memory.
pub struct Published<T, const N: usize> {
    index: Mapping,
    values: Mutex<HashMap<usize, Arc<T>>>,
}

impl<T, const N: usize> Published<T, N> {
    pub fn new() -> Result<Self> {
        let index = Mapping::private(N * size_of::<AtomicPtr<T>>())?;
        Ok(Self { index, values: Mutex::default() })
    }

    #[inline(always)]
    fn cell(&self, at: usize) -> &AtomicPtr<T> {
        // SAFETY: the mapping is page-aligned and holds `N` cells, and zero is a null pointer.
        unsafe { &*self.index.start().cast::<AtomicPtr<T>>().add(at % N) }
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, at: usize, _inside: &'a Guard) -> Option<&'a T> {
        // SAFETY: a cell is null or points into `values`, and `retire` frees a value only after
        // every guard that could have seen it is gone.
        unsafe { self.cell(at).load(Acquire).as_ref() }
    }

    /// Publishes a value, in place of any other. Call it from outside the gate.
    pub fn put(&self, at: usize, value: T) {
        let value = Arc::new(value);
        let mut values = self.values.lock();
        self.cell(at).store(Arc::as_ptr(&value).cast_mut(), Release);
        let replaced = values.insert(at % N, value);
        drop(values);
        retire(replaced);
    }

    /// Returns once no thread uses the value any more. Call it from outside the gate.
    pub fn remove(&self, at: usize) {
        let removed = self.unpublish(&mut self.values.lock(), at % N);
        retire(removed);
    }

    /// As [`Self::remove`], for every value that `stale` picks.
    pub fn remove_if(&self, stale: impl Fn(&T) -> bool) {
        let mut values = self.values.lock();
        let picked = values.iter().filter(|(_, value)| stale(value));
        let picked: Vec<usize> = picked.map(|(at, _)| *at).collect();
        let removed: Vec<_> = picked.iter().map(|at| self.unpublish(&mut values, *at)).collect();
        drop(values);
        retire(Some(removed).filter(|removed| !removed.is_empty()));
    }

    fn unpublish<V>(&self, values: &mut HashMap<usize, V>, at: usize) -> Option<V> {
        self.cell(at).store(ptr::null_mut(), Release);
        values.remove(&at)
    }
}

fn retire<V>(unpublished: Option<V>) {
    if unpublished.is_some() {
        gate::synchronize();
    }
}
