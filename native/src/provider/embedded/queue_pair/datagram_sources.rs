//! The senders from which a datagram queue pair receives.
//!
//! A receive ring has only one writer. So a datagram queue pair makes a hidden child queue pair for
//! each sender. The child has that sender's ring, and takes its receives from the parent's SRQ
//! ring.

use std::net::Ipv6Addr;
use std::sync::{Arc, Weak};

use super::QueuePair;
use super::lifecycle::Lifecycle;
use super::responder::Responder;
use super::socket_reader::SocketReader;
use crate::abi::codes::{completion_flag, status, transport};
use crate::abi::layout::WorkCompletion;
use crate::abi::records::Attributes;
use crate::error::Result;
use crate::provider::Sizes;
use crate::provider::embedded::connect::control_socket::{ControlSocket, Received};
use crate::provider::embedded::connect::multicast;
use crate::provider::embedded::connect::multicast::Role;
use crate::provider::embedded::connect::protocol::ControlMessage;
use crate::provider::embedded::connect::unix_acceptor::UnixAcceptor;
use crate::provider::embedded::memory::peer_process::PeerProcess;

#[derive(Default)]
pub struct DatagramSources {
    children: Vec<Arc<QueuePair>>,
    /// The multicast groups that the queue pair has joined, and where their senders reach it.
    groups: Vec<(Ipv6Addr, UnixAcceptor)>,
}

/// What a child knows of the datagram queue pair for which it receives.
pub struct Parent {
    pub queue_pair: Weak<QueuePair>,
    pub number: u32,
    /// The number of the queue pair that sends to this child.
    pub sender: u32,
    /// The multicast group that it sends to, if any.
    pub group: Option<Ipv6Addr>,
}

impl Parent {
    /// Makes a child's completion look like the parent's own.
    #[inline(always)]
    pub fn relabel(&self, completion: &mut WorkCompletion) {
        (completion.queue_pair, completion.source_queue_pair) = (self.number, self.sender);
        completion.flags |= completion_flag::ROUTING_HEADER;
        if completion.status != status::SUCCESS {
            self.fail();
        }
    }

    #[cold]
    pub fn fail(&self) {
        self.queue_pair.upgrade().inspect(|parent| parent.fail_soon());
    }
}

impl DatagramSources {
    pub fn children(&self) -> impl Iterator<Item = &QueuePair> {
        self.children.iter().map(|child| &**child)
    }

    /// Makes a child for a new sender, and answers the sender with the child's ring.
    pub fn add(
        &mut self,
        queue_pair: &QueuePair,
        attributes: Attributes,
        socket: &Arc<ControlSocket>,
        process: Arc<PeerProcess>,
        parent: Parent,
    ) -> Result<()> {
        let child = QueuePair::new(
            queue_pair.domain.clone(),
            transport::UNRELIABLE,
            [(); 2].map(|()| queue_pair.receive_queue.completion_queue.clone()),
            queue_pair.receive_queue.shared_queue.clone(),
            Sizes::default(),
            0,
            Some(parent),
        )?;
        let accept = |lifecycle: &mut Lifecycle| {
            lifecycle.context.attributes = attributes;
            lifecycle.publish_attributes(&child);
            child.peer.set(socket.clone(), process);
            lifecycle.pairing.add_reader(SocketReader::new(socket.clone(), child.me.clone())?);
            lifecycle.context.send_info(&child, |info, files| {
                socket.send(ControlMessage::Accept { info, private_data: &[] }, files);
            })?;
            lifecycle.context.ring_file = None;
            Ok(())
        };
        let accepted: Result<()> = accept(&mut child.lifecycle.lock());
        accepted.inspect_err(|_| close(&child, false))?;
        self.children.push(child);
        Ok(())
    }

    /// Closes a child whose sender has hung up or died.
    pub fn on_hang_up(&mut self, child: &QueuePair) {
        child.recover_from_dead_peer();
        close(child, false);
        self.children.retain(|other| other.serial != child.serial);
    }

    pub fn close_all(&mut self, waits_for_senders: bool) {
        self.children.drain(..).for_each(|child| close(&child, waits_for_senders));
    }

    /// Lets a group's senders reach a queue pair, for as long as the result lives.
    pub fn listen_for_group(queue_pair: Weak<QueuePair>, group: Ipv6Addr) -> Result<UnixAcceptor> {
        multicast::listen(group, Role::Member, move |socket, received| {
            let (Received::Message(message, files), Some(member)) =
                (received, queue_pair.upgrade())
            else {
                return;
            };
            if matches!(message, ControlMessage::OpenDatagramLink { .. }) {
                Responder::new(&member, socket).on_request(message, files, Some(group));
            }
        })
    }

    pub fn join(&mut self, group: Ipv6Addr, acceptor: UnixAcceptor) {
        self.groups.push((group, acceptor));
    }

    pub fn leave(&mut self, group: Ipv6Addr) {
        self.groups.retain(|(other, _)| *other != group);
        self.children.retain(|child| {
            let parent = child.receive_queue.parent.as_ref();
            let is_in_group = parent.is_some_and(|parent| parent.group == Some(group));
            if is_in_group {
                close(child, true);
            }
            !is_in_group
        });
    }
}

/// Ends a child. The datagrams that it received stay in the completion queue.
fn close(child: &QueuePair, waits_for_sender: bool) {
    child.while_alive(|lifecycle| {
        lifecycle.detach(child, waits_for_sender);
        child.domain.device.directory.remove(child.number);
    });
}
