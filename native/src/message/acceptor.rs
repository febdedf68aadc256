//! Listening. The progress loop accepts each connection request at once, and the acceptor keeps the
//! new endpoint until the program accepts it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::connector::{Connector, LinkResources};
use super::endpoint::Endpoint;
use super::group::Group;
use super::peers::Peer;
use super::state::{State, Token};
use super::table::Id;
use super::wire_format::{Hello, reject_reason};
use crate::abi::records::AcceptorInfo;
use crate::cm::{Connection, EventSink, Listener};
use crate::error::Result;
use crate::handle::{self, Resource};

/// Requests are rejected while this many endpoints wait for the program to accept them.
const MAX_UNACCEPTED: usize = 1024;

#[derive(Default)]
pub struct EndpointAcceptor {
    /// The tagged endpoint that gets the new links, or 0 if each link gets an endpoint of its own.
    endpoint: Id,
    ready: VecDeque<Id>,
    /// Counts the endpoints in `ready`, and those that are still connecting.
    unaccepted: usize,
    pub accept_tokens: VecDeque<Token>,
}

impl EndpointAcceptor {
    /// Forgets an endpoint that ended before the program accepted it.
    pub fn forget(&mut self, endpoint: Id) {
        self.unaccepted -= 1;
        self.ready.retain(|other| *other != endpoint);
    }
}

impl Group {
    pub fn listen(&self, address: SocketAddr, is_tagged: bool) -> Result<AcceptorInfo> {
        let mut connector = self.connector.lock();
        let acceptor =
            self.with_state(|state, _| Ok(state.acceptors.insert(EndpointAcceptor::default())))?;
        let listener =
            Listener::bind(address, self.device_choice(), EventSink::new(&self.events, acceptor))
                .inspect_err(|_| {
                _ = self.with_state(|state, _| Ok(state.acceptors.remove(acceptor)))
            })?;
        let (port, identity) = (
            listener.address().port(),
            if is_tagged { RandomState::new().hash_one(acceptor) | 1 } else { 0 },
        );
        connector.listeners.insert(acceptor, listener);
        self.with_state(|state, _| {
            if is_tagged {
                state.acceptors[acceptor].endpoint = state.endpoints.insert(Endpoint {
                    is_tagged,
                    identity,
                    port,
                    ..Endpoint::default()
                });
            }
            Ok(AcceptorInfo {
                id: acceptor,
                port: port.into(),
                endpoint: state.acceptors[acceptor].endpoint,
                identity,
            })
        })
    }

    /// Stops listening, and closes the endpoints that the program has not accepted.
    pub fn close_acceptor(&self, id: Id) -> Result<()> {
        let mut connector = self.connector.lock();
        connector.listeners.remove(&id).inspect(|listener| listener.close());
        self.with_state(|state, _| {
            for token in state.acceptors.remove(id).unwrap_or_default().accept_tokens {
                state.push_result(token, Err(handle::closed("accept", "listener")));
            }
            for endpoint in state.endpoints.ids_where(|endpoint| endpoint.acceptor == id) {
                state.shut_down_endpoint(endpoint, Duration::ZERO, 0);
            }
            Ok(())
        })
    }

    /// Starts to connect a new endpoint. The token's result is the endpoint's id, once it is
    /// connected.
    pub fn connect(&self, addresses: Vec<SocketAddr>, token: Token) -> Result<Id> {
        let endpoint =
            Endpoint { connect_token: token, ..Endpoint::connected(Peer::new(addresses, 0)) };
        self.with_state(|state, _| {
            let (peer, id) = (endpoint.only_peer, state.endpoints.insert(endpoint));
            state.request_connect(id, peer);
            Ok(id)
        })
    }

    pub fn insert_peer(
        &self,
        endpoint: Id,
        addresses: Vec<SocketAddr>,
        identity: u64,
    ) -> Result<Id> {
        let peer = Peer::new(addresses, identity);
        self.with_state(|state, _| {
            Ok(state.live_endpoint(endpoint, "insert a peer")?.peers.find_or_insert(peer))
        })
    }

