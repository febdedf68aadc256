//! The data path as a C ABI. Java calls it through FFM.

use std::ffi::c_char;

use crate::abi::codes::result;
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest};
use crate::data_path;
use crate::error::Error;

/// The call failed, and `verbena_last_error` says why.
#[allow(dead_code, reason = "for the header; Rust 1.85 does not count the assertion as a use")]
pub const VERBENA_FAILED: i32 = -1;
/// A critical call met slow work and did nothing. Repeat it with `critical` false.
#[allow(dead_code, reason = "as above")]
pub const VERBENA_RETRY: i32 = -2;

const _: () = assert!(VERBENA_FAILED == result::FAILED && VERBENA_RETRY == result::RETRY);

/// Posts `count` requests of a prepared send, from index `first`. Returns how many were accepted;
/// fewer than `count` means that the queue is full.
///
/// Pass `critical` from a critical downcall, which holds up the JVM's safepoints. Such a call never
/// waits for another thread, enters a driver's kernel half or makes a large copy.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_post_send(call: u64, first: u32, count: u32, critical: bool) -> i32 {
    data_path::post::<SendWorkRequest>(call, first, count, critical)
}

/// As `verbena_post_send`, for a prepared receive.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_post_receive(call: u64, first: u32, count: u32, critical: bool) -> i32 {
    data_path::post::<ReceiveWorkRequest>(call, first, count, critical)
}

/// Fills a prepared poll's completions, and returns how many there are.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_poll(call: u64, critical: bool) -> i32 {
    data_path::poll(call, critical)
}

/// Posts the first `count` requests of a prepared send and then polls. The high 32 bits of the
/// result are the post's result and the low 32 bits are the poll's. If the post's result is
/// negative, there is no poll and the low bits are 0.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_post_send_and_poll(
    send: u64,
    count: u32,
    poll: u64,
    critical: bool,
) -> i64 {
    data_path::post_and_poll(send, count, poll, critical)
}

/// Asks a completion queue for one event on its channel. Returns 0.
#[unsafe(no_mangle)]
pub extern "C" fn verbena_arm(queue: u64, solicited_only: bool) -> i32 {
    data_path::arm(queue, solicited_only)
}

/// Copies the message of this thread's last failure, cut to `capacity` bytes with its final zero.
/// Returns its full length, which is 0 if nothing has failed.
///
/// # Safety
/// `message` must have room for `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbena_last_error(message: *mut c_char, capacity: usize) -> usize {
    let error = data_path::last_error();
    let text = error.as_ref().map_or("", Error::message);
    if let Some(max_length) = capacity.checked_sub(1) {
        let length = text.len().min(max_length);
        // SAFETY: `length` bytes and a zero fit in `capacity`.
        unsafe {
            message.copy_from_nonoverlapping(text.as_ptr().cast(), length);
            message.add(length).write(0);
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn an_invented_handle_fails_with_a_message_that_is_cut_to_fit() {
        assert_eq!(verbena_poll(0x1234_5678_9abc, false), VERBENA_FAILED);

        let mut buffer = [0x55u8; 16];
        // SAFETY: `buffer` has more than 12 bytes.
        let length = unsafe { verbena_last_error(buffer.as_mut_ptr().cast(), 12) };

        assert_eq!(CStr::from_bytes_until_nul(&buffer).unwrap(), c"Cannot poll");
        assert_eq!((length, buffer[12]), (data_path::last_error().unwrap().message().len(), 0x55));
    }
}
