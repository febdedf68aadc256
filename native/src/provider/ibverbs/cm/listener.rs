//! Listening through rdma_cm.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::event_channel::{Event, Recipient};
use super::id::CmId;
use super::raw_id::RawId;
use crate::error::{Error, Result};
use crate::provider::connection::{IdOptions, ListenId, RequestHandler, address_in_use};

struct Listener {
    port: u16,
    _id: Mutex<RawId>,
    _requests: Arc<Requests>,
}

struct Requests(Weak<dyn RequestHandler>, IdOptions);

/// `address` must be a device's. A wildcard covers every device and both address families.
pub fn listen(
    address: SocketAddr,
    options: IdOptions,
    reception: Weak<dyn RequestHandler>,
) -> Result<Box<dyn ListenId>> {
    let refusal = |cause: std::io::Error| match cause.raw_os_error() {
        // The second is for a clash between a wildcard and a single address.
        Some(libc::EADDRINUSE | libc::EADDRNOTAVAIL) => address_in_use(address, "the RDMA devices"),
        _ => Error::os(format_args!("listen on {address}"), cause),
    };
    let id = RawId::new(options.purpose)?;
    options
        .type_of_service
        .map(|value| id.set_type_of_service(value))
        .transpose()
        .map_err(refusal)?;
    if address.ip().is_unspecified() {
        id.take_both_families().map_err(refusal)?;
        let everywhere = |any: IpAddr| id.bind((any, address.port()).into());
        everywhere(Ipv6Addr::UNSPECIFIED.into()).or_else(|cause| match cause.raw_os_error() {
            Some(libc::EAFNOSUPPORT) => everywhere(Ipv4Addr::UNSPECIFIED.into()),
            _ => Err(cause),
        })
    } else {
        id.bind(address)
    }
    .map_err(refusal)?;
    let requests = Arc::new(Requests(reception, options));
    id.report_to(Arc::<Requests>::downgrade(&requests));
    id.listen().map_err(refusal)?;
    let port = id.local_address().port();
    Ok(Box::new(Listener { port, _id: Mutex::new(id), _requests: requests }))
}

impl Recipient for Requests {
    fn receive(&self, event: Event) {
        // An id that is dropped here rejects its request.
        let (Some(id), Some(reception)) = (event.request, self.0.upgrade()) else { return };
        let remote = id.remote_address();
        if let Ok(Some(path)) = CmId::over(id, remote, self.1, Some(event.reads)) {
            reception.request(path, event.private_data);
        }
    }
}

impl ListenId for Listener {
    fn port(&self) -> u16 {
        self.port
    }
}
