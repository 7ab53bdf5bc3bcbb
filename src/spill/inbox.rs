//! Claimed records on their way from the writer to the replayer, and which of them are running.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::store::{Delivery, Outcome, Settlement};

/// How long a task that must run alone is kept apart from a slow one. Without a limit, one task
/// that hangs would stop the backlog.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    waiting: BTreeMap<(Rank, u64), Delivery>,
    arrivals: u64,
    /// Ids that the replayer has taken, and whose ending the store has not recorded.
    running: HashSet<u128>,
    /// How many [`Outcome::Started`] the store has yet to record.
    unrecorded_starts: usize,
    closed: bool,
}

/// The least goes first.
type Rank = (Reverse<u8>, Reverse<Option<Reverse<u32>>>);

/// By priority, and then interrupted records before the others. Among those, one that has been
/// interrupted again and again goes last: if it ends the process, the rest have run; and if
/// something else keeps ending it, the attempts are not all charged to one task.
fn rank(delivery: &Delivery) -> Rank {
    let repeats = Reverse(delivery.attempts.saturating_sub(1));
    (
        Reverse(delivery.record.priority),
        Reverse(delivery.interrupted.then_some(repeats)),
    )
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

    pub(super) fn push(&self, deliveries: Vec<Delivery>) {
        if deliveries.is_empty() {
            return;
        }
        let mut state = self.lock();
        for delivery in deliveries {
            state.arrivals += 1;
            let place = (rank(&delivery), state.arrivals);
            state.waiting.insert(place, delivery);
        }
        self.changed.notify_one();
    }

    /// Waits for the next record. `None` once the writer has gone.
    pub(super) fn take(&self) -> Option<Delivery> {
        let mut state = self.wait_until(|state| !state.waiting.is_empty());
        if state.closed {
            return None;
        }
        let (_, delivery) = state.waiting.pop_first()?;
        state.running.insert(delivery.id);
        Some(delivery)
    }

    /// Takes in what the store has recorded.
    pub(super) fn recorded(&self, settlements: &[Settlement]) {
        let mut state = self.lock();
        for settlement in settlements {
            if let Outcome::Started { .. } = settlement.outcome {
                state.unrecorded_starts -= 1;
            } else {
                state.running.remove(&settlement.id);
            }
        }
        self.changed.notify_one();
    }

    /// Call it before an [`Outcome::Started`] goes to the writer.
    pub(super) fn expect_start(&self) {
        self.lock().unrecorded_starts += 1;
    }

    /// Waits until the store has recorded every start. `false` if the writer went first.
    pub(super) fn await_starts(&self) -> bool {
        !self.wait_until(|state| state.unrecorded_starts == 0).closed
    }

    /// Waits until nothing but `except` is running. What outlasts the wait is not waited for again.
    pub(super) fn await_quiet(&self, except: Option<u128>) {
        let other = |id: &u128| Some(*id) != except;
        let (mut state, _) = self
            .changed
            .wait_timeout_while(self.lock(), LONGEST_WAIT, |state| {
                !state.closed && state.running.iter().any(other)
            })
            .unwrap_or_else(PoisonError::into_inner);
        state.running.retain(|id| !other(id));
    }

    pub(super) fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_one();
    }
}
