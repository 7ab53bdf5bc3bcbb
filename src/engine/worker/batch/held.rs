//! The tasks that a batching worker has taken and not ended.

use std::iter;

use super::BatchRules;
use super::outage::Outage;
use crate::engine::queue::{Entry, Meta};
use crate::sys::runtime::Runtime;
use crate::sys::time::NEVER;
use crate::task::{Ending, Receipt};

pub(in crate::engine::worker) struct Taken<T> {
    pub(in crate::engine::worker) entry: Entry<T>,
    /// When it was taken, if its run time is to be recorded; else `NEVER`.
    pub(in crate::engine::worker) began: u64,
}

/// The tasks in their order: first the closed batches, and then the open one.
pub(in crate::engine::worker) struct Held<'a, T> {
    pub(super) rules: &'a BatchRules<T>,
    tasks: Vec<T>,
    /// The rest of each [`Taken`]. It is apart so that the sink can borrow a slice of tasks.
    notes: Vec<(Meta, u64)>,
    /// The lengths of the closed batches. The last here is the first in `tasks`.
    closed: Vec<usize>,
    open: Open,
    /// What the sink said of the first closed batch, until the next step acts on it.
    pub(super) answer: Option<Ending>,
    pub(super) outage: Outage,
}

/// The batch that tasks are added to.
struct Open {
    len: usize,
    bytes: usize,
    linger_ends: u64,
    /// The length at which it closes. Set when the linger ends, to take in the tasks queued by then.
    cutoff: Option<usize>,
    /// Whether it must close before another task is taken.
    is_due: bool,
}

impl Open {
    const EMPTY: Self = Self {
        len: 0,
        bytes: 0,
        linger_ends: NEVER,
        cutoff: None,
        is_due: false,
    };
}

impl<'a, T> Held<'a, T> {
    pub(in crate::engine::worker) fn new(rules: &'a BatchRules<T>) -> Self {
        Self {
            rules,
            tasks: Vec::new(),
            notes: Vec::new(),
            closed: Vec::new(),
            open: Open::EMPTY,
            answer: None,
            outage: Outage::default(),
        }
    }

    #[inline]
    pub(in crate::engine::worker) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    #[inline]
    pub(in crate::engine::worker) fn takes_more(&self) -> bool {
        self.closed.is_empty() && !self.open.is_due
    }

    #[inline]
    pub(in crate::engine::worker) fn linger_ends(&self) -> u64 {
        self.open.linger_ends
    }

    /// Adds a task to the open batch, or begins the next one with it if it would be too heavy.
    #[inline]
    pub(super) fn add(&mut self, taken: Taken<T>, bytes: usize, clock: &Runtime) {
        let (rules, Entry { task, meta }) = (self.rules, taken.entry);
        if self.open.len > 0 && self.open.bytes.saturating_add(bytes) > rules.max_bytes {
            self.close();
        }
        // A batch that could not be sent yet may as well go on filling.
        let (open, earliest) = (&mut self.open, self.outage.next_call());
        if meta.receipt().is_some_and(Receipt::is_awaited) {
            open.linger_ends = earliest;
        } else if open.len == 0 {
            open.linger_ends = clock.after(rules.linger).max(earliest);
        }
        open.len += 1;
        open.bytes = open.bytes.saturating_add(bytes);
        open.is_due |= open.len >= rules.most || open.bytes >= rules.max_bytes;
        self.tasks.push(task);
        self.notes.push((meta, taken.began));
    }

    /// Has the open batch close at the next step.
    pub(in crate::engine::worker) fn hurry(&mut self) {
        self.open.is_due = self.open.len > 0;
    }

    /// Takes back [`Held::hurry`], for a task that is already on its way to this worker.
    pub(super) fn expect_one_more(&mut self) {
        self.open.is_due = false;
    }

    /// For a batch whose linger is over: whether it now has the tasks that were ready then.
    pub(super) fn has_caught_up(&mut self, ready: usize) -> bool {
        let open = &mut self.open;
        ready == 0 || open.len >= *open.cutoff.get_or_insert(open.len + ready)
    }

    pub(super) fn has_closed(&self) -> bool {
        !self.closed.is_empty()
    }

    pub(super) fn close(&mut self) {
        let open = std::mem::replace(&mut self.open, Open::EMPTY);
        if open.len > 0 {
            self.closed.insert(0, open.len);
        }
    }

    /// The first closed batch.
    pub(in crate::engine::worker) fn first(&self) -> &[T] {
        &self.tasks[..self.closed.last().copied().unwrap_or(0)]
    }

    /// Makes two batches of the first, unless it is a single task.
    pub(super) fn split_first(&mut self) -> bool {
        let Some(len) = self.closed.pop_if(|len| *len > 1) else {
            return false;
        };
        self.closed.extend([len - len / 2, len / 2]);
        true
    }

    pub(super) fn remove_first(&mut self) -> impl ExactSizeIterator<Item = Taken<T>> {
        let len = self.closed.pop().unwrap_or(0);
        let parts = iter::zip(self.tasks.drain(..len), self.notes.drain(..len));
        parts.map(|(task, (meta, began))| Taken {
            entry: Entry { task, meta },
            began,
        })
    }

    /// Makes these tasks, of which there must be some, the first closed batch.
    pub(super) fn put_back(&mut self, batch: Vec<Taken<T>>) {
        self.closed.push(batch.len());
        let parts = |Taken { entry, began }: Taken<T>| (entry.task, (entry.meta, began));
        let (tasks, notes): (Vec<_>, Vec<_>) = batch.into_iter().map(parts).unzip();
        self.tasks.splice(..0, tasks);
        self.notes.splice(..0, notes);
    }
}
