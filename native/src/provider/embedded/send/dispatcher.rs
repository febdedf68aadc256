//! Decides whether a request may go now, and passes it to the link, the datagram sender or the
//! domain.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::datagrams::DatagramSender;
use super::link::Link;
use super::request::{Extra, Request, Step, Stop, WaitReason};
use super::retry_policy::receiver_retry_delay;
use crate::abi::codes::{opcode, queue_pair_state, transport};
use crate::abi::layout::Segment;
use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::memory::payload::Payload;
use crate::provider::embedded::queue_pair::QueuePair;
use crate::sync::gate::Guard;

#[derive(Default)]
pub struct Dispatcher {
    /// The way to a connected queue pair's peer.
    pub link: Option<Link>,
    pub datagrams: DatagramSender,
    /// The queue pair's state, unless its ring says that it has failed.
    pub state: u32,
    /// The status that the next request is to fail with.
    pub injected_failure: Option<u32>,
    /// The first packet sequence number, if the queue pair was connected by hand.
    pub sequence: Option<u32>,
    /// An unreliable queue pair has stopped waiting for a link.
    pub has_given_up: bool,
    /// The program has asked for an event once the current request has ended.
    pub owes_drain_event: bool,
}

impl Dispatcher {
    /// Whether requests may take the fast path.
    pub fn allows_fast_path(&self) -> bool {
        self.state == queue_pair_state::READY_TO_SEND
            && self.injected_failure.is_none()
            && self.link.is_some()
            && self.sequence_matches()
    }

    /// A reliable peer drops every packet whose sequence number is not the one that it expects.
    fn sequence_matches(&self) -> bool {
        self.link.as_ref().zip(self.sequence).is_none_or(|(link, ours)| {
            !link.remote.info.is_reliable || link.remote.info.sequence == ours
        })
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
            .filter(|link| std::ptr::eq(&*link.remote.socket, socket))
            .or_else(|| self.datagrams.link_on(socket)?.as_mut())
    }

    pub fn receiver_retry_delay(&self) -> Duration {
        self.link.as_ref().map_or(Duration::ZERO, |link| {
            receiver_retry_delay(link.remote.ring.flags().receiver_retry_timer.load(Relaxed))
        })
    }

    /// Tries a request once. `local` gets the memory that its segments name.
    #[inline(always)]
    pub fn attempt<'a>(
        &mut self,
        queue_pair: &'a QueuePair,
        request: &Request,
        segments: impl Iterator<Item = Segment>,
        local: &mut Payload<'a>,
        guard: &'a Guard,
    ) -> Step {
        let is_held =
            self.state != queue_pair_state::READY_TO_SEND || self.injected_failure.is_some();
        if is_held && self.is_between_requests() {
            let failure =
                self.injected_failure.take_if(|_| self.state == queue_pair_state::READY_TO_SEND);
            return Err(failure.map_or(Stop::Wait(WaitReason::Reply), Stop::Fail));
        }
        request.resolve(&queue_pair.memory, segments, local, guard)?;
        let is_reachable = !queue_pair.ring().is_down() && self.sequence_matches();
        match (&request.extra, &mut self.link) {
            (Extra::Datagram { .. }, _) => self.datagrams.send(queue_pair, request, local, guard),
            (Extra::Bind(binding), _) => {
                queue_pair.domain.bind_window(queue_pair.serial, binding, guard)
            }
            _ if request.opcode == opcode::INVALIDATE => {
                queue_pair.domain.invalidate_window(request.immediate)
            }
            (_, Some(link)) if is_reachable => link.execute(request, local, guard),
            // The connection manager's handshake is not over, and it has a deadline of its own.
            (_, None) if self.sequence.is_none() => Err(Stop::Wait(WaitReason::Reply)),
            // An unreliable transport loses what it cannot deliver.
            (_, link)
                if queue_pair.transport == transport::UNRELIABLE
                    && (link.is_some() || self.has_given_up) =>
            {
                self.abandon();
                Ok(())
            }
            _ => Err(Stop::Wait(WaitReason::NoAck)),
        }
    }
}
