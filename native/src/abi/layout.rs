//! The descriptors of the data path, laid out exactly as their libibverbs counterparts.

/// One piece of registered memory; the layout of `struct ibv_sge`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub address: u64,
    pub length: u32,
    pub local_key: u32,
}

/// A send, write or read; the layout of `struct ibv_send_wr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SendWorkRequest {
    pub id: u64,
    pub next: *mut SendWorkRequest,
    pub segments: *mut Segment,
    pub segment_count: u32,
    pub opcode: u32,
    /// Never holds the inline flag in a descriptor that Java can write.
    pub flags: u32,
    /// Big-endian.
    pub immediate: u32,
    pub remote_address: u64,
    pub remote_key: u32,
    pub reserved: [u32; 19],
}

/// A receive; the layout of `struct ibv_recv_wr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReceiveWorkRequest {
    pub id: u64,
    pub next: *mut ReceiveWorkRequest,
    pub segments: *mut Segment,
    pub segment_count: u32,
}

/// The outcome of one request; the layout of `struct ibv_wc`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkCompletion {
    pub id: u64,
    pub status: u32,
    pub opcode: u32,
    pub vendor_error: u32,
    pub length: u32,
    /// Big-endian.
    pub immediate: u32,
    pub queue_pair: u32,
    pub source_queue_pair: u32,
    pub flags: u32,
    pub reserved: [u32; 2],
}
