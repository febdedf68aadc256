//! One side of a stream, apart from any device, thread or clock: what it may send, and what it owes.

use super::flow_control::{Inflow, Outflow};
use super::wire_format::{AREA, Area, Violation, Word};

#[derive(Debug)]
pub struct Protocol {
    pub inflow: Inflow,
    pub outflow: Outflow,
    pub reads_shut: bool,
    pub writes_shut: bool,
    /// The peer will send no more, and has said so.
    pub peer_shut: bool,
    /// The peer takes no more either.
    pub peer_left: bool,
    pub was_reset: bool,
    owes_reset: bool,
    said_shutdown: bool,
    said_disconnect: bool,
}

/// A message that needs no credit.
#[derive(Debug, PartialEq, Eq)]
pub struct Duty {
    pub word: Word,
    /// The number of the offer that it carries.
    pub offer: Option<u64>,
}

impl Protocol {
    pub fn new(half: u32, credits: u16) -> Self {
        Self {
            inflow: Inflow::new(half, credits),
            outflow: Outflow::default(),
            reads_shut: false,
            writes_shut: false,
            peer_shut: false,
            peer_left: false,
            was_reset: false,
            owes_reset: false,
            said_shutdown: false,
            said_disconnect: false,
        }
    }

    /// Takes a message that wrote `written` bytes. `slot` reads a slot of our target list.
    #[inline(always)]
    pub fn hear(
        &mut self,
        bits: u32,
        written: u32,
        slot: impl FnOnce(usize) -> [u8; AREA],
    ) -> Result<(), Violation> {
        match Word::parse(bits)? {
            _ if self.peer_left => {}
            Word::Data(_) if self.peer_shut => return Err("data after the end of its stream"),
            Word::Data(length) if length != written => {
                return Err("data of another length than it said");
            }
            Word::Data(length) => {
                self.inflow.arrive(length)?;
                if self.reads_shut {
                    self.inflow.take(length);
                }
            }
            Word::Credit(limit) => {
                self.outflow.raise_limit(limit)?;
                if written != 0 {
                    self.outflow.take_offer(Area::parse(slot(self.outflow.next_slot()), false)?)?;
                }
            }
            Word::Shutdown => self.peer_shut = true,
            Word::Disconnect => self.see_off(),
            Word::Reset => (self.was_reset, self.peer_left) = (true, true),
            Word::Idle => {}
        }
        Ok(())
    }

    /// The peer has gone. One that says nothing first ends its stream too, as a killed process does on TCP.
    pub fn see_off(&mut self) {
        self.peer_shut |= !self.was_reset;
        self.peer_left = true;
    }

    /// What is unread, and whatever comes later, is dropped.
    pub fn shut_reads(&mut self) {
        self.reads_shut = true;
        self.inflow.take(self.inflow.unread());
    }

    /// As on TCP, leaving with bytes unread resets the connection.
    pub fn leave(&mut self, abruptly: bool) {
        self.owes_reset |= abruptly || self.inflow.unread() > 0;
        self.writes_shut = true;
        self.shut_reads();
    }

    /// Resets the connection, and keeps what has arrived readable.
    pub fn give_up(&mut self) {
        (self.owes_reset, self.writes_shut) = (true, true);
    }

    #[inline(always)]
    fn is_over(&self) -> bool {
        // A close answers a peer that has left. rsockets waits for its disconnect to be acknowledged,
        // and on Soft-RoCE waits for ever if our queue pair goes first. It takes ours in place of that.
        let is_closing = self.reads_shut && self.writes_shut;
        self.said_disconnect
            || if self.peer_left { !is_closing } else { self.said_shutdown && self.peer_shut }
    }

    #[inline(always)]
    fn owes_farewell(&self) -> bool {
        self.writes_shut && (self.owes_reset || self.reads_shut || !self.said_shutdown)
    }

    #[inline(always)]
    pub fn has_duty(&self) -> bool {
        (self.owes_farewell() || self.inflow.owes_grant()) && !self.is_over()
    }

