//! Stepping a queue pair, one state at a time or straight to a peer whose address it is given.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::{Release, SeqCst};

use super::addressing::Far;

use super::transitions::{check_step, name, rule};
use super::{Device, QueuePair};
use crate::abi::codes::attribute::*;
use crate::abi::codes::queue_pair_state::*;
use crate::abi::codes::{access, capability, defaults, limit, link_layer, transport};
use crate::abi::records::{
    Attributes, GidInfo, QueueInitAttributes, QueuePairAddress, Retries, Route,
};
use crate::error::{Result, fail};
use crate::handle::CLOSE_EPOCH;
use crate::provider::gid;
use crate::sync::gate;

/// This end's choices, which its address must keep to.
pub struct Local {
    settings: Attributes,
    /// Negative until the user, or the first address or connection, has fixed it.
    gid_index: i64,
}

impl Local {
    pub fn new(device: &Device, options: &QueueInitAttributes) -> Result<Self> {
        let info = device.0.info();
        let port = match options.port {
            0 if info.ports > 1 => device.active_port().unwrap_or(1),
            asked => device.port_number(asked.max(1))?.into(),
        };
        let has_atomics = info.capabilities & u64::from(capability::ATOMICS) != 0;
        let rights = match options.transport as u32 {
            transport::RELIABLE if has_atomics => access::ANY_REMOTE,
            transport::RELIABLE => access::REMOTE_WRITE | access::REMOTE_READ,
            _ => access::REMOTE_WRITE,
        };
        let settings = Attributes {
            port,
            partition_key_index: options.partition_key_index,
            queue_key: options.queue_key,
            access: rights.into(),
            send_sequence: RandomState::new().hash_one(0) & u64::from(limit::NUMBER),
            served_reads: info.max_served_reads.min(defaults::READS.into()),
            receiver_retry_timer: defaults::RECEIVER_RETRY_TIMER.into(),
            ..Attributes::default()
        };
        Ok(Self { settings, gid_index: options.gid_index as i64 })
    }
}

impl QueuePair {
    /// Takes a queue pair from its reset state as far as it can go with no peer.
    pub(super) fn start(&self, local: &Local) -> Result<()> {
        let last = if self.target.is_datagram() { READY_TO_SEND } else { INITIALIZED };
        (INITIALIZED..=last)
            .try_for_each(|state| self.step_on(state, &local.settings, &Route::default()))?;
        self.target.takes_requests.store(true, Release);
        Ok(())
    }

    /// Takes the next step towards sending, with just the attributes that it needs.
    fn step_on(&self, state: u32, settings: &Attributes, route: &Route) -> Result<()> {
        let given = rule(self.target.transport, state - 1, state).map_or(0, |(needed, _)| needed);
        self.backend
            .modify(&Attributes { given: given.into(), state: state.into(), ..*settings }, route)
    }

    pub fn modify(&self, mut change: Attributes, mut route: Route) -> Result<()> {
        const ATTEMPT: &str = "change a queue pair's state";
        let (mut local, device) = (self.local.lock(), &self.target.device);
        let (from, to, given) =
            (self.backend.query()?.0.state as u32, change.state as u32, change.given as u32);
        check_step(self.target.transport, from, to, given)?;
        if to == READY_TO_RECEIVE {
            self.check_free_to_connect(ATTEMPT)?;
        }
        if given & ROUTE != 0 {
            route = device.complete_route(route, ATTEMPT)?;
        }
        if given & PORT != 0 {
            device.port_number(change.port)?;
        }
        if (from, to) == (READY_TO_SEND, DRAINING) {
            change.given |= u64::from(DRAIN_EVENT);
        }
        if to == RESET {
            self.stop();
        }
        self.backend.modify(&change, &route)?;
        if to == RESET {
            self.release_headers();
        }
        self.target.takes_requests.store(to != RESET, Release);
        let settings = &mut local.settings;
        for (bit, kept, value) in [
            (PORT, &mut settings.port, change.port),
            (QUEUE_KEY, &mut settings.queue_key, change.queue_key),
            (SEND_SEQUENCE, &mut settings.send_sequence, change.send_sequence),
        ] {
            if given & bit != 0 {
                *kept = value;
            }
        }
        Ok(())
    }

    /// Returns once no post is running, and none will reach the device.
    fn stop(&self) {
        self.end_connection();
        self.target.takes_requests.store(false, SeqCst);
        CLOSE_EPOCH.fetch_add(1, SeqCst);
        gate::synchronize();
    }

