//! Handles, which Java holds in place of pointers.
//!
//! A handle consists of a generation, a kind and a table index, so one that is closed, stale or
//! invented finds nothing. There are two ways to look one up. The data path borrows the object for
//! as long as it is inside the gate (see [`gate`]), and takes no lock. Other calls lock the table
//! and clone an `Arc`.

mod keep_alive;
mod owned;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use parking_lot::Mutex;

use self::keep_alive::KeepAlive;
pub use self::keep_alive::{insert_with_memory, keep_alive};
pub use self::owned::Owned;
use crate::error::{Error, Result, fail};
use crate::reactor::Hold;
use crate::sync::gate::{self, Guard};
use crate::wait::{Readiness, Signal, Waker};

pub type Handle = u64;

const INDEX_BITS: u32 = 22;
const CAPACITY: usize = 1 << INDEX_BITS;
const GENERATION_SHIFT: u32 = 32;

/// Which type of object a handle names.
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
    SharedStream,
    Readiness,
}

/// Something that a handle can name.
pub trait Resource: Send + Sync + 'static {
    /// Runs once, when the handle is closed and no data-path call can still see the object.
    fn close(&self) {}

    /// The signal on which threads sleep while they wait for this object.
    fn signal(&self) -> Option<&Signal> {
        None
    }
}

/// Ties a type to its kind.
///
/// # Safety
/// No two types may share a `KIND`: lookups cast by it.
pub unsafe trait HasKind: Resource {
    const KIND: Kind;
    /// For messages, as in "the queue pair is closed".
    const NOUN: &'static str;
}

/// Implements [`HasKind`] for the one type that has this kind.
macro_rules! handle_kind {
    ($type:ty, $kind:ident, $noun:literal) => {
        // SAFETY: each kind is named once; a second use fails to compile on the impl below.
        unsafe impl $crate::handle::HasKind for $type {
            const KIND: $crate::handle::Kind = $crate::handle::Kind::$kind;
            const NOUN: &'static str = $noun;
        }
        impl $crate::handle::KindInUse<{ $crate::handle::Kind::$kind as u8 }> for () {}
    };
}
pub(crate) use handle_kind;

#[allow(dead_code, reason = "it exists so that a kind named twice is a conflicting impl")]
pub trait KindInUse<const KIND: u8> {}

// `wait` is a lower layer and knows nothing of handles, so its types are registered here.
handle_kind!(Waker, Waker, "waiter");
impl Resource for Waker {}

handle_kind!(Readiness, Readiness, "socket");
impl Resource for Readiness {
    fn signal(&self) -> Option<&Signal> {
        Some(&self.0)
    }
}

/// The part of a table row that the data path reads without a lock. It changes only under `TABLE`.
struct Entry {
    handle: AtomicU64,
    object: AtomicPtr<()>,
}

/// The part of a table row that owns the object.
struct Slot {
    generation: u32,
    object: Option<Arc<dyn Resource>>,
    hold: Option<Hold>,
}

struct Table {
    slots: Vec<Slot>,
    free: VecDeque<usize>,
    /// How many of the open handles only keep memory mapped.
    keep_alives: usize,
}

static ENTRIES: [Entry; CAPACITY] =
    [const { Entry { handle: AtomicU64::new(0), object: AtomicPtr::new(std::ptr::null_mut()) } };
        CAPACITY];
/// Incremented when a region or a queue that prepared requests can name is closed, or a queue pair
/// is reset. That happens before the closing thread waits for the gate. So if a caller inside the
/// gate finds the value unchanged since it validated a list, all that the list names is still open.
/// It is never 0.
pub static CLOSE_EPOCH: AtomicU64 = AtomicU64::new(1);

static TABLE: Mutex<Table> =
    Mutex::new(Table { slots: Vec::new(), free: VecDeque::new(), keep_alives: 0 });

#[inline(always)]
fn index_of(handle: Handle) -> usize {
    handle as usize % CAPACITY
}

/// Whether a handle, open or closed, was made for this type.
#[inline(always)]
pub fn is_for<T: HasKind>(handle: Handle) -> bool {
    handle as u32 >> INDEX_BITS == T::KIND as u32
}

/// A number that is unique in this process and never 0. Events use one to name their object.
pub fn next_token() -> u64 {
    static TOKENS: AtomicU64 = AtomicU64::new(1);
    TOKENS.fetch_add(1, Relaxed)
}

/// The object's address, if the handle is open and of this type.
#[inline(always)]
fn find<T: HasKind>(handle: Handle) -> Option<*const T> {
    let entry = &ENTRIES[index_of(handle)];
    let matches = is_for::<T>(handle) && entry.handle.load(Acquire) == handle;
    matches.then(|| entry.object.load(Relaxed).cast_const().cast())
}

/// The object, for as long as the caller is inside the gate.
#[inline(always)]
pub fn peek<T: HasKind>(handle: Handle, _guard: &Guard) -> Option<&T> {
    // SAFETY: the kind determines the type. `close` waits until the guard is dropped before it
    // drops the object or reuses the entry.
    find::<T>(handle).map(|object| unsafe { &*object })
}

