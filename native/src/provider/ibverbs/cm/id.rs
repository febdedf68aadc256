//! One side of a connection, a lookup or a multicast join, through rdma_cm.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rdma_sys::rdma_cm_event_type as kind;

use super::event_channel::{Event, EventHandler, ReadDepths};
use super::raw_id::RawId;
use crate::abi::codes::queue_pair_state::{INITIALIZED, READY_TO_RECEIVE, READY_TO_SEND};
use crate::abi::codes::{defaults, purpose};
use crate::error::{Attempt, Error, Result, fail};
use crate::provider::connection::{self, CmEvent, Destination, IdOptions, Observer, Parameters};
use crate::provider::ibverbs::device::Device;
use crate::provider::ibverbs::queue_pair::QueuePair;
use crate::provider::{self, downcast};

/// InfiniBand's reject reason for a port with no listener.
const NO_SUCH_SERVICE: i32 = 8;
/// InfiniBand's statuses in the answer to a datagram service lookup (SIDR).
const LOOKUP_UNSUPPORTED: i32 = 1;
const LOOKUP_REJECTED: i32 = 2;
/// The kernel's own ENOTSUPP, which has no name or message in user space.
const KERNEL_UNSUPPORTED: i32 = 524;

pub struct CmId {
    device: Arc<Device>,
    local: SocketAddr,
    remote: SocketAddr,
    port: u8,
    options: IdOptions,
    destination: OnceLock<Destination>,
    /// What the peer asked for in its connection request. `None` if this side connects.
    peer_read_depths: Option<ReadDepths>,
    observer: OnceLock<Weak<dyn Observer>>,
    /// `None` once the id has ended.
    active: Mutex<Option<Active>>,
}

struct Active {
    id: RawId,
    queue_pair: Weak<QueuePair>,
    parameters: Parameters,
}

/// Returns `None` if no RDMA device has the address `local`.
pub fn id_between(
    local: SocketAddr,
    remote: SocketAddr,
    options: IdOptions,
) -> Result<Option<Arc<dyn connection::CmId>>> {
    let id = RawId::new(options.purpose)?;
    options
        .type_of_service
        .map(|value| id.set_type_of_service(value))
        .transpose()
        .attempting("set the type of service")?;
    match id.bind(local) {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENODEV | libc::EADDRNOTAVAIL)) => {
            return Ok(None);
        }
        outcome => outcome.attempting(format_args!("get a port to reach {remote}"))?,
    }
    Ok(CmId::new(id, remote, options, None)?.map(|id| id as _))
}

/// The name of the device that has this address.
pub fn device_at(local: SocketAddr) -> Result<Option<String>> {
    let id = RawId::new(purpose::CONNECTION)?;
    Ok(id.bind(local).ok().and_then(|()| id.device().ok()?).map(|device| device.name.clone()))
}

impl CmId {
    pub fn new(
        id: RawId,
        remote: SocketAddr,
        options: IdOptions,
        peer_read_depths: Option<ReadDepths>,
    ) -> Result<Option<Arc<Self>>> {
        let Some(device) = id.device()? else { return Ok(None) };
        let (local, port) = (id.local_address(), id.port());
        let active =
            Some(Active { id, queue_pair: Weak::new(), parameters: Parameters::default() });
        let (observer, destination) = (OnceLock::new(), OnceLock::new());
        Ok(Some(Arc::new(Self {
            device,
            local,
            remote,
            port,
            options,
            destination,
            peer_read_depths,
            observer,
            active: active.into(),
        })))
    }

    fn is_incoming(&self) -> bool {
        self.peer_read_depths.is_some()
    }

    fn notify(&self, event: CmEvent) {
        self.observer.get().and_then(Weak::upgrade).inspect(|observer| observer.on_event(event));
    }

    fn read_depths(&self) -> ReadDepths {
        let max = |limit: i32| limit.clamp(0, defaults::READS as i32) as u8;
        let peer = self.peer_read_depths.unwrap_or(ReadDepths { served: u8::MAX, issued: u8::MAX });
        ReadDepths {
            served: max(self.device.attributes.max_qp_rd_atom).min(peer.served),
            issued: max(self.device.attributes.max_qp_init_rd_atom).min(peer.issued),
        }
    }

    fn check<T>(&self, outcome: io::Result<T>) -> Result<T> {
        // No event reports that the peer has withdrawn its request. Calls on the id just fail with
        // EINVAL.
        let invalid =
            outcome.as_ref().is_err_and(|cause| cause.raw_os_error() == Some(libc::EINVAL));
        if invalid && self.is_incoming() {
            return Err(connection::withdrawn(self.remote));
        }
        outcome.attempting(format_args!("connect with {} on {}", self.remote, self.device.name))
    }

