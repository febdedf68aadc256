//! A queue pair's send queue. A request normally finishes inside the call that posts it; one that
//! cannot waits in the backlog, which later posts, polls and the progress thread try again.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::dispatcher::Dispatcher;
use super::raw_request::RawRequest;
use super::request::{Request, Stop};
use super::retry_policy::RetryPolicy;
use crate::abi::codes::queue_pair_state::{ERROR, READY_TO_SEND, SEND_ERROR};
use crate::abi::codes::{completed, device_event, opcode, send_flag, status};
use crate::abi::layout::{Segment, SendWorkRequest, WorkCompletion};
use crate::abi::records::Attributes;
use crate::error::{Error, Result, fail};
use crate::provider::embedded::memory::payload::Payload;
use crate::provider::embedded::queue_pair::QueuePair;
use crate::provider::{Chain, Sizes, not_connected};
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate::Guard;

/// How long an unreliable queue pair waits for its peer to be connected too, before it sends into the void.
const UNRELIABLE_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The most that a call may copy while it holds up the JVM's safepoints.
const MAX_CRITICAL_BYTES: usize = 16 << 10;

pub struct Sends {
    queue: BiasedLock<Queue, 0>,
    freed: AtomicU32,
    /// Whether the progress thread is due to look at the backlog.
    look_due: AtomicBool,
    /// Whether the program has tried the backlog since the last look, which can then leave it be.
    program_is_trying: AtomicBool,
}

/// Counters wrap, and `freed <= reported <= finished`.
struct Queue {
    dispatcher: Dispatcher,
    /// The depth, or 0 while requests may not take the short way.
    express_depth: usize,
    backlog: Backlog,
    retry_policy: RetryPolicy,
    finished: u32,
    /// How many slots the completions made so far will free.
    reported: u32,
    listed_as_stalled: bool,
}

impl Sends {
    pub fn new(sizes: &Sizes) -> Result<Self> {
        let queue = Queue {
            dispatcher: Dispatcher::default(),
            express_depth: 0,
            backlog: Backlog::new(sizes)?,
            retry_policy: RetryPolicy::default(),
            finished: 0,
            reported: 0,
            listed_as_stalled: false,
        };
        let (look_due, program_is_trying) = (false.into(), false.into());
        Ok(Self { queue: BiasedLock::new(queue), freed: 0.into(), look_due, program_is_trying })
    }
}