    pub(super) fn on_connect_request(&self, connector: &mut Connector, acceptor: Id) -> Result<()> {
        // The connection's events carry its link's id, so its sink is set only once it has a link.
        let Some(connection) = connector
            .listeners
            .get(&acceptor)
            .and_then(|listener| listener.take(EventSink::default()))
        else {
            return Ok(());
        };
        let hello = connection.inspect(|cm| Hello::parse(&cm.private_data)).ok();
        let mut address = connection.id.remote_address();
        address.set_ip(address.ip().to_canonical());
        hello.filter(|hello| hello.is_tagged).inspect(|hello| address.set_port(hello.port));
        let mut peer = Peer::new(vec![address], hello.map_or(0, |hello| hello.identity));
        peer.is_identity_fixed = false;
        let (is_tagged, admitted) = self.with_state(|state, _| {
            Ok((state.acceptors[acceptor].endpoint != 0, state.admit(acceptor, hello, peer)))
        })?;
        let reject = |connection: &Arc<Connection>, reject_reason| {
            // It fails if the peer has given up, or was answered already.
            let _ = connection
                .reject(&Hello { is_tagged, reject_reason, ..Hello::default() }.to_bytes());
        };
        let link = match admitted {
            Ok(link) => link,
            Err(reason) => {
                reject(&connection, reason);
                return Ok(());
            }
        };
        connection.hand_over(&mut EventSink::new(&self.events, link));
        connector.links.insert(link, LinkResources::new(connection.clone(), true));
        self.end_link_on_error(
            link,
            self.start_handshake(connector, link)
                .inspect_err(|_| reject(&connection, reject_reason::NO_ROOM)),
        )
    }
}

impl State {
    /// Returns a new link for a connection request, or the [`reject_reason`].
    fn admit(&mut self, id: Id, hello: Option<Hello>, peer: Peer) -> std::result::Result<Id, u8> {
        let (acceptor, hello) = (&mut self.acceptors[id], hello.ok_or(reject_reason::VERSION)?);
        if hello.is_tagged != (acceptor.endpoint != 0) {
            return Err(reject_reason::OTHER_KIND);
        }
        let (endpoint, peer) = if hello.is_tagged {
            let endpoint = self
                .endpoints
                .get_mut(acceptor.endpoint)
                .filter(|endpoint| endpoint.closing.is_none())
                .ok_or(reject_reason::NO_ROOM)?;
            if ![0, endpoint.identity].contains(&hello.target_identity) {
                return Err(reject_reason::OTHER_IDENTITY);
            }
            (acceptor.endpoint, endpoint.peers.find_or_insert(peer))
        } else if acceptor.unaccepted < MAX_UNACCEPTED {
            acceptor.unaccepted += 1;
            let endpoint = Endpoint { acceptor: id, ..Endpoint::connected(peer) };
            let peer = endpoint.only_peer;
            (self.endpoints.insert(endpoint), peer)
        } else {
            return Err(reject_reason::NO_ROOM);
        };
        Ok(self.add_link(endpoint, peer))
    }

    /// Queues a token, whose result will be the next endpoint. With the token 0, returns an
    /// endpoint that is ready now, or 0.
    pub fn accept(&mut self, id: Id, token: Token) -> Result<Id> {
        let acceptor =
            self.acceptors.get_mut(id).ok_or_else(|| handle::closed("accept", "listener"))?;
        if token == 0 {
            return Ok(self.take_ready(id).unwrap_or(0));
        }
        acceptor.accept_tokens.push_back(token);
        self.complete_accepts(id, None);
        Ok(0)
    }

    fn take_ready(&mut self, id: Id) -> Option<Id> {
        let acceptor = &mut self.acceptors[id];
        let endpoint = acceptor.ready.pop_front()?;
        acceptor.unaccepted -= 1;
        self.endpoints[endpoint].acceptor = 0;
        Some(endpoint)
    }

    /// Adds an endpoint that has become ready, if any, and gives ready endpoints to waiting tokens.
    pub(super) fn complete_accepts(&mut self, id: Id, ready: Option<Id>) {
        let Some(acceptor) = self.acceptors.get_mut(id) else { return };
        acceptor.ready.extend(ready);
        while let Some(&token) = self.acceptors[id].accept_tokens.front() {
            let Some(endpoint) = self.take_ready(id) else { break };
            self.acceptors[id].accept_tokens.pop_front();
            self.push_result(token, Ok(endpoint));
        }
    }

    /// The device's name, our address and the peer's, a line each; or a tagged peer's address alone.
    pub fn describe(&self, id: Id, peer: Id) -> Option<String> {
        let endpoint = self.endpoints.get(id)?;
        if endpoint.is_tagged {
            return Some(endpoint.peers.get(peer)?.address().to_string());
        }
        let (device, local) = endpoint.local_side.as_ref()?;
        Some(format!("{device}\n{local}\n{}", endpoint.peers[endpoint.only_peer].address()))
    }

    /// Includes the endpoints that are closing.
    pub fn endpoint_ids(&self) -> Vec<Id> {
        self.endpoints.ids_where(|_| true)
    }
}