    fn join_error(&self, cause: io::Error) -> Error {
        let attempt = format!("join the group {} on {}", self.remote.ip(), self.device.name);
        match cause.raw_os_error() {
            Some(libc::EOPNOTSUPP | KERNEL_UNSUPPORTED) => fail!(
                UNAVAILABLE,
                "Cannot {attempt}: the kernel does not support that group on this device. Use an \
                 IPv4 group, such as 239.1.2.3."
            ),
            _ => Error::os(attempt, cause),
        }
    }

    /// Takes the queue pair to ready-to-send, with our timers in place of rdma_cm's.
    fn make_ready_to_send(&self, active: &Active, queue_pair: &QueuePair) -> Result<()> {
        for state in [INITIALIZED, READY_TO_RECEIVE, READY_TO_SEND] {
            let (mut attributes, mask) = self.check(active.id.attributes_for(state))?;
            attributes.min_rnr_timer = defaults::RECEIVER_RETRY_TIMER as u8;
            let retries = &active.parameters.retries;
            (attributes.retry_cnt, attributes.rnr_retry) =
                (retries.unanswered as u8, retries.receiver as u8);
            attributes.timeout = u8::try_from(retries.ack_timeout).unwrap_or(attributes.timeout);
            if self.is_incoming() {
                let read_depths = self.read_depths();
                (attributes.max_dest_rd_atomic, attributes.max_rd_atomic) =
                    (read_depths.served, read_depths.issued);
            }
            queue_pair.apply(&mut attributes, mask)?;
        }
        Ok(())
    }

    /// Takes the step that an rdma_cm event calls for, and returns what to tell the observer.
    fn translate(&self, event: Event, active: &Active) -> Result<Option<CmEvent>> {
        let (outgoing, is_lookup) = (!self.is_incoming(), self.options.purpose == purpose::LOOKUP);
        let cause = || io::Error::from_raw_os_error(event.status.wrapping_abs());
        let (remote, device) = (self.remote, &self.device.name);
        Ok(Some(match event.kind {
            kind::RDMA_CM_EVENT_ADDR_RESOLVED if self.options.joins_group() => {
                let joined = active.id.join(remote, self.options.purpose == purpose::JOIN_TO_SEND);
                return joined.map(|()| None).map_err(|cause| self.join_error(cause));
            }
            kind::RDMA_CM_EVENT_MULTICAST_JOIN => {
                self.destination.get_or_init(|| event.destination);
                CmEvent::Resolved
            }
            kind::RDMA_CM_EVENT_MULTICAST_ERROR => CmEvent::Failed(fail!(
                NO_ROUTE,
                "Cannot join the group {} on {device}: {}. Check that the port is active, and on \
                 InfiniBand that the subnet manager allows the group.",
                remote.ip(),
                cause()
            )),
            kind::RDMA_CM_EVENT_ESTABLISHED if is_lookup => {
                self.destination.get_or_init(|| event.destination);
                CmEvent::Established(Some(event.private_data))
            }
            kind::RDMA_CM_EVENT_UNREACHABLE if is_lookup && event.status == LOOKUP_UNSUPPORTED => {
                CmEvent::NobodyListening
            }
            kind::RDMA_CM_EVENT_UNREACHABLE if is_lookup && event.status == LOOKUP_REJECTED => {
                CmEvent::Rejected(event.private_data)
            }
            kind::RDMA_CM_EVENT_ADDR_RESOLVED => {
                return self.check(active.id.resolve_route()).map(|()| None);
            }
            kind::RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::Resolved,
            kind::RDMA_CM_EVENT_CONNECT_RESPONSE => {
                let Some(queue_pair) = active.queue_pair.upgrade() else {
                    return Ok(Some(CmEvent::Ended));
                };
                self.make_ready_to_send(active, &queue_pair)?;
                self.check(active.id.establish())?;
                CmEvent::Established(Some(event.private_data))
            }
            // On iWARP the connecting side gets this event too, and the kernel has made its queue
            // pair ready to send.
            kind::RDMA_CM_EVENT_ESTABLISHED => {
                active.queue_pair.upgrade().inspect(|queue_pair| queue_pair.allow_sends());
                CmEvent::Established(outgoing.then_some(event.private_data))
            }
            kind::RDMA_CM_EVENT_REJECTED if outgoing => match event.status {
                NO_SUCH_SERVICE => CmEvent::NobodyListening,
                status if status == -libc::ECONNREFUSED && event.private_data.is_empty() => {
                    CmEvent::NobodyListening
                }
                _ => CmEvent::Rejected(event.private_data),
            },
            kind::RDMA_CM_EVENT_REJECTED | kind::RDMA_CM_EVENT_DISCONNECTED => CmEvent::Ended,
            kind::RDMA_CM_EVENT_ADDR_ERROR | kind::RDMA_CM_EVENT_ROUTE_ERROR => {
                CmEvent::Failed(fail!(
                    NO_ROUTE,
                    "Cannot reach {remote} from {device}: {}. Check the address, that the host is up, \
                 and that the port is active (on InfiniBand, that a subnet manager runs).",
                    cause()
                ))
            }
            kind::RDMA_CM_EVENT_UNREACHABLE | kind::RDMA_CM_EVENT_CONNECT_ERROR => {
                CmEvent::Failed(fail!(
                    NO_ROUTE,
                    "Cannot connect with {remote} on {device}: {}. Check that the other host has RDMA \
                 on that address, and that no firewall drops RoCE (UDP port 4791).",
                    cause()
                ))
            }
            kind::RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::Failed(fail!(
                DEVICE,
                "The connection with {remote} ended because {device} was removed. Close its \
                 objects, and connect again on another device."
            )),
            _ => return Ok(None),
        }))
    }

