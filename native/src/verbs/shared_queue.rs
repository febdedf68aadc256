//! Shared receive queues.

use std::sync::Arc;

use super::post_target::{self, PostTarget};
use super::{Domain, within};
use crate::abi::codes::{capability, transport};
use crate::abi::records::{QueueInitAttributes, QueuePairInfo};
use crate::error::{Result, fail};
use crate::handle::{self, Resource, named};
use crate::provider::{self, Sizes};

pub struct SharedReceiveQueue {
    pub(super) backend: Arc<dyn provider::SharedReceiveQueue>,
    pub(super) target: PostTarget,
}

named!(SharedReceiveQueue, SharedReceiveQueue, "shared receive queue");
impl Resource for SharedReceiveQueue {}

impl SharedReceiveQueue {
    pub fn create(domain: &Domain, options: &QueueInitAttributes) -> Result<QueuePairInfo> {
        const ATTEMPT: &str = "create a shared receive queue";
        domain.device.require(capability::SHARED_QUEUES, ATTEMPT)?;
        let (info, name, kind) =
            (domain.device.0.info(), domain.device.0.name(), options.transport as u32);
        if kind == transport::UNRELIABLE {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT} for unreliable connections: only reliable ones and datagrams can \
                 share receives. Post receives to each queue pair."
            ));
        }
        let (hidden, most) = (u64::from(kind == transport::DATAGRAM), info.max_shared_segments);
        let asked = Sizes {
            receive_depth: within(
                options.receive_depth as i64,
                info.max_shared_depth,
                ATTEMPT,
                "a depth",
                name,
            )? as u32,
            receive_segments: post_target::segments(
                options.receive_segments,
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
        let target =
            PostTarget::new(domain, backend.clone().queues(), kind, backend.sizes(), places)?;
        let info = target.info();
        Ok(QueuePairInfo {
            handle: handle::insert(Arc::new(Self { backend, target }))?,
            token,
            ..info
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
