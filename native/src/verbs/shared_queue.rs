//! Shared receive queues.

use std::sync::Arc;

use super::target::{self, Target};
use super::{Domain, within};
use crate::abi::codes::{capability, transport};
use crate::abi::records::{QueuePairFacts, QueueWish};
use crate::error::{Result, fail};
use crate::handle::{self, Resource, named};
use crate::provider::{self, Sizes};

pub struct SharedQueue {
    pub(super) backend: Arc<dyn provider::SharedQueue>,
    pub(super) target: Target,
}

named!(SharedQueue, SharedQueue, "shared receive queue");
impl Resource for SharedQueue {}

impl SharedQueue {
    pub fn create(domain: &Domain, wish: &QueueWish) -> Result<QueuePairFacts> {
        const ATTEMPT: &str = "create a shared receive queue";
        domain.device.require(capability::SHARED_QUEUES, ATTEMPT)?;
        let (facts, name, kind) =
            (domain.device.0.facts(), domain.device.0.name(), wish.transport as u32);
        if kind == transport::UNRELIABLE {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT} for unreliable connections: only reliable ones and datagrams can \
                 share receives. Post receives to each queue pair."
            ));
        }
        let (hidden, most) = (u64::from(kind == transport::DATAGRAM), facts.max_shared_segments);
        let asked = Sizes {
            receive_depth: within(
                wish.receive_depth as i64,
                facts.max_shared_depth,
                ATTEMPT,
                "a depth",
                name,
            )? as u32,
            receive_segments: target::segments(
                wish.receive_segments,
                hidden,
                most,
                ATTEMPT,
                "a segment count",
                name,
            )?,
            ..Sizes::default()
        };
        let token = handle::next_token();
        let backend = domain.backend.clone().create_shared_queue(asked, token)?;
        // On an adapter, a queue pair that is closed with completions unpolled takes their places with it.
        let places = 2 * backend.sizes().receive_depth;
        let target = Target::new(domain, backend.clone().queues(), kind, backend.sizes(), places)?;
        let facts = target.facts();
        Ok(QueuePairFacts {
            handle: handle::insert(Arc::new(Self { backend, target }))?,
            token,
            ..facts
        })
    }

    pub fn limit(&self) -> Result<u32> {
        self.backend.limit()
    }

    pub fn set_limit(&self, limit: i32) -> Result<()> {
        let depth = self.target.sizes.receive_depth;
        if !(0..=depth as i32).contains(&limit) {
            return Err(fail!(
                ARGUMENT,
                "Cannot set a limit of {limit} on a shared receive queue of {depth}. Use 1 to {depth}, or 0 for none."
            ));
        }
        self.backend.set_limit(limit as u32)
    }
}
