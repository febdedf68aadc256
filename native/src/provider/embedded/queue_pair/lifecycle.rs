//! A queue pair's states: its settings, its failure, its reset and its end.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::pairing::Peers;
use super::{ACTIVE_KEY_TIMEOUT, QueuePair};
use crate::abi::codes::queue_pair_state::*;
use crate::abi::codes::{access, attribute, defaults};
use crate::abi::records::{Attributes, Retries, Route};
use crate::error::{Result, fail};
use crate::provider::embedded::shm::receive_ring::{ACTIVE_NO_KEY, down};
use crate::provider::embedded::{MAX_READS, MTU};
use crate::reactor::Task;
use crate::sync::{barrier, gate};

#[derive(Default)]
pub struct Lifecycle {
    /// Its number in its receive queue. It is `None` once the queue pair is destroyed, which keeps
    /// completions from being made for it.
    pub member: Option<u32>,
    /// Held until the peer has been given it.
    pub ring_file: Option<OwnedFd>,
    pub is_introduced: bool,
    pub settings: Attributes,
    pub route: Route,
    pub peers: Peers,
    is_disconnected: bool,
    failed_at: Option<Instant>,
}

impl QueuePair {
    pub fn while_alive<T>(&self, action: impl FnOnce(&mut Lifecycle) -> T) -> Option<T> {
        let mut life = self.life.lock();
        life.member.is_some().then(|| action(&mut life))
    }

    /// Starts in the reset state, with an empty inbox.
    pub fn begin(&self, life: &mut Lifecycle, ring_file: OwnedFd) {
        let member = self.me.upgrade().map(|me| self.receive_queue.admit(me, &gate::enter()));
        *life = Lifecycle {
            member,
            ring_file: Some(ring_file),
            peers: std::mem::take(&mut life.peers),
            ..Lifecycle::default()
        };
        self.show_settings(life);
    }

    /// Puts what peers must obey where they can see it.
    pub fn show_settings(&self, life: &Lifecycle) {
        let (flags, settings) = (self.ring.flags(), &life.settings);
        let unserved = if settings.served_reads == 0 {
            access::REMOTE_READ | access::REMOTE_ATOMIC
        } else {
            0
        };
        flags.denied.store(!settings.access as u32 | unserved, Relaxed);
        flags.receiver_retry_timer.store(settings.receiver_retry_timer as u32, Relaxed);
        for ring in life.peers.children.iter().map(|child| &child.ring).chain([&self.ring]) {
            ring.flags().queue_key.store(settings.queue_key as u32, Relaxed);
        }
        self.ring.set_down(down::PORT_DOWN, self.domain.device.port_is_down.load(SeqCst));
    }

    /// Takes a step that the state machine allows.
    pub fn step(&self, life: &mut Lifecycle, change: &Attributes, route: &Route) -> Result<()> {
        let (state, given) = (change.state as u32, change.given as u32);
        match state {
            RESET => return self.reset(life),
            ERROR => {
                self.wind_down(life);
                return Ok(());
            }
            _ => {}
        }
        let settings = merged(life.settings, change);
        if settings.partition_key_index != 0
            || settings.served_reads.max(settings.issued_reads) > MAX_READS
        {
            return Err(fail!(
                ARGUMENT,
                "Cannot change a queue pair's state: the embedded device has one partition key, at \
                 index 0, and allows {MAX_READS} reads at a time. Ask for no more."
            ));
        }
        let pairs = state == READY_TO_RECEIVE && !self.is_datagram();
        let socket = if pairs { self.dial_peer(route, settings.peer_number as u32)? } else { None };
        life.settings = settings;
        if given & attribute::ROUTE != 0 {
            life.route = *route;
        }
        self.show_settings(life);
        self.set_patience(&settings, &gate::enter());
        self.adjust(&gate::enter(), |dispatcher| {
            (dispatcher.state, dispatcher.datagrams.own_key) = (state, settings.queue_key as u32);
            dispatcher.owes_drain_event |= given & attribute::DRAIN_EVENT != 0;
            if given & attribute::SEND_SEQUENCE != 0 {
                dispatcher.sequence = Some(settings.send_sequence as u32);
            }
        });
        if pairs { self.pair(life, socket) } else { Ok(()) }
    }

    /// Gives the queue pair the settings that the connection manager would. Sends wait in the
    /// backlog until there is a link.
    pub fn activate(&self, retries: &Retries, type_of_service: u8) {
        self.while_alive(|life| {
            life.settings = Attributes {
                path_mtu: MTU,
                served_reads: defaults::READS.into(),
                issued_reads: defaults::READS.into(),
                receiver_retry_timer: defaults::RECEIVER_RETRY_TIMER.into(),
                ack_timeout: u8::try_from(retries.ack_timeout)
                    .map_or(defaults::ACK_TIMEOUT.into(), u64::from),
                retries: retries.unanswered,
                receiver_retries: retries.receiver,
                ..life.settings
            };
            life.route =
                Route { port: 1, traffic_class: type_of_service.into(), ..Route::default() };
            self.show_settings(life);
            self.set_patience(&life.settings, &gate::enter());
            self.adjust(&gate::enter(), |dispatcher| {
                dispatcher.state = dispatcher.state.max(READY_TO_SEND)
            });
        });
    }

