//! Runs the close gate, the biased lock, the SRQ ring and the doorbell under every interleaving.
//!
//! Those four are the library's own source files. Under `cfg(loom)`, its `sync/primitives.rs` gives
//! them the atomics and locks of `shim`. The other modules here stand in for what they import.
//! `membarrier` and the receive ring are models.

#![cfg(test)]
#![allow(dead_code, reason = "the library's files have more than the checks use")]

mod checks;
mod shim;

#[path = "../../../native/src/sync"]
mod sync {
    pub mod biased_lock;
    pub mod gate;
    pub mod primitives;

    pub use crate::shim::wait_until;

    pub mod barrier {
        pub use crate::shim::{has_membarrier as works_in_process, membarrier as in_process};
    }

    #[repr(align(8))]
    pub struct Padded<T>(pub T);
}

#[path = "../../../native/src/provider/embedded/shm"]
mod shm {
    pub mod doorbell;
    pub mod srq_ring;

    pub mod receive_ring {
        #[derive(Clone, Copy)]
        pub struct Shape {
            pub depth: u32,
        }

        impl Shape {
            pub fn slots(self) -> usize {
                self.depth.next_power_of_two() as usize
            }

            pub fn check(self) -> crate::error::Result<Self> {
                Ok(self)
            }
        }
    }

    mod posted_receives {
        use super::receive_ring::Shape;

        pub struct PostedReceives;

        impl PostedReceives {
            pub fn bytes(_: Shape) -> usize {
                0
            }

            pub unsafe fn at(_: *mut u8, _: Shape) -> Self {
                Self
            }
        }
    }
}

mod error {
    pub type Result<T> = std::io::Result<T>;
}

mod memory {
    pub mod prefetch {
        pub fn for_writing<T>(_: &T) {}
    }

    use std::os::fd::{AsFd, OwnedFd};

    use crate::error::Result;

    /// Zeroed memory that is never written: the shim keeps the values.
    pub struct Mapping(Vec<u64>);

    impl Mapping {
        pub fn shareable(_: &str, length: usize) -> Result<(Self, OwnedFd)> {
            let file = std::fs::File::open("/dev/null")?;
            Ok((Self::of_sealed_file(&file, length)?, file.into()))
        }

        pub fn of_sealed_file(_: impl AsFd, length: usize) -> Result<Self> {
            Ok(Self(vec![0; length.div_ceil(8)]))
        }

        pub fn start(&self) -> *mut u8 {
            self.0.as_ptr().cast_mut().cast()
        }
    }
}
