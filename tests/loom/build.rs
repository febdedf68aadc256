//! Copies the real sources, with their atomics, locks and thread pointer turned to `src/shim.rs`.

use std::path::Path;

const ATOMICS: (&str, &str) = ("std::sync::atomic", "crate::shim");
const LOCKS: (&str, &str) = ("parking_lot", "crate::shim");

/// Copies a file from `first` up to its tests. A change that no longer applies fails the build.
fn copy(path: &str, first: &str, changes: &[(&str, &str)]) {
    let source = Path::new("../../native/src").join(path);
    println!("cargo::rerun-if-changed={}", source.display());
    let whole = std::fs::read_to_string(&source).unwrap();
    let mut text =
        whole[whole.find(first).unwrap()..whole.find("#[cfg(test)]").unwrap()].to_owned();
    for (old, new) in changes {
        assert!(text.contains(old), "{path} no longer has {old}");
        text = text.replace(old, new);
    }
    let folder = std::env::var("OUT_DIR").unwrap();
    std::fs::write(Path::new(&folder).join(source.file_name().unwrap()), text).unwrap();
}

fn main() {
    let locals = ("thread_local!", "loom::thread_local!");
    let pointer = ("std::arch::asm!", "crate::shim::thread_pointer!");
    copy("sync/gate.rs", "use std", &[ATOMICS, LOCKS, locals, pointer]);

    // Ownership must come within a few turns, and must not depend on the clock.
    let turns = ("TURNS_TO_OWN: u32 = 256", "TURNS_TO_OWN: u32 = 1");
    let clock = ("Duration::from_millis(1)", "Duration::ZERO");
    copy("sync/biased_lock.rs", "use std", &[ATOMICS, LOCKS, turns, clock]);

    copy("provider/embedded/shelf.rs", "use std", &[ATOMICS]);
    let event = ("rustix::io::write(channel, &1u64.to_ne_bytes())", "channel");
    copy("provider/embedded/board.rs", "const DISARMED", &[event]);
}
