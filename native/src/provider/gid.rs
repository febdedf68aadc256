//! Global identifiers, which have the form of IPv6 addresses.

use std::net::{IpAddr, Ipv6Addr};

pub use crate::abi::records::{gid_from_halves as from_halves, gid_halves as halves};

/// The GID that RoCE gives an IP address.
pub fn of(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

pub fn is_group(gid: Ipv6Addr) -> bool {
    gid.to_canonical().is_multicast()
}
