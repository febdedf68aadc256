//! Finds which of many streams, listeners and kernel descriptors are ready.
//!
//! A source that was lately ready is *hot*: each look polls it, and its peer makes no system call. The
//! others are armed, and cost nothing until their bell or their descriptor says so.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use super::selectable::{Source, Watcher};
use crate::abi::codes::{ready, select_pass};
use crate::error::{Attempt, Result};
use crate::handle::{Resource, named};
use crate::sync::gate::Guard;
use crate::wait::Signal;

const ATTEMPT: &str = "register with a selector";
/// How many looks a hot source may be idle for, in a selector that never sleeps.
const PATIENCE: u32 = 4096;
/// A spin asks the kernel only every so often.
const SPINS_PER_ASKING: u32 = 32;
/// Marks the event of a kernel descriptor, as opposed to a source's.
const KERNEL: u64 = 1 << 32;

pub struct Selector {
    epoll: Arc<OwnedFd>,
    signal: Signal,
    members: Mutex<Members>,
    /// The tokens of those whose bells have rung.
    rung: Mutex<Vec<u32>>,
    has_rung: AtomicBool,
    me: Weak<Self>,
}

#[derive(Default)]
struct Members {
    /// By token.
    all: Vec<Member>,
    hot: Vec<u32>,
    /// How many have a source.
    sources: usize,
    /// Who last registered each descriptor. A number may be reused before its old member is removed.
    owners: HashMap<RawFd, u32>,
    /// Tokens with their ready bits, which the caller has yet to take.
    found: Vec<u64>,
    spins: u32,
}

#[derive(Default)]
struct Member {
    source: Option<Arc<dyn Source>>,
    descriptor: Option<RawFd>,
    interest: u32,
    is_hot: bool,
    idle_looks: u32,
}

named!(Selector, Selector, "selector");

impl Resource for Selector {
    fn close(&self) {
        let members = std::mem::take(&mut *self.members.lock());
        members
            .all
            .into_iter()
            .filter_map(|member| member.source)
            .for_each(|source| source.bell().remove(self));
    }

    fn signal(&self) -> Option<&Signal> {
        Some(&self.signal)
    }
}

impl Watcher for Selector {
    fn notice(&self, token: u32) {
        let mut rung = self.rung.lock();
        if rung.last() != Some(&token) {
            rung.push(token);
        }
        self.has_rung.store(true, SeqCst);
        drop(rung);
        self.signal.raise();
    }
}

impl Members {
    fn heat(&mut self, token: u32) {
        if let Some(member) =
            self.all.get_mut(token as usize).filter(|member| member.source.is_some())
        {
            member.idle_looks = 0;
            if !std::mem::replace(&mut member.is_hot, true) {
                self.hot.push(token);
            }
        }
    }
}

