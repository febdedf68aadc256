//! A queue pair's send queue. A request normally finishes inside the call that posts it; one that
//! cannot waits in the backlog, which later posts, polls and the progress thread try again.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::MAX_MESSAGE_SIZE;
use super::backlog::Backlog;
use super::link::{Link, Obstacle, Request, Step, Stop};
use super::patience::Patience;
use super::payload::Payload;
use super::posted::Posted;
use super::queue_pair::QueuePair;
use super::wire::Service;
use crate::abi::codes::{access, completed, opcode, queue_pair_state, send_flag, status};
use crate::abi::layout::{Segment, SendWorkRequest, WorkCompletion};
use crate::error::{Error, Result, fail};
use crate::provider::connection::Parameters;
use crate::provider::{Chain, Sizes, not_connected};
use crate::sync::biased_lock::BiasedLock;
use crate::sync::gate::Guard;

/// The most that a call may copy while it holds up the JVM's safepoints.
const MOST_BRIEF_BYTES: usize = 16 << 10;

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
    state: u32,
    link: Option<Link>,
    backlog: Backlog,
    patience: Patience,
    finished: u32,
    /// How many slots the completions made so far will free.
    reported: u32,
    listed_as_stalled: bool,
}

impl Sends {
    pub fn new(sizes: &Sizes) -> Self {
        let queue = Queue {
            state: queue_pair_state::INITIALIZED,
            link: None,
            backlog: Backlog::new(sizes),
            patience: Patience::default(),
            finished: 0,
            reported: 0,
            listed_as_stalled: false,
        };
        let (look_due, program_is_trying) = (false.into(), false.into());
        Self { queue: BiasedLock::new(queue), freed: 0.into(), look_due, program_is_trying }
    }
}

