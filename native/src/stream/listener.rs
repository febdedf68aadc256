//! A listening socket. As TCP does, it completes handshakes by itself, up to its backlog.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::selectable::{Bell, Source, Watcher};
use super::socket::Stream;
use super::wire_format::Greeting;
use crate::abi::codes::ready;
use crate::abi::records::StreamSettings;
use crate::cm::{Choice, Connection, Listener, Sink};
use crate::error::{Error, Result};
use crate::handle::{Resource, named};
use crate::reactor::{self, Reactor, Task};
use crate::sync::gate::{self, Guard};
use crate::wait::Signal;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// An IPv6 address, which may map an IPv4 one, and a prefix length.
const NETWORK: usize = 17;

pub struct StreamListener {
    listener: Arc<Listener>,
    /// Pairs of networks: ours that a request may be for, and the peer's that it may come from.
    welcome: Vec<u8>,

    /// `None` once closed.
    hall: Mutex<Option<Hall>>,
    has_guests: AtomicBool,
    bell: Bell,
    reactor: &'static Reactor,
    me: Weak<Self>,
}

#[derive(Default)]
struct Hall {
    settings: StreamSettings,
    entering: Vec<Arc<Stream>>,
    guests: VecDeque<Arc<Stream>>,
    /// Why this side last had to turn a request away.
    trouble: Option<Error>,
}

impl Hall {
    fn is_full(&self) -> bool {
        (self.entering.len() + self.guests.len()) as u64 >= self.settings.backlog
    }
}

named!(StreamListener, StreamListener, "server socket");

impl Resource for StreamListener {
    fn close(&self) {
        self.listener.close();
        let hall = self.hall.lock().take().unwrap_or_default();
        for stream in hall.entering.into_iter().chain(hall.guests) {
            stream.leave(true);
            stream.close();
        }
    }

    fn signal(&self) -> Option<&Signal> {
        Some(&self.bell.signal)
    }
}

impl StreamListener {
    pub fn bind(
        address: SocketAddr,
        choice: Choice<'_>,
        settings: StreamSettings,
        welcome: Vec<u8>,
    ) -> Result<Arc<Self>> {
        let (reactor, listener) =
            (reactor::get()?, Listener::bind(address, choice, Sink::default())?);
        let doorman = Arc::new_cyclic(|me| Self {
            listener,
            welcome,

            hall: Some(Hall { settings, ..Hall::default() }).into(),
            has_guests: false.into(),
            bell: Bell::default(),
            reactor,
            me: me.clone(),
        });
        doorman.listener.report_to(Sink::Task(doorman.me.clone()));
        doorman.notice(0);
        Ok(doorman)
    }

    pub fn port(&self) -> u16 {
        self.listener.address().port()
    }

    pub fn set_receive_buffer(&self, bytes: u64) {
        if let Some(hall) = &mut *self.hall.lock() {
            hall.settings.receive_buffer = bytes;
        }
    }

    /// The oldest connection that is made. With none, it fails once for requests that we could not take.
    pub fn accept(&self) -> Result<Option<Arc<Stream>>> {
        let Some(hall) = &mut *self.hall.lock() else { return Ok(None) };
        if hall.is_full() {
            self.notice(0);
        }
        let guest = hall.guests.pop_front();
        let trouble = hall.trouble.take_if(|_| guest.is_none());
        self.has_guests.store(!hall.guests.is_empty() || hall.trouble.is_some(), SeqCst);
        trouble.map_or(Ok(guest), Err)
    }

    fn is_welcome(&self, request: &Connection) -> bool {
        let (ours, theirs) = (request.id.local_address().ip(), request.id.remote_address().ip());
        request.inspect(|progress| Greeting::parse(&progress.private_data).is_ok())
            && (self.welcome.chunks_exact(2 * NETWORK))
                .any(|pair| contains(&pair[..NETWORK], ours) && contains(&pair[NETWORK..], theirs))
    }

    fn admit(&self, request: Arc<Connection>, hall: &mut Hall) {
        if !self.is_welcome(&request) {
            // This fails only if the peer has given up.
            let _ = request.reject(&[]);
            return request.disconnect();
        }
        match Stream::over(request, hall.settings, Instant::now() + HANDSHAKE_LIMIT) {
            Ok(stream) => {
                stream.bell().add(self.me.clone(), 0);
                hall.entering.push(stream);
            }
            Err(cause) => hall.trouble = Some(cause),
        }
    }

    /// Moves on the streams whose handshakes have ended.
    fn usher(&self, hall: &mut Hall) {
        for stream in std::mem::take(&mut hall.entering) {
            if stream.check(ready::CONNECT, true, &gate::enter()) == 0 {
                hall.entering.push(stream);
                continue;
            }
            stream.bell().remove(self);
            match stream.with(|circuit, _| circuit.is_connected()) {
                Some(Ok(_)) => hall.guests.push_back(stream),
                _ => stream.close(),
            }
        }
    }
}

fn contains(network: &[u8], address: IpAddr) -> bool {
    let bits = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    let difference = bits ^ u128::from_be_bytes(std::array::from_fn(|at| network[at]));
    difference.leading_zeros() >= network[NETWORK - 1].into()
}

impl Task for StreamListener {
    fn run(self: Arc<Self>) {
        let Some(hall) = &mut *self.hall.lock() else { return };
        self.usher(hall);
        // One at a time, since each takes a while and other connections need this thread too.
        if !hall.is_full() {
            if let Some(request) = self.listener.take(Sink::default()) {
                self.admit(request, hall);
                self.notice(0);
            }
        }
        if (!hall.guests.is_empty() || hall.trouble.is_some())
            && !self.has_guests.swap(true, SeqCst)
        {
            self.bell.ring();
        }
    }
}

impl Watcher for StreamListener {
    fn notice(&self, _: u32) {
        self.reactor.after(Duration::ZERO, self.me.clone());
    }
}

impl Source for StreamListener {
    fn look(&self, interest: u32, _: bool, _: &Guard) -> u32 {
        if self.has_guests.load(SeqCst) { interest & ready::ACCEPT } else { 0 }
    }

    fn bell(&self) -> &Bell {
        &self.bell
    }
}
