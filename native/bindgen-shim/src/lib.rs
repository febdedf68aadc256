//! rdma-sys 0.3 asks for bindgen 0.59, which panics with libclang 19. This crate takes that
//! version's place and hands over the current one.

pub use current::*;
