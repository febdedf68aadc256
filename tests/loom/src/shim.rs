//! Atomics and a mutex that loom tracks, and that can still be statics or lie in mapped memory.
//!
//! Loom's own types cannot. So each of these holds only its initial value, and its address picks
//! one of loom's from a pool that is made afresh for every interleaving.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
pub use std::sync::atomic::Ordering;

pub use loom::sync::atomic::fence;

/// How the two halves of an asymmetric fence behave.
#[derive(Clone, Copy, PartialEq)]
pub enum Fences {
    /// `membarrier` makes a compiler fence act as a real one.
    Asymmetric,
    /// The kernel refuses `membarrier`.
    Refused,
    /// The code believes in `membarrier`, which does nothing. Checks must fail under this.
    Broken,
}

/// The state of one interleaving.
struct Execution {
    fences: Fences,
    threads: Cell<usize>,
    atomics: Pool<loom::sync::atomic::AtomicU64>,
    locks: Pool<(loom::sync::Mutex<()>, Held)>,
}

type Held = Cell<Option<loom::sync::MutexGuard<'static, ()>>>;

struct Pool<T> {
    items: Vec<T>,
    addresses: RefCell<Vec<usize>>,
}

impl<T> Pool<T> {
    fn new(count: usize, make: impl FnMut() -> T) -> Self {
        Self {
            items: std::iter::repeat_with(make).take(count).collect(),
            addresses: RefCell::default(),
        }
    }

    fn of<U>(&self, owner: &U) -> &T {
        let (address, mut known) = (std::ptr::from_ref(owner).addr(), self.addresses.borrow_mut());
        let at = known.iter().position(|other| *other == address).unwrap_or_else(|| {
            known.push(address);
            known.len() - 1
        });
        &self.items[at]
    }
}

std::thread_local! {
    // All of loom's threads run on one of the system's.
    static EXECUTION: RefCell<Option<Rc<Execution>>> = const { RefCell::new(None) };
}

fn execution() -> Rc<Execution> {
    EXECUTION.with_borrow(|execution| execution.clone().unwrap())
}

/// Runs a check under every interleaving, and prints how many there were.
pub fn explore(fences: Fences, check: fn()) {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    static COUNT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    let _lock = ONE_AT_A_TIME.lock();
    COUNT.store(0, Ordering::Relaxed);
    loom::model(move || {
        COUNT.fetch_add(1, Ordering::Relaxed);
        let (atomics, locks) = (Pool::new(20, Default::default), Pool::new(2, Default::default));
        EXECUTION.set(Some(Rc::new(Execution { fences, threads: 0.into(), atomics, locks })));
        crate::sync::gate::forget_threads();
        check();
    });
    println!("{} interleavings", COUNT.load(Ordering::Relaxed));
}

pub fn has_membarrier() -> bool {
    execution().fences != Fences::Refused
}

pub fn membarrier() {
    fence(Ordering::SeqCst);
}

pub fn compiler_fence(order: Ordering) {
    if execution().fences == Fences::Asymmetric {
        fence(order);
    }
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    while !done() {
        loom::thread::yield_now();
    }
}

/// The gate hashes the page number, so each thread gets a page of its own.
pub fn thread_pointer() -> usize {
    loom::thread_local! {
        static NUMBER: usize = execution().threads.replace(execution().threads.get() + 1) + 1;
    }
    NUMBER.with(|number| *number << 12)
}

/// Loom holds the value XOR the initial value, since the pool's atomics start at zero.
#[repr(transparent)]
#[derive(Default)]
pub struct Atomic<T>(T);

pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;

macro_rules! atomics {
    ($($type:ty),*) => {$(
        impl Atomic<$type> {
            pub const fn new(first: $type) -> Self {
                Self(first)
            }

            pub fn load(&self, order: Ordering) -> $type {
                execution().atomics.of(self).load(order) as $type ^ self.0
            }

            pub fn store(&self, value: $type, order: Ordering) {
                execution().atomics.of(self).store((value ^ self.0) as u64, order);
                fence_if_seq_cst(order);
            }

            pub fn fetch_update(
                &self, order: Ordering, failure: Ordering, mut change: impl FnMut($type) -> Option<$type>,
            ) -> Result<$type, $type> {
                let read = |bits| bits as $type ^ self.0;
                let outcome = execution().atomics.of(self).fetch_update(order, failure, |bits| {
                    change(read(bits)).map(|value| (value ^ self.0) as u64)
                });
                fence_if_seq_cst(order);
                outcome.map(read).map_err(read)
            }

            pub fn compare_exchange(&self, old: $type, new: $type, order: Ordering, failure: Ordering) -> Result<$type, $type> {
                let (read, bits) = (|bits| bits as $type ^ self.0, |value| (value ^ self.0) as u64);
                execution().atomics.of(self).compare_exchange(bits(old), bits(new), order, failure).map(read).map_err(read)
            }

            fn change(&self, order: Ordering, change: impl Fn($type) -> $type) -> $type {
                self.fetch_update(order, Ordering::Relaxed, |old| Some(change(old))).unwrap()
            }

            pub fn swap(&self, value: $type, order: Ordering) -> $type {
                self.change(order, |_| value)
            }

            pub fn fetch_or(&self, value: $type, order: Ordering) -> $type {
                self.change(order, |old| old | value)
            }

            pub fn fetch_add(&self, value: $type, order: Ordering) -> $type {
                self.change(order, |old| old + value)
            }

            pub fn fetch_max(&self, value: $type, order: Ordering) -> $type {
                self.change(order, |old| old.max(value))
            }
        }
    )*};
}

atomics!(u32, u64, usize);

/// Loom takes a `SeqCst` access for `AcqRel`, so a write gets the fence that hardware gives it.
fn fence_if_seq_cst(order: Ordering) {
    if order == Ordering::SeqCst {
        fence(order);
    }
}

pub struct AtomicPtr<T>(AtomicUsize, PhantomData<fn() -> T>);

impl<T> Default for AtomicPtr<T> {
    fn default() -> Self {
        Self(AtomicUsize::new(0), PhantomData)
    }
}

impl<T> AtomicPtr<T> {
    pub fn load(&self, order: Ordering) -> *mut T {
        self.0.load(order) as *mut T
    }

    pub fn store(&self, pointer: *mut T, order: Ordering) {
        self.0.store(pointer as usize, order);
    }
}

#[derive(Default)]
pub struct Mutex<T>(UnsafeCell<T>);

// SAFETY: the value is reached only through a guard, and loom's mutex allows one at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

pub struct MutexGuard<'a, T>(&'a Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.take(|lock| lock.lock().ok()).unwrap()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.take(|lock| lock.try_lock().ok())
    }

    fn take(
        &self,
        how: fn(&loom::sync::Mutex<()>) -> Option<loom::sync::MutexGuard<'_, ()>>,
    ) -> Option<MutexGuard<'_, T>> {
        let execution = execution();
        let (lock, held) = execution.locks.of(self);
        // SAFETY: the pool lasts for the whole interleaving, and every guard is gone by its end.
        held.set(Some(how(unsafe { &*std::ptr::from_ref(lock) })?));
        Some(MutexGuard(self))
    }

    pub unsafe fn force_unlock(&self) {
        drop(execution().locks.of(self).1.take());
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: this guard holds the lock.
        unsafe { self.0.force_unlock() }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.0.0.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed exclusively.
        unsafe { &mut *self.0.0.get() }
    }
}
