//! Each check runs with and without `membarrier`, and once with a broken one to show that it can fail.

use std::rc::Rc;
use std::sync::atomic::AtomicBool;

use loom::cell::Cell;
use loom::thread::spawn;

use crate::embedded::board::Bell;
use crate::embedded::inbox::Shape;
use crate::embedded::shelf::Shelf;
use crate::shim::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::shim::{AtomicU32, Fences, compiler_fence, explore, fence, has_membarrier, membarrier};
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate;

/// Set by a check that has seen what must not be. A panic inside a guard would abort the process.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn require(is_so: bool) {
    HAS_FAILED.fetch_or(!is_so, Relaxed);
}

fn holds(fences: Fences, check: fn()) -> bool {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    explore(fences, check);
    !HAS_FAILED.swap(false, Relaxed)
}

fn assert_rests_on_its_fences(check: fn()) {
    assert!(holds(Fences::Asymmetric, check) && holds(Fences::Refused, check));
    assert!(!holds(Fences::Broken, check));
}

/// As `handle::peek` against `handle::close`. The first call claims a slot, and the second is quick.
#[test]
fn no_call_uses_an_object_once_its_close_has_passed_the_gate() {
    assert_rests_on_its_fences(|| {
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
    assert_rests_on_its_fences(|| {
        let lock = Rc::new(BiasedLock::<AtomicU32, 0>::new(AtomicU32::new(0)));
        let add = |lock: &BiasedLock<AtomicU32, 0>| {
            let guard = gate::enter();
            let count = lock.lock(&guard);
            count.store(count.load(Relaxed) + 1, Relaxed);
        };
        add(&lock);
        let stranger = spawn({
            let lock = lock.clone();
            move || add(&lock)
        });
        add(&lock);
        stranger.join().unwrap();
        require(lock.lock(&gate::enter()).load(Relaxed) == 3);
    });
}

/// Loom itself reports an offer that is read before its writing is visible.
#[test]
fn senders_take_each_of_a_shelfs_offers_once_and_see_its_contents() {
    assert!(holds(Fences::Asymmetric, || {
        let shelf = Rc::new(Shelf::create(Shape { depth: 2 }).unwrap().0);
        let offers = Rc::new([Cell::new(0), Cell::new(0)]);
        let take = {
            let (shelf, offers) = (shelf.clone(), offers.clone());
            move |claimant| shelf.claim(claimant).map(|claim| offers[claim.slot as usize].get())
        };
        let senders = [2, 3].map(|claimant| {
            let take = take.clone();
            spawn(move || take(claimant))
        });
        for number in 0..2 {
            offers[number as usize].set(10 + number);
            shelf.publish(number, number);
            shelf.header().offered.0.store(number + 1, Release);
        }
        let mut taken =
            Vec::from_iter(senders.into_iter().filter_map(|sender| sender.join().unwrap()));
        taken.extend(std::iter::from_fn(|| take(4)));
        taken.sort();
        require(taken == [10, 11]);
    }));
}

/// A model of `Link::announce` against `CompletionQueue::arm` and a poll, around the real bell.
#[test]
fn a_message_is_found_by_the_last_poll_or_raises_an_event() {
    struct Inbox {
        payload: Cell<u32>,
        stamp: AtomicU32,
        watched: AtomicU32,
        bell: Bell,
    }
    assert_rests_on_its_fences(|| {
        // SAFETY: a bell is all atomics, and starts as zeroed memory on the real board too.
        let bell = unsafe { std::mem::zeroed() };
        let watched = AtomicU32::new(has_membarrier().into());
        let inbox =
            Rc::new(Inbox { payload: Cell::new(0), stamp: AtomicU32::new(0), watched, bell });
        let peer = inbox.clone();
        let sender = spawn(move || {
            peer.payload.set(7);
            peer.stamp.store(1, Release);
            if has_membarrier() {
                compiler_fence(SeqCst)
            } else {
                fence(SeqCst)
            }
            if peer.watched.load(Relaxed) == 0 {
                peer.bell.mark_ready(0);
                peer.bell.fire(false, std::io::stdout());
            }
        });
        let collect = || inbox.stamp.load(Acquire) == 1 && inbox.payload.get() == 7;
        let mut is_found = false;

        if inbox.watched.load(Relaxed) == 1 {
            inbox.watched.store(0, Relaxed);
            membarrier();
            is_found = collect();
        }
        inbox.bell.arm(false);
        if inbox.bell.any_ready() {
            inbox.bell.take_ready(|_| is_found |= collect());
        }
        sender.join().unwrap();
        require(is_found || inbox.bell.take_event());
    });
}
