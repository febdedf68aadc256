//! Protection domains and memory registration.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rdma_sys::{ibv_mr, ibv_pd};

use super::device::Device;
use super::library::{destroyed, object};
use super::queue_pair::QueuePair;
use crate::error::{Bytes, Result};
use crate::memory::Mapping;
use crate::provider::{self, Sizes, own};

pub struct Domain {
    pub device: Arc<Device>,
    pub raw: *mut ibv_pd,
}

// SAFETY: libibverbs is thread-safe, and only `Drop` destroys the domain.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(device: Arc<Device>) -> Result<Self> {
        // SAFETY: the context is open.
        let raw = object(unsafe { (device.calls.ibv_alloc_pd)(device.context) })
            .map_err(|cause| device.refusal("create a protection domain", "ibv_alloc_pd", cause))?;
        Ok(Self { device, raw })
    }
}

impl provider::Domain for Domain {
    fn allocate(&self, length: usize) -> Result<(Mapping, Option<OwnedFd>)> {
        Ok((Mapping::private(length)?, None))
    }

    unsafe fn register(
        self: Arc<Self>,
        start: *mut u8,
        length: usize,
        access: u32,
        _file: Option<OwnedFd>,
    ) -> Result<Box<dyn provider::Registration>> {
        // SAFETY: the domain is alive, and our caller keeps the range mapped.
        let raw = unsafe {
            (self.device.calls.ibv_reg_mr)(self.raw, start.cast(), length, access as i32)
        };
        let raw = object(raw).map_err(|cause| {
            self.device.refusal(
                format_args!("register {}", Bytes(length as u64)),
                "ibv_reg_mr",
                cause,
            )
        })?;
        Ok(Box::new(Registration { domain: self, raw }))
    }

    fn create_queue_pair(
        self: Arc<Self>,
        send_queue: Arc<dyn provider::CompletionQueue>,
        receive_queue: Arc<dyn provider::CompletionQueue>,
        sizes: Sizes,
    ) -> Result<Arc<dyn provider::QueuePair>> {
        Ok(Arc::new(QueuePair::new(self, own(send_queue)?, own(receive_queue)?, sizes)?))
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: every child holds an `Arc` of the domain, so none is left.
        destroyed("ibv_dealloc_pd", unsafe { (self.device.calls.ibv_dealloc_pd)(self.raw) });
    }
}

struct Registration {
    domain: Arc<Domain>,
    raw: *mut ibv_mr,
}

// SAFETY: the struct behind `raw` never changes, and only `Drop` destroys it.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl provider::Registration for Registration {
    fn local_key(&self) -> u32 {
        // SAFETY: `raw` is alive until `Drop`.
        unsafe { (*self.raw).lkey }
    }

    fn remote_key(&self) -> u32 {
        // SAFETY: `raw` is alive until `Drop`.
        unsafe { (*self.raw).rkey }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: `raw` is alive and is not used again.
        destroyed("ibv_dereg_mr", unsafe { (self.domain.device.calls.ibv_dereg_mr)(self.raw) });
    }
}
