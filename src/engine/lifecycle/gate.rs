//! The gate: lets a closer wait for every submitter that may have seen the pool open.
//!
//! A submitter enters, then reads ctl. A closer changes ctl, then waits for the gate. So either
//! the submitter sees the change or the closer sees the submitter. `docs/architecture.md` has the
//! whole argument.
//!
//! A stripe admits one thread at a time, and a thread that finds one taken moves to the next. That
//! makes leaving a plain store, and so is every count kept in the stripe.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use crate::sys::sync::{AtomicU64, Backoff, STRIPES, thread, thread_local};

thread_local! {
    static STRIPE: Cell<usize> = const { Cell::new(0) };
}

/// The stripe that this thread last found free.
#[inline]
pub(crate) fn own_stripe() -> usize {
    STRIPE.with(Cell::get) % STRIPES
}

/// Has this thread count on a stripe far from those that submitters begin with.
pub(crate) fn move_to_worker_stripe(index: usize) {
    STRIPE.with(|own| own.set(STRIPES - 1 - index % STRIPES));
}

#[derive(Default)]
struct Stripe<C> {
    /// Goes up on each entry and each exit, so it is odd while a thread is inside.
    turn: AtomicU64,
    counts: C,
}

/// A gate whose stripes each carry the counts `C`.
pub(crate) struct Gate<C>([CachePadded<Stripe<C>>; STRIPES]);

impl<C: Default> Gate<C> {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| CachePadded::default()))
    }
}

impl<C> Gate<C> {
    #[inline]
    pub(crate) fn enter(&self) -> Permit<'_, C> {
        self.try_enter(own_stripe())
            .unwrap_or_else(|| self.enter_elsewhere())
    }

    #[inline]
    fn try_enter(&self, index: usize) -> Option<Permit<'_, C>> {
        let stripe = &*self.0[index];
        // SeqCst: pairs with the first load in `wait_clear`. It also acquires the counts from the
        // last holder's exit.
        let was_free = stripe.turn.fetch_or(1, SeqCst) & 1 == 0;
        was_free.then(|| Permit { stripe })
    }

    #[cold]
    fn enter_elsewhere(&self) -> Permit<'_, C> {
        loop {
            for step in 1..=STRIPES {
                let index = (own_stripe() + step) % STRIPES;
                if let Some(permit) = self.try_enter(index) {
                    STRIPE.with(|own| own.set(index));
                    return permit;
                }
            }
            thread::yield_now();
        }
    }

    /// Waits until each thread that was inside at the call has left. Later ones do not delay it.
    pub(crate) fn wait_clear(&self) {
        for stripe in &self.0 {
            // SeqCst: pairs with the entry in `try_enter`. Either load may acquire the exit.
            let seen = stripe.turn.load(SeqCst);
            let backoff = Backoff::new();
            while seen % 2 == 1 && stripe.turn.load(Acquire) == seen {
                backoff.snooze();
            }
        }
    }

    pub(crate) fn sum(&self, count: impl Fn(&C) -> u64) -> u64 {
        self.0.iter().map(|stripe| count(&stripe.counts)).sum()
    }
}

/// Proof of being inside the gate, and with it the sole right to write the stripe's counts.
pub(crate) struct Permit<'a, C> {
    stripe: &'a Stripe<C>,
}

impl<C> Deref for Permit<'_, C> {
    type Target = C;

    #[inline]
    fn deref(&self) -> &C {
        &self.stripe.counts
    }
}

impl<C> Drop for Permit<'_, C> {
    #[inline]
    fn drop(&mut self) {
        let turn = &self.stripe.turn;
        // Release: pairs with the loads in `wait_clear` and the next entry in `try_enter`.
        turn.store(turn.load(Relaxed) + 1, Release);
    }
}
