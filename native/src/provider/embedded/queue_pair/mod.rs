//! A queue pair's parts, and how it meets and serves a peer. Its data path is in `sender` and
//! `receiver`, its states in `life`, and its peers that come with no connection manager in `pairing`.

pub mod lifecycle;
pub mod pairing;

use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::lifecycle::Lifecycle;
use self::pairing::Parent;
use crate::abi::codes::{access, device_event, queue_pair_state, transport};
use crate::abi::layout::{ReceiveWorkRequest, Segment, SendWorkRequest, WorkCompletion};
use crate::abi::records::{Attributes, Route};
use crate::error::{Result, fail};
use crate::memory::prefetch::Guess;
use crate::provider::embedded::completion::queue::CompletionQueue;
use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::connect::protocol::{QueuePairInfo, Service};
use crate::provider::embedded::memory::domain::Domain;
use crate::provider::embedded::memory::peer_process::PeerProcess;
use crate::provider::embedded::memory::regions::LocalMemory;
use crate::provider::embedded::receive::queue::Receives;
use crate::provider::embedded::receive::shared_queue::SharedReceiveQueue;
use crate::provider::embedded::send::link::Link;
use crate::provider::embedded::send::queue::Sends;
use crate::provider::embedded::shm::receive_ring::{ReceiveRing, Shape, down};
use crate::provider::embedded::{DEFAULT_INLINE_SIZE, MAX_INLINE_SIZE};
use crate::provider::{self, Chain, Sizes, WorkQueues};
use crate::reactor::{self, Reactor};
use crate::sync::gate::{self, Guard};
use crate::sync::{barrier, wait_until};

/// How long a peer may take over one chunk before we conclude that it has been stopped.
pub const ACTIVE_KEY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct QueuePair {
    pub transport: u32,
    pub sizes: Sizes,
    pub domain: Arc<Domain>,
    pub memory: LocalMemory,
    pub ring: ReceiveRing,
    pub next_target: Guess,
    pub sends: Sends,
    pub receives: Receives,
    pub send_queue: Arc<CompletionQueue>,
    pub receive_queue: Arc<CompletionQueue>,
    pub shared_queue: Option<Arc<SharedReceiveQueue>>,
    /// Set if this only takes one sender's datagrams for another queue pair.
    pub parent: Option<Parent>,
    pub serial: u64,
    pub number: u32,
    pub me: Weak<Self>,
    pub remote: Mutex<Option<(Arc<ControlSocket>, Arc<PeerProcess>)>>,
    /// Held throughout every change off the data path, and taken only outside the gate.
    pub life: Mutex<Lifecycle>,
    pub dropped_ids: Mutex<Vec<u64>>,
    shape: Shape,
    token: u64,
    reactor: &'static Reactor,
}

impl QueuePair {
    pub fn new(
        domain: Arc<Domain>,
        transport: u32,
        [send_queue, receive_queue]: [Arc<CompletionQueue>; 2],
        mut shared_queue: Option<Arc<SharedReceiveQueue>>,
        asked: Sizes,
        token: u64,
        parent: Option<Parent>,
    ) -> Result<Arc<Self>> {
        let inline_size = asked.inline_size.unwrap_or(DEFAULT_INLINE_SIZE);
        if inline_size > MAX_INLINE_SIZE {
            return Err(fail!(
                ARGUMENT,
                "Cannot create a queue pair with an inline size of {inline_size}: the embedded \
                 device allows {MAX_INLINE_SIZE}. Ask for less."
            ));
        }
        let (sizes, device) = (Sizes { inline_size: Some(inline_size), ..asked }, domain.device);
        if transport == transport::DATAGRAM && shared_queue.is_none() {
            shared_queue = Some(SharedReceiveQueue::new(device, sizes, 0)?);
        }
        let srq_ring = shared_queue.as_ref().map(|shared| shared.srq_ring.clone());
        let shape = if srq_ring.is_some() {
            Shape::with_srq(transport == transport::RELIABLE && sizes.send_depth < 64)
        } else {
            Shape { depth: sizes.receive_depth, segments: sizes.receive_segments }
        };
        let ((ring, file), reactor) = (ReceiveRing::create(shape, srq_ring)?, reactor::get()?);
        let sends = Sends::new(&sizes)?;
        let created = Arc::new_cyclic(|me| Self {
            memory: LocalMemory { regions: &device.regions, domain: domain.serial },
            sends,
            receives: Receives::new(shape.depth),
            serial: device.next_serial(),
            number: device.directory.register(me.clone()),
            next_target: Guess::default(),
            me: me.clone(),
            remote: Mutex::default(),
            life: Mutex::default(),
            dropped_ids: Mutex::default(),
            transport,
            sizes,
            domain,
            ring,
            send_queue,
            receive_queue,
            shared_queue,
            parent,
            shape,
            token,
            reactor,
        });
        created.begin(&mut created.life.lock(), file);
        Ok(created)
    }

