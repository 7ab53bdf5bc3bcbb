//! The way out of the store: claims records for the replayer, and records how they ended.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::settings::Settings;
use super::store::{Delivery, Outcome, Settlement};
use super::{DeadLetter, Error, Handle};

pub(super) type DeadLetterHook = Box<dyn Fn(&DeadLetter) + Send + Sync>;

pub(super) struct Outflow {
    handle: Handle,
    settings: Settings,
    on_dead_letter: DeadLetterHook,
    /// Records that are claimed and not yet settled in the store, by id.
    held: BTreeMap<u128, Held>,
    /// The length of their bodies.
    held_bytes: usize,
    /// Kept, and tried again, while the store fails.
    settlements: Vec<Settlement>,
    claim_at: Option<Instant>,
}

struct Held {
    length: usize,
    /// Whether it is deleted without having run.
    is_dropped: bool,
}

impl Outflow {
    pub(super) fn new(handle: Handle, settings: Settings, on_dead_letter: DeadLetterHook) -> Self {
        Self {
            handle,
            settings,
            on_dead_letter,
            held: BTreeMap::new(),
            held_bytes: 0,
            settlements: Vec::new(),
            claim_at: None,
        }
    }

    pub(super) fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// When the store wants another `step`, whatever else happens.
    pub(super) fn next_step(&self) -> Option<Instant> {
        self.claim_at
    }

    /// Settles what has ended. Then, if the pool is `open`, claims as much as may be in flight.
    pub(super) fn step(&mut self, open: bool) -> Result<(), Error> {
        self.settle()?;
        let bytes = (self.settings.in_flight_bytes()).saturating_sub(self.held_bytes);
        let max = if open && bytes > 0 {
            self.settings.in_flight.saturating_sub(self.held.len())
        } else {
            0
        };
        let claim = self.handle.with(|store| {
            self.handle.shared.backlog.observe(&store.status()?);
            store.claim(max, bytes)
        })?;
        self.claim_at = (claim.again_in).and_then(|wait| Instant::now().checked_add(wait));
        let inbox = &self.handle.shared.inbox;
        inbox.revoke(
            claim
                .revoked
                .into_iter()
                .filter(|id| self.held.contains_key(id)),
        );
        self.hold(&claim.deliveries);
        (self.handle.shared.inbox).push(claim.deliveries, &self.settings);
        Ok(())
    }

    /// Claims the records that are first to be given up. The caller must settle each.
    pub(super) fn seize(&mut self, level: u8, max: usize) -> Result<Vec<Delivery>, Error> {
        let bytes = self.settings.in_flight_bytes;
        let seized = self.handle.with(|store| store.seize(level, max, bytes))?;
        self.hold(&seized);
        Ok(seized)
    }

    fn hold(&mut self, deliveries: &[Delivery]) {
        for delivery in deliveries {
            let (length, is_dropped) = (delivery.record.body.len(), false);
            let earlier = self.held.insert(delivery.id, Held { length, is_dropped });
            self.held_bytes = self.held_bytes + length - earlier.map_or(0, |held| held.length);
        }
    }

    /// Has the next `settle` end a record that never reached the replayer.
    pub(super) fn end(&mut self, delivery: &Delivery, outcome: Outcome) {
        self.settlements.push(Settlement::new(delivery, outcome));
    }

    /// Likewise, and leaves nothing of it.
    pub(super) fn delete(&mut self, delivery: &Delivery) {
        (self.held.entry(delivery.id)).and_modify(|held| held.is_dropped = true);
        let remember = Duration::ZERO;
        self.end(delivery, Outcome::Done { remember });
    }

    /// Counts a dead letter that the store has recorded, and tells the hook.
    pub(super) fn report(&self, letter: &DeadLetter) {
        let shared = &self.handle.shared;
        shared.counts.dead_lettered.add(1);
        shared.guard(|| (self.on_dead_letter)(letter));
    }

    pub(super) fn settle(&mut self) -> Result<(), Error> {
        let shared = &self.handle.shared;
        (self.settlements).extend(std::iter::from_fn(|| shared.settlements.pop()));
        if self.settlements.is_empty() {
            return Ok(());
        }
        self.handle.with(|store| store.settle(&self.settlements))?;
        let revoked = shared.inbox.recorded(&self.settlements);
        for Settlement {
            id, key, outcome, ..
        } in std::mem::take(&mut self.settlements)
        {
            if let Outcome::Started { .. } = outcome {
                continue;
            }
            let held = self.held.remove(&id);
            self.held_bytes -= held.as_ref().map_or(0, |held| held.length);
            match outcome {
                Outcome::Done { .. } if held.is_some_and(|held| held.is_dropped) => {}
                Outcome::Done { .. } => shared.counts.completed.add(1),
                // The store has ignored it.
                _ if revoked.contains(&id) => {}
                Outcome::Retry { .. } => shared.counts.retries.add(1),
                Outcome::Dead { attempts, error } => {
                    self.report(&DeadLetter::new(key, attempts, error));
                }
                Outcome::Started { .. } | Outcome::Release => {}
            }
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
