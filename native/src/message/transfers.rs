//! Reads, writes and atomics: the program's own, and the reads that fetch large messages.

use std::mem::MaybeUninit;

use super::link::{InFlightRequest, OnComplete};
use super::pool::Part;
use super::state::{State, Token};
use super::table::Id;
use crate::abi::codes::{access, opcode, send_flag};
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::error::{Result, fail};
use crate::provider::is_atomic;
use crate::sync::gate::Guard;
use crate::verbs::raw::BATCH;

/// The most bytes in one request. A link's turn also ends once it has posted this many, since a
/// device may copy them in the calling thread, under the group's lock.
const MAX_CHUNK: u64 = 1 << 20;
/// Slots of the send queue that transfers leave free for frames.
const FRAME_SLOTS: u64 = 8;
/// The most of the program's transfers that may be unfinished on one link.
const MAX_UNFINISHED: u64 = 1 << 16;

/// What is to be done to the peer's memory.
#[derive(Clone, Copy, Default)]
pub struct RemoteOperation {
    pub opcode: u32,
    pub address: u64,
    pub key: u32,
    pub operand: u64,
    pub swap: u64,
}

pub struct Transfer {
    pub operation: RemoteOperation,
    /// The local bytes that are still to be posted. It holds one reference to its block.
    pub local: Part,
    pub on_complete: OnComplete,
}

impl State {
    /// Queues one of the program's transfers. Returns its ticket, or 0 if too many are unfinished.
    /// Only the first transfer of a batch can be refused, and the last one posts the batch.
    pub fn start_transfer(
        &mut self,
        endpoint: Id,
        operation: RemoteOperation,
        local: Part,
        token: Token,
        (is_first, is_last): (bool, bool),
        guard: &Guard,
    ) -> Result<u64> {
        let id = self.only_link(endpoint, "reach the peer's memory")?;
        let slab = &self.pool.slabs[local.block.slab];
        if operation.opcode != opcode::WRITE && slab.rights & access::LOCAL_WRITE == 0 {
            return Err(fail!(
                ARGUMENT,
                "Cannot read into a mapped file: it is read-only. Read into a pooled buffer."
            ));
        }
        if is_atomic(operation.opcode) && local.length != 8 {
            return Err(fail!(INTERNAL, "An atomic's result needs 8 bytes."));
        }
        if is_first
            && self.links[id].transfers_queued - self.links[id].transfers_finished >= MAX_UNFINISHED
        {
            self.progress(endpoint, guard);
            return Ok(0);
        }
        self.pool.retain(local.block);
        let on_complete = OnComplete::FinishTransfer(
            token,
            is_atomic(operation.opcode).then(|| self.pool.address(local)),
        );
        let link = &mut self.links[id];
        link.transfers.push_back(Transfer { operation, local, on_complete });
        link.transfers_queued += 1;
        let ticket = link.transfers_queued;
        self.schedule(id);
        if is_last {
            self.run_scheduled(guard);
        }
        if token != 0 {
            self.expect_result();
        }
        Ok(ticket)
    }