impl QueuePair {
    #[inline(always)]
    pub fn send(&self, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<usize> {
        self.next_target.claim();
        let queue = &mut *self.sends.queue.lock_unless_slow(guard).ok_or(Error::RETRY)?;
        // A list cannot be declined halfway. One request can be, after the short way has turned it down.
        let quick =
            || self.send_queue.is_owned_by(guard) && (chain.length == 1 || is_quick(queue, chain));
        if guard.is_brief() && !quick() {
            return Err(Error::RETRY);
        }
        let held = queue.finished.wrapping_sub(self.sends.freed.load(Acquire)) as usize;
        let fits = held + chain.length <= self.sizes.send_depth as usize;
        let mut rest = chain;
        while let Some(link) = queue
            .link
            .as_mut()
            .filter(|_| fits && queue.backlog.is_empty() && !self.inbox.has_failed())
        {
            let finished = link.express(rest, &self.memory, guard);
            if finished == 0 {
                break;
            }
            self.next_target.set(link.next_target);
            for posted in Posted::all(rest).take(finished) {
                if posted.flags() & send_flag::SIGNALED == 0 {
                    queue.finished = queue.finished.wrapping_add(1);
                } else {
                    self.finish(queue, &posted.request(), status::SUCCESS, 0, guard);
                }
            }
            let Some(later) = rest.after(finished) else { return Ok(chain.length) };
            rest = later;
        }
        if guard.is_brief() && chain.length == 1 && !is_quick(queue, chain) {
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
        if queue.state != queue_pair_state::READY_TO_SEND || self.inbox.has_failed() {
            self.catch_up_with_state(queue, guard)?;
        }
        let freed = self.sends.freed.load(Acquire);
        let held = queue.finished.wrapping_sub(freed) as usize + queue.backlog.len();
        let accepted = chain.length.min(self.sizes.send_depth as usize - held);
        if accepted == 0 && queue.backlog.is_empty() && queue.reported == freed {
            return Err(stuck(self.sizes.send_depth));
        }

        for posted in Posted::all(chain).take(accepted) {
            let (request, segments) = (posted.request(), posted.segments());
            if queue.backlog.is_empty() {
                let mut local = Payload::new();
                let step =
                    self.attempt(&mut queue.link, &request, segments.clone(), &mut local, guard);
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
        if self.inbox.has_failed() {
            self.enter_error(queue, guard);
        }
        if queue.state == queue_pair_state::INITIALIZED { Err(not_connected()) } else { Ok(()) }
    }

    #[inline(always)]
    fn attempt<'a>(
        &'a self,
        link: &mut Option<Link>,
        request: &Request,
        segments: impl Iterator<Item = Segment>,
        local: &mut Payload<'a>,
        guard: &'a Guard,
    ) -> Step {
        // Without a link, the handshake is not over or the queue pair has failed.
        let link = link.as_mut().ok_or(Stop::Wait(Obstacle::Answer))?;
        self.resolve(request, segments, local, guard)?;
        link.perform(request, local, guard)
    }

    #[inline(always)]
    fn resolve<'a>(
        &'a self,
        request: &Request,
        segments: impl Iterator<Item = Segment>,
        local: &mut Payload<'a>,
        guard: &'a Guard,
    ) -> Step {
        let rights = if request.opcode == opcode::READ { access::LOCAL_WRITE } else { 0 };
        for segment in segments {
            let span = self.memory.span(segment, rights, guard);
            local.push(span.ok_or(Stop::Fail(status::LOCAL_PROTECTION))?);
        }
        if local.length() > MAX_MESSAGE_SIZE {
            Err(Stop::Fail(status::LOCAL_LENGTH))
        } else {
            Ok(())
        }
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
        if queue.state == queue_pair_state::ERROR || self.inbox.has_failed() {
            return self.enter_error(queue, guard);
        }
        let mut look_in = None;
        loop {
            self.carry_backlog(queue, guard);
            let mut local = Payload::new();
            let Some((request, segments)) = queue.backlog.front(&mut local) else { break };
            let failure = match self.attempt(&mut queue.link, &request, segments, &mut local, guard)
            {
                Ok(()) => None,
                Err(Stop::Fail(failure)) => Some(failure),
                Err(Stop::Wait(obstacle)) => {
                    let now = Instant::now();
                    let Some(failure) = queue.patience.meet(obstacle, now) else {
                        look_in = queue.patience.next_look(now);
                        break;
                    };
                    Some(failure)
                }
            };
            let length = local.length();
            queue.backlog.pop();
            queue.patience.reset();
            match failure {
                None => self.finish(queue, &request, status::SUCCESS, length, guard),
                Some(failure) => self.fail_request(queue, &request, failure, guard),
            }
        }
        self.list_as_stalled(queue, queue.patience.polling_helps(), guard);
        if let Some(delay) = look_in.filter(|_| !self.sends.look_due.load(Relaxed)) {
            self.sends.look_due.store(true, Relaxed);
            self.run_later(delay);
        }
    }

    /// Sends the small messages at the head of the backlog, in runs.
    fn carry_backlog(&self, queue: &mut Queue, guard: &Guard) {
        while let Some(link) = queue.link.as_mut().filter(|link| link.is_between_requests()) {
            let sent =
                link.carry_list(queue.backlog.parcels(), queue.backlog.len(), &self.memory, guard);
            if sent == 0 {
                return;
            }
            queue.patience.reset();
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
            opcode::SEND | opcode::SEND_WITH_IMMEDIATE => {
                WorkCompletion { opcode: completed::SEND, ..bare }
            }
            _ => WorkCompletion { opcode: completed::WRITE, ..bare },
        };
        queue.reported = queue.finished;
        self.send_queue.push(completion, &self.sends.freed, queue.finished, guard);
    }

    #[cold]
    fn fail_request(&self, queue: &mut Queue, request: &Request, failure: u32, guard: &Guard) {
        // First, so that whoever polls the completion finds the queue pair in its error state.
        self.fail_soon();
        self.finish(queue, request, failure, 0, guard);
        self.enter_error(queue, guard);
    }

    #[cold]
    fn enter_error(&self, queue: &mut Queue, guard: &Guard) {
        queue.state = queue_pair_state::ERROR;
        queue.link = None;
        queue.patience.reset();
        while let Some(request) = queue.backlog.pop() {
            self.finish(queue, &request, status::FLUSHED, 0, guard);
        }
        self.list_as_stalled(queue, false, guard);
    }

    /// Flushes the backlog, and lets go of the peer's memory.
    pub fn stop_sending(&self, guard: &Guard) {
        self.enter_error(&mut self.sends.queue.lock(guard), guard);
    }

    /// As [`Self::stop_sending`], but with no completions, as when hardware destroys a queue pair.
    pub fn abandon_sends(&self, guard: &Guard) {
        let queue = &mut *self.sends.queue.lock(guard);
        while queue.backlog.pop().is_some() {}
        self.enter_error(queue, guard);
    }

    pub fn send_state(&self, guard: &Guard) -> u32 {
        self.sends.queue.lock(guard).state
    }

    /// Accepts sends from now on. They wait in the backlog until there is a link.
    pub fn start_sending(&self, parameters: &Parameters, guard: &Guard) {
        let mut queue = self.sends.queue.lock(guard);
        if queue.state == queue_pair_state::INITIALIZED {
            queue.state = queue_pair_state::READY_TO_SEND;
            queue.patience = Patience::new(parameters);
        }
    }

    pub fn send_through(&self, link: Link, guard: &Guard) {
        let queue = &mut *self.sends.queue.lock(guard);
        queue.link = Some(link);
        self.work_off(queue, guard);
    }

    pub fn take_answer(&self, answer: Service, guard: &Guard) {
        let queue = &mut *self.sends.queue.lock(guard);
        if let Some(link) = &mut queue.link {
            link.answered(answer);
            self.work_off(queue, guard);
        }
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

#[inline(always)]
fn is_quick(queue: &Queue, chain: Chain<'_, SendWorkRequest>) -> bool {
    let mut bytes = 0;
    for posted in Posted::all(chain) {
        bytes += posted.segments().map(|segment| segment.length as usize).sum::<usize>();
    }
    bytes <= MOST_BRIEF_BYTES && queue.backlog.is_empty()
}

#[cold]
fn stuck(depth: u32) -> Error {
    fail!(
        STATE,
        "Cannot post a send: all {depth} slots of the send queue hold unsignaled requests, and \
         only polling a later completion frees those. Signal at least one request in every {depth}."
    )
}
