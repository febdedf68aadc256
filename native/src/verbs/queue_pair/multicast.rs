//! The multicast groups to which a queue pair is attached.

use std::net::Ipv6Addr;

use crate::abi::codes::capability;
use crate::error::{Result, fail};
use crate::provider::{self, gid};
use crate::verbs::post_target::PostTarget;

/// Each group's GID and LID.
#[derive(Default)]
pub struct MulticastGroups(Vec<(Ipv6Addr, u16)>);

impl MulticastGroups {
    /// Attaching to a group twice, or detaching from it twice, does nothing.
    pub fn set_attached(
        &mut self,
        backend: &dyn provider::QueuePair,
        group: Ipv6Addr,
        lid: u16,
        attached: bool,
    ) -> Result<()> {
        match (self.0.iter().position(|(other, _)| *other == group), attached) {
            (None, true) => {
                backend.set_attached(group, lid, true).map(|()| self.0.push((group, lid)))
            }
            (Some(index), false) => backend.set_attached(group, self.0.remove(index).1, false),
            _ => Ok(()),
        }
    }

    /// A device does not destroy a queue pair that is still attached to a group.
    pub fn detach_all(&mut self, backend: &dyn provider::QueuePair) {
        for (group, lid) in self.0.drain(..) {
            // If this fails, so does destroying the queue pair, which reports it.
            let _ = backend.set_attached(group, lid, false);
        }
    }
}

/// Fails unless the queue pair can use multicast, and `group` is a multicast GID.
pub fn check(target: &PostTarget, group: Ipv6Addr) -> Result<()> {
    const ATTEMPT: &str = "attach to a multicast group";
    target.device.require(capability::MULTICAST, ATTEMPT)?;
    if !target.is_datagram() {
        return Err(fail!(
            ARGUMENT,
            "Cannot {ATTEMPT}: only datagram queue pairs can. Create one with that transport."
        ));
    }
    if !gid::is_group(group) {
        return Err(fail!(
            ARGUMENT,
            "Cannot {ATTEMPT}: {} is not a group's GID. Use one that starts with ff, or an IPv4 \
                 address from 224.0.0.0 to 239.255.255.255.",
            group.to_canonical()
        ));
    }
    Ok(())
}
