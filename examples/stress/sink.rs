//! The sink of a batched pool: it is down now and then, for a batch or a part of one, and refuses
//! the tasks that would panic.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use ringpool::policy::Backoff;
use ringpool::{Batch, Failure};

use crate::book::{Ticket, planned_panic, sometimes_park};
use crate::scenario::{BRIEF, one_in, pick};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub(crate) most: usize,
    lingers: bool,
    retry_for: Option<Duration>,
    pub(crate) isolates: bool,
    /// Whether it answers with `retry_after`.
    pub(crate) names_times: bool,
    parks: bool,
}

/// How many tasks were in the calls that failed.
#[derive(Default)]
pub(crate) struct Failures {
    pub(crate) down: AtomicU64,
    pub(crate) panicked: AtomicU64,
}

impl Batching {
    pub(crate) fn draw(rng: &mut Rng, parks: bool) -> Self {
        Self {
            most: pick(rng, [1, 5, 64, 500]),
            lingers: rng.bool(),
            retry_for: pick(rng, [None, Some(Duration::ZERO), Some(30 * BRIEF)]),
            isolates: one_in(rng, 3),
            names_times: one_in(rng, 3),
            parks,
        }
    }

    pub(crate) fn batch(self) -> Batch {
        let batch = Batch::new(self.most)
            .linger(u32::from(self.lingers) * 4 * BRIEF)
            .backoff(Backoff::fixed(BRIEF));
        let batch = self.retry_for.map_or(batch, |time| batch.retry_for(time));
        if self.isolates {
            batch.isolate_after(Duration::ZERO)
        } else {
            batch
        }
    }

    pub(crate) fn send(self, tickets: &[Ticket], failures: &Failures) -> Result<(), Failure> {
        let count = tickets.len();
        assert!((1..=self.most).contains(&count), "a batch of {count}");
        if self.parks {
            sometimes_park();
        }
        let has_bad = tickets.iter().any(|ticket| ticket.panics);
        let is_down = tickets.iter().any(|ticket| ticket.spins > 0) && fastrand::bool();
        if (has_bad || is_down) && fastrand::u32(..3) == 0 {
            return Err(write_some(tickets, failures));
        } else if has_bad && fastrand::bool() {
            return Err(Failure::permanent("planned"));
        } else if has_bad {
            failures.panicked.fetch_add(count as u64, Relaxed);
            planned_panic();
        } else if is_down {
            failures.down.fetch_add(count as u64, Relaxed);
            let wait = u32::from(self.names_times) * fastrand::u32(..60) * BRIEF;
            return Err(Failure::retry_after(wait, "planned"));
        }
        tickets.iter().for_each(Ticket::deliver);
        Ok(())
    }
}

fn write_some(tickets: &[Ticket], failures: &Failures) -> Failure {
    let (mut retry, mut permanent) = (Vec::new(), Vec::new());
    for (index, ticket) in tickets.iter().enumerate() {
        if fastrand::u32(..4) == 0 {
            retry.push(index);
        } else if ticket.panics {
            permanent.push(index);
        } else {
            ticket.deliver();
        }
    }
    failures.down.fetch_add(retry.len() as u64, Relaxed);
    Failure::partial(retry, permanent, "planned")
}
