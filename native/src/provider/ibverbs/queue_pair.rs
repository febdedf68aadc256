//! Queue pairs. We make their state transitions ourselves and do not use `rdma_create_qp`, so that
//! a queue pair can outlive its connection, and has our retry timers before the first packet.

use std::ffi::c_int;
use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use parking_lot::Mutex;

use rdma_sys::{
    ibv_gid, ibv_mw, ibv_mw_bind, ibv_mw_bind_info, ibv_qp, ibv_qp_attr, ibv_qp_init_attr,
};

use super::address_handle;
use super::completion::CompletionQueue;
use super::domain::Domain;
use super::library::{Zeroed, check_pointer, check_status, warn_if_failed};
use super::port::mtu_bytes;
use super::shared_queue::SharedReceiveQueue;
use crate::abi::codes::{attribute, limit, opcode, queue_pair_state};
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest};
use crate::abi::records::{Attributes, Route};
use crate::error::{Attempt, Error, Result, fail};
use crate::handle;
use crate::provider::driver_calls::DriverPost;
use crate::provider::{self, Chain, QueuePairInit, Sizes, WorkQueues, downcast, not_connected};
use crate::sync::gate::Guard;

/// No attribute gives a device's inline limit, so the default is found by trying.
const INLINE_SIZES_TO_TRY: [u32; 3] = [64, 32, 0];

const STATE: c_int = 1;

pub struct QueuePair {
    raw: *mut ibv_qp,
    send: DriverPost<SendWorkRequest>,
    receive: DriverPost<ReceiveWorkRequest>,
    /// Some drivers do not check that a queue pair is ready to send.
    can_send: AtomicBool,
    is_software: bool,
    in_error: AtomicBool,
    number: u32,
    sizes: Sizes,
    /// False once destroyed. Locked around every use of `raw` off the data path.
    alive: Mutex<bool>,
    domain: Arc<Domain>,
    _queues: [Arc<CompletionQueue>; 2],
    pub shared_queue: Option<Arc<SharedReceiveQueue>>,
}

// SAFETY: libibverbs is thread-safe, and `alive` or the contract of `destroy` covers each use of `raw`.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Sync for QueuePair {}

