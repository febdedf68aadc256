//! The close gate. A data-path call marks its thread's slot for as long as it runs, and is then
//! "inside the gate". Whoever frees something first unpublishes it, and then waits in
//! [`synchronize`] for the calls that may have seen it. Calls inside the gate never sleep on
//! outside events, so that wait is short.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::primitives::{
    AtomicU64, AtomicUsize, Mutex, compiler_fence, fence, thread_local, thread_pointer,
};
use super::{barrier, wait_until};

/// What one thread is doing. Slots are never freed, so anyone may keep a reference to one.
#[repr(C, align(128))]
pub struct Slot {
    /// The owning thread's pointer, or 0.
    thread: AtomicUsize,
    /// Counts entries and exits, so it is odd while the thread is inside the gate.
    sequence: AtomicU64,
    /// The biased lock that the thread holds at each level, or 0.
    pub(super) held: [AtomicUsize; 3],
}

impl Slot {
    const fn new() -> Self {
        Self {
            thread: AtomicUsize::new(0),
            sequence: AtomicU64::new(0),
            held: [const { AtomicUsize::new(0) }; 3],
        }
    }

    fn claim(&self, thread: usize) -> bool {
        self.thread.compare_exchange(0, thread, Acquire, Relaxed).is_ok()
    }
}

const HASH_BITS: u32 = 10;

/// A thread finds its slot by hashing its thread pointer, because thread-local storage in a shared
/// library costs a function call. If that slot is taken, the thread uses a spare one, which it
/// finds through thread-local storage.
static HASHED_SLOTS: [Slot; 1 << HASH_BITS] = [const { Slot::new() }; 1 << HASH_BITS];
static EVER_USED: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new());

/// Frees a thread's slot when the thread ends.
struct SlotOwner(&'static Slot);

impl Drop for SlotOwner {
    fn drop(&mut self) {
        self.0.thread.store(0, Release);
    }
}

thread_local! {
    static SLOT_OWNER: SlotOwner = SlotOwner(claim_slot());
}

/// Proof that this thread is inside the gate. Whatever is looked up with it stays alive until it is
/// dropped.
pub struct Guard {
    slot: &'static Slot,
    exit_sequence: u64,
    critical: bool,
    stays_on_thread: PhantomData<*const ()>,
}

/// Enters the gate. Guards must not nest.
#[inline(always)]
pub fn enter() -> Guard {
    enter_as(false)
}

/// Enters the gate. A `critical` caller holds up JVM safepoints, so it is refused any slow work.
#[inline(always)]
pub fn enter_as(critical: bool) -> Guard {
    enter_quickly(critical).unwrap_or_else(|| {
        let guard = Guard::mark(claimed_slot(), critical);
        fence(SeqCst);
        guard
    })
}

/// As [`enter_as`], if that takes only plain stores.
#[inline(always)]
pub fn enter_quickly(critical: bool) -> Option<Guard> {
    let thread = thread_pointer();
    let hashed = hashed_slot(thread);
    (hashed.thread.load(Relaxed) == thread).then(|| {
        let guard = Guard::mark(hashed, critical);
        compiler_fence(SeqCst);
        guard
    })
}

impl Guard {
    #[inline(always)]
    fn mark(slot: &'static Slot, critical: bool) -> Self {
        let before = slot.sequence.load(Relaxed);
        debug_assert!(before % 2 == 0, "gate guards must not nest");
        slot.sequence.store(before + 1, Relaxed);
        Self { slot, exit_sequence: before + 2, critical, stays_on_thread: PhantomData }
    }

    #[inline(always)]
    pub fn is_critical(&self) -> bool {
        self.critical
    }

    #[inline(always)]
    pub(super) fn slot(&self) -> &'static Slot {
        self.slot
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.sequence.store(self.exit_sequence, Release);
    }
}

/// Returns once every thread that was inside the gate has left it. The caller must be outside the
/// gate, and hold no lock that is taken inside.
pub fn synchronize() {
    barrier::in_process();
    let inside: Vec<(&Slot, u64)> = (EVER_USED.lock().iter())
        .map(|slot| (*slot, slot.sequence.load(Acquire)))
        .filter(|(_, sequence)| sequence % 2 == 1)
        .collect();
    for (slot, sequence) in inside {
        debug_assert!(slot.thread.load(Relaxed) != thread_pointer(), "waiting for oneself");
        wait_until(|| slot.sequence.load(Acquire) != sequence);
    }
}

/// Loom runs a check many times in one process, with new threads each time.
#[cfg(loom)]
pub fn forget_threads() {
    EVER_USED.lock().clear();
}

#[cold]
#[inline(never)]
fn claimed_slot() -> &'static Slot {
    // A thread whose thread-local storage is already destroyed keeps a slot for good.
    SLOT_OWNER.try_with(|owner| owner.0).unwrap_or_else(|_| claim_slot())
}

fn claim_slot() -> &'static Slot {
    let thread = thread_pointer();
    let hashed = hashed_slot(thread);
    // Without membarrier no thread gets a hashed slot, so every entry takes the path with a real
    // fence.
    let has_hashed_slot = barrier::works_in_process() && hashed.claim(thread);
    let mut used = EVER_USED.lock();
    let is_spare = |slot: &Slot| !HASHED_SLOTS.as_ptr_range().contains(&std::ptr::from_ref(slot));
    let slot = if has_hashed_slot {
        hashed
    } else if let Some(spare) = used.iter().find(|slot| is_spare(slot) && slot.claim(thread)) {
        *spare
    } else {
        Box::leak(Box::new(Slot { thread: AtomicUsize::new(thread), ..Slot::new() }))
    };
    if !used.iter().any(|known| std::ptr::eq(*known, slot)) {
        used.push(slot);
    }
    slot
}

#[inline(always)]
fn hashed_slot(thread: usize) -> &'static Slot {
    let hash = ((thread >> 12) as u32).wrapping_mul(0x9e37_79b1);
    &HASHED_SLOTS[(hash >> (u32::BITS - HASH_BITS)) as usize]
}

#[cfg(test)]
#[cfg(not(loom))]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn synchronize_waits_for_a_thread_inside_the_gate() {
        let finished = AtomicBool::new(false);
        let (entered, inside) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _guard = enter();
                entered.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                finished.store(true, Relaxed);
            });
            inside.recv().unwrap();
            synchronize();
            assert!(finished.load(Relaxed));
        });
    }

    #[test]
    fn live_threads_never_share_a_slot() {
        const THREADS: usize = 200;
        let all_alive = std::sync::Barrier::new(THREADS);
        let slots = Mutex::new(std::collections::HashSet::new());
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    let slot = std::ptr::from_ref(enter().slot()).addr();
                    slots.lock().insert(slot);
                    all_alive.wait();
                });
            }
        });
        assert_eq!(slots.lock().len(), THREADS);
    }
}
