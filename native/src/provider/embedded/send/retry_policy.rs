//! How long a request may wait before it fails, as an adapter's retry counters would decide.

use std::time::{Duration, Instant};

use super::request::WaitReason;
use crate::abi::codes::{limit, status, transport};
use crate::abi::records::Attributes;

/// Adapters have a minimum too. Ours leaves the peer's progress thread time to answer.
const MIN_ACK_TIMEOUT: Duration = Duration::from_millis(16);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(1);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(16);

/// How long an unreliable queue pair waits for its peer to connect too, before it drops its sends.
const UNRELIABLE_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RetryPolicy {
    /// How long the peer may fail to answer, over all retries. `None` is for ever.
    ack_timeout: Option<Duration>,
    receiver_retries: u32,
    /// What the current request is waiting for, and since when.
    waiting: Option<(WaitReason, Instant)>,
}

/// The wait before each retry of a send that found no receive, by the receiver's RNR timer code.
pub fn receiver_retry_delay(code: u32) -> Duration {
    let code = if code % 32 == 0 { 32 } else { code % 32 };
    Duration::from_micros(if code % 2 == 0 || code == 1 { 10 } else { 15 } << (code / 2))
}

impl RetryPolicy {
    pub fn for_transport(transport: u32, attributes: &Attributes) -> Self {
        let policy = Self::new(attributes);
        match transport {
            transport::RELIABLE => policy,
            transport::DATAGRAM => Self { ack_timeout: None, ..policy },
            _ => Self { ack_timeout: Some(UNRELIABLE_CONNECT_TIMEOUT), ..policy },
        }
    }

    fn new(attributes: &Attributes) -> Self {
        let per_try =
            Duration::from_nanos(4096 << (attributes.ack_timeout % 32)).max(MIN_ACK_TIMEOUT);
        let ack_timeout =
            (attributes.ack_timeout != 0).then(|| per_try * (attributes.retries as u32 + 1));
        Self { ack_timeout, receiver_retries: attributes.receiver_retries as u32, waiting: None }
    }

    /// Notes that the current request must wait. Returns its status if it has waited too long.
    pub fn record_wait(
        &mut self,
        reason: WaitReason,
        now: Instant,
        receiver_retry: Duration,
    ) -> Option<u32> {
        let same = self.waiting.filter(|(earlier, _)| *earlier == reason);
        let waited = now - self.waiting.insert(same.unwrap_or((reason, now))).1;
        match reason {
            WaitReason::NoReceive if self.receiver_retries < limit::RETRIES => (waited
                >= receiver_retry * self.receiver_retries)
                .then_some(status::RNR_RETRY_EXCEEDED),
            WaitReason::NoAck => {
                self.ack_timeout.filter(|limit| waited >= *limit).map(|_| status::RETRY_EXCEEDED)
            }
            _ => None,
        }
    }

    pub fn reset(&mut self) {
        self.waiting = None;
    }

    /// When the progress thread should retry, unless a message from the peer will prompt it.
    pub fn next_retry(&self, now: Instant) -> Option<Duration> {
        let (reason, since) = self.waiting?;
        matches!(reason, WaitReason::NoReceive | WaitReason::NoAck)
            .then(|| ((now - since) / 8).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY))
    }

    /// Whether trying again at every poll can finish the request sooner.
    pub fn polling_helps(&self) -> bool {
        matches!(self.waiting, Some((WaitReason::NoReceive | WaitReason::Placement, _)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECEIVER_RETRY: Duration = Duration::from_micros(640);
    const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 14);

    fn retry_policy(retries: u64, receiver_retries: u64) -> RetryPolicy {
        RetryPolicy::new(&Attributes {
            retries,
            receiver_retries,
            ack_timeout: 14,
            ..Attributes::default()
        })
    }

    #[test]
    fn the_timer_codes_are_infinibands() {
        let delays = [1, 2, 3, 12, 31, 0].map(|code| receiver_retry_delay(code).as_micros());
        assert_eq!(delays, [10, 20, 30, 640, 491_520, 655_360]);
    }

    #[test]
    fn a_missing_receive_fails_at_once_after_the_retries_or_never() {
        let start = Instant::now();
        let exceeded = Some(status::RNR_RETRY_EXCEEDED);
        assert_eq!(
            retry_policy(6, 0).record_wait(WaitReason::NoReceive, start, RECEIVER_RETRY),
            exceeded
        );

        let mut twice = retry_policy(6, 2);
        let statuses = [0, 1, 2].map(|n| {
            twice.record_wait(WaitReason::NoReceive, start + RECEIVER_RETRY * n, RECEIVER_RETRY)
        });
        assert_eq!(statuses, [None, None, exceeded]);

        let mut endless = retry_policy(6, 7);
        endless.record_wait(WaitReason::NoReceive, start, RECEIVER_RETRY);
        assert_eq!(
            endless.record_wait(
                WaitReason::NoReceive,
                start + Duration::from_secs(86_400),
                RECEIVER_RETRY
            ),
            None
        );
    }

    #[test]
    fn the_ack_timeout_runs_from_when_the_peer_stopped_answering() {
        let (mut retry_policy, start) = (retry_policy(1, 7), Instant::now());
        retry_policy.record_wait(WaitReason::NoReceive, start, RECEIVER_RETRY);
        let began = start + Duration::from_secs(10);
        let statuses = [0, 1, 2].map(|n| {
            retry_policy.record_wait(WaitReason::NoAck, began + ACK_TIMEOUT * n, RECEIVER_RETRY)
        });
        assert_eq!(statuses, [None, None, Some(status::RETRY_EXCEEDED)]);
    }
}
