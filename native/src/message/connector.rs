//! The connections, queue pairs and queues behind links and bays. Making and destroying them is slow,
//! so it happens outside the state's lock.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll;

use super::group::Group;
use super::link::SEND_DEPTH;
use super::pool::Claim;
use super::queue_group::{self, Bay, FIRST_RECEIVES};
use super::state::State;
use super::table::Id;
use super::wire_format::{Hello, Stranger, VERSION, refusal};
use crate::abi::codes::{connection_state, failure, transport};
use crate::abi::records::{ConnectionEventInfo, QueueInitAttributes};
use crate::cm::{Choice, Connection, Listener, Sink};
use crate::error::{Attempt, Bytes, Error, Result, fail};
use crate::handle::Resource;
use crate::owned::Owned;
use crate::provider::connection::Parameters;
use crate::sync::gate::Guard;
use crate::verbs::raw::{Poller, Poster, RETRIES};
use crate::verbs::{Channel, CompletionQueue, Device, Domain, QueuePair, SharedReceiveQueue};

#[derive(Default)]
pub struct Wiring {
    pub wires: HashMap<Id, Wire>,
    pub listeners: HashMap<Id, Arc<Listener>>,
    queues: HashMap<Id, Queues>,
    pub next_tick: Option<Instant>,
    pub polls_seen: u32,
}

pub struct Wire {
    connection: Arc<Connection>,
    queue_pair: Option<Owned<QueuePair>>,
    is_incoming: bool,
}

struct Queues {
    completions: Owned<CompletionQueue>,
    receives: Owned<SharedReceiveQueue>,
    channel: Channel,
    lane: usize,
}

impl Wire {
    pub fn new(connection: Arc<Connection>, is_incoming: bool) -> Self {
        Self { connection, queue_pair: None, is_incoming }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.connection.close();
    }
}

impl Wiring {
    pub fn dismantle(&mut self) {
        self.listeners.drain().for_each(|(_, listener)| listener.close());
        self.wires.clear();
        self.queues.clear();
    }

    pub fn take_channel_events(&self) {
        for queues in self.queues.values() {
            // A channel that fails belongs to a queue whose polls fail too.
            while matches!(queues.channel.next_event(), Ok(Some(_))) {}
        }
    }
}

