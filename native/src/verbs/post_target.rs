//! What a post needs to know of a queue pair or a shared receive queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire};

use super::grh::Headers;
use super::{Device, Domain, QueuePair, SharedReceiveQueue, within};
use crate::abi::codes::transport;
use crate::abi::records::QueuePairInfo;
use crate::error::{Error, Result, fail};
use crate::handle::{self, Handle};
use crate::provider::{Sizes, WorkQueues};
use crate::sync::gate::Guard;

const DEFAULT_SEGMENTS: u64 = 4;

pub struct PostTarget {
    pub backend: Arc<dyn WorkQueues>,
    /// As the user sees them, without a datagram's hidden segment.
    pub sizes: Sizes,
    pub domain: u64,
    pub transport: u32,
    pub device: Device,
    /// False in the reset state, which some drivers do not check for.
    pub takes_requests: AtomicBool,
    pub headers: Option<Headers>,
}

impl PostTarget {
    /// `places` is how many datagrams' headers it needs room for.
    pub fn new(
        domain: &Domain,
        backend: Arc<dyn WorkQueues>,
        transport: u32,
        mut sizes: Sizes,
        places: u32,
    ) -> Result<Self> {
        let receives_datagrams = transport == transport::DATAGRAM && places > 0;
        let headers = receives_datagrams.then(|| Headers::new(domain, places)).transpose()?;
        sizes.receive_segments -= u32::from(receives_datagrams);
        let device = domain.device.clone();
        Ok(Self {
            backend,
            sizes,
            domain: domain.serial,
            transport,
            device,
            takes_requests: true.into(),
            headers,
        })
    }

    #[inline(always)]
    pub fn borrow<'a>(handle: Handle, attempt: &str, guard: &'a Guard) -> Result<&'a Self> {
        if handle::is_for::<SharedReceiveQueue>(handle) {
            return Ok(&handle::borrow::<SharedReceiveQueue>(handle, attempt, guard)?.target);
        }
        Ok(&handle::borrow::<QueuePair>(handle, attempt, guard)?.target)
    }

    #[inline(always)]
    pub fn is_datagram(&self) -> bool {
        self.transport == transport::DATAGRAM
    }

    #[inline(always)]
    pub fn queues(&self) -> Result<&dyn WorkQueues> {
        if self.takes_requests.load(Acquire) { Ok(&*self.backend) } else { Err(is_reset()) }
    }

    pub fn info(&self) -> QueuePairInfo {
        QueuePairInfo {
            send_depth: self.sizes.send_depth.into(),
            receive_depth: self.sizes.receive_depth.into(),
            send_segments: self.sizes.send_segments.into(),
            receive_segments: self.sizes.receive_segments.into(),
            inline_size: self.sizes.inline_size.unwrap_or(0).into(),
            ..QueuePairInfo::default()
        }
    }
}

/// The segment count to ask a device for, given the user's (0 for the default) and the hidden ones.
pub fn segments(
    asked: u64,
    hidden: u64,
    most: u64,
    attempt: &str,
    what: &str,
    device: &str,
) -> Result<u32> {
    let most = most.saturating_sub(hidden);
    let asked = if asked == 0 { DEFAULT_SEGMENTS.min(most) } else { asked };
    Ok((within(asked as i64, most, attempt, what, device)? + hidden) as u32)
}

#[cold]
fn is_reset() -> Error {
    fail!(STATE, "Cannot post: the queue pair is in its reset state. Take it to INITIALIZED first.")
}
