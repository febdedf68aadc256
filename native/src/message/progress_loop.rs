//! The steps of a group's own thread: `progress`, `take_results`, `backoff` and `arm`. The loop
//! itself is in Java, since it also completes the futures.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::connector::Connector;
use super::group::Group;
use super::state::{FULL_POLL_INTERVAL, Token};
use crate::abi::records::GroupSettings;
use crate::error::Result;

/// How long the progress loop sleeps at a time while the program polls.
const BACKOFF: Duration = Duration::from_millis(2);

pub fn tick_length(settings: &GroupSettings) -> Duration {
    let periods = [settings.keepalive, settings.idle_release];
    let shortest = periods.into_iter().filter(|period| *period > 0).min().unwrap_or(u64::MAX);
    Duration::from_nanos(shortest / 8).clamp(Duration::from_millis(10), Duration::from_millis(250))
}

impl Group {
    /// Handles connection events, timers and completions once. Returns whether there was any work.
    pub fn progress(&self) -> Result<bool> {
        let connector = &mut *self.connector.lock();
        let mut has_worked = self.is_wakeup_pending.swap(false, SeqCst);
        while let Some(event) = self.events.next() {
            self.on_cm_event(connector, event)?;
            has_worked = true;
        }
        let (now, length) = (Instant::now(), tick_length(&self.settings));
        if connector.next_tick.is_none_or(|due| due <= now) {
            connector.next_tick = Some(now + length);
            self.with_state(|state, guard| {
                while state.poll_all(guard) > 0 && now.elapsed() < length {}
                state.tick(length);
                Ok(())
            })?;
            self.drop_empty_queue_groups(connector)?;
        }
        let (to_connect, to_tear_down) = self.with_state(|state, guard| {
            state.is_armed = false;
            has_worked |= state.poll_all(guard) > 0 || !state.runnable.is_empty();
            state.run_scheduled(guard);
            has_worked |= std::mem::take(&mut state.needs_wakeup) || !state.results.is_empty();
            Ok((std::mem::take(&mut state.to_connect), std::mem::take(&mut state.to_tear_down)))
        })?;
        to_connect.into_iter().try_for_each(|link| self.resolve_link(connector, link))?;
        to_tear_down.into_iter().try_for_each(|link| self.tear_down(connector, link))?;
        Ok(has_worked)
    }

    /// How long to sleep without arming the queues. That is zero unless the program is polling and
    /// nothing needs the loop. Taking the lock from a polling program, or arming its queues, would
    /// slow it down.
    pub fn backoff(&self) -> Duration {
        let (connector, polls) = (&mut *self.connector.lock(), self.polls.load(Relaxed));
        let is_polling = polls.wrapping_sub(connector.polls_seen) >= FULL_POLL_INTERVAL;
        let is_needed = self.is_wakeup_pending.load(SeqCst)
            || self.events.has_events()
            || until_tick(connector).is_zero();
        if !is_polling || is_needed {
            return Duration::ZERO;
        }
        connector.polls_seen = polls;
        connector.take_channel_events();
        BACKOFF
    }

    /// Arms the completion queues. Returns how long the loop may sleep, which is zero if work has
    /// come.
    pub fn arm(&self) -> Result<Duration> {
        let connector = &mut *self.connector.lock();
        connector.take_channel_events();
        let is_quiet = self.with_state(|state, guard| {
            for id in state.queue_group_ids.clone() {
                state.queue_groups[id]
                    .poller
                    .arm(guard)
                    .unwrap_or_else(|error| state.end_queue_group(id, &error));
            }
            state.is_armed = true;
            let is_quiet = state.poll_all(guard) == 0;
            state.run_scheduled(guard);
            Ok(is_quiet && state.runnable.is_empty())
        })?;
        let is_needed = self.is_wakeup_pending.load(SeqCst) || self.events.has_events();
        Ok(if is_quiet && !is_needed { until_tick(connector) } else { Duration::ZERO })
    }

    /// Takes the oldest results, up to the first failure. That failure's token comes last, with no
    /// value, and [`Self::take_failure`] takes it.
    pub fn take_results(&self) -> Result<Vec<(Token, Option<u64>)>> {
        self.with_state(|state, _| {
            let successes = state.results.iter().take_while(|(_, outcome)| outcome.is_ok()).count();
            let mut taken = Vec::from_iter(
                state.results.drain(..successes).map(|(token, outcome)| (token, outcome.ok())),
            );
            taken.extend(state.results.front().map(|(token, _)| (*token, None)));
            Ok(taken)
        })
    }

    /// Takes the failure at the head of the results, and returns it as the error.
    pub fn take_failure(&self) -> Result<()> {
        self.with_state(|state, _| state.results.pop_front().map_or(Ok(0), |(_, outcome)| outcome))
            .map(drop)
    }

    /// Frees all unused memory now, without waiting for it to be idle.
    pub fn trim(&self) -> Result<()> {
        self.drop_empty_queue_groups(&mut self.connector.lock())?;
        self.free_empty_slabs()
    }
}

fn until_tick(connector: &Connector) -> Duration {
    connector.next_tick.map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now()))
}
