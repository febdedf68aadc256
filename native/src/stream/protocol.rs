//! One side of the rsockets protocol, with no device, thread or clock: what it may send, and which
//! control messages are due.

use super::flow_control::{InboundFlow, OutboundFlow};
use super::wire_format::{Immediate, REMOTE_BUFFER_SIZE, RemoteBuffer, Violation};

#[derive(Debug)]
pub struct Protocol {
    pub inbound: InboundFlow,
    pub outbound: OutboundFlow,
    pub is_input_shut_down: bool,
    pub is_output_shut_down: bool,
    /// The peer will send no more, and has said so.
    pub peer_has_shut_down: bool,
    /// The peer will neither send nor read any more.
    pub peer_has_disconnected: bool,
    pub was_reset: bool,
    /// Written bytes wait for room at the peer, and the end of the stream must wait behind them.
    pub has_queued_data: bool,
    owes_reset: bool,
    has_sent_shutdown: bool,
    has_sent_disconnect: bool,
}

/// A message that carries no data, and so needs no credit.
#[derive(Debug, PartialEq, Eq)]
pub struct ControlMessage {
    pub immediate: Immediate,
    /// The number of the advertisement that it carries.
    pub advertisement: Option<u64>,
}

impl Protocol {
    pub fn new(half_size: u32, credits: u16) -> Self {
        Self {
            inbound: InboundFlow::new(half_size, credits),
            outbound: OutboundFlow::default(),
            is_input_shut_down: false,
            is_output_shut_down: false,
            peer_has_shut_down: false,
            peer_has_disconnected: false,
            was_reset: false,
            has_queued_data: false,
            owes_reset: false,
            has_sent_shutdown: false,
            has_sent_disconnect: false,
        }
    }

    /// Handles a message that wrote `written` bytes. `read_slot` reads a slot of our target list.
    #[inline(always)]
    pub fn on_message(
        &mut self,
        bits: u32,
        written: u32,
        read_slot: impl FnOnce(usize) -> [u8; REMOTE_BUFFER_SIZE],
    ) -> Result<(), Violation> {
        match Immediate::parse(bits)? {
            _ if self.peer_has_disconnected => {}
            Immediate::Data(_) if self.peer_has_shut_down => {
                return Err("data after the end of its stream");
            }
            Immediate::Data(length) if length != written => {
                return Err("data of another length than it said");
            }
            Immediate::Data(length) => {
                self.inbound.on_data(length)?;
                if self.is_input_shut_down {
                    self.inbound.consume(length);
                }
            }
            Immediate::Credit(limit) => {
                self.outbound.raise_limit(limit)?;
                if written != 0 {
                    self.outbound.on_advertisement(RemoteBuffer::parse(
                        read_slot(self.outbound.next_slot()),
                        false,
                    )?)?;
                }
            }
            Immediate::Shutdown => self.peer_has_shut_down = true,
            Immediate::Disconnect => self.on_peer_disconnect(),
            Immediate::Reset => (self.was_reset, self.peer_has_disconnected) = (true, true),
            Immediate::Keepalive => {}
        }
        Ok(())
    }

    /// The peer has gone. Unless it sent a reset, that is a normal end of the stream, as it is on
    /// TCP when a process is killed.
    pub fn on_peer_disconnect(&mut self) {
        self.peer_has_shut_down |= !self.was_reset;
        self.peer_has_disconnected = true;
    }

    /// Discards what is unread, and whatever arrives later.
    pub fn shut_down_input(&mut self) {
        self.is_input_shut_down = true;
        self.inbound.consume(self.inbound.unread());
    }

    /// As on TCP, closing with bytes unread resets the connection.
    pub fn close(&mut self, reset: bool) {
        self.owes_reset |= reset || self.inbound.unread() > 0;
        self.is_output_shut_down = true;
        self.shut_down_input();
    }

    /// Resets the connection, and keeps what has arrived readable.
    pub fn abort(&mut self) {
        (self.owes_reset, self.is_output_shut_down) = (true, true);
    }

    /// Whether neither side has closed.
    pub fn is_open(&self) -> bool {
        !(self.peer_has_disconnected || self.is_closing())
    }

    #[inline(always)]
    fn is_closing(&self) -> bool {
        self.is_input_shut_down && self.is_output_shut_down
    }

    #[inline(always)]
    fn is_finished(&self) -> bool {
        // Our close still answers a peer that has disconnected. rsockets waits for its disconnect
        // to be acknowledged, and on Soft-RoCE it waits for ever if our queue pair is destroyed
        // first. It accepts our own disconnect instead.
        self.has_sent_disconnect
            || if self.peer_has_disconnected {
                !self.is_closing()
            } else {
                self.has_sent_shutdown && self.peer_has_shut_down
            }
    }

