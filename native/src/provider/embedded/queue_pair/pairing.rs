//! Peers that come with no connection manager.
//!
//! Of two queue pairs that are connected by hand, the one with the lower address calls, and the
//! other answers once it has been told of the caller. A datagram queue pair answers anyone, and makes
//! a hidden child for each, which has that sender's inbox and shares the parent's shelf.
//!
//! As on hardware, a peer that goes away changes no state here. Requests to it just go unanswered.

use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::QueuePair;
use super::lifecycle::Lifecycle;
use crate::abi::codes::{completion_flag, status, transport};
use crate::abi::layout::WorkCompletion;
use crate::abi::records::Route;
use crate::error::Result;
use crate::provider::Sizes;
use crate::provider::embedded::connect::control_socket::{ControlSocket, EMPTY_BUFFER, Received};
use crate::provider::embedded::connect::multicast::Role;
use crate::provider::embedded::connect::protocol::ControlMessage;
use crate::provider::embedded::connect::unix_acceptor::UnixAcceptor;
use crate::provider::embedded::connect::{directory, multicast};
use crate::provider::embedded::memory::peer_process::PeerProcess;
use crate::provider::embedded::send::link::Link;
use crate::reactor::{self, Task, Watch};
use crate::sync::gate;

/// A wire whose notes go to a queue pair. Dropping it hangs up.
pub struct SocketReader {
    socket: Arc<ControlSocket>,
    owner: Weak<QueuePair>,
    watch: Mutex<Option<Watch>>,
}

#[derive(Default)]
pub struct Peers {
    /// Two only when a queue pair is connected to itself.
    readers: Vec<Arc<SocketReader>>,
    /// Callers that we have not been told of. They outlast a reset, as packets in flight would.
    callers: Vec<(Link, Arc<SocketReader>)>,
    awaits_call: bool,
    pub children: Vec<Arc<QueuePair>>,
    seats: Vec<(Ipv6Addr, UnixAcceptor)>,
}

impl Peers {
    pub fn is_tied_by(&self, socket: &ControlSocket) -> bool {
        self.readers.iter().any(|reader| reader.is_on(socket))
    }

    pub fn part(&mut self) {
        self.readers.clear();
        self.awaits_call = false;
    }
}

pub struct Parent {
    queue_pair: Weak<QueuePair>,
    number: u32,
    sender: u32,
    group: Option<Ipv6Addr>,
}

