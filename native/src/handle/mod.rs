//! Handles: what Java holds in place of pointers. One is a generation, a kind and a table index, so
//! a closed, stale or invented handle finds nothing.

mod keep_alive;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use parking_lot::Mutex;

pub use self::keep_alive::{insert_with_memory, keep_alive};
use crate::error::{Error, Result, fail};
use crate::sync::gate::{self, Guard};
use crate::wait::{Signal, Waker};

pub type Handle = u64;

const INDEX_BITS: u32 = 22;
const CAPACITY: usize = 1 << INDEX_BITS;
const GENERATION_SHIFT: u32 = 32;

#[derive(Clone, Copy)]
pub enum Kind {
    Device = 1,
    Domain,
    Region,
    Memory,
    Channel,
    Queue,
    QueuePair,
    SendCall,
    ReceiveCall,
    PollCall,
    EventChannel,
    Listener,
    Connection,
    Waker,
    SharedReceiveQueue,
    AddressHandle,
    Window,
    Subscription,
    Group,
    Stream,
    StreamListener,
    Selector,
}

/// Something that a handle can name.
pub trait Resource: Send + Sync + 'static {
    /// Runs once, when the handle is closed and no data-path call can still see the object.
    fn close(&self) {}

    /// What threads that wait on this object sleep on.
    fn signal(&self) -> Option<&Signal> {
        None
    }
}

/// Ties a type to its kind.
///
/// # Safety
/// No two types may share a `KIND`: lookups cast by it.
pub unsafe trait Named: Resource {
    const KIND: Kind;
    /// For messages, as in "the queue pair is closed".
    const NOUN: &'static str;
}

/// Implements [`Named`] for the one type that has this kind.
macro_rules! named {
    ($type:ty, $kind:ident, $noun:literal) => {
        // SAFETY: each kind is named once; a second use fails to compile on the impl below.
        unsafe impl $crate::handle::Named for $type {
            const KIND: $crate::handle::Kind = $crate::handle::Kind::$kind;
            const NOUN: &'static str = $noun;
        }
        impl $crate::handle::Taken<{ $crate::handle::Kind::$kind as u8 }> for () {}
    };
}
pub(crate) use named;

#[allow(dead_code, reason = "it exists so that a kind named twice is a conflicting impl")]
pub trait Taken<const KIND: u8> {}

// `wait` is a lower layer and knows nothing of handles, so its one type is registered here.
named!(Waker, Waker, "waiter");
impl Resource for Waker {}

/// What the data path reads. Both fields change only under the `OWNERS` lock.
struct Entry {
    handle: AtomicU64,
    object: AtomicPtr<()>,
}

struct Owner {
    generation: u32,
    object: Option<Arc<dyn Resource>>,
}

struct Owners {
    all: Vec<Owner>,
    free: VecDeque<usize>,
}

static ENTRIES: [Entry; CAPACITY] =
    [const { Entry { handle: AtomicU64::new(0), object: AtomicPtr::new(std::ptr::null_mut()) } };
        CAPACITY];
/// Moves whenever a handle that a list of requests can depend on is closed, before the gate is waited
/// for. So a caller inside the gate who finds it unmoved knows that all of those are still open. Never 0.
pub static CLOSE_EPOCH: AtomicU64 = AtomicU64::new(1);

static OWNERS: Mutex<Owners> = Mutex::new(Owners { all: Vec::new(), free: VecDeque::new() });

#[inline(always)]
fn index_of(handle: Handle) -> usize {
    handle as usize % CAPACITY
}

/// Whether a handle, open or closed, was made for this type.
#[inline(always)]
pub fn is_for<T: Named>(handle: Handle) -> bool {
    handle as u32 >> INDEX_BITS == T::KIND as u32
}

/// A number that this process has not used before, and that is never 0.
pub fn next_token() -> u64 {
    static TOKENS: AtomicU64 = AtomicU64::new(1);
    TOKENS.fetch_add(1, Relaxed)
}

/// The object's address, if the handle is open and of this type.
#[inline(always)]
fn find<T: Named>(handle: Handle) -> Option<*const T> {
    let entry = &ENTRIES[index_of(handle)];
    let matches = is_for::<T>(handle) && entry.handle.load(Acquire) == handle;
    matches.then(|| entry.object.load(Relaxed).cast_const().cast())
}

/// The object, for as long as the caller is inside the gate.
#[inline(always)]
pub fn peek<T: Named>(handle: Handle, _inside: &Guard) -> Option<&T> {
    // SAFETY: the kind proves the type, and `close` waits for our guard before it drops the object
    // or reuses the entry.
    find::<T>(handle).map(|object| unsafe { &*object })
}

