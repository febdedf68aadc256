//! The fast path for the commonest requests: a small send or write from one segment, which need not
//! wait for anything. A request that it does not finish is left untouched for `Link::execute`.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::raw_request::RawRequest;
use super::remote_queue::RemoteQueue;
use crate::abi::codes::{access, opcode, send_flag};
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::memory::prefetch;
use crate::provider::Chain;
use crate::provider::embedded::memory::payload::Span;
use crate::provider::embedded::memory::regions::LocalMemory;
use crate::provider::embedded::shm::key_table::FAULT_FREE;
use crate::provider::embedded::shm::receive_ring::message_flag::{
    FOLLOWERS_SHIFT, IMMEDIATE, IN_SLOT, WRITE,
};
use crate::provider::embedded::shm::receive_ring::{ACTIVE_NO_KEY, MAX_IN_SLOT};
use crate::sync::gate::Guard;

/// The most messages that become visible together.
const MAX_BATCH: usize = 16;
const MAX_WRITE: usize = 4096;

/// The fields of a request that an in-slot send needs.
#[derive(Clone, Copy)]
pub struct SmallSend {
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    /// `None` unless the request has exactly one.
    pub segment: Option<Segment>,
}

/// Finishes as many of the chain's first requests as it can in one step, and returns how many.
#[inline(always)]
pub fn post(
    remote: &mut RemoteQueue,
    chain: Chain<'_, SendWorkRequest>,
    memory: &LocalMemory,
    guard: &Guard,
) -> usize {
    let Some(first) = RawRequest::all(chain).next() else { return 0 };
    if first.opcode() == opcode::WRITE {
        let written = write(remote, first, memory, guard).is_some();
        remote.clear_active_key();
        written.into()
    } else if first.opcode() == opcode::WRITE_WITH_IMMEDIATE {
        let written = write_with_immediate(remote, first, memory, guard).is_some();
        remote.clear_active_key();
        written.into()
    } else if chain.length == 1 {
        send_batch(remote, std::iter::once(first.small_send()), memory, guard)
    } else {
        let sends = RawRequest::all(chain).map(RawRequest::small_send);
        send_list(remote, sends, chain.length, memory, guard)
    }
}

#[inline(always)]
fn write(
    remote: &mut RemoteQueue,
    request: RawRequest<'_>,
    memory: &LocalMemory,
    guard: &Guard,
) -> Option<()> {
    let source = span_within(request.only_segment()?, MAX_WRITE, memory, guard)?;
    let (address, local_key) = (request.remote_address(), request.remote_key());
    remote.set_active_key(local_key.max(ACTIVE_NO_KEY));
    let segment = Segment { address, length: source.length() as u32, local_key };
    let (grant, offset) = remote.grant(segment, access::REMOTE_WRITE | FAULT_FREE)?;
    let region = remote.process.region(local_key, grant.file_serial, guard)?;
    let target = region.part(offset, source.length())?;
    let is_denied = remote.ring.flags().denied.load(Relaxed) & access::REMOTE_WRITE != 0;
    if remote.unplaced_until.is_some() || remote.ring.is_down() || is_denied {
        return None;
    }
    target.copy_in_order_from(source);
    remote.next_target = target.ends();
    remote.keep_sending_directly();
    Some(())
}

#[inline(never)]
fn write_with_immediate(
    remote: &mut RemoteQueue,
    request: RawRequest<'_>,
    memory: &LocalMemory,
    guard: &Guard,
) -> Option<()> {
    // On an SRQ this call consumes a receive. This path may still give up, so it skips SRQs.
    (remote.ring.srq_ring().is_none() && remote.find_receive().is_ok()).then_some(())?;
    let (send, message) = (request.small_send(), remote.ring.message(remote.sent).0);
    prefetch::for_writing(message);
    write(remote, request, memory, guard)?;
    remote.send_message(
        send.immediate,
        send.flags,
        send.segment?.length as usize,
        IMMEDIATE | WRITE,
    );
    // Such writes usually fill a ring buffer, so the next one starts where this one ends.
    let next = remote.ring.message(remote.sent).0;
    remote.next_target = [remote.next_target[1] + 1, std::ptr::from_ref(next).addr()];
    Some(())
}

