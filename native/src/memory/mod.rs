//! Mappings, and the sealed memory files through which processes share them.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::sync::Lazy;
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::error::{Attempt, Bytes, Result, fail};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Zeroed, writable pages that stay mapped until this is dropped.
pub struct Mapping {
    start: *mut u8,
    length: usize,
    shared: bool,
    _counted: Counted,
}

/// One of the process's limited number of mappings. The JVM aborts when it cannot get one, so we
/// leave it a quarter of them.
struct Counted;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
static MOST_MAPPINGS: Lazy<usize> = Lazy::new(|| {
    let setting = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    setting.trim().parse().unwrap_or(65_530_usize) / 4 * 3
});

impl Counted {
    fn take() -> Result<Self> {
        let (others, counted) = (MAPPINGS.fetch_add(1, Relaxed), Self);
        if others >= *MOST_MAPPINGS {
            return Err(fail!(
                LIMIT,
                "Cannot map more memory: Verbena has {others} mappings, and the JVM needs the rest. \
                 Use fewer and larger regions, drop references to closed ones, or raise the sysctl \
                 vm.max_map_count."
            ));
        }
        Ok(counted)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(1, Relaxed);
    }
}

// SAFETY: a mapping hands out only a raw pointer, and may be unmapped from any thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn private(length: usize) -> Result<Self> {
        let _counted = Counted::take()?;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), length, READ_WRITE, MapFlags::PRIVATE) };
        let start = start.attempting(format_args!("map {}", Bytes(length as u64)))?;
        Ok(Self { start: start.cast(), length, shared: false, _counted })
    }

    /// Makes a memory file whose size can never change, and maps it. Pages appear when touched.
    pub fn shareable(name: &str, length: usize) -> Result<(Self, OwnedFd)> {
        let attempt = format!("create {} of shared memory", Bytes(length as u64));
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create(name, flags).attempting(&attempt)?;
        fs::ftruncate(&file, length as u64).attempting(&attempt)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fs::fcntl_add_seals(&file, seals).attempting(&attempt)?;
        Ok((Self::of_sealed_file(&file, length)?, file))
    }

    /// Maps the start of a memory file, if it cannot shrink below `length` and so raise SIGBUS.
    pub fn of_sealed_file(file: impl AsFd, length: usize) -> Result<Self> {
        let sealed = fs::fcntl_get_seals(&file).is_ok_and(|all| all.contains(SealFlags::SHRINK));
        if !sealed || !fs::fstat(&file).is_ok_and(|facts| facts.st_size as u64 >= length as u64) {
            return Err(fail!(
                DEVICE,
                "Cannot map the peer's memory: it is not a sealed file of {length} bytes. Check \
                 that the peer is a Verbena program."
            ));
        }
        let _counted = Counted::take()?;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), length, READ_WRITE, MapFlags::SHARED, file, 0) };
        let start = start.attempting(format_args!("map {}", Bytes(length as u64)))?;
        Ok(Self { start: start.cast(), length, shared: true, _counted })
    }

    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub fn length(&self) -> usize {
        self.length
    }

    /// Gives the pages back to the system. The range stays mapped, and reads as zeros.
    pub fn release_pages(&self) {
        let advice = if self.shared { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        // SAFETY: the range is ours, and only raw pointers see its contents change.
        // A refusal (locked pages) costs memory only until the unmap.
        let _ = unsafe { mm::madvise(self.start.cast(), self.length, advice) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever uses `start` keeps `self` alive.
        let outcome = unsafe { mm::munmap(self.start.cast(), self.length) };
        debug_assert!(outcome.is_ok());
    }
}

/// Takes a memory file's pages now, as registration with hardware would, so that a shortage is an
/// error here and not a fault in the data path.
pub fn reserve_pages(file: &OwnedFd, length: usize) -> Result<()> {
    loop {
        match fs::fallocate(file, FallocateFlags::empty(), 0, length as u64) {
            Err(Errno::INTR) => {}
            outcome => {
                return outcome.attempting(format_args!("allocate {}", Bytes(length as u64)));
            }
        }
    }
}

/// The machine's memory in bytes.
pub fn installed() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_could_shrink_or_is_too_short_is_not_mapped() {
        let unsealed = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
        fs::ftruncate(&unsealed, 4096).unwrap();
        assert!(Mapping::of_sealed_file(&unsealed, 4096).is_err());

        let (_mapping, sealed) = Mapping::shareable("test", 4096).unwrap();
        assert!(Mapping::of_sealed_file(&sealed, 4097).is_err());
        assert!(Mapping::of_sealed_file(&sealed, 4096).is_ok());
    }
}
