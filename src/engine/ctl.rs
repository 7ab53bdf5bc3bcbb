//! The control word: run state, worker count, core and max in one atomic.
//!
//! Every load and every change is `SeqCst`. A change is always followed by a look at the gate or at
//! the sleepers, and they write before they read the word, so one side sees the other.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use super::sync::AtomicU64;

/// Where a pool is in its life. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// It accepts tasks.
    Running,
    /// It refuses new tasks and is finishing the queued ones.
    Shutdown,
    /// It refuses new tasks, has given up the queued ones and is finishing the running ones.
    Stop,
    /// Every task has ended, every handler is dropped and the policy has closed.
    Terminated,
}

const FIELD: u64 = 0xffff;
const WORKERS: u32 = 0;
const CORE: u32 = 16;
const MAX: u32 = 32;
const STATE: u32 = 48;
/// Workers start up to `max` before anything queues. Fixed when the pool is built.
const EAGER: u64 = 1 << 61;
/// Derived: a worker must leave before it takes another task.
const DISMISSES: u64 = 1 << 62;
/// Derived: the pool is running and a submit need not start a worker before it queues.
const READY: u64 = 1 << 63;

/// One reading of the control word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot(u64);

impl Snapshot {
    #[inline]
    fn field(self, shift: u32) -> usize {
        (self.0 >> shift & FIELD) as usize
    }

    /// Sets one field, and the derived bits that spare the hot paths their comparisons.
    fn with(self, shift: u32, value: usize) -> Self {
        let mask = if shift == STATE { 0b11 } else { FIELD };
        let next = Self(self.0 & !(mask << shift | READY | DISMISSES) | (value as u64) << shift);
        let wanted = if next.0 & EAGER == 0 {
            next.core().max(1)
        } else {
            next.max()
        };
        let ready = next.is_running() && next.workers() >= wanted;
        let dismisses = next.state() >= State::Stop || next.workers() > next.max();
        Self(next.0 | if ready { READY } else { 0 } | if dismisses { DISMISSES } else { 0 })
    }

    #[inline]
    pub(crate) fn workers(self) -> usize {
        self.field(WORKERS)
    }

    #[inline]
    pub(crate) fn core(self) -> usize {
        self.field(CORE)
    }

    #[inline]
    pub(crate) fn max(self) -> usize {
        self.field(MAX)
    }

    #[inline]
    pub(crate) fn state(self) -> State {
        match self.0 >> STATE & 0b11 {
            0 => State::Running,
            1 => State::Shutdown,
            2 => State::Stop,
            _ => State::Terminated,
        }
    }

    #[inline]
    pub(crate) fn is_running(self) -> bool {
        self.state() == State::Running
    }

    #[inline]
    pub(crate) fn is_ready(self) -> bool {
        self.0 & READY != 0
    }

    #[inline]
    pub(crate) fn dismisses(self) -> bool {
        self.0 & DISMISSES != 0
    }

    #[inline]
    pub(crate) fn can_grow(self) -> bool {
        self.workers() < self.max()
    }

    pub(crate) fn is_above_core(self) -> bool {
        self.workers() > self.core()
    }

    /// Whether a submit must start a worker even if another one is idle.
    pub(crate) fn lacks_core_worker(self) -> bool {
        self.workers() < self.core().max(1)
    }
}

#[derive(Debug)]
pub(crate) struct Ctl(CachePadded<AtomicU64>);

impl Ctl {
    pub(crate) fn new(core: usize, max: usize, eager: bool) -> Self {
        let first = Snapshot(if eager { EAGER } else { 0 });
        let first = first.with(CORE, core).with(MAX, max);
        Self(CachePadded::new(AtomicU64::new(first.0)))
    }

    #[inline]
    pub(crate) fn load(&self) -> Snapshot {
        Snapshot(self.0.load(SeqCst))
    }

    /// Counts a new worker, unless the word has changed since the caller decided on `seen`.
    #[must_use]
    pub(crate) fn add_worker(&self, seen: Snapshot) -> bool {
        self.replace(seen, seen.with(WORKERS, seen.workers() + 1))
    }

    /// Counts a worker out, unless the word has changed since the caller decided on `seen`.
    #[must_use]
    pub(crate) fn retire_worker(&self, seen: Snapshot) -> bool {
        self.replace(seen, seen.with(WORKERS, seen.workers() - 1))
    }

    /// Takes back [`Ctl::add_worker`] for a thread that did not start.
    pub(crate) fn undo_worker(&self) {
        self.update(|now| now.with(WORKERS, now.workers() - 1));
    }

    pub(crate) fn resize(&self, core: usize, max: usize) {
        self.update(|now| now.with(CORE, core).with(MAX, max));
    }

    /// Moves on to `state` unless the pool is already there or past it. Returns the state before.
    pub(crate) fn advance(&self, state: State) -> State {
        self.update(|now| now.with(STATE, now.state().max(state) as usize))
            .state()
    }

    fn replace(&self, seen: Snapshot, next: Snapshot) -> bool {
        self.0
            .compare_exchange(seen.0, next.0, SeqCst, Relaxed)
            .is_ok()
    }

    fn update(&self, change: impl Fn(Snapshot) -> Snapshot) -> Snapshot {
        loop {
            let seen = self.load();
            if self.replace(seen, change(seen)) {
                return seen;
            }
        }
    }
}
