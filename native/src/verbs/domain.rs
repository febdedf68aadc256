//! Protection domains.

use std::sync::Arc;

use super::Device;
use super::window::Windows;
use crate::error::Result;
use crate::handle::{self, Resource, handle_kind};
use crate::provider;

#[derive(Clone)]
pub struct Domain {
    pub device: Device,
    pub(super) backend: Arc<dyn provider::Domain>,
    /// Identifies this domain among all others, open or closed.
    pub(super) serial: u64,
    pub(super) windows: Arc<Windows>,
}

handle_kind!(Domain, Domain, "protection domain");
impl Resource for Domain {}

impl Domain {
    pub fn new(device: &Device) -> Result<Self> {
        let backend = device.0.clone().create_domain()?;
        Ok(Self {
            device: device.clone(),
            backend,
            serial: handle::next_token(),
            windows: Arc::default(),
        })
    }
}
