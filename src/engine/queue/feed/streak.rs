//! How a worker takes one task after another from a ring, and how another thread stops it.
//!
//! The worker sets a limit, and looks at ctl. For each task it then claims the position, reads the
//! limit, and takes the task if it is below. Another thread changes ctl, sets the limit to 0, and
//! after a heavy barrier reads the claim. So either the worker sees the 0 and withdraws, or the
//! other sees the claim and waits for the head to reach it.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Cursor, FeedRing};
use crate::sys::sync::{Backoff, UnsafeCell, barrier};

/// All that the worker's loop needs of a ring, so that it fits in registers.
pub(crate) struct Streak<'a, T> {
    cursor: &'a Cursor,
    /// Where the slot of position 0 would be, if the array began early enough.
    origin: *const UnsafeCell<MaybeUninit<T>>,
    position: u64,
}

/// A task that the worker is sure to get. A drain waits until it is taken.
#[must_use]
pub(crate) struct Claim<'s, 'a, T>(&'s mut Streak<'a, T>);

impl<T> FeedRing<T> {
    /// Begins a streak from position `from` towards `to`, as far as the end of the array.
    #[inline(always)]
    pub(crate) fn streak(&self, from: u64, to: u64) -> Streak<'_, T> {
        let first = self.index(from);
        let limit = to.min(from + (self.slots.len() - first) as u64);
        // Acquire: pairs with `cut_streak`. If this overwrites a cut, the worker then sees the
        // change to ctl or the flush request that caused it.
        self.cursor.limit.swap(limit, Acquire);
        Streak {
            cursor: &self.cursor,
            origin: (self.slots.as_ptr().wrapping_add(first)).wrapping_sub(from as usize),
            position: from,
        }
    }

    pub(super) fn cut_streak(&self) {
        self.cursor.limit.swap(0, Release);
    }

    /// Waits until the worker has taken the task that it has claimed, or has withdrawn.
    pub(super) fn wait_for_claim(&self) {
        let backoff = Backoff::new();
        while self.cursor.claimed.load(Acquire) > self.head() {
            backoff.snooze();
        }
    }
}

impl<'a, T> Streak<'a, T> {
    /// Claims the next task, unless the streak is at its end or has been cut.
    #[inline(always)]
    pub(crate) fn claim(&mut self) -> Option<Claim<'_, 'a, T>> {
        let next = self.position + 1;
        self.cursor.claimed.store(next, Relaxed);
        // Pairs with the barrier in `Feeds::stop_streaks`.
        barrier::light();
        if next > self.cursor.limit.load(Relaxed) {
            // Release: pairs with `wait_for_claim`, which must then see the last head.
            self.cursor.claimed.store(0, Release);
            return None;
        }
        Some(Claim(self))
    }
}

impl<T> Claim<'_, '_, T> {
    /// # Safety
    ///
    /// The light barrier must be available, and the streak must end by a tail that the caller has
    /// read. Since the streak began, the caller must have seen that ctl does not interrupt, which
    /// makes it the only worker, and then that the streak begins at the head.
    #[inline(always)]
    pub(crate) unsafe fn take(self) -> T {
        let streak = self.0;
        // SAFETY: the position is below the limit, so this is a slot of the array.
        let slot = unsafe { &*streak.origin.wrapping_add(streak.position as usize) };
        streak.position += 1;
        // SAFETY: by the caller's promise the slot is full, and no drain began before the claim.
        unsafe { streak.cursor.take(slot, streak.position) }
    }
}
