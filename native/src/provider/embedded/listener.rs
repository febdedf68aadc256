//! Listening on the embedded device.

use std::net::SocketAddr;
use std::sync::Weak;
use std::sync::atomic::Ordering::SeqCst;

use rustix::io::Errno;

use super::doorway::Doorway;
use super::link::Link;
use super::lookup::Lookup;
use super::path::{CmId, padded};
use super::shared;
use super::wire::{Arrival, Note, Space, Wire};
use crate::abi::codes::{limit, purpose};
use crate::error::{Error, Result};
use crate::provider::connection::{self, IdOptions, RequestHandler, address_in_use};

struct ListenId {
    port: u16,
    _doorway: Doorway,
}

pub fn listen(
    address: SocketAddr,
    options: IdOptions,
    reception: Weak<dyn RequestHandler>,
) -> Result<Box<dyn connection::ListenId>> {
    let space =
        if options.purpose == purpose::LOOKUP { Space::Datagrams } else { Space::Connections };
    let (wire, port) = Wire::bind(space, address.port()).map_err(|cause| match cause {
        Errno::ADDRINUSE => address_in_use(address, "the embedded device"),
        _ => Error::os(format_args!("listen on {address}"), cause),
    })?;
    let device = shared()?;
    let answers_for = move |to: SocketAddr| {
        (address.ip().is_unspecified() || address.ip() == to.ip())
            && !device.port_is_down.load(SeqCst)
    };
    let _doorway = Doorway::open(wire, move |wire, arrival| {
        let (path, private_data) = match (arrival, space) {
            (
                Arrival::Note(
                    Note::Request { card, from, to, type_of_service, private_data },
                    files,
                ),
                Space::Connections,
            ) if answers_for(to) => {
                let link = Link::new(wire.clone(), card, files);
                let type_of_service = options.type_of_service.unwrap_or(type_of_service);
                (
                    link.and_then(|link| CmId::incoming(link, to, from, type_of_service)),
                    padded(private_data, limit::CONNECT_DATA),
                )
            }
            (Arrival::Note(Note::Lookup { from, to, private_data }, _), Space::Datagrams)
                if answers_for(to) =>
            {
                (Lookup::incoming(wire.clone(), to, from), padded(private_data, limit::LOOKUP_DATA))
            }
            // A caller of another version finds this garbled, and says so.
            _ => {
                wire.send(Note::WrongAddress, &[]);
                return;
            }
        };
        // If we cannot take the request, the socket closes, which the caller sees as a rejection.
        if let (Ok(path), Some(reception)) = (path, reception.upgrade()) {
            reception.request(path, private_data);
        }
    })?;
    Ok(Box::new(ListenId { port, _doorway }))
}

impl connection::ListenId for ListenId {
    fn port(&self) -> u16 {
        self.port
    }
}