    /// Whether the transfer with this ticket has succeeded. Fails if it never will. If it is still
    /// running, a token gets its result when it finishes.
    pub fn has_finished(
        &mut self,
        endpoint: Id,
        ticket: u64,
        token: Token,
        guard: &Guard,
    ) -> Result<bool> {
        const ATTEMPT: &str = "wait for a transfer";
        self.progress(endpoint, guard);
        if self.live_endpoint(endpoint, ATTEMPT)?.transfers_finished >= ticket {
            return Ok(true);
        }
        let link = self.only_link(endpoint, ATTEMPT)?;
        if ticket > self.links[link].transfers_queued {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT}: this endpoint never gave the ticket {}. Pass one that it did.",
                ticket as i64
            ));
        }
        if token != 0 {
            let link = &mut self.links[link];
            let unfinished = link
                .in_flight
                .iter_mut()
                .map(|request| &mut request.on_complete)
                .chain(link.transfers.iter_mut().map(|transfer| &mut transfer.on_complete));
            let position = (ticket - link.transfers_finished - 1) as usize;
            if let Some(OnComplete::FinishTransfer(waiter, _)) = unfinished
                .filter(|on_complete| matches!(on_complete, OnComplete::FinishTransfer(..)))
                .nth(position)
            {
                *waiter = token;
            }
            self.expect_result();
        }
        Ok(false)
    }

    /// Posts the next transfers as one list, and schedules the link again if more are queued.
    pub fn post_transfers(&mut self, id: Id, guard: &Guard) {
        let (link, pool) = (&mut self.links[id], &self.pool);
        let mut segments = [Segment::default(); BATCH];
        let mut requests = [const { MaybeUninit::<SendWorkRequest>::uninit() }; BATCH];
        let (mut count, mut bytes) = (0, 0);
        for segment in &mut segments {
            let has_room = bytes < MAX_CHUNK && link.free_slots() > FRAME_SLOTS;
            let Some(transfer) = link.transfers.front_mut().filter(|_| has_room) else { break };
            let (operation, chunk) = (
                transfer.operation,
                Part { length: transfer.local.length.min(MAX_CHUNK), ..transfer.local },
            );
            let is_for_program = matches!(transfer.on_complete, OnComplete::FinishTransfer(..));
            let fence = if is_for_program
                && operation.opcode != opcode::READ
                && link.last_read > link.completed
            {
                send_flag::FENCE
            } else {
                0
            };
            *segment = pool.segment(chunk, link.device_index);
            link.posted += 1;
            let used = &mut std::slice::from_mut(segment)[..usize::from(chunk.length > 0)];
            requests[count].write(with_remote_target(
                SendWorkRequest::new(used, operation.opcode, fence, link.posted),
                operation,
            ));
            (count, bytes) = (count + 1, bytes + chunk.length);
            if is_for_program && operation.opcode != opcode::WRITE {
                link.last_read = link.posted;
            }
            if chunk.length < transfer.local.length {
                transfer.operation.address = operation.address.wrapping_add(MAX_CHUNK);
                transfer.local = Part {
                    offset: chunk.offset + MAX_CHUNK,
                    length: transfer.local.length - MAX_CHUNK,
                    ..chunk
                };
            } else {
                link.in_flight.push_back(InFlightRequest {
                    sequence: link.posted,
                    block: Some(chunk.block),
                    on_complete: transfer.on_complete,
                });
                link.transfers_started += u64::from(is_for_program);
                link.transfers.pop_front();
            }
            let counters = &mut self.endpoints[link.endpoint].counters;
            match operation.opcode {
                opcode::READ if is_for_program => counters.bytes_read += chunk.length,
                opcode::WRITE => counters.bytes_written += chunk.length,
                _ => {}
            }
        }
        // SAFETY: the loop has written the first `count`.
        let requests = unsafe {
            std::slice::from_raw_parts_mut(requests.as_mut_ptr().cast::<SendWorkRequest>(), count)
        };
        let (Some(last), Some(poster)) = (requests.last_mut(), &link.poster) else { return };
        last.flags |= send_flag::SIGNALED;
        link.signaled = link.posted;
        // SAFETY: each request has at most one segment, which is alive, and none is inline.
        let outcome = unsafe { poster.send(requests, guard) };
        if !link.transfers.is_empty() {
            self.schedule(id);
        }
        self.check_posted(id, outcome, count);
    }
}

fn with_remote_target(request: SendWorkRequest, operation: RemoteOperation) -> SendWorkRequest {
    let request =
        SendWorkRequest { remote_address: operation.address, remote_key: operation.key, ..request };
    match is_atomic(operation.opcode) {
        // `ibv_send_wr` has a union here, and an atomic's operand lies over the two keys.
        true => SendWorkRequest {
            remote_key: operation.operand as u32,
            queue_key: (operation.operand >> 32) as u32,
            swap: operation.swap,
            atomic_key: operation.key,
            ..request
        },
        false => request,
    }
}
