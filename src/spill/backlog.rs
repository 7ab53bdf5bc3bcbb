//! What a submitter needs to know of the store, kept in atomics so that it never asks the store.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{Error, ErrorKind, Status, Usage, codec, time};
use crate::Reason;

/// What each task counts towards the quota besides its encoding.
const OVERHEAD: u64 = 64;

/// What a task with an encoding this long counts towards the quota.
#[inline]
pub(super) fn cost(length: usize) -> u64 {
    length as u64 + OVERHEAD
}

/// What the records of a store count towards the quota.
pub(super) fn stored(usage: Usage) -> u64 {
    usage.bytes + (usage.pending + usage.dead) * (OVERHEAD - codec::HEADER as u64)
}

/// The costs are running totals, and wrap. Submitters change only the first, so that a spilling
/// submit pays for one atomic addition here.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The cost of every task that was ever staged.
    reserved: CachePadded<AtomicU64>,
    /// The part of `reserved` that is staged no longer.
    unstaged: AtomicU64,
    /// `reserved` less what is staged or stored now. A commit leaves it alone, so the quota is
    /// exact while tasks move from the ring to the store.
    freed: AtomicU64,
    pending: AtomicU64,
    dead: AtomicU64,
    /// When the oldest pending record was stored, on the wall clock; 0 for none.
    oldest: AtomicU64,
    has_warning: AtomicBool,
    shared: AtomicBool,
    failing: AtomicBool,
    full: AtomicBool,
}

impl Backlog {
    /// Takes `cost` out of the quota, and out of `staging_bytes`, for a task that is about to be
    /// staged. A task of any size fits into an empty staging ring.
    #[inline]
    pub(super) fn reserve(&self, cost: u64, quota: u64, staging_bytes: u64) -> Result<(), Reason> {
        if self.is_failing() {
            let full = self.full.load(Relaxed);
            return Err(if full {
                Reason::SpillFull
            } else {
                Reason::SpillFailed
            });
        }
        // Read first, so that they never cover more than `reserved` does. Pairs with `unstage` and
        // `observe`.
        let (freed, unstaged) = (self.freed.load(Acquire), self.unstaged.load(Acquire));
        let reserved = self.reserved.fetch_add(cost, Relaxed);
        let staged = reserved.wrapping_sub(unstaged);
        if reserved.wrapping_sub(freed).saturating_add(cost) > quota
            || (staged + cost > staging_bytes && staged > 0)
        {
            self.cancel(cost);
            return Err(Reason::SpillFull);
        }
        Ok(())
    }

    /// Undoes a `reserve` whose task was not staged.
    #[inline]
    pub(super) fn cancel(&self, cost: u64) {
        self.reserved.fetch_sub(cost, Relaxed);
    }

    /// Ends a staged task, which is now either pending in the store or gone.
    pub(super) fn unstage(&self, cost: u64, stored: bool) {
        if stored {
            // Ahead of the next `observe`.
            self.pending.fetch_add(1, Relaxed);
        } else {
            // Pairs with `reserve` and `quota_used`.
            self.freed.fetch_add(cost, Release);
        }
        // Pairs with `nothing_staged`, whose caller then sees the task as pending.
        self.unstaged.fetch_add(cost, Release);
    }

    #[inline]
    pub(super) fn nothing_staged(&self) -> bool {
        // Pairs with `unstage`.
        self.unstaged.load(Acquire) == self.reserved.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.nothing_staged() && self.pending() == 0
    }

    /// Takes in the store's own figures. Call it with the store locked, so that none is stale.
    pub(super) fn observe(&self, status: &Status) {
        let Usage { pending, dead, .. } = status.usage;
        let stored_at = |age| time::now().saturating_sub(time::millis(age));
        self.oldest
            .store(status.oldest.map_or(0, stored_at), Relaxed);
        self.has_warning.store(status.warning.is_some(), Relaxed);
        self.shared.store(status.shared, Relaxed);
        self.pending.store(pending, Relaxed);
        self.dead.store(dead, Relaxed);
        let stored = stored(status.usage);
        // The load pairs with `unstage`; the store with `reserve` and `quota_used`.
        self.freed
            .store(self.unstaged.load(Acquire).wrapping_sub(stored), Release);
    }

    pub(super) fn set_health(&self, error: Option<&Error>) {
        self.full.store(
            error.is_some_and(|error| error.kind() == ErrorKind::Full),
            Relaxed,
        );
        self.failing.store(error.is_some(), Relaxed);
    }

    #[inline]
    pub(super) fn is_failing(&self) -> bool {
        self.failing.load(Relaxed)
    }

    #[inline]
    pub(super) fn pending(&self) -> u64 {
        self.pending.load(Relaxed)
    }

    pub(super) fn dead(&self) -> u64 {
        self.dead.load(Relaxed)
    }

    /// The age of the oldest pending record, which grows while the writer sleeps.
    pub(super) fn oldest(&self) -> Duration {
        match self.oldest.load(Relaxed) {
            0 => Duration::ZERO,
            stored_at => Duration::from_millis(time::now().saturating_sub(stored_at)),
        }
    }

    pub(super) fn is_unsafe(&self) -> bool {
        self.has_warning.load(Relaxed)
    }

    pub(super) fn is_shared(&self) -> bool {
        self.shared.load(Relaxed)
    }

    pub(super) fn quota_used(&self) -> u64 {
        // Pairs with `unstage` and `observe`.
        let freed = self.freed.load(Acquire);
        self.reserved.load(Relaxed).wrapping_sub(freed)
    }
}
