//! Connects two queue pairs with no connection manager.
//!
//! The one with the lower GID and number sends `Pair`. The other answers with `Accept` once its own
//! program has named that peer. As on hardware, a peer that goes away changes no state here:
//! requests to it just go unanswered.

use std::sync::Arc;

use super::QueuePair;
use super::context::Context;
use super::socket_reader::SocketReader;
use crate::abi::records::Route;
use crate::error::Result;
use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::connect::directory;
use crate::provider::embedded::connect::protocol::ControlMessage;
use crate::provider::embedded::send::link::Link;
use crate::provider::embedded::send::remote_queue::RemoteQueue;
use crate::sync::gate;

#[derive(Default)]
pub struct Pairing {
    /// The sockets to the peer. There are two only when a queue pair is connected to itself.
    readers: Vec<Arc<SocketReader>>,
    /// `Pair` requests from peers that our program has not named. They outlast a reset, as packets
    /// in flight would.
    requests: Vec<(Link, Arc<SocketReader>)>,
    awaits_request: bool,
}

impl Pairing {
    /// Checks that the peer's process is there. Returns the socket if we are to send the request.
    pub fn reach_peer(
        queue_pair: &QueuePair,
        route: &Route,
        number: u32,
    ) -> Result<Option<ControlSocket>> {
        let socket = directory::connect_to(route.gid())?;
        let ours = (queue_pair.domain.device.gid(), queue_pair.number);
        Ok((ours <= (route.gid(), number)).then_some(socket))
    }

    /// Begins the handshake with the peer that `context` names, with what `reach_peer` returned.
    pub fn start(
        &mut self,
        queue_pair: &QueuePair,
        context: &mut Context,
        socket: Option<ControlSocket>,
    ) -> Result<()> {
        let to = context.attributes.peer_number as u32;
        self.awaits_request = socket.is_none() || is_own_peer(queue_pair, context);
        if let Some(socket) = socket {
            let reader = SocketReader::new(Arc::new(socket), queue_pair.me.clone())?;
            context.send_info(queue_pair, |info, files| {
                reader.socket.send(ControlMessage::Pair { info, to }, files);
            })?;
            self.readers.push(reader);
        }
        self.accept_request(queue_pair, context)
    }

    /// Handles a peer's `Pair`.
    pub fn on_request(
        &mut self,
        queue_pair: &QueuePair,
        context: &mut Context,
        link: Link,
    ) -> Result<()> {
        let reader = SocketReader::new(link.remote.socket.clone(), queue_pair.me.clone())?;
        self.requests.push((link, reader));
        self.accept_request(queue_pair, context)
    }

    /// Accepts the latest request of the peer that `context` names, if it has sent one.
    fn accept_request(&mut self, queue_pair: &QueuePair, context: &mut Context) -> Result<()> {
        let wanted = (
            context.route.gid().to_bits(),
            context.attributes.peer_number as u32,
            queue_pair.is_reliable(),
        );
        let is_wanted = |(link, _): &(Link, _)| {
            let RemoteQueue { info, ring, .. } = &link.remote;
            (info.process, info.number, info.is_reliable) == wanted && !ring.has_failed()
        };
        let found = self
            .requests
            .iter()
            .rposition(is_wanted)
            .filter(|_| self.awaits_request && queue_pair.is_receiving());
        let Some((link, reader)) = found.map(|at| self.requests.remove(at)) else {
            return Ok(());
        };
        context.send_info(queue_pair, |info, files| {
            reader.socket.send(ControlMessage::Accept { info, private_data: &[] }, files);
        })?;
        self.readers.push(reader);
        self.awaits_request = false;
        // A queue pair that is connected to itself gets its link from that `Accept`.
        if !is_own_peer(queue_pair, context) {
            context.attach(queue_pair, link);
        }
        Ok(())
    }

    /// Handles the peer's `Accept`.
    pub fn on_accept(&self, queue_pair: &QueuePair, context: &mut Context, link: Link) {
        if context.ring_file.is_some() && self.is_on(&link.remote.socket) {
            context.attach(queue_pair, link);
        }
    }

    /// Handles the end of a socket, whose peer has hung up or died.
    pub fn on_hang_up(&mut self, queue_pair: &QueuePair, socket: &ControlSocket) {
        self.requests.retain(|(_, reader)| !reader.is_on(socket));
        if self.is_on(socket) {
            queue_pair.update_dispatcher(|dispatcher| {
                (dispatcher.link, dispatcher.has_given_up) = (None, true)
            });
            queue_pair.recover_from_dead_peer();
            queue_pair.receive_queue.release_claims(&queue_pair.peer, &gate::enter());
            queue_pair.peer.clear(queue_pair.domain.device);
            self.readers.clear();
        }
    }

    /// Takes over the socket to a peer that was found in another way.
    pub fn add_reader(&mut self, reader: Arc<SocketReader>) {
        self.readers.push(reader);
    }

    /// Whether a socket leads to the peer.
    pub fn is_on(&self, socket: &ControlSocket) -> bool {
        self.readers.iter().any(|reader| reader.is_on(socket))
    }

    /// Hangs up on the peer.
    pub fn reset(&mut self) {
        self.readers.clear();
        self.awaits_request = false;
    }
}

fn is_own_peer(queue_pair: &QueuePair, context: &Context) -> bool {
    (context.route.gid(), context.attributes.peer_number)
        == (queue_pair.domain.device.gid(), queue_pair.number.into())
}