impl Parent {
    #[inline(always)]
    pub fn adopt(&self, completion: &mut WorkCompletion) {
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

impl SocketReader {
    pub fn new(socket: Arc<ControlSocket>, owner: Weak<QueuePair>) -> Result<Arc<Self>> {
        let reader = Arc::new(Self { socket, owner, watch: Mutex::default() });
        let mut watch = reader.watch.lock();
        *watch =
            Some(reactor::get()?.watch(reader.socket.clone(), Arc::<Self>::downgrade(&reader))?);
        drop(watch);
        Ok(reader)
    }

    pub fn is_on(&self, socket: &ControlSocket) -> bool {
        std::ptr::eq(&*self.socket, socket)
    }
}

impl Task for SocketReader {
    fn run(self: Arc<Self>) {
        let (mut buffer, owner) = (EMPTY_BUFFER, self.owner.upgrade());
        let is_sound = match (self.socket.receive(&mut buffer), &owner) {
            (Received::Nothing, _) => true,
            (Received::Message(ControlMessage::Service(service), files), Some(owner)) => {
                owner.serve(service, &files, &self.socket);
                true
            }
            (Received::Message(ControlMessage::Accept { info, .. }, files), Some(owner)) => {
                Link::new(self.socket.clone(), info, files)
                    .map(|link| owner.take_link(link))
                    .is_ok()
            }
            _ => false,
        };
        if !is_sound {
            self.watch.lock().take();
            owner.inspect(|owner| owner.lose(&self.socket));
        }
    }
}

impl Drop for SocketReader {
    fn drop(&mut self) {
        self.socket.hang_up();
    }
}

impl QueuePair {
    /// Checks that the peer's process is there, and returns the wire if it is our turn to call.
    pub fn dial_peer(&self, route: &Route, number: u32) -> Result<Option<ControlSocket>> {
        let socket = directory::connect_to(route.gid())?;
        Ok(((self.domain.device.gid(), self.number) <= (route.gid(), number)).then_some(socket))
    }

    pub fn pair(&self, life: &mut Lifecycle, call: Option<ControlSocket>) -> Result<()> {
        let to = life.settings.peer_number as u32;
        life.peers.awaits_call = call.is_none() || self.is_own_peer(life);
        if let Some(socket) = call {
            let reader = SocketReader::new(Arc::new(socket), self.me.clone())?;
            self.introduce(life, |info, files| {
                _ = reader.socket.send(ControlMessage::Pair { info, to }, files)
            })?;
            life.peers.readers.push(reader);
        }
        self.answer_caller(life)
    }

    fn is_own_peer(&self, life: &Lifecycle) -> bool {
        (life.route.gid(), life.settings.peer_number)
            == (self.domain.device.gid(), self.number.into())
    }

    fn answer_caller(&self, life: &mut Lifecycle) -> Result<()> {
        let wanted =
            (life.route.gid().to_bits(), life.settings.peer_number as u32, self.is_reliable());
        let is_wanted = |(link, _): &(Link, _)| {
            (link.info.process, link.info.number, link.info.is_reliable) == wanted
                && !link.ring.has_failed()
        };
        let found = life
            .peers
            .callers
            .iter()
            .rposition(is_wanted)
            .filter(|_| life.peers.awaits_call && self.is_receiving());
        let Some((link, reader)) = found.map(|at| life.peers.callers.remove(at)) else {
            return Ok(());
        };
        self.introduce(life, |info, files| {
            _ = reader.socket.send(ControlMessage::Accept { info, private_data: &[] }, files)
        })?;
        life.peers.readers.push(reader);
        life.peers.awaits_call = false;
        if !self.is_own_peer(life) {
            self.attach(life, link);
        }
        Ok(())
    }

    /// Takes a call's first note. A call that cannot be taken is hung up.
    pub fn take_call(
        &self,
        socket: &Arc<ControlSocket>,
        message: ControlMessage<'_>,
        files: Vec<OwnedFd>,
        group: Option<Ipv6Addr>,
    ) {
        self.while_alive(|life| match (message, files.first()) {
            (ControlMessage::Pair { info, .. }, _) if !self.is_datagram() => {
                life.peers.callers.push((
                    Link::new(socket.clone(), info, files)?,
                    SocketReader::new(socket.clone(), self.me.clone())?,
                ));
                self.answer_caller(life)
            }
            (ControlMessage::OpenDatagramLink { process, from, .. }, Some(key_table))
                if self.is_datagram() && self.is_receiving() =>
            {
                let parent = Parent {
                    queue_pair: self.me.clone(),
                    number: self.number,
                    sender: from,
                    group,
                };
                self.add_child(life, socket, PeerProcess::of(process, key_table)?, parent)
            }
            _ => Ok(()),
        });
    }

    fn add_child(
        &self,
        life: &mut Lifecycle,
        socket: &Arc<ControlSocket>,
        peer: Arc<PeerProcess>,
        parent: Parent,
    ) -> Result<()> {
        let (queues, sizes) = ([(); 2].map(|()| self.receive_queue.clone()), Sizes::default());
        let child = Self::new(
            self.domain.clone(),
            transport::UNRELIABLE,
            queues,
            self.shared_queue.clone(),
            sizes,
            0,
            Some(parent),
        )?;
        let handler = |its_life: &mut Lifecycle| {
            its_life.settings = life.settings;
            child.show_settings(its_life);
            *child.remote.lock() = Some((socket.clone(), peer));
            its_life.peers.readers.push(SocketReader::new(socket.clone(), child.me.clone())?);
            child.introduce(its_life, |info, files| {
                _ = socket.send(ControlMessage::Accept { info, private_data: &[] }, files)
            })?;
            its_life.ring_file = None;
            Ok(())
        };
        let greeted: Result<()> = handler(&mut child.life.lock());
        greeted.inspect_err(|_| child.retire(false))?;
        life.peers.children.push(child);
        Ok(())
    }

    /// Ends a child. The datagrams that it took stay in the completion queue.
    pub fn retire(&self, waits_for_visitor: bool) {
        self.while_alive(|life| {
            self.withdraw(life, waits_for_visitor);
            self.domain.device.directory.remove(self.number);
        });
    }

    fn take_link(&self, link: Link) {
        self.while_alive(|life| {
            if self.is_datagram() {
                self.adjust(&gate::enter(), |dispatcher| {
                    dispatcher
                        .datagrams
                        .link_on(&link.socket.clone())
                        .map(|place| *place = Some(link))
                });
            } else if life.ring_file.is_some() && life.peers.is_tied_by(&link.socket) {
                self.attach(life, link);
            }
        });
    }

    /// The peer on a wire has hung up or died.
    fn lose(&self, socket: &ControlSocket) {
        if let Some(parent) = self.parent.as_ref().and_then(|parent| parent.queue_pair.upgrade()) {
            parent.while_alive(|life| {
                self.mourn_peer();
                self.retire(false);
                life.peers.children.retain(|child| child.serial != self.serial);
            });
            return;
        }
        self.while_alive(|life| {
            life.peers.callers.retain(|(_, reader)| !reader.is_on(socket));
            if self.is_datagram() {
                self.adjust(&gate::enter(), |dispatcher| dispatcher.datagrams.lose(socket));
            } else if life.peers.is_tied_by(socket) {
                self.adjust(&gate::enter(), |dispatcher| {
                    (dispatcher.link, dispatcher.has_given_up) = (None, true)
                });
                self.mourn_peer();
                self.settle_claims(&gate::enter());
                self.forget_peer();
                life.peers.readers.clear();
            }
        });
    }

    pub fn join(&self, group: Ipv6Addr) -> Result<()> {
        let me = self.me.clone();
        let seat = multicast::listen(group, Role::Member, move |socket, received| {
            if let (
                Received::Message(message @ ControlMessage::OpenDatagramLink { .. }, files),
                Some(me),
            ) = (received, me.upgrade())
            {
                me.take_call(socket, message, files, Some(group));
            }
        })?;
        self.while_alive(|life| life.peers.seats.push((group, seat)));
        multicast::announce_member(group);
        Ok(())
    }

    pub fn leave(&self, group: Ipv6Addr) -> Result<()> {
        self.while_alive(|life| {
            life.peers.seats.retain(|(other, _)| *other != group);
            life.peers.children.retain(|child| {
                let hears_group =
                    child.parent.as_ref().is_some_and(|parent| parent.group == Some(group));
                hears_group.then(|| child.retire(true)).is_none()
            });
        });
        Ok(())
    }
}
