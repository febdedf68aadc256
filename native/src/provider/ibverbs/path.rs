//! One side of a connection through rdma_cm.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rdma_sys::rdma_cm_event_type as kind;

use super::device::Device;
use super::events::{Event, Reads, Recipient};
use super::id::Id;
use super::queue_pair::QueuePair;
use crate::abi::codes::queue_pair_state::{INITIALIZED, READY_TO_RECEIVE, READY_TO_SEND};
use crate::error::{Attempt, Result, fail};
use crate::provider::connection::{self, Notice, Observer, Parameters};
use crate::provider::{self, QueuePair as _, own};

/// 0.64 ms between repeats of a send that found no receive; rdma_cm would leave it at 655 ms.
const RECEIVER_RETRY_TIMER: u8 = 12;
const MOST_READS_AT_ONCE: i32 = 16;
/// InfiniBand's reject reason for a port with no listener.
const NO_SUCH_SERVICE: i32 = 8;

pub struct Path {
    device: Arc<Device>,
    local: SocketAddr,
    remote: SocketAddr,
    /// What the peer asked for, if it is the one that connects.
    requested: Option<Reads>,
    observer: OnceLock<Weak<dyn Observer>>,
    /// `None` once the path has ended.
    open: Mutex<Option<Open>>,
}

struct Open {
    id: Id,
    queue_pair: Weak<QueuePair>,
    parameters: Parameters,
}

/// Returns `None` if no RDMA device has the address `local`.
pub fn path_between(
    local: SocketAddr,
    remote: SocketAddr,
) -> Result<Option<Arc<dyn connection::Path>>> {
    let id = Id::new()?;
    match id.bind(local) {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENODEV | libc::EADDRNOTAVAIL)) => {
            return Ok(None);
        }
        outcome => outcome.attempting(format_args!("get a port to reach {remote}"))?,
    }
    Ok(Path::over(id, remote, None)?.map(|path| path as _))
}

/// The name of the device that has this address.
pub fn device_at(local: SocketAddr) -> Option<String> {
    let id = Id::new().ok()?;
    id.bind(local).ok()?;
    id.device().ok()?.map(|device| device.name.clone())
}

impl Path {
    pub fn over(id: Id, remote: SocketAddr, requested: Option<Reads>) -> Result<Option<Arc<Self>>> {
        let Some(device) = id.device()? else { return Ok(None) };
        let local = id.local_address();
        let open = Some(Open { id, queue_pair: Weak::new(), parameters: Parameters::default() });
        let observer = OnceLock::new();
        Ok(Some(Arc::new(Self { device, local, remote, requested, observer, open: open.into() })))
    }

