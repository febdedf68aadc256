//! A listening Unix socket. The progress thread accepts its connections, and passes each one's
//! first message to a handler.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use slab::Slab;

use super::control_socket::{ControlSocket, EMPTY_BUFFER, Received};
use crate::error::{Attempt, Error, Result};
use crate::reactor::{self, Reactor, Task, Watch};

/// How long to stop accepting when we are out of descriptors, so as not to spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Listens until it is dropped.
pub struct UnixAcceptor(Arc<Listener>);

/// Takes a new socket and its first message. The socket closes unless the handler keeps it.
type Handler = Box<dyn Fn(&Arc<ControlSocket>, Received<'_>) + Send + Sync>;

struct Listener {
    reactor: &'static Reactor,
    handler: Handler,
    /// `None` once closed, so that the name is free at once whoever still holds the listener.
    open: Mutex<Option<Open>>,
}

struct Open {
    watch: Option<Watch>,
    socket: Arc<ControlSocket>,
    pending_sockets: Slab<(Watch, Arc<PendingSocket>)>,
}

/// A socket that has connected and whose first message has not come yet.
struct PendingSocket {
    socket: Arc<ControlSocket>,
    number: usize,
    listener: Weak<Listener>,
}

impl UnixAcceptor {
    pub fn open(
        socket: ControlSocket,
        handler: impl Fn(&Arc<ControlSocket>, Received<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        socket.listen().attempting("listen on the embedded device")?;
        let open = Mutex::new(Some(Open {
            watch: None,
            socket: Arc::new(socket),
            pending_sockets: Slab::new(),
        }));
        let listener =
            Arc::new(Listener { reactor: reactor::get()?, handler: Box::new(handler), open });
        listener.accept_one().map(|()| Self(listener))
    }
}

impl Drop for UnixAcceptor {
    fn drop(&mut self) {
        self.0.open.lock().take();
    }
}

impl Listener {
    fn accept_one(self: &Arc<Self>) -> Result<()> {
        let Some(open) = &mut *self.open.lock() else { return Ok(()) };
        let me = Arc::downgrade(self);
        // Any early return leaves the socket unwatched.
        let watch = match open.watch.take() {
            Some(watch) => watch,
            None => self.reactor.watch(open.socket.clone(), me.clone())?,
        };
        match open.socket.accept() {
            Ok(socket) if socket.peer_is_same_user() => {
                let (socket, vacancy) = (Arc::new(socket), open.pending_sockets.vacant_entry());
                let pending =
                    Arc::new(PendingSocket { socket, number: vacancy.key(), listener: me });
                let task = Arc::downgrade(&pending);
                vacancy.insert((self.reactor.watch(pending.socket.clone(), task)?, pending));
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
        if self.accept_one().is_err() {
            let me = Arc::downgrade(&self);
            self.reactor.after(ACCEPT_BACKOFF, me);
        }
    }
}

impl Task for PendingSocket {
    fn run(self: Arc<Self>) {
        let mut buffer = EMPTY_BUFFER;
        let received = self.socket.receive(&mut buffer);
        let Some(listener) =
            self.listener.upgrade().filter(|_| !matches!(received, Received::Nothing))
        else {
            return;
        };
        let is_open = listener
            .open
            .lock()
            .as_mut()
            .map(|open| open.pending_sockets.remove(self.number))
            .is_some();
        if is_open {
            (listener.handler)(&self.socket, received);
        }
    }
}