    /// Whether a shutdown, a disconnect or a reset is due.
    #[inline(always)]
    fn owes_shutdown(&self) -> bool {
        self.is_output_shut_down
            && (self.owes_reset
                || (!self.has_queued_data && (self.is_input_shut_down || !self.has_sent_shutdown)))
    }

    /// Whether queued bytes still have somebody to go to. A reset drops them, as on TCP.
    pub fn may_send_data(&self) -> bool {
        !self.owes_reset && !self.peer_has_disconnected
    }

    pub fn has_more_to_send(&self) -> bool {
        self.has_queued_data || self.has_control_message()
    }

    #[inline(always)]
    pub fn has_control_message(&self) -> bool {
        (self.owes_shutdown() || self.inbound.owes_grant()) && !self.is_finished()
    }

    /// The next control message that is due. It counts as sent, so the caller must send it.
    pub fn next_control_message(&mut self) -> Option<ControlMessage> {
        if !self.has_control_message() {
            return None;
        }
        if !self.owes_shutdown() {
            let (limit, advertisement) = self.inbound.grant();
            return Some(ControlMessage { immediate: Immediate::Credit(limit), advertisement });
        }
        let immediate = if std::mem::take(&mut self.owes_reset) && !self.peer_has_disconnected {
            (self.is_input_shut_down, self.has_queued_data) = (true, false);
            Immediate::Reset
        } else if self.is_input_shut_down || self.peer_has_shut_down {
            self.has_sent_disconnect = true;
            Immediate::Disconnect
        } else {
            self.has_sent_shutdown = true;
            Immediate::Shutdown
        };
        Some(ControlMessage { immediate, advertisement: None })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::stream::wire_format::Hello;

    /// Each message in `arriving` is its immediate data, the address that it writes, and the bytes.
    struct Side {
        protocol: Protocol,
        ring: Vec<u8>,
        arriving: VecDeque<(Immediate, u64, Vec<u8>)>,
        written: u64,
        read: u64,
    }

    fn pair(sizes: [(u32, u16); 2]) -> [Side; 2] {
        [0, 1].map(|at| {
            let ((half_size, credits), (length, peer_credits)) = (sizes[at], sizes[1 - at]);
            let mut protocol = Protocol::new(half_size, credits);
            let ring = RemoteBuffer { length, ..RemoteBuffer::default() };
            protocol.outbound =
                OutboundFlow::new(&Hello { credits: peer_credits, ring, ..Hello::default() });
            let ring = vec![0; 2 * half_size as usize];
            Side { protocol, ring, arriving: VecDeque::new(), written: 0, read: 0 }
        })
    }

    fn byte(at: u64) -> u8 {
        (at % 251) as u8
    }

    impl Side {
        fn write(&mut self, peer: &mut Self, wanted: u32) {
            let length = wanted.min(self.protocol.outbound.room());
            if length > 0 {
                let bytes = (0..length.into()).map(|at| byte(self.written + at)).collect();
                let target = self.protocol.outbound.spend(length);
                peer.arriving.push_back((Immediate::Data(length), target.address, bytes));
                self.written += u64::from(length);
            }
        }

        fn read(&mut self, wanted: u32) {
            let (offset, length) = self.protocol.inbound.readable();
            for found in &self.ring[offset as usize..][..length.min(wanted) as usize] {
                assert_eq!(*found, byte(self.read));
                self.read += 1;
            }
            self.protocol.inbound.consume(length.min(wanted));
        }

        fn progress(&mut self, peer: &mut Self, max_messages: usize) {
            for (immediate, address, bytes) in
                self.arriving.drain(..max_messages.min(self.arriving.len()))
            {
                if let Immediate::Data(_) = immediate {
                    self.ring[address as usize..][..bytes.len()].copy_from_slice(&bytes);
                }
                let slot = |index| {
                    assert_eq!(index as u64, address);
                    bytes[..].try_into().unwrap()
                };
                self.protocol.on_message(immediate.to_bits(), bytes.len() as u32, slot).unwrap();
            }
            let length = self.ring.len() as u32 / 2;
            while let Some(ControlMessage { immediate, advertisement }) =
                self.protocol.next_control_message()
            {
                let half_at = |number| RemoteBuffer {
                    address: number % 2 * u64::from(length),
                    key: 0,
                    length,
                };
                let bytes = advertisement.map(|number| half_at(number).to_bytes(false).to_vec());
                peer.arriving.push_back((
                    immediate,
                    advertisement.unwrap_or(0) % 2,
                    bytes.unwrap_or_default(),
                ));
            }
        }
    }

    fn sent_immediates(protocol: &mut Protocol) -> Vec<Immediate> {
        let all =
            std::iter::from_fn(|| protocol.next_control_message()).map(|message| message.immediate);
        all.filter(|immediate| !matches!(immediate, Immediate::Credit(_))).collect()
    }

    fn on_message(
        protocol: &mut Protocol,
        immediate: Immediate,
        written: u32,
    ) -> Result<(), Violation> {
        protocol.on_message(immediate.to_bits(), written, |_| {
            RemoteBuffer { length: 8, ..RemoteBuffer::default() }.to_bytes(false)
        })
    }

    #[test]
    fn the_counters_wrap() {
        let [mut near, mut far] = pair([(16, 4), (16, 4)]);
        for _ in 0..70_000 {
            near.write(&mut far, 1);
            far.progress(&mut near, 9);
            far.read(1);
            near.progress(&mut far, 9);
        }
        assert_eq!(far.read, 70_000);
    }

    #[test]
    fn each_way_to_close_sends_what_rsockets_expects() {
        let fresh = || Protocol::new(8, 4);
        let mut half_closed = fresh();
        half_closed.is_output_shut_down = true;
        assert_eq!(sent_immediates(&mut half_closed), [Immediate::Shutdown]);
        half_closed.shut_down_input();
        assert_eq!(sent_immediates(&mut half_closed), [Immediate::Disconnect]);

        let mut second = fresh();
        on_message(&mut second, Immediate::Shutdown, 0).unwrap();
        second.is_output_shut_down = true;
        assert_eq!(sent_immediates(&mut second), [Immediate::Disconnect]);

        let mut after_disconnect = fresh();
        on_message(&mut after_disconnect, Immediate::Disconnect, 0).unwrap();
        after_disconnect.is_output_shut_down = true;
        assert_eq!(after_disconnect.next_control_message().map(|message| message.immediate), None);
        after_disconnect.close(true);
        assert_eq!(sent_immediates(&mut after_disconnect), [Immediate::Disconnect]);

        let mut with_unread = fresh();
        on_message(&mut with_unread, Immediate::Data(1), 1).unwrap();
        with_unread.close(false);
        assert_eq!(sent_immediates(&mut with_unread), [Immediate::Reset, Immediate::Disconnect]);
    }

    #[test]
    fn a_protocol_violation_is_caught() {
        let fresh = || pair([(8, 2), (8, 2)]).into_iter().next().unwrap().protocol;
        for messages in [
            &[(Immediate::Data(9), 9)][..],
            &[(Immediate::Data(8), 8), (Immediate::Data(1), 1)],
            &[(Immediate::Data(1), 1); 3],
            &[(Immediate::Data(2), 1)],
            &[(Immediate::Shutdown, 0), (Immediate::Data(1), 1)],
            &[(Immediate::Credit(3), 0)],
            &[(Immediate::Credit(1), 0)],
            &[(Immediate::Credit(2), 16); 2],
        ] {
            let mut protocol = fresh();
            let outcomes = Vec::from_iter(messages.iter().map(|(immediate, written)| {
                on_message(&mut protocol, *immediate, *written).is_ok()
            }));
            assert_eq!(
                outcomes.iter().position(|is_ok| !is_ok),
                Some(messages.len() - 1),
                "{messages:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_byte_arrives_in_order_and_neither_side_stays_stalled(
            sizes in [(1..40u32, 1..9u16), (1..40u32, 1..9u16)],
            steps in prop::collection::vec((0..6u8, 1..50u32), 0..300),
        ) {
            let [mut near, mut far] = pair(sizes);
            for (step, amount) in steps {
                let (own, peer) = if step < 3 { (&mut near, &mut far) } else { (&mut far, &mut near) };
                match step % 3 {
                    0 => own.write(peer, amount),
                    1 => own.read(amount),
                    _ => own.progress(peer, amount as usize % 4),
                }
            }
            for _ in 0..4 {
                near.progress(&mut far, usize::MAX);
                far.progress(&mut near, usize::MAX);
                [&mut near, &mut far].into_iter().for_each(|side| side.read(u32::MAX));
            }
            prop_assert_eq!((near.read, far.read), (far.written, near.written));
            prop_assert!(near.protocol.outbound.room() > 0 && far.protocol.outbound.room() > 0);
        }

        #[test]
        fn whatever_a_peer_sends_reads_stay_inside_the_ring(
            messages in prop::collection::vec((0..8u32, 0..12u32, any::<[u8; REMOTE_BUFFER_SIZE]>(), 0..12u32), 0..60),
        ) {
            let mut protocol = pair([(8, 4), (8, 4)]).into_iter().next().unwrap().protocol;
            for (opcode, value, slot, wanted) in messages {
                let _ = protocol.on_message((opcode & 5) << 29 | value, value, |_| slot);
                let (offset, length) = protocol.inbound.readable();
                prop_assert!(offset + length <= 16 && protocol.inbound.unread() <= 16);
                protocol.inbound.consume(length.min(wanted));
                let room = protocol.outbound.room().min(wanted);
                (room > 0).then(|| protocol.outbound.spend(room));
                while protocol.next_control_message().is_some() {}
            }
        }
    }
}
