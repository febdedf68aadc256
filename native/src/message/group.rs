//! An endpoint group: its locks, and the entry points that take them.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use rustix::event::epoll;

use super::connector::Connector;
use super::pool::Purpose;
use super::registration::Registrations;
use super::state::{State, Token};
use super::table::Id;
use crate::abi::records::{GroupInfo, GroupSettings};
use crate::cm::EventChannel;
use crate::error::{Attempt, Error, Result, fail};
use crate::handle::{self, Handle, Resource, handle_kind};
use crate::sync::biased_lock::{BiasedLock, PROTOCOL};
use crate::sync::gate::{self, Guard};
use crate::verbs::Device;
use crate::wait::Signal;

/// The locks are taken in the order `connector`, `registrations`, `state`.
pub struct Group {
    state: BiasedLock<State, PROTOCOL>,
    /// A copy of `State::polls`, which the progress loop can read without taking the lock away from
    /// the program.
    pub(super) polls: AtomicU32,
    pub(super) is_wakeup_pending: AtomicBool,
    pub(super) settings: GroupSettings,
    pub(super) device: Option<Device>,
    pub(super) connector: Mutex<Connector>,
    pub(super) registrations: Mutex<Registrations>,
    /// The connection manager's events. The progress loop sleeps on this channel's signal.
    pub(super) events: Arc<EventChannel>,
    /// Holds the completion channel of every queue group.
    pub(super) epoll: Arc<OwnedFd>,
}

handle_kind!(Group, Group, "endpoint group");

impl Resource for Group {
    fn close(&self) {
        let mut connector = self.connector.lock();
        let closed_parts = self.with_state_no_resize(|state, _| {
            state.is_closed = true;
            Ok((
                std::mem::take(&mut state.links),
                std::mem::take(&mut state.queue_groups),
                std::mem::take(&mut state.endpoints),
            ))
        });
        drop(closed_parts);
        connector.close_all();
        *self.registrations.lock() = Registrations::default();
    }

    fn signal(&self) -> Option<&Signal> {
        self.events.signal()
    }
}

#[cold]
pub fn closed() -> Error {
    handle::closed("use an endpoint or a buffer", "endpoint group")
}

/// Work that a call leaves until the state's lock is released.
#[derive(Clone, Copy)]
struct DeferredWork {
    wake_progress_loop: bool,
    free_slabs: bool,
    grow_pool: bool,
}

impl Group {
    pub fn open(mut settings: GroupSettings, device: Option<Device>) -> Result<GroupInfo> {
        if settings.budget == 0 {
            // Half, in whole MiB, and no less than `EndpointOptions.memoryBudget` accepts.
            settings.budget = (crate::memory::usable() >> 21).max(4) << 20;
        }
        let limit = settings.budget / 8;
        if settings.longest_message == 0 {
            settings.longest_message = limit;
        } else if settings.longest_message > limit {
            return Err(fail!(
                ARGUMENT,
                "Cannot take messages of {} bytes: a budget of {} allows an eighth, {limit}. Raise memoryBudget, or lower maxMessageSize.",
                settings.longest_message,
                settings.budget
            ));
        }
        let epoll = Arc::new(
            epoll::create(epoll::CreateFlags::CLOEXEC).attempting("open an endpoint group")?,
        );
        let state = State::new(settings)?;
        let info_table = state.leases.info_table.clone();
        let group = Self {
            state: BiasedLock::new(state),
            polls: 0.into(),
            is_wakeup_pending: false.into(),
            settings,
            device,
            connector: Mutex::default(),
            registrations: Registrations::new()?.into(),
            events: Arc::new(EventChannel::with_readable(epoll.clone())),
            epoll,
        };
        let (leases, handle) = (info_table.start() as u64, handle::insert(Arc::new(group))?);
        let memory = handle::keep_alive(info_table).inspect_err(|_| handle::close(handle))?;
        Ok(GroupInfo {
            handle,
            memory,
            leases,
            budget: settings.budget,
            longest_message: settings.longest_message,
        })
    }

