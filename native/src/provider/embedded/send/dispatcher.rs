//! Where a send queue's requests go, and one try at one of them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::datagrams::DatagramSender;
use super::link::Link;
use super::request::{Extra, Request, Step, Stop, WaitReason};
use super::retry_policy::receiver_retry_delay;
use crate::abi::codes::{access, opcode, queue_pair_state, status, transport};
use crate::abi::layout::Segment;
use crate::provider::embedded::MAX_MESSAGE_SIZE;
use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::memory::payload::Payload;
use crate::provider::embedded::queue_pair::QueuePair;
use crate::provider::is_atomic;
use crate::sync::gate::Guard;

#[derive(Default)]
pub struct Dispatcher {
    pub link: Option<Link>,
    pub datagrams: DatagramSender,
    /// The queue pair's state, unless its inbox says that it has failed.
    pub state: u32,
    /// The status that the next request is to fail with.
    pub injected_failure: Option<u32>,
    /// The first packet sequence number, if the queue pair was connected by hand.
    pub sequence: Option<u32>,
    /// An unreliable queue pair has stopped waiting for a link.
    pub has_given_up: bool,
    pub owes_drain_event: bool,
}

impl Dispatcher {
    /// Whether requests may take the short way.
    pub fn is_clear(&self) -> bool {
        self.state == queue_pair_state::READY_TO_SEND
            && self.injected_failure.is_none()
            && self.link.is_some()
            && self.is_in_step()
    }

    /// A reliable peer takes no packet but the one that it expects.
    fn is_in_step(&self) -> bool {
        self.link
            .as_ref()
            .zip(self.sequence)
            .is_none_or(|(link, ours)| !link.info.is_reliable || link.info.sequence == ours)
    }

    pub fn is_between_requests(&self) -> bool {
        self.link.as_ref().is_none_or(Link::is_between_requests)
            && self.datagrams.is_between_requests()
    }

    pub fn abandon(&mut self) {
        self.link.iter_mut().for_each(Link::abandon);
        self.datagrams.abandon();
    }

    pub fn link_on(&mut self, socket: &ControlSocket) -> Option<&mut Link> {
        self.link
            .as_mut()
            .filter(|link| std::ptr::eq(&*link.socket, socket))
            .or_else(|| self.datagrams.link_on(socket)?.as_mut())
    }

    pub fn receiver_retry_delay(&self) -> Duration {
        self.link.as_ref().map_or(Duration::ZERO, |link| {
            receiver_retry_delay(link.ring.flags().receiver_retry_timer.load(Relaxed))
        })
    }
}

impl QueuePair {
    #[inline(always)]
    pub fn attempt<'a>(
        &'a self,
        dispatcher: &mut Dispatcher,
        request: &Request,
        segments: impl Iterator<Item = Segment>,
        local: &mut Payload<'a>,
        guard: &'a Guard,
    ) -> Step {
        let is_held = dispatcher.state != queue_pair_state::READY_TO_SEND
            || dispatcher.injected_failure.is_some();
        if is_held && dispatcher.is_between_requests() {
            let injected_failure = dispatcher
                .injected_failure
                .take_if(|_| dispatcher.state == queue_pair_state::READY_TO_SEND);
            return Err(injected_failure.map_or(Stop::Wait(WaitReason::Reply), Stop::Fail));
        }
        self.resolve(request, segments, local, guard)?;
        let is_reachable = !self.ring.is_down() && dispatcher.is_in_step();
        match (&request.extra, &mut dispatcher.link) {
            (Extra::Datagram { .. }, _) => dispatcher.datagrams.send(self, request, local, guard),
            (Extra::Bind(binding), _) => self.bind(binding, guard),
            _ if request.opcode == opcode::INVALIDATE => self.invalidate(request.immediate),
            (_, Some(link)) if is_reachable => link.perform(request, local, guard),
            // The connection manager's handshake is not over, and it has a deadline of its own.
            (_, None) if dispatcher.sequence.is_none() => Err(Stop::Wait(WaitReason::Reply)),
            (_, link)
                if self.transport == transport::UNRELIABLE
                    && (link.is_some() || dispatcher.has_given_up) =>
            {
                dispatcher.abandon();
                Ok(())
            }
            _ => Err(Stop::Wait(WaitReason::NoAck)),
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
