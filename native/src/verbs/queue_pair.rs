//! Queue pairs: their making, their users and their groups. `states` steps them.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use parking_lot::Mutex;

use super::states::Local;
use super::target::{self, Target};
use super::{CompletionQueue, Domain, SharedReceiveQueue, within};
use crate::abi::codes::{capability, defaults, purpose, queue_pair_state, transport};
use crate::abi::records::{QueueInitAttributes, QueuePairInfo};
use crate::error::{Result, fail};
use crate::handle::{self, Resource, named};
use crate::provider::{self, QueuePairInit, Sizes, gid, same_device};
use crate::sync::gate;

pub struct QueuePair {
    pub backend: Arc<dyn provider::QueuePair>,
    pub domain: Domain,
    pub(super) target: Target,
    /// Held throughout a change of state.
    pub(super) local: Mutex<Local>,
    user: Mutex<User>,
    groups: Mutex<Vec<(Ipv6Addr, u16)>>,
    shared_queue: Option<Arc<SharedReceiveQueue>>,
}

enum User {
    Nobody,
    /// A connection, and how to end it.
    Connection(Box<dyn FnOnce() + Send>),
    Closed,
}

named!(QueuePair, QueuePair, "queue pair");

impl Resource for QueuePair {
    fn close(&self) {
        let mut groups = self.groups.lock();
        for (group, lid) in groups.drain(..) {
            // A failure shows when the queue pair cannot be destroyed.
            let _ = self.backend.set_attached(group, lid, false);
        }
        // SAFETY: posts reach the queue pair through its handle and inside the gate, and `close`
        // runs after both are past.
        unsafe { self.backend.destroy() };
        drop(groups);
        self.release_headers();
        let user = std::mem::replace(&mut *self.user.lock(), User::Closed);
        if let User::Connection(end) = user {
            end();
        }
    }
}

impl QueuePair {
    pub fn create(
        domain: &Domain,
        queues: [&CompletionQueue; 2],
        shared_queue: Option<Arc<SharedReceiveQueue>>,
        options: &QueueInitAttributes,
    ) -> Result<QueuePairInfo> {
        let (kind, token) = (options.transport as u32, handle::next_token());
        check_parts(domain, queues, shared_queue.as_deref(), kind)?;
        let (sizes, local) = (
            sizes_for(domain, options, shared_queue.is_some())?,
            Local::new(&domain.device, options)?,
        );
        if kind == transport::DATAGRAM {
            queues[1].has_datagrams.store(true, Release);
        }
        let [send_queue, receive_queue] = queues.map(|queue| queue.backend.clone());
        let shared = shared_queue.as_ref().map(|shared| shared.backend.clone());
        let plan = QueuePairInit {
            transport: kind,
            send_queue,
            receive_queue,
            shared_queue: shared,
            sizes,
            token,
        };
        let backend = domain.backend.clone().create_queue_pair(plan)?;

        let open = || {
            let sizes = backend.sizes();
            let target =
                Target::new(domain, backend.clone().queues(), kind, sizes, sizes.receive_depth)?;
            let info = QueuePairInfo { token, number: backend.number().into(), ..target.info() };
            let (user, groups) = (User::Nobody.into(), Mutex::default());
            let created = Self {
                backend: backend.clone(),
                domain: domain.clone(),
                target,
                local: local.into(),
                user,
                groups,
                shared_queue,
            };
            created.start(&created.local.lock())?;
            Ok(QueuePairInfo { handle: handle::insert(Arc::new(created))?, ..info })
        };
        // SAFETY: no handle names the queue pair, so nothing can post to it.
        open().inspect_err(|_| unsafe { backend.destroy() })
    }