/// Finishes as many of the first of `count` sends as it can in one step, and returns how many.
#[inline(never)]
pub fn send_list(
    remote: &mut RemoteQueue,
    sends: impl Iterator<Item = SmallSend>,
    count: usize,
    memory: &LocalMemory,
    guard: &Guard,
) -> usize {
    if remote.ring.srq_ring().is_some() {
        return send_batch(remote, sends.take(MAX_BATCH), memory, guard);
    }
    if remote.find_receive().is_err() {
        return 0;
    }
    // Prefetching all the slots at once overlaps their cache misses.
    let count = count.min(MAX_BATCH).min(remote.posted.wrapping_sub(remote.sent) as usize);
    for ahead in 1..count as u32 {
        prefetch::for_writing(remote.ring.message(remote.sent.wrapping_add(ahead)).0);
    }
    send_batch(remote, sends.take(count), memory, guard)
}

/// The first message is stamped last, so that the receiver leaves the others' cache lines alone
/// until they are all written, and then fetches them together.
#[inline(always)]
fn send_batch(
    remote: &mut RemoteQueue,
    sends: impl Iterator<Item = SmallSend>,
    memory: &LocalMemory,
    guard: &Guard,
) -> usize {
    remote.set_active_key(ACTIVE_NO_KEY);
    let is_allowed = remote.direct_sends == 0 && !remote.ring.is_down();
    let (first, mut flags, mut first_outcome) = (remote.sent, 0, 0);
    for send in sends.take_while(|_| is_allowed) {
        let Some(outcome) = fill_message(remote, send, memory, guard) else { break };
        let message = remote.ring.message(remote.sent).0;
        if remote.sent == first {
            first_outcome = outcome;
        } else {
            message.outcome.store(outcome, Relaxed);
            message.stamp.store(remote.sent.wrapping_add(1), Release);
        }
        remote.sent = remote.sent.wrapping_add(1);
        flags |= send.flags;
    }
    let count = remote.sent.wrapping_sub(first);
    if count > 0 {
        remote.announce(
            first,
            first_outcome | (count - 1) << FOLLOWERS_SHIFT,
            flags & send_flag::SOLICITED != 0,
        );
        remote.unplaced_until = Some(remote.sent);
        remote.ring.srq_ring().inspect(|srq| remote.ring.receives.prefetch(srq.next_slot()));
    }
    remote.clear_active_key();
    count as usize
}

/// Writes all of the next message except its outcome and its stamp. Returns the outcome.
#[inline(always)]
fn fill_message(
    remote: &mut RemoteQueue,
    send: SmallSend,
    memory: &LocalMemory,
    guard: &Guard,
) -> Option<u32> {
    let outcome = match send.opcode {
        opcode::SEND => IN_SLOT,
        opcode::SEND_WITH_IMMEDIATE => IN_SLOT | IMMEDIATE,
        _ => return None,
    };
    let source = span_within(send.segment?, MAX_IN_SLOT, memory, guard)?;
    remote.find_receive().ok()?;
    remote.grant(
        remote.ring.receives.first_segment(remote.receive_number(), source.length())?,
        access::LOCAL_WRITE | FAULT_FREE,
    )?;
    let (message, payload) = remote.ring.message(remote.sent);
    payload.copy_from(source);
    message.length.store(source.length() as u32, Relaxed);
    message.immediate.store(send.immediate, Relaxed);
    let (next, next_payload) = remote.ring.message(remote.sent.wrapping_add(1));
    remote.next_target =
        [std::ptr::from_ref(next).addr(), next_payload.split(source.length()).0.ends()[1]];
    Some(outcome | remote.slot_bits)
}

/// A segment's memory, if it is registered, fault-free and no longer than `limit`.
#[inline(always)]
fn span_within<'a>(
    segment: Segment,
    limit: usize,
    memory: &LocalMemory,
    guard: &'a Guard,
) -> Option<Span<'a>> {
    (segment.length as usize <= limit).then(|| memory.span(segment, 0, guard))?
}