    /// The next message that is owed, which the caller must send.
    pub fn next_duty(&mut self) -> Option<Duty> {
        if !self.has_duty() {
            return None;
        }
        if !self.owes_farewell() {
            let (limit, offer) = self.inflow.grant();
            return Some(Duty { word: Word::Credit(limit), offer });
        }
        let word = if std::mem::take(&mut self.owes_reset) && !self.peer_left {
            self.reads_shut = true;
            Word::Reset
        } else if self.reads_shut || self.peer_shut {
            self.said_disconnect = true;
            Word::Disconnect
        } else {
            self.said_shutdown = true;
            Word::Shutdown
        };
        Some(Duty { word, offer: None })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::stream::wire_format::Greeting;

    /// Messages on their way, each a word and what it writes where.
    struct Side {
        protocol: Protocol,
        ring: Vec<u8>,
        arriving: VecDeque<(Word, u64, Vec<u8>)>,
        written: u64,
        read: u64,
    }

    fn pair(sizes: [(u32, u16); 2]) -> [Side; 2] {
        [0, 1].map(|at| {
            let ((half, credits), (length, theirs)) = (sizes[at], sizes[1 - at]);
            let mut protocol = Protocol::new(half, credits);
            let ring = Area { length, ..Area::default() };
            protocol.outflow =
                Outflow::new(&Greeting { credits: theirs, ring, ..Greeting::default() });
            let ring = vec![0; 2 * half as usize];
            Side { protocol, ring, arriving: VecDeque::new(), written: 0, read: 0 }
        })
    }

    fn byte(at: u64) -> u8 {
        (at % 251) as u8
    }

    impl Side {
        fn write(&mut self, peer: &mut Self, wanted: u32) {
            let length = wanted.min(self.protocol.outflow.room());
            if length > 0 {
                let bytes = (0..length.into()).map(|at| byte(self.written + at)).collect();
                let target = self.protocol.outflow.spend(length);
                peer.arriving.push_back((Word::Data(length), target.address, bytes));
                self.written += u64::from(length);
            }
        }

        fn read(&mut self, wanted: u32) {
            let (offset, length) = self.protocol.inflow.readable();
            for found in &self.ring[offset as usize..][..length.min(wanted) as usize] {
                assert_eq!(*found, byte(self.read));
                self.read += 1;
            }
            self.protocol.inflow.take(length.min(wanted));
        }

        fn pump(&mut self, peer: &mut Self, most: usize) {
            for (word, address, bytes) in self.arriving.drain(..most.min(self.arriving.len())) {
                if let Word::Data(_) = word {
                    self.ring[address as usize..][..bytes.len()].copy_from_slice(&bytes);
                }
                let slot = |index| {
                    assert_eq!(index as u64, address);
                    bytes[..].try_into().unwrap()
                };
                self.protocol.hear(word.to_bits(), bytes.len() as u32, slot).unwrap();
            }
            let length = self.ring.len() as u32 / 2;
            while let Some(Duty { word, offer }) = self.protocol.next_duty() {
                let area =
                    |number| Area { address: number % 2 * u64::from(length), key: 0, length };
                let bytes = offer.map(|number| area(number).to_bytes(false).to_vec());
                peer.arriving.push_back((word, offer.unwrap_or(0) % 2, bytes.unwrap_or_default()));
            }
        }
    }

    fn words(protocol: &mut Protocol) -> Vec<Word> {
        let all = std::iter::from_fn(|| protocol.next_duty()).map(|duty| duty.word);
        all.filter(|word| !matches!(word, Word::Credit(_))).collect()
    }

    fn hear(protocol: &mut Protocol, word: Word, written: u32) -> Result<(), Violation> {
        protocol.hear(word.to_bits(), written, |_| {
            Area { length: 8, ..Area::default() }.to_bytes(false)
        })
    }

    #[test]
    fn the_counters_wrap() {
        let [mut near, mut far] = pair([(16, 4), (16, 4)]);
        for _ in 0..70_000 {
            near.write(&mut far, 1);
            far.pump(&mut near, 9);
            far.read(1);
            near.pump(&mut far, 9);
        }
        assert_eq!(far.read, 70_000);
    }

    #[test]
    fn each_ending_says_what_rsockets_expects() {
        let fresh = || Protocol::new(8, 4);
        let mut half_closed = fresh();
        half_closed.writes_shut = true;
        assert_eq!(words(&mut half_closed), [Word::Shutdown]);
        half_closed.shut_reads();
        assert_eq!(words(&mut half_closed), [Word::Disconnect]);

        let mut second = fresh();
        hear(&mut second, Word::Shutdown, 0).unwrap();
        second.writes_shut = true;
        assert_eq!(words(&mut second), [Word::Disconnect]);

        let mut left = fresh();
        hear(&mut left, Word::Disconnect, 0).unwrap();
        left.writes_shut = true;
        assert_eq!(left.next_duty().map(|duty| duty.word), None);
        left.leave(true);
        assert_eq!(words(&mut left), [Word::Disconnect]);

        let mut with_unread = fresh();
        hear(&mut with_unread, Word::Data(1), 1).unwrap();
        with_unread.leave(false);
        assert_eq!(words(&mut with_unread), [Word::Reset, Word::Disconnect]);
    }

    #[test]
    fn a_peer_that_oversteps_is_caught() {
        let fresh = || pair([(8, 2), (8, 2)]).into_iter().next().unwrap().protocol;
        for messages in [
            &[(Word::Data(9), 9)][..],
            &[(Word::Data(8), 8), (Word::Data(1), 1)],
            &[(Word::Data(1), 1); 3],
            &[(Word::Data(2), 1)],
            &[(Word::Shutdown, 0), (Word::Data(1), 1)],
            &[(Word::Credit(3), 0)],
            &[(Word::Credit(1), 0)],
            &[(Word::Credit(2), 16); 2],
        ] {
            let mut protocol = fresh();
            let outcomes = Vec::from_iter(
                messages.iter().map(|(word, written)| hear(&mut protocol, *word, *written).is_ok()),
            );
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
                    _ => own.pump(peer, amount as usize % 4),
                }
            }
            for _ in 0..4 {
                near.pump(&mut far, usize::MAX);
                far.pump(&mut near, usize::MAX);
                [&mut near, &mut far].into_iter().for_each(|side| side.read(u32::MAX));
            }
            prop_assert_eq!((near.read, far.read), (far.written, near.written));
            prop_assert!(near.protocol.outflow.room() > 0 && far.protocol.outflow.room() > 0);
        }

        #[test]
        fn whatever_a_peer_sends_reads_stay_inside_the_ring(
            messages in prop::collection::vec((0..8u32, 0..12u32, any::<[u8; AREA]>(), 0..12u32), 0..60),
        ) {
            let mut protocol = pair([(8, 4), (8, 4)]).into_iter().next().unwrap().protocol;
            for (opcode, value, slot, wanted) in messages {
                let _ = protocol.hear((opcode & 5) << 29 | value, value, |_| slot);
                let (offset, length) = protocol.inflow.readable();
                prop_assert!(offset + length <= 16 && protocol.inflow.unread() <= 16);
                protocol.inflow.take(length.min(wanted));
                let room = protocol.outflow.room().min(wanted);
                (room > 0).then(|| protocol.outflow.spend(room));
                while protocol.next_duty().is_some() {}
            }
        }
    }
}
