//! Memory windows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Domain;
use crate::abi::codes::capability;
use crate::abi::records::WindowFacts;
use crate::error::Result;
use crate::handle::{self, Handle, Resource, named};
use crate::provider;

pub struct Window {
    pub(super) object: u64,
    pub(super) first_key: u32,
    pub(super) is_type_2: bool,
    pub(super) domain: u64,
    /// The token of the region that the last bind named, or 0.
    pub(super) last_region: AtomicU64,
    backend: Mutex<Option<Box<dyn provider::Window>>>,
}

named!(Window, Window, "memory window");

impl Resource for Window {
    fn close(&self) {
        self.backend.lock().take();
    }
}

/// A domain's windows, some of which may be closed.
#[derive(Default)]
pub struct Windows(Mutex<Vec<Handle>>);

impl Window {
    pub fn create(domain: &Domain, is_type_2: bool) -> Result<WindowFacts> {
        let needed =
            if is_type_2 { capability::WINDOWS_TYPE_2 } else { capability::WINDOWS_TYPE_1 };
        domain.device.require(needed, "create a memory window")?;
        let backend = domain.backend.clone().create_window(is_type_2)?;
        let (object, first_key, backend) =
            (backend.object(), backend.first_key(), Some(backend).into());
        let window = Self {
            object,
            first_key,
            is_type_2,
            domain: domain.serial,
            last_region: 0.into(),
            backend,
        };
        let handle = handle::insert(Arc::new(window))?;
        let mut all = domain.windows.0.lock();
        if all.len() == all.capacity() {
            all.retain(|other| handle::get_any(*other).is_some());
        }
        all.push(handle);
        Ok(WindowFacts { handle, key: first_key.into() })
    }
}

impl Windows {
    /// Closes the windows whose last region `picked` chooses.
    pub fn close_if(&self, picked: impl Fn(u64) -> bool) {
        let all = self.0.lock().clone();
        for window in all {
            if handle::get::<Window>(window, "")
                .is_ok_and(|window| picked(window.last_region.load(Relaxed)))
            {
                handle::close(window);
            }
        }
    }
}
