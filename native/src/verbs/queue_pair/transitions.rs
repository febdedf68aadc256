//! The transitions of a queue pair's state machine, and the attributes that each one takes.

use crate::abi::codes::attribute::*;
use crate::abi::codes::queue_pair_state::*;
use crate::abi::codes::transport;
use crate::error::{Result, fail};

const STATE_NAMES: [&str; 7] = [
    "RESET",
    "INITIALIZED",
    "READY_TO_RECEIVE",
    "READY_TO_SEND",
    "DRAINING",
    "SEND_ERROR",
    "ERROR",
];

/// The names that Java's `QueuePairAttributes` uses.
const ATTRIBUTE_NAMES: [(u32, &str); 15] = [
    (PORT, "port"),
    (PARTITION_KEY_INDEX, "partitionKeyIndex"),
    (QUEUE_KEY, "queueKey"),
    (ACCESS, "access"),
    (ROUTE, "route"),
    (PATH_MTU, "pathMtu"),
    (PEER_NUMBER, "peerNumber"),
    (RECEIVE_SEQUENCE, "receiveSequence"),
    (SERVED_READS, "servedReads"),
    (RECEIVER_RETRY_TIMER, "receiverRetryTimer"),
    (SEND_SEQUENCE, "sendSequence"),
    (ACK_TIMEOUT, "ackTimeout"),
    (RETRIES, "retries"),
    (RECEIVER_RETRIES, "receiverRetries"),
    (ISSUED_READS, "issuedReads"),
];

pub fn state_name(state: u32) -> &'static str {
    STATE_NAMES[state.min(ERROR) as usize]
}

/// The masks of the required and the optional attributes, or `None` if there is no such transition.
pub fn attribute_masks(kind: u32, from: u32, to: u32) -> Option<(u32, u32)> {
    let by_transport = |datagram, unreliable, reliable_extra| match kind {
        transport::DATAGRAM => datagram,
        transport::UNRELIABLE => unreliable,
        _ => unreliable | reliable_extra,
    };
    let (protection, retry_limits) = (
        by_transport(QUEUE_KEY, ACCESS, 0),
        ACK_TIMEOUT | RETRIES | RECEIVER_RETRIES | ISSUED_READS,
    );
    let (initial, while_active) = (
        PORT | PARTITION_KEY_INDEX | protection,
        protection | by_transport(0, 0, RECEIVER_RETRY_TIMER),
    );
    Some(match (from, to) {
        (_, RESET) | (INITIALIZED.., ERROR) | (READY_TO_SEND, DRAINING) => (0, 0),
        (RESET, INITIALIZED) => (initial, 0),
        (INITIALIZED, INITIALIZED) => (0, initial),
        (INITIALIZED, READY_TO_RECEIVE) => (
            by_transport(
                0,
                ROUTE | PATH_MTU | PEER_NUMBER | RECEIVE_SEQUENCE,
                SERVED_READS | RECEIVER_RETRY_TIMER,
            ),
            PARTITION_KEY_INDEX | protection,
        ),
        (READY_TO_RECEIVE, READY_TO_SEND) => {
            (SEND_SEQUENCE | by_transport(0, 0, retry_limits), while_active)
        }
        (READY_TO_SEND | DRAINING, READY_TO_SEND) => (0, while_active),
        (SEND_ERROR, READY_TO_SEND) => (0, protection),
        (DRAINING, DRAINING) => (
            0,
            PARTITION_KEY_INDEX
                | while_active
                | by_transport(0, ROUTE, PORT | SERVED_READS | retry_limits),
        ),
        _ => return None,
    })
}

pub fn check(kind: u32, from: u32, to: u32, given: u32) -> Result<()> {
    let names = |bits: u32| {
        let selected = ATTRIBUTE_NAMES.iter().filter(|(bit, _)| bits & bit != 0);
        selected.map(|(_, name)| *name).collect::<Vec<_>>().join(", ")
    };
    let attempt = format!("take the queue pair from {} to {}", state_name(from), state_name(to));
    match attribute_masks(kind, from, to) {
        None => {
            let next: Vec<_> = (RESET..=ERROR)
                .filter(|to| attribute_masks(kind, from, *to).is_some())
                .map(state_name)
                .collect();
            Err(fail!(
                STATE,
                "Cannot {attempt}: there is no such step. From there it can go to {}.",
                next.join(", ")
            ))
        }
        Some((required, _)) if required & !given != 0 => Err(fail!(
            ARGUMENT,
            "Cannot {attempt}: that step needs more attributes. Set {}.",
            names(required & !given)
        )),
        Some((required, optional)) if given & !(required | optional) != 0 => Err(fail!(
            ARGUMENT,
            "Cannot {attempt}: that step does not take all of these attributes. Leave out {}.",
            names(given & !(required | optional))
        )),
        Some(_) => Ok(()),
    }
}
