//! The rate limit: a sliding window of the times at which tasks began.
//!
//! A task does its work some time after it is let through, and the limit must hold for that moment
//! too. So its time in the window is that of its end, or for a slow task a little after its start.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use super::Engine;
use super::lifecycle::ctl::Snapshot;
use super::queue::Queue;
use super::settings::Settings;
use super::worker::NotStarted;
use crate::sys::runtime::Runtime;
use crate::sys::sync::{Mutex, MutexGuard};
use crate::sys::time::{NEVER, nanos};

/// So many times are kept exactly. Past that, those within this share of the period are merged.
const EXACT_TIMES: usize = 4096;
/// A slow task is noted this share of the period after its start, which is what it costs in rate.
const LATEST_NOTE: u64 = 20;
const LONGEST_LEASE: usize = 1024;
/// In nanoseconds: a lease that is used up this quickly may be longer the next time.
const BRIEF: u64 = 100_000;

/// The budget is used up.
pub(super) struct Throttled;

/// Budget for a run of tasks. Pass it to [`Throttle::settle`].
#[must_use]
pub(super) struct Lease {
    pub(super) tasks: usize,
    granted_at: u64,
    /// Whether the tasks begin together, and so are in the window already.
    is_noted: bool,
}

#[derive(Default)]
struct Window {
    limit: usize,
    per: u64,
    now: u64,
    /// When tasks began and how many did, oldest first.
    begun: VecDeque<(u64, usize)>,
    /// When the last of those entries was made.
    merging_since: u64,
    /// The sum of `begun`.
    noted: usize,
    leased: usize,
    /// When tasks were last held back, from and until; and for how long in all before that.
    held: (u64, u64),
    held_earlier: u64,
}

impl Window {
    fn budget(&self) -> usize {
        self.budget_without(0)
    }

    /// The budget once so many of the noted tasks have left the window.
    fn budget_without(&self, gone: usize) -> usize {
        self.limit.saturating_sub(self.noted - gone + self.leased)
    }

    /// When an entry of `begun` leaves the window.
    fn expiry(&self, entry: Option<&(u64, usize)>) -> Option<u64> {
        entry.map(|&(time, _)| time.saturating_add(self.per))
    }

    fn reopens_at(&self) -> u64 {
        let expiry = self.expiry(self.begun.front());
        // A worker may give its lease back at any time.
        let look_again = (self.leased > 0).then_some(self.now + 10 * BRIEF);
        let soonest = expiry.into_iter().chain(look_again).min();
        soonest.filter(|_| self.budget() == 0).unwrap_or(self.now)
    }

    /// The budget, for a task that is waiting.
    fn ask(&mut self) -> Result<usize, Throttled> {
        if self.budget() > 0 {
            self.end_hold();
            return Ok(self.budget());
        }
        self.held_earlier = self.held_for();
        self.held = (self.now, self.reopens_at());
        Err(Throttled)
    }

    fn held_for(&self) -> u64 {
        self.held_earlier + (self.held.1.min(self.now) - self.held.0)
    }

    fn note(&mut self, tasks: usize) {
        let is_near = self.now - self.merging_since <= self.per / EXACT_TIMES as u64;
        let is_merged = self.begun.len() >= EXACT_TIMES && is_near;
        match self.begun.back_mut() {
            Some(last) if is_merged || last.0 == self.now => *last = (self.now, last.1 + tasks),
            _ if tasks == 0 => {}
            _ => {
                self.begun.push_back((self.now, tasks));
                self.merging_since = self.now;
            }
        }
        self.noted += tasks;
    }

    /// Like [`Window::note`], for a `time` that may have later ones after it.
    fn note_at(&mut self, time: u64, tasks: usize) {
        if time == self.now || tasks == 0 {
            return self.note(tasks);
        }
        let index = self.begun.partition_point(|entry| entry.0 < time);
        let is_crowded = self.begun.len() >= EXACT_TIMES;
        match self.begun.get_mut(index) {
            Some(next) if is_crowded || next.0 == time => next.1 += tasks,
            None if is_crowded => return self.note(tasks),
            _ => self.begun.insert(index, (time, tasks)),
        }
        self.noted += tasks;
    }

