//! A queue pair's changes of state: its start, its steps towards sending, its failure, its reset
//! and its end.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::QueuePair;
use super::connected_peer::ACTIVE_KEY_TIMEOUT;
use super::context::Context;
use super::datagram_sources::DatagramSources;
use super::pairing::Pairing;
use crate::abi::codes::queue_pair_state::{ERROR, READY_TO_RECEIVE, READY_TO_SEND, RESET};
use crate::abi::codes::{access, attribute, defaults};
use crate::abi::records::{Attributes, Retries, Route};
use crate::error::{Result, fail};
use crate::provider::embedded::send::retry_policy::RetryPolicy;
use crate::provider::embedded::shm::receive_ring::{ACTIVE_NO_KEY, down};
use crate::provider::embedded::{MAX_READS, MTU};
use crate::sync::{barrier, gate};

/// All of a queue pair that changes off the data path. Each method takes the queue pair that it is
/// part of.
#[derive(Default)]
pub struct Lifecycle {
    pub context: Context,
    pub pairing: Pairing,
    pub sources: DatagramSources,
    is_disconnected: bool,
    failed_at: Option<Instant>,
}

impl Lifecycle {
    /// Starts in the reset state, with an empty ring.
    pub fn begin(&mut self, queue_pair: &QueuePair, ring_file: OwnedFd) {
        let member = queue_pair.receive_queue.join_completion_queue();
        self.context = Context { member, ring_file: Some(ring_file), ..Context::default() };
        (self.is_disconnected, self.failed_at) = (false, None);
        self.publish_attributes(queue_pair);
    }

    /// Copies the attributes that peers must obey into the ring.
    pub fn publish_attributes(&self, queue_pair: &QueuePair) {
        let (ring, attributes) = (queue_pair.ring(), &self.context.attributes);
        let unserved = if attributes.served_reads == 0 {
            access::REMOTE_READ | access::REMOTE_ATOMIC
        } else {
            0
        };
        ring.flags().denied.store(!attributes.access as u32 | unserved, Relaxed);
        ring.flags().receiver_retry_timer.store(attributes.receiver_retry_timer as u32, Relaxed);
        for receiver in self.sources.children().chain([queue_pair]) {
            receiver.ring().flags().queue_key.store(attributes.queue_key as u32, Relaxed);
        }
        ring.set_down(down::PORT_DOWN, queue_pair.domain.device.port_is_down.load(SeqCst));
    }

    /// Takes a step that the state machine allows, as `ibv_modify_qp` does.
    pub fn modify(
        &mut self,
        queue_pair: &QueuePair,
        change: &Attributes,
        route: &Route,
    ) -> Result<()> {
        let (state, given) = (change.state as u32, change.given as u32);
        match state {
            RESET => return self.reset(queue_pair),
            ERROR => {
                self.enter_error_state(queue_pair);
                return Ok(());
            }
            _ => {}
        }
        let attributes = self.context.attributes_after(change);
        if attributes.partition_key_index != 0
            || attributes.served_reads.max(attributes.issued_reads) > MAX_READS
        {
            return Err(fail!(
                ARGUMENT,
                "Cannot change a queue pair's state: the embedded device has one partition key, at \
                 index 0, and allows {MAX_READS} reads at a time. Ask for no more."
            ));
        }
        let connects = state == READY_TO_RECEIVE && !queue_pair.is_datagram();
        let socket = if connects {
            Pairing::reach_peer(queue_pair, route, attributes.peer_number as u32)?
        } else {
            None
        };
        self.context.attributes = attributes;
        if given & attribute::ROUTE != 0 {
            self.context.route = *route;
        }
        self.apply_attributes(queue_pair);
        queue_pair.update_dispatcher(|dispatcher| {
            (dispatcher.state, dispatcher.datagrams.own_key) = (state, attributes.queue_key as u32);
            dispatcher.owes_drain_event |= given & attribute::DRAIN_EVENT != 0;
            if given & attribute::SEND_SEQUENCE != 0 {
                dispatcher.sequence = Some(attributes.send_sequence as u32);
            }
        });
        if connects { self.pairing.start(queue_pair, &mut self.context, socket) } else { Ok(()) }
    }

