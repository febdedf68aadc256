//! Sending datagrams. A sender has an unreliable link, made on first use, to each queue pair that
//! it reaches, so datagrams travel as other sends do.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::link::Link;
use super::request::{Extra, Request, Step, Stop, WaitReason};
use crate::abi::codes::status;
use crate::provider::embedded::connect::control_socket::ControlSocket;
use crate::provider::embedded::connect::multicast::Role;
use crate::provider::embedded::connect::protocol::ControlMessage;
use crate::provider::embedded::connect::unix_acceptor::UnixAcceptor;
use crate::provider::embedded::connect::{directory, multicast};
use crate::provider::embedded::faults::Loss;
use crate::provider::embedded::memory::payload::{Payload, Span};
use crate::provider::embedded::queue_pair::QueuePair;
use crate::provider::embedded::queue_pair::socket_reader::SocketReader;
use crate::provider::gid;
use crate::sync::gate::Guard;

/// How long a receiver that has been stopped may hold up the datagrams to other receivers.
const RECIPIENT_TIMEOUT: Duration = Duration::from_secs(1);

/// A queue key with this bit stands for the sender's own.
const OWN_KEY: u32 = 1 << 31;

/// The sending side of a datagram queue pair.
#[derive(Default)]
pub struct DatagramSender {
    /// By GID and queue pair number.
    destinations: BTreeMap<(u128, u32), Destination>,
    /// The recipient that the current datagram has reached, once it has begun.
    next_recipient: Option<usize>,
    pub loss: Loss,
    pub own_key: u32,
}

/// One queue pair, or the members of a multicast group.
#[derive(Default)]
struct Destination {
    recipients: Vec<Recipient>,
    /// For a group, the socket on which new members announce themselves.
    acceptor: Option<UnixAcceptor>,
    is_up_to_date: bool,
}

/// One queue pair that gets a destination's datagrams.
struct Recipient {
    /// Declared before `reader`, since hanging up says that we are done with the peer's memory.
    link: Option<Link>,
    /// `None` once the recipient is gone.
    reader: Option<Arc<SocketReader>>,
    /// Its index in its multicast group.
    member_index: u32,
    waiting_since: Option<Instant>,
}

impl DatagramSender {
    pub fn is_between_requests(&self) -> bool {
        self.next_recipient.is_none()
    }

    pub fn abandon(&mut self) {
        if self.next_recipient.take().is_some() {
            self.recipients()
                .filter_map(|recipient| recipient.link.as_mut())
                .for_each(Link::abandon);
        }
    }

    pub fn clear(&mut self) {
        self.destinations.clear();
        self.next_recipient = None;
    }

    fn recipients(&mut self) -> impl Iterator<Item = &mut Recipient> {
        self.destinations.values_mut().flat_map(|destination| &mut destination.recipients)
    }

    /// The place for the link over a socket that we connected.
    pub fn link_on(&mut self, socket: &ControlSocket) -> Option<&mut Option<Link>> {
        let recipient = self.recipients().find(|recipient| recipient.is_on(socket))?;
        recipient.waiting_since = None;
        Some(&mut recipient.link)
    }

    pub fn on_hang_up(&mut self, socket: &ControlSocket) {
        self.recipients().filter(|recipient| recipient.is_on(socket)).for_each(Recipient::close);
        if self.is_between_requests() {
            self.destinations.retain(|_, destination| {
                destination.acceptor.is_some()
                    || destination.recipients.iter().any(Recipient::is_alive)
            });
        }
    }

    #[inline(never)]
    pub fn send(
        &mut self,
        from: &QueuePair,
        request: &Request,
        local: &Payload<'_>,
        guard: &Guard,
    ) -> Step {
        let Extra::Datagram { gid, queue_key, traffic_class, flow_label } = request.extra else {
            return Ok(());
        };
        if self.is_between_requests() && (from.ring().is_down() || self.loss.drops_next()) {
            return Ok(());
        }
        let destination = self.destinations.entry((gid.to_bits(), request.remote_key)).or_default();
        if self.next_recipient.is_none()
            && !(destination.is_up_to_date
                && destination.recipients.iter().all(Recipient::is_alive))
        {
            destination.connect_recipients(from, gid, request.remote_key)?;
        }
        let mut header = routing_header(
            from.domain.device.gid(),
            gid,
            traffic_class,
            flow_label,
            local.length(),
        );
        let mut datagram = Payload::new();
        datagram.push(Span::over(&mut header));
        datagram.append(local);

        let key = if queue_key & OWN_KEY == 0 { queue_key } else { self.own_key };
        for (at, recipient) in
            destination.recipients.iter_mut().enumerate().skip(self.next_recipient.unwrap_or(0))
        {
            self.next_recipient = Some(at);
            recipient.deliver(request, key, &datagram, guard)?;
        }
        self.next_recipient = None;
        Ok(())
    }
}

