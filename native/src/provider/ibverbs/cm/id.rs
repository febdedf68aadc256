//! One side of a connection, a lookup or a multicast join, through rdma_cm.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rdma_sys::rdma_cm_event_type as kind;

use super::event_channel::{Event, Reads, Recipient};
use super::raw_id::RawId;
use crate::abi::codes::queue_pair_state::{INITIALIZED, READY_TO_RECEIVE, READY_TO_SEND};
use crate::abi::codes::{defaults, purpose};
use crate::error::{Attempt, Error, Result, fail};
use crate::provider::connection::{self, CmEvent, Destination, IdOptions, Observer, Parameters};
use crate::provider::ibverbs::device::Device;
use crate::provider::ibverbs::queue_pair::QueuePair;
use crate::provider::{self, own};

/// InfiniBand's reject reason for a port with no listener.
const NO_SUCH_SERVICE: i32 = 8;
/// Its answers to the lookup of a datagram service.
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
    /// What the peer asked for, if it is the one that connects.
    requested: Option<Reads>,
    observer: OnceLock<Weak<dyn Observer>>,
    /// `None` once the path has ended.
    open: Mutex<Option<Open>>,
}

struct Open {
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
    Ok(CmId::over(id, remote, options, None)?.map(|path| path as _))
}

/// The name of the device that has this address.
pub fn device_at(local: SocketAddr) -> Result<Option<String>> {
    let id = RawId::new(purpose::CONNECTION)?;
    Ok(id.bind(local).ok().and_then(|()| id.device().ok()?).map(|device| device.name.clone()))
}

impl CmId {
    pub fn over(
        id: RawId,
        remote: SocketAddr,
        options: IdOptions,
        requested: Option<Reads>,
    ) -> Result<Option<Arc<Self>>> {
        let Some(device) = id.device()? else { return Ok(None) };
        let (local, port) = (id.local_address(), id.port());
        let open = Some(Open { id, queue_pair: Weak::new(), parameters: Parameters::default() });
        let (observer, destination) = (OnceLock::new(), OnceLock::new());
        Ok(Some(Arc::new(Self {
            device,
            local,
            remote,
            port,
            options,
            destination,
            requested,
            observer,
            open: open.into(),
        })))
    }

    fn tell(&self, notice: CmEvent) {
        self.observer.get().and_then(Weak::upgrade).inspect(|observer| observer.on_event(notice));
    }

    fn reads(&self) -> Reads {
        let most = |limit: i32| limit.clamp(0, defaults::READS as i32) as u8;
        let peer = self.requested.unwrap_or(Reads { served: u8::MAX, issued: u8::MAX });
        Reads {
            served: most(self.device.attributes.max_qp_rd_atom).min(peer.served),
            issued: most(self.device.attributes.max_qp_init_rd_atom).min(peer.issued),
        }
    }

    fn step<T>(&self, outcome: io::Result<T>) -> Result<T> {
        // No event says that the peer has withdrawn its request; the calls on it just fail.
        let invalid =
            outcome.as_ref().is_err_and(|cause| cause.raw_os_error() == Some(libc::EINVAL));
        if invalid && self.requested.is_some() {
            return Err(connection::withdrawn(self.remote));
        }
        outcome.attempting(format_args!("connect with {} on {}", self.remote, self.device.name))
    }

