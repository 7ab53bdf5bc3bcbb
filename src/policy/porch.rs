//! What a store needs of its pool beyond a [`Link`]'s public methods.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Link, Receipt};
use crate::engine::Engine;
use crate::engine::admit::Attempt;
use crate::engine::admit::wait::{Offered, Waiter};
use crate::engine::queue::{Entry, Extra};
use crate::sys::time::NEVER;
use crate::sys::wake::{Parker, Wake};
use crate::{Loss, Options, Reason, Rejected};

impl<T> Link<T> {
    /// Says that the policy has a store, and whether every task goes through it.
    pub(crate) fn note_store(&self, stores_all: bool) {
        self.0.hooks.has_store.store(true, Relaxed);
        self.0.hooks.stores_all.fetch_or(stores_all, Relaxed);
    }

    /// Whether the pool tells a bad task from an outage by how later tasks fare.
    pub(crate) fn isolates(&self) -> bool {
        (self.0.hooks.batch.as_ref()).is_some_and(|rules| rules.isolate_after.is_some())
    }

    /// The lowest priority that has a stored task in the queue.
    pub(crate) fn lowest_queued(&self) -> Option<u8> {
        self.0.lowest_stored()
    }

    /// Loses the first such task of `level` as [`Evicted`](Loss::Evicted). `false` if there is none.
    pub(crate) fn evict_queued(&self, level: u8) -> bool {
        let Some(mut entry) = self.0.take_stored(level) else {
            return false;
        };
        entry
            .meta
            .receipt_mut()
            .into_iter()
            .for_each(Receipt::give_up);
        self.0.lose(entry, Loss::Evicted);
        true
    }
}

/// A stored task that is ready to be offered.
pub(crate) struct Prepared<T>(Entry<T>);

impl<T> Prepared<T> {
    /// Drops it without a word to its receipt.
    pub(crate) fn cancel(mut self) {
        self.0
            .meta
            .receipt_mut()
            .into_iter()
            .for_each(Receipt::cancel);
    }
}

/// Where one thread offers stored tasks to the pool. Unlike [`Link::replay`] it never blocks with a
/// task in hand, so between offers that task can be drained, or passed by a more urgent one.
pub(crate) struct Porch<'a, T> {
    engine: &'a Engine<T>,
    waiter: Waiter<'a, T>,
    parker: Parker,
    /// The priority with which it is in the line of waiters, if it is.
    waits_at: Option<u8>,
}

impl<'a, T> Porch<'a, T> {
    pub(crate) fn new(link: &'a Link<T>) -> Self {
        Self {
            engine: &link.0,
            waiter: Waiter::new(&link.0),
            parker: Parker::new(),
            waits_at: None,
        }
    }

    /// `age` is how long the task has waited already.
    pub(crate) fn prepare(
        &self,
        task: T,
        options: Options,
        age: Duration,
        receipt: impl FnOnce() -> Receipt,
    ) -> Result<Prepared<T>, Rejected<T>> {
        let engine = self.engine;
        let mut entry = engine.entry_of(task, &options, None)?;
        let meta = &mut entry.meta;
        meta.extra.get_or_insert_with(Box::<Extra>::default).receipt = Some(receipt());
        engine.backdate(meta, age);
        Ok(Prepared(entry))
    }

    /// Gives the task back if there is no room. [`park`](Self::park) then ends when there may be.
    /// If it is refused for another reason, its receipt hears so.
    pub(crate) fn offer(&mut self, Prepared(mut entry): Prepared<T>) -> Result<(), Prepared<T>> {
        let (engine, level) = (self.engine, entry.meta.priority());
        if self.waits_at != Some(level) {
            self.leave();
            match engine.admit_stored(entry.task, &mut entry.meta) {
                Err(full) if full.reason() == Reason::Saturated => entry.task = full.into_inner(),
                outcome => {
                    engine.hooks.call(|| drop(outcome));
                    return Ok(());
                }
            }
        }
        match self
            .waiter
            .offer(entry, Attempt::LateReplay, self.parker.wake())
        {
            Offered::Done(outcome) => {
                self.waits_at = None;
                engine.hooks.call(|| drop(outcome));
                Ok(())
            }
            Offered::Waiting(entry) => {
                self.waits_at = Some(level);
                Err(Prepared(entry))
            }
        }
    }

    /// Gives up its place in the line.
    pub(crate) fn leave(&mut self) {
        if self.waits_at.take().is_some() {
            self.waiter.leave(false);
        }
    }

    /// What ends a [`park`](Self::park).
    pub(crate) fn wake(&self) -> Wake {
        self.parker.wake()
    }

    pub(crate) fn park(&self, limit: Option<Duration>) {
        let runtime = &self.engine.settings.runtime;
        _ = runtime.park(
            &self.parker,
            limit.map_or(NEVER, |limit| runtime.after(limit)),
        );
    }
}
