//! A check that depends on `membarrier` runs with it and without it, and once more with a broken
//! one to show that the check can fail.

use std::rc::Rc;
use std::sync::atomic::AtomicBool;

use loom::cell::Cell;
use loom::thread::spawn;

use crate::shim::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::shim::{AtomicU32, Fences, compiler_fence, explore, fence, has_membarrier, membarrier};
use crate::shm::doorbell::Doorbell;
use crate::shm::receive_ring::Shape;
use crate::shm::srq_ring::SrqRing;
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate;

/// Set by a check that has seen a violation. A panic inside a guard would abort the process.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn require(condition: bool) {
    HAS_FAILED.fetch_or(!condition, Relaxed);
}

fn holds(fences: Fences, check: fn()) -> bool {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _lock = ONE_AT_A_TIME.lock();
    explore(fences, check);
    !HAS_FAILED.swap(false, Relaxed)
}

fn assert_holds_and_needs_membarrier(check: fn()) {
    assert!(holds(Fences::Asymmetric, check) && holds(Fences::Refused, check));
    assert!(!holds(Fences::Broken, check));
}

/// A model of a data-path call that looks up a handle while another thread closes it. The first
/// call claims a slot, and the second enters the gate with plain stores.
#[test]
fn no_call_uses_an_object_once_its_close_has_passed_the_gate() {
    assert_holds_and_needs_membarrier(|| {
        let (handle, is_freed) = (Rc::new(AtomicU32::new(1)), Rc::new(std::cell::Cell::new(false)));
        let shared = (handle.clone(), is_freed.clone());
        let caller = spawn(move || {
            for _ in 0..2 {
                let _guard = gate::enter();
                if shared.0.load(Acquire) == 1 {
                    // Another access, at which loom may switch threads.
                    shared.0.load(Relaxed);
                    require(!shared.1.get());
                }
            }
        });
        handle.store(0, Release);
        gate::synchronize();
        is_freed.set(true);
        caller.join().unwrap();
    });
}

#[test]
fn the_biased_lock_has_one_holder_while_it_changes_owners() {
    assert_holds_and_needs_membarrier(|| {
        let lock = Rc::new(BiasedLock::<AtomicU32, 0>::new(AtomicU32::new(0)));
        let add = |lock: &BiasedLock<AtomicU32, 0>| {
            let guard = gate::enter();
            let count = lock.lock(&guard);
            count.store(count.load(Relaxed) + 1, Relaxed);
        };
        add(&lock);
        let other = spawn({
            let lock = lock.clone();
            move || add(&lock)
        });
        add(&lock);
        other.join().unwrap();
        require(lock.lock(&gate::enter()).load(Relaxed) == 3);
    });
}

/// Loom itself reports a receive that is read before the write to it is visible.
#[test]
fn senders_claim_each_receive_of_an_srq_once_and_see_its_contents() {
    assert!(holds(Fences::Asymmetric, || {
        let ring = Rc::new(SrqRing::create(Shape { depth: 2 }).unwrap().0);
        let receives = Rc::new([Cell::new(0), Cell::new(0)]);
        let take = {
            let (ring, receives) = (ring.clone(), receives.clone());
            move |claimant| ring.claim(claimant).map(|claim| receives[claim.slot as usize].get())
        };
        let senders = [2, 3].map(|claimant| {
            let take = take.clone();
            spawn(move || take(claimant))
        });
        for number in 0..2 {
            receives[number as usize].set(10 + number);
            ring.publish(number, number);
            ring.header().posted.0.store(number + 1, Release);
        }
        let mut taken =
            Vec::from_iter(senders.into_iter().filter_map(|sender| sender.join().unwrap()));
        taken.extend(std::iter::from_fn(|| take(4)));
        taken.sort();
        require(taken == [10, 11]);
    }));
}

/// A model of `RemoteQueue::announce` against `CompletionQueue::arm` and a poll, around the real
/// doorbell.
#[test]
fn a_message_is_found_by_the_last_poll_or_raises_an_event() {
    struct ReceiveRing {
        payload: Cell<u32>,
        stamp: AtomicU32,
        watched: AtomicU32,
        doorbell: Doorbell,
    }
    assert_holds_and_needs_membarrier(|| {
        // SAFETY: a doorbell is all atomics, and starts as zeroed memory in the key table too.
        let doorbell = unsafe { std::mem::zeroed() };
        let watched = AtomicU32::new(has_membarrier().into());
        let ring = Rc::new(ReceiveRing {
            payload: Cell::new(0),
            stamp: AtomicU32::new(0),
            watched,
            doorbell,
        });
        let peer = ring.clone();
        let sender = spawn(move || {
            peer.payload.set(7);
            peer.stamp.store(1, Release);
            if has_membarrier() {
                compiler_fence(SeqCst)
            } else {
                fence(SeqCst)
            }
            if peer.watched.load(Relaxed) == 0 {
                peer.doorbell.mark_ready(0);
                peer.doorbell.fire(false, std::io::stdout());
            }
        });
        let collect = || ring.stamp.load(Acquire) == 1 && ring.payload.get() == 7;
        let mut is_found = false;

        if ring.watched.load(Relaxed) == 1 {
            ring.watched.store(0, Relaxed);
            membarrier();
            is_found = collect();
        }
        ring.doorbell.arm(false);
        if ring.doorbell.any_ready() {
            ring.doorbell.take_ready(|_| is_found |= collect());
        }
        sender.join().unwrap();
        require(is_found || ring.doorbell.take_event());
    });
}
