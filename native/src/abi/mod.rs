//! Everything that Java and Rust must agree on. `verbena-codegen` compiles these files too, so
//! they use nothing from the rest of the crate.

pub mod codes;
pub mod exported;
pub mod layout;
pub mod records;