/// Whether a handle, known to be of the right kind, is open. If so, its object lasts while the
/// caller is inside the gate.
#[inline(always)]
pub fn is_open(handle: Handle, _guard: &Guard) -> bool {
    ENTRIES[index_of(handle)].handle.load(Acquire) == handle
}

/// Gives an object a handle. If the table is full, the object is closed.
pub fn insert<T: HasKind>(object: Arc<T>) -> Result<Handle> {
    // Programs need not close these kinds, and they give the progress thread no work.
    let is_inert = matches!(
        T::KIND,
        Kind::Device
            | Kind::Memory
            | Kind::Waker
            | Kind::SendCall
            | Kind::ReceiveCall
            | Kind::PollCall
    );
    let hold = (!is_inert).then(Hold::new);
    let mut table = TABLE.lock();
    let index = table.free.pop_front().unwrap_or(table.slots.len());
    if index == CAPACITY {
        drop(table);
        object.close();
        return Err(fail!(
            LIMIT,
            "Cannot create a {}: {CAPACITY} objects are open, which is the limit. Close those \
             that are no longer needed.",
            T::NOUN
        ));
    }
    if index == table.slots.len() {
        table.slots.push(Slot { generation: 0, object: None, hold: None });
    }
    let slot = &mut table.slots[index];
    slot.generation += 1;
    let handle = u64::from(slot.generation) << GENERATION_SHIFT
        | (T::KIND as u64) << INDEX_BITS
        | index as u64;
    ENTRIES[index].object.store(Arc::as_ptr(&object).cast_mut().cast(), Relaxed);
    ENTRIES[index].handle.store(handle, Release);
    slot.object = Some(object);
    slot.hold = hold;
    table.keep_alives += usize::from(is_for::<KeepAlive>(handle));
    Ok(handle)
}

/// Looks an object up for one data-path call. `attempt` completes "Cannot ...".
#[inline(always)]
pub fn borrow<'a, T: HasKind>(handle: Handle, attempt: &str, guard: &'a Guard) -> Result<&'a T> {
    peek(handle, guard).ok_or_else(|| closed(attempt, T::NOUN))
}

/// Looks an object up for a call that may take long.
pub fn get<T: HasKind>(handle: Handle, attempt: &str) -> Result<Arc<T>> {
    let _table = TABLE.lock();
    let object = find::<T>(handle).ok_or_else(|| closed(attempt, T::NOUN))?;
    // SAFETY: `object` came from an `Arc<T>` that the table holds for as long as we hold its lock.
    unsafe {
        Arc::increment_strong_count(object);
        Ok(Arc::from_raw(object))
    }
}

/// Looks up an object of any kind.
pub fn get_any(handle: Handle) -> Option<Arc<dyn Resource>> {
    let table = TABLE.lock();
    let open = handle != 0 && ENTRIES[index_of(handle)].handle.load(Relaxed) == handle;
    open.then(|| table.slots[index_of(handle)].object.clone())?
}

/// Closes a handle, if it is open, and wakes whoever waits on its object.
pub fn close(handle: Handle) {
    let index = index_of(handle);
    let mut table = TABLE.lock();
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
    let (object, _hold) = (table.slots[index].object.take(), table.slots[index].hold.take());
    table.keep_alives -= usize::from(is_for::<KeepAlive>(handle));
    let reusable = table.slots[index].generation < u32::MAX;
    drop(table);

    gate::synchronize();
    if reusable {
        TABLE.lock().free.push_back(index);
    }
    if let Some(object) = object {
        object.close();
        object.signal().inspect(|signal| signal.raise());
    }
}

/// The handle of each row in use, which is 0 if it is closed.
fn handles() -> impl Iterator<Item = Handle> {
    let count = TABLE.lock().slots.len();
    ENTRIES[..count].iter().map(|entry| entry.handle.load(Acquire))
}

/// Every open object of one type.
pub fn all<T: HasKind>() -> Vec<Arc<T>> {
    let of_type = handles().filter(|handle| is_for::<T>(*handle));
    of_type.filter_map(|handle| get(handle, "").ok()).collect()
}

/// Closes what a class loader has left behind. Memory stays mapped, since a `ByteBuffer` over it may
/// outlive the loader.
pub fn close_all() {
    handles().filter(|handle| !is_for::<KeepAlive>(*handle)).for_each(close);
}

/// The least share of the table that keeps the memory of closed objects. Each open object accounts
/// for at most one keep-alive handle.
pub fn closed_share() -> f64 {
    let table = TABLE.lock();
    let objects = table.slots.len() - table.free.len() - table.keep_alives;
    table.keep_alives.saturating_sub(objects) as f64 / CAPACITY as f64
}

/// The error for using a closed object.
#[cold]
#[inline(never)]
pub fn closed(attempt: &str, noun: &str) -> Error {
    fail!(STATE, "Cannot {attempt}: the {noun} is closed. Keep it open while it is in use.")
}

#[cfg(test)]
mod tests {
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
