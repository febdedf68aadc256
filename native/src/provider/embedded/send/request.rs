//! The device's own copy of a request, and the ways in which one try at it can end.

use std::net::Ipv6Addr;

use crate::abi::codes::{access, opcode, status};
use crate::abi::layout::{Segment, WindowBinding};
use crate::provider::embedded::MAX_MESSAGE_SIZE;
use crate::provider::embedded::memory::atomic::AtomicOperation;
use crate::provider::embedded::memory::payload::Payload;
use crate::provider::embedded::memory::regions::LocalMemory;
use crate::provider::is_atomic;
use crate::sync::gate::Guard;

/// A request, without its local memory.
#[derive(Clone, Copy)]
pub struct Request {
    pub id: u64,
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    pub remote_key: u32,
    pub remote_address: u64,
    pub extra: Extra,
}

impl Request {
    /// Checks the request's local segments against their keys, and adds their memory to `local`.
    #[inline(always)]
    pub fn resolve<'a>(
        &self,
        memory: &LocalMemory,
        mut segments: impl Iterator<Item = Segment>,
        local: &mut Payload<'a>,
        guard: &'a Guard,
    ) -> Step {
        let rights = if self.opcode == opcode::READ || is_atomic(self.opcode) {
            access::LOCAL_WRITE
        } else {
            0
        };
        if !segments.all(|segment| memory.add_to(local, segment, rights, guard)) {
            return Err(Stop::Fail(status::LOCAL_PROTECTION));
        }
        if local.length() > MAX_MESSAGE_SIZE {
            Err(Stop::Fail(status::LOCAL_LENGTH))
        } else {
            Ok(())
        }
    }
}

/// The fields that only some kinds of request have.
#[derive(Clone, Copy)]
pub enum Extra {
    None,
    Atomic(AtomicOperation),
    Bind(WindowBinding),
    /// The destination queue pair's number is in `remote_key`.
    Datagram {
        gid: Ipv6Addr,
        queue_key: u32,
        traffic_class: u8,
        flow_label: u32,
    },
}

/// Why a request cannot finish now. It is tried again, and resumes where it stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitReason {
    /// The peer has no receive posted, which hardware calls RNR (receiver not ready).
    NoReceive,
    /// The peer's queue pair is gone, out of reach or in its error state.
    NoAck,
    /// The peer must first place our in-slot payloads.
    Placement,
    /// The peer's progress thread owes us a reply, or the queue pair may not send yet. Whatever
    /// ends this wait also retries the request.
    Reply,
}

/// Why one try at a request did not finish it.
#[derive(Clone, Copy)]
pub enum Stop {
    Wait(WaitReason),
    /// The request has failed with this status.
    Fail(u32),
}

impl Stop {
    /// Whether an unreliable transport would simply lose the message.
    pub fn is_loss(self) -> bool {
        matches!(
            self,
            Self::Wait(WaitReason::NoReceive | WaitReason::NoAck)
                | Self::Fail(
                    status::REMOTE_INVALID_REQUEST
                        | status::REMOTE_ACCESS
                        | status::REMOTE_OPERATION
                )
        )
    }
}

/// Fails the request if a copy has found its local memory gone.
#[inline(always)]
pub fn check_local(local: &Payload<'_>) -> Step {
    if local.has_faulted() { Err(Stop::Fail(status::LOCAL_PROTECTION)) } else { Ok(()) }
}

pub type Step<T = ()> = std::result::Result<T, Stop>;