impl QueuePair {
    #[inline(always)]
    pub fn send(&self, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<usize> {
        self.next_target.claim();
        let queue = &mut *self.sends.queue.lock_unless_slow(guard).ok_or(Error::RETRY)?;
        // A list cannot be declined halfway. One request can be, after the short way has turned it down.
        let quick = || {
            self.send_queue.is_owned_by(guard)
                && (chain.length == 1 || self.is_quick(queue, chain, guard))
        };
        if guard.is_critical() && !quick() {
            return Err(Error::RETRY);
        }
        let held = queue.finished.wrapping_sub(self.sends.freed.load(Acquire)) as usize;
        let fits = held + chain.length <= queue.express_depth;
        let mut rest = chain;
        while let Some(link) = queue
            .dispatcher
            .link
            .as_mut()
            .filter(|_| fits && queue.backlog.is_empty() && !self.ring.is_down())
        {
            let finished = link.express(rest, &self.memory, guard);
            if finished == 0 {
                break;
            }
            self.next_target.set(link.next_target);
            for raw in RawRequest::all(rest).take(finished) {
                if raw.flags() & send_flag::SIGNALED == 0 {
                    queue.finished = queue.finished.wrapping_add(1);
                } else {
                    self.finish(queue, &raw.common_fields(), status::SUCCESS, 0, guard);
                }
            }
            let Some(later) = rest.after(finished) else { return Ok(chain.length) };
            rest = later;
        }
        if guard.is_critical() && chain.length == 1 && !self.is_quick(queue, chain, guard) {
            return Err(Error::RETRY);
        }
        Ok(chain.length - rest.length + self.send_generally(queue, rest, guard)?)
    }

    #[inline(never)]
    fn send_generally(
        &self,
        queue: &mut Queue,
        chain: Chain<'_, SendWorkRequest>,
        guard: &Guard,
    ) -> Result<usize> {
        if queue.dispatcher.state != READY_TO_SEND || self.ring.has_failed() {
            self.catch_up_with_state(queue, guard)?;
        }
        let freed = self.sends.freed.load(Acquire);
        let held = queue.finished.wrapping_sub(freed) as usize + queue.backlog.len();
        let accepted = chain.length.min(self.sizes.send_depth as usize - held);
        if accepted == 0 && queue.backlog.is_empty() && queue.reported == freed {
            return Err(stuck(self.sizes.send_depth));
        }

        for raw in RawRequest::all(chain).take(accepted) {
            // SAFETY: the chain is this queue pair's.
            let (request, segments) = (unsafe { raw.request(self.is_datagram()) }, raw.segments());
            if queue.backlog.is_empty() {
                let mut local = Payload::new();
                let step = self.attempt(
                    &mut queue.dispatcher,
                    &request,
                    segments.clone(),
                    &mut local,
                    guard,
                );
                if step.is_ok() {
                    self.finish(queue, &request, status::SUCCESS, local.length(), guard);
                    continue;
                }
                if let Err(Stop::Fail(failure)) = step {
                    self.fail_request(queue, &request, failure, guard);
                    continue;
                }
            }
            self.defer(queue, request, segments, guard);
        }
        if !queue.backlog.is_empty() {
            self.sends.program_is_trying.store(true, Relaxed);
            self.work_off(queue, guard);
        }
        Ok(accepted)
    }

    #[cold]
    fn catch_up_with_state(&self, queue: &mut Queue, guard: &Guard) -> Result<()> {
        if self.ring.has_failed() {
            self.flush_sends(queue, ERROR, guard);
        }
        if queue.dispatcher.state < READY_TO_SEND { Err(not_connected()) } else { Ok(()) }
    }

    /// Whether a call that holds up safepoints may carry the requests out.
    #[inline(always)]
    fn is_quick(&self, queue: &Queue, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> bool {
        let mut bytes = 0;
        let is_plain = RawRequest::all(chain).all(|raw| {
            raw.opcode() < opcode::INVALIDATE
                && raw.segments().all(|segment| {
                    bytes += segment.length as usize;
                    self.memory.span(segment, 0, guard).is_some()
                })
        });
        is_plain
            && bytes <= MAX_CRITICAL_BYTES
            && queue.backlog.is_empty()
            && queue.express_depth > 0
    }

    #[inline(always)]
    fn defer(
        &self,
        queue: &mut Queue,
        request: Request,
        segments: impl ExactSizeIterator<Item = Segment> + Clone,
        guard: &Guard,
    ) {
        let mut local = Payload::new();
        let inline = request.flags & send_flag::INLINE != 0;
        if inline && self.resolve(&request, segments.clone(), &mut local, guard).is_ok() {
            queue.backlog.push_inline(request, &local);
        } else {
            queue.backlog.push(request, segments);
        }
    }

    /// Finishes as much of the backlog as can be, and arranges the next try for the rest.
    #[inline(never)]
    fn work_off(&self, queue: &mut Queue, guard: &Guard) {
        let state = if self.ring.has_failed() { ERROR } else { queue.dispatcher.state };
        if state >= SEND_ERROR {
            return self.flush_sends(queue, state, guard);
        }
        let mut look_in = None;
        loop {
            self.carry_backlog(queue, guard);
            let mut local = Payload::new();
            let Some((request, segments)) = queue.backlog.front(&mut local) else { break };
            let failure =
                match self.attempt(&mut queue.dispatcher, &request, segments, &mut local, guard) {
                    Ok(()) => None,
                    Err(Stop::Fail(failure)) => Some(failure),
                    Err(Stop::Wait(reason)) => {
                        let now = Instant::now();
                        let Some(failure) = queue.retry_policy.record_wait(
                            reason,
                            now,
                            queue.dispatcher.receiver_retry_delay(),
                        ) else {
                            look_in = queue.retry_policy.next_retry(now);
                            break;
                        };
                        if matches!(request.opcode, opcode::BIND_WINDOW | opcode::INVALIDATE) {
                            Some(status::WINDOW_BIND)
                        } else {
                            queue.dispatcher.has_given_up = true;
                            self.is_reliable().then_some(failure)
                        }
                    }
                };
            let length = local.length();
            queue.backlog.pop();
            queue.retry_policy.reset();
            match failure {
                None => self.finish(queue, &request, status::SUCCESS, length, guard),
                Some(failure) => self.fail_request(queue, &request, failure, guard),
            }
        }
        if queue.dispatcher.owes_drain_event && queue.dispatcher.is_between_requests() {
            queue.dispatcher.owes_drain_event = false;
            self.publish(device_event::DRAINED);
        }
        self.list_as_stalled(queue, queue.retry_policy.polling_helps(), guard);
        if let Some(delay) = look_in.filter(|_| !self.sends.look_due.load(Relaxed)) {
            self.sends.look_due.store(true, Relaxed);
            self.run_later(delay);
        }
    }

    /// Sends the small messages at the head of the backlog, in runs.
    fn carry_backlog(&self, queue: &mut Queue, guard: &Guard) {
        let is_clear = queue.express_depth > 0 && !self.ring.is_down();
        while let Some(link) =
            queue.dispatcher.link.as_mut().filter(|link| is_clear && link.is_between_requests())
        {
            let sent = link.carry_list(
                queue.backlog.small_sends(),
                queue.backlog.len(),
                &self.memory,
                guard,
            );
            if sent == 0 {
                return;
            }
            queue.retry_policy.reset();
            for _ in 0..sent {
                queue
                    .backlog
                    .pop()
                    .inspect(|request| self.finish(queue, request, status::SUCCESS, 0, guard));
            }
        }
    }

    fn list_as_stalled(&self, queue: &mut Queue, stalled: bool, guard: &Guard) {
        if std::mem::replace(&mut queue.listed_as_stalled, stalled) != stalled {
            self.send_queue.set_stalled(self, stalled, guard);
        }
    }

    #[inline(always)]
    fn finish(
        &self,
        queue: &mut Queue,
        request: &Request,
        outcome: u32,
        length: usize,
        guard: &Guard,
    ) {
        queue.finished = queue.finished.wrapping_add(1);
        let bare = self.bare_completion(request.id, outcome);
        let completion = match request.opcode {
            _ if outcome != status::SUCCESS => bare,
            _ if request.flags & send_flag::SIGNALED == 0 => return,
            opcode::READ => {
                WorkCompletion { opcode: completed::READ, length: length as u32, ..bare }
            }
            opcode::SEND | opcode::SEND_WITH_IMMEDIATE | opcode::SEND_WITH_INVALIDATE => {
                WorkCompletion { opcode: completed::SEND, ..bare }
            }
            opcode::COMPARE_AND_SWAP => {
                WorkCompletion { opcode: completed::COMPARE_AND_SWAP, length: 8, ..bare }
            }
            opcode::FETCH_AND_ADD => {
                WorkCompletion { opcode: completed::FETCH_AND_ADD, length: 8, ..bare }
            }
            opcode::BIND_WINDOW => WorkCompletion { opcode: completed::BIND_WINDOW, ..bare },
            opcode::INVALIDATE => WorkCompletion { opcode: completed::INVALIDATE, ..bare },
            _ => WorkCompletion { opcode: completed::WRITE, ..bare },
        };
        queue.reported = queue.finished;
        self.send_queue.push(completion, &self.sends.freed, queue.finished, guard);
    }

    #[cold]
    fn fail_request(&self, queue: &mut Queue, request: &Request, failure: u32, guard: &Guard) {
        // First, so that whoever polls the completion finds the queue pair in its error state.
        if self.is_reliable() {
            self.fail_soon();
        }
        self.finish(queue, request, failure, 0, guard);
        self.flush_sends(queue, if self.is_reliable() { ERROR } else { SEND_ERROR }, guard);
    }

    /// Enters one of the two error states. In the milder, links are kept.
    #[cold]
    fn flush_sends(&self, queue: &mut Queue, state: u32, guard: &Guard) {
        (queue.dispatcher.state, queue.express_depth) = (state, 0);
        queue.dispatcher.abandon();
        if state == ERROR {
            queue.dispatcher.link = None;
            queue.dispatcher.datagrams.clear();
        }
        queue.retry_policy.reset();
        while let Some(request) = queue.backlog.pop() {
            self.finish(queue, &request, status::FLUSHED, 0, guard);
        }
        self.list_as_stalled(queue, false, guard);
    }

    /// Flushes the backlog, and lets go of the peer's memory.
    pub fn stop_sending(&self, guard: &Guard) {
        self.flush_sends(&mut self.sends.queue.lock(guard), ERROR, guard);
    }

    /// As [`Self::stop_sending`], but with no completions, as when hardware destroys a queue pair.
    pub fn abandon_sends(&self, guard: &Guard) {
        let queue = &mut *self.sends.queue.lock(guard);
        while queue.backlog.pop().is_some() {}
        self.flush_sends(queue, ERROR, guard);
    }

    /// Empties an abandoned queue whose completions are gone, and enters the reset state.
    pub fn renew_sends(&self, guard: &Guard) {
        let queue = &mut *self.sends.queue.lock(guard);
        (queue.dispatcher, queue.finished, queue.reported) = Default::default();
        self.sends.freed.store(0, Relaxed);
        // A look that was due when the queue pair failed never came.
        self.sends.look_due.store(false, Relaxed);
        self.sends.program_is_trying.store(false, Relaxed);
    }

    pub fn send_state(&self, guard: &Guard) -> u32 {
        self.sends.queue.lock(guard).dispatcher.state
    }

    pub fn set_patience(&self, settings: &Attributes, guard: &Guard) {
        let retry_policy = &mut self.sends.queue.lock(guard).retry_policy;
        *retry_policy = RetryPolicy::new(settings);
        if !self.is_reliable() {
            retry_policy.ack_timeout = (!self.is_datagram()).then_some(UNRELIABLE_CONNECT_TIMEOUT);
        }
    }

    /// Changes where or whether requests go, and then tries those that are waiting.
    pub fn adjust<T>(&self, guard: &Guard, change: impl FnOnce(&mut Dispatcher) -> T) -> T {
        let queue = &mut *self.sends.queue.lock(guard);
        let outcome = change(&mut queue.dispatcher);
        queue.express_depth =
            if queue.dispatcher.is_clear() { self.sizes.send_depth as usize } else { 0 };
        self.work_off(queue, guard);
        outcome
    }

    /// A poll's try of the backlog.
    pub fn resume_if_free(&self, guard: &Guard) {
        if let Some(mut queue) = self.sends.queue.try_lock(guard) {
            self.sends.program_is_trying.store(true, Relaxed);
            self.work_off(&mut queue, guard);
        }
    }

    /// The progress thread's try of the backlog.
    pub fn look_at_backlog(&self, guard: &Guard) {
        // Taking the lock from a thread that is hard at work here would only slow it down.
        if self.sends.program_is_trying.swap(false, Relaxed) {
            return self.run_later(Duration::from_millis(1));
        }
        let queue = &mut *self.sends.queue.lock(guard);
        self.sends.look_due.store(false, Relaxed);
        self.work_off(queue, guard);
    }
}

#[cold]
fn stuck(depth: u32) -> Error {
    fail!(
        STATE,
        "Cannot post a send: all {depth} slots of the send queue hold unsignaled requests, and \
         only polling a later completion frees those. Signal at least one request in every {depth}."
    )
}
