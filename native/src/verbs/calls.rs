//! Prepared calls. Each names its queue by handle, so that it does not keep a closed one alive.

use std::sync::Arc;

use super::descriptor::Descriptor;
use super::request::Request;
use super::work_list::WorkList;
use super::{CompletionQueue, QueuePair, insert_with_memory};
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest, WorkCompletion};
use crate::abi::records::CallFacts;
use crate::error::{Error, Result, fail};
use crate::handle::{self, Handle, Named, Resource, named};
use crate::provider;
use crate::provider::direct::{DirectPoll, DirectPost};
use crate::sync::gate::{self, Guard};

const MOST_COMPLETIONS_PER_POLL: i32 = 1 << 16;

/// Where a call goes. It is valid only while the handle of the call's queue is open.
enum Route<Direct, Backend: ?Sized> {
    Driver(Direct),
    Provider(*const Backend),
}

// SAFETY: backends are `Sync`, and this does not own one.
unsafe impl<Direct: Send, Backend: ?Sized + Sync> Send for Route<Direct, Backend> {}
// SAFETY: as above.
unsafe impl<Direct: Sync, Backend: ?Sized + Sync> Sync for Route<Direct, Backend> {}

pub struct PostCall<R> {
    queue_pair: Handle,
    route: Route<DirectPost<R>, dyn provider::QueuePair>,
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
        let route = R::direct(&*target.backend)
            .map_or(Route::Provider(Arc::as_ptr(&target.backend)), Route::Driver);
        drop(guard);
        let (facts, descriptor) = (list.facts(), list.descriptor.clone());
        let (handle, memory) =
            insert_with_memory(Arc::new(Self { queue_pair, route, list }), descriptor)?;
        Ok(CallFacts { handle, memory, ..facts })
    }

    /// Returns the post itself for the caller to run, if the call and its queue pair are open.
    #[inline(always)]
    pub fn ready(
        call: Handle,
        first: u32,
        count: u32,
        guard: &Guard,
    ) -> Option<impl FnOnce() -> Result<usize>> {
        let call = handle::peek::<Self>(call, guard)
            .filter(|call| handle::is_open(call.queue_pair, guard))?;
        let (first, count) = (first as usize, count as usize);
        Some(move || match (call.list.plain_chain(first, count), &call.route) {
            // SAFETY: the queue pair was open inside the gate, which the closure cannot outlive.
            (Some(chain), Route::Driver(direct)) => unsafe { direct.post(chain) },
            // SAFETY: as above, and an open queue pair holds its backend.
            (Some(chain), Route::Provider(backend)) => R::post(unsafe { &**backend }, chain, guard),
            (None, _) => call.post_copies(first, count, guard),
        })
    }

    #[inline(never)]
    fn post_copies(&self, first: usize, count: usize, guard: &Guard) -> Result<usize> {
        let target = handle::borrow(self.queue_pair, R::ATTEMPT, guard)?;
        match count {
            1 => self.list.post_one_copy(first, target, guard),
            _ => self.list.post_copies(first, count, target, guard),
        }
    }

    #[cold]
    pub fn why_not_ready(call: Handle, guard: &Guard) -> Error {
        let call_is_open = handle::peek::<Self>(call, guard).is_some();
        handle::closed(R::ATTEMPT, if call_is_open { QueuePair::NOUN } else { Self::NOUN })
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
    route: Route<DirectPoll, dyn provider::CompletionQueue>,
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
        let backend = &handle::get::<CompletionQueue>(queue, "prepare a poll")?.backend;
        let route =
            backend.direct_poll().map_or(Route::Provider(Arc::as_ptr(backend)), Route::Driver);
        let limit = Self::check_limit(limit)?;
        let (descriptor, [entries]) = Descriptor::of([limit * size_of::<WorkCompletion>()]);
        let descriptor = Arc::new(descriptor);
        let call =
            Self { queue, route, entries: entries.cast(), limit, _descriptor: descriptor.clone() };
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

    /// Returns the poll itself for the caller to run, if the call and its queue are open.
    #[inline(always)]
    pub fn ready(call: Handle, guard: &Guard) -> Option<impl FnOnce() -> Result<usize>> {
        let call =
            handle::peek::<Self>(call, guard).filter(|call| handle::is_open(call.queue, guard))?;
        // SAFETY: the queue was open inside the gate, which the closure cannot outlive, and it holds
        // its backend. `prepare` made room for `limit` completions, and kept that number small.
        Some(move || unsafe {
            match call.route {
                Route::Driver(direct) => direct.poll(call.entries, call.limit),
                Route::Provider(backend) => (*backend).poll(call.entries, call.limit, guard),
            }
        })
    }

    #[cold]
    pub fn why_not_ready(call: Handle, guard: &Guard) -> Error {
        let call_is_open = handle::peek::<Self>(call, guard).is_some();
        handle::closed("poll", if call_is_open { CompletionQueue::NOUN } else { Self::NOUN })
    }
}
