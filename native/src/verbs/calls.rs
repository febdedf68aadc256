//! Prepared calls. Each names its queue by handle, so that it does not keep a closed one alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Relaxed};

use super::descriptor::Descriptor;
use super::request::Request;
use super::target::Target;
use super::work_list::WorkList;
use super::{CompletionQueue, QueuePair, headers, insert_with_memory};
use crate::abi::layout::{Origin, ReceiveWorkRequest, SendWorkRequest, WorkCompletion};
use crate::abi::records::CallInfo;
use crate::error::{Error, Result, fail};
use crate::handle::{self, CLOSE_EPOCH, Handle, Named, Resource, named};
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
    route: Route<DirectPost<R>, dyn provider::WorkQueues>,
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
    pub fn prepare(queue_pair: Handle, encoded: &[i64]) -> Result<CallInfo> {
        let guard = gate::enter();
        let target = Target::borrow(queue_pair, R::ATTEMPT, &guard)?;
        let list = WorkList::new(encoded, target, &guard)?;
        list.check(target, &guard)?;
        let route = R::direct(&*target.backend)
            .map_or(Route::Provider(Arc::as_ptr(&target.backend)), Route::Driver);
        drop(guard);
        let (info, descriptor) = (list.info(), list.descriptor.clone());
        let (handle, memory) =
            insert_with_memory(Arc::new(Self { queue_pair, route, list }), descriptor)?;
        Ok(CallInfo { handle, memory, ..info })
    }

    /// Returns how many requests went in.
    #[inline(always)]
    pub fn post(&self, first: u32, count: u32, guard: &Guard) -> Result<usize> {
        let (first, count) = (first as usize, count as usize);
        match (self.list.plain_chain(first, count), &self.route) {
            // SAFETY: a plain chain says that the queue is open, and it stays so while we are inside the gate.
            (Some(chain), Route::Driver(direct)) => unsafe { direct.post(chain) },
            // SAFETY: as above, and an open queue holds its backend.
            (Some(chain), Route::Provider(backend)) => R::post(unsafe { &**backend }, chain, guard),
            (None, _) => self.post_copies(first, count, guard),
        }
    }

    #[inline(never)]
    fn post_copies(&self, first: usize, count: usize, guard: &Guard) -> Result<usize> {
        let closings = CLOSE_EPOCH.load(Acquire);
        let target = Target::borrow(self.queue_pair, R::ATTEMPT, guard)?;
        match count {
            1 => self.list.post_one_copy(first, closings, target, guard),
            _ => self.list.post_copies(first, count, closings, target, guard),
        }
    }
}

/// The one-shot form: serializes the requests, posts them and forgets them.
pub fn post_once<R: Request>(queue_pair: Handle, encoded: &[i64]) -> Result<usize> {
    let guard = gate::enter();
    let target = Target::borrow(queue_pair, R::ATTEMPT, &guard)?;
    let list = WorkList::<R>::new(encoded, target, &guard)?;
    list.post_copies(0, list.length, 0, target, &guard)
}

/// Posts the bind of a type 1 window. Returns its new key, or `None` if the queue is full.
pub fn bind_once(queue_pair: Handle, encoded: &[i64]) -> Result<Option<u32>> {
    let guard = gate::enter();
    let QueuePair { backend, target, .. } = handle::borrow(queue_pair, "bind a window", &guard)?;
    target.queues()?;
    WorkList::new(encoded, target, &guard)?
        .bind(target, &guard, |bind| backend.bind_window(bind, &guard))
}

pub struct PollCall {
    queue: Handle,
    route: Route<DirectPoll, dyn provider::CompletionQueue>,
    entries: *mut WorkCompletion,
    limit: usize,
    has_datagrams: Arc<AtomicBool>,
    origins: *mut Origin,
    _descriptor: Arc<Descriptor>,
}

// SAFETY: `entries` and `origins` point into the descriptor, which racing threads may write.
unsafe impl Send for PollCall {}
// SAFETY: as above.
unsafe impl Sync for PollCall {}

named!(PollCall, PollCall, "prepared poll");
impl Resource for PollCall {}

impl PollCall {
    pub fn prepare(queue: Handle, limit: i32) -> Result<CallInfo> {
        let CompletionQueue { backend, has_datagrams, .. } =
            &*handle::get(queue, "prepare a poll")?;
        let route =
            backend.direct_poll().map_or(Route::Provider(Arc::as_ptr(backend)), Route::Driver);
        let limit = Self::check_limit(limit)?;
        let (descriptor, [entries, origins]) =
            Descriptor::of([limit * size_of::<WorkCompletion>(), limit * size_of::<Origin>()])?;
        let descriptor = Arc::new(descriptor);
        let call = Self {
            queue,
            route,
            entries: entries.cast(),
            limit,
            has_datagrams: has_datagrams.clone(),
            origins: origins.cast(),
            _descriptor: descriptor.clone(),
        };
        let (handle, memory) = insert_with_memory(Arc::new(call), descriptor)?;
        Ok(CallInfo {
            handle,
            memory,
            entries: entries as u64,
            origins: origins as u64,
            ..CallInfo::default()
        })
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

    /// The call, if it and its queue are open.
    #[inline(always)]
    pub fn ready(call: Handle, guard: &Guard) -> Option<ReadyPoll<'_>> {
        let call =
            handle::peek::<Self>(call, guard).filter(|call| handle::is_open(call.queue, guard))?;
        Some(ReadyPoll(call, guard))
    }

    /// # Safety
    /// The queue must have been open since `guard` was taken.
    #[inline(always)]
    unsafe fn fill(&self, guard: &Guard) -> Result<usize> {
        // SAFETY: an open queue holds its backend. `prepare` made room for `limit` completions, and
        // kept that number small.
        unsafe {
            match self.route {
                Route::Driver(direct) => direct.poll(self.entries, self.limit),
                Route::Provider(backend) => (*backend).poll(self.entries, self.limit, guard),
            }
        }
    }

    /// # Safety
    /// As for [`Self::fill`], which must have returned `count`.
    #[inline(never)]
    unsafe fn redeem(&self, count: usize, guard: &Guard) -> Result<usize> {
        // SAFETY: both arrays have `limit` entries, and our caller promises the rest.
        unsafe { headers::redeem(self.entries, self.origins, count, guard, || self.fill(guard)) }
    }

    #[cold]
    pub fn why_not_ready(call: Handle, guard: &Guard) -> Error {
        let call_is_open = handle::peek::<Self>(call, guard).is_some();
        handle::closed("poll", if call_is_open { CompletionQueue::NOUN } else { Self::NOUN })
    }
}

/// A poll whose queue was open inside the gate.
pub struct ReadyPoll<'a>(&'a PollCall, &'a Guard);

impl ReadyPoll<'_> {
    #[inline(always)]
    pub fn run(self) -> Result<usize> {
        let Self(call, guard) = self;
        // SAFETY: the queue has been open since `guard` was taken.
        match unsafe { call.fill(guard) } {
            // SAFETY: as above.
            Ok(count @ 1..) if call.has_datagrams.load(Relaxed) => unsafe {
                call.redeem(count, guard)
            },
            outcome => outcome,
        }
    }
}
