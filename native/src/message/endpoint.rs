//! An endpoint. A connected one has one peer, and a tagged one has many.

use std::net::SocketAddr;
use std::time::Instant;

use super::link::Link;
use super::matching::Matcher;
use super::peers::{Peer, Peers};
use super::state::{State, Token};
use super::table::Id;
use super::wire_format::Hello;
use crate::abi::records::Counters;
use crate::error::{Error, Result, fail};
use crate::handle;

#[derive(Default)]
pub struct Endpoint {
    pub is_tagged: bool,
    /// A tagged endpoint's random identity, and the port that it listens on.
    pub identity: u64,
    pub port: u16,
    pub peers: Peers,
    /// A connected endpoint's peer.
    pub only_peer: Id,
    pub links: Vec<Id>,
    pub matcher: Matcher,
    /// Links that get no more credits until the program has taken some of the backlog.
    pub throttled_links: Vec<Id>,
    pub counters: Counters,
    /// Who waits for the connection to be made.
    pub connect_token: Token,
    /// The acceptor that holds this endpoint until the program accepts it, or 0.
    pub acceptor: Id,
    /// A connected endpoint's device name and local address.
    pub local_side: Option<(String, SocketAddr)>,
    /// A copy of the link's count, so that tickets can still be checked once the link has gone.
    pub transfers_finished: u64,
    pub closing: Option<Closing>,
}

pub struct Closing {
    pub tokens: Vec<Token>,
    pub deadline: Instant,
    pub failure: Option<Error>,
}

impl Endpoint {
    pub fn connected(peer: Peer) -> Self {
        let (peers, only_peer) = Peers::only(peer);
        Self { peers, only_peer, ..Self::default() }
    }

    pub fn hello(&self, max_message_size: u64) -> Hello {
        Hello {
            is_tagged: self.is_tagged,
            port: self.port,
            identity: self.identity,
            max_message_size,
            ..Hello::default()
        }
    }
}

#[cold]
pub fn removed_peer() -> Error {
    fail!(STATE, "Cannot use the peer: it was removed from the endpoint. Insert it again.")
}

impl State {
    /// Fails if the endpoint is closing or closed.
    #[inline(always)]
    pub fn live_endpoint(&mut self, id: Id, attempt: &str) -> Result<&mut Endpoint> {
        let endpoint = self.endpoints.get_mut(id).filter(|endpoint| endpoint.closing.is_none());
        endpoint.ok_or_else(|| handle::closed(attempt, "endpoint"))
    }

    /// A connected endpoint's link, or why it has none.
    #[inline(always)]
    pub fn only_link(&mut self, id: Id, attempt: &str) -> Result<Id> {
        let endpoint = self.live_endpoint(id, attempt)?;
        let peer = endpoint.peers.get(endpoint.only_peer).ok_or_else(removed_peer)?;
        peer.link.ok_or_else(|| peer.end_cause.clone().unwrap_or_else(removed_peer))
    }

    /// Makes a link that has no connection yet.
    pub fn add_link(&mut self, endpoint: Id, peer: Id) -> Id {
        let id = self.links.insert(Link { endpoint, peer, ..Link::default() });
        let endpoint = &mut self.endpoints[endpoint];
        endpoint.links.push(id);
        endpoint.peers[peer].link.get_or_insert(id);
        id
    }

    /// Makes a link, and asks the progress loop to connect it.
    #[cold]
    pub fn request_connect(&mut self, endpoint: Id, peer: Id) -> Id {
        let link = self.add_link(endpoint, peer);
        self.to_connect.push(link);
        self.needs_wakeup = true;
        link
    }

    pub fn remote_of(&self, link: Id) -> SocketAddr {
        let link = &self.links[link];
        self.endpoints[link.endpoint].peers[link.peer].address()
    }

    /// An endpoint's counters, or the whole group's for the id 0.
    pub fn counters(&self, id: Id) -> Option<Counters> {
        let counters_of = |endpoint: &Endpoint| Counters {
            connections: endpoint.links.iter().filter(|link| self.links[**link].is_open).count()
                as u64,
            ..endpoint.counters
        };
        if id != 0 {
            return self.endpoints.get(id).map(counters_of);
        }
        let all = self
            .endpoints
            .iter()
            .fold(self.closed_counters, |all, (_, endpoint)| sum(all, counters_of(endpoint)));
        let (registered_bytes, leased_bytes) = (self.pool.registered, self.pool.leased_bytes());
        Some(Counters { registered_bytes, leased_bytes, leases: self.leases.count() as u64, ..all })
    }
}

pub fn sum(one: Counters, other: Counters) -> Counters {
    let fields: Vec<i64> =
        Vec::from(one).into_iter().zip(Vec::from(other)).map(|(one, other)| one + other).collect();
    fields[..].into()
}
