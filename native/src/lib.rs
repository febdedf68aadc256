//! The native half of Verbena. Each layer uses only those listed after it.

// Entry points.
mod exports;
mod jni;

// What they share.
mod data_path;

// Protocols.
mod message;
mod stream;

// Objects, ownership and validation.
mod cm;
mod verbs;

// Devices.
mod provider;

// Foundations.
mod abi;
mod error;
mod handle;
mod memory;
mod owned;
mod reactor;
mod sync;
mod wait;

/// Makes property tests repeatable and quick.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7174),
        failure_persistence: None,
        ..Default::default()
    }
}
