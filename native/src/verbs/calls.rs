//! Prepared calls. Each names its queue by handle, so that it does not keep a closed one alive.

use std::sync::Arc;

use super::descriptor::Descriptor;
use super::request::Request;
use super::work_list::WorkList;
use super::{CompletionQueue, QueuePair, insert_with_memory};
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest, WorkCompletion};
use crate::abi::records::CallFacts;
use crate::error::{Result, fail};
use crate::handle::{self, Handle, Named, Resource, named};
use crate::provider::direct::{DirectPoll, DirectPost};
use crate::sync::gate::{self, Guard};

const MOST_COMPLETIONS_PER_POLL: i32 = 1 << 16;

pub struct PostCall<R> {
    queue_pair: Handle,
    direct: Option<DirectPost<R>>,
    list: WorkList<R>,
}

pub type SendCall = PostCall<SendWorkRequest>;
pub type ReceiveCall = PostCall<ReceiveWorkRequest>;

named!(SendCall, SendCall, "prepared send");
named!(ReceiveCall, ReceiveCall, "prepared receive");
impl<R: Request> Resource for PostCall<R> {}

impl<R: Request> PostCall<R>
where
    Self: Named,
{
    pub fn prepare(queue_pair: Handle, encoded: &[i64]) -> Result<CallFacts> {
        let guard = gate::enter();
        let target: &QueuePair = handle::borrow(queue_pair, R::ATTEMPT, &guard)?;
        let list = WorkList::new(encoded, target, &guard)?;
        list.check(target, &guard)?;
        let direct = R::direct(&*target.backend);
        drop(guard);
        let (facts, descriptor) = (list.facts(), list.descriptor.clone());
        let (handle, memory) = insert_with_memory(Arc::new(Self { queue_pair, direct, list }), descriptor)?;
        Ok(CallFacts { handle, memory, ..facts })
    }

    /// Returns the post itself for the caller to run, if it needs only the driver. That cannot panic.
    #[inline(always)]
    pub fn direct(call: Handle, first: u32, count: u32, guard: &Guard) -> Option<impl FnOnce() -> Result<usize>> {
        let call: &Self = handle::peek(call, guard)?;
        let direct = call.direct.as_ref().filter(|_| handle::is_open(call.queue_pair, guard))?;
        let chain = call.list.plain_chain(first as usize, count as usize)?;
        // SAFETY: the queue pair was open inside the gate, which the closure cannot outlive.
        Some(move || unsafe { direct.post(chain) })
    }

    #[inline(always)]
    pub fn run(call: Handle, first: u32, count: u32, guard: &Guard) -> Result<usize> {
        let call: &Self = handle::borrow(call, R::ATTEMPT, guard)?;
        let target: &QueuePair = handle::borrow(call.queue_pair, R::ATTEMPT, guard)?;
        match call.list.plain_chain(first as usize, count as usize) {
            Some(chain) => R::post(&*target.backend, chain, guard),
            None => call.post_copies(first, count, target, guard),
        }
    }

    #[inline(never)]
    fn post_copies(&self, first: u32, count: u32, target: &QueuePair, guard: &Guard) -> Result<usize> {
        self.list.post_copies(first as usize, count as usize, target, guard)
    }
}

/// The one-shot form: serializes the requests, posts them and forgets them.
pub fn post_once<R: Request>(queue_pair: Handle, encoded: &[i64]) -> Result<usize> {
    let guard = gate::enter();
    let target = handle::borrow(queue_pair, R::ATTEMPT, &guard)?;
    let list = WorkList::<R>::new(encoded, target, &guard)?;
    list.post_copies(0, list.length, target, &guard)
}

pub struct PollCall {
    queue: Handle,
    direct: Option<DirectPoll>,
    entries: *mut WorkCompletion,
    limit: usize,
    _descriptor: Arc<Descriptor>,
}

// SAFETY: `entries` points into the descriptor, which is only written, and may be by several threads.
unsafe impl Send for PollCall {}
// SAFETY: as above.
unsafe impl Sync for PollCall {}

named!(PollCall, PollCall, "prepared poll");
impl Resource for PollCall {}

impl PollCall {
    pub fn prepare(queue: Handle, limit: i32) -> Result<CallFacts> {
        let direct = handle::get::<CompletionQueue>(queue, "prepare a poll")?.backend.direct_poll();
        let limit = Self::check_limit(limit)?;
        let (descriptor, [entries]) = Descriptor::of([limit * size_of::<WorkCompletion>()]);
        let descriptor = Arc::new(descriptor);
        let call = Self { queue, direct, entries: entries.cast(), limit, _descriptor: descriptor.clone() };
        let (handle, memory) = insert_with_memory(Arc::new(call), descriptor)?;
        Ok(CallFacts { handle, memory, entries: entries as u64, ..CallFacts::default() })
    }

    pub fn check_limit(limit: i32) -> Result<usize> {
        if !(1..=MOST_COMPLETIONS_PER_POLL).contains(&limit) {
            return Err(fail!(
                ARGUMENT,
                "Cannot poll for {limit} completions at a time. Ask for 1 to {MOST_COMPLETIONS_PER_POLL}."
            ));
        }
        Ok(limit as usize)
    }

    /// As [`Self::ready`], if the poll needs only the driver. That cannot panic.
    #[inline(always)]
    pub fn direct(call: Handle, guard: &Guard) -> Option<impl FnOnce() -> Result<usize>> {
        let call: &Self = handle::peek(call, guard)?;
        let direct = call.direct.as_ref().filter(|_| handle::is_open(call.queue, guard))?;
        // SAFETY: the queue was open inside the gate, which the closure cannot outlive, and
        // `prepare` made room for `limit` completions.
        Some(move || unsafe { direct.poll(call.entries, call.limit) })
    }

    /// Finds a call and its queue, and returns the poll itself for the caller to run.
    #[inline(always)]
    pub fn ready(call: Handle, guard: &Guard) -> Result<impl FnOnce() -> Result<usize>> {
        let call: &Self = handle::borrow(call, "poll", guard)?;
        let queue: &CompletionQueue = handle::borrow(call.queue, "poll", guard)?;
        // SAFETY: `prepare` made room for `limit` completions, and kept that number small.
        Ok(move || unsafe { queue.backend.poll(call.entries, call.limit, guard) })
    }
}
