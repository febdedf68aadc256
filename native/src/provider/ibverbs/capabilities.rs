//! What a device can do.

use rdma_sys::{ibv_context, ibv_device_attr, ibv_device_attr_ex, verbs_context};

use super::library::{Calls, Zeroed, check_pointer, warn_if_failed};
use crate::abi::codes::capability::*;

const IWARP: i32 = 1;
const TYPE_1_WINDOWS: u32 = 1 << 17;
const TYPE_2_WINDOWS: u32 = 1 << 23 | 1 << 24;

/// The `verbs_context` that surrounds a context and holds its newer operations, if it has the field
/// at `offset`. The struct grows at its front, so an older driver's lacks the first fields.
///
/// # Safety
/// `context` must stay open.
pub unsafe fn extended_context(
    context: *mut ibv_context,
    offset: usize,
) -> Option<*const verbs_context> {
    let table = context
        .wrapping_byte_sub(std::mem::offset_of!(verbs_context, context))
        .cast::<verbs_context>();
    // SAFETY: this value of `abi_compat` says that the context is the last field of a
    // `verbs_context`, in which `sz` always exists.
    let reaches = unsafe {
        (*context).abi_compat.addr() == usize::MAX
            && (*table).sz >= size_of::<verbs_context>() - offset
    };
    reaches.then_some(table.cast_const())
}

/// # Safety
/// `context` must stay open.
pub unsafe fn of(calls: Calls, context: *mut ibv_context, attributes: &ibv_device_attr) -> u32 {
    // SAFETY: an open context has a device. The field is a C enum, which may hold any number.
    let (transport, table) = unsafe {
        ((&raw const (*(*context).device).transport_type).cast::<i32>().read(), &(*context).ops)
    };
    let (is_iwarp, flags) = (transport == IWARP, attributes.device_cap_flags);
    let has_windows =
        table.alloc_mw.is_some() && table.dealloc_mw.is_some() && attributes.max_mw > 0;
    let found = [
        (UNRELIABLE | DATAGRAMS | MANUAL_CONNECTION, !is_iwarp),
        (MULTICAST, !is_iwarp && attributes.max_mcast_grp > 0),
        (SHARED_QUEUES, attributes.max_srq > 0 && table.post_srq_recv.is_some()),
        (ATOMICS, attributes.atomic_cap != 0),
        (WINDOWS_TYPE_1, has_windows && flags & TYPE_1_WINDOWS != 0 && table.bind_mw.is_some()),
        (WINDOWS_TYPE_2, has_windows && flags & TYPE_2_WINDOWS != 0),
        // SAFETY: the context is open.
        (ON_DEMAND, unsafe { supports_on_demand_paging(context) }),
        // SAFETY: as above.
        (DMA_BUF, unsafe { supports_dma_buf(calls, context) }),
    ];
    found.iter().filter(|(_, has)| *has).fold(0, |all, (bits, _)| all | bits)
}

/// # Safety
/// `context` must stay open.
unsafe fn supports_on_demand_paging(context: *mut ibv_context) -> bool {
    let mut attributes = ibv_device_attr_ex::zeroed();
    // SAFETY: `extended_context` has checked that the table has this field, and `attributes` has the size given.
    let answered = unsafe {
        let query = extended_context(context, std::mem::offset_of!(verbs_context, query_device_ex))
            .and_then(|table| (*table).query_device_ex);
        query.is_some_and(|query| {
            query(context, std::ptr::null(), &mut attributes, size_of_val(&attributes) as _) == 0
        })
    };
    answered && attributes.odp_caps.general_caps & 1 != 0
}

/// No device attribute reports this. So try to register an invalid file descriptor: only a device
/// that supports dma-buf gets as far as answering EBADF.
///
/// # Safety
/// `context` must stay open.
unsafe fn supports_dma_buf(calls: Calls, context: *mut ibv_context) -> bool {
    let Some(register) = calls.ibv_reg_dmabuf_mr else { return false };
    // SAFETY: the context is open.
    let Ok(domain) = check_pointer(unsafe { (calls.ibv_alloc_pd)(context) }) else { return false };
    // SAFETY: the domain is alive, and with no descriptor nothing is registered.
    let failure = check_pointer(unsafe { register(domain, 0, 4096, 0, -1, 0) }).err();
    // SAFETY: the domain has no children.
    warn_if_failed("ibv_dealloc_pd", unsafe { (calls.ibv_dealloc_pd)(domain) });
    failure.is_some_and(|cause| cause.raw_os_error() == Some(libc::EBADF))
}