impl Group {
    pub(super) fn choice(&self) -> Choice<'_> {
        Choice { device: self.device.as_ref(), ..Choice::default() }
    }

    fn connect_limit(&self) -> Duration {
        Duration::from_nanos(self.settings.connect_limit)
    }

    /// Runs a step for a link, which ends if the step fails.
    pub(super) fn or_end(&self, id: Id, outcome: Result<()>) -> Result<()> {
        outcome.or_else(|error| {
            self.with(|state, _| {
                if state.links.get(id).is_some() {
                    state.end_link(id, error);
                }
                Ok(())
            })
        })
    }

    pub(super) fn dial(&self, wiring: &mut Wiring, id: Id) -> Result<()> {
        let addresses = self.with(|state, _| {
            Ok(state
                .links
                .get(id)
                .map(|link| state.mailboxes[link.mailbox].peers[link.peer].addresses.clone()))
        })?;
        let mut outcome = Ok(());
        for address in addresses.unwrap_or_default() {
            match Connection::resolve(
                address,
                self.choice(),
                self.connect_limit(),
                Sink::new(&self.events, id),
            ) {
                Ok(connection) => {
                    return Ok(_ = wiring.wires.insert(id, Wire::new(connection, false)));
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        self.or_end(id, outcome)
    }

    pub(super) fn react(&self, wiring: &mut Wiring, event: ConnectionEventInfo) -> Result<()> {
        let (id, reached) = (event.token, event.state as u32);
        if reached == connection_state::REQUESTED {
            return self.answer_door(wiring, id);
        }
        let Some(wire) = wiring.wires.get(&id) else { return Ok(()) };
        let (connection, is_incoming) = (wire.connection.clone(), wire.is_incoming);
        let (remote, data) = (
            connection.id.remote_address(),
            connection.inspect(|progress| progress.private_data.clone()),
        );
        let outcome = match reached {
            connection_state::RESOLVED => self.join(wiring, id),
            connection_state::ESTABLISHED => Hello::parse(&data)
                .map_err(|stranger| unknown(remote, &stranger))
                .and_then(|hello| {
                    let origin =
                        (connection.id.device().name().into(), connection.id.local_address());
                    self.with(|state, _| {
                        state.establish(id, hello, origin, (!is_incoming).then_some(remote));
                        Ok(())
                    })
                }),
            _ => Err(match connection.inspect(|progress| progress.failure.clone()) {
                Some(error) if error.kind() == failure::REJECTED && !is_incoming => {
                    refused(remote, &data).unwrap_or(error)
                }
                Some(error) => error,
                None => super::link::lost(
                    remote,
                    "the peer left without closing its endpoint",
                    "It may have died, or used a shared buffer that was closed here; connect again",
                ),
            }),
        };
        self.or_end(id, outcome)
    }

    /// Gives a link its queue pair and first receives, and connects or accepts.
    pub(super) fn join(&self, wiring: &mut Wiring, id: Id) -> Result<()> {
        let Some(connection) = wiring.wires.get(&id).map(|wire| wire.connection.clone()) else {
            return Ok(());
        };
        let (lane, domain) = self.lane_of(&Device(connection.id.device()))?;
        let bay = self.bay_on(wiring, lane, &domain)?;
        let queues = &wiring.queues[&bay];
        let options = QueueInitAttributes {
            send_depth: SEND_DEPTH,
            send_segments: 2,
            port: connection.id.port().into(),
            ..QueueInitAttributes::default()
        };
        let info =
            QueuePair::create_roomy(&domain, &queues.completions, Some(&queues.receives), options)?;
        let Some(wire) = wiring.wires.get_mut(&id) else { return Ok(()) };
        let queue_pair = wire.queue_pair.insert(Owned::adopt(info.handle)?);
        while !self.with(|state, guard| state.stock(id, bay, guard))? {}
        let hello = self.with(|state, _| {
            let link = &mut state.links[id];
            // SAFETY: `tear_down` and `close` take this away, under the lock, before the wire goes.
            link.poster = Some(unsafe { Poster::of(queue_pair) });
            (link.lane, link.inline_size, link.number) =
                (lane, info.inline_size as u32, info.number as u32);
            state.bays[bay].admit(link.number, id);
            let mailbox = &state.mailboxes[link.mailbox];
            let peer = &mailbox.peers[link.peer];
            let meant_for = if peer.is_pinned { peer.identity } else { 0 };
            Ok(Hello { meant_for, ..mailbox.hello(state.settings.longest_message) })
        })?;
        let with = Parameters { private_data: hello.to_bytes(), retries: RETRIES };
        connection.join(wire.is_incoming, queue_pair, &with, self.connect_limit())
    }

    fn bay_on(&self, wiring: &mut Wiring, lane: usize, domain: &Domain) -> Result<Id> {
        let has_room =
            |bay: &Bay| bay.lane == lane && bay.links().len() < queue_group::MOST_LINKS as usize;
        if let Some(bay) =
            self.with(|state, _| Ok(state.bays.ids_where(has_room).first().copied()))?
        {
            return Ok(bay);
        }
        let channel = Channel::new(&domain.device)?;
        let completions = Owned::adopt(
            CompletionQueue::create(
                &domain.device,
                queue_group::COMPLETIONS.into(),
                Some(&channel),
            )?
            .handle,
        )?;
        let options = QueueInitAttributes {
            transport: transport::RELIABLE.into(),
            receive_depth: queue_group::DEPTH.into(),
            receive_segments: 1,
            ..QueueInitAttributes::default()
        };
        let receives = Owned::adopt(SharedReceiveQueue::create(domain, &options)?.handle)?;
        epoll::add(
            &*self.epoll,
            channel.descriptor(),
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )
        .attempting("watch a completion queue")?;
        let bay = Bay::new(lane, Poller::of(&completions), Poster::of_shared(&receives));
        let id = self.with(|state, _| {
            let id = state.bays.insert(bay);
            state.bay_ids.push(id);
            Ok(id)
        })?;
        wiring.queues.insert(id, Queues { completions, receives, channel, lane });
        Ok(id)
    }

    /// Ends a link's connection, takes what arrived before that, and gives everything back.
    pub(super) fn tear_down(&self, wiring: &mut Wiring, id: Id) -> Result<()> {
        let wire = wiring.wires.remove(&id);
        wire.as_ref().inspect(|wire| wire.connection.disconnect());
        let (bay, poster) = self.with(|state, guard| {
            let link = &mut state.links[id];
            let taken = (link.bay, link.poster.take());
            state.drain_bay(taken.0, guard);
            Ok(taken)
        })?;
        let backend = wire
            .as_ref()
            .and_then(|wire| wire.queue_pair.as_ref())
            .map(|queue_pair| queue_pair.backend.clone());
        drop((poster, wire));
        let dropped = backend.map(|backend| backend.take_dropped_ids()).unwrap_or_default();
        self.with(|state, guard| {
            state.drain_bay(bay, guard);
            for receive in dropped {
                if let Some(block) = state.bays.get_mut(bay).and_then(|bay| bay.filled(receive)) {
                    state.repost(bay, block, guard);
                }
            }
            state.bury(id);
            Ok(())
        })
    }

    pub(super) fn drop_empty_bays(&self, wiring: &mut Wiring) -> Result<()> {
        let empty = self.with(|state, _| {
            let ids = state.bays.ids_where(|bay| bay.promised == 0 && bay.links().len() == 0);
            state.bay_ids.retain(|id| !ids.contains(id));
            let bays =
                Vec::from_iter(ids.into_iter().filter_map(|id| Some((id, state.bays.remove(id)?))));
            Ok(bays)
        })?;
        if !empty.is_empty() {
            crate::memory::trim_heap();
        }
        for (id, mut bay) in empty {
            let blocks = Vec::from_iter(bay.abandon());
            drop(bay);
            // Peers on the embedded device may still hold the descriptor, so closing it would not do.
            wiring
                .queues
                .remove(&id)
                .inspect(|queues| _ = epoll::delete(&*self.epoll, queues.channel.descriptor()));
            self.with(|state, _| {
                blocks.into_iter().for_each(|block| state.pool.release(block));
                Ok(())
            })?;
        }
        self.drop_lanes_but(|lane| wiring.queues.values().any(|queues| queues.lane == lane));
        Ok(())
    }
}

impl State {
    /// Gives a link its block and first receives. Returns false if the pool must grow first.
    fn stock(&mut self, id: Id, bay_id: Id, guard: &Guard) -> Result<bool> {
        let (link, bay) = (&mut self.links[id], &mut self.bays[bay_id]);
        link.scratch =
            link.scratch.or_else(|| self.pool.take(0, Claim::Connection).map(|part| part.block));
        let promised = bay.promise(FIRST_RECEIVES, Claim::Connection, &mut self.pool, guard)?;
        if promised == FIRST_RECEIVES && link.scratch.is_some() {
            link.bay = bay_id;
            return Ok(true);
        }
        bay.promised -= promised;
        self.pool.report_trouble(0)?;
        match self.pool.wanted {
            Some(_) => Ok(false),
            None => Err(fail!(
                LIMIT,
                "Cannot connect with {}: the pool's budget of {} has no room for another connection's buffers. \
                 Close endpoints or received messages, or raise EndpointOptions.memoryBudget.",
                self.remote_of(id),
                Bytes(self.pool.budget)
            )),
        }
    }

    /// Takes every completion that a bay had when this was called.
    fn drain_bay(&mut self, id: Id, guard: &Guard) {
        let mut left = queue_group::COMPLETIONS as usize;
        while let taken @ 1.. = self.poll_bay(id, guard).min(left) {
            left -= taken;
        }
    }

    /// `reached` is the address that worked, on the side that connected.
    fn establish(
        &mut self,
        id: Id,
        hello: Hello,
        origin: (String, SocketAddr),
        reached: Option<SocketAddr>,
    ) {
        let link = &mut self.links[id];
        (link.is_open, link.was_open, link.peers_longest) =
            (link.failure.is_none(), true, hello.longest_message);
        let (owner, mailbox) = (link.mailbox, &mut self.mailboxes[link.mailbox]);
        let peer = &mut mailbox.peers[link.peer];
        if let Some(at) = peer.addresses.iter().position(|address| Some(*address) == reached) {
            peer.addresses.swap(0, at);
        }
        (peer.identity, peer.is_tried) = (hello.identity, false);
        if !(link.peer_is_closing || peer.is_removed) {
            peer.end = None;
        }
        mailbox.origin = Some(origin);
        let (opener, door) = (std::mem::take(&mut mailbox.opener), mailbox.door);
        self.report(opener, Ok(owner));
        self.hand_out(door, Some(owner));
        self.schedule(id);
    }
}

fn unknown(remote: SocketAddr, stranger: &Stranger) -> Error {
    match stranger {
        Stranger::OfVersion(theirs) => fail!(
            REJECTED,
            "Cannot connect to {remote}: it speaks version {theirs} of the endpoint protocol, and this side \
             speaks {VERSION}. Use releases of Verbena that agree."
        ),
        Stranger::NoEndpoint => fail!(
            REJECTED,
            "Cannot connect to {remote}: what listens there is not a Verbena endpoint. Check the port."
        ),
    }
}

/// Why a listener rejected us, if it said.
fn refused(remote: SocketAddr, data: &[u8]) -> Option<Error> {
    let hello = match Hello::parse(data) {
        Ok(hello) => hello,
        Err(Stranger::NoEndpoint) => return None,
        Err(stranger) => return Some(unknown(remote, &stranger)),
    };
    let why = match hello.refusal {
        refusal::OTHER_KIND if hello.is_tagged => {
            "it is a tagged endpoint. Reach it from a TaggedEndpoint"
        }
        refusal::OTHER_KIND => {
            "it listens for connected endpoints. Reach it with EndpointGroup.connect"
        }
        refusal::OTHER_IDENTITY => "another endpoint now has that port. Get the peer's new address",
        refusal::NO_ROOM => {
            "it has no room for another connection. Try later, or raise its memory limits"
        }
        _ => return None,
    };
    Some(fail!(REJECTED, "Cannot connect to {remote}: {why}."))
}
