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

use super::doorway::Doorway;
use super::groups::{self, Role};
use super::life::Life;
use super::link::Link;
use super::peer::Peer;
use super::queue_pair::QueuePair;
use super::switchboard;
use super::wire::{Arrival, Note, ROOM, Wire};
use crate::abi::codes::{completion_flag, status, transport};
use crate::abi::layout::WorkCompletion;
use crate::abi::records::Route;
use crate::error::Result;
use crate::provider::Sizes;
use crate::reactor::{self, Task, Watch};
use crate::sync::gate;

/// A wire whose notes go to a queue pair. Dropping it hangs up.
pub struct Tie {
    wire: Arc<Wire>,
    owner: Weak<QueuePair>,
    watch: Mutex<Option<Watch>>,
}

#[derive(Default)]
pub struct Peers {
    /// Two only when a queue pair is connected to itself.
    ties: Vec<Arc<Tie>>,
    /// Callers that we have not been told of. They outlast a reset, as packets in flight would.
    callers: Vec<(Link, Arc<Tie>)>,
    awaits_call: bool,
    pub children: Vec<Arc<QueuePair>>,
    seats: Vec<(Ipv6Addr, Doorway)>,
}

impl Peers {
    pub fn is_tied_by(&self, wire: &Wire) -> bool {
        self.ties.iter().any(|tie| tie.is_on(wire))
    }

