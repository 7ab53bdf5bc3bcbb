//! The order of publishing, closing and sleeping.
//!
//! A publisher claims events, and then reads the state. A thread that closes the pipeline or goes to
//! sleep changes the state, and then reads the claim. So one of them sees the other.
//!
//! The first to act on a close fixes the *end* at the claim that it reads. Events before the end
//! are committed and handled. A publisher whose claim is past it is refused, and commits nothing.
//!
//! The only publisher claims after its closure has returned, so nobody ever waits for that closure.
//! While it is busy it has only a light barrier between the claim and the state, and the other side
//! pays for a heavy one. While stages keep falling asleep it uses a fence, and spares them that.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use crate::sys::sync::{AtomicU64, AtomicUsize, FENCED_TASKS, barrier};

const CLOSED: usize = 1;
/// Each claim is `SeqCst`. Only a publisher changes this.
const FENCED: usize = 2;
/// The rest of the state counts the threads that sleep until something is published.
const SLEEPER: usize = 4;

/// The end of a pipeline that is open.
const NO_END: u64 = u64::MAX;

pub(super) struct Inlet {
    /// How many events have been claimed.
    claimed: CachePadded<AtomicU64>,
    /// How many the only publisher has committed. Several use marks.
    tail: CachePadded<AtomicU64>,
    state: CachePadded<AtomicUsize>,
    end: CachePadded<AtomicU64>,
}

/// What the only publisher owes after a claim.
#[must_use]
pub(super) enum Commit {
    Done,
    WakeSleepers,
    Refused,
}

impl Inlet {
    pub(super) fn new() -> Self {
        barrier::prepare();
        Self {
            claimed: CachePadded::default(),
            tail: CachePadded::default(),
            state: AtomicUsize::new(FENCED).into(),
            end: AtomicU64::new(NO_END).into(),
        }
    }

    /// A hint, except that it stays true for a thread that has seen the close.
    #[inline(always)]
    pub(super) fn is_closed(&self) -> bool {
        // Acquire: whoever is refused for a panic can then read its cause.
        self.state.load(Acquire) & CLOSED != 0
    }

    /// Where the next claim begins. It is exact for the only publisher.
    #[inline(always)]
    pub(super) fn next_claim(&self) -> u64 {
        self.claimed.load(Relaxed)
    }

    /// Claims and commits the events before `to`, for the only publisher. If it returns `false`,
    /// they are claimed, and need [`Inlet::commit_slowly`].
    #[inline(always)]
    pub(super) fn try_commit(&self, to: u64) -> bool {
        self.claimed.store(to, Relaxed);
        // Pairs with the heavy barrier in `see_claims`.
        barrier::light();
        let is_quiet = self.state.load(Relaxed) == 0;
        if is_quiet {
            // Release: pairs with `tail`.
            self.tail.store(to, Release);
        }
        is_quiet
    }

    /// `calm` counts the publisher's commits since it last met a sleeper.
    pub(super) fn commit_slowly(&self, to: u64, calm: &mut u64) -> Commit {
        // SeqCst: these two pair with the change of the state and the load in `accepted` or `settle`.
        self.claimed.store(to, SeqCst);
        let state = self.state.load(SeqCst);
        if state & CLOSED != 0 && self.settle() < to {
            return Commit::Refused;
        }
        self.tail.store(to, Release);
        if state >= SLEEPER {
            *calm = 0;
            if state & FENCED == 0 {
                self.state.fetch_add(FENCED, SeqCst);
            }
            return Commit::WakeSleepers;
        }
        *calm += 1;
        if *calm >= FENCED_TASKS && barrier::is_available() {
            _ = self.state.compare_exchange(FENCED, 0, SeqCst, Relaxed);
        }
        Commit::Done
    }

    /// Claims `from..to` for one of several publishers, unless another has claimed `from`.
    #[inline(always)]
    pub(super) fn try_claim(&self, from: u64, to: u64) -> bool {
        // SeqCst: pairs with the load in `settle`.
        (self.claimed.compare_exchange(from, to, SeqCst, Relaxed)).is_ok()
    }

    /// Whether a claim up to `to`, from [`Inlet::try_claim`], came in time.
    #[inline(always)]
    pub(super) fn accepts(&self, to: u64) -> bool {
        // SeqCst: pairs with the change in `close`.
        self.state.load(SeqCst) & CLOSED == 0 || to <= self.settle()
    }

    #[inline(always)]
    pub(super) fn has_sleepers(&self) -> bool {
        // SeqCst: pairs with `begin_sleep`.
        self.state.load(SeqCst) >= SLEEPER
    }

    /// Refuses later claims. The caller must then wake every thread.
    pub(super) fn close(&self) {
        let close = |state| Some(state | CLOSED);
        let (Ok(before) | Err(before)) = self.state.fetch_update(SeqCst, Relaxed, close);
        Self::see_claims(before);
        self.settle();
    }

    /// [`Inlet::close`] in a forked child, where no other thread needs a barrier.
    pub(super) fn close_alone(&self) {
        self.state.store(CLOSED | FENCED, Relaxed);
        self.settle();
    }

    /// Has this thread see each claim whose publisher missed its change of the state `before`.
    fn see_claims(before: usize) {
        if before & FENCED == 0 {
            barrier::heavy();
        }
    }

    /// Fixes the end, unless that has been done, and returns it.
    #[cold]
    fn settle(&self) -> u64 {
        let claimed = self.claimed.load(SeqCst);
        // SeqCst: pairs with the load in `end`, which a thread makes before it sleeps.
        let fixed = self.end.compare_exchange(NO_END, claimed, SeqCst, SeqCst);
        fixed.map_or_else(|end| end, |_| claimed)
    }

    /// How many events there will ever be, or `u64::MAX` if that is still open.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    /// How many events are committed, or about to be.
    pub(super) fn accepted(&self) -> u64 {
        self.claimed.load(SeqCst).min(self.end())
    }

    /// How many events the only publisher has committed.
    #[inline]
    pub(super) fn tail(&self) -> u64 {
        self.tail.load(Acquire)
    }

    /// Asks publishers for a wake-up. The thread must then look for events again.
    pub(super) fn begin_sleep(&self) {
        Self::see_claims(self.state.fetch_add(SLEEPER, SeqCst));
    }

    pub(super) fn end_sleep(&self) {
        self.state.fetch_sub(SLEEPER, Relaxed);
    }
}
