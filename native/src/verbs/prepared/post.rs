//! Prepared posts, and the one-shot calls that build a list, post it and drop it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::Dispatch;
use super::request::Request;
use super::work_list::WorkList;
use crate::abi::layout::{ReceiveWorkRequest, SendWorkRequest};
use crate::abi::records::CallInfo;
use crate::error::Result;
use crate::handle::{
    self, CLOSE_EPOCH, Handle, HasKind, Resource, handle_kind, insert_with_memory,
};
use crate::provider;
use crate::provider::driver_calls::DriverPost;
use crate::sync::gate::{self, Guard};
use crate::verbs::QueuePair;
use crate::verbs::post_target::PostTarget;

pub struct PostCall<R> {
    queue_pair: Handle,
    dispatch: Dispatch<DriverPost<R>, dyn provider::WorkQueues>,
    list: WorkList<R>,
}

pub type SendCall = PostCall<SendWorkRequest>;
pub type ReceiveCall = PostCall<ReceiveWorkRequest>;

handle_kind!(SendCall, SendCall, "prepared send");
handle_kind!(ReceiveCall, ReceiveCall, "prepared receive");
impl<R: Request> Resource for PostCall<R> {}

impl<R: Request> PostCall<R>
where
    Self: HasKind,
{
    /// `queue_pair` may also be a shared receive queue. `encoded` is what Java's `WorkRequest`
    /// writes.
    pub fn prepare(queue_pair: Handle, encoded: &[i64]) -> Result<CallInfo> {
        let guard = gate::enter();
        let target = PostTarget::borrow(queue_pair, R::ATTEMPT, &guard)?;
        let list = WorkList::new(encoded, target, &guard)?;
        list.check(target, &guard)?;
        let dispatch = R::driver_post(&*target.backend)
            .map_or(Dispatch::Provider(Arc::as_ptr(&target.backend)), Dispatch::Driver);
        drop(guard);
        let (info, descriptor) = (list.info(), list.descriptor.clone());
        let (handle, memory) =
            insert_with_memory(Arc::new(Self { queue_pair, dispatch, list }), descriptor)?;
        Ok(CallInfo { handle, memory, ..info })
    }

    /// Returns how many requests were accepted.
    #[inline(always)]
    pub fn post(&self, first: u32, count: u32, guard: &Guard) -> Result<usize> {
        let (first, count) = (first as usize, count as usize);
        match (self.list.plain_chain(first, count), &self.dispatch) {
            // SAFETY: `plain_chain` succeeds only if the queue is open, and it is not destroyed
            // while we are inside the gate.
            (Some(chain), Dispatch::Driver(driver)) => unsafe { driver.post(chain) },
            (Some(chain), Dispatch::Provider(backend)) => {
                // SAFETY: as above, and an open queue holds its backend.
                R::post(unsafe { &**backend }, chain, guard)
            }
            (None, _) => self.post_copies(first, count, guard),
        }
    }

    #[inline(never)]
    fn post_copies(&self, first: usize, count: usize, guard: &Guard) -> Result<usize> {
        let close_epoch = CLOSE_EPOCH.load(Acquire);
        let target = PostTarget::borrow(self.queue_pair, R::ATTEMPT, guard)?;
        match count {
            1 => self.list.post_one_copy(first, close_epoch, target, guard),
            _ => self.list.post_copies(first, count, close_epoch, target, guard),
        }
    }
}

/// Builds a list from `encoded`, posts it and drops it. Returns how many requests were accepted.
pub fn post_once<R: Request>(queue_pair: Handle, encoded: &[i64]) -> Result<usize> {
    let guard = gate::enter();
    let target = PostTarget::borrow(queue_pair, R::ATTEMPT, &guard)?;
    let list = WorkList::<R>::new(encoded, target, &guard)?;
    list.post_copies(0, list.length, 0, target, &guard)
}

/// Posts the bind of a type 1 window. Returns its new key, or `None` if the queue is full.
pub fn bind_once(queue_pair: Handle, encoded: &[i64]) -> Result<Option<u32>> {
    let guard = gate::enter();
    let QueuePair { backend, target, .. } = handle::borrow(queue_pair, "bind a window", &guard)?;
    target.work_queues()?;
    WorkList::new(encoded, target, &guard)?
        .bind(target, &guard, |bind| backend.bind_window(bind, &guard))
}
