//! Address handles.

use std::sync::Arc;

use super::{Domain, routing};
use crate::abi::codes::capability;
use crate::abi::records::Route;
use crate::error::Result;
use crate::handle::{self, Handle, Resource, handle_kind};
use crate::provider;

pub struct AddressHandle {
    pub(super) object: u64,
    pub(super) domain: u64,
    pub(super) mtu: u64,
    _backend: Box<dyn provider::AddressHandle>,
}

handle_kind!(AddressHandle, AddressHandle, "address handle");
impl Resource for AddressHandle {}

impl AddressHandle {
    pub fn create(domain: &Domain, route: Route) -> Result<Handle> {
        const ATTEMPT: &str = "create an address handle";
        domain.device.require(capability::DATAGRAMS, ATTEMPT)?;
        let route = routing::checked_route(&domain.device, route, ATTEMPT)?;
        let mtu = domain.device.port(route.port)?.active_mtu;
        let backend = domain.backend.clone().create_address_handle(&route)?;
        handle::insert(Arc::new(Self {
            object: backend.object(),
            domain: domain.serial,
            mtu,
            _backend: backend,
        }))
    }
}
