//! Handles that do nothing but keep memory mapped.
//!
//! Java can still reach an object's memory through a buffer after it has closed the object. So the
//! memory gets a second handle, which a `Cleaner` closes once all such buffers are unreachable.

use std::any::Any;
use std::sync::Arc;

use super::{Handle, HasKind, Resource, close, handle_kind, insert};
use crate::error::Result;

pub(super) struct KeepAlive(
    #[allow(dead_code, reason = "it is held to be dropped")] Arc<dyn Any + Send + Sync>,
);

handle_kind!(KeepAlive, Memory, "memory");
impl Resource for KeepAlive {}

/// Makes a handle that holds `memory` until it is closed.
pub fn keep_alive(memory: Arc<dyn Any + Send + Sync>) -> Result<Handle> {
    insert(Arc::new(KeepAlive(memory)))
}

/// Makes a handle for an object and one for its memory. On failure neither exists.
pub fn insert_with_memory<T: HasKind>(
    object: Arc<T>,
    memory: Arc<dyn Any + Send + Sync>,
) -> Result<(Handle, Handle)> {
    let object = insert(object)?;
    let memory = keep_alive(memory).inspect_err(|_| close(object))?;
    Ok((object, memory))
}
