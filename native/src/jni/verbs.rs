//! Natives for the verbs objects.

use std::sync::Arc;

use super::buffer::{PinnedBuffer, View};
use super::natives;
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest, WorkCompletion};
use crate::error::Result;
use crate::handle::{self, Handle, Named, get};
use crate::verbs::{
    Channel, CompletionQueue, Device, Domain, PollCall, QueuePair, ReceiveCall, Region, SendCall,
    post_once,
};
use crate::{abi, crossing};

/// Looks up an argument that Java may leave out by passing 0.
pub(super) fn optional<T: Named>(handle: Handle, attempt: &str) -> Result<Option<Arc<T>>> {
    (handle != 0).then(|| get(handle, attempt)).transpose()
}

natives! {
    fn fingerprint() -> u64 {
        Ok(abi::exported::fingerprint() as u64)
    }

    fn throwLastError() -> () {
        crossing::last_error().map_or(Ok(()), Err)
    }

    fn close(object: Handle) -> () {
        handle::close(object);
        Ok(())
    }

    fn deviceNames() -> String {
        Ok(Device::names().join("\n"))
    }

    fn checkHardware() -> () {
        Device::check_hardware()
    }

    fn openDevice(name: String) -> Handle {
        handle::insert(Arc::new(Device::open(&name)?))
    }

    fn openDefaultDevice() -> Handle {
        handle::insert(Arc::new(Device::open_default()?))
    }

    fn deviceName(device: Handle) -> String {
        Ok(get::<Device>(device, "query a device")?.0.name().into())
    }

    fn deviceFacts(device: Handle) -> Vec<i64> {
        Ok(get::<Device>(device, "query a device")?.0.facts().into())
    }

    fn portFacts(device: Handle, number: i32) -> Vec<i64> {
        Ok(get::<Device>(device, "query a port")?.port(number.into())?.into())
    }

    fn createDomain(device: Handle) -> Handle {
        handle::insert(Arc::new(Domain::new(&*get(device, "create a protection domain")?)?))
    }

    fn allocate(domain: Handle, length: i64, access: i32) -> Vec<i64> {
        Ok(Region::allocate(&*get(domain, "allocate a region")?, length, access as u32)?.into())
    }

    fn register(domain: Handle, buffer: PinnedBuffer, access: i32) -> Vec<i64> {
        let (domain, pin) = (get(domain, "register a buffer")?, Arc::new(buffer.pin));
        // SAFETY: Java passes only buffers whose memory lives as long as they do, and refuses write
        // access to a read-only one.
        Ok(unsafe { Region::register(&domain, buffer.start, buffer.length as i64, access as u32, pin) }?.into())
    }

    fn view(address: u64, length: i32) -> View {
        Ok(View { address, length: length as usize })
    }

    fn createChannel(device: Handle) -> Handle {
        handle::insert(Arc::new(Channel::new(&*get(device, "create a completion channel")?)?))
    }

    fn nextChannelEvent(channel: Handle) -> u64 {
        Ok(get::<Channel>(channel, "wait for an event")?.next_event()?.unwrap_or(0))
    }

    fn createQueue(device: Handle, capacity: i32, channel: Handle) -> Vec<i64> {
        const ATTEMPT: &str = "create a completion queue";
        let (device, channel) = (get(device, ATTEMPT)?, optional(channel, ATTEMPT)?);
        Ok(CompletionQueue::create(&device, capacity.into(), channel.as_deref())?.into())
    }

    fn prepareToSleep(queue: Handle) -> u64 {
        get::<CompletionQueue>(queue, "poll")?.prepare_to_sleep()
    }

    fn pollOnce(queue: Handle, limit: i32) -> Vec<u8> {
        let completions = get::<CompletionQueue>(queue, "poll")?.poll_once(PollCall::check_limit(limit)?)?;
        let length = size_of_val::<[WorkCompletion]>(&completions);
        // SAFETY: a completion is all integers, with no padding.
        Ok(unsafe { std::slice::from_raw_parts(completions.as_ptr().cast(), length) }.to_vec())
    }

    fn createQueuePair(
        domain: Handle, send_queue: Handle, receive_queue: Handle, send_depth: i32,
        receive_depth: i32, send_segments: i32, receive_segments: i32, inline_size: i32,
    ) -> Vec<i64> {
        const ATTEMPT: &str = "create a queue pair";
        let (domain, sends, receives) = (get(domain, ATTEMPT)?, get(send_queue, ATTEMPT)?, get(receive_queue, ATTEMPT)?);
        let asked = [send_depth, receive_depth, send_segments, receive_segments, inline_size];
        Ok(QueuePair::create(&domain, [&sends, &receives], asked)?.into())
    }

    fn queuePairState(queue_pair: Handle) -> u32 {
        get::<QueuePair>(queue_pair, "query a queue pair")?.state()
    }

    fn prepareSend(queue_pair: Handle, encoded: Vec<i64>) -> Vec<i64> {
        Ok(SendCall::prepare(queue_pair, &encoded)?.into())
    }

    fn prepareReceive(queue_pair: Handle, encoded: Vec<i64>) -> Vec<i64> {
        Ok(ReceiveCall::prepare(queue_pair, &encoded)?.into())
    }

    fn preparePoll(queue: Handle, limit: i32) -> Vec<i64> {
        Ok(PollCall::prepare(queue, limit)?.into())
    }

    fn postSendOnce(queue_pair: Handle, encoded: Vec<i64>) -> u32 {
        Ok(post_once::<SendWorkRequest>(queue_pair, &encoded)? as u32)
    }

    fn postReceiveOnce(queue_pair: Handle, encoded: Vec<i64>) -> u32 {
        Ok(post_once::<ReceiveWorkRequest>(queue_pair, &encoded)? as u32)
    }
}
