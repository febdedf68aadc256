//! The receives that wait for a message.
//!
//! Receives with equal filters share a queue, and only its first can be next. Finding those that
//! match a message takes one lookup for each shape of filter in use, however many receives wait.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::filter::{Filter, Shape};
use super::message::Message;
use super::queues::{Queue, Queues};
use crate::message::table::{Id, Table};

struct Receive {
    filter: Filter,
    token: u64,
    /// Counts up, so the oldest has the least.
    serial: u64,
    is_woken: bool,
}

#[derive(Default)]
pub struct PendingReceives {
    table: Table<Receive>,
    last_serial: u64,
    by_age: Queue,
    by_filter: Queues<Filter>,
    /// Each shape in use, and how many receives have it.
    shapes: Vec<(Shape, usize)>,
    /// The serials and ids of the receives that must search again.
    woken: BinaryHeap<Reverse<(u64, Id)>>,
    /// The receives up to `indexed_serial`. Only a cancel adds to it, so that a program which never
    /// cancels does not pay for it.
    by_token: HashMap<u64, Id>,
    indexed_serial: u64,
}

impl PendingReceives {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.by_age.first().is_none()
    }

    pub fn push(&mut self, filter: Filter, token: u64) {
        self.last_serial += 1;
        let (filter, serial) = (filter.normalized(), self.last_serial);
        let id = self.table.insert(Receive { filter, token, serial, is_woken: false });
        self.by_age.push(id);
        self.by_filter.push(filter, id);
        match self.shapes.iter_mut().find(|(shape, _)| *shape == filter.shape()) {
            Some((_, count)) => *count += 1,
            None => self.shapes.push((filter.shape(), 1)),
        }
    }

    fn remove(&mut self, id: Id) -> u64 {
        let Receive { filter, token, serial, .. } = self.table[id];
        self.table.remove(id);
        self.by_age.remove(id);
        self.by_filter.remove(filter, id);
        if serial <= self.indexed_serial {
            self.by_token.remove(&token);
        }
        if let Some(at) = self.shapes.iter().position(|(shape, _)| *shape == filter.shape()) {
            self.shapes[at].1 -= 1;
            if self.shapes[at].1 == 0 {
                self.shapes.swap_remove(at);
            }
        }
        token
    }

    /// Returns the token of the receive that it removed.
    pub fn remove_oldest_for(&mut self, message: &Message) -> Option<u64> {
        let very_oldest = self.by_age.first()?;
        let id = if self.table[very_oldest].filter.matches(message) {
            very_oldest
        } else {
            self.shapes
                .iter()
                .filter_map(|(shape, _)| self.by_filter.first(shape.filter_for(message)))
                .min_by_key(|id| self.table[*id].serial)?
        };
        Some(self.remove(id))
    }

    /// Wakes the first receive of each filter that matches the message.
    #[inline(always)]
    pub fn wake_for(&mut self, message: &Message) {
        for at in 0..self.shapes.len() {
            if let Some(id) = self.by_filter.first(self.shapes[at].0.filter_for(message)) {
                self.wake(id);
            }
        }
    }

    pub fn wake_naming(&mut self, peer: Id) {
        let is_due = |id: &Id| self.table[*id].filter.peer == peer && self.by_filter.is_first(*id);
        for id in Vec::from_iter(self.by_age.iter().filter(is_due)) {
            self.wake(id);
        }
    }

    fn wake(&mut self, id: Id) {
        let receive = &mut self.table[id];
        if !std::mem::replace(&mut receive.is_woken, true) {
            self.woken.push(Reverse((receive.serial, id)));
        }
    }

    #[inline(always)]
    pub fn next_woken(&mut self) -> Option<(Id, Filter)> {
        let Reverse((_, id)) = self.woken.pop()?;
        let receive = &mut self.table[id];
        receive.is_woken = false;
        Some((id, receive.filter))
    }

    pub fn finish(&mut self, id: Id) -> u64 {
        if let Some(next) = self.by_filter.after(id) {
            self.wake(next);
        }
        self.remove(id)
    }

    /// No receive may be woken at the time.
    pub fn cancel(&mut self, token: u64) -> bool {
        debug_assert!(self.woken.is_empty());
        let indexed_serial = std::mem::replace(&mut self.indexed_serial, self.last_serial);
        for id in self.by_age.suffix(|id| self.table[id].serial > indexed_serial) {
            self.by_token.insert(self.table[id].token, id);
        }
        self.by_token.get(&token).copied().map(|id| self.remove(id)).is_some()
    }

    /// Oldest first.
    pub fn tokens(&self) -> impl Iterator<Item = u64> {
        self.by_age.iter().map(|id| self.table[id].token)
    }
}
