//! Claimed records on their way from the writer to the replayer, and which of them are running.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::settings::Settings;
use super::store::{Delivery, Outcome, Settlement};

/// How long a task that must run alone is kept apart from a slow one. Without a limit, one task
/// that hangs would stop the backlog.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    changed: Condvar,
    /// Whether `revoked` has any, so that workers seldom take the lock.
    has_revoked: AtomicBool,
}

#[derive(Debug, Default)]
struct State {
    waiting: BTreeMap<(Rank, u64), Delivery>,
    arrivals: u64,
    /// Ids that the replayer has taken, and whose ending the store has not recorded.
    running: BTreeSet<u128>,
    /// Ids whose claims the store has revoked, until their endings are recorded.
    revoked: BTreeSet<u128>,
    /// How many [`Outcome::Started`] the store has yet to record.
    unrecorded_starts: usize,
    closed: bool,
}

/// The least goes first.
type Rank = (Reverse<u8>, Reverse<Option<Reverse<u32>>>);

/// By priority, and then interrupted records before the others. Among those, one that has been
/// interrupted while it ran alone goes last: if it ends the process, the rest have run; and if
/// something else keeps ending it, the attempts are not all charged to one task.
fn rank(delivery: &Delivery, settings: &Settings) -> Rank {
    let repeats = Reverse(
        delivery
            .attempts
            .saturating_sub(settings.attempts_until_alone()),
    );
    (
        Reverse(delivery.record.priority),
        Reverse(delivery.interrupted.then_some(repeats)),
    )
}

impl State {
    fn take_if(&mut self, wanted: impl FnOnce(&Delivery) -> bool) -> Option<Delivery> {
        let next = self.waiting.first_entry();
        let delivery = next
            .filter(|next| !self.closed && wanted(next.get()))?
            .remove();
        self.running.insert(delivery.id);
        Some(delivery)
    }

    /// The place of the first record whose priority is not above `level`.
    fn first_at_most(&self, level: u8) -> Option<(Rank, u64)> {
        let first = ((Reverse(level), Reverse(Some(Reverse(0)))), 0);
        Some(*self.waiting.range(first..).next()?.0)
    }
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(self.lock(), |state| !state.closed && !done(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn push(&self, deliveries: Vec<Delivery>, settings: &Settings) {
        if deliveries.is_empty() {
            return;
        }
        let mut state = self.lock();
        for delivery in deliveries {
            state.arrivals += 1;
            let place = (rank(&delivery, settings), state.arrivals);
            state.waiting.insert(place, delivery);
        }
        self.changed.notify_one();
    }

    /// Waits for the next record. `None` once the writer has gone.
    pub(super) fn take(&self) -> Option<Delivery> {
        self.wait_until(|state| !state.waiting.is_empty())
            .take_if(|_| true)
    }

    /// The next record, if there is one and it is `wanted`.
    pub(super) fn take_if(&self, wanted: impl FnOnce(&Delivery) -> bool) -> Option<Delivery> {
        self.lock().take_if(wanted)
    }

    pub(super) fn has_priority(&self, level: u8) -> bool {
        self.lock().first_at_most(level).is_some()
    }

    /// Takes the first record of the lowest priority, unless that is above `level`.
    pub(super) fn take_lowest(&self, level: u8) -> Option<Delivery> {
        let mut state = self.lock();
        let lowest = state.waiting.last_key_value()?.1.record.priority;
        let place = state.first_at_most(lowest.min(level))?;
        state.waiting.remove(&place)
    }

    pub(super) fn revoke(&self, ids: impl Iterator<Item = u128>) {
        for id in ids {
            self.lock().revoked.insert(id);
            self.has_revoked.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_revoked(&self, id: u128) -> bool {
        self.has_revoked.load(Relaxed) && self.lock().revoked.contains(&id)
    }

    /// Takes in what the store has recorded, and returns those of the ids that were revoked.
    pub(super) fn recorded(&self, settlements: &[Settlement]) -> BTreeSet<u128> {
        let (mut state, mut revoked) = (self.lock(), BTreeSet::new());
        for settlement in settlements {
            if let Outcome::Started { .. } = settlement.outcome {
                state.unrecorded_starts -= 1;
            } else {
                state.running.remove(&settlement.id);
                revoked.extend(state.revoked.take(&settlement.id));
            }
        }
        self.has_revoked.store(!state.revoked.is_empty(), Relaxed);
        self.changed.notify_one();
        revoked
    }

    /// Call it before an [`Outcome::Started`] goes to the writer.
    pub(super) fn expect_start(&self) {
        self.lock().unrecorded_starts += 1;
    }

    /// Waits until the store has recorded every start. `false` if the writer went first.
    pub(super) fn await_starts(&self) -> bool {
        !self.wait_until(|state| state.unrecorded_starts == 0).closed
    }

    /// Waits until nothing but `own` is running. What outlasts the wait is not waited for again.
    pub(super) fn await_quiet(&self, own: &BTreeSet<u128>) {
        let (mut state, _) = self
            .changed
            .wait_timeout_while(self.lock(), LONGEST_WAIT, |state| {
                !state.closed && !state.running.is_subset(own)
            })
            .unwrap_or_else(PoisonError::into_inner);
        state.running.retain(|id| own.contains(id));
    }

    pub(super) fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_one();
    }
}
