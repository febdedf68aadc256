//! Listening on the embedded device.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use slab::Slab;

use super::link::Link;
use super::path::{Path, padded};
use super::wire::{Arrival, Note, ROOM, Wire};
use crate::abi::codes::limit;
use crate::error::{Attempt, Error, Result};
use crate::provider::connection::{self, Reception, address_in_use};
use crate::reactor::{self, Reactor, Task, Watch};

/// How long to leave callers waiting when we are out of descriptors, in place of spinning.
const PAUSE: Duration = Duration::from_millis(50);

struct Listener {
    address: SocketAddr,
    reactor: &'static Reactor,
    reception: Weak<dyn Reception>,
    /// `None` once closed, so that the port is free at once whoever still holds the listener.
    open: Mutex<Option<Open>>,
}

struct Open {
    watch: Option<Watch>,
    wire: Arc<Wire>,
    callers: Slab<(Watch, Arc<Caller>)>,
}

/// A socket that has connected and whose request has not come yet.
struct Caller {
    wire: Arc<Wire>,
    number: usize,
    listener: Weak<Listener>,
}

struct Binding(Arc<Listener>);

pub fn listen(
    mut address: SocketAddr,
    reception: Weak<dyn Reception>,
) -> Result<Box<dyn connection::Binding>> {
    let attempt = format!("listen on {address}");
    let (wire, port) = Wire::bind(address.port()).map_err(|cause| match cause {
        Errno::ADDRINUSE => address_in_use(address, "the embedded device"),
        _ => Error::os(&attempt, cause),
    })?;
    wire.listen().attempting(&attempt)?;
    address.set_port(port);
    let open = Mutex::new(Some(Open { watch: None, wire: Arc::new(wire), callers: Slab::new() }));
    let listener = Arc::new(Listener { address, reactor: reactor::get()?, reception, open });
    listener.accept_callers()?;
    Ok(Box::new(Binding(listener)))
}

impl Listener {
    fn accept_callers(self: &Arc<Self>) -> Result<()> {
        let Some(open) = &mut *self.open.lock() else { return Ok(()) };
        let me = Arc::downgrade(self);
        // Any early return leaves the socket unwatched.
        let watch = match open.watch.take() {
            Some(watch) => watch,
            None => self.reactor.watch(open.wire.clone(), me.clone())?,
        };
        match open.wire.accept() {
            Ok(wire) if wire.leads_to_our_user() => {
                let (wire, vacancy) = (Arc::new(wire), open.callers.vacant_entry());
                let caller = Arc::new(Caller { wire, number: vacancy.key(), listener: me });
                let task = Arc::downgrade(&caller);
                vacancy.insert((self.reactor.watch(caller.wire.clone(), task)?, caller));
            }
            Ok(_) | Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(cause) => return Err(Error::os("accept a connection", cause)),
        }
        open.watch = Some(watch);
        Ok(())
    }

    fn answers_for(&self, address: SocketAddr) -> bool {
        self.address.ip().is_unspecified() || self.address.ip() == address.ip()
    }
}

impl Task for Listener {
    fn run(self: Arc<Self>) {
        if self.accept_callers().is_err() {
            let me = Arc::downgrade(&self);
            self.reactor.after(PAUSE, me);
        }
    }
}

impl Task for Caller {
    fn run(self: Arc<Self>) {
        let mut room = ROOM;
        let arrival = self.wire.receive(&mut room);
        let Some(listener) = self.listener.upgrade() else { return };
        if matches!(arrival, Arrival::Nothing) {
            return;
        }
        listener.open.lock().as_mut().map(|open| open.callers.remove(self.number));
        match arrival {
            Arrival::Note(Note::Request { card, from, to, private_data }, files)
                if listener.answers_for(to) =>
            {
                // If we cannot take the request, the socket closes, which the caller sees as a rejection.
                let link = Link::new(self.wire.clone(), card, files);
                let path = link.and_then(|link| Path::incoming(link, to, from));
                if let (Ok(path), Some(reception)) = (path, listener.reception.upgrade()) {
                    reception.request(path, padded(private_data, limit::CONNECT_DATA));
                }
            }
            // A caller of another version finds this garbled, and says so.
            _ => {
                self.wire.send(Note::WrongAddress, &[]);
            }
        }
    }
}

impl connection::Binding for Binding {
    fn port(&self) -> u16 {
        self.0.address.port()
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        self.0.open.lock().take();
    }
}
