//! A pool on the engine's driver, and what is measured of it.
//!
//! A task does no work: its handler declares the service time, and the driver keeps the worker
//! busy for that long. Nothing reads the wall clock, so the same input gives the same figures.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ringpool::{Driver, Pool, Wait, policy::Policy};

use super::{
    MAX_LENGTH, Outcome, Run, lost,
    timeline::{Point, Timeline},
    times::Times,
    too_long,
};
use crate::{
    failure::Failure,
    trace::{self, Arrival},
};

pub(super) struct Simulation {
    name: String,
    driver: Driver,
    pool: Pool<Arrival, Box<dyn Policy<Arrival>>>,
    recorder: Arc<Mutex<Recorder>>,
    timeline: Timeline,
    /// Whether to follow the depth, which costs a look at the ledger for each arrival.
    follows_depth: bool,
    /// Whether the depth or the losses can change before the next arrival, if those are followed.
    has_backlog: bool,
}

impl Simulation {
    pub(super) fn new(run: &Run<'_>, log_interval: Option<Duration>) -> Result<Self, Failure> {
        let driver = Driver::new();
        let recorder = Arc::new(Mutex::new(Recorder::new(log_interval)));
        let in_caller = {
            let (driver, recorder) = (driver.clone(), Arc::clone(&recorder));
            move |task| {
                let mut recorder = lock(&recorder);
                recorder.caller_free = recorder.start(driver.elapsed(), task);
            }
        };
        let in_worker = {
            let (driver, recorder) = (driver.clone(), Arc::clone(&recorder));
            move |task: Arrival| {
                lock(&recorder).start(driver.elapsed(), task);
                driver.spend(task.service);
            }
        };
        // These change no figure, and some would tie the run to this machine or slow it down.
        let mut config = run.config.clone();
        (config.wait, config.pin, config.stack_size) = (Wait::Park, None, None);
        (config.tick_every, config.record_latency) = (None, false);
        config.start_paused = false;
        let pool = config
            .builder_with_inline(in_caller)
            .and_then(|pool| pool.driver(&driver).build_with(move |_| in_worker.clone()))
            .map_err(|error| Failure::Input(format!("{}: {error}", run.name)))?;
        Ok(Self {
            name: run.name.clone(),
            driver,
            pool,
            recorder,
            timeline: Timeline::new(trace::span(run.arrivals)),
            follows_depth: true,
            has_backlog: false,
        })
    }

    /// For a run whose timeline will not be shown.
    pub(super) fn without_depth(mut self) -> Self {
        self.follows_depth = false;
        self
    }

    /// One thread submits, so an arrival is late if the policy kept that thread past its time.
    pub(super) fn submit(&mut self, arrivals: &[Arrival]) -> Result<(), Failure> {
        for &arrival in arrivals {
            let caller_free = lock(&self.recorder).caller_free;
            self.advance_to(arrival.due.max(caller_free))?;
            // A refusal is in the ledger.
            let _ = self.pool.submit(arrival);
            self.driver.run_until_idle();
            if self.follows_depth {
                self.sample();
            }
        }
        Ok(())
    }

    pub(super) fn lost(&self) -> u64 {
        lost(&self.pool.stats())
    }

    /// At least this many tasks have waited longer than `limit`.
    pub(super) fn waited_over(&self, limit: Duration) -> u64 {
        lock(&self.recorder).wait.count_over(limit)
    }

    /// Runs on until every task has ended.
    pub(super) fn finish(mut self, run: Run<'_>) -> Result<Outcome, Failure> {
        while !self.is_over() {
            let last_end = lock(&self.recorder).last_end;
            self.advance_to(last_end.max(self.next_stop()))?;
            self.sample();
        }
        let mut recorder = mem::replace(&mut *lock(&self.recorder), Recorder::new(None));
        recorder.end_until(Duration::MAX);
        Ok(Outcome {
            name: run.name,
            config: run.config,
            stats: self.pool.stats(),
            wait: recorder.wait.finish(),
            latency: recorder.latency.finish(),
            timeline: mem::replace(&mut self.timeline, Timeline::new(Duration::ZERO)),
        })
    }

    fn is_over(&self) -> bool {
        let stats = self.pool.stats();
        stats.queued + stats.running == 0
            && stats.deferred == stats.replayed + stats.deferred_lost
            && lock(&self.recorder).caller_free <= self.driver.elapsed()
    }

    /// The end of an interval of the timeline. The next interval starts with the depth found there.
    fn next_stop(&self) -> Duration {
        let next = self.driver.elapsed() + Duration::from_nanos(1);
        self.timeline.last_instant_with(next)
    }

    fn advance_to(&mut self, time: Duration) -> Result<(), Failure> {
        while let now = self.driver.elapsed()
            && now < time
        {
            // The estimate can be far too short, and the driver's clock stops at a century.
            if now > MAX_LENGTH {
                return Err(too_long(&self.name));
            }
            let stop = if self.has_backlog {
                self.next_stop()
            } else {
                Duration::MAX
            };
            self.driver.advance(stop.min(time) - now);
            if stop <= time {
                self.sample();
            }
        }
        Ok(())
    }

    fn sample(&mut self) {
        let stats = self.pool.stats();
        let is_deferring = stats.deferred > stats.replayed + stats.deferred_lost;
        self.has_backlog = self.follows_depth && (stats.queued > 0 || is_deferring);
        let point = Point {
            depth: stats.queued as u64,
            lost: lost(&stats),
        };
        self.timeline.record(self.driver.elapsed(), point);
    }
}

impl Drop for Simulation {
    /// A run that was cut short need not serve its queue.
    fn drop(&mut self) {
        drop(self.pool.shutdown_now());
    }
}

fn lock(recorder: &Mutex<Recorder>) -> MutexGuard<'_, Recorder> {
    recorder.lock().expect("recording a time does not panic")
}

/// The times of the tasks that run.
struct Recorder {
    wait: Times,
    latency: Times,
    /// When each task in service will end, and its latency. A log takes them in order of time.
    ends: BinaryHeap<Reverse<(Duration, Duration)>>,
    last_end: Duration,
    /// The end of the last task that the policy ran in its caller.
    caller_free: Duration,
}

impl Recorder {
    fn new(log_interval: Option<Duration>) -> Self {
        Self {
            wait: Times::new(log_interval),
            latency: Times::new(log_interval),
            ends: BinaryHeap::new(),
            last_end: Duration::ZERO,
            caller_free: Duration::ZERO,
        }
    }

    /// Returns when the task will end.
    fn start(&mut self, now: Duration, task: Arrival) -> Duration {
        self.end_until(now);
        self.wait.record(now, now - task.due);
        let end = now + task.service;
        self.last_end = self.last_end.max(end);
        self.ends.push(Reverse((end, end - task.due)));
        end
    }

    fn end_until(&mut self, now: Duration) {
        while let Some(&Reverse((end, latency))) = self.ends.peek()
            && end <= now
        {
            self.latency.record(end, latency);
            self.ends.pop();
        }
    }
}
