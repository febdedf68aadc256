//! Numbers that cross the boundary. Those that verbs defines keep their libibverbs values.

/// Declares modules of constants, and lists them all for Java as `MODULE_NAME`.
macro_rules! codes {
    ($($(#[$doc:meta])* $module:ident: $type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(#[$doc])* pub mod $module { $(pub const $name: $type = $value;)* })*

        pub const ALL: &[(&str, &str, i64)] =
            &[$($((stringify!($module), stringify!($name), $module::$name as i64)),*),*];
    };
}

codes! {
    /// `enum ibv_wr_opcode`.
    opcode: u32 {
        WRITE = 0, WRITE_WITH_IMMEDIATE = 1, SEND = 2, SEND_WITH_IMMEDIATE = 3, READ = 4,
    }
    /// `enum ibv_send_flags`.
    send_flag: u32 { FENCE = 1, SIGNALED = 2, SOLICITED = 4, INLINE = 8 }
    /// `enum ibv_access_flags`.
    access: u32 { LOCAL_WRITE = 1, REMOTE_WRITE = 2, REMOTE_READ = 4 }
    /// `enum ibv_wc_opcode`.
    completed: u32 { SEND = 0, WRITE = 1, READ = 2, RECEIVE = 128, RECEIVE_WRITE = 129 }
    /// `enum ibv_wc_flags`.
    completion_flag: u32 { IMMEDIATE = 2 }
    /// `enum ibv_wc_status`.
    status: u32 {
        SUCCESS = 0, LOCAL_LENGTH = 1, LOCAL_OPERATION = 2, LOCAL_PROTECTION = 4, FLUSHED = 5,
        WINDOW_BIND = 6, BAD_RESPONSE = 7, LOCAL_ACCESS = 8, REMOTE_INVALID_REQUEST = 9,
        REMOTE_ACCESS = 10, REMOTE_OPERATION = 11, RETRY_EXCEEDED = 12, RNR_RETRY_EXCEEDED = 13,
        REMOTE_ABORT = 16, FATAL = 19, RESPONSE_TIMEOUT = 20, GENERAL = 21,
    }
    /// `enum ibv_qp_state`.
    queue_pair_state: u32 {
        RESET = 0, INITIALIZED = 1, READY_TO_RECEIVE = 2, READY_TO_SEND = 3, DRAINING = 4,
        SEND_ERROR = 5, ERROR = 6,
    }
    /// `enum ibv_port_state`.
    port_state: u32 { DOWN = 1, INITIALIZING = 2, ARMED = 3, ACTIVE = 4, ACTIVE_DEFERRED = 5 }
    /// `IBV_LINK_LAYER_*`, and one of our own.
    link_layer: u32 { INFINIBAND = 1, ETHERNET = 2, SHARED_MEMORY = 256 }
    provider: u32 { IBVERBS = 0, EMBEDDED = 1 }
    connection_state: u32 {
        RESOLVING = 0, RESOLVED = 1, REQUESTED = 2, CONNECTING = 3, ESTABLISHED = 4,
        DISCONNECTED = 5, FAILED = 6,
    }
    /// Which exception an error becomes.
    failure: u32 {
        ARGUMENT = 1, RANGE = 2, STATE = 3, UNAVAILABLE = 4, NO_ROUTE = 5, ADDRESS_IN_USE = 6,
        NOBODY_LISTENING = 7, REJECTED = 8, TIMEOUT = 9, LIMIT = 10, DEVICE = 11, INTERNAL = 12,
    }
    /// What a data-path call returns in place of a count.
    result: i32 { FAILED = -1, RETRY = -2 }
    limit: u32 {
        SEGMENTS = 32, CONNECT_DATA = 56, ACCEPT_DATA = 196, REJECT_DATA = 148, RETRIES = 7,
    }
}