impl QueuePair {
    pub fn new(domain: Arc<Domain>, init: QueuePairInit) -> Result<Self> {
        let (device, requested) = (&domain.device, init.sizes);
        let (send_queue, receive_queue) = (
            downcast::<CompletionQueue>(init.send_queue)?,
            downcast::<CompletionQueue>(init.receive_queue)?,
        );
        let shared_queue = init.shared_queue.map(downcast::<SharedReceiveQueue>).transpose()?;
        let create = |inline_size| {
            let mut options = ibv_qp_init_attr::zeroed();
            (options.send_cq, options.recv_cq) = (send_queue.raw, receive_queue.raw);
            (options.qp_type, options.srq) = (
                init.transport,
                shared_queue.as_ref().map_or(std::ptr::null_mut(), |shared| shared.raw),
            );
            (options.cap.max_send_wr, options.cap.max_recv_wr) =
                (requested.send_depth, requested.receive_depth);
            (options.cap.max_send_sge, options.cap.max_recv_sge) =
                (requested.send_segments, requested.receive_segments);
            options.cap.max_inline_data = inline_size;
            // SAFETY: the domain and the queues are alive, and we keep them so.
            check_pointer(unsafe { (device.calls.ibv_create_qp)(domain.raw, &mut options) })
                .map(|raw| (raw, options.cap))
        };
        let [first, others @ ..] = INLINE_SIZES_TO_TRY;
        let mut created = create(requested.inline_size.unwrap_or(first));
        for smaller in others.into_iter().filter(|_| requested.inline_size.is_none()) {
            created = created.or_else(|_| create(smaller));
        }
        let (raw, granted) = created.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EINVAL) => fail!(
                ARGUMENT,
                "Cannot create a queue pair on {}: it refuses depths of {} and {} with {} and {} \
                 segments and an inline size of {}. Ask for less; the inline size is the usual cause.",
                device.name,
                requested.send_depth,
                requested.receive_depth,
                requested.send_segments,
                requested.receive_segments,
                requested.inline_size.unwrap_or(0)
            ),
            _ => device.call_failed("create a queue pair", "ibv_create_qp", cause),
        })?;
        device.events.register(raw, init.token);
        let own_receives = u32::from(shared_queue.is_none());
        Ok(Self {
            raw,
            send: DriverPost { function: device.driver.post_send, queue_pair: raw.cast() },
            receive: DriverPost { function: device.driver.post_recv, queue_pair: raw.cast() },
            can_send: false.into(),
            is_software: device.is_software,
            in_error: false.into(),
            // SAFETY: `raw` was just created.
            number: unsafe { (*raw).qp_num },
            sizes: Sizes {
                send_depth: granted.max_send_wr,
                receive_depth: granted.max_recv_wr * own_receives,
                send_segments: granted.max_send_sge.min(limit::SEGMENTS),
                receive_segments: granted.max_recv_sge.min(limit::SEGMENTS) * own_receives,
                inline_size: Some(granted.max_inline_data),
            },
            alive: true.into(),
            _queues: [send_queue, receive_queue],
            shared_queue,
            domain,
        })
    }

    fn while_alive(&self, attempt: &str, call: impl FnOnce() -> c_int) -> Result<io::Result<()>> {
        let alive = self.alive.lock();
        if *alive { Ok(check_status(call())) } else { Err(handle::closed(attempt, "queue pair")) }
    }

    pub fn apply(&self, attributes: &mut ibv_qp_attr, mask: c_int) -> Result<()> {
        const ATTEMPT: &str = "change a queue pair's state";
        let (device, state, route) = (
            &self.domain.device,
            attributes.qp_state,
            address_handle::from_ah_attr(&attributes.ah_attr),
        );
        let modify = || {
            // SAFETY: `while_alive` keeps `raw` alive.
            let returned =
                unsafe { (device.calls.ibv_modify_qp)(self.raw, attributes, mask | STATE) };
            if returned == 0 {
                self.in_error.store(state == queue_pair_state::ERROR, SeqCst);
                self.can_send.store(state >= queue_pair_state::READY_TO_SEND, Release);
            }
            returned
        };
        let Err(cause) = self.while_alive(ATTEMPT, modify)? else { return Ok(()) };
        Err(match address_handle::unreachable_error(device, &route, &cause) {
            Some(error) => error,
            None if cause.raw_os_error() != Some(libc::EINVAL) => {
                device.call_failed(ATTEMPT, "ibv_modify_qp", cause)
            }
            // The queue pair can fail after the caller has checked the transition.
            None if state != queue_pair_state::RESET && self.is_in(queue_pair_state::ERROR) => {
                fail!(
                    STATE,
                    "Cannot {ATTEMPT}: it has failed, and is in its ERROR state. Call reset first, or \
                     create a new one."
                )
            }
            None => fail!(
                ARGUMENT,
                "Cannot {ATTEMPT}: {} refuses one of the values, or the step. Check the partition \
                 key index, the path MTU and the read counts against the device's limits.",
                device.name
            ),
        })
    }

    fn is_in(&self, state: u32) -> bool {
        provider::QueuePair::query(self).is_ok_and(|(current, _)| current.state == u64::from(state))
    }

    /// Makes a transition that takes no attributes.
    fn enter(&self, state: u32) -> Result<()> {
        self.apply(&mut ibv_qp_attr { qp_state: state, ..Zeroed::zeroed() }, 0)
    }

    /// Enters the reset state from any other, as hardware does in one step.
    fn reset(&self) -> Result<()> {
        use queue_pair_state::{ERROR, RESET};
        // Soft-RoCE lets a queue pair that is still draining go only to the error state.
        self.enter(RESET).or_else(|_| self.enter(ERROR).and_then(|()| self.enter(RESET)))?;
        // Soft-RoCE also sets the state before it waits for its workers, so a worker that is
        // handling a fault can undo the reset. The workers have ended by now, so a second reset
        // lasts.
        if self.is_in(RESET) { Ok(()) } else { self.enter(RESET) }
    }

    /// Posts the requests one at a time. Drivers identify a window by `ibv_mw.rkey`, which the
    /// caller must update after each bind of a type 2 window.
    #[cold]
    fn post_with_binds(&self, chain: Chain<'_, SendWorkRequest>) -> Result<usize> {
        for (index, request) in chain.requests().enumerate() {
            // SAFETY: a chain with a bind is a private copy, which the chain keeps alive.
            let mut single =
                SendWorkRequest { next: std::ptr::null_mut(), ..unsafe { request.read() } };
            // SAFETY: `destroy` never runs during a post, and what the copy names outlives the chain.
            match unsafe { self.send.post(Chain::new(&raw mut single, 1)) } {
                Ok(1) => {}
                Err(error) if index == 0 => return Err(error),
                _ => return Ok(index),
            }
            if single.opcode == opcode::BIND_WINDOW {
                // SAFETY: the window outlives the chain, and racing binds only store another key.
                unsafe {
                    (&raw mut (*(single.binding.window as *mut ibv_mw)).rkey)
                        .write_volatile(single.binding.key)
                };
            }
        }
        Ok(chain.length)
    }

    pub fn allow_sends(&self) {
        self.can_send.store(true, Release);
    }

    /// Enters the error state, which flushes every request.
    pub fn flush(&self) {
        // This fails only in the reset state or once destroyed, when there is nothing to flush.
        let _ = self.enter(queue_pair_state::ERROR);
    }
}

