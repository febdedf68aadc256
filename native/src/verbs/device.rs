//! Finding and opening devices.

use std::sync::Arc;

use crate::abi::codes::port_state;
use crate::abi::records::PortFacts;
use crate::error::{Result, fail};
use crate::handle::{Resource, named};
use crate::provider::{self, embedded, ibverbs};

pub struct Device(pub Arc<dyn provider::Device>);

named!(Device, Device, "device");
impl Resource for Device {}

impl Device {
    /// The RDMA devices, then the embedded one.
    pub fn names() -> Vec<String> {
        let hardware = ibverbs::devices().unwrap_or_default();
        let names = hardware.iter().map(|device| device.name());
        names.chain([embedded::NAME]).map(String::from).collect()
    }

    /// Fails, saying why, if the machine has no RDMA device that can be used.
    pub fn check_hardware() -> Result<()> {
        ibverbs::devices().map(drop)
    }

    pub fn open(name: &str) -> Result<Self> {
        if name == embedded::NAME {
            return embedded::device().map(Self);
        }
        let hardware = ibverbs::devices().map_err(|why| {
            fail!(UNAVAILABLE, "Cannot open the device \"{name}\". {}", why.message())
        })?;
        hardware.into_iter().find(|device| device.name() == name).map(Self).ok_or_else(|| {
            let names = Self::names().join(", ");
            fail!(UNAVAILABLE, "Cannot open the device \"{name}\": there is none of that name. Use one of: {names}.")
        })
    }

    /// The first RDMA device with an active port, or else the embedded one.
    pub fn open_default() -> Result<Self> {
        let mut hardware = ibverbs::devices().unwrap_or_default().into_iter().map(Self);
        hardware.find(Self::has_active_port).map_or_else(|| embedded::device().map(Self), Ok)
    }

    fn has_active_port(&self) -> bool {
        let active = |port: PortFacts| port.state == u64::from(port_state::ACTIVE);
        (1..=self.0.facts().ports).any(|number| self.port(number as i64).is_ok_and(active))
    }

    pub fn port(&self, number: i64) -> Result<PortFacts> {
        let number =
            super::within(number, self.0.facts().ports, "query a port", "a number", self.0.name())?;
        self.0.port(number as u8)
    }
}
