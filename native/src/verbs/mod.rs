//! The verbs objects: ownership, and every check that does not depend on the device.

mod address_handle;
mod addressing;
mod calls;
mod channel;
mod completion_queue;
mod descriptor;
mod device;
mod domain;
mod headers;
mod queue_pair;
pub mod raw;
mod refusals;
mod region;
mod request;
mod send_checks;
mod shared_queue;
mod states;
mod target;
mod transitions;
mod window;
mod work_list;

use std::any::Any;
use std::sync::Arc;

pub use self::address_handle::AddressHandle;
pub use self::calls::{PollCall, PostCall, ReceiveCall, SendCall, bind_once, post_once};
pub use self::channel::Channel;
pub use self::completion_queue::CompletionQueue;
pub use self::device::Device;
pub use self::domain::Domain;
pub use self::queue_pair::QueuePair;
pub use self::region::Region;
pub use self::request::Request;
pub use self::shared_queue::SharedReceiveQueue;
pub use self::window::Window;
use crate::error::{Result, fail};
use crate::handle::{self, Handle, Resource, named};

/// Keeps memory alive for as long as Java can reach it, whatever has been closed.
struct Memory(#[allow(dead_code, reason = "it is held to be dropped")] Arc<dyn Any + Send + Sync>);

named!(Memory, Memory, "memory");
impl Resource for Memory {}

/// Makes a handle that keeps memory alive.
pub fn keep(memory: Arc<dyn Any + Send + Sync>) -> Result<Handle> {
    handle::insert(Arc::new(Memory(memory)))
}

/// Makes a handle for an object and one for its memory; both or neither.
fn insert_with_memory<T: handle::Named>(
    object: Arc<T>,
    memory: Arc<dyn Any + Send + Sync>,
) -> Result<(Handle, Handle)> {
    let object = handle::insert(object)?;
    let memory = keep(memory).inspect_err(|_| handle::close(object))?;
    Ok((object, memory))
}

/// Checks a size that a user asked for against a device's limit.
fn within(asked: i64, most: u64, attempt: &str, what: &str, device: &str) -> Result<u64> {
    u64::try_from(asked).ok().filter(|asked| (1..=most).contains(asked)).ok_or_else(|| {
        fail!(
            ARGUMENT,
            "Cannot {attempt} with {what} of {asked}: {device} allows 1 to {most}. Ask for a \
             number in that range."
        )
    })
}
