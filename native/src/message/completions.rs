//! Handles completions: frames that have arrived, and requests that have finished.

use super::link::OnComplete;
use super::matching::Body;
use super::pool::{Block, Pool};
use super::queue_group::RECEIVE_BIT;
use super::state::State;
use super::table::Id;
use super::wire_format::{HEADER_SIZE, Header, Kind, Rts, Violation, flag};
use crate::abi::codes::{completed, status};
use crate::abi::layout::WorkCompletion;
use crate::sync::gate::Guard;
use crate::verbs::raw::{UNINIT_COMPLETIONS, describe_status};

impl State {
    /// Returns how many completions there were.
    #[inline(always)]
    pub fn poll_queue_group(&mut self, id: Id, guard: &Guard) -> usize {
        let (Some(queue_group), mut buffer) = (self.queue_groups.get(id), UNINIT_COMPLETIONS)
        else {
            return 0;
        };
        match queue_group.poller.poll(&mut buffer, guard) {
            Ok([]) => 0,
            Ok(completions) => {
                completions.iter().for_each(|completion| self.on_completion(id, completion, guard));
                completions.len()
            }
            Err(error) => {
                self.end_queue_group(id, &error);
                0
            }
        }
    }

    #[inline(never)]
    pub fn on_completion(
        &mut self,
        queue_group_id: Id,
        completion: &WorkCompletion,
        guard: &Guard,
    ) {
        let queue_group = &mut self.queue_groups[queue_group_id];
        let link = queue_group.link_of(completion.queue_pair);
        let block = if completion.id & RECEIVE_BIT == 0 {
            None
        } else {
            queue_group.take_block(completion.id)
        };
        let mut is_block_kept = false;
        match (link, block) {
            (None, _) => {}
            (Some(id), _) if completion.status != status::SUCCESS => {
                self.on_failed_request(id, completion.status)
            }
            (Some(id), None) => self.complete_up_to(id, completion.id),
            (Some(id), Some(block)) => match self.on_frame(id, block, completion) {
                Ok(kept) => is_block_kept = kept,
                Err(violation) => self.on_violation(id, violation),
            },
        }
        if let Some(block) = block.filter(|_| !is_block_kept) {
            self.repost(queue_group_id, block, guard);
        }
    }

    pub fn repost(&mut self, queue_group: Id, block: Block, guard: &Guard) {
        if let Err(error) = self.queue_groups[queue_group].repost(block, &mut self.pool, guard) {
            self.end_queue_group(queue_group, &error);
        }
    }

    #[cold]
    fn on_failed_request(&mut self, id: Id, status: u32) {
        self.lose_link(
            id,
            describe_status(status),
            "Messages that were on their way may be lost; connect again",
        );
    }

    /// Returns whether the block now belongs to a message.
    #[inline(always)]
    fn on_frame(
        &mut self,
        id: Id,
        block: Block,
        completion: &WorkCompletion,
    ) -> Result<bool, Violation> {
        let link = &mut self.links[id];
        if link.saw_violation {
            return Ok(false);
        }
        if completion.opcode != completed::RECEIVE {
            return Err("a write with immediate data");
        }
        let payload = self.pool.address(Pool::frame_payload(block, 0)) as *const u8;
        // SAFETY: a frame's block has a header before its payload, and we hold it.
        let header = Header::parse(
            unsafe { read_once(payload.wrapping_sub(HEADER_SIZE)) },
            completion.length as usize,
        )?;
        if link.peer_is_closing && header.kind != Kind::Control {
            return Err("a message after it had closed");
        }
        let (granted_before, length) =
            (link.credits.granted(), completion.length as usize - HEADER_SIZE);
        link.credits.on_receive(&header)?;
        link.has_received_lately = true;
        self.queue_groups[link.queue_group].reserved -= granted_before - link.credits.granted();
        if header.kind != Kind::Eager || link.has_work_after(&header) {
            self.schedule(id);
        }
        match header.kind {
            Kind::Eager => self.on_message(
                id,
                header.tag,
                Body::Complete(Pool::frame_payload(block, length as u64)),
            ),
            Kind::Rts => {
                // SAFETY: we hold the block, and its payload is longer than an RTS.
                let rts = Rts::parse(unsafe { read_once(payload) }, self.settings.longest_message)?;
                self.on_message(id, header.tag, Body::Announced(rts));
            }
            Kind::Control => {
                for at in (0..length).step_by(4) {
                    // SAFETY: `Header::parse` limits a control frame to far less than the block.
                    let number = unsafe { read_once(payload.wrapping_add(at)) };
                    self.on_ack(id, u32::from_le_bytes(number))?;
                }
            }
        }
        if header.flags & flag::PING != 0 {
            self.links[id].pending_control.get_or_insert(0);
        }
        if header.flags & flag::CLOSING != 0 {
            self.on_peer_closing(id);
        }
        Ok(header.kind == Kind::Eager)
    }

    /// The peer has read the large message with this RTS number.
    fn on_ack(&mut self, id: Id, number: u32) -> Result<(), Violation> {
        let link = &mut self.links[id];
        let (part, token) = link
            .rendezvous_sends
            .try_remove(number as usize)
            .ok_or("the release of a message that was never offered")?;
        link.rendezvous_bytes -= part.length;
        self.pool.release(part.block);
        self.push_result(token, Ok(0));
        Ok(())
    }

    /// Requests complete in order, so one completion ends all before it.
    fn complete_up_to(&mut self, id: Id, sequence: u64) {
        let link = &mut self.links[id];
        link.completed = sequence.clamp(link.completed, link.posted);
        let is_waiting = !(link.outgoing.is_empty()
            && link.transfers.is_empty()
            && link.pending_acks.is_empty());
        if is_waiting
            || link.is_closing
            || link.pending_control.is_some()
            || link.credits.needs_update()
        {
            self.schedule(id);
        }
        loop {
            let link = &mut self.links[id];
            let is_due = link.in_flight.front().is_some_and(|request| request.sequence <= sequence);
            let Some(request) = is_due.then(|| link.in_flight.pop_front()).flatten() else { break };
            match request.on_complete {
                OnComplete::PushResult(token) => self.push_result(token, Ok(0)),
                OnComplete::FinishTransfer(token, result) => {
                    link.transfers_finished += 1;
                    self.endpoints[link.endpoint].transfers_finished = link.transfers_finished;
                    // SAFETY: an atomic's result lies in the block that the request holds.
                    let bytes = result.map(|address| unsafe { read_once(address as *const u8) });
                    let value = bytes.map_or(0, u64::from_ne_bytes);
                    self.push_result(token, Ok(value));
                }
                OnComplete::FinishFetch(message, number) => {
                    link.pending_acks.push_back(number);
                    self.schedule(id);
                    self.on_fetched(id, message);
                }
            }
            request.block.inspect(|block| self.pool.release(*block));
        }
    }
}

/// Copies bytes out of a buffer that a peer on this host could still be writing. The fence keeps
/// the compiler from reading them again after they have been checked.
///
/// # Safety
/// The bytes must be mapped.
#[inline(always)]
pub unsafe fn read_once<const N: usize>(address: *const u8) -> [u8; N] {
    // SAFETY: as our caller promises.
    let bytes = unsafe { address.cast::<[u8; N]>().read() };
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    bytes
}
