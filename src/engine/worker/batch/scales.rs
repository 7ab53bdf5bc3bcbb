//! Running a batch's `weigh`, which borrows a task that is neither queued nor held.
//!
//! A drain must not miss that task, so it waits for `weigh` to return. It waits before it takes any
//! other lock, so `weigh` may call the pool meanwhile.

use std::cell::Cell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::engine::Engine;
use crate::engine::hooks::Inspect;
use crate::sys::panic::{Payload, catch};
use crate::sys::sync::thread_local;

thread_local! {
    static IS_WEIGHING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Scales<T> {
    weigh: Inspect<T, usize>,
    in_use: RwLock<()>,
}

impl<T> Scales<T> {
    pub(crate) fn new(weigh: Inspect<T, usize>) -> Self {
        Self {
            weigh,
            in_use: RwLock::new(()),
        }
    }

    /// A worker has this from before it takes a task until that task is held.
    pub(super) fn enter(&self) -> RwLockReadGuard<'_, ()> {
        self.in_use.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn weigh(&self, task: &T) -> Result<usize, Payload> {
        let outer = IS_WEIGHING.with(|flag| flag.replace(true));
        let weight = catch(|| (self.weigh)(task));
        IS_WEIGHING.with(|flag| flag.set(outer));
        weight
    }
}

impl<T> Engine<T> {
    /// Waits until no task is being weighed for a batch, and keeps it so. A `weigh` cannot wait for
    /// itself, or for another that may be waiting for it.
    pub(in crate::engine) fn stop_weighing(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        let scales = self.hooks.batch.as_ref()?.scales.as_ref()?;
        let is_within = self.is_own_worker() && IS_WEIGHING.with(Cell::get);
        (!is_within).then(|| (scales.in_use.write()).unwrap_or_else(PoisonError::into_inner))
    }
}
