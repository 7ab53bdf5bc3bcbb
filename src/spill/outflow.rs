//! The way out of the store: claims records for the replayer, and records how they ended.

use std::collections::HashMap;
use std::time::Instant;

use super::settings::Settings;
use super::store::{Outcome, Settlement};
use super::{DeadLetter, Error, Handle};

pub(super) type DeadLetterHook = Box<dyn Fn(&DeadLetter) + Send + Sync>;

pub(super) struct Outflow {
    handle: Handle,
    settings: Settings,
    on_dead_letter: DeadLetterHook,
    /// Records that are claimed and not yet settled in the store.
    held: usize,
    /// The length of their bodies, by id and in all.
    lengths: HashMap<u128, usize>,
    held_bytes: usize,
    /// Kept, and tried again, while the store fails.
    settlements: Vec<Settlement>,
    claim_at: Option<Instant>,
}

impl Outflow {
    pub(super) fn new(handle: Handle, settings: Settings, on_dead_letter: DeadLetterHook) -> Self {
        Self {
            handle,
            settings,
            on_dead_letter,
            held: 0,
            lengths: HashMap::new(),
            held_bytes: 0,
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

    /// Settles what has ended. Then, if the pool is `open`, claims as much as may be in flight.
    pub(super) fn step(&mut self, open: bool) -> Result<(), Error> {
        self.settle()?;
        let Handle { shared, store } = &self.handle;
        let bytes = self
            .settings
            .in_flight_bytes
            .saturating_sub(self.held_bytes);
        let max = if open && bytes > 0 {
            self.settings.in_flight.saturating_sub(self.held)
        } else {
            0
        };
        let claim = store.with(|store| {
            shared.backlog.observe(&store.status()?);
            store.claim_within(max, bytes)
        })?;
        self.claim_at = claim
            .again_in
            .and_then(|wait| Instant::now().checked_add(wait));
        self.held += claim.deliveries.len();
        for delivery in &claim.deliveries {
            let length = delivery.record.body.len();
            self.held_bytes += length;
            self.held_bytes -= self.lengths.insert(delivery.id, length).unwrap_or(0);
        }
        shared.inbox.push(claim.deliveries);
        Ok(())
    }

    /// Counts a dead letter that the store has recorded, and tells the hook.
    pub(super) fn report(&self, letter: &DeadLetter) {
        let shared = &self.handle.shared;
        shared.counts.dead_lettered.add(1);
        shared.guard(|| (self.on_dead_letter)(letter));
    }

    fn settle(&mut self) -> Result<(), Error> {
        let Handle { shared, store } = &self.handle;
        self.settlements
            .extend(std::iter::from_fn(|| shared.settlements.pop()));
        if self.settlements.is_empty() {
            return Ok(());
        }
        store.with(|store| store.settle(&self.settlements))?;
        shared.inbox.recorded(&self.settlements);
        for Settlement {
            id, key, outcome, ..
        } in std::mem::take(&mut self.settlements)
        {
            match outcome {
                Outcome::Started { .. } => continue,
                Outcome::Done { .. } => shared.counts.completed.add(1),
                Outcome::Retry { .. } => shared.counts.retries.add(1),
                Outcome::Dead { attempts, error } => {
                    self.report(&DeadLetter::new(key, attempts, error));
                }
                Outcome::Release => {}
            }
            self.held -= 1;
            self.held_bytes -= self.lengths.remove(&id).unwrap_or(0);
        }
        Ok(())
    }
}

impl Drop for Outflow {
    /// Ends the replayer.
    fn drop(&mut self) {
        self.handle.shared.inbox.close();
    }
}
