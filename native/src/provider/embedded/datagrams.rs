//! Sending datagrams. A sender has an unreliable link, made on first use, to each queue pair that it
//! reaches, so datagrams travel as other sends do.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::doorway::Doorway;
use super::faults::Loss;
use super::groups::{self, Role};
use super::link::Link;
use super::pairing::Tie;
use super::payload::{Payload, Span};
use super::queue_pair::QueuePair;
use super::request::{Extra, Obstacle, Request, Step, Stop};
use super::switchboard;
use super::wire::{Note, Wire};
use crate::abi::codes::status;
use crate::provider::gid;
use crate::sync::gate::{self, Guard};

/// How long a receiver that has been stopped may hold up the datagrams behind its own.
const PATIENCE: Duration = Duration::from_secs(1);

/// A queue key with this bit stands for the sender's own.
const OWN_KEY: u32 = 1 << 31;

/// Who gets what is sent to each GID and queue pair number.
#[derive(Default)]
pub struct Audiences {
    all: BTreeMap<(u128, u32), Audience>,
    /// The lane that the current datagram has come to, once it has begun.
    next_lane: Option<usize>,
    pub loss: Loss,
    pub own_key: u32,
}

#[derive(Default)]
struct Audience {
    lanes: Vec<Lane>,
    /// For a group.
    seat: Option<Doorway>,
    is_complete: bool,
}

struct Lane {
    /// Declared before `tie`, since hanging up says that we are done with the peer's memory.
    link: Option<Link>,
    /// `None` once the lane is dead.
    tie: Option<Arc<Tie>>,
    seat: u32,
    waiting_since: Option<Instant>,
}

impl Audiences {
    pub fn is_between_requests(&self) -> bool {
        self.next_lane.is_none()
    }

    pub fn abandon(&mut self) {
        if self.next_lane.take().is_some() {
            self.lanes().filter_map(|lane| lane.link.as_mut()).for_each(Link::abandon);
        }
    }

    pub fn clear(&mut self) {
        self.all.clear();
        self.next_lane = None;
    }

    fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.all.values_mut().flat_map(|audience| &mut audience.lanes)
    }

    /// The place for the link over a wire that we dialled.
    pub fn link_on(&mut self, wire: &Wire) -> Option<&mut Option<Link>> {
        let lane = self.lanes().find(|lane| lane.is_on(wire))?;
        lane.waiting_since = None;
        Some(&mut lane.link)
    }

    pub fn lose(&mut self, wire: &Wire) {
        self.lanes().filter(|lane| lane.is_on(wire)).for_each(Lane::kill);
        if self.is_between_requests() {
            self.all.retain(|_, audience| {
                audience.seat.is_some() || audience.lanes.iter().any(Lane::is_alive)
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
        if self.is_between_requests() && (from.inbox.is_silent() || self.loss.strikes()) {
            return Ok(());
        }
        let audience = self.all.entry((gid.to_bits(), request.remote_key)).or_default();
        if self.next_lane.is_none()
            && !(audience.is_complete && audience.lanes.iter().all(Lane::is_alive))
        {
            audience.complete(from, gid, request.remote_key)?;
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
        for (at, lane) in audience.lanes.iter_mut().enumerate().skip(self.next_lane.unwrap_or(0)) {
            self.next_lane = Some(at);
            lane.deliver(request, key, &whole, guard)?;
        }
        self.next_lane = None;
        Ok(())
    }
}

impl Audience {
    /// Calls the receivers that we have no live lane to. One that cannot be reached gets nothing.
    #[cold]
    fn complete(&mut self, from: &QueuePair, gid: Ipv6Addr, number: u32) -> Step {
        self.lanes.retain(Lane::is_alive);
        let wires = if gid::is_group(gid) {
            if self.seat.is_none() {
                let (me, address) = (from.me.clone(), (gid.to_bits(), number));
                let look_again = move |audiences: &mut Audiences| {
                    audiences.all.get_mut(&address).map(|audience| audience.is_complete = false)
                };
                let seat = groups::take_seat(gid, Role::Sender, move |_, _| {
                    me.upgrade().inspect(|me| {
                        _ = me.adjust(&gate::enter(), |outlet| look_again(&mut outlet.audiences))
                    });
                });
                self.seat = Some(seat.map_err(|_| Stop::Fail(status::LOCAL_OPERATION))?);
            }
            groups::call(gid, Role::Member, |seat| self.lanes.iter().all(|lane| lane.seat != seat))
        } else {
            Vec::from_iter(switchboard::dial(gid).map(|wire| (0, wire)))
        };
        let board = &from.domain.device.board;
        for (seat, wire) in wires {
            wire.send(
                Note::Call { process: board.process, from: from.number, to: number },
                &[board.file.as_fd()],
            );
            self.lanes.push(Lane {
                link: None,
                tie: Tie::new(Arc::new(wire), from.me.clone()).ok(),
                seat,
                waiting_since: None,
            });
        }
        self.is_complete = self.seat.is_some() || !self.lanes.is_empty();
        Ok(())
    }
}

impl Lane {
    fn is_on(&self, wire: &Wire) -> bool {
        self.tie.as_ref().is_some_and(|tie| tie.is_on(wire))
    }

    #[inline(always)]
    fn is_alive(&self) -> bool {
        self.tie.is_some() && !self.link.as_ref().is_some_and(|link| link.inbox.has_failed())
    }

    fn kill(&mut self) {
        self.link = None;
        self.tie = None;
    }

    #[inline(always)]
    fn deliver(&mut self, request: &Request, key: u32, whole: &Payload<'_>, guard: &Guard) -> Step {
        let step = match &mut self.link {
            Some(link)
                if link.is_between_requests()
                    && link.inbox.flags().queue_key.load(Relaxed) != key =>
            {
                Ok(())
            }
            Some(link) => link.perform(request, whole, guard),
            None if self.tie.is_some() => Err(Stop::Wait(Obstacle::Answer)),
            None => Ok(()),
        };
        if !matches!(step, Err(Stop::Wait(_))) {
            self.waiting_since = None;
            return step;
        }
        if self.waiting_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            // That obstacle has the progress thread look again even if no answer comes.
            return Err(Stop::Wait(Obstacle::Silence));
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