    fn join_refused(&self, cause: io::Error) -> Error {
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
    fn activate(&self, open: &Open, queue_pair: &QueuePair) -> Result<()> {
        for state in [INITIALIZED, READY_TO_RECEIVE, READY_TO_SEND] {
            let (mut attributes, mask) = self.step(open.id.attributes_for(state))?;
            attributes.min_rnr_timer = defaults::RECEIVER_RETRY_TIMER as u8;
            let retries = &open.parameters.retries;
            (attributes.retry_cnt, attributes.rnr_retry) =
                (retries.unanswered as u8, retries.receiver as u8);
            attributes.timeout = u8::try_from(retries.ack_timeout).unwrap_or(attributes.timeout);
            if self.requested.is_some() {
                let reads = self.reads();
                (attributes.max_dest_rd_atomic, attributes.max_rd_atomic) =
                    (reads.served, reads.issued);
            }
            queue_pair.apply(&mut attributes, mask)?;
        }
        Ok(())
    }

    fn react(&self, event: Event, open: &Open) -> Result<Option<CmEvent>> {
        let (outgoing, is_lookup) =
            (self.requested.is_none(), self.options.purpose == purpose::LOOKUP);
        let cause = || io::Error::from_raw_os_error(event.status.wrapping_abs());
        let (remote, device) = (self.remote, &self.device.name);
        Ok(Some(match event.kind {
            kind::RDMA_CM_EVENT_ADDR_RESOLVED if self.options.joins_group() => {
                let joined = open.id.join(remote, self.options.purpose == purpose::JOIN_TO_SEND);
                return joined.map(|()| None).map_err(|cause| self.join_refused(cause));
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
                return self.step(open.id.resolve_route()).map(|()| None);
            }
            kind::RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::Resolved,
            kind::RDMA_CM_EVENT_CONNECT_RESPONSE => {
                let Some(queue_pair) = open.queue_pair.upgrade() else {
                    return Ok(Some(CmEvent::Ended));
                };
                self.activate(open, &queue_pair)?;
                self.step(open.id.establish())?;
                CmEvent::Established(Some(event.private_data))
            }
            // On iWARP the side that connects gets this too, and the kernel has readied its queue pair.
            kind::RDMA_CM_EVENT_ESTABLISHED => {
                open.queue_pair.upgrade().inspect(|queue_pair| queue_pair.start_sending());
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

    fn adopt(
        &self,
        queue_pair: Arc<dyn provider::QueuePair>,
        with: &Parameters,
        then: impl FnOnce(&Open, &QueuePair) -> Result<()>,
    ) -> Result<()> {
        let queue_pair: Arc<QueuePair> = own(queue_pair)?;
        let is_ours = self.options.purpose == purpose::CONNECTION;
        let Some(open) = &mut *self.open.lock() else {
            is_ours.then(|| queue_pair.disconnect());
            return Ok(());
        };
        if is_ours {
            (open.queue_pair, open.parameters) = (Arc::downgrade(&queue_pair), with.clone());
        }
        then(open, &queue_pair)
    }
}

impl Recipient for CmId {
    fn receive(&self, event: Event) {
        if event.kind == kind::RDMA_CM_EVENT_DEVICE_REMOVAL {
            self.device.events.note_removal();
        }
        let outcome = self.open.lock().as_ref().map_or(Ok(None), |open| self.react(event, open));
        let notice = outcome.unwrap_or_else(|error| Some(CmEvent::Failed(error)));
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
        let Some(open) = &*self.open.lock() else { return Ok(()) };
        open.id.report_to(Arc::<Self>::downgrade(&self));
        if self.requested.is_some() {
            Ok(())
        } else {
            self.step(open.id.resolve_address(self.remote))
        }
    }

    fn connect(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        with: &Parameters,
    ) -> Result<()> {
        self.adopt(queue_pair, with, |open, queue_pair| {
            self.step(open.id.connect(queue_pair, with, self.reads()))
        })
    }

    fn accept(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        with: &Parameters,
    ) -> Result<()> {
        let is_lookup = self.options.purpose == purpose::LOOKUP;
        self.adopt(queue_pair, with, |open, queue_pair| {
            if !is_lookup {
                self.activate(open, queue_pair)?;
            }
            self.step(open.id.accept(queue_pair, with, self.reads()))
        })?;
        // Nothing follows the answer to a lookup.
        is_lookup.then(|| self.tell(CmEvent::Established(None)));
        Ok(())
    }

    fn reject(&self, private_data: &[u8]) {
        // This fails when the peer has given up, and ending the path rejects it in any case.
        self.open.lock().as_ref().map(|open| open.id.reject(private_data));
    }

    fn end(&self) {
        // Under the lock, so that nothing happens to the queue pair after any caller has returned.
        let mut slot = self.open.lock();
        let Some(open) = slot.take() else { return };
        open.queue_pair.upgrade().inspect(|queue_pair| queue_pair.disconnect());
        drop(slot);
        // This also answers a peer's disconnect. It fails on an id that never connected, and
        // destroying that one tells the peer instead.
        let _ = open.id.disconnect();
    }
}