    /// Puts the queue pair back as it was when it was made.
    pub fn renew(&self) -> Result<()> {
        self.modify(Attributes::default(), Route::default())?;
        self.start(&self.local.lock())
    }

    fn check_free_to_connect(&self, attempt: &str) -> Result<()> {
        if self.has_connection() {
            return Err(fail!(
                STATE,
                "Cannot {attempt}: the queue pair was given to a Connection. Use another."
            ));
        }
        self.target.device.require(capability::MANUAL_CONNECTION, attempt)
    }

    fn source_gid(&self, local: &Local, far: Option<Far>, attempt: &str) -> Result<GidInfo> {
        self.target.device.source_gid(local.settings.port, local.gid_index, far, attempt)
    }

    pub fn address(&self) -> Result<QueuePairAddress> {
        const ATTEMPT: &str = "give a queue pair's address";
        let mut local = self.local.lock();
        self.target.device.require(capability::MANUAL_CONNECTION, ATTEMPT)?;
        let port = self.target.device.usable_port(local.settings.port, ATTEMPT)?;
        let source = self.source_gid(&local, None, ATTEMPT)?;
        // A connected peer takes packets from this GID only.
        if !self.target.is_datagram() {
            local.gid_index = source.index as i64;
        }
        Ok(QueuePairAddress {
            transport: self.target.transport.into(),
            lid: port.lid,
            gid_high: source.high,
            gid_low: source.low,
            gid_type: source.kind,
            number: self.backend.number().into(),
            sequence: local.settings.send_sequence,
            queue_key: if self.target.is_datagram() { local.settings.queue_key } else { 0 },
            mtu: port.active_mtu,
            served_reads: local.settings.served_reads,
        })
    }

    /// By LID within an InfiniBand subnet, and otherwise by GID.
    pub fn route_to(&self, peer: &QueuePairAddress) -> Result<Route> {
        const ATTEMPT: &str = "reach a peer";
        let (local, device) = (self.local.lock(), &self.target.device);
        if peer.transport != u64::from(self.target.transport) {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT}: its queue pair has another transport. Create both with the same one."
            ));
        }
        let port = device.usable_port(local.settings.port, ATTEMPT)?;
        let (by_lid, gid) = (port.link_layer == u64::from(link_layer::INFINIBAND), peer.gid());
        let mut route = Route { port: local.settings.port, lid: peer.lid, ..Route::default() };
        if !gid.is_unspecified() {
            let source =
                self.source_gid(&local, port.is_roce().then_some((gid, peer.gid_type)), ATTEMPT)?;
            if !by_lid || port.needs_gid != 0 || source.high != peer.gid_high || gid::is_group(gid)
            {
                route = Route { source_gid_index: source.index, ..route.to(gid) };
            }
        }
        device.complete_route(route, ATTEMPT)
    }

    pub fn connect(&self, peer: &QueuePairAddress, route: Route, retries: &Retries) -> Result<()> {
        const ATTEMPT: &str = "connect";
        let (mut local, device) = (self.local.lock(), &self.target.device);
        if self.target.is_datagram() || peer.transport != u64::from(self.target.transport) {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT}: both queue pairs must be reliable connected, or both unreliable \
                 connected. For datagrams, call createAddressHandle."
            ));
        }
        self.check_free_to_connect(ATTEMPT)?;
        let state = self.backend.query()?.0.state as u32;
        if state != INITIALIZED {
            let state = name(state);
            return Err(fail!(
                STATE,
                "Cannot {ATTEMPT}: the queue pair is {state}. Call reset first, or create a new one."
            ));
        }
        let route = device.complete_route(route, ATTEMPT)?;
        let settings = Attributes {
            path_mtu: device.port(route.port)?.active_mtu.min(peer.mtu),
            peer_number: peer.number,
            receive_sequence: peer.sequence,
            issued_reads: device.0.info().max_issued_reads.min(peer.served_reads),
            ack_timeout: if (retries.ack_timeout as i64) < 0 {
                defaults::ACK_TIMEOUT.into()
            } else {
                retries.ack_timeout
            },
            retries: retries.unanswered,
            receiver_retries: retries.receiver,
            ..local.settings
        };
        [READY_TO_RECEIVE, READY_TO_SEND]
            .into_iter()
            .try_for_each(|state| self.step_on(state, &settings, &route))?;
        if route.global != 0 {
            local.gid_index = route.source_gid_index as i64;
        }
        Ok(())
    }

    /// The port and the queue key that replies use.
    pub fn reply_settings(&self) -> (&Device, u64, u64) {
        let settings = self.local.lock().settings;
        (&self.target.device, settings.port, settings.queue_key)
    }
}
