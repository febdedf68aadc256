//! A group's lock, and the ways in.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use rustix::event::epoll;

use super::connector::Wiring;
use super::registration::Store;
use super::state::State;
use crate::abi::records::{GroupInfo, GroupSettings};
use crate::cm::EventChannel;
use crate::error::{Attempt, Error, Result, fail};
use crate::handle::{self, Handle, Resource, named};
use crate::sync::biased_lock::{BiasedLock, PROTOCOL};
use crate::sync::gate::{self, Guard};
use crate::verbs::{self, Device};
use crate::wait::Signal;

/// The locks are taken in the order `wiring`, `store`, `state`.
pub struct Group {
    state: BiasedLock<State, PROTOCOL>,
    /// The state's count of polls, which the keeper reads without taking the lock from the program.
    pub(super) polls: AtomicU32,
    pub(super) wants_keeper: AtomicBool,
    pub(super) settings: GroupSettings,
    pub(super) device: Option<Device>,
    pub(super) wiring: Mutex<Wiring>,
    pub(super) store: Mutex<Store>,
    /// The connection manager's events. The keeper sleeps on its signal.
    pub(super) events: Arc<EventChannel>,
    /// Holds every bay's completion channel.
    pub(super) epoll: Arc<OwnedFd>,
}

named!(Group, Group, "endpoint group");

impl Resource for Group {
    fn close(&self) {
        let mut wiring = self.wiring.lock();
        let remains = self.locked(|state, _| {
            state.is_closed = true;
            Ok((
                std::mem::take(&mut state.links),
                std::mem::take(&mut state.bays),
                std::mem::take(&mut state.mailboxes),
            ))
        });
        drop(remains);
        wiring.dismantle();
        *self.store.lock() = Store::default();
    }

    fn signal(&self) -> Option<&Signal> {
        self.events.signal()
    }
}

#[cold]
pub fn closed() -> Error {
    handle::closed("use an endpoint or a buffer", "endpoint group")
}

/// What a call has left for when the lock is free.
#[derive(Clone, Copy)]
struct Errands {
    wake_keeper: bool,
    tend_pool: bool,
}

impl Group {
    pub fn open(mut settings: GroupSettings, device: Option<Device>) -> Result<GroupInfo> {
        if settings.budget == 0 {
            settings.budget = crate::memory::installed() >> 21 << 20;
        }
        let most = settings.budget / 8;
        if settings.longest_message == 0 {
            settings.longest_message = most;
        } else if settings.longest_message > most {
            return Err(fail!(
                ARGUMENT,
                "Cannot take messages of {} bytes: a budget of {} allows an eighth, {most}. Raise memoryBudget, or lower maxMessageSize.",
                settings.longest_message,
                settings.budget
            ));
        }
        let epoll = Arc::new(
            epoll::create(epoll::CreateFlags::CLOEXEC).attempting("open an endpoint group")?,
        );
        let state = State::new(settings)?;
        let shown = state.leases.shown.clone();
        let group = Self {
            state: BiasedLock::new(state),
            polls: 0.into(),
            wants_keeper: false.into(),
            settings,
            device,
            wiring: Mutex::default(),
            store: Store::new()?.into(),
            events: Arc::new(EventChannel::beside(epoll.clone())),
            epoll,
        };
        let (leases, handle) = (shown.start() as u64, handle::insert(Arc::new(group))?);
        let memory = verbs::keep(shown).inspect_err(|_| handle::close(handle))?;
        Ok(GroupInfo {
            handle,
            memory,
            leases,
            budget: settings.budget,
            longest_message: settings.longest_message,
        })
    }

    /// A call on the data path. One that returns 0 for want of a slab is made again once there is one.
    #[inline(always)]
    pub fn cross(
        handle: Handle,
        mut call: impl FnMut(&mut State, &Guard) -> Result<u64>,
        repeats: bool,
    ) -> Result<u64> {
        loop {
            let guard = gate::enter();
            let group: &Self = handle::peek(handle, &guard).ok_or_else(closed)?;
            let (outcome, errands) = group.enter(&guard, &mut call);
            if errands.wake_keeper {
                group.wake_keeper();
            }
            if !errands.tend_pool {
                return outcome;
            }
            drop(guard);
            let tended = handle::get::<Self>(handle, "").and_then(|group| group.tend_pool());
            if !(repeats && tended.is_ok() && matches!(outcome, Ok(0))) {
                return outcome;
            }
        }
    }

    #[inline(always)]
    fn enter<T>(
        &self,
        guard: &Guard,
        call: impl FnOnce(&mut State, &Guard) -> Result<T>,
    ) -> (Result<T>, Errands) {
        let state = &mut *self.state.lock(guard);
        let outcome = if state.is_closed { Err(closed()) } else { call(state, guard) };
        self.polls.store(state.polls, Relaxed);
        let tend_pool = state.pool.wanted.is_some() || !state.pool.retired.is_empty();
        (outcome, Errands { wake_keeper: std::mem::take(&mut state.needs_keeper), tend_pool })
    }

    #[cold]
    fn wake_keeper(&self) {
        self.wants_keeper.store(true, SeqCst);
        self.signal().inspect(|signal| signal.raise());
    }

    /// A call off the data path.
    pub fn with<T>(&self, call: impl FnOnce(&mut State, &Guard) -> Result<T>) -> Result<T> {
        let (outcome, errands) = self.enter(&gate::enter(), call);
        if errands.wake_keeper {
            self.wake_keeper();
        }
        if errands.tend_pool {
            // It fails only if the group has been closed, which the next call will find.
            let _ = self.tend_pool();
        }
        outcome
    }

    /// As [`Self::with`], for a caller that is tending the pool.
    pub(super) fn locked<T>(
        &self,
        call: impl FnOnce(&mut State, &Guard) -> Result<T>,
    ) -> Result<T> {
        let (outcome, errands) = self.enter(&gate::enter(), call);
        if errands.wake_keeper {
            self.wake_keeper();
        }
        outcome
    }
}
