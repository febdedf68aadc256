//! A mutex that its usual thread takes with plain stores.
//!
//! An atomic instruction waits for all earlier stores, and on the embedded device those are cache
//! misses that we want overlapped. So a thread that takes the lock many times in a row becomes its
//! owner. The next other thread to take it revokes that with a `membarrier`.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use super::gate::{Guard, Slot};
use super::primitives::{AtomicPtr, AtomicUsize, Mutex, MutexGuard, compiler_fence};
use super::{barrier, wait_until};

/// A thread becomes the owner once it has taken the lock this many times in a row, which is enough
/// to pay for one `membarrier`. Loom can explore only a few.
const STREAK_TO_OWN: u32 = if cfg!(loom) { 1 } else { 256 };

/// A lock whose ownership is revoked more often than this is really shared, so the streak needed to
/// own it grows. Under loom, nothing may depend on the clock.
const MIN_OWNERSHIP: Duration = Duration::from_millis(if cfg!(loom) { 0 } else { 1 });
const MAX_DOUBLINGS: u32 = 10;

/// The level of an endpoint group's or a stream's lock, which is taken before the device's.
pub const PROTOCOL: usize = 2;

/// A thread holds at most one lock of each `LEVEL`. It takes [`PROTOCOL`] first, then level 0, then
/// level 1.
pub struct BiasedLock<T, const LEVEL: usize> {
    owner: AtomicPtr<Slot>,
    streak: Mutex<Streak>,
    value: UnsafeCell<T>,
}

/// Which thread took the mutex last, and how many times in a row.
#[derive(Default)]
struct Streak {
    slot: usize,
    length: u32,
    /// How many times the streak needed to own the lock has been doubled.
    doublings: u32,
    last_revoked: Option<Instant>,
}

// SAFETY: `value` is reached only through a `Locked`, and at most one exists at a time.
unsafe impl<T: Send, const LEVEL: usize> Sync for BiasedLock<T, LEVEL> {}

pub struct Locked<'a, T, const LEVEL: usize> {
    lock: &'a BiasedLock<T, LEVEL>,
    /// The owner's entry in `Slot::held`, or `None` when the mutex is held instead.
    mark: Option<&'a AtomicUsize>,
}

impl<T, const LEVEL: usize> BiasedLock<T, LEVEL> {
    pub fn new(value: T) -> Self {
        Self { owner: AtomicPtr::default(), streak: Mutex::default(), value: value.into() }
    }

    #[inline(always)]
    pub fn lock<'a>(&'a self, guard: &'a Guard) -> Locked<'a, T, LEVEL> {
        self.lock_as_owner(guard)
            .unwrap_or_else(|| self.lock_slowly(self.streak.lock(), guard.slot()))
    }

    /// As [`Self::lock`], but a critical caller gets the lock only if it owns it.
    #[inline(always)]
    pub fn lock_unless_slow<'a>(&'a self, guard: &'a Guard) -> Option<Locked<'a, T, LEVEL>> {
        if guard.is_critical() { self.lock_as_owner(guard) } else { Some(self.lock(guard)) }
    }

    /// Takes the lock unless another thread holds or owns it.
    pub fn try_lock<'a>(&'a self, guard: &'a Guard) -> Option<Locked<'a, T, LEVEL>> {
        self.lock_as_owner(guard).or_else(|| {
            let streak = self.streak.try_lock()?;
            self.owner.load(Relaxed).is_null().then(|| self.lock_slowly(streak, guard.slot()))
        })
    }

    #[inline(always)]
    pub fn is_owned_by(&self, guard: &Guard) -> bool {
        ptr::eq(self.owner.load(Relaxed), guard.slot())
    }

    /// Takes the lock only if this thread owns it, with no atomic instruction.
    #[inline(always)]
    pub fn lock_as_owner<'a>(&'a self, guard: &'a Guard) -> Option<Locked<'a, T, LEVEL>> {
        let mark = &guard.slot().held[LEVEL];
        debug_assert!(mark.load(Relaxed) == 0, "two locks of one level");
        mark.store(ptr::from_ref(self).addr(), Relaxed);
        compiler_fence(SeqCst);
        if self.is_owned_by(guard) {
            return Some(Locked { lock: self, mark: Some(mark) });
        }
        mark.store(0, Release);
        None
    }

    #[cold]
    #[inline(never)]
    fn lock_slowly(
        &self,
        mut streak: MutexGuard<'_, Streak>,
        me: &'static Slot,
    ) -> Locked<'_, T, LEVEL> {
        // SAFETY: `owner` is null or a slot, and slots are never freed.
        if let Some(owner) = unsafe { self.owner.load(Relaxed).as_ref() } {
            self.owner.store(ptr::null_mut(), Relaxed);
            // After this the old owner either sees that it no longer owns the lock, or we see that
            // it holds it.
            barrier::in_process();
            wait_until(|| owner.held[LEVEL].load(Acquire) != ptr::from_ref(self).addr());
            let now = Instant::now();
            let is_shared =
                streak.last_revoked.replace(now).is_some_and(|last| now - last < MIN_OWNERSHIP);
            streak.doublings = match is_shared {
                true => MAX_DOUBLINGS.min(streak.doublings + 2),
                false => streak.doublings.saturating_sub(1),
            };
        }
        let slot = ptr::from_ref(me);
        let length = if streak.slot == slot.addr() { streak.length.saturating_add(1) } else { 1 };
        (streak.slot, streak.length) = (slot.addr(), length);
        if length >= STREAK_TO_OWN << streak.doublings && barrier::works_in_process() {
            self.owner.store(slot.cast_mut(), Relaxed);
        }
        std::mem::forget(streak);
        Locked { lock: self, mark: None }
    }
}

impl<T, const LEVEL: usize> Drop for Locked<'_, T, LEVEL> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.mark {
            Some(mark) => mark.store(0, Release),
            // SAFETY: `lock_slowly` locked the mutex on this thread and forgot its guard.
            None => unsafe { self.lock.streak.force_unlock() },
        }
    }
}

impl<T, const LEVEL: usize> Deref for Locked<'_, T, LEVEL> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only `Locked` of the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T, const LEVEL: usize> DerefMut for Locked<'_, T, LEVEL> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only `Locked` of the lock, and it is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
#[cfg(not(loom))]
mod tests {
    use super::*;
    use crate::sync::gate;

    #[test]
    fn no_increment_is_lost_while_ownership_changes_hands() {
        const INCREMENTS: u64 = 200_000;
        let counter = BiasedLock::<u64, 0>::new(0);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for increment in 0..INCREMENTS {
                        *counter.lock(&gate::enter()) += 1;
                        if increment % 1000 == 0 {
                            std::thread::yield_now();
                        }
                    }
                });
            }
        });
        assert_eq!(*counter.lock(&gate::enter()), 3 * INCREMENTS);
    }

    #[test]
    fn a_critical_caller_is_refused_until_it_owns_the_lock() {
        let lock = BiasedLock::<(), 0>::new(());
        assert!(lock.lock_unless_slow(&gate::enter_as(true)).is_none());
        for _ in 0..STREAK_TO_OWN {
            drop(lock.lock(&gate::enter()));
        }
        let granted = lock.lock_unless_slow(&gate::enter_as(true)).is_some();
        assert_eq!(granted, barrier::works_in_process());
    }
}
