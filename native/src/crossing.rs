//! One crossing of the data path: through the gate, and back with a count or a code.
//!
//! Each call first tries the usual case, which is straight-line code up to the device, and otherwise
//! starts again on the general path.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::codes::result;
use crate::error::{Error, Result};
use crate::handle::{Handle, Named};
use crate::sync::gate;
use crate::verbs::{CompletionQueue, PollCall, PostCall, Request, SendCall};

thread_local! {
    static LAST_ERROR: RefCell<Option<Error>> = const { RefCell::new(None) };
}

#[inline(always)]
pub fn post<R: Request>(call: Handle, first: u32, count: u32, brief: bool) -> i32
where
    PostCall<R>: Named,
{
    if let Some(guard) = gate::enter_quickly(brief) {
        if let Some(post) = PostCall::<R>::plain(call, first, count, &guard) {
            return counted(post);
        }
    }
    post_generally::<R>(call, first, count, brief)
}

#[inline(never)]
extern "C" fn post_generally<R: Request>(call: Handle, first: u32, count: u32, brief: bool) -> i32
where
    PostCall<R>: Named,
{
    let guard = gate::enter_as(brief);
    counted(|| PostCall::<R>::run(call, first, count, &guard))
}

#[inline(always)]
pub fn poll(call: Handle, brief: bool) -> i32 {
    if let Some(guard) = gate::enter_quickly(brief) {
        if let Some(poll) = PollCall::ready(call, &guard) {
            return counted(poll);
        }
    }
    poll_generally(call, brief)
}

#[inline(never)]
extern "C" fn poll_generally(call: Handle, brief: bool) -> i32 {
    let guard = gate::enter_as(brief);
    PollCall::ready(call, &guard)
        .map_or_else(|| remember(PollCall::why_not_ready(call, &guard)), counted)
}

#[inline(always)]
pub fn post_and_poll(send: Handle, count: u32, poll: Handle, brief: bool) -> i64 {
    if let Some(guard) = gate::enter_quickly(brief) {
        if let Some(post) = SendCall::plain(send, 0, count, &guard) {
            if let Some(poll) = PollCall::ready(poll, &guard) {
                return both(counted(post), || counted(poll));
            }
        }
    }
    post_and_poll_generally(send, count, poll, brief)
}

#[inline(never)]
extern "C" fn post_and_poll_generally(send: Handle, count: u32, poll: Handle, brief: bool) -> i64 {
    let guard = gate::enter_as(brief);
    // First, so that a closed poll fails before anything is posted.
    match PollCall::ready(poll, &guard) {
        Some(poll) => both(counted(|| SendCall::run(send, 0, count, &guard)), || counted(poll)),
        None => both(remember(PollCall::why_not_ready(poll, &guard)), || 0),
    }
}

#[inline(always)]
fn both(posted: i32, poll: impl FnOnce() -> i32) -> i64 {
    let polled = if posted < 0 { 0 } else { poll() };
    i64::from(posted) << 32 | i64::from(polled as u32)
}

pub fn arm(queue: Handle, solicited_only: bool) -> i32 {
    counted(|| CompletionQueue::arm(queue, solicited_only).map(|()| 0))
}

pub fn last_error() -> Option<Error> {
    LAST_ERROR.try_with(|last| last.borrow().clone()).ok()?
}

/// Turns any outcome, a panic included, into a count or a code.
#[inline(always)]
fn counted(call: impl FnOnce() -> Result<usize>) -> i32 {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(count)) => count as i32,
        Ok(Err(error)) => remember(error),
        Err(panic) => remember_panic(panic),
    }
}

#[cold]
#[inline(never)]
fn remember_panic(panic: Box<dyn std::any::Any + Send>) -> i32 {
    remember(Error::from_panic(&*panic))
}

#[cold]
#[inline(never)]
fn remember(error: Error) -> i32 {
    if error.is_retry() {
        return result::RETRY;
    }
    // A thread that is exiting has nowhere to keep the message, and still gets the code.
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(error)));
    result::FAILED
}
