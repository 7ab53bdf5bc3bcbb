//! A collection behind a spin lock, for critical sections of a few instructions.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::sys::sync::{AtomicUsize, Backoff, UnsafeCell};

const LOCKED: usize = 1;

pub(super) trait Len {
    fn len(&self) -> usize;
}

impl<T> Len for Option<T> {
    fn len(&self) -> usize {
        self.is_some().into()
    }
}

impl<T> Len for VecDeque<T> {
    fn len(&self) -> usize {
        self.len()
    }
}

/// Unlike a mutex, it unlocks with a plain store, and one load tells how much it holds.
pub(super) struct SpinLock<T> {
    /// Twice the length at the last unlock, plus `LOCKED`.
    state: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T: Len> SpinLock<T> {
    pub(super) fn new(value: T) -> Self {
        Self {
            state: AtomicUsize::new(value.len() * 2),
            value: UnsafeCell::new(value),
        }
    }

    /// Its length, or one more while somebody may be adding to it.
    #[inline]
    pub(super) fn len(&self) -> usize {
        // SeqCst: pairs with the exchange in `try_with`.
        self.state.load(SeqCst).div_ceil(2)
    }

    /// `edit` must not panic. It is given back if the lock is held.
    #[inline(always)]
    pub(super) fn try_with<R, F: FnOnce(&mut T) -> R>(&self, edit: F) -> Result<R, F> {
        let free = self.state.load(Relaxed) & !LOCKED;
        // SeqCst: pairs with the load in `len`. It also acquires the last holder's value.
        if (self
            .state
            .compare_exchange(free, free | LOCKED, SeqCst, Relaxed))
        .is_err()
        {
            return Err(edit);
        }
        // SAFETY: this thread holds the lock.
        let (result, len) = (self.value).with_mut(
            #[inline(always)]
            |value| unsafe { (edit(&mut *value), (*value).len()) },
        );
        // Release: pairs with the next exchange.
        self.state.store(len * 2, Release);
        Ok(result)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn with<R>(&self, mut edit: impl FnOnce(&mut T) -> R) -> R {
        let backoff = Backoff::new();
        loop {
            match self.try_with(edit) {
                Ok(result) => return result,
                Err(unused) => edit = unused,
            }
            backoff.snooze();
        }
    }
}
