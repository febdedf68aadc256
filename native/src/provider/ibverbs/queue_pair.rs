//! Queue pairs. We step them through their states ourselves, not through `rdma_create_qp`, so that
//! they can outlive their connection and have our timers before the first packet.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use parking_lot::Mutex;
use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::{ibv_qp, ibv_qp_attr, ibv_qp_init_attr, ibv_qp_type};

use super::completion::CompletionQueue;
use super::domain::Domain;
use super::library::{Zeroed, destroyed, object, status};
use crate::abi::codes::{access, limit, queue_pair_state};
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest};
use crate::error::{Attempt, Error, Result, fail};
use crate::handle;
use crate::provider::direct::DirectPost;
use crate::provider::{self, Chain, Sizes, not_connected};
use crate::sync::gate::Guard;

/// No attribute gives a device's inline limit, so the default is found by trying.
const INLINE_SIZES_TO_TRY: [u32; 3] = [64, 32, 0];

pub struct QueuePair {
    raw: *mut ibv_qp,
    send: DirectPost<SendWorkRequest>,
    receive: DirectPost<ReceiveWorkRequest>,
    /// Some drivers do not check that a queue pair is ready to send.
    can_send: AtomicBool,
    is_software: bool,
    disconnected: AtomicBool,
    number: u32,
    sizes: Sizes,
    /// Held around every use of `raw` off the data path.
    alive: Mutex<bool>,
    domain: Arc<Domain>,
    _queues: [Arc<CompletionQueue>; 2],
}

// SAFETY: libibverbs is thread-safe, and `alive` or the contract of `destroy` covers each use of `raw`.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Sync for QueuePair {}

impl QueuePair {
    pub fn new(
        domain: Arc<Domain>,
        send_queue: Arc<CompletionQueue>,
        receive_queue: Arc<CompletionQueue>,
        asked: Sizes,
    ) -> Result<Self> {
        let device = &domain.device;
        let create = |inline_size| {
            let mut wish = ibv_qp_init_attr::zeroed();
            (wish.send_cq, wish.recv_cq) = (send_queue.raw, receive_queue.raw);
            wish.qp_type = ibv_qp_type::IBV_QPT_RC;
            (wish.cap.max_send_wr, wish.cap.max_recv_wr) = (asked.send_depth, asked.receive_depth);
            (wish.cap.max_send_sge, wish.cap.max_recv_sge) =
                (asked.send_segments, asked.receive_segments);
            wish.cap.max_inline_data = inline_size;
            // SAFETY: the domain and both queues are alive, and we keep them so.
            object(unsafe { (device.calls.ibv_create_qp)(domain.raw, &mut wish) })
                .map(|raw| (raw, wish.cap))
        };
        let [first, others @ ..] = INLINE_SIZES_TO_TRY;
        let mut created = create(asked.inline_size.unwrap_or(first));
        for smaller in others.into_iter().filter(|_| asked.inline_size.is_none()) {
            created = created.or_else(|_| create(smaller));
        }
        let (raw, granted) = created.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EINVAL) => fail!(
                ARGUMENT,
                "Cannot create a queue pair on {}: it refuses depths of {} and {} with {} and {} \
                 segments and an inline size of {}. Ask for less; the inline size is the usual cause.",
                device.name,
                asked.send_depth,
                asked.receive_depth,
                asked.send_segments,
                asked.receive_segments,
                asked.inline_size.unwrap_or(0)
            ),
            _ => device.refusal("create a queue pair", "ibv_create_qp", cause),
        })?;
        let queue_pair = Self {
            raw,
            send: DirectPost { function: device.data_path.post_send, queue_pair: raw.cast() },
            receive: DirectPost { function: device.data_path.post_recv, queue_pair: raw.cast() },
            can_send: false.into(),
            is_software: device.is_software,
            disconnected: false.into(),
            // SAFETY: `raw` was just created.
            number: unsafe { (*raw).qp_num },
            sizes: Sizes {
                send_depth: granted.max_send_wr,
                receive_depth: granted.max_recv_wr,
                send_segments: granted.max_send_sge.min(limit::SEGMENTS),
                receive_segments: granted.max_recv_sge.min(limit::SEGMENTS),
                inline_size: Some(granted.max_inline_data),
            },
            alive: true.into(),
            _queues: [send_queue, receive_queue],
            domain,
        };
        queue_pair.initialize()?;
        Ok(queue_pair)
    }

    /// Makes the queue pair accept receives. Its connection sets the real port and partition later.
    fn initialize(&self) -> Result<()> {
        let mut attributes = ibv_qp_attr::zeroed();
        attributes.qp_state = queue_pair_state::INITIALIZED;
        attributes.port_num = 1;
        attributes.qp_access_flags = access::REMOTE_READ | access::REMOTE_WRITE;
        let mask = Mask::IBV_QP_STATE
            | Mask::IBV_QP_PKEY_INDEX
            | Mask::IBV_QP_PORT
            | Mask::IBV_QP_ACCESS_FLAGS;
        self.modify(&mut attributes, mask.0 as c_int)
    }

    fn while_alive(&self, attempt: &str, call: impl FnOnce() -> c_int) -> Result<()> {
        let alive = self.alive.lock();
        if !*alive {
            return Err(handle::closed(attempt, "queue pair"));
        }
        status(call()).attempting(format_args!("{attempt} on {}", self.domain.device.name))
    }

    pub fn modify(&self, attributes: &mut ibv_qp_attr, mask: c_int) -> Result<()> {
        let calls = self.domain.device.calls;
        // SAFETY: `while_alive` keeps `raw` alive.
        let modify = || unsafe { (calls.ibv_modify_qp)(self.raw, attributes, mask) };
        self.while_alive("change a queue pair's state", modify)
    }

    pub fn start_sending(&self) {
        self.can_send.store(true, Release);
    }

    /// Enters the error state, which flushes every request.
    pub fn disconnect(&self) {
        self.disconnected.store(true, SeqCst);
        let mut attributes = ibv_qp_attr::zeroed();
        attributes.qp_state = queue_pair_state::ERROR;
        // Any state may go to the error state, so this fails only when there is nothing to flush.
        if self.modify(&mut attributes, Mask::IBV_QP_STATE.0 as c_int).is_ok() {
            self.start_sending();
        }
    }
}

