//! Why a device that the kernel has cannot be opened.

use std::fs;
use std::path::Path;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use super::library;
use crate::error::{Attempt, Error, Result, fail};

const DEVICES: &str = "/sys/class/infiniband";

fn names_in(folder: impl AsRef<Path>) -> impl Iterator<Item = String> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
}

/// Fails if the process is nearly out of file descriptors. A search for devices or addresses would
/// then find nothing without saying why, so call this before acting on such a search.
pub fn check_spare_descriptors(attempt: impl std::fmt::Display) -> Result<()> {
    let spare = [(); 3].map(|()| eventfd(0, EventfdFlags::CLOEXEC));
    spare.into_iter().try_for_each(|file| file.map(drop)).attempting(attempt)
}

pub fn no_devices() -> Error {
    names_in(DEVICES).min().map(|name| diagnose(&name)).unwrap_or_else(|| {
        fail!(
            UNAVAILABLE,
            "This machine has no RDMA device. Use the embedded device, or set up Soft-RoCE (modprobe \
             rdma_rxe; rdma link add rxe0 type rxe netdev INTERFACE)."
        )
    })
}

/// `None` if the device can be opened, or the kernel has none of this name.
pub fn why_unusable(name: &str) -> Option<Error> {
    let is_open =
        || super::devices().is_ok_and(|all| all.iter().any(|device| device.name() == name));
    (names_in(DEVICES).any(|other| other == name) && !is_open()).then(|| diagnose(name))
}

fn diagnose(name: &str) -> Error {
    const NODES: &str = "/sys/class/infiniband_verbs";
    if let Err(missing) = library::get() {
        return missing;
    }
    let is_its_node = |node: &String| {
        fs::read_to_string(format!("{NODES}/{node}/ibdev")).is_ok_and(|owner| owner.trim() == name)
    };
    let Some(file) =
        names_in(NODES).find(is_its_node).map(|node| format!("/dev/infiniband/{node}"))
    else {
        return fail!(
            UNAVAILABLE,
            "The kernel does not offer {name} to programs. Load the module that does (modprobe ib_uverbs)."
        );
    };
    match accessat(CWD, &file, Access::READ_OK | Access::WRITE_OK, AtFlags::EACCESS) {
        Err(Errno::NOENT) => fail!(
            UNAVAILABLE,
            "The device file of {name}, {file}, is missing. In a container, pass it in (docker run \
             --device /dev/infiniband); elsewhere, check that udev runs."
        ),
        Err(_) => no_permission(&file),
        Ok(()) => fail!(
            UNAVAILABLE,
            "rdma-core has no driver that opens {name}. Install its drivers (Debian and Ubuntu: apt \
             install ibverbs-providers; Red Hat: dnf install libibverbs), or the adapter maker's own."
        ),
    }
}

pub fn no_permission(file: &str) -> Error {
    fail!(
        UNAVAILABLE,
        "This user has no permission to open {file}. Grant it (chmod a+rw /dev/infiniband/uverbs* \
         /dev/infiniband/rdma_cm, which rdma-core's udev rules do at boot), or join the group that \
         owns the file."
    )
}