/// Whether a handle, known to be of the right kind, is open. If so, its object lasts while the
/// caller is inside the gate.
#[inline(always)]
pub fn is_open(handle: Handle, _inside: &Guard) -> bool {
    ENTRIES[index_of(handle)].handle.load(Acquire) == handle
}

pub fn insert<T: Named>(object: Arc<T>) -> Result<Handle> {
    let mut owners = OWNERS.lock();
    let index = owners.free.pop_front().unwrap_or(owners.all.len());
    if index == CAPACITY {
        drop(owners);
        object.close();
        return Err(fail!(
            LIMIT,
            "Cannot create a {}: {CAPACITY} objects are open, which is the limit. Close those \
             that are no longer needed.",
            T::NOUN
        ));
    }
    if index == owners.all.len() {
        owners.all.push(Owner { generation: 0, object: None });
    }
    let owner = &mut owners.all[index];
    owner.generation += 1;
    let handle = u64::from(owner.generation) << GENERATION_SHIFT
        | (T::KIND as u64) << INDEX_BITS
        | index as u64;
    ENTRIES[index].object.store(Arc::as_ptr(&object).cast_mut().cast(), Relaxed);
    ENTRIES[index].handle.store(handle, Release);
    owner.object = Some(object);
    Ok(handle)
}

/// Looks an object up for one data-path call. `attempt` continues "Cannot ".
#[inline(always)]
pub fn borrow<'a, T: Named>(handle: Handle, attempt: &str, inside: &'a Guard) -> Result<&'a T> {
    peek(handle, inside).ok_or_else(|| closed(attempt, T::NOUN))
}

/// Looks an object up for a call that may take long.
pub fn get<T: Named>(handle: Handle, attempt: &str) -> Result<Arc<T>> {
    let _owners = OWNERS.lock();
    let object = find::<T>(handle).ok_or_else(|| closed(attempt, T::NOUN))?;
    // SAFETY: `object` came from an `Arc<T>` that the table holds for as long as we hold its lock.
    unsafe {
        Arc::increment_strong_count(object);
        Ok(Arc::from_raw(object))
    }
}

/// Looks up an object of any kind.
pub fn get_any(handle: Handle) -> Option<Arc<dyn Resource>> {
    let owners = OWNERS.lock();
    let open = handle != 0 && ENTRIES[index_of(handle)].handle.load(Relaxed) == handle;
    open.then(|| owners.all[index_of(handle)].object.clone())?
}

/// Closes a handle, if it is open, and wakes whoever waits on its object.
pub fn close(handle: Handle) {
    let index = index_of(handle);
    let mut owners = OWNERS.lock();
    if handle == 0 || ENTRIES[index].handle.load(Relaxed) != handle {
        return;
    }
    ENTRIES[index].handle.store(0, Release);
    if [Kind::Region, Kind::QueuePair, Kind::SharedReceiveQueue]
        .map(|kind| kind as u32)
        .contains(&(handle as u32 >> INDEX_BITS))
    {
        CLOSE_EPOCH.fetch_add(1, Release);
    }
    let object = owners.all[index].object.take();
    let reusable = owners.all[index].generation < u32::MAX;
    drop(owners);

    gate::synchronize();
    if reusable {
        OWNERS.lock().free.push_back(index);
    }
    if let Some(object) = object {
        object.close();
        object.signal().inspect(|signal| signal.raise());
    }
}

#[cold]
#[inline(never)]
pub fn closed(attempt: &str, noun: &str) -> Error {
    fail!(STATE, "Cannot {attempt}: the {noun} is closed. Keep it open while it is in use.")
}

#[cfg(test)]
mod tests {
    use super::keep_alive::KeepAlive;
    use super::*;

    #[test]
    fn a_closed_handle_stays_closed_when_its_entry_is_reused() {
        let first = insert(Waker::new().unwrap()).unwrap();
        close(first);
        let later: Vec<Handle> = (0..64).map(|_| insert(Waker::new().unwrap()).unwrap()).collect();

        close(first);

        assert!(get::<Waker>(first, "test").is_err());
        for handle in later {
            assert!(get::<Waker>(handle, "test").is_ok());
            close(handle);
        }
    }

    #[test]
    fn a_handle_of_another_kind_or_an_invented_one_finds_nothing() {
        let waker = insert(Waker::new().unwrap()).unwrap();
        let kind_bits = (Kind::Waker as u64 ^ Kind::Memory as u64) << INDEX_BITS;
        for handle in [waker, waker ^ kind_bits, 0, u64::MAX] {
            assert!(borrow::<KeepAlive>(handle, "test", &gate::enter()).is_err());
        }
        close(waker);
    }
}
