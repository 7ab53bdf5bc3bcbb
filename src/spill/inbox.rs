//! Claimed records on their way from the writer to the pool, and what the writer tells the replayer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::store::Delivery;
use crate::sys::wake::Wake;

/// The writer's name for a record that it holds. It is used again once the record is settled.
pub(super) type Slot = usize;

#[derive(Debug)]
pub(super) struct Claimed {
    pub(super) slot: Slot,
    /// Without its key, which stays with the writer.
    pub(super) delivery: Delivery,
    pub(super) rank: Rank,
    /// For a record under suspicion, how many like it may be in the pool together. No other stored
    /// task may be.
    pub(super) apart: Option<usize>,
    /// Whether its group has been formed, and whether it is the last of that.
    pub(super) is_grouped: bool,
    pub(super) ends_group: bool,
    /// Whether no more is claimed until some task has ended.
    pub(super) ends_claim: bool,
}

/// The least goes first: by priority, and then interrupted records before the others. Among those,
/// one that was interrupted while it ran alone goes last. If it ends the process, the rest have run;
/// and if something else keeps ending it, the attempts are not all charged to one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) priority: Reverse<u8>,
    pub(super) times_alone: Reverse<Option<Reverse<u32>>>,
}

/// The records that wait, in their order. One stays here until it is in the pool, so whoever has
/// the lock finds each in one place or the other.
#[derive(Debug, Default)]
pub(super) struct Waiting(BTreeMap<Rank, VecDeque<Claimed>>);

impl Waiting {
    /// The records of the first rank. There is at least one.
    pub(super) fn first(&mut self) -> Option<&mut VecDeque<Claimed>> {
        self.0.values_mut().find(|rank| !rank.is_empty())
    }

    pub(super) fn lowest_priority(&self) -> Option<u8> {
        let (rank, _) = self.0.iter().rfind(|(_, records)| !records.is_empty())?;
        Some(rank.priority.0)
    }

    /// Takes the first record whose priority is `wanted`.
    pub(super) fn take(&mut self, wanted: impl Fn(u8) -> bool) -> Option<Claimed> {
        let ranks = self
            .0
            .iter_mut()
            .filter(|(rank, _)| wanted(rank.priority.0));
        ranks
            .into_iter()
            .find_map(|(_, records)| records.pop_front())
    }
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// Apart from `waiting`, so that the writer does not wait while a task is decoded.
    arrivals: Mutex<Vec<Claimed>>,
    has_arrivals: AtomicBool,
    waiting: Mutex<Waiting>,
    /// Slots whose claims the store has revoked, and whether there are any.
    revoked: Mutex<BTreeSet<Slot>>,
    has_revoked: AtomicBool,
    /// How many records have gone to the pool, and have no ending in the store.
    pub(super) running: AtomicUsize,
    /// How many have ever gone there, and the most that may once the pool is closing.
    pub(super) offered: AtomicU64,
    pub(super) most_offered: OnceLock<u64>,
    /// How many attempts the store has yet to count before they are made.
    pub(super) uncounted: AtomicUsize,
    /// The pool is closing, and the store has nothing more that is ready.
    pub(super) is_exhausted: AtomicBool,
    /// No more records go to the pool.
    pub(super) is_finished: AtomicBool,
    /// The writer has gone.
    pub(super) is_closed: AtomicBool,
    pub(super) replayer: OnceLock<Wake>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inbox {
    /// Has the replayer look again. One that has yet to register looks once it has.
    pub(super) fn wake(&self) {
        std::sync::atomic::fence(SeqCst);
        self.replayer.get().inspect(|replayer| replayer.wake());
    }

    pub(super) fn push(&self, mut records: Vec<Claimed>) {
        if !records.is_empty() {
            let mut arrivals = lock(&self.arrivals);
            arrivals.append(&mut records);
            self.has_arrivals.store(true, SeqCst);
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Waiting> {
        let mut waiting = lock(&self.waiting);
        if self.has_arrivals.load(SeqCst) {
            let mut arrivals = lock(&self.arrivals);
            self.has_arrivals.store(false, SeqCst);
            for record in arrivals.drain(..) {
                waiting.0.entry(record.rank).or_default().push_back(record);
            }
        }
        waiting
    }

    pub(super) fn revoke(&self, slot: Slot) {
        lock(&self.revoked).insert(slot);
        self.has_revoked.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn is_revoked(&self, slot: Slot) -> bool {
        self.has_revoked.load(Relaxed) && lock(&self.revoked).contains(&slot)
    }

    /// Frees a slot for another record, and says whether it was revoked.
    pub(super) fn forget(&self, slot: Slot) -> bool {
        self.has_revoked.load(Relaxed) && {
            let mut revoked = lock(&self.revoked);
            let was_revoked = revoked.remove(&slot);
            self.has_revoked.store(!revoked.is_empty(), Relaxed);
            was_revoked
        }
    }
}
