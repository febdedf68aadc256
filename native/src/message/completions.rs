//! Completions: frames that have arrived, and requests that have ended.

use super::link::Then;
use super::matching::Body;
use super::pool::{Block, Pool};
use super::queue_group::RECEIVE;
use super::state::State;
use super::table::Id;
use super::wire_format::{HEADER, Header, Kind, Offer, Violation, flag};
use crate::abi::codes::{completed, status};
use crate::abi::layout::WorkCompletion;
use crate::sync::gate::Guard;
use crate::verbs::raw::{NO_COMPLETIONS, cause_of};

impl State {
    /// Returns how many completions there were.
    #[inline(always)]
    pub fn poll_bay(&mut self, id: Id, guard: &Guard) -> usize {
        let (Some(bay), mut room) = (self.bays.get(id), NO_COMPLETIONS) else { return 0 };
        match bay.poller.poll(&mut room, guard) {
            Ok([]) => 0,
            Ok(completions) => {
                completions.iter().for_each(|completion| self.complete(id, completion, guard));
                completions.len()
            }
            Err(error) => {
                self.end_bay(id, &error);
                0
            }
        }
    }

    #[inline(never)]
    pub fn complete(&mut self, bay_id: Id, completion: &WorkCompletion, guard: &Guard) {
        let bay = &mut self.bays[bay_id];
        let link = bay.link_of(completion.queue_pair);
        let block = if completion.id & RECEIVE == 0 { None } else { bay.filled(completion.id) };
        let mut is_kept = false;
        match (link, block) {
            (None, _) => {}
            (Some(id), _) if completion.status != status::SUCCESS => {
                self.fail_request(id, completion.status)
            }
            (Some(id), None) => self.retire_up_to(id, completion.id),
            (Some(id), Some(block)) => match self.take_frame(id, block, completion) {
                Ok(kept) => is_kept = kept,
                Err(violation) => self.blame_peer(id, violation),
            },
        }
        if let Some(block) = block.filter(|_| !is_kept) {
            self.repost(bay_id, block, guard);
        }
    }

    pub fn repost(&mut self, bay: Id, block: Block, guard: &Guard) {
        if let Err(error) = self.bays[bay].repost(block, &mut self.pool, guard) {
            self.end_bay(bay, &error);
        }
    }

    #[cold]
    fn fail_request(&mut self, id: Id, failure: u32) {
        self.lose_link(
            id,
            cause_of(failure),
            "Messages that were on their way may be lost; connect again",
        );
    }

    /// Returns whether the block now belongs to a message.
    #[inline(always)]
    fn take_frame(
        &mut self,
        id: Id,
        block: Block,
        completion: &WorkCompletion,
    ) -> Result<bool, Violation> {
        let link = &mut self.links[id];
        if link.is_distrusted {
            return Ok(false);
        }
        if completion.opcode != completed::RECEIVE {
            return Err("a write with immediate data");
        }
        let payload = self.pool.address(Pool::frame(block, 0)) as *const u8;
        // SAFETY: a frame's block has a header before its payload, and we hold it.
        let header = Header::parse(
            unsafe { read(payload.wrapping_sub(HEADER)) },
            completion.length as usize,
        )?;
        if link.peer_is_closing && header.kind != Kind::Control {
            return Err("a message after it had closed");
        }
        let (before, length) = (link.credits.granted(), completion.length as usize - HEADER);
        link.credits.arrive(&header)?;
        link.has_been_heard = true;
        self.bays[link.bay].promised -= before - link.credits.granted();
        if header.kind != Kind::Small || link.has_work_after(&header) {
            self.schedule(id);
        }
        match header.kind {
            Kind::Small => {
                self.arrive(id, header.tag, Body::Here(Pool::frame(block, length as u64)))
            }
            Kind::Large => {
                // SAFETY: the payload has room for far more than an offer.
                let offer = Offer::parse(unsafe { read(payload) }, self.settings.longest_message)?;
                self.arrive(id, header.tag, Body::Offered(offer));
            }
            Kind::Control => {
                for at in (0..length).step_by(4) {
                    // SAFETY: a control frame is short.
                    let number = unsafe { read(payload.wrapping_add(at)) };
                    self.take_release(id, u32::from_le_bytes(number))?;
                }
            }
        }
        if header.flags & flag::PING != 0 {
            self.links[id].to_say.get_or_insert(0);
        }
        if header.flags & flag::CLOSING != 0 {
            self.hear_closing(id);
        }
        Ok(header.kind == Kind::Small)
    }

    fn take_release(&mut self, id: Id, number: u32) -> Result<(), Violation> {
        let link = &mut self.links[id];
        let (part, token) = link
            .offers
            .try_remove(number as usize)
            .ok_or("the release of a message that was never offered")?;
        link.offered_bytes -= part.length;
        self.pool.release(part.block);
        self.report(token, Ok(0));
        Ok(())
    }

    /// Requests complete in order, so one completion ends all before it.
    fn retire_up_to(&mut self, id: Id, sequence: u64) {
        let link = &mut self.links[id];
        link.completed = sequence.clamp(link.completed, link.posted);
        let is_waiting =
            !(link.outgoing.is_empty() && link.transfers.is_empty() && link.releases.is_empty());
        if is_waiting || link.is_closing || link.to_say.is_some() || link.credits.must_tell() {
            self.schedule(id);
        }
        loop {
            let link = &mut self.links[id];
            let is_due = link.flights.front().is_some_and(|flight| flight.sequence <= sequence);
            let Some(flight) = is_due.then(|| link.flights.pop_front()).flatten() else { break };
            match flight.then {
                Then::Tell(token) => self.report(token, Ok(0)),
                Then::Finish(token, result) => {
                    link.finished += 1;
                    self.mailboxes[link.mailbox].finished = link.finished;
                    // SAFETY: an atomic's result lies in the block that the flight holds.
                    let bytes = result.map(|address| unsafe { read(address as *const u8) });
                    let value = bytes.map_or(0, u64::from_ne_bytes);
                    self.report(token, Ok(value));
                }
                Then::Deliver(serial, number) => {
                    link.releases.push_back(number);
                    self.schedule(id);
                    self.deliver(id, serial);
                }
            }
            flight.block.inspect(|block| self.pool.release(*block));
        }
    }
}

/// Reads once what a peer on the embedded device could be changing.
///
/// # Safety
/// The bytes must be mapped.
#[inline(always)]
pub unsafe fn read<const N: usize>(at: *const u8) -> [u8; N] {
    // SAFETY: as our caller promises.
    let bytes = unsafe { at.cast::<[u8; N]>().read() };
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    bytes
}