    /// Records the queue pair and runs `action`, unless the id has ended.
    fn with_queue_pair(
        &self,
        queue_pair: Arc<dyn provider::QueuePair>,
        parameters: &Parameters,
        action: impl FnOnce(&Active, &QueuePair) -> Result<()>,
    ) -> Result<()> {
        let queue_pair: Arc<QueuePair> = downcast(queue_pair)?;
        let is_connection = self.options.purpose == purpose::CONNECTION;
        let Some(active) = &mut *self.active.lock() else {
            is_connection.then(|| queue_pair.flush());
            return Ok(());
        };
        if is_connection {
            (active.queue_pair, active.parameters) =
                (Arc::downgrade(&queue_pair), parameters.clone());
        }
        action(active, &queue_pair)
    }
}

impl EventHandler for CmId {
    fn handle(&self, event: Event) {
        if event.kind == kind::RDMA_CM_EVENT_DEVICE_REMOVAL {
            self.device.events.report_removal();
        }
        let outcome =
            self.active.lock().as_ref().map_or(Ok(None), |active| self.translate(event, active));
        let translated = outcome.unwrap_or_else(|error| Some(CmEvent::Failed(error)));
        if let Some(translated) = translated {
            self.notify(translated);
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
        self.options.purpose
    }

    fn port(&self) -> u8 {
        self.port
    }

    fn destination(&self) -> Option<Destination> {
        self.destination.get().copied()
    }

    fn start(self: Arc<Self>, observer: Weak<dyn Observer>) -> Result<()> {
        self.observer.get_or_init(|| observer);
        let Some(active) = &*self.active.lock() else { return Ok(()) };
        active.id.set_handler(Arc::<Self>::downgrade(&self));
        if self.is_incoming() { Ok(()) } else { self.check(active.id.resolve_address(self.remote)) }
    }

    fn connect(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        parameters: &Parameters,
    ) -> Result<()> {
        self.with_queue_pair(queue_pair, parameters, |active, queue_pair| {
            self.check(active.id.connect(queue_pair, parameters, self.read_depths()))
        })
    }

    fn accept(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        parameters: &Parameters,
    ) -> Result<()> {
        let is_lookup = self.options.purpose == purpose::LOOKUP;
        self.with_queue_pair(queue_pair, parameters, |active, queue_pair| {
            if !is_lookup {
                self.make_ready_to_send(active, queue_pair)?;
            }
            self.check(active.id.accept(queue_pair, parameters, self.read_depths()))
        })?;
        // Nothing follows the answer to a lookup.
        is_lookup.then(|| self.notify(CmEvent::Established(None)));
        Ok(())
    }

    fn reject(&self, private_data: &[u8]) {
        // This fails only if the peer has given up. Ending the id rejects the request in any case.
        self.active.lock().as_ref().map(|active| active.id.reject(private_data));
    }

    fn end(&self) {
        // Flush under the lock, so that a second caller cannot return while the first is still
        // changing the queue pair.
        let mut slot = self.active.lock();
        let Some(active) = slot.take() else { return };
        active.queue_pair.upgrade().inspect(|queue_pair| queue_pair.flush());
        drop(slot);
        // This also answers a peer's disconnect. It fails on an id that never connected, and
        // destroying that one tells the peer instead.
        let _ = active.id.disconnect();
    }
}