    /// Enters the error state because the connection has ended.
    pub fn disconnect(&self) {
        self.while_alive(|life| {
            life.is_disconnected = true;
            self.wind_down(life);
        });
    }

    /// Flushes both queues. Receives go back to the program only once no peer can be writing to
    /// them; until then the progress thread keeps looking.
    pub fn wind_down(&self, life: &mut Lifecycle) {
        if let Some(parent) = &self.parent {
            return parent.fail();
        }
        let receivers = || life.peers.children.iter().map(|child| &**child).chain([self]);
        receivers().for_each(|receiver| receiver.ring.set_down(down::FAILED, true));
        let waited = life.failed_at.get_or_insert_with(Instant::now).elapsed();
        self.stop_sending(&gate::enter());
        barrier::across_processes();
        let active_key = receivers().map(Self::active_key).max().unwrap_or(0);
        // A peer that is stopped with no key showing can write only to the inbox.
        if active_key > ACTIVE_NO_KEY
            || (active_key == ACTIVE_NO_KEY && waited < ACTIVE_KEY_TIMEOUT)
        {
            return self
                .run_later((waited / 8).clamp(Duration::from_millis(1), ACTIVE_KEY_TIMEOUT));
        }
        life.peers.children.drain(..).for_each(|child| child.retire(false));
        self.start_flushing_receives(&gate::enter());
        self.mourn_peer();
        if life.is_disconnected {
            self.forget_peer();
        }
    }

    pub fn mourn_peer(&self) {
        if self.peer_has_left() && self.ring.header().active_key.0.swap(0, SeqCst) != 0 {
            // It died at work, perhaps between disarming our queue and raising the event.
            self.receive_queue.raise_event();
        }
    }

    /// Parts from every peer and both completion queues. Completions that it has made stay there.
    pub fn withdraw(&self, life: &mut Lifecycle, waits_for_visitor: bool) {
        self.abandon_sends(&gate::enter());
        self.ring.set_down(down::FAILED, true);
        life.peers.children.drain(..).for_each(|child| child.retire(true));
        if life.is_introduced && waits_for_visitor {
            barrier::across_processes();
            self.await_visitor(|active_key| active_key != 0);
        }
        let guard = gate::enter();
        self.settle_claims(&guard);
        self.send_queue.forget(self, None, &guard);
        self.receive_queue.forget(self, life.member.take(), &guard);
        drop(guard);
        self.domain.connected.lock().remove(&self.serial);
        self.forget_peer();
        life.peers.part();
    }

    fn purge(&self) {
        let ids = [&self.receive_queue, &self.send_queue]
            .map(|queue| queue.purge(self.number, &gate::enter()));
        *self.dropped_ids.lock() = ids.concat();
        gate::synchronize();
    }

    fn reset(&self, life: &mut Lifecycle) -> Result<()> {
        self.withdraw(life, true);
        self.purge();
        self.renew_receives(&gate::enter());
        let renewed = self.ring.renew();
        match renewed {
            Ok(ring_file) => {
                self.renew_sends(&gate::enter());
                self.begin(life, ring_file);
                Ok(())
            }
            Err(error) => {
                // It stays in its error state, and may be reset again.
                life.member =
                    self.me.upgrade().map(|me| self.receive_queue.admit(me, &gate::enter()));
                Err(error)
            }
        }
    }

    pub fn end(&self, life: &mut Lifecycle) {
        self.withdraw(life, true);
        self.purge();
        *life = Lifecycle::default();
        self.domain.device.directory.remove(self.number);
    }

    pub fn is_receiving(&self) -> bool {
        !self.ring.has_failed() && self.send_state(&gate::enter()) >= READY_TO_RECEIVE
    }
}

impl Task for QueuePair {
    fn run(self: Arc<Self>) {
        self.while_alive(|life| {
            if self.ring.has_failed() {
                self.wind_down(life)
            } else {
                self.look_at_backlog(&gate::enter())
            }
        });
    }
}

fn merged(mut settings: Attributes, change: &Attributes) -> Attributes {
    macro_rules! take {
        ($($bit:ident => $field:ident),*) => {$(
            if change.given as u32 & attribute::$bit != 0 {
                settings.$field = change.$field;
            }
        )*};
    }
    take! {
        PORT => port, PARTITION_KEY_INDEX => partition_key_index, QUEUE_KEY => queue_key, ACCESS => access,
        PATH_MTU => path_mtu, PEER_NUMBER => peer_number, RECEIVE_SEQUENCE => receive_sequence,
        SEND_SEQUENCE => send_sequence, SERVED_READS => served_reads, ISSUED_READS => issued_reads,
        RECEIVER_RETRY_TIMER => receiver_retry_timer, ACK_TIMEOUT => ack_timeout, RETRIES => retries,
        RECEIVER_RETRIES => receiver_retries
    }
    settings
}
