//! Which receive gets which message. This is only data: `receive.rs` fetches and delivers.
//!
//! Of one link's messages that match, a receive may take only the earliest, and only once all of it
//! has arrived. Of the receives that may take a message, the oldest does.
//!
//! Between events, no waiting receive can take anything. A change to a message can therefore help
//! only the receives that match it, so those alone are *woken* to search again.

mod filter; // What a receive asks for.
mod message; // A message that no receive has taken yet.
mod pending_receives; // The receives that wait, by filter and by token.
mod queues; // Queues from which any member can be removed at once.
mod tag_index; // The messages by their tags.
#[cfg(test)]
mod tests;
mod unexpected; // The messages in the order of arrival, and the search among them.

pub use self::filter::{ANY, Filter};
pub use self::message::{Body, Message};
use self::pending_receives::PendingReceives;
use self::unexpected::{Found, UnexpectedMessages};
use super::table::Id;

/// One endpoint's unexpected messages and waiting receives.
#[derive(Default)]
pub struct Matcher {
    messages: UnexpectedMessages,
    receives: PendingReceives,
}

impl Matcher {
    #[inline(always)]
    pub fn has_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    #[inline(always)]
    pub fn has_receives(&self) -> bool {
        !self.receives.is_empty()
    }

    #[inline(always)]
    pub fn message(&self, id: Id) -> Option<&Message> {
        self.messages.get(id)
    }

    /// Ends the oldest receive that matches a message which has just arrived, and returns its token.
    /// The message and all earlier ones of its link must be complete, so that no receive waits for
    /// one of those instead.
    pub fn claim_receive(&mut self, message: &Message) -> Option<u64> {
        self.receives.remove_oldest_for(message)
    }

    /// Queues a message that has just arrived, and wakes the receives that match it.
    #[inline(always)]
    pub fn add_message(&mut self, message: Message) {
        self.receives.wake_for(&message);
        self.messages.push(message);
    }

    /// The very oldest message, if the receive may take it. That is usual, and needs no search.
    #[inline(always)]
    pub fn ready_at_front(&self, filter: Filter) -> Option<Id> {
        self.messages.ready_at_front(filter)
    }

    /// Finds what a receive may take, and what must be fetched for it. `None` if nothing matches.
    pub fn search(&mut self, filter: Filter) -> Option<Found> {
        self.messages.search(filter)
    }

    /// Removes the message that a search found ready.
    #[inline(always)]
    pub fn take(&mut self, id: Id) -> Message {
        self.messages.remove(id)
    }

    /// The link's earliest message that is only announced.
    pub fn next_announced(&self, link: Id) -> Option<Id> {
        self.messages.next_announced(link)
    }

    /// Records that a fetch has started or finished. A finished one wakes the receives that match.
    pub fn set_body(&mut self, id: Id, body: Body) {
        let message = self.messages.set_body(id, body);
        if message.is_complete() {
            self.receives.wake_for(message);
        }
    }

    /// Records that a search asked for this message, and that there was no memory to fetch it.
    pub fn defer_fetch(&mut self, id: Id) {
        self.messages.defer(id);
    }

    /// Wakes the receives that match a message whose fetch was deferred.
    pub fn wake_deferred(&mut self) {
        while let Some(message) = self.messages.pop_deferred() {
            self.receives.wake_for(message);
        }
    }

    /// Wakes the receives that name this peer, which may be [`ANY`].
    pub fn wake_naming(&mut self, peer: Id) {
        self.receives.wake_naming(peer);
    }

    /// Removes the messages that `predicate` picks, and wakes the receives that matched them. It
    /// sees them in the order of arrival.
    pub fn remove_messages(&mut self, predicate: impl FnMut(&Message) -> bool) -> Vec<Message> {
        let removed = self.messages.remove_where(predicate);
        removed.iter().for_each(|message| self.receives.wake_for(message));
        removed
    }

    /// Makes a receive wait. Its search must just have found nothing ready.
    pub fn post(&mut self, filter: Filter, token: u64) {
        self.receives.push(filter, token);
    }

    /// The oldest woken receive. The caller searches for it, and it waits on unless it is finished.
    #[inline(always)]
    pub fn next_woken(&mut self) -> Option<(Id, Filter)> {
        self.receives.next_woken()
    }

    /// Ends a woken receive and returns its token. The next one with the same filter is woken.
    pub fn finish(&mut self, receive: Id) -> u64 {
        self.receives.finish(receive)
    }

    /// Returns false if no receive waits with this token.
    pub fn cancel(&mut self, token: u64) -> bool {
        self.receives.cancel(token)
    }

    /// Ends every receive, and returns their tokens, oldest first.
    pub fn cancel_all(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.receives).tokens().collect()
    }
}
