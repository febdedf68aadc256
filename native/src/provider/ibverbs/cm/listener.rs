//! Listening through rdma_cm.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::event_channel::{Event, EventHandler};
use super::id::CmId;
use super::raw_id::RawId;
use crate::error::{Error, Result};
use crate::provider::connection::{IdOptions, ListenId, RequestHandler, address_in_use};

struct Listener {
    port: u16,
    _id: Mutex<RawId>,
    _forwarder: Arc<RequestForwarder>,
}

struct RequestForwarder(Weak<dyn RequestHandler>, IdOptions);

/// `address` must be a device's. A wildcard covers every device and both address families.
pub fn listen(
    address: SocketAddr,
    options: IdOptions,
    handler: Weak<dyn RequestHandler>,
) -> Result<Box<dyn ListenId>> {
    let to_error = |cause: std::io::Error| match cause.raw_os_error() {
        // EADDRNOTAVAIL is what a clash between a wildcard and a single address gives.
        Some(libc::EADDRINUSE | libc::EADDRNOTAVAIL) => address_in_use(address, "the RDMA devices"),
        _ => Error::os(format_args!("listen on {address}"), cause),
    };
    let id = RawId::new(options.purpose)?;
    options
        .type_of_service
        .map(|value| id.set_type_of_service(value))
        .transpose()
        .map_err(to_error)?;
    if address.ip().is_unspecified() {
        id.enable_dual_stack().map_err(to_error)?;
        let everywhere = |any: IpAddr| id.bind((any, address.port()).into());
        everywhere(Ipv6Addr::UNSPECIFIED.into()).or_else(|cause| match cause.raw_os_error() {
            Some(libc::EAFNOSUPPORT) => everywhere(Ipv4Addr::UNSPECIFIED.into()),
            _ => Err(cause),
        })
    } else {
        id.bind(address)
    }
    .map_err(to_error)?;
    let forwarder = Arc::new(RequestForwarder(handler, options));
    id.set_handler(Arc::<RequestForwarder>::downgrade(&forwarder));
    id.listen().map_err(to_error)?;
    let port = id.local_address().port();
    Ok(Box::new(Listener { port, _id: Mutex::new(id), _forwarder: forwarder }))
}

impl EventHandler for RequestForwarder {
    fn handle(&self, event: Event) {
        // An id that is dropped here rejects its request.
        let (Some(id), Some(handler)) = (event.request, self.0.upgrade()) else { return };
        let remote = id.remote_address();
        if let Ok(Some(request)) = CmId::new(id, remote, self.1, Some(event.read_depths)) {
            handler.on_request(request, event.private_data);
        }
    }
}

impl ListenId for Listener {
    fn port(&self) -> u16 {
        self.port
    }
}
