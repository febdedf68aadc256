//! Sending datagrams. A sender has an unreliable link, made on first use, to each queue pair that it
//! reaches, so datagrams travel as other sends do.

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
use crate::provider::embedded::queue_pair::pairing::SocketReader;
use crate::provider::gid;
use crate::sync::gate::{self, Guard};

/// How long a receiver that has been stopped may hold up the datagrams behind its own.
const PATIENCE: Duration = Duration::from_secs(1);

/// A queue key with this bit stands for the sender's own.
const OWN_KEY: u32 = 1 << 31;

/// Who gets what is sent to each GID and queue pair number.
#[derive(Default)]
pub struct DatagramSender {
    all: BTreeMap<(u128, u32), Destination>,
    /// The lane that the current datagram has come to, once it has begun.
    next_recipient: Option<usize>,
    pub loss: Loss,
    pub own_key: u32,
}

#[derive(Default)]
struct Destination {
    recipients: Vec<Recipient>,
    /// For a group.
    seat: Option<UnixAcceptor>,
    is_complete: bool,
}

struct Recipient {
    /// Declared before `reader`, since hanging up says that we are done with the peer's memory.
    link: Option<Link>,
    /// `None` once the lane is dead.
    reader: Option<Arc<SocketReader>>,
    seat: u32,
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
        self.all.clear();
        self.next_recipient = None;
    }

    fn recipients(&mut self) -> impl Iterator<Item = &mut Recipient> {
        self.all.values_mut().flat_map(|destination| &mut destination.recipients)
    }

    /// The place for the link over a wire that we dialled.
    pub fn link_on(&mut self, socket: &ControlSocket) -> Option<&mut Option<Link>> {
        let recipient = self.recipients().find(|recipient| recipient.is_on(socket))?;
        recipient.waiting_since = None;
        Some(&mut recipient.link)
    }

    pub fn lose(&mut self, socket: &ControlSocket) {
        self.recipients().filter(|recipient| recipient.is_on(socket)).for_each(Recipient::kill);
        if self.is_between_requests() {
            self.all.retain(|_, destination| {
                destination.seat.is_some() || destination.recipients.iter().any(Recipient::is_alive)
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
        if self.is_between_requests() && (from.ring.is_down() || self.loss.drops_next()) {
            return Ok(());
        }
        let destination = self.all.entry((gid.to_bits(), request.remote_key)).or_default();
        if self.next_recipient.is_none()
            && !(destination.is_complete && destination.recipients.iter().all(Recipient::is_alive))
        {
            destination.complete(from, gid, request.remote_key)?;
        }
        let mut header = routing_header(
            from.domain.device.gid(),
            gid,
            traffic_class,
            flow_label,
            local.length(),
        );
        let mut whole = Payload::new();
        whole.push(Span::over(&mut header));
        whole.append(local);

        let key = if queue_key & OWN_KEY == 0 { queue_key } else { self.own_key };
        for (at, recipient) in
            destination.recipients.iter_mut().enumerate().skip(self.next_recipient.unwrap_or(0))
        {
            self.next_recipient = Some(at);
            recipient.deliver(request, key, &whole, guard)?;
        }
        self.next_recipient = None;
        Ok(())
    }
}

impl Destination {
    /// Calls the receivers that we have no live lane to. One that cannot be reached gets nothing.
    #[cold]
    fn complete(&mut self, from: &QueuePair, gid: Ipv6Addr, number: u32) -> Step {
        self.recipients.retain(Recipient::is_alive);
        let wires = if gid::is_group(gid) {
            if self.seat.is_none() {
                let (me, address) = (from.me.clone(), (gid.to_bits(), number));
                let look_again = move |datagrams: &mut DatagramSender| {
                    datagrams
                        .all
                        .get_mut(&address)
                        .map(|destination| destination.is_complete = false)
                };
                let seat = multicast::listen(gid, Role::Sender, move |_, _| {
                    me.upgrade().inspect(|me| {
                        _ = me.adjust(&gate::enter(), |dispatcher| {
                            look_again(&mut dispatcher.datagrams)
                        })
                    });
                });
                self.seat = Some(seat.map_err(|_| Stop::Fail(status::LOCAL_OPERATION))?);
            }
            multicast::call(gid, Role::Member, |seat| {
                self.recipients.iter().all(|recipient| recipient.seat != seat)
            })
        } else {
            Vec::from_iter(directory::connect_to(gid).map(|socket| (0, socket)))
        };
        let key_table = &from.domain.device.key_table;
        for (seat, socket) in wires {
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
                seat,
                waiting_since: None,
            });
        }
        self.is_complete = self.seat.is_some() || !self.recipients.is_empty();
        Ok(())
    }
}

impl Recipient {
    fn is_on(&self, socket: &ControlSocket) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.is_on(socket))
    }

    #[inline(always)]
    fn is_alive(&self) -> bool {
        self.reader.is_some() && !self.link.as_ref().is_some_and(|link| link.ring.has_failed())
    }

    fn kill(&mut self) {
        self.link = None;
        self.reader = None;
    }

    #[inline(always)]
    fn deliver(&mut self, request: &Request, key: u32, whole: &Payload<'_>, guard: &Guard) -> Step {
        let step = match &mut self.link {
            Some(link)
                if link.is_between_requests()
                    && link.ring.flags().queue_key.load(Relaxed) != key =>
            {
                Ok(())
            }
            Some(link) => link.perform(request, whole, guard),
            None if self.reader.is_some() => Err(Stop::Wait(WaitReason::Reply)),
            None => Ok(()),
        };
        if !matches!(step, Err(Stop::Wait(_))) {
            self.waiting_since = None;
            return step;
        }
        if self.waiting_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            // That obstacle has the progress thread look again even if no answer comes.
            return Err(Stop::Wait(WaitReason::NoAck));
        }
        // A call that is still unanswered stays overdue, so later datagrams do not wait for it.
        if self.link.is_some() {
            self.kill();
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
