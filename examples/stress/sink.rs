//! The sink of a batched pool: it is down now and then, and refuses the tasks that would panic.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use ringpool::policy::Backoff;
use ringpool::{Batch, Failure};

use crate::book::{Ticket, planned_panic};
use crate::scenario::{BRIEF, pick};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub(crate) most: usize,
    lingers: bool,
    retries: bool,
}

/// How many tasks were in the calls that failed.
#[derive(Default)]
pub(crate) struct Failures {
    pub(crate) down: AtomicU64,
    pub(crate) panicked: AtomicU64,
}

impl Batching {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        Self {
            most: pick(rng, [1, 5, 64, 500]),
            lingers: rng.bool(),
            retries: rng.bool(),
        }
    }

    pub(crate) fn batch(self) -> Batch {
        Batch::new(self.most)
            .linger(u32::from(self.lingers) * 4 * BRIEF)
            .retry_for(u32::from(self.retries) * 30 * BRIEF)
            .backoff(Backoff::fixed(BRIEF))
    }

    pub(crate) fn send(self, tickets: &[Ticket], failures: &Failures) -> Result<(), Failure> {
        let count = tickets.len();
        assert!((1..=self.most).contains(&count), "a batch of {count}");
        if tickets.iter().any(|ticket| ticket.panics) {
            if fastrand::bool() {
                return Err(Failure::permanent("planned"));
            }
            failures.panicked.fetch_add(count as u64, Relaxed);
            planned_panic();
        }
        if tickets.iter().any(|ticket| ticket.spins > 0) && fastrand::u32(..4) == 0 {
            failures.down.fetch_add(count as u64, Relaxed);
            return Err(Failure::retry("planned"));
        }
        tickets.iter().for_each(Ticket::deliver);
        Ok(())
    }
}
