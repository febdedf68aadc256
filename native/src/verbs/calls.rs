//! Prepared calls. Each names its queue by handle, so that it does not keep a closed one alive.

use std::sync::Arc;

use super::descriptor::Descriptor;
use super::request::Request;
use super::work_list::WorkList;
use super::{CompletionQueue, insert_with_memory};
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest, WorkCompletion};
use crate::abi::records::CallFacts;
use crate::error::{Result, fail};
use crate::handle::{self, Handle, Named, Resource, named};
use crate::sync::gate::{self, Guard};

const MOST_COMPLETIONS_PER_POLL: i32 = 1 << 16;

pub struct PostCall<R> {
    queue_pair: Handle,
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
        let target = handle::borrow(queue_pair, R::ATTEMPT, &guard)?;
        let list = WorkList::new(encoded, target, &guard)?;
        list.check(target, &guard)?;
        drop(guard);
        let (facts, descriptor) = (list.facts(), list.descriptor.clone());
        let (handle, memory) = insert_with_memory(Arc::new(Self { queue_pair, list }), descriptor)?;
        Ok(CallFacts { handle, memory, ..facts })
    }

    #[inline(always)]
    pub fn run(call: Handle, first: u32, count: u32, guard: &Guard) -> Result<usize> {
        let call: &Self = handle::borrow(call, R::ATTEMPT, guard)?;
        let target = handle::borrow(call.queue_pair, R::ATTEMPT, guard)?;
        call.list.post(first as usize, count as usize, target, guard)
    }
}

/// The one-shot form: serializes the requests, posts them and forgets them.
pub fn post_once<R: Request>(queue_pair: Handle, encoded: &[i64]) -> Result<usize> {
    let guard = gate::enter();
    let target = handle::borrow(queue_pair, R::ATTEMPT, &guard)?;
    let list = WorkList::<R>::new(encoded, target, &guard)?;
    list.post(0, list.length, target, &guard)
}

pub struct PollCall {
    queue: Handle,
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
        handle::get::<CompletionQueue>(queue, "prepare a poll")?;
        let limit = Self::check_limit(limit)?;
        let (descriptor, [entries]) = Descriptor::of([limit * size_of::<WorkCompletion>()]);
        let descriptor = Arc::new(descriptor);
        let call = Self { queue, entries: entries.cast(), limit, _descriptor: descriptor.clone() };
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

    /// Finds a call and its queue, and returns the poll itself for the caller to run.
    #[inline(always)]
    pub fn ready(call: Handle, guard: &Guard) -> Result<impl FnOnce() -> Result<usize>> {
        let call: &Self = handle::borrow(call, "poll", guard)?;
        let queue: &CompletionQueue = handle::borrow(call.queue, "poll", guard)?;
        // SAFETY: `prepare` made room for `limit` completions, and kept that number small.
        Ok(move || unsafe { queue.backend.poll(call.entries, call.limit, guard) })
    }
}
