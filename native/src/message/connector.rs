//! Creates and destroys the connections, queue pairs and queues behind links and queue groups. That
//! is slow, so it happens outside the state's lock.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll;

use super::group::Group;
use super::link::SEND_DEPTH;
use super::pool::Purpose;
use super::queue_group::{self, INITIAL_RECEIVES, QueueGroup};
use super::state::State;
use super::table::Id;
use super::wire_format::{Hello, HelloError, VERSION, reject_reason};
use crate::abi::codes::{connection_state, failure, link_layer, transport};
use crate::abi::records::{ConnectionEventInfo, QueueInitAttributes};
use crate::cm::{Connection, DeviceChoice, EventSink, Listener};
use crate::error::{Attempt, Bytes, Error, Result, fail};
use crate::handle::{Owned, Resource};
use crate::provider::connection::Parameters;
use crate::sync::gate::Guard;
use crate::verbs::raw::{Poller, Poster, RETRIES};
use crate::verbs::{Channel, CompletionQueue, Device, Domain, QueuePair, SharedReceiveQueue};

#[derive(Default)]
pub struct Connector {
    pub links: HashMap<Id, LinkResources>,
    pub listeners: HashMap<Id, Arc<Listener>>,
    queues: HashMap<Id, QueueGroupResources>,
    pub next_tick: Option<Instant>,
    /// `Group::polls` as it was when the progress loop last backed off.
    pub polls_seen: u32,
}

pub struct LinkResources {
    connection: Arc<Connection>,
    queue_pair: Option<Owned<QueuePair>>,
    is_incoming: bool,
}

struct QueueGroupResources {
    completion_queue: Owned<CompletionQueue>,
    srq: Owned<SharedReceiveQueue>,
    channel: Channel,
    device_index: usize,
    copies_in_caller: bool,
}

impl LinkResources {
    pub fn new(connection: Arc<Connection>, is_incoming: bool) -> Self {
        Self { connection, queue_pair: None, is_incoming }
    }
}

impl Drop for LinkResources {
    fn drop(&mut self) {
        self.connection.close();
    }
}

impl Connector {
    pub fn close_all(&mut self) {
        self.listeners.drain().for_each(|(_, listener)| listener.close());
        self.links.clear();
        self.queues.clear();
    }

    pub fn take_channel_events(&self) {
        for queues in self.queues.values() {
            // An error can be ignored here, since polling the queue will report it too.
            while matches!(queues.channel.next_event(), Ok(Some(_))) {}
        }
    }
}

