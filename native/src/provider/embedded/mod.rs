//! A verbs device made of shared memory, for threads and processes of one user on one host.
//!
//! The requester does the work: it checks the key and the bounds, copies, and decides both sides'
//! status. What it cannot reach by itself it asks of the other side's progress thread.
//! `docs/architecture.md` describes the protocol.

mod backlog;
mod board;
mod channel;
mod completion_queue;
mod completions;
mod domain;
mod express;
mod inbox;
mod link;
mod listener;
mod path;
mod patience;
mod payload;
mod peer;
mod posted;
mod prefetch;
mod queue_pair;
mod receiver;
mod regions;
mod sender;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use once_cell::sync::OnceCell;

pub use self::listener::listen;
pub use self::path::path_to;
use self::{board::OwnBoard, channel::Channel, domain::Domain, regions::Regions};
use crate::abi::codes::{limit, link_layer, port_state, provider};
use crate::abi::records::{DeviceFacts, PortFacts};
use crate::error::Result;
use crate::memory;

pub const NAME: &str = "embedded";

const MAX_QUEUE_DEPTH: u32 = 1 << 15;
const MAX_COMPLETION_QUEUE_CAPACITY: u32 = 1 << 22;
const MAX_INLINE_SIZE: u32 = 512;
const DEFAULT_INLINE_SIZE: u32 = 64;
const MAX_MESSAGE_SIZE: usize = 1 << 31;
const MTU: u64 = 4096;

/// This process's end of the device.
struct Device {
    board: OwnBoard,
    regions: Regions,
    serials: AtomicU64,
}

fn shared() -> Result<&'static Arc<Device>> {
    static DEVICE: OnceCell<Arc<Device>> = OnceCell::new();
    DEVICE.get_or_try_init(|| {
        let (board, regions) = (OwnBoard::new()?, Regions::new()?);
        Ok(Arc::new(Device { board, regions, serials: AtomicU64::new(1) }))
    })
}

pub fn device() -> Result<Arc<dyn super::Device>> {
    Ok(shared()?.clone())
}

impl Device {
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

    fn facts(&self) -> DeviceFacts {
        DeviceFacts {
            identity: 0,
            provider: provider::EMBEDDED.into(),
            guid: 0,
            ports: 1,
            max_region_size: memory::installed(),
            max_queue_depth: MAX_QUEUE_DEPTH.into(),
            max_segments: limit::SEGMENTS.into(),
            max_completion_queue_capacity: MAX_COMPLETION_QUEUE_CAPACITY.into(),
        }
    }

    fn port(&self, _number: u8) -> Result<PortFacts> {
        Ok(PortFacts {
            state: port_state::ACTIVE.into(),
            link_layer: link_layer::SHARED_MEMORY.into(),
            lid: 0,
            active_mtu: MTU,
            max_mtu: MTU,
            max_message_size: MAX_MESSAGE_SIZE as u64,
        })
    }

    fn create_domain(self: Arc<Self>) -> Result<Arc<dyn super::Domain>> {
        Ok(Arc::new(Domain::new(shared()?)))
    }

    fn create_channel(self: Arc<Self>) -> Result<Arc<dyn super::Channel>> {
        Ok(Arc::new(Channel::new(shared()?)?))
    }
}