    /// Takes back tasks that were noted at `time`, if they are still in the window.
    fn forget(&mut self, time: u64, tasks: usize) {
        let index = self.begun.partition_point(|entry| entry.0 < time);
        let is_recent = self.now - time < self.per;
        if let Some(entry) = self.begun.get_mut(index).filter(|_| is_recent) {
            let tasks = tasks.min(entry.1);
            (entry.1, self.noted) = (entry.1 - tasks, self.noted - tasks);
            if entry.1 == 0 {
                self.begun.remove(index);
            }
        }
    }

    fn grant(&mut self, tasks: usize, is_noted: bool) -> Lease {
        match is_noted {
            true => self.note(tasks),
            false => self.leased += tasks,
        }
        Lease {
            tasks,
            granted_at: self.now,
            is_noted,
        }
    }

    /// No task is being held back, until one asks again.
    fn end_hold(&mut self) {
        self.held.1 = self.held.1.min(self.now);
    }
}

pub(super) struct Throttle {
    clock: Runtime,
    window: Mutex<Window>,
    /// For submitters, which take no mutex: the budget as the window was last unlocked, and what it
    /// will be once the oldest of its times has left it, and once the newest has.
    outlook: [(AtomicU64, AtomicUsize); 3],
}

/// The locked window.
struct Open<'a>(MutexGuard<'a, Window>, &'a Throttle);

impl Deref for Open<'_> {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.0
    }
}

impl DerefMut for Open<'_> {
    fn deref_mut(&mut self) -> &mut Window {
        &mut self.0
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let after = |entry| self.expiry(entry).unwrap_or(NEVER);
        let oldest = self.begun.front();
        let outlook = [
            (0, 0),
            (after(oldest), oldest.map_or(0, |it| it.1)),
            (after(self.begun.back()), self.noted),
        ];
        for ((from, budget), (time, gone)) in self.1.outlook.iter().zip(outlook) {
            from.store(time, Relaxed);
            budget.store(self.budget_without(gone), Relaxed);
        }
    }
}

