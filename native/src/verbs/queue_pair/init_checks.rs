//! Checks of what a new queue pair is asked to be made from.

use crate::abi::codes::{capability, transport};
use crate::abi::records::QueueInitAttributes;
use crate::error::{Result, fail};
use crate::provider::{Sizes, same_device};
use crate::verbs::{CompletionQueue, Domain, SharedReceiveQueue, post_target, within};

const ATTEMPT: &str = "create a queue pair";

pub fn check_queues(
    domain: &Domain,
    queues: [&CompletionQueue; 2],
    shared: Option<&SharedReceiveQueue>,
    kind: u32,
) -> Result<()> {
    let device = &domain.device;
    if let Some(foreign) = queues.iter().find(|queue| !same_device(&queue.device, &device.0)) {
        return Err(fail!(
            ARGUMENT,
            "Cannot {ATTEMPT} on {}: its completion queue belongs to {}. Create both on one device.",
            device.0.name(),
            foreign.device.name()
        ));
    }
    if shared.is_some_and(|shared| {
        shared.target.domain != domain.serial || shared.target.transport != kind
    }) {
        return Err(fail!(
            ARGUMENT,
            "Cannot {ATTEMPT}: its shared receive queue is of another protection domain, or for \
             another transport. Create both in one domain, with one transport."
        ));
    }
    match kind {
        transport::UNRELIABLE => device.require(capability::UNRELIABLE, ATTEMPT),
        transport::DATAGRAM => device.require(capability::DATAGRAMS, ATTEMPT),
        _ => Ok(()),
    }
}

pub fn checked_sizes(
    domain: &Domain,
    options: &QueueInitAttributes,
    shares_receives: bool,
) -> Result<Sizes> {
    let (info, name) = (domain.device.0.info(), domain.device.0.name());
    let depth = |asked: u64, what| within(asked as i64, info.max_queue_depth, ATTEMPT, what, name);
    let segments = |asked, hidden, what| {
        post_target::segments(asked, hidden, info.max_segments, ATTEMPT, what, name)
    };
    let mut sizes = Sizes {
        send_depth: depth(options.send_depth, "a send depth")? as u32,
        send_segments: segments(options.send_segments, 0, "a send segment count")?,
        inline_size: (options.inline_size as i64).try_into().ok(),
        ..Sizes::default()
    };
    if !shares_receives {
        let hidden = u64::from(options.transport as u32 == transport::DATAGRAM);
        sizes.receive_depth = depth(options.receive_depth, "a receive depth")? as u32;
        sizes.receive_segments =
            segments(options.receive_segments, hidden, "a receive segment count")?;
    }
    Ok(sizes)
}
