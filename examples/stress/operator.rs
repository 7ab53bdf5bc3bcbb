//! What a producer does to the pool between its submits: it reads, tunes, pauses, drains and closes.

use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use ringpool::policy::Policy;
use ringpool::{AfterPanic, Pool, Stats};

use crate::book::Ending;
use crate::coverage::{Action, Actions};
use crate::scenario::{BRIEF, Close, MOST_WORKERS, Scenario, WINDOW, draw_keep_alive, draw_sizes};

/// Held through a pause, so that no other producer ends it.
static PAUSING: Mutex<()> = Mutex::new(());

pub(crate) struct Operator<'a, T> {
    pool: &'a Pool<T, Box<dyn Policy<T>>>,
    scenario: &'a Scenario,
    last_stats: Stats,
    actions: Actions,
}

/// Closes the pool, and returns how many tasks that drained.
pub(crate) fn close<T, P>(pool: &Pool<T, P>, how: Close) -> u64 {
    if how != Close::ShutdownNow {
        pool.shutdown();
        return 0;
    }
    end_drained(pool.shutdown_now())
}

fn end_drained<T>(tasks: Vec<T>) -> u64 {
    let count = tasks.len() as u64;
    Ending::Drained.end(tasks);
    count
}

impl<'a, T> Operator<'a, T> {
    pub(crate) fn new(pool: &'a Pool<T, Box<dyn Policy<T>>>, scenario: &'a Scenario) -> Self {
        Self {
            pool,
            scenario,
            last_stats: Stats::default(),
            actions: Actions::default(),
        }
    }

    /// Does one thing, and returns how many tasks the pool handed back for it.
    pub(crate) fn act(&mut self, rng: &mut Rng) -> u64 {
        let (pool, scenario) = (self.pool, self.scenario);
        match (rng.u32(..15), scenario.limits.max_capacity) {
            (0..3, _) if scenario.resizes => self.resize(rng),
            (3, _) if scenario.resizes => pool.set_keep_alive(draw_keep_alive(rng)),
            (4, _) if scenario.latency.is_some() => drop(pool.latency()),
            (5 | 6, Some(ceiling)) => {
                let capacity = rng.usize(scenario.limits.reserved + 1..=ceiling);
                pool.set_capacity(capacity).expect("it is in range");
                self.actions.count(Action::SetCapacity, 1);
            }
            (7, _) if scenario.max_wait => {
                let changed = pool.set_max_wait(rng.u32(..40) * BRIEF);
                changed.expect("it was built with one");
            }
            (8 | 9, _) if scenario.pauses => return self.pause(rng),
            (10, _) if scenario.drains => return self.drain(rng),
            (11 | 12, _) if scenario.closes_levels => return self.close_level(rng),
            (13, _) if scenario.rate_limit.is_some() => self.set_rate_limit(rng),
            _ => self.read_stats(),
        }
        0
    }

    fn resize(&mut self, rng: &mut Rng) {
        let feeds = self.scenario.feeds;
        let (core, max) = if feeds && rng.bool() {
            (1, 1)
        } else {
            draw_sizes(rng)
        };
        let resized = self.pool.resize(core, max);
        self.actions.count(Action::Resize, resized.is_ok().into());
        assert!(
            resized.is_ok() || feeds && (core, max) != (1, 1),
            "{resized:?}"
        );
    }

    fn drain(&mut self, rng: &mut Rng) -> u64 {
        self.actions.count(Action::Drain, 1);
        if rng.bool() {
            return end_drained(self.pool.drain());
        }
        self.pool.remote().drain();
        0
    }

    fn close_level(&mut self, rng: &mut Rng) -> u64 {
        self.actions.count(Action::CloseLevel, 1);
        let level = rng.u8(..self.scenario.levels);
        let drained = if rng.bool() {
            end_drained(self.pool.close_level(level))
        } else {
            self.pool.remote().close_level(level);
            0
        };
        (0..rng.u32(..4)).for_each(|_| thread::yield_now());
        self.pool.open_level(level);
        drained
    }

    fn set_rate_limit(&mut self, rng: &mut Rng) {
        self.actions.count(Action::SetRateLimit, 1);
        let most = self.scenario.rate_limit.unwrap_or(1);
        let changed = self
            .pool
            .set_rate_limit(rng.u32(most.div_ceil(2)..=most), WINDOW);
        changed.expect("it was built with one");
    }

    fn pause(&mut self, rng: &mut Rng) -> u64 {
        let Ok(_alone) = PAUSING.try_lock() else {
            return 0;
        };
        self.actions.count(Action::Pause, 1);
        self.pool.pause();
        let before = self.pool.stats();
        let drains = self.scenario.drains && rng.bool();
        let drained = if drains { self.drain(rng) } else { 0 };
        (0..rng.u32(..4)).for_each(|_| thread::yield_now());
        let after = self.pool.stats();
        self.pool.resume();
        // Each worker may end the one task or batch that it had taken.
        let most = after.largest_workers * self.scenario.most_in_hand();
        let ended = |s: &Stats| s.completed + s.panicked + s.failed;
        assert!(
            ended(&after) - ended(&before) <= most as u64,
            "tasks ran in a pause, from {before:?} to {after:?}"
        );
        drained
    }

    fn read_stats(&mut self) {
        let (now, before, scenario) = (self.pool.stats(), &self.last_stats, self.scenario);
        let fell = now
            .counters()
            .zip(before.counters())
            .any(|(now, before)| now < before);
        assert!(!fell, "a counter fell from {before:?} to {now:?}");
        let max = if scenario.resizes {
            MOST_WORKERS
        } else {
            scenario.max
        };
        // A task that a worker has been handed counts as queued if it is held, or is outranked.
        let is_held = scenario.pauses
            || scenario.after_panic == AfterPanic::Stop
            || scenario.levels > 1
            || scenario.rate_limit.is_some();
        let shared = (now.queued - now.feed_queued).saturating_sub(if is_held { max } else { 0 });
        let capacity = scenario.limits.max_capacity.or(scenario.capacity);
        // One that is outranked goes back into the queue, with its weight.
        let put_back = if scenario.levels > 1 { max } else { 0 };
        assert!(
            capacity.is_none_or(|capacity| shared <= capacity)
                && now.feed_queued <= now.feed_capacity
                && now.queued_bytes <= now.max_bytes.unwrap_or(0) * (1 + put_back)
                && now.largest_workers <= max,
            "a bound was passed: {now:?}"
        );
        self.last_stats = now;
    }
}