    #[inline(always)]
    pub fn is_datagram(&self) -> bool {
        self.transport == transport::DATAGRAM
    }

    #[inline(always)]
    pub fn is_reliable(&self) -> bool {
        self.transport == transport::RELIABLE
    }

    /// Passes `tell` what a peer needs to reach this queue pair.
    pub fn introduce(
        &self,
        life: &mut Lifecycle,
        tell: impl FnOnce(QueuePairInfo, &[BorrowedFd<'_>]),
    ) -> Result<()> {
        let (Some(ring), Some(member)) = (&life.ring_file, life.member) else {
            return Err(crate::handle::closed("connect", "queue pair"));
        };
        self.domain.connected.lock().insert(self.serial, self.me.clone());
        let key_table = &self.domain.device.key_table;
        let info = QueuePairInfo {
            process: key_table.process,
            heavy_barriers: barrier::works_across_processes(),
            domain: self.domain.serial,
            shape: self.shape,
            doorbell: self.receive_queue.doorbell_index,
            member,
            serial: self.serial,
            number: self.number,
            is_reliable: self.is_reliable(),
            sequence: life.settings.receive_sequence as u32,
            srq_ring: self
                .shared_queue
                .as_ref()
                .map(|shared| (shared.serial, shared.srq_ring.shape)),
        };
        let mut files =
            vec![key_table.file.as_fd(), ring.as_fd(), self.receive_queue.channel.as_fd()];
        files.extend(self.shared_queue.as_ref().map(|shared| shared.file.as_fd()));
        tell(info, &files);
        life.is_introduced = true;
        Ok(())
    }

    /// Starts to send through a link, and lets go of the inbox's file, which the peer has by now.
    pub fn attach(&self, life: &mut Lifecycle, link: Link) {
        if life.member.is_some() && life.is_introduced {
            life.ring_file = None;
            life.settings.peer_number = link.info.number.into();
            life.route = life.route.to(Ipv6Addr::from_bits(link.info.process));
            *self.remote.lock() = Some((link.socket.clone(), link.peer.clone()));
            self.adjust(&gate::enter(), |dispatcher| dispatcher.link = Some(link));
        }
    }

    /// Handles a note from a peer, on the progress thread.
    pub fn serve(&self, service: Service, files: &[OwnedFd], socket: &ControlSocket) {
        let life = &mut *self.life.lock();
        let copy = |segment, right, operation| {
            let allowed = self.serve_copy(segment, right, operation, &gate::enter());
            socket.send_service(Service::Copied { allowed });
        };
        match service {
            Service::UnmapClosed => self.domain.device.unmap_closed(),
            _ if life.member.is_none() => {}
            Service::Mapped { .. } | Service::Copied { .. } | Service::Placed => {
                self.take_answer(service, files, socket)
            }
            // A note may have been on its way while the queue pair was reset.
            _ if !self.hears(life, socket) => {}
            Service::Map { key } => self.serve_map(key, socket, &gate::enter()),
            Service::Copy { key, right, address, length } => {
                copy(Segment { address, length, local_key: key }, right, None)
            }
            Service::Atomic { key, address, operation } => copy(
                Segment { address, length: 8, local_key: key },
                access::REMOTE_ATOMIC,
                Some(operation),
            ),
            Service::Place => {
                self.land(&gate::enter());
                socket.send_service(Service::Placed);
            }
            Service::Fault { event } => {
                event.inspect(|event| self.publish(*event));
                self.wind_down(life);
            }
            Service::SrqLimitReached => {
                self.shared_queue.as_ref().inspect(|shared| {
                    self.domain.device.events.publish(device_event::SHARED_QUEUE_LOW, shared.token)
                });
            }
        }
    }

    fn hears(&self, life: &Lifecycle, socket: &ControlSocket) -> bool {
        life.peers.is_tied_by(socket)
            || self.remote.lock().as_ref().is_some_and(|(ours, _)| std::ptr::eq(&**ours, socket))
    }

    fn take_answer(&self, answer: Service, files: &[OwnedFd], socket: &ControlSocket) {
        if let (Service::Mapped { key, file_serial }, Some(file)) = (answer, files.first()) {
            let peer = self.adjust(&gate::enter(), |dispatcher| {
                dispatcher.link_on(socket).map(|link| link.peer.clone())
            });
            peer.inspect(|peer| peer.map(key, file_serial, file));
        }
        self.adjust(&gate::enter(), |dispatcher| {
            dispatcher.link_on(socket).map(|link| link.answered(answer))
        });
    }

    pub fn publish(&self, event: u32) {
        self.domain.device.events.publish(event, self.token);
    }

    /// Enters the error state, and leaves the flushing to the progress thread.
    #[cold]
    pub fn fail_soon(&self) {
        self.ring.set_down(down::FAILED, true);
        self.run_later(Duration::ZERO);
    }

    pub fn active_key(&self) -> u32 {
        let active_key = self.ring.header().active_key.0.load(Acquire);
        if active_key != 0 && self.peer_has_left() { 0 } else { active_key }
    }

    pub fn peer_has_left(&self) -> bool {
        self.remote.lock().as_ref().is_some_and(|(socket, _)| socket.peer_has_left())
    }

    pub fn forget_peer(&self) {
        let remote = self.remote.lock().take();
        if let Some((socket, _)) = remote {
            socket.stop_listening();
            // A request to sweep may have been waiting on the wire.
            self.domain.device.unmap_closed();
        }
    }

    /// Returns whether the peer stopped doing what `busy` describes in time.
    pub fn await_visitor(&self, busy: impl Fn(u32) -> bool) -> bool {
        let start = Instant::now();
        let mut left = false;
        wait_until(|| {
            left = !busy(self.active_key());
            left || start.elapsed() >= ACTIVE_KEY_TIMEOUT
        });
        left
    }

    /// Waits for the peer to let go of a revoked key. One that does not loses its connection; it
    /// can then write only to a memory file that no region will use again.
    pub fn await_release_of(&self, key: u32) {
        if !self.await_visitor(|active_key| active_key == key) {
            self.fail_soon();
            self.remote.lock().as_ref().inspect(|(socket, _)| socket.hang_up());
        }
    }

    /// Puts carried payloads in place, from outside the data path.
    pub fn land_now(&self) {
        self.while_alive(|_| self.land(&gate::enter()));
    }

    pub fn ask_peer_to_sweep(&self) {
        if let Some((socket, peer)) = &*self.remote.lock() {
            let requested = &peer.key_table.unmap_requested.0;
            if requested.swap(1, SeqCst) == 0 && !socket.send_service(Service::UnmapClosed) {
                requested.store(0, SeqCst);
            }
        }
    }

    pub fn run_later(&self, delay: Duration) {
        self.reactor.after(delay, self.me.clone());
    }

    /// A completion with only the fields that count when a request fails.
    #[inline(always)]
    pub fn bare_completion(&self, id: u64, status: u32) -> WorkCompletion {
        WorkCompletion { id, status, queue_pair: self.number, ..WorkCompletion::default() }
    }
}

impl WorkQueues for QueuePair {
    fn post_send(&self, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<usize> {
        self.send(chain, guard)
    }

    fn post_receive(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize> {
        self.offer(chain, guard)
    }
}

impl provider::QueuePair for QueuePair {
    fn queues(self: Arc<Self>) -> Arc<dyn WorkQueues> {
        self
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn query(&self) -> Result<(Attributes, Route)> {
        let life = self.life.lock();
        let state = if self.ring.has_failed() {
            queue_pair_state::ERROR
        } else {
            self.send_state(&gate::enter())
        };
        Ok((Attributes { state: state.into(), ..life.settings }, life.route))
    }

    fn modify(&self, change: &Attributes, route: &Route) -> Result<()> {
        self.while_alive(|life| self.step(life, change, route)).unwrap_or_else(|| {
            Err(crate::handle::closed("change a queue pair's state", "queue pair"))
        })
    }

    fn bind_window(&self, bind: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<Option<u32>> {
        // SAFETY: a bind is a private copy, which the chain keeps alive.
        let binding = unsafe { &mut (*bind.first).binding };
        let key = self.domain.next_key(binding.window as u32);
        binding.key = key;
        Ok((self.send(bind, guard)? == 1).then_some(key))
    }

    fn set_attached(&self, group: Ipv6Addr, _lid: u16, attached: bool) -> Result<()> {
        if attached { self.join(group) } else { self.leave(group) }
    }

    fn take_dropped_ids(&self) -> Vec<u64> {
        std::mem::take(&mut self.dropped_ids.lock())
    }

    unsafe fn destroy(&self) {
        self.while_alive(|life| self.end(life));
    }
}