impl WorkQueues for QueuePair {
    fn post_send(&self, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<usize> {
        if !self.can_send.load(Acquire) {
            return Err(not_connected());
        }
        if guard.is_critical() && self.is_software {
            return Err(Error::RETRY);
        }
        // SAFETY: the chain keeps its requests alive.
        if chain.requests().any(|request| unsafe { (&raw const (*request).opcode).read_volatile() } == opcode::BIND_WINDOW) {
            return self.post_with_binds(chain);
        }
        // SAFETY: `destroy` never runs during a post.
        unsafe { self.send.post(chain) }
    }

    fn post_receive(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize> {
        if guard.is_critical() && self.is_software {
            return Err(Error::RETRY);
        }
        // SAFETY: `destroy` never runs during a post.
        let accepted = unsafe { self.receive.post(chain) };
        // Hardware flushes a receive that is posted in the error state. Soft-RoCE does so only when
        // it enters that state again.
        if self.is_software && self.in_error.load(SeqCst) {
            self.flush();
        }
        accepted
    }

    fn driver_post_send(&self) -> Option<DriverPost<SendWorkRequest>> {
        (!self.is_software).then_some(self.send)
    }

    fn driver_post_receive(&self) -> Option<DriverPost<ReceiveWorkRequest>> {
        (!self.is_software).then_some(self.receive)
    }
}

impl provider::QueuePair for QueuePair {
    fn work_queues(self: Arc<Self>) -> Arc<dyn WorkQueues> {
        self
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn query(&self) -> Result<(Attributes, Route)> {
        const ATTEMPT: &str = "query a queue pair";
        const EVERYTHING: c_int = (1 << 21) - 1;
        let (mut current, mut initial) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr::zeroed());
        // SAFETY: `while_alive` keeps `raw` alive, and both outputs are writable.
        let query = || unsafe {
            (self.domain.device.calls.ibv_query_qp)(
                self.raw,
                &mut current,
                EVERYTHING,
                &mut initial,
            )
        };
        self.while_alive(ATTEMPT, query)?.attempting(ATTEMPT)?;
        let attributes = Attributes {
            given: 0,
            state: current.qp_state.into(),
            port: current.port_num.into(),
            partition_key_index: current.pkey_index.into(),
            queue_key: current.qkey.into(),
            access: current.qp_access_flags.into(),
            path_mtu: if current.path_mtu == 0 { 0 } else { mtu_bytes(current.path_mtu) },
            peer_number: current.dest_qp_num.into(),
            receive_sequence: current.rq_psn.into(),
            send_sequence: current.sq_psn.into(),
            served_reads: current.max_dest_rd_atomic.into(),
            issued_reads: current.max_rd_atomic.into(),
            receiver_retry_timer: current.min_rnr_timer.into(),
            ack_timeout: current.timeout.into(),
            retries: current.retry_cnt.into(),
            receiver_retries: current.rnr_retry.into(),
        };
        Ok((attributes, address_handle::from_ah_attr(&current.ah_attr)))
    }

    fn modify(&self, change: &Attributes, route: &Route) -> Result<()> {
        if change.state == u64::from(queue_pair_state::RESET) {
            return self.reset();
        }
        let has_route = change.given as u32 & attribute::ROUTE != 0;
        let mut attributes = ibv_qp_attr {
            qp_state: change.state as u32,
            port_num: change.port as u8,
            pkey_index: change.partition_key_index as u16,
            qkey: change.queue_key as u32,
            qp_access_flags: change.access as u32,
            path_mtu: change.path_mtu.max(256).ilog2() - 7,
            dest_qp_num: change.peer_number as u32,
            rq_psn: change.receive_sequence as u32,
            sq_psn: change.send_sequence as u32,
            max_dest_rd_atomic: change.served_reads as u8,
            max_rd_atomic: change.issued_reads as u8,
            min_rnr_timer: change.receiver_retry_timer as u8,
            timeout: change.ack_timeout as u8,
            retry_cnt: change.retries as u8,
            rnr_retry: change.receiver_retries as u8,
            en_sqd_async_notify: 1,
            ah_attr: if has_route { address_handle::to_ah_attr(route) } else { Zeroed::zeroed() },
            ..Zeroed::zeroed()
        };
        self.apply(&mut attributes, change.given as c_int)
    }

    fn bind_window(&self, bind: Chain<'_, SendWorkRequest>, _guard: &Guard) -> Result<Option<u32>> {
        // SAFETY: a bind is a private copy, which the chain keeps alive; the context is open.
        let (request, function) =
            unsafe { (bind.first.read(), (*self.domain.device.context).ops.bind_mw) };
        let function =
            function.filter(|_| self.can_send.load(Acquire)).ok_or_else(not_connected)?;
        let (window, binding) = (request.binding.window as *mut ibv_mw, request.binding);
        let bind_info = ibv_mw_bind_info {
            mr: binding.region as *mut _,
            addr: binding.address,
            length: binding.length,
            mw_access_flags: binding.access,
        };
        let mut mw_bind = ibv_mw_bind { wr_id: request.id, send_flags: request.flags, bind_info };
        // SAFETY: `destroy` never runs during a post, and the window and the region outlive the chain.
        match check_status(unsafe { function(self.raw, window, &mut mw_bind) }) {
            Err(cause) if cause.raw_os_error() == Some(libc::ENOMEM) => Ok(None),
            outcome => {
                outcome.attempting("bind a memory window")?;
                // SAFETY: as above.
                Ok(Some(unsafe { (*window).rkey }))
            }
        }
    }

    fn set_attached(&self, group: Ipv6Addr, lid: u16, attached: bool) -> Result<()> {
        let (calls, attempt) =
            (self.domain.device.calls, format!("join or leave the group {}", group.to_canonical()));
        let function = if attached { calls.ibv_attach_mcast } else { calls.ibv_detach_mcast };
        // SAFETY: `while_alive` keeps `raw` alive.
        let call = || unsafe { function(self.raw, &ibv_gid { raw: group.octets() }, lid) };
        self.while_alive(&attempt, call)?.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EINVAL) => fail!(
                ARGUMENT,
                "Cannot {attempt} with LID {lid}: the device refuses them. On InfiniBand the subnet \
                 manager gives both; use MulticastGroup.join."
            ),
            _ => Error::os(&attempt, cause),
        })
    }

    unsafe fn destroy(&self) {
        let mut alive = self.alive.lock();
        if std::mem::take(&mut *alive) {
            self.domain.device.events.unregister(self.raw);
            // SAFETY: no post is running, and the lock excludes every other use.
            warn_if_failed("ibv_destroy_qp", unsafe {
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
