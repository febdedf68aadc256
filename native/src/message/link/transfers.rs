//! A link's reads, writes and atomics: the program's own, and the reads that fetch large messages.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use super::LinkDevice;
use super::send_queue::{OnComplete, SendQueue};
use super::transfer_window::TransferWindow;
use crate::abi::codes::{access, opcode};
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::abi::records::Counters;
use crate::error::{Result, fail};
use crate::message::pool::{Block, Part, Pool};
use crate::message::tasks::Token;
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
    /// Whether a write may be confirmed by reading its target.
    pub is_readable: bool,
    pub operand: u64,
    pub swap: u64,
}

pub struct Transfer {
    pub operation: RemoteOperation,
    /// The local bytes that are still to be posted. It holds one reference to its block.
    pub local: Part,
    pub on_complete: OnComplete,
}

impl Transfer {
    /// One of the program's. The caller takes the reference to the block once it queues it.
    pub fn checked(
        operation: RemoteOperation,
        local: Part,
        token: Token,
        device: LinkDevice,
        pool: &Pool,
    ) -> Result<Self> {
        if is_atomic(operation.opcode) && !device.has_atomics {
            return Err(fail!(
                UNAVAILABLE,
                "Cannot do an atomic: this connection's device does not support atomics. Have the \
                 peer's program make the change; Device.supports tells beforehand."
            ));
        }
        let rights = pool.slabs[local.block.slab].rights;
        if operation.opcode != opcode::WRITE && rights & access::LOCAL_WRITE == 0 {
            return Err(fail!(
                ARGUMENT,
                "Cannot read into a mapped file: it is read-only. Read into a pooled buffer."
            ));
        }
        if is_atomic(operation.opcode) && local.length != 8 {
            return Err(fail!(INTERNAL, "An atomic's result needs 8 bytes."));
        }
        let result = is_atomic(operation.opcode).then(|| pool.address(local));
        Ok(Self { operation, local, on_complete: OnComplete::FinishTransfer(token, result) })
    }

    /// Whether it must not overtake the program's earlier reads.
    fn is_ordered(&self) -> bool {
        self.is_for_program() && self.operation.opcode != opcode::READ
    }

    fn is_for_program(&self) -> bool {
        matches!(self.on_complete, OnComplete::FinishTransfer(..))
    }
}

#[derive(Default)]
pub struct Transfers {
    /// Those that are not yet posted whole.
    queue: VecDeque<Transfer>,
    /// Running counts of the program's transfers. One's *ticket* is the count when it was queued.
    pub queued: u64,
    pub started: u64,
    pub finished: u64,
    pub window: TransferWindow,
}

impl Transfers {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline(always)]
    pub fn unfinished(&self) -> u64 {
        self.queued - self.finished
    }

    pub fn is_full(&self) -> bool {
        self.unfinished() >= MAX_UNFINISHED
    }

    pub fn has_queued_fetch(&self) -> bool {
        self.queue.len() as u64 > self.queued - self.started
    }

    pub fn push(&mut self, transfer: Transfer) {
        self.queued += u64::from(transfer.is_for_program());
        self.queue.push_back(transfer);
    }

    /// Has a token hear when the unfinished transfer with this ticket ends.
    pub fn set_token(&mut self, ticket: u64, token: Token, send_queue: &mut SendQueue) {
        let queued = self.queue.iter_mut().map(|transfer| &mut transfer.on_complete);
        let mut tokens = send_queue.pending_actions().chain(queued).filter_map(|action| {
            let OnComplete::FinishTransfer(token, _) = action else { return None };
            Some(token)
        });
        if let Some(waiter) = tokens.nth((ticket - self.finished - 1) as usize) {
            *waiter = token;
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (Option<Block>, OnComplete)> {
        self.queue.drain(..).map(|transfer| (Some(transfer.local.block), transfer.on_complete))
    }

    /// Whether [`Self::post`] would post anything.
    pub fn can_post(&self, send_queue: &SendQueue) -> bool {
        self.queue.front().is_some_and(|next| !(next.is_ordered() && send_queue.awaits_fence()))
            && send_queue.free_slots() > FRAME_SLOTS
            && send_queue.has_room_for_read()
            && self.window.is_open()
    }

    /// Posts the next transfers as one list. Returns whether the device accepted it.
    pub fn post(
        &mut self,
        send_queue: &mut SendQueue,
        device: LinkDevice,
        pool: &Pool,
        counters: &mut Counters,
        guard: &Guard,
    ) -> Result<bool> {
        let mut segments = [[Segment::default(); 2]; BATCH];
        let mut requests = [const { MaybeUninit::<SendWorkRequest>::uninit() }; 2 * BATCH];
        let (mut count, mut bytes) = (0, 0);
        for [segment, read_back] in &mut segments {
            let has_room = bytes < MAX_CHUNK && self.can_post(send_queue);
            let Some(transfer) = self.queue.front_mut().filter(|_| has_room) else { break };
            let (operation, is_for_program) = (transfer.operation, transfer.is_for_program());
            let chunk = Part { length: transfer.local.length.min(MAX_CHUNK), ..transfer.local };
            let needs_confirming = send_queue.is_iwarp && operation.opcode == opcode::WRITE;
            let flags = if transfer.is_ordered() { send_queue.fence() } else { 0 };
            *segment = pool.segment(chunk, send_queue.device_index);
            let used = &mut std::slice::from_mut(segment)[..usize::from(chunk.length > 0)];
            requests[count].write(with_remote_target(
                send_queue.one_sided(used, operation.opcode, flags),
                operation,
            ));
            (count, bytes) = (count + 1, bytes + chunk.length);
            if is_for_program && operation.opcode != opcode::WRITE {
                send_queue.mark_as_read();
            }
            if chunk.length < transfer.local.length {
                transfer.operation.address = operation.address.wrapping_add(MAX_CHUNK);
                transfer.local = Part {
                    offset: chunk.offset + MAX_CHUNK,
                    length: transfer.local.length - MAX_CHUNK,
                    ..chunk
                };
            } else {
                if needs_confirming {
                    let reads_back =
                        device.mishandles_empty_reads && operation.is_readable && chunk.length > 0;
                    let byte = send_queue.scratch_part(1).filter(|_| reads_back);
                    requests[count].write(match byte {
                        Some(byte) => {
                            *read_back = pool.segment(byte, send_queue.device_index);
                            let used = std::slice::from_mut(read_back);
                            with_remote_target(send_queue.confirmation(used), operation)
                        }
                        None => send_queue.confirmation(&mut []),
                    });
                    count += 1;
                    if reads_back {
                        // A later message may make the peer close the buffer, so it must wait.
                        send_queue.mark_as_read();
                    }
                }
                send_queue.track(Some(chunk.block), transfer.on_complete);
                self.started += u64::from(is_for_program);
                self.queue.pop_front();
            }
            match operation.opcode {
                opcode::READ if is_for_program => counters.bytes_read += chunk.length,
                opcode::WRITE => counters.bytes_written += chunk.length,
                _ => {}
            }
        }
        self.window.on_post(send_queue.posted(), bytes);
        // SAFETY: the loop has written the first `count`.
        let requests = unsafe {
            std::slice::from_raw_parts_mut(requests.as_mut_ptr().cast::<SendWorkRequest>(), count)
        };
        // SAFETY: each request has at most one segment, which is alive, and none is inline.
        unsafe { send_queue.post(requests, true, guard) }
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
