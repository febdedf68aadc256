//! The natives of the data path. They take and return only primitives, so they bypass the `jni`
//! crate.

use std::ffi::c_void;

use jni::sys::{JNIEnv, jclass};

use super::{Method, buffer};
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest};
use crate::data_path;

extern "system" fn post_send(_: *mut JNIEnv, _: jclass, call: u64, first: u32, count: u32) -> i32 {
    data_path::post::<SendWorkRequest>(call, first, count, false)
}

extern "system" fn post_receive(
    _: *mut JNIEnv,
    _: jclass,
    call: u64,
    first: u32,
    count: u32,
) -> i32 {
    data_path::post::<ReceiveWorkRequest>(call, first, count, false)
}

extern "system" fn poll(_: *mut JNIEnv, _: jclass, call: u64) -> i32 {
    data_path::poll(call, false)
}

extern "system" fn post_send_and_poll(
    _: *mut JNIEnv,
    _: jclass,
    send: u64,
    count: u32,
    poll: u64,
) -> i64 {
    data_path::post_and_poll(send, count, poll, false)
}

extern "system" fn arm(_: *mut JNIEnv, _: jclass, queue: u64, solicited_only: bool) -> i32 {
    data_path::arm(queue, solicited_only)
}

pub(super) fn methods() -> Vec<Method> {
    let read_field = "(Ljava/lang/Object;Ljava/lang/reflect/Field;)Ljava/lang/Object;";
    vec![
        ("postSend", "(JII)I".into(), post_send as *mut c_void),
        ("postReceive", "(JII)I".into(), post_receive as *mut c_void),
        ("poll", "(J)I".into(), poll as *mut c_void),
        ("postSendAndPoll", "(JIJ)J".into(), post_send_and_poll as *mut c_void),
        ("arm", "(JZ)I".into(), arm as *mut c_void),
        ("readField", read_field.into(), buffer::read_field as *mut c_void),
    ]
}