impl Selector {
    pub fn new() -> Result<Arc<Self>> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC).attempting("open a selector")?);
        Ok(Arc::new_cyclic(|me| Self {
            signal: Signal::beside(epoll.clone()),
            epoll,
            members: Mutex::default(),
            rung: Mutex::default(),
            has_rung: false.into(),
            me: me.clone(),
        }))
    }

    /// Says what a token stands for now. Tokens are small numbers.
    pub fn set(
        &self,
        token: u32,
        source: Option<Arc<dyn Source>>,
        descriptor: Option<RawFd>,
        interest: u32,
    ) -> Result<()> {
        let members = &mut *self.members.lock();
        members.all.resize_with(members.all.len().max(token as usize + 1), Member::default);
        members.all[token as usize].interest = interest;
        self.set_source(members, token, source)?;
        members.heat(token);
        // With no interest, a hang-up would still be reported.
        self.set_descriptor(members, token, descriptor.filter(|_| interest != 0))
    }

    fn set_source(
        &self,
        members: &mut Members,
        token: u32,
        source: Option<Arc<dyn Source>>,
    ) -> Result<()> {
        let member = &mut members.all[token as usize];
        let address = |source: &Option<Arc<dyn Source>>| {
            source.as_ref().map(|source| Arc::as_ptr(source).addr())
        };
        if address(&member.source) == address(&source) {
            return Ok(());
        }
        if let Some(old) = member.source.take() {
            old.bell().remove(self);
            old.bell().descriptor.as_ref().map(|events| epoll::delete(&*self.epoll, events));
            members.sources -= 1;
            // Only sources may count as hot, or a cold one could be overlooked.
            if std::mem::take(&mut member.is_hot) {
                members.hot.retain(|hot| *hot != token);
            }
        }
        if let Some(source) = source {
            if let Some(events) = &source.bell().descriptor {
                let (data, flags) =
                    (EventData::new_u64(token.into()), EventFlags::IN | EventFlags::ET);
                epoll::add(&*self.epoll, events, data, flags).attempting(ATTEMPT)?;
            }
            source.bell().add(self.me.clone(), token);
            member.source = Some(source);
            members.sources += 1;
        }
        Ok(())
    }

    fn set_descriptor(
        &self,
        members: &mut Members,
        token: u32,
        descriptor: Option<RawFd>,
    ) -> Result<()> {
        // SAFETY: the number is not -1, and it is only ever named to our own epoll instance.
        let borrow = |number| unsafe { BorrowedFd::borrow_raw(number) };
        let member = &mut members.all[token as usize];
        let old = std::mem::replace(&mut member.descriptor, descriptor)
            .filter(|old| Some(*old) != descriptor);
        if let Some(old) = old.filter(|old| members.owners.get(old) == Some(&token)) {
            members.owners.remove(&old);
            // This fails if it has been closed, which removed it.
            let _ = epoll::delete(&*self.epoll, borrow(old));
        }
        let Some(number) = descriptor else { return Ok(()) };
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, member.interest & (ready::READ | ready::ACCEPT) != 0);
        flags.set(EventFlags::OUT, member.interest & (ready::WRITE | ready::CONNECT) != 0);
        let data = EventData::new_u64(KERNEL | u64::from(token));
        members.owners.insert(number, token);
        match epoll::modify(&*self.epoll, borrow(number), data, flags) {
            Err(Errno::NOENT) => epoll::add(&*self.epoll, borrow(number), data, flags),
            outcome => outcome,
        }
        // Another thread has just closed it, and will see to its key.
        .or_else(|cause| {
            if matches!(cause, Errno::BADF | Errno::PERM | Errno::INVAL) {
                Ok(())
            } else {
                Err(cause)
            }
        })
        .attempting(ATTEMPT)
    }

    /// Looks once, as one of [`looking`] says. Returns how many are ready and, in the high half, how many are hot.
    pub fn look(&self, how: u32, guard: &Guard) -> u64 {
        let members = &mut *self.members.lock();
        members.found.clear();
        members.spins = members.spins.wrapping_add(1);
        let has_cold = members.hot.len() < members.sources || !members.owners.is_empty();
        if has_cold && (how != select_pass::AGAIN || members.spins % SPINS_PER_ASKING == 0) {
            self.ask_kernel(members);
        }
        if self.has_rung.load(SeqCst) {
            let mut rung = self.rung.lock();
            self.has_rung.store(false, SeqCst);
            rung.drain(..).for_each(|token| members.heat(token));
        }
        let Members { all, hot, found, .. } = members;
        hot.retain(|token| {
            let member = &mut all[*token as usize];
            member.idle_looks += 1;
            let cools = how == select_pass::LAST || member.idle_looks > PATIENCE;
            let source = member.source.as_ref().filter(|_| member.interest != 0);
            let ready = source.map_or(0, |source| source.look(member.interest, cools, guard));
            if ready != 0 {
                member.idle_looks = 0;
                found.push(u64::from(*token) << 32 | u64::from(ready));
            }
            member.is_hot = ready != 0 || (source.is_some() && !cools);
            member.is_hot
        });
        (hot.len() as u64) << 32 | found.len() as u64
    }

    fn ask_kernel(&self, members: &mut Members) {
        let mut room = [MaybeUninit::uninit(); 1024];
        // With a valid descriptor and buffer, only a signal makes this fail.
        let Ok((events, _)) = epoll::wait(&*self.epoll, &mut room, Some(&Timespec::default()))
        else {
            return;
        };
        for event in events {
            let (data, flags) = (event.data.u64(), event.flags);
            if data & KERNEL == 0 {
                members.heat(data as u32);
                continue;
            }
            let holds = |flag, bits| {
                if flags.intersects(flag | EventFlags::ERR | EventFlags::HUP) { bits } else { 0 }
            };
            let ready = holds(EventFlags::IN, ready::READ | ready::ACCEPT)
                | holds(EventFlags::OUT, ready::WRITE | ready::CONNECT);
            let failed =
                if flags.intersects(EventFlags::ERR | EventFlags::HUP) { ready::FAILED } else { 0 };
            members.found.push(data << 32 | u64::from(ready | failed));
        }
    }

    /// One of the last look's findings: a token, and its ready bits in the low half.
    pub fn finding(&self, index: usize) -> u64 {
        self.members.lock().found.get(index).copied().unwrap_or(0)
    }
}