    fn reads(&self) -> Reads {
        let most = |limit: i32| limit.clamp(0, MOST_READS_AT_ONCE) as u8;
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

    /// Takes the queue pair to ready-to-send, with our timers in place of rdma_cm's.
    fn activate(&self, open: &Open, queue_pair: &QueuePair) -> Result<()> {
        for state in [INITIALIZED, READY_TO_RECEIVE, READY_TO_SEND] {
            let (mut attributes, mask) = self.step(open.id.attributes_for(state))?;
            attributes.min_rnr_timer = RECEIVER_RETRY_TIMER;
            attributes.retry_cnt = open.parameters.retries;
            attributes.rnr_retry = open.parameters.receiver_retries;
            if self.requested.is_some() {
                let reads = self.reads();
                (attributes.max_dest_rd_atomic, attributes.max_rd_atomic) =
                    (reads.served, reads.issued);
            }
            queue_pair.modify(&mut attributes, mask)?;
        }
        queue_pair.start_sending();
        Ok(())
    }

    fn react(&self, event: Event, open: &Open) -> Result<Option<Notice>> {
        let outgoing = self.requested.is_none();
        let cause = || io::Error::from_raw_os_error(event.status.wrapping_abs());
        let (remote, device) = (self.remote, &self.device.name);
        Ok(Some(match event.kind {
            kind::RDMA_CM_EVENT_ADDR_RESOLVED => {
                return self.step(open.id.resolve_route()).map(|()| None);
            }
            kind::RDMA_CM_EVENT_ROUTE_RESOLVED => Notice::Resolved,
            kind::RDMA_CM_EVENT_CONNECT_RESPONSE => {
                let Some(queue_pair) = open.queue_pair.upgrade() else {
                    return Ok(Some(Notice::Ended));
                };
                self.activate(open, &queue_pair)?;
                self.step(open.id.establish())?;
                Notice::Established(Some(event.private_data))
            }
            // On iWARP the side that connects gets this too, and the kernel has readied its queue pair.
            kind::RDMA_CM_EVENT_ESTABLISHED => {
                open.queue_pair.upgrade().inspect(|queue_pair| queue_pair.start_sending());
                Notice::Established(outgoing.then_some(event.private_data))
            }
            kind::RDMA_CM_EVENT_REJECTED if outgoing => match event.status {
                NO_SUCH_SERVICE => Notice::NobodyListening,
                status if status == -libc::ECONNREFUSED && event.private_data.is_empty() => {
                    Notice::NobodyListening
                }
                _ => Notice::Rejected(event.private_data),
            },
            kind::RDMA_CM_EVENT_REJECTED | kind::RDMA_CM_EVENT_DISCONNECTED => Notice::Ended,
            kind::RDMA_CM_EVENT_ADDR_ERROR | kind::RDMA_CM_EVENT_ROUTE_ERROR => {
                Notice::Failed(fail!(
                    NO_ROUTE,
                    "Cannot reach {remote} from {device}: {}. Check the address, that the host is up, \
                 and that the port is active (on InfiniBand, that a subnet manager runs).",
                    cause()
                ))
            }
            kind::RDMA_CM_EVENT_UNREACHABLE | kind::RDMA_CM_EVENT_CONNECT_ERROR => {
                Notice::Failed(fail!(
                    NO_ROUTE,
                    "Cannot connect with {remote} on {device}: {}. Check that the other host has RDMA \
                 on that address, and that no firewall drops RoCE (UDP port 4791).",
                    cause()
                ))
            }
            kind::RDMA_CM_EVENT_DEVICE_REMOVAL => Notice::Failed(fail!(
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
        let Some(open) = &mut *self.open.lock() else {
            queue_pair.disconnect();
            return Ok(());
        };
        (open.queue_pair, open.parameters) = (Arc::downgrade(&queue_pair), with.clone());
        then(open, &queue_pair)
    }
}

impl Recipient for Path {
    fn receive(&self, event: Event) {
        let outcome = self.open.lock().as_ref().map_or(Ok(None), |open| self.react(event, open));
        let notice = outcome.unwrap_or_else(|error| Some(Notice::Failed(error)));
        if let (Some(notice), Some(observer)) =
            (notice, self.observer.get().and_then(Weak::upgrade))
        {
            observer.notice(notice);
        }
    }
}

impl connection::Path for Path {
    fn device(&self) -> Arc<dyn provider::Device> {
        self.device.clone()
    }

    fn local_address(&self) -> SocketAddr {
        self.local
    }

    fn remote_address(&self) -> SocketAddr {
        self.remote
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
            self.step(open.id.connect(queue_pair.number(), with, self.reads()))
        })
    }

    fn accept(
        self: Arc<Self>,
        queue_pair: Arc<dyn provider::QueuePair>,
        with: &Parameters,
    ) -> Result<()> {
        self.adopt(queue_pair, with, |open, queue_pair| {
            self.activate(open, queue_pair)?;
            self.step(open.id.accept(queue_pair.number(), with, self.reads()))
        })
    }

    fn reject(&self, private_data: &[u8]) {
        // This fails when the peer has given up, and ending the path rejects it in any case.
        self.open.lock().as_ref().map(|open| open.id.reject(private_data));
    }

    fn end(&self) {
        let Some(open) = self.open.lock().take() else { return };
        open.queue_pair.upgrade().inspect(|queue_pair| queue_pair.disconnect());
        // This also answers a peer's disconnect. It fails on an id that never connected, and
        // destroying that one tells the peer instead.
        let _ = open.id.disconnect();
    }
}
