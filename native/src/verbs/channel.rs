//! Completion channels.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::Device;
use crate::error::Result;
use crate::handle::{Resource, handle_kind};
use crate::provider;
use crate::wait::{Readable, Signal};

pub struct Channel {
    pub(super) device: Arc<dyn provider::Device>,
    pub(super) backend: Arc<dyn provider::Channel>,
    pub(super) signal: Signal,
    /// Readable while the channel may have an event.
    pub readable: Readable,
}

handle_kind!(Channel, Channel, "completion channel");

impl Resource for Channel {
    fn signal(&self) -> Option<&Signal> {
        Some(&self.signal)
    }
}

struct ChannelFd(Arc<dyn provider::Channel>);

impl AsFd for ChannelFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub fn new(device: &Device) -> Result<Self> {
        let backend = device.0.clone().create_channel()?;
        let readable: Readable = Arc::new(ChannelFd(backend.clone()));
        Ok(Self {
            device: device.0.clone(),
            backend,
            signal: Signal::with_readable(readable.clone()),
            readable,
        })
    }

    /// The token of a queue that has raised an event.
    pub fn next_event(&self) -> Result<Option<u64>> {
        self.backend.next_event()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.backend.as_fd()
    }
}
