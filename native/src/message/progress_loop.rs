//! The turns of a group's own thread. Java runs the loop, since it also completes the futures.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::connector::Wiring;
use super::group::Group;
use super::state::{CALLS_PER_ROUND, Token};
use crate::error::Result;

/// How long the keeper stays away while the program polls.
const NAP: Duration = Duration::from_millis(2);

impl Group {
    fn tick_length(&self) -> Duration {
        let spans = [self.settings.keepalive, self.settings.idle_release];
        let shortest = spans.into_iter().filter(|span| *span > 0).min().unwrap_or(u64::MAX);
        Duration::from_nanos(shortest / 8)
            .clamp(Duration::from_millis(10), Duration::from_millis(250))
    }

    /// Does what there is to do. Returns whether there was anything.
    pub fn serve(&self) -> Result<bool> {
        let wiring = &mut *self.wiring.lock();
        let mut has_worked = self.wants_keeper.swap(false, SeqCst);
        while let Some(event) = self.events.next() {
            self.react(wiring, event)?;
            has_worked = true;
        }
        let (now, length) = (Instant::now(), self.tick_length());
        if wiring.next_tick.is_none_or(|due| due <= now) {
            wiring.next_tick = Some(now + length);
            self.with(|state, guard| {
                while state.poll_all(guard) > 0 && now.elapsed() < length {}
                state.tick(length);
                Ok(())
            })?;
            self.drop_empty_bays(wiring)?;
        }
        let (to_dial, to_end) = self.with(|state, guard| {
            state.is_armed = false;
            has_worked |= state.poll_all(guard) > 0 || !state.runnable.is_empty();
            state.run(guard);
            has_worked |= std::mem::take(&mut state.needs_keeper) || !state.reports.is_empty();
            Ok((std::mem::take(&mut state.to_dial), std::mem::take(&mut state.to_end)))
        })?;
        to_dial.into_iter().try_for_each(|link| self.dial(wiring, link))?;
        to_end.into_iter().try_for_each(|link| self.tear_down(wiring, link))?;
        Ok(has_worked)
    }

    /// How long to stay away because the program is polling, if it is and nothing needs the keeper.
    /// Taking the lock from it, or arming the queues, would slow it down.
    pub fn nap(&self) -> Duration {
        let (wiring, polls) = (&mut *self.wiring.lock(), self.polls.load(Relaxed));
        let is_polling = polls.wrapping_sub(wiring.polls_seen) >= CALLS_PER_ROUND;
        let is_needed = self.wants_keeper.load(SeqCst)
            || self.events.has_events()
            || until_tick(wiring).is_zero();
        if !is_polling || is_needed {
            return Duration::ZERO;
        }
        wiring.polls_seen = polls;
        wiring.take_channel_events();
        NAP
    }

    /// Arms the queues. Returns how long the keeper may sleep, which is not at all if work has come.
    pub fn rest(&self) -> Result<Duration> {
        let wiring = &mut *self.wiring.lock();
        wiring.take_channel_events();
        let is_quiet = self.with(|state, guard| {
            for id in state.bay_ids.clone() {
                state.bays[id].poller.arm(guard).unwrap_or_else(|error| state.end_bay(id, &error));
            }
            state.is_armed = true;
            let is_quiet = state.poll_all(guard) == 0;
            state.run(guard);
            Ok(is_quiet && state.runnable.is_empty())
        })?;
        let is_needed = self.wants_keeper.load(SeqCst) || self.events.has_events();
        Ok(if is_quiet && !is_needed { until_tick(wiring) } else { Duration::ZERO })
    }

    /// The oldest reports: all the successes up to a failure, or that failure's token alone.
    pub fn take_reports(&self) -> Result<Vec<(Token, Option<u64>)>> {
        self.with(|state, _| {
            let good = state.reports.iter().take_while(|(_, outcome)| outcome.is_ok()).count();
            let mut taken = Vec::from_iter(
                state.reports.drain(..good).map(|(token, outcome)| (token, outcome.ok())),
            );
            taken.extend(state.reports.front().map(|(token, _)| (*token, None)));
            Ok(taken)
        })
    }

    /// Fails with the failure at the head of the reports.
    pub fn take_failure(&self) -> Result<()> {
        self.with(|state, _| state.reports.pop_front().map_or(Ok(0), |(_, outcome)| outcome))
            .map(drop)
    }

    /// Gives back at once all memory that is unused.
    pub fn trim(&self) -> Result<()> {
        self.drop_empty_bays(&mut self.wiring.lock())?;
        self.with(|state, _| {
            state.pool.retire_idle(0);
            Ok(())
        })
    }
}

fn until_tick(wiring: &Wiring) -> Duration {
    wiring.next_tick.map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now()))
}