impl Throttle {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let (tasks, per) = settings.rate_limit?;
        let throttle = Self {
            clock: settings.runtime.clone(),
            window: Mutex::default(),
            outlook: Default::default(),
        };
        throttle.set_limit(tasks, per);
        Some(throttle)
    }

    /// The window, moved on to the present.
    fn window(&self) -> Open<'_> {
        let mut window = self.window.lock();
        window.now = window.now.max(self.clock.now());
        while let Some(&(time, tasks)) = window.begun.front()
            && window.now - time >= window.per
        {
            window.begun.pop_front();
            window.noted -= tasks;
        }
        Open(window, self)
    }

    /// The budget is at least this, unless a worker has just used some.
    fn least_budget(&self) -> usize {
        let now = self.clock.now();
        let latest = self
            .outlook
            .iter()
            .rfind(|(from, _)| from.load(Relaxed) <= now);
        latest.map_or(0, |(_, budget)| budget.load(Relaxed))
    }

    pub(super) fn set_limit(&self, tasks: u32, per: Duration) {
        let mut window = self.window();
        window.limit = tasks as usize;
        window.per = nanos(per);
        // A submit that runs its own task notes it here, and may not allocate.
        let most = window.limit.min(2 * EXACT_TIMES + 2);
        let more = most.saturating_sub(window.begun.len());
        window.begun.reserve_exact(more);
    }

    /// The limit, and for how long it has held tasks back.
    pub(super) fn figures(&self) -> ((u32, Duration), Duration) {
        let window = self.window();
        let limit = (window.limit as u32, Duration::from_nanos(window.per));
        (limit, Duration::from_nanos(window.held_for()))
    }

    pub(super) fn reopens_at(&self) -> u64 {
        self.window().reopens_at()
    }

    /// How many waiting tasks could begin now.
    pub(super) fn budget(&self) -> Result<usize, Throttled> {
        self.window().ask()
    }

    /// Says that the waiting tasks may have gone, or may wait for something else now.
    pub(super) fn end_hold(&self) {
        self.window().end_hold();
    }

    /// Lets up to `most` tasks begin at once.
    pub(super) fn begin(&self, most: usize) -> Result<Lease, Throttled> {
        let mut window = self.window();
        let tasks = window.ask()?.min(most);
        Ok(window.grant(tasks, true))
    }

    /// Lets up to `most` tasks begin one after another, with no look at the clock between them. They
    /// are noted when the last has ended, so only a small share of the budget is leased.
    pub(super) fn lease(&self, most: usize) -> Result<Lease, Throttled> {
        let mut window = self.window();
        let tasks = (window.ask()? / 8).clamp(1, most);
        Ok(window.grant(tasks, tasks == 1))
    }

    /// Ends a lease under which `begun` tasks began, and says how long the next may be.
    pub(super) fn settle(&self, lease: Lease, begun: usize) -> usize {
        let mut window = self.window();
        if lease.is_noted {
            let latest = lease.granted_at.saturating_add(window.per / LATEST_NOTE);
            let time = window.now.min(latest);
            window.forget(lease.granted_at, lease.tasks);
            window.note_at(time, begun);
        } else {
            window.leased -= lease.tasks;
            window.note(begun);
        }
        // As many as would take that long at this pace.
        let brief = BRIEF.min(window.per / 1024) * begun as u64;
        let fitting = brief / (window.now - lease.granted_at).max(1);
        (fitting as usize).clamp(1, LONGEST_LEASE)
    }
}

/// How a pool with a rate limit grows. These are hints: a race costs one worker, or one task's room.
impl<T> Engine<T> {
    /// Whether a task that went straight to a worker might wait there for budget, beyond the queue's
    /// bounds. Without a queue it has nowhere else to wait.
    #[inline]
    pub(super) fn lacks_budget(&self) -> bool {
        self.throttle
            .as_ref()
            .is_some_and(|throttle| !self.queue.is_direct() && !self.covers_waiting(throttle))
    }

    #[inline(never)]
    fn covers_waiting(&self, throttle: &Throttle) -> bool {
        throttle.least_budget() > self.ready_tasks()
    }

    fn ready_tasks(&self) -> usize {
        let mailed = self.workers.slots().filter(|slot| slot.mailbox().is_full());
        mailed.count() + self.queue.ready_len()
    }

    /// Whether another worker could help. One that is free, and waits for budget, shows that it could not.
    pub(super) fn could_use_worker(&self, ctl: Snapshot) -> bool {
        !self.lacks_budget() || self.busy_workers() >= ctl.workers()
    }

    fn busy_workers(&self) -> usize {
        let has_sinks = self.hooks.batch.is_some();
        let works = self.workers.slots().map(|slot| slot.work());
        works
            .filter(|work| work.is_busy() || has_sinks && work.other_calls().1)
            .count()
    }

    /// For a worker that is about to be busy, and will `take` so many ready tasks. An eager pool has
    /// not grown for the rest, so the last free worker starts another to wait for their budget.
    pub(super) fn keep_worker_free(&self, take: usize) {
        if self.settings.eager_growth
            && let ctl = self.lifecycle.ctl().load()
            && ctl.is_running()
            && ctl.can_grow()
            && self.ready_tasks() > take
            && self.busy_workers() + 1 >= ctl.workers()
            && let Err(NotStarted::Failed(failed)) = self.start_idle(ctl)
        {
            failed.rescue();
        }
    }
}