impl Group {
    pub(super) fn device_choice(&self) -> DeviceChoice<'_> {
        DeviceChoice { device: self.device.as_ref(), ..DeviceChoice::default() }
    }

    fn connect_timeout(&self) -> Duration {
        Duration::from_nanos(self.settings.connect_limit)
    }

    /// Ends the link if `outcome` is an error.
    pub(super) fn end_link_on_error(&self, id: Id, outcome: Result<()>) -> Result<()> {
        outcome.or_else(|error| {
            self.with_state(|state, _| {
                if state.links.get(id).is_some() {
                    state.end_link(id, error);
                }
                Ok(())
            })
        })
    }

    /// Starts an outgoing connection, to the first of the peer's addresses that has a route.
    pub(super) fn resolve_link(&self, connector: &mut Connector, id: Id) -> Result<()> {
        let addresses = self.with_state(|state, _| {
            Ok(state
                .links
                .get(id)
                .map(|link| state.endpoints[link.endpoint].peers[link.peer].addresses.clone()))
        })?;
        let mut outcome = Ok(());
        for address in addresses.unwrap_or_default() {
            match Connection::resolve(
                address,
                self.device_choice(),
                self.connect_timeout(),
                EventSink::new(&self.events, id),
            ) {
                Ok(connection) => {
                    return Ok(
                        _ = connector.links.insert(id, LinkResources::new(connection, false))
                    );
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        self.end_link_on_error(id, outcome)
    }

    pub(super) fn on_cm_event(
        &self,
        connector: &mut Connector,
        event: ConnectionEventInfo,
    ) -> Result<()> {
        let (id, new_state) = (event.token, event.state as u32);
        if new_state == connection_state::REQUESTED {
            return self.on_connect_request(connector, id);
        }
        let Some(resources) = connector.links.get(&id) else { return Ok(()) };
        let (connection, is_incoming) = (resources.connection.clone(), resources.is_incoming);
        let (remote, data) =
            (connection.id.remote_address(), connection.inspect(|cm| cm.private_data.clone()));
        let outcome = match new_state {
            connection_state::RESOLVED => self.start_handshake(connector, id),
            connection_state::ESTABLISHED => {
                Hello::parse(&data).map_err(|error| hello_error(remote, &error)).and_then(|hello| {
                    let local_side =
                        (connection.id.device().name().into(), connection.id.local_address());
                    self.with_state(|state, _| {
                        state.establish(id, hello, local_side, (!is_incoming).then_some(remote));
                        Ok(())
                    })
                })
            }
            _ => Err(match connection.inspect(|cm| cm.failure.clone()) {
                Some(error) if error.kind() == failure::REJECTED && !is_incoming => {
                    rejection_error(remote, &data).unwrap_or(error)
                }
                Some(error) => error,
                None => super::link::lost(
                    remote,
                    "the peer left without closing its endpoint",
                    "It may have died, or used a shared buffer that was closed here; connect again",
                ),
            }),
        };
        self.end_link_on_error(id, outcome)
    }

    /// Gives a link its queue pair and first receives, and connects or accepts.
    pub(super) fn start_handshake(&self, connector: &mut Connector, id: Id) -> Result<()> {
        let Some(connection) =
            connector.links.get(&id).map(|resources| resources.connection.clone())
        else {
            return Ok(());
        };
        let (device_index, domain) = self.domain_for(&Device(connection.id.device()))?;
        let queue_group = self.queue_group_on(connector, device_index, &domain)?;
        let queues = &connector.queues[&queue_group];
        let options = QueueInitAttributes {
            send_depth: SEND_DEPTH,
            send_segments: 2,
            port: connection.id.port().into(),
            ..QueueInitAttributes::default()
        };
        let info = QueuePair::create_reliable(
            &domain,
            &queues.completion_queue,
            Some(&queues.srq),
            options,
        )?;
        let Some(resources) = connector.links.get_mut(&id) else { return Ok(()) };
        let queue_pair = resources.queue_pair.insert(Owned::adopt(info.handle)?);
        while !self
            .with_state(|state, guard| state.post_initial_receives(id, queue_group, guard))?
        {
            self.grow_for_link(id, queue_group)?;
        }
        let hello = self.with_state(|state, _| {
            let link = &mut state.links[id];
            // SAFETY: `tear_down` and `close` drop the poster, under the state's lock, before they
            // drop the `LinkResources` that own the queue pair.
            link.poster = Some(unsafe { Poster::of(queue_pair) });
            (link.device_index, link.inline_size, link.queue_pair_number) =
                (device_index, info.inline_size as u32, info.number as u32);
            link.copies_in_caller = queues.copies_in_caller;
            state.queue_groups[queue_group].add_link(link.queue_pair_number, id);
            let endpoint = &state.endpoints[link.endpoint];
            let peer = &endpoint.peers[link.peer];
            let target_identity = if peer.is_identity_fixed { peer.identity() } else { 0 };
            Ok(Hello { target_identity, ..endpoint.hello(state.settings.longest_message) })
        })?;
        let parameters = Parameters { private_data: hello.to_bytes(), retries: RETRIES };
        connection.establish(resources.is_incoming, queue_pair, &parameters, self.connect_timeout())
    }

    /// Gets a new link one more block, from a new slab if need be.
    fn grow_for_link(&self, id: Id, queue_group: Id) -> Result<()> {
        self.allocate_or_grow(0, Purpose::Connect, |state, part, guard| {
            let block = part.ok_or_else(|| state.no_room_to_connect(id))?.block;
            match state.links[id].scratch {
                None => state.links[id].scratch = Some(block),
                Some(_) => state.queue_groups[queue_group].repost(block, &mut state.pool, guard)?,
            }
            Ok(())
        })
    }

    /// Finds a queue group on the device that has room for another link, or else creates one.
    fn queue_group_on(
        &self,
        connector: &mut Connector,
        device_index: usize,
        domain: &Domain,
    ) -> Result<Id> {
        let has_room = |queue_group: &QueueGroup| {
            queue_group.device_index == device_index
                && queue_group.links().len() < queue_group::MAX_LINKS as usize
        };
        if let Some(queue_group) =
            self.with_state(|state, _| Ok(state.queue_groups.ids_where(has_room).first().copied()))?
        {
            return Ok(queue_group);
        }
        let channel = Channel::new(&domain.device)?;
        let completion_queue = Owned::adopt(
            CompletionQueue::create(&domain.device, queue_group::CQ_DEPTH.into(), Some(&channel))?
                .handle,
        )?;
        let options = QueueInitAttributes {
            transport: transport::RELIABLE.into(),
            receive_depth: queue_group::SRQ_DEPTH.into(),
            receive_segments: 1,
            ..QueueInitAttributes::default()
        };
        let srq = Owned::adopt(SharedReceiveQueue::create(domain, &options)?.handle)?;
        epoll::add(
            &*self.epoll,
            channel.descriptor(),
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )
        .attempting("watch a completion queue")?;
        let queue_group =
            QueueGroup::new(device_index, Poller::of(&completion_queue), Poster::of_shared(&srq));
        let id = self.with_state(|state, _| {
            let id = state.queue_groups.insert(queue_group);
            state.queue_group_ids.push(id);
            Ok(id)
        })?;
        let copies_in_caller = copies_in_caller(&domain.device);
        connector.queues.insert(
            id,
            QueueGroupResources { completion_queue, srq, channel, device_index, copies_in_caller },
        );
        Ok(id)
    }

    /// Disconnects a link, handles the completions that came before that, and frees its resources.
    pub(super) fn tear_down(&self, connector: &mut Connector, id: Id) -> Result<()> {
        let resources = connector.links.remove(&id);
        resources.as_ref().inspect(|resources| resources.connection.disconnect());
        let (queue_group, poster) = self.with_state(|state, guard| {
            let link = &mut state.links[id];
            let taken = (link.queue_group, link.poster.take());
            state.drain_queue_group(taken.0, guard);
            Ok(taken)
        })?;
        let backend = resources
            .as_ref()
            .and_then(|resources| resources.queue_pair.as_ref())
            .map(|queue_pair| queue_pair.backend.clone());
        drop((poster, resources));
        let dropped_receives =
            backend.map(|backend| backend.take_dropped_ids()).unwrap_or_default();
        self.with_state(|state, guard| {
            state.drain_queue_group(queue_group, guard);
            for receive in dropped_receives {
                if let Some(block) = state
                    .queue_groups
                    .get_mut(queue_group)
                    .and_then(|queue_group| queue_group.take_block(receive))
                {
                    state.repost(queue_group, block, guard);
                }
            }
            state.free_link(id);
            Ok(())
        })
    }

    /// Destroys the queue groups that have no links, and returns their receive buffers to the pool.
    pub(super) fn drop_empty_queue_groups(&self, connector: &mut Connector) -> Result<()> {
        let empty = self.with_state(|state, _| {
            let ids = state.queue_groups.ids_where(|queue_group| {
                queue_group.reserved == 0 && queue_group.links().len() == 0
            });
            state.queue_group_ids.retain(|id| !ids.contains(id));
            let queue_groups = Vec::from_iter(
                ids.into_iter().filter_map(|id| Some((id, state.queue_groups.remove(id)?))),
            );
            Ok(queue_groups)
        })?;
        if !empty.is_empty() {
            crate::memory::trim_heap();
        }
        for (id, mut queue_group) in empty {
            let blocks = Vec::from_iter(queue_group.drain_blocks());
            drop(queue_group);
            // A peer on this host may hold a copy of the descriptor, and then closing ours would
            // not remove it from the epoll set.
            connector
                .queues
                .remove(&id)
                .inspect(|queues| _ = epoll::delete(&*self.epoll, queues.channel.descriptor()));
            self.with_state(|state, _| {
                blocks.into_iter().for_each(|block| state.pool.release(block));
                Ok(())
            })?;
        }
        self.release_unused_devices(|device_index| {
            connector.queues.values().any(|queues| queues.device_index == device_index)
        });
        Ok(())
    }
}

impl State {
    /// Gives a link its scratch block and first receives. Returns false if the pool has too few
    /// free blocks.
    fn post_initial_receives(&mut self, id: Id, queue_group_id: Id, guard: &Guard) -> Result<bool> {
        let (link, queue_group) = (&mut self.links[id], &mut self.queue_groups[queue_group_id]);
        link.scratch =
            link.scratch.or_else(|| self.pool.allocate(0, Purpose::Connect).map(|part| part.block));
        let reserved =
            queue_group.reserve(INITIAL_RECEIVES, Purpose::Connect, &mut self.pool, guard)?;
        if reserved == INITIAL_RECEIVES && link.scratch.is_some() {
            link.queue_group = queue_group_id;
            return Ok(true);
        }
        queue_group.reserved -= reserved;
        Ok(false)
    }

    fn no_room_to_connect(&self, id: Id) -> Error {
        fail!(
            LIMIT,
            "Cannot connect with {}: the pool's budget of {} has no room for another connection's buffers. \
             Close endpoints or received messages, or raise EndpointOptions.memoryBudget.",
            self.remote_of(id),
            Bytes(self.pool.budget)
        )
    }

    /// Handles at least every completion that the queue group had when this was called.
    fn drain_queue_group(&mut self, id: Id, guard: &Guard) {
        let mut left = queue_group::CQ_DEPTH as usize;
        while let taken @ 1.. = self.poll_queue_group(id, guard).min(left) {
            left -= taken;
        }
    }

    /// Opens a link whose handshake has ended. Only the side that connected has a
    /// `connected_address`, which its next connection tries first.
    fn establish(
        &mut self,
        id: Id,
        hello: Hello,
        local_side: (String, SocketAddr),
        connected_address: Option<SocketAddr>,
    ) {
        let link = &mut self.links[id];
        (link.is_open, link.was_open, link.peer_max_message_size) =
            (link.failure.is_none(), true, hello.max_message_size);
        let (owner, endpoint) = (link.endpoint, &mut self.endpoints[link.endpoint]);
        let peer = &mut endpoint.peers[link.peer];
        if let Some(at) =
            peer.addresses.iter().position(|address| Some(*address) == connected_address)
        {
            peer.addresses.swap(0, at);
        }
        peer.has_refused_send = false;
        if !(link.peer_is_closing || peer.is_removed) {
            peer.end_cause = None;
        }
        if endpoint.is_tagged {
            endpoint.peers.set_identity(link.peer, hello.identity);
        }
        endpoint.local_side = Some(local_side);
        let (connect_token, acceptor) =
            (std::mem::take(&mut endpoint.connect_token), endpoint.acceptor);
        self.push_result(connect_token, Ok(owner));
        self.complete_accepts(acceptor, Some(owner));
        self.schedule(id);
    }
}

/// Over shared memory there is no DMA engine, so the thread that posts a request copies its bytes.
fn copies_in_caller(device: &Device) -> bool {
    device.port(1).is_ok_and(|port| port.link_layer == u64::from(link_layer::SHARED_MEMORY))
}

fn hello_error(remote: SocketAddr, error: &HelloError) -> Error {
    match error {
        HelloError::OtherVersion(theirs) => fail!(
            REJECTED,
            "Cannot connect to {remote}: it speaks version {theirs} of the endpoint protocol, and this side \
             speaks {VERSION}. Use releases of Verbena that agree."
        ),
        HelloError::NotAnEndpoint => fail!(
            REJECTED,
            "Cannot connect to {remote}: what listens there is not a Verbena endpoint. Check the port."
        ),
    }
}

/// Why a listener rejected us, if it said.
fn rejection_error(remote: SocketAddr, data: &[u8]) -> Option<Error> {
    let hello = match Hello::parse(data) {
        Ok(hello) => hello,
        Err(HelloError::NotAnEndpoint) => return None,
        Err(error) => return Some(hello_error(remote, &error)),
    };
    let why = match hello.reject_reason {
        reject_reason::OTHER_KIND if hello.is_tagged => {
            "it is a tagged endpoint. Reach it from a TaggedEndpoint"
        }
        reject_reason::OTHER_KIND => {
            "it listens for connected endpoints. Reach it with EndpointGroup.connect"
        }
        reject_reason::OTHER_IDENTITY => {
            "another endpoint now has that port. Get the peer's new address"
        }
        reject_reason::NO_ROOM => {
            "it has no room for another connection. Try later, or raise its memory limits"
        }
        _ => return None,
    };
    Some(fail!(REJECTED, "Cannot connect to {remote}: {why}."))
}
