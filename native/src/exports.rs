//! The data path as a C ABI. Java reaches it through JNI shims, or directly through FFM.

use std::cell::RefCell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::codes::result;
use crate::error::{Error, Result};
use crate::sync::gate;
use crate::verbs::{CompletionQueue, PollCall, ReceiveCall, SendCall};

/// The call failed, and `verbena_last_error` says why.
pub const VERBENA_FAILED: i32 = -1;
/// A brief call met slow work and did nothing. Repeat it with `brief` false.
pub const VERBENA_RETRY: i32 = -2;

const _: () = assert!(VERBENA_FAILED == result::FAILED && VERBENA_RETRY == result::RETRY);

thread_local! {
    static LAST_ERROR: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Posts `count` requests of a prepared send, from index `first`. Returns how many went in; fewer
/// means that the queue is full.
///
/// A `brief` call never waits for another thread, enters a driver's kernel half or copies much.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_post_send(call: u64, first: u32, count: u32, brief: bool) -> i32 {
    post_send(call, first, count, brief)
}

/// As `verbena_post_send`, for a prepared receive.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_post_receive(call: u64, first: u32, count: u32, brief: bool) -> i32 {
    post_receive(call, first, count, brief)
}

/// Fills a prepared poll's completions, and returns how many there are.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_poll(call: u64, brief: bool) -> i32 {
    poll(call, brief)
}

/// Posts the first `count` requests of a prepared send and then polls. The high half of the result
/// is the post's, and the low half is the poll's, which is 0 unless the post's is a count.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_post_send_and_poll(send: u64, count: u32, poll: u64, brief: bool) -> i64 {
    post_send_and_poll(send, count, poll, brief)
}

/// Asks a completion queue for one event on its channel. Returns 0.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_arm(queue: u64, solicited_only: bool) -> i32 {
    counted(|| CompletionQueue::arm(queue, solicited_only).map(|()| 0))
}

/// Copies the message of this thread's last failure, cut to `capacity` bytes with its final zero.
/// Returns its full length, which is 0 if nothing has failed.
///
/// # Safety
/// `message` must have room for `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbena_last_error(message: *mut c_char, capacity: usize) -> usize {
    let error = last_error();
    let text = error.as_ref().map_or("", Error::message);
    if let Some(room) = capacity.checked_sub(1) {
        let length = text.len().min(room);
        // SAFETY: `length` bytes and a zero fit in `capacity`.
        unsafe {
            message.copy_from_nonoverlapping(text.as_ptr().cast(), length);
            message.add(length).write(0);
        }
    }
    text.len()
}

#[inline(always)]
pub(crate) fn post_send(call: u64, first: u32, count: u32, brief: bool) -> i32 {
    counted(|| SendCall::run(call, first, count, &gate::enter_as(brief)))
}

#[inline(always)]
pub(crate) fn post_receive(call: u64, first: u32, count: u32, brief: bool) -> i32 {
    counted(|| ReceiveCall::run(call, first, count, &gate::enter_as(brief)))
}

#[inline(always)]
pub(crate) fn poll(call: u64, brief: bool) -> i32 {
    counted(|| PollCall::ready(call, &gate::enter_as(brief))?())
}

#[inline(always)]
pub(crate) fn post_send_and_poll(send: u64, count: u32, poll: u64, brief: bool) -> i64 {
    let mut polled = 0;
    let posted = counted(|| {
        let guard = gate::enter_as(brief);
        // First, so that a closed poll fails before anything is posted.
        let poll = PollCall::ready(poll, &guard)?;
        let posted = SendCall::run(send, 0, count, &guard)?;
        polled = counted(poll);
        Ok(posted)
    });
    i64::from(posted) << 32 | i64::from(polled as u32)
}

pub(crate) fn last_error() -> Option<Error> {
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
        return VERBENA_RETRY;
    }
    // A thread that is exiting has nowhere to keep the message, and still gets the code.
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(error)));
    VERBENA_FAILED
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn an_invented_handle_fails_with_a_message_that_is_cut_to_fit() {
        assert_eq!(verbena_poll(0x1234_5678_9abc, false), VERBENA_FAILED);

        let mut room = [0x55u8; 16];
        // SAFETY: `room` has more than 12 bytes.
        let length = unsafe { verbena_last_error(room.as_mut_ptr().cast(), 12) };

        assert_eq!(CStr::from_bytes_until_nul(&room).unwrap(), c"Cannot poll");
        assert_eq!((length, room[12]), (last_error().unwrap().message().len(), 0x55));
    }
}
