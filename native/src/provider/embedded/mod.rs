//! A verbs device made of shared memory, for threads and processes of one user on one host.
//!
//! The requester does the work: it checks the key and the bounds, copies, and decides both sides'
//! status. What it cannot reach by itself it asks of the other side's progress thread.
//! `docs/architecture.md` describes the protocol.

mod atomic;
mod backlog;
mod board;
mod channel;
mod completion_queue;
mod completions;
mod datagrams;
mod domain;
mod doorway;
mod express;
pub mod faults;
mod groups;
mod inbox;
mod life;
mod link;
mod listener;
mod lookup;
mod offers;
mod outlet;
mod pairing;
mod path;
mod patience;
mod payload;
mod peer;
mod posted;
mod queue_pair;
mod receiver;
mod regions;
mod request;
mod sender;
mod shared_queue;
mod shelf;
mod switchboard;
#[cfg(test)]
pub mod testing;
mod transfer;
mod windows;
mod wire;

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::sync::OnceCell;

pub use self::listener::listen;
pub use self::path::id_to;
use self::{
    board::OwnBoard, channel::Channel, domain::Domain, regions::Regions, switchboard::Switchboard,
};
use super::{events::Subscribers, gid};
use crate::abi::codes::{gid_type, limit, link_layer, link_state, port_state, provider};
use crate::abi::records::{DeviceInfo, GidInfo, PortInfo};
use crate::error::Result;

pub const NAME: &str = "embedded";

const MAX_QUEUE_DEPTH: u32 = 1 << 15;
const MAX_COMPLETION_QUEUE_CAPACITY: u32 = 1 << 22;
const MAX_INLINE_SIZE: u32 = 512;
const DEFAULT_INLINE_SIZE: u32 = 64;
const MAX_MESSAGE_SIZE: usize = 1 << 31;
const MTU: u64 = 4096;
const MAX_REGION_SIZE: u64 = 1 << 44;
const MAX_READS: u64 = 128;
const DEFAULT_PARTITION: u16 = 0xffff;

/// This process's end of the device.
struct Device {
    board: OwnBoard,
    regions: Regions,
    serials: AtomicU64,
    events: Subscribers,
    switchboard: Switchboard,
    port_is_down: AtomicBool,
}

fn shared() -> Result<&'static Arc<Device>> {
    static DEVICE: OnceCell<Arc<Device>> = OnceCell::new();
    DEVICE.get_or_try_init(|| {
        let (board, regions) = (OwnBoard::new()?, Regions::new()?);
        let (events, switchboard) = Default::default();
        Ok(Arc::new(Device {
            board,
            regions,
            serials: 1.into(),
            events,
            switchboard,
            port_is_down: false.into(),
        }))
    })
}

pub fn device() -> Result<Arc<dyn super::Device>> {
    Ok(shared()?.clone())
}

impl Device {
    /// Each process is a port of its own.
    fn gid(&self) -> Ipv6Addr {
        Ipv6Addr::from_bits(self.board.process)
    }

    /// Unmaps the regions that peers have closed.
    fn sweep(&self) {
        self.board.contents.sweep_requested.0.store(0, SeqCst);
        peer::Peer::sweep_all();
    }

    /// A number that this process has not used before, and that is never 0.
    fn next_serial(&self) -> u64 {
        self.serials.fetch_add(1, Relaxed)
    }
}

impl super::Device for Device {
    fn name(&self) -> &str {
        NAME
    }

    fn info(&self) -> DeviceInfo {
        DeviceInfo {
            identity: 0,
            provider: provider::EMBEDDED.into(),
            guid: self.board.process as u64,
            ports: 1,
            max_region_size: MAX_REGION_SIZE,
            max_queue_depth: MAX_QUEUE_DEPTH.into(),
            max_segments: limit::SEGMENTS.into(),
            max_completion_queue_capacity: MAX_COMPLETION_QUEUE_CAPACITY.into(),
            capabilities: u32::MAX.into(),
            system_image_guid: self.board.process as u64,
            vendor: 0,
            part: 0,
            max_shared_depth: MAX_QUEUE_DEPTH.into(),
            max_shared_segments: limit::SEGMENTS.into(),
            max_served_reads: MAX_READS,
            max_issued_reads: MAX_READS,
        }
    }

    fn firmware(&self) -> String {
        env!("CARGO_PKG_VERSION").into()
    }

    fn gids(&self, _port: u8) -> Result<Vec<GidInfo>> {
        // Whoever has the GID may call.
        self.switchboard.open(shared()?)?;
        let (high, low) = gid::halves(self.gid());
        Ok(vec![GidInfo { index: 0, high, low, kind: gid_type::INFINIBAND.into(), interface: 0 }])
    }

    fn partition_keys(&self, _port: u8) -> Result<Vec<u16>> {
        Ok(vec![DEFAULT_PARTITION])
    }

    fn interfaces(&self, _port: u8) -> Result<Vec<String>> {
        Ok(vec!["lo".into()])
    }

    fn pins_memory(&self) -> bool {
        false
    }

    fn events(&self) -> &Subscribers {
        &self.events
    }

    fn port(&self, _number: u8) -> Result<PortInfo> {
        let is_down = self.port_is_down.load(SeqCst);
        Ok(PortInfo {
            state: if is_down { port_state::DOWN } else { port_state::ACTIVE }.into(),
            physical_state: if is_down { link_state::DISABLED } else { link_state::UP }.into(),
            link_layer: link_layer::SHARED_MEMORY.into(),

            active_mtu: MTU,
            max_mtu: MTU,
            max_message_size: MAX_MESSAGE_SIZE as u64,
            ..PortInfo::default()
        })
    }

    fn create_domain(self: Arc<Self>) -> Result<Arc<dyn super::Domain>> {
        Ok(Arc::new(Domain::new(shared()?)))
    }

    fn create_channel(self: Arc<Self>) -> Result<Arc<dyn super::Channel>> {
        Ok(Arc::new(Channel::new(shared()?)?))
    }
}
