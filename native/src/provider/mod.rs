//! The one interface that every kind of device implements.
//!
//! Arguments arrive validated. An object keeps what it was made from alive, so any drop order works.

pub mod connection;
pub mod direct;
pub mod embedded;
pub mod ibverbs;

use std::any::Any;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use self::direct::{DirectPoll, DirectPost};
use crate::abi::layout::{ReceiveWorkRequest, Segment, SendWorkRequest, WorkCompletion};
use crate::abi::records::{DeviceFacts, PortFacts};
use crate::error::{Error, Result, fail};
use crate::memory::Mapping;
use crate::sync::gate::Guard;

/// Lets a provider recover its own type from an object that is handed back to it.
pub trait Object: Send + Sync + 'static {
    fn into_any(self: Arc<Self>) -> Arc<dyn Any + Send + Sync>;
}

impl<T: Send + Sync + 'static> Object for T {
    fn into_any(self: Arc<Self>) -> Arc<dyn Any + Send + Sync> {
        self
    }
}

fn own<T: Object>(object: Arc<impl Object + ?Sized>) -> Result<Arc<T>> {
    let foreign = |_| fail!(INTERNAL, "An object of one provider reached another.");
    object.into_any().downcast().map_err(foreign)
}

pub trait Device: Object {
    fn name(&self) -> &str;
    fn facts(&self) -> DeviceFacts;
    fn port(&self, number: u8) -> Result<PortFacts>;
    fn create_domain(self: Arc<Self>) -> Result<Arc<dyn Domain>>;
    fn create_channel(self: Arc<Self>) -> Result<Arc<dyn Channel>>;
}

/// Whether two references name one device.
pub fn same_device(one: &Arc<dyn Device>, other: &Arc<dyn Device>) -> bool {
    std::ptr::addr_eq(Arc::as_ptr(one), Arc::as_ptr(other))
}

pub trait Domain: Object {
    /// Maps memory of the kind that this device serves best, with the file behind it, if any.
    fn allocate(&self, length: usize) -> Result<(Mapping, Option<OwnedFd>)>;

    /// Registers a range. `file` is what [`Self::allocate`] returned with it.
    ///
    /// # Safety
    /// The range must stay mapped, and writable if `access` allows any write, until the result is
    /// dropped.
    unsafe fn register(
        self: Arc<Self>,
        start: *mut u8,
        length: usize,
        access: u32,
        file: Option<OwnedFd>,
    ) -> Result<Box<dyn Registration>>;

    /// Creates a reliable connected queue pair that already accepts receives.
    fn create_queue_pair(
        self: Arc<Self>,
        send_queue: Arc<dyn CompletionQueue>,
        receive_queue: Arc<dyn CompletionQueue>,
        sizes: Sizes,
    ) -> Result<Arc<dyn QueuePair>>;
}

/// Once this is dropped, the device starts no access to the range.
pub trait Registration: Send + Sync {
    fn local_key(&self) -> u32;
    fn remote_key(&self) -> u32;
}

/// Its descriptor is readable while an event may be waiting.
pub trait Channel: Object + AsFd {
    /// Creates a queue whose events on this channel carry `token`.
    fn create_queue(self: Arc<Self>, capacity: u32, token: u64)
    -> Result<Arc<dyn CompletionQueue>>;

    /// Takes and acknowledges one event, without blocking.
    fn next_event(&self) -> Result<Option<u64>>;
}

pub trait CompletionQueue: Object {
    fn capacity(&self) -> u32;

    /// # Safety
    /// `out` must have room for `limit` completions, and `limit` must fit an `i32`.
    unsafe fn poll(&self, out: *mut WorkCompletion, limit: usize, guard: &Guard) -> Result<usize>;

    /// A function that does the same as [`Self::poll`] and is always brief, if there is one.
    fn direct_poll(&self) -> Option<DirectPoll> {
        None
    }

    fn arm(&self, solicited_only: bool, guard: &Guard) -> Result<()>;
}

pub trait QueuePair: Object {
    fn number(&self) -> u32;
    fn sizes(&self) -> Sizes;
    fn state(&self) -> Result<u32>;

    /// Returns how many requests went in; fewer than all means that the queue is full.
    fn post_send(&self, chain: Chain<'_, SendWorkRequest>, guard: &Guard) -> Result<usize>;
    fn post_receive(&self, chain: Chain<'_, ReceiveWorkRequest>, guard: &Guard) -> Result<usize>;

    /// A function that is always brief, and does the same as [`Self::post_send`] once that has
    /// succeeded; if there is one.
    fn direct_send(&self) -> Option<DirectPost<SendWorkRequest>> {
        None
    }

    /// As [`Self::direct_send`], for [`Self::post_receive`].
    fn direct_receive(&self) -> Option<DirectPost<ReceiveWorkRequest>> {
        None
    }

    /// Releases the device's resources. Dropping the queue pair is not enough, since its connection
    /// may be using it at that moment.
    ///
    /// # Safety
    /// No post may be running or follow.
    unsafe fn destroy(&self);
}

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub send_depth: u32,
    pub receive_depth: u32,
    pub send_segments: u32,
    pub receive_segments: u32,
    /// `None` asks for a useful size that the device can give.
    pub inline_size: Option<u32>,
}

/// Requests that lie side by side and are linked in that order. A racing Java thread may change
/// any field but the links and counts, so readers take each field once, through raw pointers.
#[derive(Clone, Copy)]
pub struct Chain<'a, R> {
    first: *mut R,
    length: usize,
    requests: PhantomData<&'a R>,
}

impl<R> Chain<'_, R> {
    /// # Safety
    /// `first` must start `length` (at least one) linked requests, the last with a null link. They
    /// and their segments must outlive the chain, with no more segments than the queue pair allows.
    /// A request with the inline flag must not change, and must name memory that stays mapped.
    #[inline(always)]
    pub unsafe fn new(first: *mut R, length: usize) -> Self {
        Self { first, length, requests: PhantomData }
    }

    /// The requests after the first `count`, if there are any.
    #[inline(always)]
    fn after(self, count: usize) -> Option<Self> {
        (count < self.length).then(|| Self {
            first: self.first.wrapping_add(count),
            length: self.length - count,
            ..self
        })
    }

    #[inline(always)]
    fn requests(&self) -> impl Iterator<Item = *const R> + use<R> {
        let first = self.first;
        (0..self.length).map(move |index| first.wrapping_add(index).cast_const())
    }
}

impl Segment {
    /// Copies a segment that Java may be changing, reading each field once.
    ///
    /// # Safety
    /// `shared` must be alive.
    #[inline(always)]
    pub unsafe fn read_shared(shared: *const Self) -> Self {
        // SAFETY: `shared` is alive, and any bits are valid in any field.
        unsafe {
            Self {
                address: (&raw const (*shared).address).read_volatile(),
                length: (&raw const (*shared).length).read_volatile(),
                local_key: (&raw const (*shared).local_key).read_volatile(),
            }
        }
    }
}

#[cold]
fn not_connected() -> Error {
    fail!(
        STATE,
        "Cannot post a send: the queue pair is not connected. Pass it to Connection.connect or \
         Connection.accept first; only receives may be posted before that."
    )
}
