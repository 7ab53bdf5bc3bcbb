//! The counters behind the ledger, each kept where writing it is cheapest.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::Sampler;
use crate::engine::queue::Meta;
use crate::engine::queue::pacing::{LOOK_AHEAD, SHORTEST_RUN};
use crate::engine::settings::MAX_LEVELS;
use crate::sys::sync::{AtomicU64, AtomicUsize, Backoff, barrier};

/// A count with one writer at a time, so that adding to it needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Adds one and returns the count before.
    #[inline(always)]
    pub(crate) fn bump(&self) -> u64 {
        self.add(1)
    }

    #[inline(always)]
    pub(crate) fn add(&self, more: u64) -> u64 {
        let before = self.0.load(Relaxed);
        // Release: pairs with `get`, so whoever sees a task counted sees what the task did.
        self.0.store(before + more, Release);
        before
    }

    /// Raises the count to `value`, and returns by how much.
    fn raise_to(&self, value: u64) -> u64 {
        let before = self.0.load(Relaxed);
        self.0.store(before.max(value), Relaxed);
        value.saturating_sub(before)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// A count for each priority.
#[derive(Default)]
pub(crate) struct ByLevel([Counter; MAX_LEVELS]);

impl ByLevel {
    #[inline(always)]
    pub(crate) fn at(&self, level: usize) -> &Counter {
        &self.0[level % MAX_LEVELS]
    }
}

/// What submitters count inside the gate. The most used come first, in one cache line.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Admissions {
    pub(crate) accepted: Counter,
    pub(crate) saturated: Counter,
    /// The count of accepted tasks at which a ring would be full if no worker took any, for pacing.
    full_at: Counter,
    /// Tasks that took another's room, for pacing.
    pub(crate) displacing: Counter,
    /// The count of placed tasks when the submitter last looked at the clock, for pacing.
    run_began_at: Counter,
    /// The number of the next task whose latency is recorded.
    next_sample: Counter,
    pub(crate) replayed: Counter,
    /// Tasks taken out of a ring other than by a worker.
    pub(crate) removed: ByLevel,
    /// Tasks lost as superseded, and as evicted.
    pub(crate) superseded: Counter,
    pub(crate) evicted: Counter,
    run_began: Counter,
}

impl Admissions {
    /// How many tasks found room without making it.
    #[inline]
    fn placed(&self) -> u64 {
        self.accepted.get().saturating_sub(self.displacing.get())
    }

    #[inline]
    pub(crate) fn ends_long_run(&self) -> bool {
        self.placed() >= self.run_began_at.get() + SHORTEST_RUN
    }

    /// Whether the submitter may be about to catch up with the workers, on a ring.
    #[inline(always)]
    pub(crate) fn may_be_near_full(&self) -> bool {
        self.accepted.get() + LOOK_AHEAD >= self.full_at.get()
    }

    /// Notes the room in a ring, and says whether the workers have made some since the last time.
    pub(crate) fn note_room(&self, room: u64) -> bool {
        self.full_at
            .raise_to(self.accepted.get().saturating_add(room))
            > 0
    }

    /// Begins the next run, and returns the tasks and the nanoseconds of this one.
    pub(crate) fn restart_run(&self, now: u64) -> (u64, u64) {
        let tasks = self.run_began_at.raise_to(self.placed());
        (tasks, self.run_began.raise_to(now))
    }

    /// Whether the next task that is admitted through this stripe has its latency recorded.
    #[inline(always)]
    pub(crate) fn samples_next(&self, sampler: Sampler) -> bool {
        let number = self.accepted.get() + self.replayed.get();
        number >= self.next_sample.get() && (sampler.picks_all() || self.reaches(sampler, number))
    }

    #[cold]
    fn reaches(&self, sampler: Sampler, number: u64) -> bool {
        self.next_sample.raise_to(sampler.next(number));
        number == self.next_sample.get()
    }

    pub(crate) fn note_removal(&self, meta: &Meta) {
        if !meta.is_delayed() {
            self.removed.at(meta.level()).bump();
        }
    }
}

/// What a worker counts. The counts belong to its slot, and outlive it.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Work {
    /// Twice the tasks taken, plus one while the worker is [`Taking`].
    takes: AtomicU64,
    /// Steps from one task to the next within a streak. Each stands for one task completed and one
    /// begun, which neither `handled` nor `takes` counts.
    in_streaks: Counter,
    /// Goes up before and after each call of a handler's method that is given no task.
    other_calls: Counter,
    /// Tasks that left the worker's hand completed, and those that left it in any other way.
    pub(crate) handled: Counter,
    pub(crate) put_down: Counter,
    pub(crate) popped: ByLevel,
    /// Tasks that its sink has taken.
    pub(crate) delivered: Counter,
    /// Tasks in its batch. A drain lowers this too.
    held: AtomicUsize,
    /// Whether its sink's last call failed.
    pub(crate) is_sink_down: std::sync::atomic::AtomicBool,
}

