//! The post and poll calls behind both the JNI natives and the C ABI. Each enters the gate, looks
//! up its prepared call, runs it, and returns a count or a negative code.
//!
//! Each call first tries the fast path, which is straight-line code up to the device. If a handle
//! is closed, or entering the gate needs a fence, it starts again in its `_slow` function.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::codes::result;
use crate::abi::layout::SendWorkRequest;
use crate::error::{Error, Result};
use crate::handle::{self, Handle, HasKind};
use crate::sync::gate;
use crate::verbs::{CompletionQueue, PollCall, PostCall, Request, SendCall};

thread_local! {
    static LAST_ERROR: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// A closure that is compiled into its caller, however large it is.
macro_rules! inlined {
    ($body:expr) => {
        #[inline(always)]
        || $body
    };
}

#[inline(always)]
pub fn post<R: Request>(call: Handle, first: u32, count: u32, critical: bool) -> i32
where
    PostCall<R>: HasKind,
{
    if let Some(guard) = gate::enter_quickly(critical) {
        if let Some(call) = handle::peek::<PostCall<R>>(call, &guard) {
            return count_or_code(inlined!(call.post(first, count, &guard)));
        }
    }
    post_slow::<R>(call, first, count, critical)
}

#[inline(never)]
extern "C" fn post_slow<R: Request>(call: Handle, first: u32, count: u32, critical: bool) -> i32
where
    PostCall<R>: HasKind,
{
    let guard = gate::enter_as(critical);
    count_or_code(|| {
        handle::borrow::<PostCall<R>>(call, R::ATTEMPT, &guard)?.post(first, count, &guard)
    })
}

#[inline(always)]
pub fn poll(call: Handle, critical: bool) -> i32 {
    if let Some(guard) = gate::enter_quickly(critical) {
        if let Some(poll) = PollCall::ready(call, &guard) {
            return count_or_code(inlined!(poll.run()));
        }
    }
    poll_slow(call, critical)
}

#[inline(never)]
extern "C" fn poll_slow(call: Handle, critical: bool) -> i32 {
    let guard = gate::enter_as(critical);
    count_or_code(|| {
        PollCall::ready(call, &guard).ok_or_else(|| PollCall::why_not_ready(call, &guard))?.run()
    })
}

#[inline(always)]
pub fn post_and_poll(send: Handle, count: u32, poll: Handle, critical: bool) -> i64 {
    if let Some(guard) = gate::enter_quickly(critical) {
        if let (Some(send), Some(poll)) =
            (handle::peek::<SendCall>(send, &guard), PollCall::ready(poll, &guard))
        {
            return poll_if_posted(
                count_or_code(inlined!(send.post(0, count, &guard))),
                inlined!(count_or_code(inlined!(poll.run()))),
            );
        }
    }
    post_and_poll_slow(send, count, poll, critical)
}

#[inline(never)]
extern "C" fn post_and_poll_slow(send: Handle, count: u32, poll: Handle, critical: bool) -> i64 {
    let guard = gate::enter_as(critical);
    let error = match (
        handle::borrow::<SendCall>(send, SendWorkRequest::ATTEMPT, &guard),
        PollCall::ready(poll, &guard),
    ) {
        (Ok(send), Some(poll)) => {
            return poll_if_posted(count_or_code(|| send.post(0, count, &guard)), || {
                count_or_code(|| poll.run())
            });
        }
        (Err(error), _) => error,
        (_, None) => PollCall::why_not_ready(poll, &guard),
    };
    poll_if_posted(set_last_error(error), || 0)
}

/// Polls unless the post failed. The post's result is in the high half, and the poll's in the low.
#[inline(always)]
fn poll_if_posted(posted: i32, poll: impl FnOnce() -> i32) -> i64 {
    let polled = if posted < 0 { 0 } else { poll() };
    i64::from(posted) << 32 | i64::from(polled as u32)
}

pub fn arm(queue: Handle, solicited_only: bool) -> i32 {
    count_or_code(|| CompletionQueue::arm(queue, solicited_only).map(|()| 0))
}

pub fn last_error() -> Option<Error> {
    LAST_ERROR.try_with(|last| last.borrow().clone()).ok()?
}

/// As [`count_or_code`], for a result that needs 63 bits.
#[inline(always)]
pub fn value_or_code(call: impl FnOnce() -> Result<u64>) -> i64 {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => value as i64,
        Ok(Err(error)) => set_last_error(error).into(),
        Err(panic) => set_last_panic(panic).into(),
    }
}

