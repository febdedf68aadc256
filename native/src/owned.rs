//! A handle that native code holds itself, and does not give to Java.

use std::ops::Deref;
use std::sync::Arc;

use crate::error::Result;
use crate::handle::{self, Handle, Named};

/// Closes its handle when dropped. Closing waits for the gate, so it must not be dropped inside it.
pub struct Owned<T: Named> {
    handle: Handle,
    object: Arc<T>,
}

impl<T: Named> Owned<T> {
    /// Takes over a handle that nobody else has.
    pub fn adopt(handle: Handle) -> Result<Self> {
        Ok(Self { handle, object: handle::get(handle, "use a new object")? })
    }
}

impl<T: Named> Deref for Owned<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.object
    }
}

impl<T: Named> Drop for Owned<T> {
    fn drop(&mut self) {
        handle::close(self.handle);
    }
}
