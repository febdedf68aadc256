//! Answers to the queries off the data path. Each crosses as a `long[]`, one element a field.

/// Declares records of `u64` fields, and lists each field's index for Java.
macro_rules! records {
    ($($(#[$doc:meta])* $record:ident as $prefix:ident { $($field:ident),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $record { $(pub $field: u64),* }

            impl From<$record> for Vec<i64> {
                fn from(record: $record) -> Self {
                    vec![$(record.$field as i64),*]
                }
            }
        )*

        pub const ALL: &[(&str, &str, i64)] = &[$($((
            stringify!($prefix),
            stringify!($field),
            (std::mem::offset_of!($record, $field) / size_of::<u64>()) as i64,
        )),*),*];
    };
}

records! {
    /// A device's identity and limits.
    DeviceFacts as device {
        identity, provider, guid, ports, max_region_size, max_queue_depth, max_segments,
        max_completion_queue_capacity,
    }
    /// A port as it is now.
    PortFacts as port { state, link_layer, lid, active_mtu, max_mtu, max_message_size }
    /// A new region. `memory` is a handle that keeps its pages mapped.
    RegionFacts as region { handle, memory, address, local_key, remote_key }
    /// A new completion queue.
    QueueFacts as queue { handle, capacity, token }
    /// A new queue pair, with the sizes that the device granted.
    QueuePairFacts as queue_pair {
        handle, number, send_depth, receive_depth, send_segments, receive_segments, inline_size,
    }
    /// A prepared call. `memory` is a handle that keeps the addresses after it valid.
    CallFacts as call { handle, memory, entries, segments, regions, inline_marks, verdict }
    /// A connection event: the state that the object with this token has reached.
    EventFacts as event { token, state }
}