/// Runs `call`, and turns its outcome into a count or a negative code. No panic gets past it.
#[inline(always)]
fn count_or_code(call: impl FnOnce() -> Result<usize>) -> i32 {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(count)) => count as i32,
        Ok(Err(error)) => set_last_error(error),
        Err(panic) => set_last_panic(panic),
    }
}

#[cold]
#[inline(never)]
fn set_last_panic(panic: Box<dyn std::any::Any + Send>) -> i32 {
    set_last_error(Error::from_panic(&*panic))
}

/// Keeps the error for Java to fetch, and returns the code that stands for it.
#[cold]
#[inline(never)]
fn set_last_error(error: Error) -> i32 {
    if error.is_retry() {
        return result::RETRY;
    }
    // A thread that is exiting has nowhere to keep the message, and still gets the code.
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(error)));
    result::FAILED
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::abi::codes::connection_state::ESTABLISHED;
    use crate::abi::codes::{access, opcode, send_flag, transport};
    use crate::abi::records::{QueueInitAttributes, RequestFields};
    use crate::cm::{Connection, DeviceChoice, EventSink, Listener};
    use crate::handle::get;
    use crate::provider::connection::Parameters;
    use crate::sync::{barrier, wait_until};
    use crate::verbs::{Device, Domain, QueuePair, Region};

    const SIZE: i64 = 1 << 20;

    #[test]
    fn a_critical_call_declines_a_large_copy_and_does_nothing() {
        let device = Device::open("embedded").unwrap();
        let domain = Domain::new(&device).unwrap();
        let queue = CompletionQueue::create(&device, 16, None).unwrap().handle;
        let shared = get::<CompletionQueue>(queue, "test").unwrap();
        let options = QueueInitAttributes {
            transport: transport::RELIABLE.into(),
            send_depth: 4,
            receive_depth: 4,
            ..Default::default()
        };
        let [client_queue_pair, server_queue_pair] = [(); 2]
            .map(|()| QueuePair::create(&domain, [&shared; 2], None, &options).unwrap().handle);
        let (parameters, limit) = (Parameters::default(), Duration::from_secs(60));
        let listener = Listener::bind(
            ([127, 0, 0, 1], 0).into(),
            DeviceChoice::default(),
            EventSink::default(),
        )
        .unwrap();
        let client = Connection::resolve(
            listener.address(),
            DeviceChoice::default(),
            limit,
            EventSink::default(),
        )
        .unwrap();
        client
            .establish(false, &get(client_queue_pair, "test").unwrap(), &parameters, limit)
            .unwrap();
        let server = std::iter::repeat_with(|| listener.take(EventSink::default()))
            .flatten()
            .next()
            .unwrap();
        server
            .establish(true, &get(server_queue_pair, "test").unwrap(), &parameters, limit)
            .unwrap();
        wait_until(|| client.inspect(|lifecycle| lifecycle.state == ESTABLISHED));

        let region =
            Region::allocate(&domain, SIZE, access::LOCAL_WRITE | access::REMOTE_WRITE, false)
                .unwrap();
        let [small, large] = [64, SIZE].map(|length| {
            let fields = Vec::from(RequestFields {
                opcode: opcode::WRITE.into(),
                flags: send_flag::SIGNALED.into(),
                remote_address: region.address,
                remote_key: region.remote_key,
                segments: 1,
                ..RequestFields::default()
            });
            SendCall::prepare(
                client_queue_pair,
                &[&fields[..], &[region.handle as i64, 0, length]].concat(),
            )
            .unwrap()
            .handle
        });
        let completions = PollCall::prepare(queue, 4).unwrap().handle;
        // Enough turns for this thread to own the locks.
        for _ in 0..1000 {
            if post_and_poll(small, 1, completions, false) as i32 == 0 {
                wait_until(|| poll(completions, false) == 1);
            }
        }

        let (one_of_each, declined) = (1 << 32 | 1, i64::from(result::RETRY) << 32);
        let small_outcome = if barrier::works_in_process() { one_of_each } else { declined };
        assert_eq!(post_and_poll(small, 1, completions, true), small_outcome);
        assert_eq!(post_and_poll(large, 1, completions, true), declined);
        assert_eq!(poll(completions, false), 0);
        assert_eq!(post_and_poll(large, 1, completions, false), one_of_each);
    }
}
