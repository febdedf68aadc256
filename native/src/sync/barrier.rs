//! The heavy halves of asymmetric fences. Where the kernel offers them, the light half is only a
//! compiler fence; where it refuses, the light side must use a real one.

use std::sync::atomic::{Ordering::SeqCst, fence};

use once_cell::sync::Lazy;
use rustix::thread::{MembarrierCommand as Command, membarrier};

static IN_PROCESS: Lazy<bool> =
    Lazy::new(|| usable(Command::RegisterPrivateExpedited, Command::PrivateExpedited));
static ACROSS_PROCESSES: Lazy<bool> =
    Lazy::new(|| usable(Command::RegisterGlobalExpedited, Command::GlobalExpedited));

fn usable(register: Command, issue: Command) -> bool {
    std::env::var_os("VERBENA_NO_MEMBARRIER").is_none()
        && membarrier(register).is_ok()
        && membarrier(issue).is_ok()
}

pub fn works_in_process() -> bool {
    *IN_PROCESS
}

pub fn works_across_processes() -> bool {
    *ACROSS_PROCESSES
}

/// Acts as a full fence on every thread of this process.
pub fn in_process() {
    heavy(*IN_PROCESS, Command::PrivateExpedited);
}

/// Acts as a full fence on every thread of every process where [`works_across_processes`].
pub fn across_processes() {
    heavy(*ACROSS_PROCESSES, Command::GlobalExpedited);
}

fn heavy(usable: bool, command: Command) {
    fence(SeqCst);
    if usable {
        // A command that has worked fails only while the kernel is short of memory.
        super::wait_until(|| membarrier(command).is_ok());
    }
}
