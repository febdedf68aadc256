//! The close gate, the biased lock, the shelf and the bell are the real code; see `build.rs`. The
//! inbox's ring and `membarrier` are models.

#![cfg(test)]
#![allow(dead_code, reason = "the real files have more than the checks use")]

mod checks;
mod shim;

macro_rules! real {
    ($file:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $file));
    };
}

mod sync {
    pub use crate::shim::wait_until;

    #[allow(unused_unsafe, reason = "the thread pointer is not read by assembly here")]
    pub mod gate {
        real!("gate.rs");

        pub fn forget_threads() {
            EVER_USED.lock().clear();
        }
    }

    pub mod biased_lock {
        real!("biased_lock.rs");
    }

    pub mod barrier {
        pub use crate::shim::{has_membarrier as works_in_process, membarrier as in_process};
    }

    #[repr(align(8))]
    pub struct Padded<T>(pub T);
}

mod embedded {
    pub mod shelf {
        real!("shelf.rs");
    }

    pub mod board {
        use std::os::fd::AsFd;

        use crate::shim::{AtomicU32, AtomicU64, Ordering::SeqCst};

        real!("board.rs");
    }

    // What the shelf names and the checks do not look at.

    pub mod inbox {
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

    mod offers {
        pub struct Offers;

        impl Offers {
            pub fn bytes(_: super::inbox::Shape) -> usize {
                0
            }

            pub unsafe fn at(_: *mut u8, _: super::inbox::Shape) -> Self {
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
