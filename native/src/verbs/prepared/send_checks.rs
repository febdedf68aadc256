//! What a request needs beyond its segments: an opcode that its transport has, and live objects in
//! the place of the handles that Java stored.

use crate::abi::codes::{access, capability, opcode, transport};
use crate::abi::layout::{SendWorkRequest, WindowBinding};
use crate::error::{Error, Result, fail};
use crate::handle;
use crate::provider::is_atomic;
use crate::sync::gate::Guard;
use crate::verbs::post_target::PostTarget;
use crate::verbs::{AddressHandle, Region, Window};

const ATTEMPT: &str = "post a send";

/// What is being done with a list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// A datagram may still lack its destination.
    Prepare,
    Post,
    /// `QueuePair.bind`, which is the only way to bind a type 1 window.
    Bind,
}

/// Checks a private copy that moves `bytes`, and makes it fit for the device. Returns whether the
/// original would be fit as it is.
#[inline(always)]
pub fn complete(
    request: &mut SendWorkRequest,
    index: usize,
    bytes: u64,
    purpose: Use,
    target: &PostTarget,
    guard: &Guard,
) -> Result<bool> {
    if target.is_datagram() {
        return address(request, index, bytes, purpose, target, guard).map(|()| false);
    }
    if request.opcode < opcode::READ {
        Ok(true)
    } else {
        complete_rare(request, index, bytes, purpose, target, guard)
    }
}

#[cold]
fn refusal(index: usize, why: std::fmt::Arguments<'_>) -> Error {
    fail!(ARGUMENT, "Cannot {ATTEMPT}: request {index} {why}.")
}

macro_rules! refuse {
    ($index:expr, $($why:tt)+) => { return Err(refusal($index, format_args!($($why)+))) };
}

#[inline(never)]
fn address(
    request: &mut SendWorkRequest,
    index: usize,
    bytes: u64,
    purpose: Use,
    target: &PostTarget,
    guard: &Guard,
) -> Result<()> {
    if !matches!(request.opcode, opcode::SEND | opcode::SEND_WITH_IMMEDIATE) {
        refuse!(
            index,
            "is not a plain send, and a datagram queue pair does nothing else. Use a connected one"
        );
    }
    match (request.remote_address, purpose) {
        (0, Use::Prepare) => return Ok(()),
        (0, _) => refuse!(
            index,
            "is a datagram with no destination. Give it an address handle, with to()"
        ),
        _ => {}
    }
    let way: &AddressHandle = handle::borrow(request.remote_address, ATTEMPT, guard)?;
    if way.domain != target.domain {
        refuse!(
            index,
            "uses an address handle of another protection domain. Create it from this queue pair"
        );
    }
    if bytes > way.mtu {
        refuse!(
            index,
            "is a datagram of {bytes} bytes, and the port's MTU is {}. Split it, or use a connected queue pair",
            way.mtu
        );
    }
    request.remote_address = way.object;
    Ok(())
}

#[inline(never)]
fn complete_rare(
    request: &mut SendWorkRequest,
    index: usize,
    bytes: u64,
    purpose: Use,
    target: &PostTarget,
    guard: &Guard,
) -> Result<bool> {
    let code = request.opcode;
    if (code == opcode::READ || is_atomic(code)) && target.transport != transport::RELIABLE {
        refuse!(index, "is a read or an atomic, and only reliable connections have those. Use one");
    }
    match code {
        opcode::READ => {}
        opcode::COMPARE_AND_SWAP | opcode::FETCH_AND_ADD => {
            target.device.require(capability::ATOMICS, ATTEMPT)?;
            if bytes != 8 || request.segment_count != 1 {
                refuse!(
                    index,
                    "is an atomic with {bytes} local bytes. Give it one segment of 8, for the old value"
                );
            }
            if request.remote_address % 8 != 0 {
                refuse!(
                    index,
                    "is an atomic on address {:#x}. Use a multiple of 8",
                    request.remote_address
                );
            }
        }
        opcode::BIND_WINDOW | opcode::INVALIDATE if bytes > 0 => {
            refuse!(
                index,
                "binds or invalidates a window, which moves no bytes. Leave out its segments"
            )
        }
        opcode::BIND_WINDOW => {
            return bind(&mut request.binding, index, purpose, target, guard).map(|()| false);
        }
        _ => target.device.require(capability::WINDOWS_TYPE_2, ATTEMPT)?,
    }
    Ok(true)
}

fn bind(
    binding: &mut WindowBinding,
    index: usize,
    purpose: Use,
    target: &PostTarget,
    guard: &Guard,
) -> Result<()> {
    let window: &Window = handle::borrow(binding.window, ATTEMPT, guard)?;
    let region: &Region = handle::borrow(binding.region, ATTEMPT, guard)?;
    if window.is_type_2 == (purpose == Use::Bind) {
        refuse!(
            index,
            "binds a window in the other type's way. Use QueuePair.bind for type 1, and SendRequest.bind for type 2"
        );
    }
    if [window.domain, region.domain] != [target.domain; 2] {
        refuse!(
            index,
            "binds across protection domains. Create the window and the region in the queue pair's"
        );
    }
    if region.rights & access::BIND_WINDOWS == 0 {
        refuse!(
            index,
            "binds to a region without BIND_WINDOWS. Create the region with that access"
        );
    }
    if binding.access & !access::ANY_REMOTE != 0 {
        refuse!(
            index,
            "gives a window a local right. Pass only REMOTE_READ, REMOTE_WRITE and REMOTE_ATOMIC"
        );
    }
    if binding.access & !access::REMOTE_READ != 0 && region.rights & access::LOCAL_WRITE == 0 {
        refuse!(
            index,
            "lets peers write to a region without LOCAL_WRITE. Create the region with that access"
        );
    }
    if !region.holds(binding.address, binding.length) || (window.is_type_2 && binding.length == 0) {
        refuse!(
            index,
            "binds {} bytes, outside its region or none. Name a range inside the region",
            binding.length
        );
    }
    if window.is_type_2 && (binding.key ^ window.first_key) >> 8 != 0 {
        refuse!(
            index,
            "binds with a key that is not the window's. Take one from MemoryWindow.nextKey"
        );
    }
    if purpose != Use::Prepare && binding.length > 0 {
        window.note_bind(region.token);
    }
    (binding.window, binding.region) = (window.object, region.object);
    Ok(())
}