    /// Gives the queue pair to a connection on `device`. Closing or resetting it will call `end`. A
    /// lookup only reads its number, so one datagram queue pair serves any number of those.
    pub fn claim(
        &self,
        device: &Arc<dyn provider::Device>,
        (use_for, attempt): (u32, &str),
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<dyn provider::QueuePair>> {
        if !same_device(device, &self.target.device.0) {
            return Err(fail!(
                ARGUMENT,
                "Cannot {attempt}: the connection is on {} and the queue pair on {}. Create the \
                 queue pair on the connection's device().",
                device.name(),
                self.target.device.0.name()
            ));
        }
        let now = self.backend.query()?.0;
        let why = match (use_for, self.target.transport) {
            (purpose::CONNECTION, transport::RELIABLE) => None,
            (purpose::CONNECTION, transport::UNRELIABLE) => Some(
                "the connection manager makes only reliable connections. Use QueuePair.connect",
            ),
            (purpose::CONNECTION, _) => Some(
                "the queue pair is for datagrams. Resolve and listen with RouteOptions.datagramService",
            ),
            (_, transport::DATAGRAM) if now.queue_key == u64::from(defaults::QUEUE_KEY) => {
                return Ok(self.backend.clone());
            }
            _ => Some(
                "a datagram service needs a datagram queue pair with the default queue key. Create one",
            ),
        };
        if let Some(why) = why {
            return Err(fail!(ARGUMENT, "Cannot {attempt}: {why}."));
        }
        match &mut *self.user.lock() {
            User::Closed => Err(handle::closed(attempt, "queue pair")),
            user @ User::Nobody if now.state == u64::from(queue_pair_state::INITIALIZED) => {
                *user = User::Connection(Box::new(end));
                Ok(self.backend.clone())
            }
            _ => Err(fail!(
                STATE,
                "Cannot {attempt}: the queue pair was given to a connection before, or has left its \
                 INITIALIZED state. Create a new one for each attempt."
            )),
        }
    }

    /// Call it once the device has dropped this queue pair's receives and completions.
    pub(super) fn release_headers(&self) {
        let guard = gate::enter();
        self.target.headers.as_ref().inspect(|own| own.renew(&guard));
        let shared = self.shared_queue.as_ref().and_then(|shared| shared.target.headers.as_ref());
        shared.inspect(|shared| shared.release(self.backend.take_dropped_ids(), &guard));
    }

    pub(super) fn has_connection(&self) -> bool {
        matches!(*self.user.lock(), User::Connection(_))
    }

    pub(super) fn end_connection(&self) {
        let mut user = self.user.lock();
        if matches!(*user, User::Connection(_)) {
            if let User::Connection(end) = std::mem::replace(&mut *user, User::Nobody) {
                drop(user);
                end();
            }
        }
    }

    /// Joins or leaves a multicast group. Doing either twice does nothing.
    pub fn set_attached(&self, group: Ipv6Addr, lid: u16, attached: bool) -> Result<()> {
        const ATTEMPT: &str = "attach to a multicast group";
        self.target.device.require(capability::MULTICAST, ATTEMPT)?;
        if !self.target.is_datagram() {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT}: only datagram queue pairs can. Create one with that transport."
            ));
        }
        if !gid::is_group(group) {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT}: {} is not a group's GID. Use one that starts with ff, or an IPv4 \
                 address from 224.0.0.0 to 239.255.255.255.",
                group.to_canonical()
            ));
        }
        let mut groups = self.groups.lock();
        match (groups.iter().position(|(other, _)| *other == group), attached) {
            (None, true) => {
                self.backend.set_attached(group, lid, true).map(|()| groups.push((group, lid)))
            }
            (Some(at), false) => self.backend.set_attached(group, groups.remove(at).1, false),
            _ => Ok(()),
        }
    }
}

const ATTEMPT: &str = "create a queue pair";

fn check_parts(
    domain: &Domain,
    queues: [&CompletionQueue; 2],
    shared: Option<&SharedReceiveQueue>,
    kind: u32,
) -> Result<()> {
    let device = &domain.device;
    if let Some(stray) = queues.iter().find(|queue| !same_device(&queue.device, &device.0)) {
        return Err(fail!(
            ARGUMENT,
            "Cannot {ATTEMPT} on {}: its completion queue belongs to {}. Create both on one device.",
            device.0.name(),
            stray.device.name()
        ));
    }
    if shared.is_some_and(|shared| {
        shared.target.domain != domain.serial || shared.target.transport != kind
    }) {
        return Err(fail!(
            ARGUMENT,
            "Cannot {ATTEMPT}: its shared receive queue is of another protection domain, or for \
             another transport. Create both in one domain, with one transport."
        ));
    }
    match kind {
        transport::UNRELIABLE => device.require(capability::UNRELIABLE, ATTEMPT),
        transport::DATAGRAM => device.require(capability::DATAGRAMS, ATTEMPT),
        _ => Ok(()),
    }
}

fn sizes_for(
    domain: &Domain,
    options: &QueueInitAttributes,
    shares_receives: bool,
) -> Result<Sizes> {
    let (info, name) = (domain.device.0.info(), domain.device.0.name());
    let depth = |asked: u64, what| within(asked as i64, info.max_queue_depth, ATTEMPT, what, name);
    let segments = |asked, hidden, what| {
        target::segments(asked, hidden, info.max_segments, ATTEMPT, what, name)
    };
    let mut sizes = Sizes {
        send_depth: depth(options.send_depth, "a send depth")? as u32,
        send_segments: segments(options.send_segments, 0, "a send segment count")?,
        inline_size: (options.inline_size as i64).try_into().ok(),
        ..Sizes::default()
    };
    if !shares_receives {
        let hidden = u64::from(options.transport as u32 == transport::DATAGRAM);
        sizes.receive_depth = depth(options.receive_depth, "a receive depth")? as u32;
        sizes.receive_segments =
            segments(options.receive_segments, hidden, "a receive segment count")?;
    }
    Ok(sizes)
}
