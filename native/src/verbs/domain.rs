//! Protection domains.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Device;
use crate::error::Result;
use crate::handle::{Resource, named};
use crate::provider;

pub struct Domain {
    pub(super) device: Arc<dyn provider::Device>,
    pub(super) backend: Arc<dyn provider::Domain>,
    /// Tells this domain from every other, open or closed.
    pub(super) serial: u64,
}

named!(Domain, Domain, "protection domain");
impl Resource for Domain {}

impl Domain {
    pub fn new(device: &Device) -> Result<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let backend = device.0.clone().create_domain()?;
        Ok(Self { device: device.0.clone(), backend, serial: SERIALS.fetch_add(1, Relaxed) })
    }
}
