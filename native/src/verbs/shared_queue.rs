//! Shared receive queues.

use std::sync::Arc;

use super::post_target::{self, PostTarget};
use super::{Domain, check_range};
use crate::abi::codes::{capability, transport};
use crate::abi::records::{QueueInitAttributes, QueuePairInfo};
use crate::error::{Result, fail};
use crate::handle::{self, Resource, handle_kind};
use crate::provider::{self, Sizes};

pub struct SharedReceiveQueue {
    pub(super) backend: Arc<dyn provider::SharedReceiveQueue>,
    pub(super) target: PostTarget,
}

handle_kind!(SharedReceiveQueue, SharedReceiveQueue, "shared receive queue");
impl Resource for SharedReceiveQueue {}

impl SharedReceiveQueue {
    pub fn create(domain: &Domain, options: &QueueInitAttributes) -> Result<QueuePairInfo> {
        const ATTEMPT: &str = "create a shared receive queue";
        domain.device.require(capability::SHARED_QUEUES, ATTEMPT)?;
        let (info, name, kind) =
            (domain.device.info(), domain.device.name(), options.transport as u32);
        if kind == transport::UNRELIABLE {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT} for unreliable connections: only reliable ones and datagrams can \
                 share receives. Post receives to each queue pair."
            ));
        }
        let (grh_segments, max) =
            (u64::from(kind == transport::DATAGRAM), info.max_shared_segments);
        let requested = Sizes {
            receive_depth: check_range(
                options.receive_depth as i64,
                info.max_shared_depth,
                ATTEMPT,
                "a depth",
                name,
            )? as u32,
            receive_segments: post_target::checked_segment_count(
                options.receive_segments,
                grh_segments,
                max,
                ATTEMPT,
                "a segment count",
                name,
            )?,
            ..Sizes::default()
        };
        let token = handle::next_token();
        let backend = domain.backend.clone().create_shared_queue(requested, token)?;
        // Twice the depth, because on hardware a queue pair that is closed with unpolled
        // completions never frees their GRH slots.
        let slots = 2 * backend.sizes().receive_depth;
        let target =
            PostTarget::new(domain, backend.clone().work_queues(), kind, backend.sizes(), slots)?;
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
