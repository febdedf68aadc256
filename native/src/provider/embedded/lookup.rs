//! The lookup of a datagram service, which is one question and one answer; and the joining of a
//! multicast group, which needs neither.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::path::{garbled, padded};
use super::wire::{Arrival, Note, ROOM, Space, Wire};
use super::{Device, shared};
use crate::abi::codes::{defaults, limit, purpose};
use crate::abi::records::Route;
use crate::error::{Attempt, Error, Result};
use crate::provider::connection::{self, CmEvent, Destination, IdOptions, Observer, Parameters};
use crate::provider::{self, gid};
use crate::reactor::{self, Task, Watch};

pub struct Lookup {
    device: &'static Arc<Device>,
    local: SocketAddr,
    remote: SocketAddr,
    options: IdOptions,
    is_incoming: bool,
    destination: OnceLock<Destination>,
    observer: OnceLock<Weak<dyn Observer>>,
    wire: Mutex<Option<(Arc<Wire>, Option<Watch>)>>,
}

impl Lookup {
    pub fn outgoing(remote: SocketAddr, options: IdOptions) -> Result<Arc<dyn connection::CmId>> {
        let (wire, port) = Wire::bind(Space::Datagrams, 0)
            .attempting(format_args!("get a port to reach {remote}"))?;
        let lookup = Self::new(Arc::new(wire), (remote.ip(), port).into(), remote, options, false)?;
        if options.joins_group() {
            lookup.find(gid::of(remote.ip()), limit::NUMBER);
        }
        Ok(lookup)
    }

    pub fn incoming(
        wire: Arc<Wire>,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> Result<Arc<dyn connection::CmId>> {
        Ok(Self::new(
            wire,
            local,
            remote,
            IdOptions { purpose: purpose::LOOKUP, type_of_service: None },
            true,
        )?)
    }

    fn new(
        wire: Arc<Wire>,
        local: SocketAddr,
        remote: SocketAddr,
        options: IdOptions,
        is_incoming: bool,
    ) -> Result<Arc<Self>> {
        let (destination, observer, wire) =
            (OnceLock::new(), OnceLock::new(), Some((wire, None)).into());
        Ok(Arc::new(Self {
            device: shared()?,
            local,
            remote,
            options,
            is_incoming,
            destination,
            observer,
            wire,
        }))
    }

    fn find(&self, gid: Ipv6Addr, number: u32) {
        let traffic_class = self.options.type_of_service.unwrap_or(0).into();
        let route = Route { port: 1, traffic_class, ..Route::default() }.to(gid);
        self.destination.get_or_init(|| Destination {
            route,
            number,
            queue_key: defaults::QUEUE_KEY,
        });
    }

    fn wire(&self) -> Option<Arc<Wire>> {
        self.wire.lock().as_ref().map(|(wire, _)| wire.clone())
    }

    fn tell(&self, notice: CmEvent) {
        self.observer.get().and_then(Weak::upgrade).inspect(|observer| observer.on_event(notice));
    }
}

impl Task for Lookup {
    fn run(self: Arc<Self>) {
        let (Some(wire), mut room) = (self.wire(), ROOM) else { return };
        let notice = match wire.receive(&mut room) {
            Arrival::Nothing => return,
            Arrival::Note(Note::Found { process, number, private_data }, _) => {
                self.find(Ipv6Addr::from_bits(process), number);
                CmEvent::Established(Some(padded(private_data, limit::ANSWER_DATA)))
            }
            Arrival::Note(Note::Reject { private_data }, _) => {
                CmEvent::Rejected(padded(private_data, limit::ANSWER_DATA))
            }
            Arrival::Note(Note::WrongAddress, _) => CmEvent::NobodyListening,
            Arrival::HungUp => CmEvent::Ended,
            _ => CmEvent::Failed(garbled(self.remote)),
        };
        self.wire.lock().take();
        self.tell(notice);
    }
}

impl connection::CmId for Lookup {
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
        self.options.purpose
    }

    fn port(&self) -> u8 {
        1
    }

    fn destination(&self) -> Option<Destination> {
        self.destination.get().copied()
    }

    fn start(self: Arc<Self>, observer: Weak<dyn Observer>) -> Result<()> {
        self.observer.get_or_init(|| observer);
        if !self.is_incoming {
            self.tell(CmEvent::Resolved);
        }
        Ok(())
    }

    fn connect(self: Arc<Self>, _: Arc<dyn provider::QueuePair>, with: &Parameters) -> Result<()> {
        let Some(wire) = self.wire() else { return Ok(()) };
        match wire.connect(&Space::Datagrams.name_of(self.remote.port())) {
            Ok(()) => {}
            Err(Errno::CONNREFUSED) => {
                self.tell(CmEvent::NobodyListening);
                return Ok(());
            }
            Err(cause) => return Err(Error::os(format_args!("connect to {}", self.remote), cause)),
        }
        wire.send(
            Note::Lookup { from: self.local, to: self.remote, private_data: &with.private_data },
            &[],
        );
        if let Some((wire, watch)) = &mut *self.wire.lock() {
            *watch = Some(reactor::get()?.watch(wire.clone(), Arc::<Self>::downgrade(&self))?);
        }
        Ok(())
    }

    fn accept(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        with: &Parameters,
    ) -> Result<()> {
        self.device.switchboard.open(self.device)?;
        let (process, number, private_data) =
            (self.device.board.process, queue_pair.number(), &with.private_data);
        let wire = self.wire.lock().take();
        wire.inspect(|(wire, _)| _ = wire.send(Note::Found { process, number, private_data }, &[]));
        self.tell(CmEvent::Established(None));
        Ok(())
    }

    fn reject(&self, private_data: &[u8]) {
        self.wire().map(|wire| wire.send(Note::Reject { private_data }, &[]));
    }

    fn end(&self) {
        self.wire.lock().take();
    }
}
