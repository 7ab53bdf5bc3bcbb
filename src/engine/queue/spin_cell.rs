//! An `Option` behind a spin lock, for critical sections of a few instructions.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::sys::sync::{AtomicU32, Backoff, UnsafeCell};

const VACANT: u32 = 0;
const OCCUPIED: u32 = 1;
const LOCKED: u32 = 2;

/// Unlike a mutex, it unlocks with a plain store, and one load tells whether it holds anything.
pub(super) struct SpinCell<T> {
    state: AtomicU32,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinCell<T> {}

impl<T> SpinCell<T> {
    pub(super) fn new() -> Self {
        Self {
            state: AtomicU32::new(VACANT),
            value: UnsafeCell::new(None),
        }
    }

    /// Whether it is empty, and nobody is about to change that.
    #[inline]
    pub(super) fn is_vacant(&self) -> bool {
        // SeqCst: pairs with the exchange in `try_lock`.
        self.state.load(SeqCst) == VACANT
    }

    #[inline]
    pub(super) fn try_lock(&self) -> Option<Guard<'_, T>> {
        let seen = self.state.load(Relaxed) & OCCUPIED;
        // SeqCst: pairs with the load in `is_vacant`. It also acquires the last holder's value.
        let locked = self.state.compare_exchange(seen, LOCKED, SeqCst, Relaxed);
        locked.is_ok().then(|| Guard(self))
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        let backoff = Backoff::new();
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => backoff.snooze(),
            }
        }
    }
}

pub(super) struct Guard<'a, T>(&'a SpinCell<T>);

impl<T> Guard<'_, T> {
    #[inline]
    pub(super) fn with<R>(&mut self, edit: impl FnOnce(&mut Option<T>) -> R) -> R {
        // SAFETY: this guard holds the lock, and is borrowed uniquely.
        self.0.value.with_mut(|value| edit(unsafe { &mut *value }))
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let occupied = self.with(|value| value.is_some());
        let state = if occupied { OCCUPIED } else { VACANT };
        // Release: pairs with the next exchange in `try_lock`.
        self.0.state.store(state, Release);
    }
}
