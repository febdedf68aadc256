//! The other end of a connection, as the side that owns the memory sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::connect::protocol::Service;
use crate::provider::embedded::device::Device;
use crate::provider::embedded::memory::peer_process::PeerProcess;
use crate::provider::embedded::shm::receive_ring::ReceiveRing;
use crate::sync::wait_until;

/// How long a peer may take to copy one chunk before we conclude that it has been stopped.
pub const ACTIVE_KEY_TIMEOUT: Duration = Duration::from_secs(1);

/// It has a lock of its own, so that revoking a key never waits for the send queue's.
#[derive(Default)]
pub struct ConnectedPeer(Mutex<Option<(Arc<ControlSocket>, Arc<PeerProcess>)>>);

impl ConnectedPeer {
    pub fn set(&self, socket: Arc<ControlSocket>, process: Arc<PeerProcess>) {
        *self.0.lock() = Some((socket, process));
    }

    pub fn clear(&self, device: &Device) {
        let peer = self.0.lock().take();
        if let Some((socket, _)) = peer {
            socket.stop_receiving();
            // A request to unmap closed regions may have been waiting on the socket.
            device.unmap_closed();
        }
    }

    #[cfg(test)]
    pub fn socket(&self) -> Option<Arc<ControlSocket>> {
        self.0.lock().as_ref().map(|(socket, _)| socket.clone())
    }

    pub fn is_on(&self, socket: &ControlSocket) -> bool {
        self.0.lock().as_ref().is_some_and(|(ours, _)| std::ptr::eq(&**ours, socket))
    }

    pub fn hang_up(&self) {
        self.0.lock().as_ref().inspect(|(socket, _)| socket.hang_up());
    }

    fn has_left(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|(socket, _)| socket.peer_has_left())
    }

    /// What the peer has written in our ring's `active_key`, or 0 if it has left.
    pub fn active_key(&self, ring: &ReceiveRing) -> u32 {
        let key = ring.header().active_key.0.load(Acquire);
        if key != 0 && self.has_left() { 0 } else { key }
    }

    /// Clears the active key of a peer that has left. Returns whether it left one set.
    pub fn clear_key_if_gone(&self, ring: &ReceiveRing) -> bool {
        self.has_left() && ring.header().active_key.0.swap(0, SeqCst) != 0
    }

    /// Waits while `is_busy` holds for the active key. Returns false if time ran out.
    pub fn wait_while_active(&self, ring: &ReceiveRing, is_busy: impl Fn(u32) -> bool) -> bool {
        let start = Instant::now();
        let mut is_done = false;
        wait_until(|| {
            is_done = !is_busy(self.active_key(ring));
            is_done || start.elapsed() >= ACTIVE_KEY_TIMEOUT
        });
        is_done
    }

    /// Asks the peer's process to unmap the regions that we have closed.
    pub fn request_unmap(&self) {
        if let Some((socket, process)) = &*self.0.lock() {
            let requested = &process.key_table.unmap_requested.0;
            if requested.swap(1, SeqCst) == 0 && !socket.send_service(Service::UnmapClosed) {
                requested.store(0, SeqCst);
            }
        }
    }
}
