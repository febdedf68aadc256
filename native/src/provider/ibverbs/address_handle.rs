//! Routes as rdma-core has them, and address handles.

use std::io;
use std::sync::Arc;

use rdma_sys::{ibv_ah, ibv_ah_attr};

use super::device::Device;
use super::domain::Domain;
use super::library::{Zeroed, destroyed, object};
use crate::abi::records::Route;
use crate::error::{Error, Result, fail};
use crate::provider::{self, gid};

pub fn to_attributes(route: &Route) -> ibv_ah_attr {
    let mut way = ibv_ah_attr::zeroed();
    (way.port_num, way.dlid, way.sl) =
        (route.port as u8, route.lid as u16, route.service_level as u8);
    if route.global != 0 {
        (way.is_global, way.grh.dgid.raw, way.grh.sgid_index) =
            (1, route.gid().octets(), route.source_gid_index as u8);
        (way.grh.hop_limit, way.grh.traffic_class) =
            (route.hop_limit as u8, route.traffic_class as u8);
        way.grh.flow_label = route.flow_label as u32;
    }
    way
}

pub fn from_attributes(way: &ibv_ah_attr) -> Route {
    // SAFETY: every member of a GID is plain bytes.
    let (gid_high, gid_low) = gid::halves(unsafe { way.grh.dgid.raw }.into());
    Route {
        port: way.port_num.into(),
        lid: way.dlid.into(),
        service_level: way.sl.into(),
        global: way.is_global.into(),
        gid_high,
        gid_low,
        source_gid_index: way.grh.sgid_index.into(),
        hop_limit: way.grh.hop_limit.into(),
        traffic_class: way.grh.traffic_class.into(),
        flow_label: way.grh.flow_label.into(),
    }
}

/// On RoCE, the calls that take a route look for the neighbour that it leads to.
pub fn unreachable(device: &Device, route: &Route, cause: &io::Error) -> Option<Error> {
    let lost = [
        libc::ETIMEDOUT,
        libc::ENETUNREACH,
        libc::EHOSTUNREACH,
        libc::ENODEV,
        libc::ENXIO,
        libc::EADDRNOTAVAIL,
    ];
    (route.global != 0 && lost.contains(&cause.raw_os_error()?)).then(|| {
        fail!(
            NO_ROUTE,
            "Cannot reach {} from GID index {} of {}: {cause}. Check that the peer's host is up and \
             answers ping, and that this GID is on its network (verbena devices lists them).",
            route.gid().to_canonical(),
            route.source_gid_index,
            device.name
        )
    })
}

pub struct AddressHandle {
    domain: Arc<Domain>,
    raw: *mut ibv_ah,
}

// SAFETY: the struct behind `raw` never changes, and only `Drop` destroys it.
unsafe impl Send for AddressHandle {}
// SAFETY: as above.
unsafe impl Sync for AddressHandle {}

impl AddressHandle {
    pub fn new(domain: Arc<Domain>, route: &Route) -> Result<Self> {
        let device = &domain.device;
        // SAFETY: the domain is alive.
        let raw =
            object(unsafe { (device.calls.ibv_create_ah)(domain.raw, &mut to_attributes(route)) })
                .map_err(|cause| {
                    unreachable(device, route, &cause).unwrap_or_else(|| {
                        device.refusal("create an address handle", "ibv_create_ah", cause)
                    })
                })?;
        Ok(Self { domain, raw })
    }
}

impl provider::AddressHandle for AddressHandle {
    fn object(&self) -> u64 {
        self.raw as u64
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: `raw` is alive and is not used again.
        destroyed("ibv_destroy_ah", unsafe { (self.domain.device.calls.ibv_destroy_ah)(self.raw) });
    }
}
