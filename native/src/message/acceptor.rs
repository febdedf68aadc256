//! Listening. The keeper accepts each request at once, and a door keeps the endpoint until it is taken.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::connector::{Wire, Wiring};
use super::endpoint::{Mailbox, Peer};
use super::group::Group;
use super::state::{State, Token};
use super::table::Id;
use super::wire_format::{Hello, refusal};
use crate::abi::records::AcceptorInfo;
use crate::cm::{Connection, Listener, Sink};
use crate::error::Result;
use crate::handle::{self, Resource};

/// A request that finds this many endpoints untaken is refused.
const BACKLOG: usize = 1024;

#[derive(Default)]
pub struct Door {
    /// The tagged mailbox that its links go to, or 0.
    mailbox: Id,
    ready: VecDeque<Id>,
    /// Those that are ready, and those still connecting.
    untaken: usize,
    pub takers: VecDeque<Token>,
}

impl Door {
    /// An endpoint has ended before anyone took it.
    pub fn forget(&mut self, mailbox: Id) {
        self.untaken -= 1;
        self.ready.retain(|other| *other != mailbox);
    }
}

impl Group {
    pub fn listen(&self, address: SocketAddr, is_tagged: bool) -> Result<AcceptorInfo> {
        let mut wiring = self.wiring.lock();
        let door = self.with(|state, _| Ok(state.doors.insert(Door::default())))?;
        let listener = Listener::bind(address, self.choice(), Sink::new(&self.events, door))
            .inspect_err(|_| _ = self.with(|state, _| Ok(state.doors.remove(door))))?;
        let (port, identity) = (
            listener.address().port(),
            if is_tagged { RandomState::new().hash_one(door) | 1 } else { 0 },
        );
        wiring.listeners.insert(door, listener);
        self.with(|state, _| {
            if is_tagged {
                state.doors[door].mailbox = state.mailboxes.insert(Mailbox {
                    is_tagged,
                    identity,
                    port,
                    ..Mailbox::default()
                });
            }
            Ok(AcceptorInfo {
                id: door,
                port: port.into(),
                endpoint: state.doors[door].mailbox,
                identity,
            })
        })
    }

    /// Stops listening, and cuts off the endpoints that nobody took.
    pub fn close_door(&self, id: Id) -> Result<()> {
        let mut wiring = self.wiring.lock();
        wiring.listeners.remove(&id).inspect(|listener| listener.close());
        self.with(|state, _| {
            for token in state.doors.remove(id).unwrap_or_default().takers {
                state.report(token, Err(handle::closed("accept", "listener")));
            }
            for mailbox in state.mailboxes.ids_where(|mailbox| mailbox.door == id) {
                state.shut(mailbox, Duration::ZERO, 0);
            }
            Ok(())
        })
    }

    /// Starts a connected endpoint. The token is told its mailbox, once that is connected.
    pub fn connect(&self, addresses: Vec<SocketAddr>, token: Token) -> Result<Id> {
        let mailbox = Mailbox { opener: token, ..Mailbox::connected(Peer::new(addresses, 0)) };
        self.with(|state, _| {
            let (peer, id) = (mailbox.only_peer, state.mailboxes.insert(mailbox));
            state.dial(id, peer);
            Ok(id)
        })
    }

    pub fn insert_peer(
        &self,
        mailbox: Id,
        addresses: Vec<SocketAddr>,
        identity: u64,
    ) -> Result<Id> {
        let peer = Peer::new(addresses, identity);
        self.with(|state, _| Ok(state.open_mailbox(mailbox, "insert a peer")?.recognize(peer)))
    }

