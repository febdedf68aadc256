//! Protection domains, and the revoking of a region that peers may be using.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Device;
use super::board::Grant;
use super::queue_pair::QueuePair;
use crate::error::Result;
use crate::memory::{self, Mapping};
use crate::provider::{self, Sizes, own};
use crate::sync::{barrier, gate};

pub struct Domain {
    pub device: &'static Device,
    pub serial: u64,
    /// Those that have, or had, a peer; by serial.
    pub connected: Mutex<HashMap<u64, Weak<QueuePair>>>,
}

impl Domain {
    pub fn new(device: &'static Device) -> Self {
        Self { device, serial: device.next_serial(), connected: Mutex::default() }
    }
}

impl provider::Domain for Domain {
    fn allocate(&self, length: usize) -> Result<(Mapping, Option<OwnedFd>)> {
        let (mapping, file) = Mapping::shareable("verbena-region", length)?;
        memory::reserve_pages(&file, length)?;
        Ok((mapping, Some(file)))
    }

    unsafe fn register(
        self: Arc<Self>,
        start: *mut u8,
        length: usize,
        access: u32,
        file: Option<OwnedFd>,
    ) -> Result<Box<dyn provider::Registration>> {
        let grant = Grant {
            access,
            domain: self.serial,
            address: start as u64,
            length: length as u64,
            file_serial: file.as_ref().map_or(0, |_| self.device.next_serial()),
        };
        // SAFETY: our caller keeps the range mapped until the registration's drop has removed it.
        let key = unsafe { self.device.regions.add(grant, file) }?;
        self.device.board.contents.entry(key).publish(key, &grant);
        Ok(Box::new(Registration { domain: self, key }))
    }

    fn create_queue_pair(
        self: Arc<Self>,
        send_queue: Arc<dyn provider::CompletionQueue>,
        receive_queue: Arc<dyn provider::CompletionQueue>,
        sizes: Sizes,
    ) -> Result<Arc<dyn provider::QueuePair>> {
        Ok(QueuePair::new(self, own(send_queue)?, own(receive_queue)?, sizes)?)
    }
}

struct Registration {
    domain: Arc<Domain>,
    key: u32,
}

impl provider::Registration for Registration {
    fn local_key(&self) -> u32 {
        self.key
    }

    fn remote_key(&self) -> u32 {
        self.key
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let device = self.domain.device;
        device.board.contents.entry(self.key).revoke();
        let connected: Vec<_> =
            self.domain.connected.lock().values().filter_map(Weak::upgrade).collect();
        if !connected.is_empty() {
            // After this a peer either sees the key revoked, or we see that it is using it.
            barrier::across_processes();
        }
        for queue_pair in &connected {
            queue_pair.await_release_of(self.key);
            queue_pair.land_now();
        }
        let exported = (device.regions.get(self.key, &gate::enter()))
            .is_some_and(|region| region.exported.load(SeqCst));
        device.regions.remove(self.key);
        if exported {
            connected.iter().for_each(|queue_pair| queue_pair.ask_peer_to_sweep());
        }
    }
}