    pub fn part(&mut self) {
        self.ties.clear();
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

impl Tie {
    pub fn new(wire: Arc<Wire>, owner: Weak<QueuePair>) -> Result<Arc<Self>> {
        let tie = Arc::new(Self { wire, owner, watch: Mutex::default() });
        let mut watch = tie.watch.lock();
        *watch = Some(reactor::get()?.watch(tie.wire.clone(), Arc::<Self>::downgrade(&tie))?);
        drop(watch);
        Ok(tie)
    }

    pub fn is_on(&self, wire: &Wire) -> bool {
        std::ptr::eq(&*self.wire, wire)
    }
}

impl Task for Tie {
    fn run(self: Arc<Self>) {
        let (mut room, owner) = (ROOM, self.owner.upgrade());
        let is_sound = match (self.wire.receive(&mut room), &owner) {
            (Arrival::Nothing, _) => true,
            (Arrival::Note(Note::Service(service), files), Some(owner)) => {
                owner.serve(service, &files, &self.wire);
                true
            }
            (Arrival::Note(Note::Accept { card, .. }, files), Some(owner)) => {
                Link::new(self.wire.clone(), card, files).map(|link| owner.take_link(link)).is_ok()
            }
            _ => false,
        };
        if !is_sound {
            self.watch.lock().take();
            owner.inspect(|owner| owner.lose(&self.wire));
        }
    }
}

impl Drop for Tie {
    fn drop(&mut self) {
        self.wire.hang_up();
    }
}

impl QueuePair {
    /// Checks that the peer's process is there, and returns the wire if it is our turn to call.
    pub fn dial_peer(&self, route: &Route, number: u32) -> Result<Option<Wire>> {
        let wire = switchboard::dial(route.gid())?;
        Ok(((self.domain.device.gid(), self.number) <= (route.gid(), number)).then_some(wire))
    }

    pub fn pair(&self, life: &mut Life, call: Option<Wire>) -> Result<()> {
        let to = life.settings.peer_number as u32;
        life.peers.awaits_call = call.is_none() || self.is_own_peer(life);
        if let Some(wire) = call {
            let tie = Tie::new(Arc::new(wire), self.me.clone())?;
            self.introduce(life, |card, files| _ = tie.wire.send(Note::Pair { card, to }, files))?;
            life.peers.ties.push(tie);
        }
        self.answer_caller(life)
    }

    fn is_own_peer(&self, life: &Life) -> bool {
        (life.route.gid(), life.settings.peer_number)
            == (self.domain.device.gid(), self.number.into())
    }

    fn answer_caller(&self, life: &mut Life) -> Result<()> {
        let wanted =
            (life.route.gid().to_bits(), life.settings.peer_number as u32, self.is_reliable());
        let is_wanted = |(link, _): &(Link, _)| {
            (link.card.process, link.card.number, link.card.is_reliable) == wanted
                && !link.inbox.has_failed()
        };
        let found = life
            .peers
            .callers
            .iter()
            .rposition(is_wanted)
            .filter(|_| life.peers.awaits_call && self.is_receiving());
        let Some((link, tie)) = found.map(|at| life.peers.callers.remove(at)) else {
            return Ok(());
        };
        self.introduce(life, |card, files| {
            _ = tie.wire.send(Note::Accept { card, private_data: &[] }, files)
        })?;
        life.peers.ties.push(tie);
        life.peers.awaits_call = false;
        if !self.is_own_peer(life) {
            self.attach(life, link);
        }
        Ok(())
    }

    /// Takes a call's first note. A call that cannot be taken is hung up.
    pub fn take_call(
        &self,
        wire: &Arc<Wire>,
        note: Note<'_>,
        files: Vec<OwnedFd>,
        group: Option<Ipv6Addr>,
    ) {
        self.while_alive(|life| match (note, files.first()) {
            (Note::Pair { card, .. }, _) if !self.is_datagram() => {
                life.peers.callers.push((
                    Link::new(wire.clone(), card, files)?,
                    Tie::new(wire.clone(), self.me.clone())?,
                ));
                self.answer_caller(life)
            }
            (Note::Call { process, from, .. }, Some(board))
                if self.is_datagram() && self.is_receiving() =>
            {
                let parent = Parent {
                    queue_pair: self.me.clone(),
                    number: self.number,
                    sender: from,
                    group,
                };
                self.add_child(life, wire, Peer::of(process, board)?, parent)
            }
            _ => Ok(()),
        });
    }

    fn add_child(
        &self,
        life: &mut Life,
        wire: &Arc<Wire>,
        peer: Arc<Peer>,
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
        let greet = |its_life: &mut Life| {
            its_life.settings = life.settings;
            child.show_settings(its_life);
            *child.remote.lock() = Some((wire.clone(), peer));
            its_life.peers.ties.push(Tie::new(wire.clone(), child.me.clone())?);
            child.introduce(its_life, |card, files| {
                _ = wire.send(Note::Accept { card, private_data: &[] }, files)
            })?;
            its_life.inbox_file = None;
            Ok(())
        };
        let greeted: Result<()> = greet(&mut child.life.lock());
        greeted.inspect_err(|_| child.retire(false))?;
        life.peers.children.push(child);
        Ok(())
    }

    /// Ends a child. The datagrams that it took stay in the completion queue.
    pub fn retire(&self, waits_for_visitor: bool) {
        self.while_alive(|life| {
            self.withdraw(life, waits_for_visitor);
            self.domain.device.switchboard.remove(self.number);
        });
    }

    fn take_link(&self, link: Link) {
        self.while_alive(|life| {
            if self.is_datagram() {
                self.adjust(&gate::enter(), |outlet| {
                    outlet.audiences.link_on(&link.wire.clone()).map(|place| *place = Some(link))
                });
            } else if life.inbox_file.is_some() && life.peers.is_tied_by(&link.wire) {
                self.attach(life, link);
            }
        });
    }

    /// The peer on a wire has hung up or died.
    fn lose(&self, wire: &Wire) {
        if let Some(parent) = self.parent.as_ref().and_then(|parent| parent.queue_pair.upgrade()) {
            parent.while_alive(|life| {
                self.mourn_peer();
                self.retire(false);
                life.peers.children.retain(|child| child.serial != self.serial);
            });
            return;
        }
        self.while_alive(|life| {
            life.peers.callers.retain(|(_, tie)| !tie.is_on(wire));
            if self.is_datagram() {
                self.adjust(&gate::enter(), |outlet| outlet.audiences.lose(wire));
            } else if life.peers.is_tied_by(wire) {
                self.adjust(&gate::enter(), |outlet| {
                    (outlet.link, outlet.has_given_up) = (None, true)
                });
                self.mourn_peer();
                self.settle_claims(&gate::enter());
                self.forget_peer();
                life.peers.ties.clear();
            }
        });
    }

    pub fn join(&self, group: Ipv6Addr) -> Result<()> {
        let me = self.me.clone();
        let seat = groups::take_seat(group, Role::Member, move |wire, arrival| {
            if let (Arrival::Note(note @ Note::Call { .. }, files), Some(me)) =
                (arrival, me.upgrade())
            {
                me.take_call(wire, note, files, Some(group));
            }
        })?;
        self.while_alive(|life| life.peers.seats.push((group, seat)));
        groups::announce_member(group);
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
