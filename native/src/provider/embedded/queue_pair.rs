//! A queue pair's life: creation, joining a peer, failure and destruction. Its data path is in
//! `sender` and `receiver`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::completion_queue::CompletionQueue;
use super::domain::Domain;
use super::inbox::{Inbox, Shape, VISITING};
use super::link::Link;
use super::peer::Peer;
use super::prefetch::Guess;
use super::receiver::Receives;
use super::regions::LocalMemory;
use super::sender::Sends;
use super::wire::{Card, Service, Wire};
use super::{DEFAULT_INLINE_SIZE, MAX_INLINE_SIZE};
use crate::abi::codes::queue_pair_state;
use crate::abi::layout::{ReceiveWorkRequest, Segment, SendWorkRequest, WorkCompletion};
use crate::error::{Result, fail};
use crate::provider::{self, Chain, Sizes};
use crate::reactor::{self, Reactor, Task};
use crate::sync::gate::{self, Guard};
use crate::sync::{barrier, wait_until};

/// How long a peer may take over one chunk before we conclude that it has been stopped.
const VISITOR_PATIENCE: Duration = Duration::from_secs(1);
const QUEUE_PAIR_NUMBERS: u64 = (1 << 24) - 2;

pub struct QueuePair {
    pub sizes: Sizes,
    pub domain: Arc<Domain>,
    pub memory: LocalMemory,
    pub inbox: Inbox,
    pub next_target: Guess,
    pub sends: Sends,
    pub receives: Receives,
    pub send_queue: Arc<CompletionQueue>,
    pub receive_queue: Arc<CompletionQueue>,
    serial: u64,
    number: u32,
    member: OnceLock<u32>,
    me: Weak<Self>,
    reactor: &'static Reactor,
    /// Held until the peer has been given it.
    inbox_file: Mutex<Option<OwnedFd>>,
    remote: Mutex<Option<(Arc<Wire>, Arc<Peer>)>>,
    disconnected: AtomicBool,
    failed_at: OnceLock<Instant>,
    /// Keeps completions from being made for a queue pair that is being, or was, destroyed.
    destroyed: Mutex<bool>,
}

impl QueuePair {
    pub fn new(
        domain: Arc<Domain>,
        send_queue: Arc<CompletionQueue>,
        receive_queue: Arc<CompletionQueue>,
        asked: Sizes,
    ) -> Result<Arc<Self>> {
        let inline_size = asked.inline_size.unwrap_or(DEFAULT_INLINE_SIZE);
        if inline_size > MAX_INLINE_SIZE {
            return Err(fail!(
                ARGUMENT,
                "Cannot create a queue pair with an inline size of {inline_size}: the embedded \
                 device allows {MAX_INLINE_SIZE}. Ask for less."
            ));
        }
        let sizes = Sizes { inline_size: Some(inline_size), ..asked };
        let (inbox, file) = Inbox::create(shape_of(&sizes))?;
        let (reactor, serial) = (reactor::get()?, domain.device.next_serial());
        let created = Arc::new_cyclic(|me| Self {
            memory: LocalMemory { regions: &domain.device.regions, domain: domain.serial },
            sends: Sends::new(&sizes),
            receives: Receives::new(sizes.receive_depth),
            // Numbers 0 and 1 are reserved on InfiniBand.
            number: (2 + serial % QUEUE_PAIR_NUMBERS) as u32,
            next_target: Guess::default(),
            member: OnceLock::new(),
            me: me.clone(),
            inbox_file: Mutex::new(Some(file)),
            remote: Mutex::default(),
            disconnected: false.into(),
            failed_at: OnceLock::new(),
            destroyed: false.into(),
            sizes,
            domain,
            inbox,
            send_queue,
            receive_queue,
            serial,
            reactor,
        });
        created.member.get_or_init(|| created.receive_queue.admit(created.clone(), &gate::enter()));
        Ok(created)
    }