    pub(super) fn answer_door(&self, wiring: &mut Wiring, door: Id) -> Result<()> {
        // A request reports under the id of a link, which it has only once it has been looked at.
        let Some(connection) =
            wiring.listeners.get(&door).and_then(|listener| listener.take(Sink::default()))
        else {
            return Ok(());
        };
        let hello = connection.inspect(|progress| Hello::parse(&progress.private_data)).ok();
        let mut address = connection.id.remote_address();
        address.set_ip(address.ip().to_canonical());
        hello.filter(|hello| hello.is_tagged).inspect(|hello| address.set_port(hello.port));
        let mut peer = Peer::new(vec![address], hello.map_or(0, |hello| hello.identity));
        peer.is_pinned = false;
        let (is_tagged, admitted) = self.with(|state, _| {
            Ok((state.doors[door].mailbox != 0, state.admit(door, hello, peer)))
        })?;
        let refuse = |connection: &Arc<Connection>, refusal| {
            // It fails if the peer has given up, or was answered already.
            let _ = connection.reject(&Hello { is_tagged, refusal, ..Hello::default() }.to_bytes());
        };
        let link = match admitted {
            Ok(link) => link,
            Err(reason) => {
                refuse(&connection, reason);
                return Ok(());
            }
        };
        connection.hand_over(&mut Sink::new(&self.events, link));
        wiring.wires.insert(link, Wire::new(connection.clone(), true));
        self.or_end(
            link,
            self.join(wiring, link).inspect_err(|_| refuse(&connection, refusal::NO_ROOM)),
        )
    }
}

impl State {
    /// Returns a new link, or the reason to refuse.
    fn admit(&mut self, id: Id, hello: Option<Hello>, peer: Peer) -> std::result::Result<Id, u8> {
        let (door, hello) = (&mut self.doors[id], hello.ok_or(refusal::VERSION)?);
        if hello.is_tagged != (door.mailbox != 0) {
            return Err(refusal::OTHER_KIND);
        }
        let (mailbox, peer) = if hello.is_tagged {
            let mailbox = self
                .mailboxes
                .get_mut(door.mailbox)
                .filter(|mailbox| mailbox.closing.is_none())
                .ok_or(refusal::NO_ROOM)?;
            if ![0, mailbox.identity].contains(&hello.meant_for) {
                return Err(refusal::OTHER_IDENTITY);
            }
            (door.mailbox, mailbox.recognize(peer))
        } else if door.untaken < BACKLOG {
            door.untaken += 1;
            let mailbox = Mailbox { door: id, ..Mailbox::connected(peer) };
            let peer = mailbox.only_peer;
            (self.mailboxes.insert(mailbox), peer)
        } else {
            return Err(refusal::NO_ROOM);
        };
        Ok(self.add_link(mailbox, peer))
    }

    /// Has a token told of the next endpoint. With none, returns one that is ready, or 0.
    pub fn accept(&mut self, id: Id, token: Token) -> Result<Id> {
        let door = self.doors.get_mut(id).ok_or_else(|| handle::closed("accept", "listener"))?;
        if token == 0 {
            return Ok(self.take_ready(id).unwrap_or(0));
        }
        door.takers.push_back(token);
        self.hand_out(id, None);
        Ok(0)
    }

    fn take_ready(&mut self, id: Id) -> Option<Id> {
        let door = &mut self.doors[id];
        let mailbox = door.ready.pop_front()?;
        door.untaken -= 1;
        self.mailboxes[mailbox].door = 0;
        Some(mailbox)
    }

    /// Adds an endpoint that has become ready, and pairs those that are with whoever waits.
    pub(super) fn hand_out(&mut self, id: Id, ready: Option<Id>) {
        let Some(door) = self.doors.get_mut(id) else { return };
        door.ready.extend(ready);
        while let Some(&token) = self.doors[id].takers.front() {
            let Some(mailbox) = self.take_ready(id) else { break };
            self.doors[id].takers.pop_front();
            self.report(token, Ok(mailbox));
        }
    }

    /// The device's name, our address and the peer's, a line each; or a tagged peer's address alone.
    pub fn describe(&self, id: Id, peer: Id) -> Option<String> {
        let mailbox = self.mailboxes.get(id)?;
        if mailbox.is_tagged {
            return Some(mailbox.peers.get(peer)?.address().to_string());
        }
        let (device, local) = mailbox.origin.as_ref()?;
        Some(format!("{device}\n{local}\n{}", mailbox.peers[mailbox.only_peer].address()))
    }

    /// Those that are closing are among them.
    pub fn mailbox_ids(&self) -> Vec<Id> {
        self.mailboxes.ids_where(|_| true)
    }
}
