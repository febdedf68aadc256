//! Global identifiers, which have the form of IPv6 addresses.

use std::net::{IpAddr, Ipv6Addr};

use crate::abi::records::{GidInfo, QueuePairAddress, Route};

pub fn halves(gid: Ipv6Addr) -> (u64, u64) {
    ((gid.to_bits() >> 64) as u64, gid.to_bits() as u64)
}

pub fn joined(high: u64, low: u64) -> Ipv6Addr {
    Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low))
}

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

impl GidInfo {
    pub fn gid(&self) -> Ipv6Addr {
        joined(self.high, self.low)
    }
}

impl QueuePairAddress {
    pub fn gid(&self) -> Ipv6Addr {
        joined(self.gid_high, self.gid_low)
    }
}

impl Route {
    pub fn gid(&self) -> Ipv6Addr {
        joined(self.gid_high, self.gid_low)
    }

    /// This route, through a routing header to `gid`.
    pub fn to(self, gid: Ipv6Addr) -> Self {
        const HOPS: u64 = 64;
        let (gid_high, gid_low) = halves(gid);
        Self { global: 1, gid_high, gid_low, hop_limit: HOPS, ..self }
    }
}