    /// Gives the queue pair the attributes that rdma_cm would. Sends wait in the backlog until
    /// there is a link.
    pub fn activate(&mut self, queue_pair: &QueuePair, retries: &Retries, type_of_service: u8) {
        self.context.attributes = Attributes {
            path_mtu: MTU,
            served_reads: defaults::READS.into(),
            issued_reads: defaults::READS.into(),
            receiver_retry_timer: defaults::RECEIVER_RETRY_TIMER.into(),
            ack_timeout: u8::try_from(retries.ack_timeout)
                .map_or(defaults::ACK_TIMEOUT.into(), u64::from),
            retries: retries.unanswered,
            receiver_retries: retries.receiver,
            ..self.context.attributes
        };
        self.context.route =
            Route { port: 1, traffic_class: type_of_service.into(), ..Route::default() };
        self.apply_attributes(queue_pair);
        queue_pair
            .update_dispatcher(|dispatcher| dispatcher.state = dispatcher.state.max(READY_TO_SEND));
    }

    fn apply_attributes(&self, queue_pair: &QueuePair) {
        self.publish_attributes(queue_pair);
        let policy = RetryPolicy::for_transport(queue_pair.transport, &self.context.attributes);
        queue_pair.send_queue.set_retry_policy(policy, &gate::enter());
    }

    pub fn disconnect(&mut self, queue_pair: &QueuePair) {
        self.is_disconnected = true;
        self.enter_error_state(queue_pair);
    }

    /// Flushes both queues. Receives go back to the program only once no peer can be writing to
    /// them, and until then the progress thread calls this again and again.
    pub fn enter_error_state(&mut self, queue_pair: &QueuePair) {
        if let Some(parent) = &queue_pair.receive_queue.parent {
            return parent.fail();
        }
        let receivers = || self.sources.children().chain([queue_pair]);
        receivers().for_each(|receiver| receiver.ring().set_down(down::FAILED, true));
        let waited = self.failed_at.get_or_insert_with(Instant::now).elapsed();
        queue_pair.send_queue.flush(queue_pair, &gate::enter());
        // After this a peer either sees the failure, or we see its active key.
        barrier::across_processes();
        let active_key = receivers().map(QueuePair::active_key).max().unwrap_or(0);
        // A peer that is stopped while it uses no key can write only to the ring, so that wait
        // ends.
        if active_key > ACTIVE_NO_KEY
            || (active_key == ACTIVE_NO_KEY && waited < ACTIVE_KEY_TIMEOUT)
        {
            let delay = (waited / 8).clamp(Duration::from_millis(1), ACTIVE_KEY_TIMEOUT);
            return queue_pair.run_later(delay);
        }
        self.sources.close_all(false);
        queue_pair.receive_queue.start_flushing(queue_pair, &gate::enter());
        queue_pair.recover_from_dead_peer();
        if self.is_disconnected {
            queue_pair.peer.clear(queue_pair.domain.device);
        }
    }

    /// Leaves every peer and both completion queues. Completions that it has made stay there.
    pub fn detach(&mut self, queue_pair: &QueuePair, waits_for_peer: bool) {
        let QueuePair { send_queue, receive_queue, peer, domain, .. } = queue_pair;
        send_queue.discard(queue_pair, &gate::enter());
        queue_pair.ring().set_down(down::FAILED, true);
        self.sources.close_all(true);
        if self.context.has_sent_info && waits_for_peer {
            barrier::across_processes();
            peer.wait_while_active(queue_pair.ring(), |active_key| active_key != 0);
        }
        let guard = gate::enter();
        receive_queue.release_claims(peer, &guard);
        send_queue.completion_queue.remove(queue_pair, None, &guard);
        receive_queue.completion_queue.remove(queue_pair, self.context.member.take(), &guard);
        drop(guard);
        domain.connected.lock().remove(&queue_pair.serial);
        peer.clear(domain.device);
        self.pairing.reset();
    }

    fn reset(&mut self, queue_pair: &QueuePair) -> Result<()> {
        self.detach(queue_pair, true);
        queue_pair.purge_completions();
        queue_pair.receive_queue.reset(&gate::enter());
        match queue_pair.ring().renew() {
            Ok(ring_file) => {
                queue_pair.send_queue.reset(&gate::enter());
                self.begin(queue_pair, ring_file);
                Ok(())
            }
            Err(error) => {
                // It stays in its error state, and may be reset again.
                self.context.member = queue_pair.receive_queue.join_completion_queue();
                Err(error)
            }
        }
    }

    pub fn destroy(&mut self, queue_pair: &QueuePair) {
        self.detach(queue_pair, true);
        queue_pair.purge_completions();
        *self = Self::default();
        queue_pair.domain.device.directory.remove(queue_pair.number);
    }
}
