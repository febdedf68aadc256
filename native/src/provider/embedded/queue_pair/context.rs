//! A queue pair's attributes, and its half of the handshake with a peer.

use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::QueuePair;
use crate::abi::codes::attribute;
use crate::abi::records::{Attributes, Route};
use crate::error::Result;
use crate::provider::embedded::connect::protocol::QueuePairInfo;
use crate::provider::embedded::send::link::Link;
use crate::sync::barrier;

/// What a reset clears.
#[derive(Default)]
pub struct Context {
    /// The queue pair's number among the members of its receive completion queue. It is `None` once
    /// the queue pair is destroyed, which keeps completions from being made for it.
    pub member: Option<u32>,
    /// The receive ring's file, which is held until the peer has it.
    pub ring_file: Option<OwnedFd>,
    /// Whether a peer has been given the ring, and so may be writing to it.
    pub has_sent_info: bool,
    pub attributes: Attributes,
    pub route: Route,
}

impl Context {
    pub fn is_alive(&self) -> bool {
        self.member.is_some()
    }

    /// Passes `send` the information and the files that a peer needs to reach the queue pair.
    pub fn send_info(
        &mut self,
        queue_pair: &QueuePair,
        send: impl FnOnce(QueuePairInfo, &[BorrowedFd<'_>]),
    ) -> Result<()> {
        let (Some(ring_file), Some(member)) = (&self.ring_file, self.member) else {
            return Err(crate::handle::closed("connect", "queue pair"));
        };
        let QueuePair { domain, receive_queue, .. } = queue_pair;
        domain.connected.lock().insert(queue_pair.serial, queue_pair.me.clone());
        let (key_table, shared) = (&domain.device.key_table, receive_queue.shared_queue.as_ref());
        let info = QueuePairInfo {
            process: key_table.process,
            heavy_barriers: barrier::works_across_processes(),
            domain: domain.serial,
            shape: receive_queue.shape,
            doorbell: receive_queue.completion_queue.doorbell_index,
            member,
            serial: queue_pair.serial,
            number: queue_pair.number,
            is_reliable: queue_pair.is_reliable(),
            sequence: self.attributes.receive_sequence as u32,
            srq_ring: shared.map(|shared| (shared.serial, shared.srq_ring.shape)),
        };
        let channel = receive_queue.completion_queue.channel.as_fd();
        let mut files = vec![key_table.file.as_fd(), ring_file.as_fd(), channel];
        files.extend(shared.map(|shared| shared.file.as_fd()));
        send(info, &files);
        self.has_sent_info = true;
        Ok(())
    }

    /// Starts to send through a link, and closes the ring's file, which the peer has by now.
    pub fn attach(&mut self, queue_pair: &QueuePair, link: Link) {
        if self.is_alive() && self.has_sent_info {
            let remote = &link.remote;
            self.ring_file = None;
            self.attributes.peer_number = remote.info.number.into();
            self.route = self.route.to(Ipv6Addr::from_bits(remote.info.process));
            queue_pair.peer.set(remote.socket.clone(), remote.process.clone());
            queue_pair.update_dispatcher(|dispatcher| dispatcher.link = Some(link));
        }
    }

    /// The attributes as they would be after a change.
    pub fn attributes_after(&self, change: &Attributes) -> Attributes {
        let mut attributes = self.attributes;
        macro_rules! take {
            ($($bit:ident => $field:ident),*) => {$(
                if change.given as u32 & attribute::$bit != 0 {
                    attributes.$field = change.$field;
                }
            )*};
        }
        take! {
            PORT => port, PARTITION_KEY_INDEX => partition_key_index, QUEUE_KEY => queue_key,
            ACCESS => access, PATH_MTU => path_mtu, PEER_NUMBER => peer_number,
            RECEIVE_SEQUENCE => receive_sequence, SEND_SEQUENCE => send_sequence,
            SERVED_READS => served_reads, ISSUED_READS => issued_reads,
            RECEIVER_RETRY_TIMER => receiver_retry_timer, ACK_TIMEOUT => ack_timeout,
            RETRIES => retries, RECEIVER_RETRIES => receiver_retries
        }
        attributes
    }
}
