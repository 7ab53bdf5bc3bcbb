//! The way out of the store: claims records for the replayer, and records how they ended.

use std::sync::mpsc::Sender;
use std::time::Instant;

use super::store::{Delivery, Outcome, Settlement};
use super::{DeadLetter, Error, Handle};

pub(super) type DeadLetterHook = Box<dyn Fn(&DeadLetter) + Send + Sync>;

pub(super) struct Outflow {
    handle: Handle,
    replayer: Sender<Delivery>,
    on_dead_letter: DeadLetterHook,
    /// Records that are claimed and not yet settled in the store.
    held: usize,
    /// Kept, and tried again, while the store fails.
    settlements: Vec<Settlement>,
    claim_at: Option<Instant>,
}

impl Outflow {
    pub(super) fn new(
        handle: Handle,
        replayer: Sender<Delivery>,
        on_dead_letter: DeadLetterHook,
    ) -> Self {
        Self {
            handle,
            replayer,
            on_dead_letter,
            held: 0,
            settlements: Vec::new(),
            claim_at: None,
        }
    }

    pub(super) fn holds_nothing(&self) -> bool {
        self.held == 0
    }

    /// When the store wants another `step`, whatever else happens.
    pub(super) fn next_step(&self) -> Option<Instant> {
        self.claim_at
    }

    /// Settles what has ended, then claims until `in_flight` records are held.
    pub(super) fn step(&mut self, in_flight: usize) -> Result<(), Error> {
        self.settle()?;
        let Handle { shared, store } = &self.handle;
        let claim = store.with(|store| {
            shared.backlog.observe(store.usage()?);
            store.claim(in_flight.saturating_sub(self.held))
        })?;
        self.claim_at = claim
            .again_in
            .and_then(|wait| Instant::now().checked_add(wait));
        for delivery in claim.deliveries {
            self.held += usize::from(self.replayer.send(delivery).is_ok());
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Error> {
        let Handle { shared, store } = &self.handle;
        self.settlements
            .extend(std::iter::from_fn(|| shared.settlements.pop()));
        if self.settlements.is_empty() {
            return Ok(());
        }
        store.with(|store| store.settle(&self.settlements))?;
        self.held -= self.settlements.len();
        for Settlement { key, outcome, .. } in self.settlements.drain(..) {
            match outcome {
                Outcome::Done { .. } => shared.counts.completed.add(1),
                Outcome::Retry { .. } => shared.counts.retries.add(1),
                Outcome::Dead { attempts, error } => {
                    shared.counts.dead_lettered.add(1);
                    shared.guard(|| (self.on_dead_letter)(&DeadLetter::new(key, attempts, error)));
                }
                Outcome::Release => {}
            }
        }
        Ok(())
    }
}
