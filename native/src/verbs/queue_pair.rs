//! Queue pairs.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{CompletionQueue, Domain, within};
use crate::abi::records::QueuePairFacts;
use crate::error::{Result, fail};
use crate::handle::{self, Resource, named};
use crate::provider::{self, Sizes, same_device};

pub struct QueuePair {
    pub(super) backend: Arc<dyn provider::QueuePair>,
    pub(super) sizes: Sizes,
    pub(super) domain: u64,
    device: Arc<dyn provider::Device>,
    user: Mutex<User>,
}

enum User {
    Nobody,
    /// A connection, and how to end it.
    Connection(Box<dyn FnOnce() + Send>),
    Closed,
}

named!(QueuePair, QueuePair, "queue pair");

impl Resource for QueuePair {
    fn close(&self) {
        // SAFETY: posts reach the queue pair through its handle and inside the gate, and `close`
        // runs after both are past.
        unsafe { self.backend.destroy() };
        let user = std::mem::replace(&mut *self.user.lock(), User::Closed);
        if let User::Connection(end) = user {
            end();
        }
    }
}

impl QueuePair {
    /// `asked` holds both depths, both segment counts (0 for the default), and the inline size
    /// (negative for the default).
    pub fn create(
        domain: &Domain,
        queues: [&CompletionQueue; 2],
        asked: [i32; 5],
    ) -> Result<QueuePairFacts> {
        const ATTEMPT: &str = "create a queue pair";
        const DEFAULT_SEGMENTS: u64 = 4;
        let (facts, name) = (domain.device.facts(), domain.device.name());
        if let Some(stray) = queues.iter().find(|queue| !same_device(&queue.device, &domain.device))
        {
            return Err(fail!(
                ARGUMENT,
                "Cannot {ATTEMPT} on {name}: its completion queue belongs to {}. Create both on one device.",
                stray.device.name()
            ));
        }
        let depth =
            |asked: i32, what| within(asked.into(), facts.max_queue_depth, ATTEMPT, what, name);
        let segments = |asked: i32, what| match asked {
            0 => Ok(DEFAULT_SEGMENTS.min(facts.max_segments)),
            _ => within(asked.into(), facts.max_segments, ATTEMPT, what, name),
        };
        let [send_depth, receive_depth, send_segments, receive_segments, inline_size] = asked;
        let asked = Sizes {
            send_depth: depth(send_depth, "a send depth")? as u32,
            receive_depth: depth(receive_depth, "a receive depth")? as u32,
            send_segments: segments(send_segments, "a send segment count")? as u32,
            receive_segments: segments(receive_segments, "a receive segment count")? as u32,
            inline_size: inline_size.try_into().ok(),
        };
        let [send_queue, receive_queue] = queues.map(|queue| queue.backend.clone());
        let backend = domain.backend.clone().create_queue_pair(send_queue, receive_queue, asked)?;
        let (number, sizes, device) = (backend.number(), backend.sizes(), domain.device.clone());
        let created =
            Self { backend, sizes, domain: domain.serial, device, user: User::Nobody.into() };
        Ok(QueuePairFacts {
            handle: handle::insert(Arc::new(created))?,
            number: number.into(),
            send_depth: sizes.send_depth.into(),
            receive_depth: sizes.receive_depth.into(),
            send_segments: sizes.send_segments.into(),
            receive_segments: sizes.receive_segments.into(),
            inline_size: sizes.inline_size.unwrap_or(0).into(),
        })
    }

    pub fn state(&self) -> Result<u32> {
        self.backend.state()
    }

    /// Gives the queue pair to a connection on `device`, for good. Closing it will call `end`.
    pub fn claim(
        &self,
        device: &Arc<dyn provider::Device>,
        attempt: &str,
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Arc<dyn provider::QueuePair>> {
        if !same_device(device, &self.device) {
            return Err(fail!(
                ARGUMENT,
                "Cannot {attempt}: the connection is on {} and the queue pair on {}. Create the \
                 queue pair on the connection's device().",
                device.name(),
                self.device.name()
            ));
        }
        match &mut *self.user.lock() {
            User::Closed => Err(handle::closed(attempt, "queue pair")),
            User::Connection(_) => Err(fail!(
                STATE,
                "Cannot {attempt}: the queue pair was given to a connection before. Create a new \
                 one for each attempt."
            )),
            user @ User::Nobody => {
                *user = User::Connection(Box::new(end));
                Ok(self.backend.clone())
            }
        }
    }
}
