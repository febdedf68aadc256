//! A handle that native code holds itself, and does not give to Java.

use std::ops::Deref;
use std::sync::Arc;

use super::{Handle, HasKind};
use crate::error::Result;

/// Closes its handle when dropped. Closing waits for the gate, so it must not be dropped inside it.
pub struct Owned<T: HasKind> {
    handle: Handle,
    object: Arc<T>,
}

impl<T: HasKind> Owned<T> {
    /// Takes over a handle that nobody else has.
    pub fn adopt(handle: Handle) -> Result<Self> {
        Ok(Self { handle, object: super::get(handle, "use a new object")? })
    }
}

impl<T: HasKind> Deref for Owned<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.object
    }
}

impl<T: HasKind> Drop for Owned<T> {
    fn drop(&mut self) {
        super::close(self.handle);
    }
}