    /// Runs a data-path call under the state's lock.
    #[inline(always)]
    pub fn data_path_call(
        handle: Handle,
        call: impl FnOnce(&mut State, &Guard) -> Result<u64>,
    ) -> Result<u64> {
        let guard = gate::enter();
        let group: &Self = handle::peek(handle, &guard).ok_or_else(closed)?;
        let (outcome, deferred) = group.run_locked(&guard, call);
        if deferred.wake_progress_loop {
            group.wake_progress_loop();
        }
        if deferred.free_slabs || deferred.grow_pool {
            drop(guard);
            // It fails only if the group has been closed, which the next call will find.
            let _ = handle::get::<Self>(handle, "")
                .and_then(|group| group.resize_pool(deferred.free_slabs));
        }
        outcome
    }

    /// Releases `closed_lease` and leases a new buffer, as [`State::acquire`] does. A caller with no
    /// token makes the slab that it needs itself.
    #[inline(always)]
    pub fn acquire(
        handle: Handle,
        (length, purpose): (u64, Purpose),
        closed_lease: Id,
        token: Token,
    ) -> Result<Id> {
        let mut needs_slab = false;
        let lease = Self::data_path_call(
            handle,
            #[inline(always)]
            |state, _| {
                state.release(closed_lease);
                let lease = state.acquire(length, purpose, token)?;
                needs_slab = lease == 0 && token == 0 && state.pool.fits(length, purpose);
                Ok(lease)
            },
        )?;
        if !needs_slab {
            return Ok(lease);
        }
        let group = handle::get::<Self>(handle, "use an endpoint or a buffer")?;
        group.allocate_or_grow(length, purpose, |state, part, _| {
            part.map_or(Ok(0), |part| state.lease_acquired(part))
        })
    }

    #[inline(always)]
    fn run_locked<T>(
        &self,
        guard: &Guard,
        call: impl FnOnce(&mut State, &Guard) -> Result<T>,
    ) -> (Result<T>, DeferredWork) {
        let state = &mut *self.state.lock(guard);
        let outcome = if state.is_closed { Err(closed()) } else { call(state, guard) };
        if state.pool.should_serve && !state.is_closed {
            state.finish_serving(guard);
        }
        self.polls.store(state.polls, Relaxed);
        let deferred = DeferredWork {
            wake_progress_loop: std::mem::take(&mut state.needs_wakeup),
            free_slabs: !state.pool.slabs.retired.is_empty(),
            grow_pool: state.pool.should_grow,
        };
        (outcome, deferred)
    }

    #[cold]
    pub(super) fn wake_progress_loop(&self) {
        self.is_wakeup_pending.store(true, SeqCst);
        self.signal().inspect(|signal| signal.raise());
    }

    /// Runs a call under the state's lock, for a caller that is not on the data path.
    pub fn with_state<T>(&self, call: impl FnOnce(&mut State, &Guard) -> Result<T>) -> Result<T> {
        let (outcome, deferred) = self.run_locked(&gate::enter(), call);
        if deferred.wake_progress_loop {
            self.wake_progress_loop();
        }
        if deferred.free_slabs || deferred.grow_pool {
            // It fails only if the group has been closed, which the next call will find.
            let _ = self.resize_pool(true);
        }
        outcome
    }

    /// As [`Self::with_state`], but it never resizes the pool, so the caller may hold
    /// `registrations`.
    pub(super) fn with_state_no_resize<T>(
        &self,
        call: impl FnOnce(&mut State, &Guard) -> Result<T>,
    ) -> Result<T> {
        let (outcome, deferred) = self.run_locked(&gate::enter(), call);
        if deferred.wake_progress_loop {
            self.wake_progress_loop();
        }
        outcome
    }
}
