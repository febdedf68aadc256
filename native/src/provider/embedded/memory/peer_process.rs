//! Our mappings of a peer process's memory, which all connections to it share. The peer may be this
//! process itself.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::payload::Span;
use crate::error::Result;
use crate::memory::Mapping;
use crate::provider::embedded::shm::key_table::{KeyTable, MAX_REGIONS, index_of};
use crate::provider::embedded::shm::receive_ring::Shape;
use crate::provider::embedded::shm::srq_ring::SrqRing;
use crate::sync::gate::Guard;
use crate::sync::published::Published;

pub struct PeerProcess {
    pub key_table: KeyTable,
    mapped: Published<MappedRegion, MAX_REGIONS>,
    srq_rings: Mutex<BTreeMap<u64, Weak<SrqRing>>>,
    /// The eventfds of its completion channels, by doorbell.
    channels: Mutex<BTreeMap<u32, Weak<OwnedFd>>>,
}

struct MappedRegion {
    key: u32,
    file_serial: u64,
    mapping: Mapping,
}

static PEERS: Mutex<BTreeMap<u128, Weak<PeerProcess>>> = Mutex::new(BTreeMap::new());

impl PeerProcess {
    pub fn of(process: u128, key_table: &OwnedFd) -> Result<Arc<Self>> {
        let mut peers = PEERS.lock();
        if let Some(known) = peers.get(&process).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let peer = Arc::new(Self {
            key_table: KeyTable::of_peer(key_table)?,
            mapped: Published::new()?,
            srq_rings: Mutex::default(),
            channels: Mutex::default(),
        });
        peers.retain(|_, peer| peer.strong_count() > 0);
        peers.insert(process, Arc::downgrade(&peer));
        Ok(peer)
    }

    /// Our one mapping of an SRQ ring, however many of its queue pairs we are connected to.
    pub fn srq_ring(&self, serial: u64, shape: Shape, file: &OwnedFd) -> Result<Arc<SrqRing>> {
        let mut srq_rings = self.srq_rings.lock();
        if let Some(known) = srq_rings.get(&serial).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let srq_ring = Arc::new(SrqRing::of_peer(file, shape)?);
        srq_rings.retain(|_, srq_ring| srq_ring.strong_count() > 0);
        srq_rings.insert(serial, Arc::downgrade(&srq_ring));
        Ok(srq_ring)
    }

    /// Our one descriptor of a completion queue's channel, however many of its queue pairs we are
    /// connected to.
    pub fn channel(&self, doorbell: u32, file: OwnedFd) -> Arc<OwnedFd> {
        let mut channels = self.channels.lock();
        channels.get(&doorbell).and_then(Weak::upgrade).unwrap_or_else(|| {
            let channel = Arc::new(file);
            channels.retain(|_, channel| channel.strong_count() > 0);
            channels.insert(doorbell, Arc::downgrade(&channel));
            channel
        })
    }

    /// Our mapping of one of the peer's regions, if we have it.
    #[inline(always)]
    pub fn region<'a>(&'a self, key: u32, file_serial: u64, guard: &'a Guard) -> Option<Span<'a>> {
        let region = self.mapped.get(index_of(key), guard)?;
        (region.file_serial == file_serial).then(|| Span::of(&region.mapping))
    }

    /// The serial of the mapped file that a file key stands for, while the key is valid.
    pub fn file_serial(&self, file_key: u32) -> Option<u64> {
        let grant = self.key_table.entry(file_key).grant(file_key).filter(|_| file_key != 0)?;
        Some(grant.file_serial)
    }

    /// Maps a region whose file the peer has sent. A failure leaves it unmapped, and then the peer
    /// copies for us.
    pub fn map(&self, key: u32, file_serial: u64, file: &OwnedFd) {
        let Some(grant) = self.key_table.entry(key).grant(key) else { return };
        if let Ok(mapping) =
            Mapping::of_sealed_file(file, grant.file_offset.saturating_add(grant.length) as usize)
        {
            self.mapped.put(index_of(key), MappedRegion { key, file_serial, mapping });
        }
    }

    /// Unmaps every peer's closed regions.
    pub fn unmap_closed() {
        let peers: Vec<_> = PEERS.lock().values().filter_map(Weak::upgrade).collect();
        for peer in peers {
            peer.mapped.remove_if(|region| {
                let grant = peer.key_table.entry(region.key).grant(region.key);
                grant.is_none_or(|grant| grant.file_serial != region.file_serial)
            });
        }
    }
}
