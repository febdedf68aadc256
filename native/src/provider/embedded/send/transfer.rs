//! Moving bytes between local memory and a peer's, by ourselves or through its progress thread.

use std::sync::atomic::{Ordering::SeqCst, fence};

use super::link::Link;
use super::request::{Step, Stop, WaitReason, check_local};
use crate::abi::codes::access;
use crate::abi::layout::Segment;
use crate::provider::embedded::connect::protocol::Service;
use crate::provider::embedded::memory::atomic::AtomicOperation;
use crate::provider::embedded::memory::payload::{Payload, Span};
use crate::provider::embedded::shm::key_table::Grant;
use crate::provider::embedded::shm::receive_ring::{ACTIVE_NO_KEY, CHUNK, MAX_EAGER};
use crate::sync::gate::Guard;

/// What is done to the peer's memory.
#[derive(Clone, Copy)]
pub enum Action {
    /// A send fills a receive.
    Fill,
    Write,
    Read,
    Atomic(AtomicOperation),
}

impl Action {
    #[inline(always)]
    pub fn right(self) -> u32 {
        match self {
            Self::Fill => access::LOCAL_WRITE,
            Self::Write => access::REMOTE_WRITE,
            Self::Read => access::REMOTE_READ,
            Self::Atomic(_) => access::REMOTE_ATOMIC,
        }
    }
}

/// What the peer's progress thread is doing for the current request.
pub enum ServiceState {
    None,
    Pending,
    /// It has yet to answer a request that has ended.
    Abandoned,
    Mapped,
    Copied {
        allowed: bool,
    },
}

impl Link {
    /// Acts on `remote` with the part of `local` that starts `at`. Returns whether the key allowed
    /// it. As on hardware, no bytes need no key.
    #[inline(always)]
    pub fn transfer(
        &mut self,
        remote: Segment,
        action: Action,
        at: usize,
        local: &Payload<'_>,
        guard: &Guard,
    ) -> Step<bool> {
        let end = at + remote.length as usize;
        while self.moved < end {
            let (done, chunk) = (self.moved.saturating_sub(at), CHUNK.min(end - self.moved));
            // Before any check, since the peer may have closed the region as soon as it had the bytes.
            if let ServiceState::Copied { allowed } = self.errand {
                self.errand = ServiceState::None;
                if !allowed {
                    return Ok(false);
                }
                if matches!(action, Action::Read | Action::Atomic(_)) {
                    local.scatter(self.moved, self.ring.bounce().split(chunk).0);
                }
            } else {
                // The owner of a revoked key waits until we have stopped showing it.
                self.visit(remote.local_key.max(ACTIVE_NO_KEY));
                if self.ring.is_down() {
                    return Err(Stop::Wait(WaitReason::NoAck));
                }
                let Some((grant, offset)) = self.grant_or_window(remote, action.right()) else {
                    return Ok(false);
                };
                let mapped = self.peer.region(grant.region, grant.file_serial, guard);
                let target =
                    mapped.and_then(|region| region.part(offset.wrapping_add(done), chunk));
                match (target, &self.errand) {
                    (Some(_), ServiceState::None) if self.must_land.is_some() => {
                        self.await_landing()?;
                        continue;
                    }
                    (Some(target), ServiceState::None) => match (action, target.word()) {
                        (Action::Read, _) => local.scatter(self.moved, target),
                        (Action::Atomic(operation), Some(word)) => {
                            local.scatter(0, Span::over(&mut operation.apply(word).to_ne_bytes()))
                        }
                        (Action::Atomic(_), None) => return Ok(false),
                        _ => local.gather_in_order(self.moved, target),
                    },
                    _ => {
                        let address = remote.address.wrapping_add(done as u64);
                        let piece = Segment { address, length: chunk as u32, ..remote };
                        self.run_errand(piece, action, &grant, target.is_some(), local)?;
                        continue;
                    }
                }
            }
            check_local(local)?;
            self.moved += chunk;
        }
        if !matches!(action, Action::Fill) || local.length() > MAX_EAGER {
            self.keep_sending_directly();
        }
        Ok(true)
    }

    #[inline(always)]
    fn grant_or_window(&self, remote: Segment, right: u32) -> Option<(Grant, usize)> {
        let of_region =
            self.grant(remote, right).filter(|(grant, _)| grant.region == remote.local_key);
        of_region.or_else(|| self.window_grant(remote, right))
    }

    #[inline(never)]
    fn window_grant(&self, remote: Segment, right: u32) -> Option<(Grant, usize)> {
        fence(SeqCst);
        let grant = self.peer.key_table.entry(remote.local_key).grant(remote.local_key)?;
        let holder =
            if grant.domain == self.info.serial { self.info.serial } else { self.info.domain };
        Some((grant, grant.locate(holder, right, remote.address, remote.length as usize)?))
    }

    /// Gets the peer's progress thread to send a region's file or to act on a piece. Success means
    /// that it is worth looking again.
    #[cold]
    fn run_errand(
        &mut self,
        piece: Segment,
        action: Action,
        grant: &Grant,
        mapped: bool,
        local: &Payload<'_>,
    ) -> Step {
        let Segment { address, length, local_key: key } = piece;
        let service = match (&self.errand, action) {
            (ServiceState::Mapped, _) => {
                if !mapped {
                    self.unmappable = grant.file_serial;
                }
                self.errand = ServiceState::None;
                return Ok(());
            }
            (ServiceState::Pending | ServiceState::Abandoned | ServiceState::Copied { .. }, _) => {
                return Err(Stop::Wait(WaitReason::Reply));
            }
            _ if ![0, self.unmappable].contains(&grant.file_serial) => {
                Service::Map { key: grant.region }
            }
            (_, Action::Atomic(operation)) => Service::Atomic { key, address, operation },
            _ => {
                if !matches!(action, Action::Read) {
                    local.gather(self.moved, self.ring.bounce().split(length as usize).0);
                    check_local(local)?;
                }
                Service::Copy { key, right: action.right(), address, length }
            }
        };
        self.socket.send_service(service);
        self.errand = ServiceState::Pending;
        Err(Stop::Wait(WaitReason::Reply))
    }
}
