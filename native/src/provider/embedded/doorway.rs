//! A listening socket. The progress thread takes its callers, and passes on each one's first note.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use slab::Slab;

use super::wire::{Arrival, ROOM, Wire};
use crate::error::{Attempt, Error, Result};
use crate::reactor::{self, Reactor, Task, Watch};

/// How long to leave callers waiting when we are out of descriptors, in place of spinning.
const PAUSE: Duration = Duration::from_millis(50);

/// Listens until it is dropped.
pub struct Doorway(Arc<Listener>);

/// A wire that it does not keep is hung up.
type Greeter = Box<dyn Fn(&Arc<Wire>, Arrival<'_>) + Send + Sync>;

struct Listener {
    reactor: &'static Reactor,
    greet: Greeter,
    /// `None` once closed, so that the name is free at once whoever still holds the listener.
    open: Mutex<Option<Open>>,
}

struct Open {
    watch: Option<Watch>,
    wire: Arc<Wire>,
    callers: Slab<(Watch, Arc<Caller>)>,
}

/// A socket that has connected and whose first note has not come yet.
struct Caller {
    wire: Arc<Wire>,
    number: usize,
    listener: Weak<Listener>,
}

impl Doorway {
    pub fn open(
        wire: Wire,
        greet: impl Fn(&Arc<Wire>, Arrival<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        wire.listen().attempting("listen on the embedded device")?;
        let open =
            Mutex::new(Some(Open { watch: None, wire: Arc::new(wire), callers: Slab::new() }));
        let listener =
            Arc::new(Listener { reactor: reactor::get()?, greet: Box::new(greet), open });
        listener.accept_callers().map(|()| Self(listener))
    }
}

impl Drop for Doorway {
    fn drop(&mut self) {
        self.0.open.lock().take();
    }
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
        let Some(listener) =
            self.listener.upgrade().filter(|_| !matches!(arrival, Arrival::Nothing))
        else {
            return;
        };
        let is_open =
            listener.open.lock().as_mut().map(|open| open.callers.remove(self.number)).is_some();
        if is_open {
            (listener.greet)(&self.wire, arrival);
        }
    }
}
