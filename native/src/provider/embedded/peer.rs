//! Another process (or this one, seen from outside), shared by all connections to it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::board::{Board, MAX_REGIONS, index_of};
use super::inbox::Shape;
use super::payload::Span;
use super::shelf::Shelf;
use crate::error::Result;
use crate::memory::Mapping;
use crate::sync::gate::Guard;
use crate::sync::published::Published;

pub struct Peer {
    pub board: Board,
    mapped: Published<MappedRegion, MAX_REGIONS>,
    shelves: Mutex<BTreeMap<u64, Weak<Shelf>>>,
}

struct MappedRegion {
    key: u32,
    file_serial: u64,
    mapping: Mapping,
}

static PEERS: Mutex<BTreeMap<u128, Weak<Peer>>> = Mutex::new(BTreeMap::new());

impl Peer {
    pub fn of(process: u128, board: &OwnedFd) -> Result<Arc<Self>> {
        let mut peers = PEERS.lock();
        if let Some(known) = peers.get(&process).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let peer = Arc::new(Self {
            board: Board::of_peer(board)?,
            mapped: Published::new()?,
            shelves: Mutex::default(),
        });
        peers.retain(|_, peer| peer.strong_count() > 0);
        peers.insert(process, Arc::downgrade(&peer));
        Ok(peer)
    }

    /// Our one mapping of a shelf, however many of its queue pairs we are connected to.
    pub fn shelf(&self, serial: u64, shape: Shape, file: &OwnedFd) -> Result<Arc<Shelf>> {
        let mut shelves = self.shelves.lock();
        if let Some(known) = shelves.get(&serial).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let shelf = Arc::new(Shelf::of_peer(file, shape)?);
        shelves.retain(|_, shelf| shelf.strong_count() > 0);
        shelves.insert(serial, Arc::downgrade(&shelf));
        Ok(shelf)
    }

    /// Our mapping of one of the peer's regions, if we have it.
    #[inline(always)]
    pub fn region<'a>(&'a self, key: u32, file_serial: u64, guard: &'a Guard) -> Option<Span<'a>> {
        let region = self.mapped.get(index_of(key), guard)?;
        (region.file_serial == file_serial).then(|| Span::of(&region.mapping))
    }

    /// Maps a region whose file the peer has sent. A failure leaves it unmapped, and then the peer
    /// serves our accesses.
    pub fn map(&self, key: u32, file_serial: u64, file: &OwnedFd) {
        let Some(grant) = self.board.entry(key).grant(key) else { return };
        if let Ok(mapping) =
            Mapping::of_sealed_file(file, grant.file_offset.saturating_add(grant.length) as usize)
        {
            self.mapped.put(index_of(key), MappedRegion { key, file_serial, mapping });
        }
    }

    /// Unmaps every peer's closed regions.
    pub fn sweep_all() {
        let peers: Vec<_> = PEERS.lock().values().filter_map(Weak::upgrade).collect();
        for peer in peers {
            peer.mapped.remove_if(|region| {
                let grant = peer.board.entry(region.key).grant(region.key);
                grant.is_none_or(|grant| grant.file_serial != region.file_serial)
            });
        }
    }
}