    /// Passes `tell` what a peer needs to reach this queue pair. It works once.
    pub fn introduce(&self, tell: impl FnOnce(Card, &[BorrowedFd<'_>])) -> Result<()> {
        let mut inbox_file = self.inbox_file.lock();
        let (Some(inbox), Some(&member)) = (inbox_file.take(), self.member.get()) else {
            return Err(crate::handle::closed("connect", "queue pair"));
        };
        self.domain.connected.lock().insert(self.serial, self.me.clone());
        let board = &self.domain.device.board;
        let card = Card {
            process: board.process,
            heavy_barriers: barrier::works_across_processes(),
            domain: self.domain.serial,
            shape: shape_of(&self.sizes),
            bell: self.receive_queue.bell_index,
            member,
        };
        tell(card, &[board.file.as_fd(), inbox.as_fd(), self.receive_queue.channel.as_fd()]);
        Ok(())
    }

    pub fn attach(&self, link: Link) {
        *self.remote.lock() = Some((link.wire.clone(), link.peer.clone()));
        self.send_through(link, &gate::enter());
    }

    /// Handles a note from the peer, on the progress thread.
    pub fn serve(&self, service: Service, files: &[OwnedFd], wire: &Wire) {
        let destroyed = self.destroyed.lock();
        match service {
            Service::Sweep => self.domain.device.sweep(),
            _ if *destroyed => {}
            Service::Map { key } => self.serve_map(key, wire, &gate::enter()),
            Service::Copy { key, right, address, length } => {
                let segment = Segment { address, length, local_key: key };
                let allowed = self.serve_copy(segment, right, &gate::enter());
                wire.ask(Service::Copied { allowed });
            }
            Service::Land => {
                self.land(&gate::enter());
                wire.ask(Service::Landed);
            }
            Service::Fault => self.wind_down(),
            Service::Mapped { key, file_serial } => {
                let peer = self.remote.lock().as_ref().map(|(_, peer)| peer.clone());
                if let (Some(peer), Some(file)) = (peer, files.first()) {
                    peer.map(key, file_serial, file);
                }
                self.take_answer(service, &gate::enter());
            }
            Service::Copied { .. } | Service::Landed => self.take_answer(service, &gate::enter()),
        }
    }

    /// Enters the error state because the connection has ended.
    pub fn disconnect(&self) {
        self.disconnected.store(true, SeqCst);
        self.unless_destroyed(Self::wind_down);
    }

    fn unless_destroyed(&self, action: impl FnOnce(&Self)) {
        let destroyed = self.destroyed.lock();
        if !*destroyed {
            action(self);
        }
    }

    /// Enters the error state, and leaves the flushing to the progress thread.
    #[cold]
    pub fn fail_soon(&self) {
        self.mark_failed();
        self.run_later(Duration::ZERO);
    }

    fn mark_failed(&self) -> Instant {
        self.inbox.header().flags.0.failed.store(1, SeqCst);
        *self.failed_at.get_or_init(Instant::now)
    }

    /// Flushes both queues. Receives go back to the program only once the peer cannot be writing
    /// to them; until then the progress thread keeps looking.
    fn wind_down(&self) {
        let waited = self.mark_failed().elapsed();
        self.stop_sending(&gate::enter());
        barrier::across_processes();
        let visitor = self.visitor();
        // A peer that is stopped with no key showing can write only to the inbox.
        if visitor > VISITING || (visitor == VISITING && waited < VISITOR_PATIENCE) {
            return self.run_later((waited / 8).clamp(Duration::from_millis(1), VISITOR_PATIENCE));
        }
        self.start_flushing_receives(&gate::enter());
        if self.peer_has_left() && self.inbox.header().visitor.0.swap(0, SeqCst) != 0 {
            // It died at work, perhaps between disarming our queue and raising the event.
            self.receive_queue.raise_event();
        }
        if self.disconnected.load(SeqCst) {
            self.forget_peer();
        }
    }

    fn visitor(&self) -> u32 {
        let visitor = self.inbox.header().visitor.0.load(Acquire);
        if visitor != 0 && self.peer_has_left() { 0 } else { visitor }
    }

    fn peer_has_left(&self) -> bool {
        self.remote.lock().as_ref().is_some_and(|(wire, _)| wire.peer_has_left())
    }

    fn forget_peer(&self) {
        let remote = self.remote.lock().take();
        if let Some((wire, _)) = remote {
            wire.stop_listening();
            // A request to sweep may have been waiting on the wire.
            self.domain.device.sweep();
        }
    }

    /// Returns whether the peer stopped doing what `busy` describes in time.
    fn await_visitor(&self, busy: impl Fn(u32) -> bool) -> bool {
        let start = Instant::now();
        let mut left = false;
        wait_until(|| {
            left = !busy(self.visitor());
            left || start.elapsed() >= VISITOR_PATIENCE
        });
        left
    }

    /// Waits for the peer to let go of a revoked key. One that does not loses its connection; it
    /// can then write only to a memory file that no region will use again.
    pub fn await_release_of(&self, key: u32) {
        if !self.await_visitor(|visitor| visitor == key) {
            self.fail_soon();
            self.remote.lock().as_ref().inspect(|(wire, _)| wire.hang_up());
        }
    }

    /// Puts carried payloads in place, from outside the data path.
    pub fn land_now(&self) {
        self.unless_destroyed(|this| this.land(&gate::enter()));
    }

    pub fn ask_peer_to_sweep(&self) {
        if let Some((wire, peer)) = &*self.remote.lock() {
            let requested = &peer.board.sweep_requested.0;
            if requested.swap(1, SeqCst) == 0 && !wire.ask(Service::Sweep) {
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

fn shape_of(sizes: &Sizes) -> Shape {
    Shape { depth: sizes.receive_depth, segments: sizes.receive_segments }
}

impl Task for QueuePair {
    fn run(self: Arc<Self>) {
        self.unless_destroyed(|this| {
            if this.inbox.has_failed() {
                this.wind_down()
            } else {
                this.look_at_backlog(&gate::enter())
            }
        });
    }
}

impl provider::QueuePair for QueuePair {
    fn number(&self) -> u32 {
        self.number
    }

    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn state(&self) -> Result<u32> {
        let failed = self.inbox.has_failed();
        Ok(if failed { queue_pair_state::ERROR } else { self.send_state(&gate::enter()) })
    }

    fn post_send(&self, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<usize> {
        self.send(chain, guard)
    }

    fn post_receive(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize> {
        self.offer(chain, guard)
    }

    unsafe fn destroy(&self) {
        if std::mem::replace(&mut *self.destroyed.lock(), true) {
            return;
        }
        self.abandon_sends(&gate::enter());
        self.mark_failed();
        let introduced = self.inbox_file.lock().take().is_none();
        if introduced {
            barrier::across_processes();
            self.await_visitor(|visitor| visitor != 0);
        }
        self.send_queue.forget(self, None, &gate::enter());
        self.receive_queue.forget(self, self.member.get().copied(), &gate::enter());
        self.domain.connected.lock().remove(&self.serial);
        self.forget_peer();
        gate::synchronize();
    }
}
