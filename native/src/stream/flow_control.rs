//! Flow control: ring space and message credits, in each direction.

use super::wire_format::{Area, Greeting, SLOTS, Violation};

/// What we may send.
#[derive(Debug, Default)]
pub struct Outflow {
    sent: u16,
    limit: u16,
    credits: u16,
    /// What is left of the peer's offers. `current` is being used, and `refilled` comes next.
    offers: [Area; SLOTS],
    current: usize,
    refilled: usize,
}

impl Outflow {
    pub fn new(peer: &Greeting) -> Self {
        let offers = [peer.ring, Area::default()];
        Self { limit: peer.credits, credits: peer.credits, offers, refilled: 1, ..Self::default() }
    }

    /// The most that the next message may hold.
    #[inline(always)]
    pub fn room(&self) -> u32 {
        if self.sent == self.limit { 0 } else { self.offers[self.current % SLOTS].length }
    }

    /// Uses a credit and `length` bytes of the room. Returns where they go.
    #[inline(always)]
    pub fn spend(&mut self, length: u32) -> Area {
        let offer = &mut self.offers[self.current % SLOTS];
        let target = Area { length, ..*offer };
        offer.address += u64::from(length);
        offer.length -= length;
        self.current = (self.current + usize::from(offer.length == 0)) % SLOTS;
        self.sent = self.sent.wrapping_add(1);
        target
    }

    pub fn raise_limit(&mut self, limit: u16) -> Result<(), Violation> {
        let (before, after) = (self.limit.wrapping_sub(self.sent), limit.wrapping_sub(self.sent));
        if !(before..=self.credits).contains(&after) {
            return Err("credit that it cannot have, or took some back");
        }
        self.limit = limit;
        Ok(())
    }

    /// The slot of our target list that the peer's next offer is in.
    pub fn next_slot(&self) -> usize {
        self.refilled
    }

    pub fn take_offer(&mut self, offer: Area) -> Result<(), Violation> {
        if self.offers[self.refilled].length != 0 {
            return Err("an offer in place of one that is still in use");
        }
        self.offers[self.refilled] = offer;
        self.refilled = (self.refilled + 1) % SLOTS;
        Ok(())
    }
}

/// What the peer may send, and what it has sent. Credit is given for messages that have arrived, read
/// or not, so that small writes fill the ring as they would fill a TCP buffer.
#[derive(Debug)]
pub struct Inflow {
    half: u32,
    credits: u16,
    messages: u16,
    limit: u16,
    /// How many halves have been offered since the start.
    offers: u64,
    pub arrived: u64,
    /// What is left of the half that the peer is filling, or 0 between two.
    unfilled: u32,
    taken: u64,
    /// `taken`, as an offset in the ring.
    next: u32,
}

impl Inflow {
    pub fn new(half: u32, credits: u16) -> Self {
        let (arrived, unfilled, taken, next) = (0, 0, 0, 0);
        Self {
            half,
            credits,
            messages: 0,
            limit: credits,
            offers: 1,
            arrived,
            unfilled,
            taken,
            next,
        }
    }

    #[inline(always)]
    pub fn arrive(&mut self, length: u32) -> Result<(), Violation> {
        if self.unfilled == 0 && self.arrived < self.offers * u64::from(self.half) {
            self.unfilled = self.half;
        }
        if length > self.unfilled || self.messages == self.limit {
            return Err("more than the space or the credit that it was given");
        }
        self.unfilled -= length;
        self.arrived += u64::from(length);
        self.messages = self.messages.wrapping_add(1);
        Ok(())
    }

    #[inline(always)]
    pub fn unread(&self) -> u32 {
        (self.arrived - self.taken) as u32
    }

    /// The offset and length of the next unread bytes. They stop at the end of a half, so that it is
    /// offered again as soon as it can be.
    #[inline(always)]
    pub fn readable(&self) -> (u32, u32) {
        let end = if self.next < self.half { self.half } else { 2 * self.half };
        (self.next, self.unread().min(end - self.next))
    }

    /// `length` must not exceed what is unread.
    #[inline(always)]
    pub fn take(&mut self, length: u32) {
        self.taken += u64::from(length);
        self.next += length;
        if self.next >= 2 * self.half {
            self.next -= 2 * self.half;
        }
    }

    #[inline(always)]
    fn has_free_half(&self) -> bool {
        self.taken >= (self.offers - 1) * u64::from(self.half)
    }

    #[inline(always)]
    pub fn owes_grant(&self) -> bool {
        self.has_free_half() || self.limit.wrapping_sub(self.messages) <= self.credits / 2
    }

    /// Returns the new limit, and the number of the offer that goes with it, if one does.
    pub fn grant(&mut self) -> (u16, Option<u64>) {
        let offer = self.has_free_half().then_some(self.offers);
        self.offers += u64::from(offer.is_some());
        self.limit = self.messages.wrapping_add(self.credits);
        (self.limit, offer)
    }
}
