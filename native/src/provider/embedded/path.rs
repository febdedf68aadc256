//! One side of a connection on the embedded device: the handshake, then the peer's notes.
//!
//! The connecting side sends `Request`, gets `Accept` and answers `Ready`. Hanging up is the only
//! way to disconnect, so a peer that dies looks the same as one that leaves.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::link::Link;
use super::lookup::Lookup;
use super::queue_pair::QueuePair;
use super::wire::{Arrival, Note, ROOM, Space, Wire};
use super::{Device, shared};
use crate::abi::codes::{limit, purpose};
use crate::error::{Attempt, Error, Result, fail};
use crate::provider::connection::{self, CmEvent, IdOptions, Observer, Parameters};
use crate::provider::{self, own};
use crate::reactor::{self, Task, Watch};

pub struct CmId {
    device: &'static Arc<Device>,
    local: SocketAddr,
    remote: SocketAddr,
    type_of_service: u8,
    /// Held while the queue pair is being changed, so that nothing happens to it after `end` returns.
    turn: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` once the path has ended.
    wire: Option<Arc<Wire>>,
    watch: Option<Watch>,
    observer: Option<Weak<dyn Observer>>,
    queue_pair: Weak<QueuePair>,
    handshake: Handshake,
}

#[derive(Default)]
enum Handshake {
    #[default]
    Idle,
    AwaitingAccept(Parameters),
    Requested(Link),
    AwaitingReady(Link),
}

pub fn id_to(
    remote: SocketAddr,
    source: Option<SocketAddr>,
    options: IdOptions,
) -> Result<Arc<dyn connection::CmId>> {
    if options.purpose != purpose::CONNECTION {
        return Lookup::outgoing(remote, options);
    }
    let (wire, port) = Wire::bind(Space::Connections, 0)
        .attempting(format_args!("get a port to reach {remote}"))?;
    // The source is only a name here: the peer is told of it, and nothing is routed by it.
    let mut local = source.filter(|source| !source.ip().is_unspecified()).unwrap_or(remote);
    local.set_port(source.map(|source| source.port()).filter(|port| *port != 0).unwrap_or(port));
    Ok(CmId::new(
        Arc::new(wire),
        local,
        remote,
        options.type_of_service.unwrap_or(0),
        Handshake::Idle,
    )?)
}

/// Hardware delivers private data padded to its limit, so programs must not rely on its length.
pub fn padded(private_data: &[u8], limit: u32) -> Vec<u8> {
    let mut padded = private_data.to_vec();
    padded.resize(limit as usize, 0);
    padded
}

pub fn garbled(remote: SocketAddr) -> Error {
    fail!(
        DEVICE,
        "Cannot talk to {}: it speaks another version of the embedded device's protocol. Use \
             the same version of Verbena in both programs.",
        remote
    )
}

impl CmId {
    pub fn incoming(
        link: Link,
        local: SocketAddr,
        remote: SocketAddr,
        type_of_service: u8,
    ) -> Result<Arc<dyn connection::CmId>> {
        Ok(Self::new(
            link.wire.clone(),
            local,
            remote,
            type_of_service,
            Handshake::Requested(link),
        )?)
    }

    fn new(
        wire: Arc<Wire>,
        local: SocketAddr,
        remote: SocketAddr,
        type_of_service: u8,
        handshake: Handshake,
    ) -> Result<Arc<Self>> {
        let state = Mutex::new(State { wire: Some(wire), handshake, ..State::default() });
        Ok(Arc::new(Self {
            device: shared()?,
            local,
            remote,
            type_of_service,
            turn: Mutex::default(),
            state,
        }))
    }

    fn watch(self: &Arc<Self>, state: &mut State) -> Result<()> {
        if let Some(wire) = &state.wire {
            let task = Arc::downgrade(self);
            state.watch = Some(reactor::get()?.watch(wire.clone(), task)?);
        }
        Ok(())
    }

    fn tell(&self, notice: CmEvent) {
        let observer = self.state.lock().observer.as_ref().and_then(Weak::upgrade);
        observer.inspect(|observer| observer.on_event(notice));
    }

    fn read(
        &self,
        note: Note<'_>,
        files: Vec<OwnedFd>,
        wire: &Arc<Wire>,
    ) -> Result<Option<CmEvent>> {
        let (_turn, mut state) = (self.turn.lock(), self.state.lock());
        let queue_pair = state.queue_pair.upgrade();
        let handshake = std::mem::take(&mut state.handshake);
        drop(state);
        Ok(Some(match (note, handshake, queue_pair) {
            (Note::Service(service), Handshake::Idle, Some(queue_pair)) => {
                queue_pair.serve(service, &files, wire);
                return Ok(None);
            }
            (
                Note::Accept { card, private_data },
                Handshake::AwaitingAccept(with),
                Some(queue_pair),
            ) => {
                let link = Link::new(wire.clone(), card, files)?;
                queue_pair.activate(&with.retries, self.type_of_service);
                wire.send(Note::Ready, &[]);
                queue_pair.attach(&mut queue_pair.life.lock(), link);
                CmEvent::Established(Some(padded(private_data, limit::ACCEPT_DATA)))
            }
            (Note::Ready, Handshake::AwaitingReady(link), Some(queue_pair)) => {
                queue_pair.attach(&mut queue_pair.life.lock(), link);
                CmEvent::Established(None)
            }
            (Note::Reject { private_data }, Handshake::AwaitingAccept(_), _) => {
                CmEvent::Rejected(padded(private_data, limit::REJECT_DATA))
            }
            (Note::WrongAddress, Handshake::AwaitingAccept(_), _) => CmEvent::NobodyListening,
            (_, _, None) => CmEvent::Ended,
            _ => return Err(garbled(self.remote)),
        }))
    }

    fn close(&self) {
        let (_turn, mut state) = (self.turn.lock(), self.state.lock());
        let observer = state.observer.clone();
        let ended = std::mem::replace(&mut *state, State { observer, ..State::default() });
        drop(state);
        // Before hanging up, which tells the peer that we have stopped touching its memory.
        ended.queue_pair.upgrade().inspect(|queue_pair| queue_pair.disconnect());
        ended.wire.inspect(|wire| wire.hang_up());
    }
}

impl Task for CmId {
    fn run(self: Arc<Self>) {
        let Some(wire) = self.state.lock().wire.clone() else { return };
        let mut room = ROOM;
        let notice = match wire.receive(&mut room) {
            Arrival::Nothing => None,
            Arrival::Note(note, files) => {
                self.read(note, files, &wire).unwrap_or_else(|error| Some(CmEvent::Failed(error)))
            }
            Arrival::Garbled => Some(CmEvent::Failed(garbled(self.remote))),
            Arrival::HungUp => {
                self.close();
                Some(CmEvent::Ended)
            }
        };
        if let Some(notice) = notice {
            self.tell(notice);
        }
    }
}

impl connection::CmId for CmId {
    fn device(&self) -> Arc<dyn provider::Device> {
        self.device.clone()
    }

    fn local_address(&self) -> SocketAddr {
        self.local
    }

    fn remote_address(&self) -> SocketAddr {
        self.remote
    }

    fn purpose(&self) -> u32 {
        purpose::CONNECTION
    }

    fn port(&self) -> u8 {
        1
    }

    fn start(self: Arc<Self>, observer: Weak<dyn Observer>) -> Result<()> {
        let mut state = self.state.lock();
        state.observer = Some(observer);
        if matches!(state.handshake, Handshake::Requested(_)) {
            return self.watch(&mut state);
        }
        drop(state);
        self.tell(CmEvent::Resolved);
        Ok(())
    }

    fn connect(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        with: &Parameters,
    ) -> Result<()> {
        let queue_pair: Arc<QueuePair> = own(queue_pair)?;
        let mut state = self.state.lock();
        let Some(wire) = state.wire.clone() else {
            queue_pair.disconnect();
            return Ok(());
        };
        state.queue_pair = Arc::downgrade(&queue_pair);
        match wire.connect(&Space::Connections.name_of(self.remote.port())) {
            Ok(()) => {}
            Err(Errno::CONNREFUSED) => {
                drop(state);
                self.tell(CmEvent::NobodyListening);
                return Ok(());
            }
            Err(cause) => return Err(Error::os(format_args!("connect to {}", self.remote), cause)),
        }
        state.handshake = Handshake::AwaitingAccept(with.clone());
        queue_pair.introduce(&mut queue_pair.life.lock(), |card, files| {
            let (from, to, private_data) = (self.local, self.remote, &with.private_data);
            wire.send(
                Note::Request {
                    card,
                    from,
                    to,
                    type_of_service: self.type_of_service,
                    private_data,
                },
                files,
            );
        })?;
        self.watch(&mut state)
    }

    fn accept(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        with: &Parameters,
    ) -> Result<()> {
        let queue_pair: Arc<QueuePair> = own(queue_pair)?;
        let mut state = self.state.lock();
        let Handshake::Requested(link) = std::mem::take(&mut state.handshake) else {
            queue_pair.disconnect();
            return Ok(());
        };
        let wire = link.wire.clone();
        state.queue_pair = Arc::downgrade(&queue_pair);
        state.handshake = Handshake::AwaitingReady(link);
        queue_pair.activate(&with.retries, self.type_of_service);
        let life = &mut queue_pair.life.lock();
        queue_pair.introduce(life, |card, files| {
            wire.send(Note::Accept { card, private_data: &with.private_data }, files);
        })
    }

    fn reject(&self, private_data: &[u8]) {
        self.state.lock().wire.as_ref().map(|wire| wire.send(Note::Reject { private_data }, &[]));
    }

    fn end(&self) {
        self.close();
    }
}
