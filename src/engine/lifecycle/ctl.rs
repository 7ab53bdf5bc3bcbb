//! The control word: run state, worker count, core, max and a few flags in one atomic.
//!
//! Every load and every change is `SeqCst`. A change is always followed by a look at the gate or at
//! the sleepers, and they write before they read the word, so one side sees the other.

use std::convert::Infallible;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use crate::engine::settings::{Settings, Sizes};
use crate::sys::sync::AtomicU64;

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
/// No task may begin. It stays set in a pool that stops while paused.
const PAUSED: u64 = 1 << 52;
/// A thread is taking the queued tasks out.
const DRAINING: u64 = 1 << 53;
/// Room is being kept for a waiter.
const SETS_ASIDE: u64 = 1 << 54;
/// There are feeds, so `core` and `max` stay 1.
const FED: u64 = 1 << 55;
/// A submitter is taking the cancelled tasks out of the queue. Nobody else may touch it.
const PURGING: u64 = 1 << 56;
/// A priority level is closed.
const BARS: u64 = 1 << 57;
/// This process is a fork of the one that has the workers.
const ORPHANED: u64 = 1 << 58;
/// Derived: a worker must not begin any task, not even the one in its mailbox.
const HELD: u64 = 1 << 59;
/// Fixed: a submit looks for an idle worker in every slot, and not only in the first.
const SEEKS: u64 = 1 << 60;
/// Fixed: workers start up to `max` before anything queues.
const EAGER: u64 = 1 << 61;
/// Derived: a worker must not take another task.
const INTERRUPTS: u64 = 1 << 62;
/// Derived: a submit has nothing to do but place its task.
const READY: u64 = 1 << 63;

/// One reading of the control word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot(u64);

impl Snapshot {
    #[inline]
    fn field(self, shift: u32) -> usize {
        (self.0 >> shift & FIELD) as usize
    }

    #[inline]
    fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    fn with(self, shift: u32, value: usize) -> Self {
        let mask = if shift == STATE { 0b11 } else { FIELD };
        Self(self.0 & !(mask << shift) | (value as u64) << shift)
    }

    fn with_flag(self, flag: u64, set: bool) -> Self {
        Self(if set { self.0 | flag } else { self.0 & !flag })
    }

    /// Sets all that follows from the fields. The derived bits spare the hot paths their tests.
    fn derived(mut self) -> Self {
        if self.is_paused() && self.state() == State::Shutdown {
            self = self.at_least(State::Stop);
        }
        let wanted = if self.has(EAGER) {
            self.max()
        } else {
            self.core().max(1)
        };
        let is_usual = !self.has(PAUSED | SETS_ASIDE | PURGING | BARS);
        let is_held = self.has(PAUSED | DRAINING | PURGING) || self.state() >= State::Stop;
        self.with_flag(
            READY,
            self.is_running() && self.workers() >= wanted && is_usual,
        )
        .with_flag(HELD, is_held)
        .with_flag(INTERRUPTS, is_held || self.dismisses())
    }

    /// Moves on to `state`, unless the pool is already there or past it.
    pub(crate) fn at_least(self, state: State) -> Self {
        self.with(STATE, self.state().max(state) as usize)
    }

    /// A pool that has stopped stays as it was.
    pub(crate) fn paused(self, paused: bool) -> Self {
        if self.state() >= State::Stop {
            return self;
        }
        self.with_flag(PAUSED, paused)
    }

    pub(crate) fn draining(self, draining: bool) -> Self {
        self.with_flag(DRAINING, draining)
    }

    pub(crate) fn setting_aside(self, sets_aside: bool) -> Self {
        self.with_flag(SETS_ASIDE, sets_aside)
    }

    pub(crate) fn fed(self, fed: bool) -> Self {
        self.with_flag(FED, fed)
    }

    pub(crate) fn purging(self, purging: bool) -> Self {
        self.with_flag(PURGING, purging)
    }

    pub(crate) fn barring(self, bars: bool) -> Self {
        self.with_flag(BARS, bars)
    }

    pub(crate) fn orphaned(self) -> Self {
        self.with_flag(ORPHANED, true).at_least(State::Terminated)
    }

    pub(crate) fn sized(self, core: usize, max: usize) -> Self {
        self.with(CORE, core).with(MAX, max)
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
        self.has(READY)
    }

    #[inline]
    pub(crate) fn interrupts(self) -> bool {
        self.has(INTERRUPTS)
    }

    /// Whether a worker must leave before it takes another task.
    pub(crate) fn dismisses(self) -> bool {
        self.state() >= State::Stop || self.workers() > self.max()
    }

    #[inline]
    pub(crate) fn is_held(self) -> bool {
        self.has(HELD)
    }

    #[inline]
    pub(crate) fn is_paused(self) -> bool {
        self.has(PAUSED)
    }

    pub(crate) fn is_purging(self) -> bool {
        self.has(PURGING)
    }

    pub(crate) fn is_orphaned(self) -> bool {
        self.has(ORPHANED)
    }

    pub(crate) fn is_fed(self) -> bool {
        self.has(FED)
    }

    #[inline]
    pub(crate) fn seeks_idle_worker(self) -> bool {
        self.has(SEEKS)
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

/// A change to the word. The thread that made it must ask the methods here what has changed, and do
/// what their comments say for each that returns `true`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub(crate) struct Transition {
    before: Snapshot,
    after: Snapshot,
}

impl Transition {
    /// Wake all who wait for the word to change.
    pub(crate) fn changes_anything(self) -> bool {
        self.before != self.after
    }

    /// Close the policy, and drop the guard that being open counts as.
    pub(crate) fn closes(self) -> bool {
        self.before.is_running() && !self.after.is_running()
    }

    /// Take out every queued task.
    pub(crate) fn stops(self) -> bool {
        self.before.state() < State::Stop && self.after.state() >= State::Stop
    }

    /// Wait for the workers that are taking a task.
    pub(crate) fn pauses(self) -> bool {
        !self.before.is_paused() && self.after.is_paused()
    }
}

#[derive(Debug)]
pub(crate) struct Ctl(CachePadded<AtomicU64>);

impl Ctl {
    pub(super) fn new(settings: &Settings, sizes: Sizes) -> Self {
        let first = Snapshot(0)
            .with_flag(EAGER, settings.eager_growth)
            .with_flag(SEEKS, settings.seeks_idle_worker());
        let first = first
            .paused(settings.start_paused)
            .sized(sizes.core, sizes.max)
            .derived();
        Self(CachePadded::new(AtomicU64::new(first.0)))
    }

    #[inline(always)]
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
        _ = self.update(|now| now.with(WORKERS, now.workers() - 1));
    }

    pub(crate) fn update(&self, change: impl Fn(Snapshot) -> Snapshot) -> Transition {
        let Ok(transition) = self.try_update(|now| Ok::<_, Infallible>(change(now)));
        transition
    }

    pub(crate) fn try_update<E>(
        &self,
        change: impl Fn(Snapshot) -> Result<Snapshot, E>,
    ) -> Result<Transition, E> {
        loop {
            let before = self.load();
            let after = change(before)?.derived();
            if after == before || self.replace(before, after) {
                return Ok(Transition { before, after });
            }
        }
    }

    fn replace(&self, seen: Snapshot, next: Snapshot) -> bool {
        self.0
            .compare_exchange(seen.0, next.derived().0, SeqCst, Relaxed)
            .is_ok()
    }
}
