//! Tells one Java thread which objects have news, so that it can unpark their virtual threads.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use super::{Readable, Waker};
use crate::error::{Attempt, Result};

/// Tells Java which object is ready. It is chosen by whoever starts the watch, and is never 0.
pub type Token = u64;

const ATTEMPT: &str = "wait on a virtual thread";
/// Stands for the poller's own waker; no token is 0.
const ANNOUNCEMENTS: u64 = 0;

struct Poller {
    epoll: OwnedFd,
    waker: Arc<Waker>,
    announced: Mutex<Vec<Token>>,
}

static POLLER: OnceCell<Poller> = OnceCell::new();

fn poller() -> Result<&'static Poller> {
    POLLER.get_or_try_init(|| {
        let epoll = epoll::create(CreateFlags::CLOEXEC).attempting(ATTEMPT)?;
        let waker = Waker::new()?;
        epoll::add(&epoll, &waker, EventData::new_u64(ANNOUNCEMENTS), EventFlags::IN)
            .attempting(ATTEMPT)?;
        Ok(Poller { epoll, waker, announced: Mutex::default() })
    })
}

/// Readies the poller, and has it report `token` once when `readable` is.
pub(super) fn watch(token: Token, readable: Option<&Readable>) -> Result<()> {
    let epoll = &poller()?.epoll;
    let Some(readable) = readable else { return Ok(()) };
    let (data, flags) = (EventData::new_u64(token), EventFlags::IN | EventFlags::ONESHOT);
    match epoll::modify(epoll, readable, data, flags) {
        Err(Errno::NOENT) => epoll::add(epoll, readable, data, flags),
        outcome => outcome,
    }
    .attempting(ATTEMPT)
}

pub(super) fn announce(token: Token) {
    if let Some(poller) = POLLER.get() {
        poller.announced.lock().push(token);
        poller.waker.wake();
    }
}

/// Waits for news, and returns the tokens that have some.
pub fn next(limit: Duration) -> Result<Vec<Token>> {
    let poller = poller()?;
    let mut room = [MaybeUninit::uninit(); 64];
    let events =
        match epoll::wait(&poller.epoll, &mut room, Timespec::try_from(limit).ok().as_ref()) {
            Err(Errno::INTR) => return Ok(Vec::new()),
            outcome => outcome.attempting(ATTEMPT)?.0,
        };
    let mut tokens = Vec::new();
    for event in events {
        match event.data.u64() {
            ANNOUNCEMENTS => {
                poller.waker.reset();
                tokens.append(&mut poller.announced.lock());
            }
            token => tokens.push(token),
        }
    }
    Ok(tokens)
}
