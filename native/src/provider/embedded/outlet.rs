//! Where a send queue's requests go, and one try at one of them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::MAX_MESSAGE_SIZE;
use super::datagrams::Audiences;
use super::link::Link;
use super::patience::receiver_retry_delay;
use super::payload::Payload;
use super::queue_pair::QueuePair;
use super::request::{Extra, Obstacle, Request, Step, Stop};
use super::wire::Wire;
use crate::abi::codes::{access, opcode, queue_pair_state, status, transport};
use crate::abi::layout::Segment;
use crate::provider::is_atomic;
use crate::sync::gate::Guard;

#[derive(Default)]
pub struct Outlet {
    pub link: Option<Link>,
    pub audiences: Audiences,
    /// The queue pair's state, unless its inbox says that it has failed.
    pub state: u32,
    /// The status that the next request is to fail with.
    pub doom: Option<u32>,
    /// The first packet sequence number, if the queue pair was connected by hand.
    pub sequence: Option<u32>,
    /// An unreliable queue pair has stopped waiting for a link.
    pub has_given_up: bool,
    pub owes_drain_event: bool,
}

impl Outlet {
    /// Whether requests may take the short way.
    pub fn is_clear(&self) -> bool {
        self.state == queue_pair_state::READY_TO_SEND
            && self.doom.is_none()
            && self.link.is_some()
            && self.is_in_step()
    }

    /// A reliable peer takes no packet but the one that it expects.
    fn is_in_step(&self) -> bool {
        self.link
            .as_ref()
            .zip(self.sequence)
            .is_none_or(|(link, ours)| !link.card.is_reliable || link.card.sequence == ours)
    }

    pub fn is_between_requests(&self) -> bool {
        self.link.as_ref().is_none_or(Link::is_between_requests)
            && self.audiences.is_between_requests()
    }

    pub fn abandon(&mut self) {
        self.link.iter_mut().for_each(Link::abandon);
        self.audiences.abandon();
    }

    pub fn link_on(&mut self, wire: &Wire) -> Option<&mut Link> {
        self.link
            .as_mut()
            .filter(|link| std::ptr::eq(&*link.wire, wire))
            .or_else(|| self.audiences.link_on(wire)?.as_mut())
    }

    pub fn receiver_retry_delay(&self) -> Duration {
        self.link.as_ref().map_or(Duration::ZERO, |link| {
            receiver_retry_delay(link.inbox.flags().receiver_retry_timer.load(Relaxed))
        })
    }
}

impl QueuePair {
    #[inline(always)]
    pub fn attempt<'a>(
        &'a self,
        outlet: &mut Outlet,
        request: &Request,
        segments: impl Iterator<Item = Segment>,
        local: &mut Payload<'a>,
        guard: &'a Guard,
    ) -> Step {
        let is_held = outlet.state != queue_pair_state::READY_TO_SEND || outlet.doom.is_some();
        if is_held && outlet.is_between_requests() {
            let doom = outlet.doom.take_if(|_| outlet.state == queue_pair_state::READY_TO_SEND);
            return Err(doom.map_or(Stop::Wait(Obstacle::Answer), Stop::Fail));
        }
        self.resolve(request, segments, local, guard)?;
        let is_reachable = !self.inbox.is_silent() && outlet.is_in_step();
        match (&request.extra, &mut outlet.link) {
            (Extra::Datagram { .. }, _) => outlet.audiences.send(self, request, local, guard),
            (Extra::Bind(binding), _) => self.bind(binding, guard),
            _ if request.opcode == opcode::INVALIDATE => self.invalidate(request.immediate),
            (_, Some(link)) if is_reachable => link.perform(request, local, guard),
            // The connection manager's handshake is not over, and it has a deadline of its own.
            (_, None) if outlet.sequence.is_none() => Err(Stop::Wait(Obstacle::Answer)),
            (_, link)
                if self.transport == transport::UNRELIABLE
                    && (link.is_some() || outlet.has_given_up) =>
            {
                outlet.abandon();
                Ok(())
            }
            _ => Err(Stop::Wait(Obstacle::Silence)),
        }
    }

    #[inline(always)]
    pub fn resolve<'a>(
        &'a self,
        request: &Request,
        mut segments: impl Iterator<Item = Segment>,
        local: &mut Payload<'a>,
        guard: &'a Guard,
    ) -> Step {
        let rights = if request.opcode == opcode::READ || is_atomic(request.opcode) {
            access::LOCAL_WRITE
        } else {
            0
        };
        if !segments.all(|segment| self.memory.add_to(local, segment, rights, guard)) {
            return Err(Stop::Fail(status::LOCAL_PROTECTION));
        }
        if local.length() > MAX_MESSAGE_SIZE {
            Err(Stop::Fail(status::LOCAL_LENGTH))
        } else {
            Ok(())
        }
    }
}
