//! A mailbox: what Java calls an endpoint. A connected one has one peer, and a tagged one has many.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

use super::link::Link;
use super::matching::{Arrival, Filter};
use super::state::{State, Token};
use super::table::{Id, Table};
use super::wire_format::Hello;
use crate::abi::records::Counters;
use crate::cm;
use crate::error::{Error, Result, fail};
use crate::handle;

#[derive(Default)]
pub struct Mailbox {
    pub is_tagged: bool,
    /// A tagged one's name, and the port that it listens on.
    pub identity: u64,
    pub port: u16,
    pub peers: Table<Peer>,
    /// A connected one's peer.
    pub only_peer: Id,
    pub links: Vec<Id>,
    pub arrivals: VecDeque<Arrival>,
    pub waiters: VecDeque<(Filter, Token)>,
    /// Links that wait for the program to take some messages.
    pub starved: Vec<Id>,
    pub counters: Counters,
    /// Who waits for the connection to be made.
    pub opener: Token,
    /// The listener that is to hand it out.
    pub door: Id,
    /// A connected one's device and own address, and its transfers that ended well.
    pub origin: Option<(String, SocketAddr)>,
    pub finished: u64,
    pub closing: Option<Closing>,
}

pub struct Closing {
    pub tokens: Vec<Token>,
    pub deadline: Instant,
    pub failure: Option<Error>,
}

pub struct Peer {
    /// Each that its name has. The first that has a route is used.
    pub addresses: Vec<SocketAddr>,
    is_on_this_host: bool,
    /// 0 until it is known.
    pub identity: u64,
    /// The address named an identity, and no other will do.
    pub is_pinned: bool,
    /// The one link that carries our messages, which keeps them in order.
    pub link: Option<Id>,
    /// How its last connection ended, until there is a new one.
    pub end: Option<Error>,
    /// A failure that the next send which does not wait must report.
    pub unreported: Option<Error>,
    pub is_tried: bool,
    /// It stays only until its links have ended.
    pub is_removed: bool,
}

impl Peer {
    pub fn new(addresses: Vec<SocketAddr>, identity: u64) -> Self {
        let is_on_this_host = addresses
            .iter()
            .any(|address| address.ip().is_unspecified() || cm::is_this_host(address.ip()));
        let is_pinned = identity != 0;
        Self {
            addresses,
            is_on_this_host,
            identity,
            is_pinned,
            link: None,
            end: None,
            unreported: None,
            is_tried: false,
            is_removed: false,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    fn is_at(&self, other: &Peer) -> bool {
        let shares_host =
            |ours: &SocketAddr| other.addresses.iter().any(|theirs| theirs.ip() == ours.ip());
        self.address().port() == other.address().port()
            && ((self.is_on_this_host && other.is_on_this_host)
                || self.addresses.iter().any(shares_host))
    }
}

impl Mailbox {
    pub fn connected(peer: Peer) -> Self {
        let mut peers = Table::default();
        Self { only_peer: peers.insert(peer), peers, ..Self::default() }
    }

    /// The known peer that this one is, or else a new entry.
    pub fn recognize(&mut self, peer: Peer) -> Id {
        let named = |known: &Peer| peer.identity != 0 && known.identity == peer.identity;
        let placed = |known: &Peer| known.is_at(&peer) && (peer.identity == 0 || !known.is_pinned);
        let find = |test: &dyn Fn(&Peer) -> bool| {
            self.peers.iter().find(|(_, known)| !known.is_removed && test(known)).map(|(id, _)| id)
        };
        let Some(id) = find(&named).or_else(|| find(&placed)) else {
            return self.peers.insert(peer);
        };
        let known = &mut self.peers[id];
        if peer.identity != 0 {
            (known.identity, known.is_pinned) = (peer.identity, known.is_pinned || peer.is_pinned);
        }
        id
    }

    pub fn hello(&self, longest_message: u64) -> Hello {
        Hello {
            is_tagged: self.is_tagged,
            port: self.port,
            identity: self.identity,
            longest_message,
            ..Hello::default()
        }
    }
}

#[cold]
pub fn removed_peer() -> Error {
    fail!(STATE, "Cannot use the peer: it was removed from the endpoint. Insert it again.")
}

impl State {
    #[inline(always)]
    pub fn open_mailbox(&mut self, id: Id, attempt: &str) -> Result<&mut Mailbox> {
        let mailbox = self.mailboxes.get_mut(id).filter(|mailbox| mailbox.closing.is_none());
        mailbox.ok_or_else(|| handle::closed(attempt, "endpoint"))
    }

    /// A connected endpoint's link, or why it has none.
    #[inline(always)]
    pub fn only_link(&mut self, id: Id, attempt: &str) -> Result<Id> {
        let mailbox = self.open_mailbox(id, attempt)?;
        let peer = mailbox.peers.get(mailbox.only_peer).ok_or_else(removed_peer)?;
        peer.link.ok_or_else(|| peer.end.clone().unwrap_or_else(removed_peer))
    }

    /// Makes a link that has no connection yet.
    pub fn add_link(&mut self, mailbox: Id, peer: Id) -> Id {
        let id = self.links.insert(Link { mailbox, peer, ..Link::default() });
        let mailbox = &mut self.mailboxes[mailbox];
        mailbox.links.push(id);
        mailbox.peers[peer].link.get_or_insert(id);
        id
    }

    /// Makes a link for the keeper to connect.
    #[cold]
    pub fn dial(&mut self, mailbox: Id, peer: Id) -> Id {
        let link = self.add_link(mailbox, peer);
        self.to_dial.push(link);
        self.needs_keeper = true;
        link
    }

    pub fn remote_of(&self, link: Id) -> SocketAddr {
        let link = &self.links[link];
        self.mailboxes[link.mailbox].peers[link.peer].address()
    }

    /// A mailbox's counters, or the whole group's for the id 0.
    pub fn counters(&self, id: Id) -> Option<Counters> {
        let own = |mailbox: &Mailbox| Counters {
            connections: mailbox.links.iter().filter(|link| self.links[**link].is_open).count()
                as u64,
            ..mailbox.counters
        };
        if id != 0 {
            return self.mailboxes.get(id).map(own);
        }
        let all = self
            .mailboxes
            .iter()
            .fold(self.past_counters, |all, (_, mailbox)| sum(all, own(mailbox)));
        let (registered_bytes, leased_bytes) = (self.pool.registered, self.pool.programs);
        Some(Counters { registered_bytes, leased_bytes, leases: self.leases.count() as u64, ..all })
    }
}

pub fn sum(one: Counters, other: Counters) -> Counters {
    let fields: Vec<i64> =
        Vec::from(one).into_iter().zip(Vec::from(other)).map(|(one, other)| one + other).collect();
    fields[..].into()
}
