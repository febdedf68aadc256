//! Memory windows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Domain;
use crate::abi::codes::capability;
use crate::abi::records::WindowInfo;
use crate::error::Result;
use crate::handle::{self, Handle, Resource, handle_kind};
use crate::provider;
use crate::sync::gate;

/// How many of its last regions a window remembers.
pub const BIND_HISTORY: usize = 4;

pub struct Window {
    pub(super) object: u64,
    pub(super) first_key: u32,
    pub(super) is_type_2: bool,
    pub(super) domain: u64,
    /// The tokens of the regions that the last binds named, the latest first.
    regions: [AtomicU64; BIND_HISTORY],
    backend: Mutex<Option<Box<dyn provider::Window>>>,
}

handle_kind!(Window, Window, "memory window");

impl Resource for Window {
    fn close(&self) {
        self.backend.lock().take();
    }
}

/// A domain's windows, some of which may be closed.
#[derive(Default)]
pub struct Windows(Mutex<Vec<(Handle, Weak<Window>)>>);

impl Window {
    pub fn create(domain: &Domain, is_type_2: bool) -> Result<WindowInfo> {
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
            regions: Default::default(),
            backend,
        };
        let window = Arc::new(window);
        let handle = handle::insert(window.clone())?;
        let mut all = domain.windows.0.lock();
        if all.len() == all.capacity() {
            all.retain(|(_, other)| other.strong_count() > 0);
        }
        all.push((handle, Arc::downgrade(&window)));
        Ok(WindowInfo { handle, key: first_key.into() })
    }

    pub(super) fn record_bind(&self, region: u64) {
        if self.regions[0].load(Relaxed) != region {
            self.regions.iter().fold(region, |newer, slot| slot.swap(newer, Relaxed));
        }
    }
}

impl Windows {
    /// Closes each window whose bind history `is_selected` accepts, and returns once their keys are
    /// revoked.
    pub fn close_if(&self, is_selected: impl Fn([u64; BIND_HISTORY]) -> bool) {
        let all = self.0.lock().clone();
        for (handle, window) in
            all.iter().filter_map(|(handle, window)| Some((*handle, window.upgrade()?)))
        {
            if is_selected(window.regions.each_ref().map(|region| region.load(Relaxed))) {
                handle::close(handle);
                // Another thread may have begun to close it, and not finished.
                gate::synchronize();
                window.close();
            }
        }
    }
}
