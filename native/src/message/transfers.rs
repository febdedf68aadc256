//! Reads, writes and atomics: the program's own, and the reads that fetch large messages.

use std::mem::MaybeUninit;

use super::link::{Flight, Then};
use super::pool::Part;
use super::state::{State, Token};
use super::table::Id;
use crate::abi::codes::{access, opcode, send_flag};
use crate::abi::layout::{Segment, SendWorkRequest};
use crate::error::{Result, fail};
use crate::provider::is_atomic;
use crate::sync::gate::Guard;
use crate::verbs::raw::BATCH;

/// The most that one turn of a link moves. The embedded device copies it under the group's lock.
const CHUNK: u64 = 1 << 20;
/// Slots that transfers leave to frames.
const FRAME_SLOTS: u64 = 8;
/// The most of the program's transfers that may be unfinished on one link.
const MOST_UNFINISHED: u64 = 1 << 16;

/// What is to be done to the peer's memory.
#[derive(Clone, Copy, Default)]
pub struct Order {
    pub opcode: u32,
    pub address: u64,
    pub key: u32,
    pub operand: u64,
    pub swap: u64,
}

pub struct Transfer {
    pub order: Order,
    /// What is left to post. It has one hold on its block.
    pub local: Part,
    pub then: Then,
}

impl State {
    /// Queues one of the program's transfers. Returns its ticket, or 0 if too many are unfinished.
    /// A batch is refused only at its first, and posted at its last.
    pub fn order(
        &mut self,
        mailbox: Id,
        order: Order,
        local: Part,
        token: Token,
        (is_first, is_last): (bool, bool),
        guard: &Guard,
    ) -> Result<u64> {
        let id = self.only_link(mailbox, "reach the peer's memory")?;
        let slab = &self.pool.slabs[local.block.slab];
        if order.opcode != opcode::WRITE && slab.rights & access::LOCAL_WRITE == 0 {
            return Err(fail!(
                ARGUMENT,
                "Cannot read into a mapped file: it is read-only. Read into a pooled buffer."
            ));
        }
        if is_atomic(order.opcode) && local.length != 8 {
            return Err(fail!(INTERNAL, "An atomic's result needs 8 bytes."));
        }
        if is_first && self.links[id].ordered - self.links[id].finished >= MOST_UNFINISHED {
            self.progress(mailbox, guard);
            return Ok(0);
        }
        self.pool.hold(local.block);
        let then = Then::Finish(token, is_atomic(order.opcode).then(|| self.pool.address(local)));
        let link = &mut self.links[id];
        link.transfers.push_back(Transfer { order, local, then });
        link.ordered += 1;
        let ticket = link.ordered;
        self.schedule(id);
        if is_last {
            self.run(guard);
        }
        if token != 0 {
            self.expect_report();
        }
        Ok(ticket)
    }

    /// Whether the transfer with this ticket has ended well. Fails if it never will. If it has yet
    /// to, a token is told when it has.
    pub fn has_finished(
        &mut self,
        mailbox: Id,
        ticket: u64,
        token: Token,
        guard: &Guard,
    ) -> Result<bool> {
        const ATTEMPT: &str = "wait for a transfer";
        self.progress(mailbox, guard);
        if self.open_mailbox(mailbox, ATTEMPT)?.finished >= ticket {
            return Ok(true);
        }
        let link = self.only_link(mailbox, ATTEMPT)?;
        if ticket > self.links[link].ordered {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT}: this endpoint never gave the ticket {}. Pass one that it did.",
                ticket as i64
            ));
        }
        if token != 0 {
            let link = &mut self.links[link];
            let unfinished = link
                .flights
                .iter_mut()
                .map(|flight| &mut flight.then)
                .chain(link.transfers.iter_mut().map(|transfer| &mut transfer.then));
            let place = (ticket - link.finished - 1) as usize;
            if let Some(Then::Finish(waiter, _)) =
                unfinished.filter(|then| matches!(then, Then::Finish(..))).nth(place)
            {
                *waiter = token;
            }
            self.expect_report();
        }
        Ok(false)
    }

    /// Posts one list of requests.
    pub fn post_transfers(&mut self, id: Id, guard: &Guard) {
        let (link, pool) = (&mut self.links[id], &self.pool);
        let mut segments = [Segment::default(); BATCH];
        let mut requests = [const { MaybeUninit::<SendWorkRequest>::uninit() }; BATCH];
        let (mut count, mut bytes) = (0, 0);
        for segment in &mut segments {
            let has_room = bytes < CHUNK && link.free_slots() > FRAME_SLOTS;
            let Some(transfer) = link.transfers.front_mut().filter(|_| has_room) else { break };
            let (order, piece) = (
                transfer.order,
                Part { length: transfer.local.length.min(CHUNK), ..transfer.local },
            );
            let is_programs = matches!(transfer.then, Then::Finish(..));
            let fence =
                if is_programs && order.opcode != opcode::READ && link.last_read > link.completed {
                    send_flag::FENCE
                } else {
                    0
                };
            *segment = pool.segment(piece, link.lane);
            link.posted += 1;
            let used = &mut std::slice::from_mut(segment)[..usize::from(piece.length > 0)];
            requests[count]
                .write(aim(SendWorkRequest::over(used, order.opcode, fence, link.posted), order));
            (count, bytes) = (count + 1, bytes + piece.length);
            if is_programs && order.opcode != opcode::WRITE {
                link.last_read = link.posted;
            }
            if piece.length < transfer.local.length {
                transfer.order.address = order.address.wrapping_add(CHUNK);
                transfer.local = Part {
                    offset: piece.offset + CHUNK,
                    length: transfer.local.length - CHUNK,
                    ..piece
                };
            } else {
                link.flights.push_back(Flight {
                    sequence: link.posted,
                    block: Some(piece.block),
                    then: transfer.then,
                });
                link.started += u64::from(is_programs);
                link.transfers.pop_front();
            }
            let counters = &mut self.mailboxes[link.mailbox].counters;
            match order.opcode {
                opcode::READ if is_programs => counters.bytes_read += piece.length,
                opcode::WRITE => counters.bytes_written += piece.length,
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

fn aim(request: SendWorkRequest, order: Order) -> SendWorkRequest {
    let request =
        SendWorkRequest { remote_address: order.address, remote_key: order.key, ..request };
    match is_atomic(order.opcode) {
        true => SendWorkRequest {
            remote_key: order.operand as u32,
            queue_key: (order.operand >> 32) as u32,
            swap: order.swap,
            atomic_key: order.key,
            ..request
        },
        false => request,
    }
}