impl Destination {
    /// Connects to the receivers that have no live link. One that is unreachable gets nothing.
    #[cold]
    fn connect_recipients(&mut self, from: &QueuePair, gid: Ipv6Addr, number: u32) -> Step {
        self.recipients.retain(Recipient::is_alive);
        let sockets = if gid::is_group(gid) {
            if self.acceptor.is_none() {
                let (me, address) = (from.me.clone(), (gid.to_bits(), number));
                let mark_outdated = move |datagrams: &mut DatagramSender| {
                    datagrams
                        .destinations
                        .get_mut(&address)
                        .map(|destination| destination.is_up_to_date = false)
                };
                let acceptor = multicast::listen(gid, Role::Sender, move |_, _| {
                    me.upgrade().inspect(|me| {
                        _ = me.update_dispatcher(|dispatcher| {
                            mark_outdated(&mut dispatcher.datagrams)
                        })
                    });
                });
                self.acceptor = Some(acceptor.map_err(|_| Stop::Fail(status::LOCAL_OPERATION))?);
            }
            multicast::connect_all(gid, Role::Member, |member_index| {
                self.recipients.iter().all(|recipient| recipient.member_index != member_index)
            })
        } else {
            Vec::from_iter(directory::connect_to(gid).map(|socket| (0, socket)))
        };
        let key_table = &from.domain.device.key_table;
        for (member_index, socket) in sockets {
            socket.send(
                ControlMessage::OpenDatagramLink {
                    process: key_table.process,
                    from: from.number,
                    to: number,
                },
                &[key_table.file.as_fd()],
            );
            self.recipients.push(Recipient {
                link: None,
                reader: SocketReader::new(Arc::new(socket), from.me.clone()).ok(),
                member_index,
                waiting_since: None,
            });
        }
        self.is_up_to_date = self.acceptor.is_some() || !self.recipients.is_empty();
        Ok(())
    }
}

impl Recipient {
    fn is_on(&self, socket: &ControlSocket) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.is_on(socket))
    }

    #[inline(always)]
    fn is_alive(&self) -> bool {
        self.reader.is_some()
            && !self.link.as_ref().is_some_and(|link| link.remote.ring.has_failed())
    }

    fn close(&mut self) {
        self.link = None;
        self.reader = None;
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        request: &Request,
        key: u32,
        datagram: &Payload<'_>,
        guard: &Guard,
    ) -> Step {
        let step = match &mut self.link {
            Some(link)
                if link.is_between_requests()
                    && link.remote.ring.flags().queue_key.load(Relaxed) != key =>
            {
                Ok(())
            }
            Some(link) => link.execute(request, datagram, guard),
            None if self.reader.is_some() => Err(Stop::Wait(WaitReason::Reply)),
            None => Ok(()),
        };
        if !matches!(step, Err(Stop::Wait(_))) {
            self.waiting_since = None;
            return step;
        }
        if self.waiting_since.get_or_insert_with(Instant::now).elapsed() < RECIPIENT_TIMEOUT {
            // With this reason the progress thread retries even if no reply comes.
            return Err(Stop::Wait(WaitReason::NoAck));
        }
        // A recipient that has yet to accept stays overdue, so later datagrams skip it at once.
        if self.link.is_some() {
            self.close();
        }
        Ok(())
    }
}

/// InfiniBand's global routing header.
fn routing_header(
    from: Ipv6Addr,
    to: Ipv6Addr,
    traffic_class: u8,
    flow_label: u32,
    length: usize,
) -> [u8; 40] {
    const VERSION: u32 = 6;
    const NEXT_HEADER_AND_HOPS: [u8; 2] = [0x1b, 1];
    let mut header = [0; 40];
    header[..4].copy_from_slice(
        &(VERSION << 28 | u32::from(traffic_class) << 20 | flow_label & 0xf_ffff).to_be_bytes(),
    );
    header[4..6].copy_from_slice(&(length as u16).to_be_bytes());
    header[6..8].copy_from_slice(&NEXT_HEADER_AND_HOPS);
    header[8..24].copy_from_slice(&from.octets());
    header[24..].copy_from_slice(&to.octets());
    header
}
