//! Our requests and completions go to the driver without conversion. These checks stop the build if
//! one of them is laid out differently from its libibverbs struct.

use std::mem::offset_of;

use rdma_sys::{ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_wc};

use crate::abi::layout::{ReceiveWorkRequest, Segment, SendWorkRequest, WorkCompletion};

macro_rules! same_layout {
    ($($ours:ty = $theirs:ty { $($($field:ident).+ = $($other:ident).+),* })*) => {
        $(const _: () = {
            assert!(size_of::<$ours>() == size_of::<$theirs>());
            $(assert!(offset_of!($ours, $($field).+) == offset_of!($theirs, $($other).+));)*
        };)*
    };
}

same_layout! {
    Segment = ibv_sge { address = addr, length = length, local_key = lkey }
    SendWorkRequest = ibv_send_wr {
        id = wr_id, next = next, segments = sg_list, segment_count = num_sge, opcode = opcode,
        flags = send_flags, immediate = imm_data_invalidated_rkey_union,
        remote_address = wr.rdma.remote_addr, remote_key = wr.rdma.rkey,
        remote_address = wr.ud.ah, remote_key = wr.ud.remote_qpn, queue_key = wr.ud.remote_qkey,
        remote_key = wr.atomic.compare_add, swap = wr.atomic.swap, atomic_key = wr.atomic.rkey,
        binding.window = bind_mw_tso_union.bind_mw.mw, binding.key = bind_mw_tso_union.bind_mw.rkey,
        binding.region = bind_mw_tso_union.bind_mw.bind_info.mr,
        binding.address = bind_mw_tso_union.bind_mw.bind_info.addr,
        binding.length = bind_mw_tso_union.bind_mw.bind_info.length,
        binding.access = bind_mw_tso_union.bind_mw.bind_info.mw_access_flags
    }
    ReceiveWorkRequest = ibv_recv_wr {
        id = wr_id, next = next, segments = sg_list, segment_count = num_sge
    }
    WorkCompletion = ibv_wc {
        id = wr_id, status = status, opcode = opcode, vendor_error = vendor_err, length = byte_len,
        immediate = imm_data_invalidated_rkey_union, queue_pair = qp_num,
        source_queue_pair = src_qp, flags = wc_flags,
        partition_key_index = pkey_index, source_lid = slid, service_level = sl
    }
}