impl provider::QueuePair for QueuePair {
    fn number(&self) -> u32 {
        self.number
    }

    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn state(&self) -> Result<u32> {
        let (mut now, mut initial) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr::zeroed());
        let (calls, mask) = (self.domain.device.calls, Mask::IBV_QP_STATE.0 as c_int);
        // SAFETY: `while_alive` keeps `raw` alive, and both outputs are writable.
        let query = || unsafe { (calls.ibv_query_qp)(self.raw, &mut now, mask, &mut initial) };
        self.while_alive("query a queue pair", query)?;
        Ok(now.qp_state)
    }

    fn post_send(&self, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<usize> {
        if !self.can_send.load(Acquire) {
            return Err(not_connected());
        }
        if guard.is_brief() && self.is_software {
            return Err(Error::RETRY);
        }
        // SAFETY: no post runs beside `destroy`.
        unsafe { self.send.post(chain) }
    }

    fn post_receive(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize> {
        if guard.is_brief() && self.is_software {
            return Err(Error::RETRY);
        }
        // SAFETY: no post runs beside `destroy`.
        let accepted = unsafe { self.receive.post(chain) };
        // Hardware flushes a receive posted in the error state; Soft-RoCE needs to be told again.
        if self.is_software && self.disconnected.load(SeqCst) {
            self.disconnect();
        }
        accepted
    }

    fn direct_send(&self) -> Option<DirectPost<SendWorkRequest>> {
        (!self.is_software).then_some(self.send)
    }

    fn direct_receive(&self) -> Option<DirectPost<ReceiveWorkRequest>> {
        (!self.is_software).then_some(self.receive)
    }

    unsafe fn destroy(&self) {
        let mut alive = self.alive.lock();
        if std::mem::take(&mut *alive) {
            // SAFETY: no post is running, and the lock excludes every other use.
            destroyed("ibv_destroy_qp", unsafe {
                (self.domain.device.calls.ibv_destroy_qp)(self.raw)
            });
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: nobody else has the queue pair, so no post is running.
        unsafe { provider::QueuePair::destroy(self) };
    }
}
