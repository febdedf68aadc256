//! Fault injection, with which users test their own programs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::device::shared;
use super::queue_pair::QueuePair;
use super::shm::receive_ring::down;
use crate::abi::codes::device_event::{PORT_DOWN, PORT_UP};
use crate::error::{Result, fail};
use crate::provider::{self, downcast};

/// Which of a queue pair's datagrams are lost.
#[derive(Clone, Copy, Default)]
pub struct Loss {
    /// How many of the next ones.
    pub count: u64,
    /// The chance for each one after those, out of 2^32.
    pub chance: u64,
    pub seed: u64,
}

impl Loss {
    #[inline(always)]
    pub fn drops_next(&mut self) -> bool {
        if self.count > 0 {
            self.count -= 1;
            return true;
        }
        self.chance > 0 && self.next_random() < self.chance
    }

    /// The top half of a linear congruential sequence, which is the same for a seed in every
    /// release.
    fn next_random(&mut self) -> u64 {
        self.seed = self
            .seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        self.seed >> 32
    }
}

pub fn set_port_down(is_down: bool) -> Result<()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (device, _lock) = (shared()?, ONE_AT_A_TIME.lock());
    if device.port_is_down.swap(is_down, SeqCst) != is_down {
        device
            .directory
            .queue_pairs()
            .iter()
            .for_each(|queue_pair| queue_pair.lifecycle.lock().publish_attributes(queue_pair));
        device.events.publish(if is_down { PORT_DOWN } else { PORT_UP }, 1);
    }
    Ok(())
}

/// Makes a connection stop delivering, as if its cable were cut.
pub fn cut(queue_pair: Arc<dyn provider::QueuePair>) -> Result<()> {
    let queue_pair: Arc<QueuePair> = downcast(queue_pair)?;
    if queue_pair.is_datagram() {
        return Err(fail!(
            ARGUMENT,
            "Cannot cut a datagram queue pair: it has no connection. Drop its datagrams instead."
        ));
    }
    queue_pair.ring().set_down(down::CUT, true);
    Ok(())
}

/// Makes the next send request complete with `status`.
pub fn fail_next(queue_pair: Arc<dyn provider::QueuePair>, status: u32) -> Result<()> {
    downcast::<QueuePair>(queue_pair)?
        .update_dispatcher(|dispatcher| dispatcher.injected_failure = Some(status));
    Ok(())
}

pub fn drop_datagrams(queue_pair: Arc<dyn provider::QueuePair>, loss: Loss) -> Result<()> {
    let queue_pair: Arc<QueuePair> = downcast(queue_pair)?;
    if !queue_pair.is_datagram() {
        return Err(fail!(
            ARGUMENT,
            "Cannot drop the datagrams of a connected queue pair: it sends none. Cut it instead."
        ));
    }
    queue_pair.update_dispatcher(|dispatcher| dispatcher.datagrams.loss = loss);
    Ok(())
}
