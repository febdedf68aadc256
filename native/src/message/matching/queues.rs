//! Queues of one table's ids, from which any member can be removed in constant time.
//!
//! They are doubly linked through a vector that is indexed as the table is, so they allocate only
//! when the table grows.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::iter::successors;

use crate::message::table::{Id, index_of};

/// No table gives out this id.
const NONE: Id = 0;

#[inline(always)]
fn some(id: Id) -> Option<Id> {
    (id != NONE).then_some(id)
}

/// Every search, lookup and change goes through this file, so the tests count work here.
#[inline(always)]
fn count_step() {
    #[cfg(test)]
    super::tests::STEPS.set(super::tests::STEPS.get() + 1);
}

#[derive(Clone, Copy, Default)]
struct Ends {
    first: Id,
    last: Id,
}

/// The ids before and after each member.
#[derive(Default)]
struct Neighbours(Vec<(Id, Id)>);

impl Neighbours {
    #[inline(always)]
    fn of(&self, id: Id) -> (Id, Id) {
        count_step();
        self.0[index_of(id)]
    }

    #[inline(always)]
    fn push(&mut self, ends: &mut Ends, id: Id) {
        count_step();
        if index_of(id) >= self.0.len() {
            self.grow_for(id);
        }
        self.0[index_of(id)] = (ends.last, NONE);
        match ends.last {
            NONE => ends.first = id,
            last => self.0[index_of(last)].1 = id,
        }
        ends.last = id;
    }

    #[cold]
    fn grow_for(&mut self, id: Id) {
        self.0.resize(index_of(id) + 1, (NONE, NONE));
    }

    #[inline(always)]
    fn remove(&mut self, ends: &mut Ends, id: Id) {
        let (before, after) = self.of(id);
        match before {
            NONE => ends.first = after,
            _ => self.0[index_of(before)].1 = after,
        }
        match after {
            NONE => ends.last = before,
            _ => self.0[index_of(after)].0 = before,
        }
    }

    fn onwards_from(&self, first: Option<Id>) -> impl Iterator<Item = Id> {
        successors(first, |id| some(self.of(*id).1))
    }
}

#[derive(Default)]
pub struct Queue {
    ends: Ends,
    neighbours: Neighbours,
}

impl Queue {
    #[inline(always)]
    pub fn first(&self) -> Option<Id> {
        some(self.ends.first)
    }

    #[inline(always)]
    pub fn push(&mut self, id: Id) {
        self.neighbours.push(&mut self.ends, id);
    }

    /// The id must be a member.
    #[inline(always)]
    pub fn remove(&mut self, id: Id) {
        self.neighbours.remove(&mut self.ends, id);
    }

    pub fn iter(&self) -> impl Iterator<Item = Id> {
        self.neighbours.onwards_from(self.first())
    }

    /// The members at the end that pass the test, in order. It does not visit those before them.
    pub fn suffix(&self, test: impl Fn(Id) -> bool) -> impl Iterator<Item = Id> {
        let backwards = successors(some(self.ends.last), |id| some(self.neighbours.of(*id).0));
        self.neighbours.onwards_from(backwards.take_while(|id| test(*id)).last())
    }
}

/// A queue for each key. An id is in at most one of them, and an empty one takes no room.
pub struct Queues<K> {
    /// One queue is kept outside the map, so that nothing is hashed while there is only one.
    inline: Option<(K, Ends)>,
    /// A peer chooses the tags in the keys. The standard hasher has a secret random key, so the
    /// peer cannot make them collide.
    others: HashMap<K, Ends>,
    neighbours: Neighbours,
}

impl<K> Default for Queues<K> {
    fn default() -> Self {
        Self { inline: None, others: HashMap::new(), neighbours: Neighbours::default() }
    }
}

impl<K: Copy + Eq + Hash> Queues<K> {
    pub fn first(&self, key: K) -> Option<Id> {
        count_step();
        match self.inline {
            Some((inline, ends)) if inline == key => Some(ends.first),
            _ => self.others.get(&key).map(|ends| ends.first),
        }
    }

    /// The member that follows this one in its queue.
    pub fn after(&self, id: Id) -> Option<Id> {
        some(self.neighbours.of(id).1)
    }

    pub fn is_first(&self, id: Id) -> bool {
        self.neighbours.of(id).0 == NONE
    }

    pub fn iter(&self, key: K) -> impl Iterator<Item = Id> {
        self.neighbours.onwards_from(self.first(key))
    }

    pub fn push(&mut self, key: K, id: Id) {
        let ends = match &mut self.inline {
            Some((inline, ends)) if *inline == key => ends,
            vacant @ None if !self.others.contains_key(&key) => {
                &mut vacant.insert((key, Ends::default())).1
            }
            _ => self.others.entry(key).or_default(),
        };
        self.neighbours.push(ends, id);
    }

    /// The id must be a member of this key's queue.
    pub fn remove(&mut self, key: K, id: Id) {
        if let Some((_, ends)) = self.inline.as_mut().filter(|(inline, _)| *inline == key) {
            self.neighbours.remove(ends, id);
            if ends.first == NONE {
                self.inline = None;
            }
        } else if let Entry::Occupied(mut ends) = self.others.entry(key) {
            self.neighbours.remove(ends.get_mut(), id);
            if ends.get().first == NONE {
                ends.remove();
            }
        }
    }
}
