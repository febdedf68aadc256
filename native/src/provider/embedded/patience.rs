//! How long a request may wait before it fails, as an adapter's retry counters would decide.

use std::time::{Duration, Instant};

use super::link::Obstacle;
use crate::abi::codes::{limit, status};
use crate::provider::connection::Parameters;

/// The wait before each repeat of a send that found no receive (RNR timer code 12).
const RECEIVER_RETRY: Duration = Duration::from_micros(640);
/// The wait for an acknowledgement (timeout code 14).
const ACKNOWLEDGEMENT: Duration = Duration::from_millis(67);
const SOONEST_LOOK: Duration = Duration::from_millis(1);
const LATEST_LOOK: Duration = Duration::from_millis(16);

#[derive(Default)]
pub struct Patience {
    retries: u32,
    receiver_retries: u32,
    waiting: Option<(Obstacle, Instant)>,
}

impl Patience {
    pub fn new(parameters: &Parameters) -> Self {
        let (retries, receiver_retries) = (parameters.retries, parameters.receiver_retries);
        Self { retries: retries.into(), receiver_retries: receiver_retries.into(), waiting: None }
    }

    /// Notes that the current request has met an obstacle. Returns its status if it must give up.
    pub fn meet(&mut self, obstacle: Obstacle, now: Instant) -> Option<u32> {
        let same = self.waiting.filter(|(earlier, _)| *earlier == obstacle);
        let waited = now - self.waiting.insert(same.unwrap_or((obstacle, now))).1;
        match obstacle {
            Obstacle::NoReceive if self.receiver_retries < limit::RETRIES => (waited
                >= RECEIVER_RETRY * self.receiver_retries)
                .then_some(status::RNR_RETRY_EXCEEDED),
            Obstacle::Silence => {
                (waited >= ACKNOWLEDGEMENT * (self.retries + 1)).then_some(status::RETRY_EXCEEDED)
            }
            _ => None,
        }
    }

    pub fn reset(&mut self) {
        self.waiting = None;
    }

    /// When the progress thread should try again, unless a note from the peer will prompt it.
    pub fn next_look(&self, now: Instant) -> Option<Duration> {
        let (obstacle, since) = self.waiting?;
        matches!(obstacle, Obstacle::NoReceive | Obstacle::Silence)
            .then(|| ((now - since) / 8).clamp(SOONEST_LOOK, LATEST_LOOK))
    }

    /// Whether trying again at every poll can finish the request sooner.
    pub fn polling_helps(&self) -> bool {
        matches!(self.waiting, Some((Obstacle::NoReceive | Obstacle::Unlanded, _)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patience(retries: u8, receiver_retries: u8) -> Patience {
        Patience::new(&Parameters { retries, receiver_retries, ..Parameters::default() })
    }

    #[test]
    fn a_missing_receive_fails_at_once_after_the_retries_or_never() {
        let start = Instant::now();
        let exceeded = Some(status::RNR_RETRY_EXCEEDED);
        assert_eq!(patience(6, 0).meet(Obstacle::NoReceive, start), exceeded);

        let mut twice = patience(6, 2);
        let verdicts =
            [0, 1, 2].map(|n| twice.meet(Obstacle::NoReceive, start + RECEIVER_RETRY * n));
        assert_eq!(verdicts, [None, None, exceeded]);

        let mut endless = patience(6, 7);
        endless.meet(Obstacle::NoReceive, start);
        assert_eq!(endless.meet(Obstacle::NoReceive, start + Duration::from_secs(86_400)), None);
    }

    #[test]
    fn silence_is_timed_from_when_it_began() {
        let (mut patience, start) = (patience(1, 7), Instant::now());
        patience.meet(Obstacle::NoReceive, start);
        let began = start + Duration::from_secs(10);
        let verdicts =
            [0, 1, 2].map(|n| patience.meet(Obstacle::Silence, began + ACKNOWLEDGEMENT * n));
        assert_eq!(verdicts, [None, None, Some(status::RETRY_EXCEEDED)]);
    }
}