impl Work {
    fn taken(&self) -> u64 {
        // Acquire: pairs with the store in the drop of `Taking`.
        self.takes.load(Acquire) / 2
    }

    pub(crate) fn begun(&self) -> u64 {
        self.taken() + self.in_streaks.get()
    }

    pub(crate) fn completed(&self) -> u64 {
        self.handled.get() + self.in_streaks.get() + self.delivered.get()
    }

    /// Whether the worker has a task in hand. A task begun during the call may count as one.
    pub(crate) fn is_busy(&self) -> bool {
        let ended = self.handled.get() + self.put_down.get();
        self.taken() > ended
    }

    #[inline]
    pub(crate) fn held(&self) -> usize {
        // Acquire: pairs with `release`.
        self.held.load(Acquire)
    }

    /// Counts tasks as moved from the worker's hand to its batch.
    pub(crate) fn hold(&self, tasks: usize) {
        self.held.fetch_add(tasks, Relaxed);
        self.put_down.add(tasks as u64);
    }

    pub(crate) fn release(&self, tasks: usize) {
        self.held.fetch_sub(tasks, Release);
    }

    /// Runs a sink, or a handler's method that is given no task, for a monitor to see it hang.
    #[inline(always)]
    pub(crate) fn other_call<R>(&self, call: impl FnOnce() -> R) -> R {
        self.other_calls.bump();
        let result = call();
        self.other_calls.bump();
        result
    }

    /// How many such calls have begun, and whether one is under way.
    pub(crate) fn other_calls(&self) -> (u64, bool) {
        let steps = self.other_calls.get();
        (steps.div_ceil(2), steps % 2 == 1)
    }

    /// Announces that the worker will read ctl and then take a task. Whoever interrupts the workers
    /// waits for that to end, or a late pop could run a task from the middle of those drained.
    #[inline(always)]
    pub(crate) fn begin_taking(&self) -> Taking<'_> {
        let idle = self.takes.load(Relaxed);
        // SeqCst: pairs with the first load in `wait_for_taking`.
        self.takes.store(idle + 1, SeqCst);
        Taking(&self.takes, idle)
    }

    /// [`Work::begin_taking`] without a locked instruction, for a task from a feed.
    #[inline(always)]
    pub(crate) fn begin_taking_lightly(&self) -> Taking<'_> {
        if !barrier::is_available() {
            return self.begin_taking();
        }
        let idle = self.takes.load(Relaxed);
        // Release: `wait_for_taking` may learn from this store that the last `Taking` has ended.
        self.takes.store(idle + 1, Release);
        // Pairs with the barrier in `Feeds::stop_streaks`.
        barrier::light();
        Taking(&self.takes, idle)
    }

    /// Counts the first task of a streak as begun. The last one's ending is counted like any other.
    #[inline(always)]
    pub(crate) fn begin_streak(&self) -> StreakCount<'_> {
        Taking(&self.takes, self.takes.load(Relaxed)).took(1);
        StreakCount(&self.in_streaks.0, self.in_streaks.get())
    }

    /// Waits until a [`Taking`] that had begun at the call has ended.
    pub(crate) fn wait_for_taking(&self) {
        // SeqCst: pairs with the store in `begin_taking`. Either load may acquire the end.
        let seen = self.takes.load(SeqCst);
        let backoff = Backoff::new();
        while seen % 2 == 1 && self.takes.load(Acquire) == seen {
            backoff.snooze();
        }
    }
}

/// A worker between reading ctl and taking a task. It runs no user code, and waits for no lock whose
/// holder may be waiting for it.
#[must_use]
pub(crate) struct Taking<'a>(&'a AtomicU64, u64);

impl Taking<'_> {
    /// Ends it, and counts tasks as taken.
    #[inline(always)]
    pub(crate) fn took(mut self, tasks: usize) {
        self.1 += 2 * tasks as u64;
    }
}

impl Drop for Taking<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with the loads in `wait_for_taking` and `taken`.
        self.0.store(self.1, Release);
    }
}

/// Counts a streak's tasks, with one store from each to the next.
pub(crate) struct StreakCount<'a>(&'a AtomicU64, u64);

impl StreakCount<'_> {
    /// Called as each task is taken. After the first, it counts one as completed and one as begun.
    #[inline(always)]
    pub(crate) fn publish(&mut self) {
        // Release: as in `Counter::add`.
        self.0.store(self.1, Release);
        self.1 += 1;
    }
}
