//! Steps a real pool through a trace.
//!
//! There are two kinds of step: a task arrives, and a task's service ends. The conductor takes
//! them in the trace's order, each when the wall clock says it is due. A worker that gets a task
//! reports it and sleeps until the conductor ends it, so service costs no CPU. After each step the
//! conductor waits until the pool has reacted. A hiccup of this machine therefore delays the steps
//! but cannot reorder them, and every figure is read from the trace's time.
//!
//! Only timers such as `max_wait` follow the wall clock. [`Timers`] ends a run that lags enough
//! for them to matter.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use indicatif::ProgressBar;
use ringpool::{Pool, Stats, policy::Policy};

use super::{
    Outcome, Run,
    clock::Clock,
    idlers::Idlers,
    lost,
    producer::Producer,
    timeline::{Point, Timeline},
    timers::{self, Timers, Waiting},
    times::Times,
};
use crate::{
    failure::Failure,
    trace::{self, Arrival},
};

/// How often to look at the ledger for a change that sends no event.
const POLL: Duration = Duration::from_micros(100);
/// The intervals of a log.
const LOG_INTERVALS: u32 = 100;

pub(super) enum Event {
    /// A worker has the task, and sleeps until the sender is dropped.
    Started(Arrival, Sender<Infallible>),
    /// The policy ran the task in its caller.
    RanInCaller(Arrival),
    /// The producer's thread is back from this many submits.
    Submitted(usize),
}

struct InService {
    due: Duration,
    worker: Option<Sender<Infallible>>,
}

enum Caller {
    Free,
    /// Inside `submit`, which found this count of saturations.
    Submitting {
        saturated: u64,
    },
    RunningTask,
}

pub(super) struct Conductor<'a> {
    run: Run<'a>,
    clock: Clock,
    timers: Timers,
    idlers: Idlers,
    waiting: Waiting,
    /// The trace's time.
    now: Duration,
    /// The arrivals submitted so far.
    sent: usize,
    caller: Caller,
    /// The tasks that workers have started, and those of them that have been ended.
    started: u64,
    ended: u64,
    wait: Times,
    latency: Times,
    timeline: Timeline,
    // Dropping these two frees the workers, so they come before the pool, whose drop waits.
    events: Receiver<Event>,
    /// By the time of their end, then by the order of their start.
    in_service: BTreeMap<(Duration, u64), InService>,
    producer: Producer,
    pool: Pool<Arrival, Box<dyn Policy<Arrival>>>,
}

impl<'a> Conductor<'a> {
    pub(super) fn new(run: Run<'a>, keep_logs: bool) -> Result<Self, Failure> {
        let (sender, events) = mpsc::channel();
        let pool = build(&run, &sender)?;
        let waiting = timers::waiting(&run.config);
        let producer = match waiting {
            Waiting::Never => Producer::Inline(pool.submitter()),
            _ => Producer::spawn(pool.submitter(), sender)
                .map_err(|error| Failure::Behind(format!("cannot start a thread: {error}")))?,
        };
        let span = trace::span(run.arrivals);
        let log_interval = keep_logs.then_some(run.length / LOG_INTERVALS);
        Ok(Self {
            timers: Timers::new(&run),
            idlers: Idlers::new(run.config.keep_alive),
            waiting,
            now: Duration::ZERO,
            sent: 0,
            caller: Caller::Free,
            started: 0,
            ended: 0,
            wait: Times::new(log_interval),
            latency: Times::new(log_interval),
            timeline: Timeline::new(span),
            events,
            in_service: BTreeMap::new(),
            producer,
            pool,
            clock: Clock::start(run.speed),
            run,
        })
    }

    pub(super) fn conduct(mut self, progress: &ProgressBar) -> Result<Outcome, Failure> {
        let mut max_lag = Duration::ZERO;
        let mut stats = self.pool.stats();
        while !self.is_over(&stats) {
            let stepped = self.step(&stats);
            stats = self.settle();
            self.check_workers(&stats)?;
            self.idlers
                .count(stats.workers.saturating_sub(self.busy()), self.now);
            self.timeline.record(
                self.now,
                Point {
                    depth: self.queued(&stats),
                    lost: lost(&stats),
                },
            );
            if stepped {
                let lag = self.clock.lag(self.now);
                max_lag = max_lag.max(lag);
                self.timers.judge(lag, &stats)?;
            }
            progress.set_position(self.sent as u64);
        }
        self.pool.shutdown();
        drop(self.producer);
        self.pool.await_termination(Duration::MAX);
        Ok(Outcome {
            name: self.run.name,
            config: self.run.config,
            stats: self.pool.stats(),
            wait: self.wait.finish(),
            latency: self.latency.finish(),
            timeline: self.timeline,
            max_lag,
        })
    }

    /// A pool turns a task away below its `max` only when a thread fails to start.
    fn check_workers(&self, stats: &Stats) -> Result<(), Failure> {
        let refused = stats.saturated + stats.rejected + stats.abandoned > 0;
        if refused && stats.largest_workers < stats.max {
            return Err(Failure::Behind(format!(
                "{}: this machine started only {} of the {} workers, so the figures would be \
                 wrong: raise its limit on threads, or lower `stack_size`",
                self.run.name, stats.largest_workers, stats.max
            )));
        }
        Ok(())
    }

    fn is_over(&self, stats: &Stats) -> bool {
        self.sent == self.run.arrivals.len()
            && matches!(self.caller, Caller::Free)
            && self.in_service.is_empty()
            && stats.deferred <= stats.replayed + stats.deferred_lost
    }

    /// Waits for the next step and takes it. Returns false if a timer of the pool's came first.
    fn step(&mut self, stats: &Stats) -> bool {
        let arrival = self
            .run
            .arrivals
            .get(self.sent)
            .filter(|_| matches!(self.caller, Caller::Free));
        let end = self.in_service.first_key_value().map(|(&(end, _), _)| end);
        let next = end
            .into_iter()
            .chain(arrival.map(|arrival| arrival.due))
            .min();

        let event = self
            .events
            .recv_timeout(next.map_or(POLL, |next| self.clock.until(next)))
            .ok();
        let (None, Some(next)) = (&event, next) else {
            self.now = self
                .now
                .max(self.clock.scheduled().min(next.unwrap_or(Duration::MAX)));
            event.into_iter().for_each(|event| self.handle(event));
            return false;
        };
        self.now = self.now.max(next);
        // A worker that ends as a task arrives is free for it.
        match arrival {
            Some(&arrival) if end.is_none_or(|end| end > self.now) => self.submit(arrival, stats),
            _ => self.end_task(),
        }
        true
    }

    fn submit(&mut self, arrival: Arrival, stats: &Stats) {
        self.retire_idlers(stats);
        self.sent += 1;
        if self.producer.submit(arrival) {
            self.caller = Caller::Submitting {
                saturated: stats.saturated,
            };
        }
    }

    /// Lowers `max` for a moment, so that the pool lets go of workers whose keep-alive is over.
    /// The last worker stays: a new one would start at once.
    fn retire_idlers(&mut self, stats: &Stats) {
        let spare = stats.workers.saturating_sub(stats.core.max(1));
        let left = stats.workers - self.idlers.expire(spare, self.now);
        if left == stats.workers {
            return;
        }
        let valid = "the sizes are within those that the pool was built with";
        self.pool.resize(stats.core, left).expect(valid);
        while self.settle().workers > left.max(self.busy()) {
            thread::sleep(POLL);
        }
        self.pool.resize(stats.core, stats.max).expect(valid);
    }

    fn end_task(&mut self) {
        let Some((_, task)) = self.in_service.pop_first() else {
            return;
        };
        self.latency.record(self.now, self.now - task.due);
        match task.worker {
            Some(_released_on_drop) => self.ended += 1,
            None => self.caller = Caller::Free,
        }
    }

    fn handle(&mut self, event: Event) {
        let (task, worker) = match event {
            Event::Started(task, worker) => {
                self.started += 1;
                (task, Some(worker))
            }
            Event::RanInCaller(task) => {
                self.caller = Caller::RunningTask;
                (task, None)
            }
            Event::Submitted(count) => {
                if count == self.sent && matches!(self.caller, Caller::Submitting { .. }) {
                    self.caller = Caller::Free;
                }
                return;
            }
        };
        self.wait.record(self.now, self.now - task.due);
        let key = (self.now + task.service, self.wait.count());
        self.in_service.insert(
            key,
            InService {
                due: task.due,
                worker,
            },
        );
    }

    /// Waits until nothing more can happen at this instant of the trace.
    fn settle(&mut self) -> Stats {
        loop {
            while let Ok(event) = self.events.try_recv() {
                self.handle(event);
            }
            let stats = self.pool.stats();
            if self.workers_settled(&stats) && self.caller_settled(&stats) {
                return stats;
            }
            if let Ok(event) = self.events.recv_timeout(POLL) {
                self.handle(event);
            }
        }
    }

    /// The tasks that entered the pool and have neither started nor been lost.
    fn queued(&self, stats: &Stats) -> u64 {
        let gone = self.started + stats.evicted + stats.expired + stats.shed + stats.abandoned;
        (stats.accepted + stats.replayed).saturating_sub(gone)
    }

    fn busy(&self) -> usize {
        (self.started - self.ended) as usize
    }

    fn all_busy(&self, stats: &Stats) -> bool {
        self.busy() >= stats.workers.max(1)
    }

    fn workers_settled(&self, stats: &Stats) -> bool {
        // Where admission looks for an idle worker, the ended ones must have become idle.
        let seeks_idle = self.run.config.eager_growth || stats.capacity == Some(0);
        let idle = !seeks_idle || stats.completed == self.ended;
        idle && (self.queued(stats) == 0 || self.all_busy(stats))
    }

    fn caller_settled(&self, stats: &Stats) -> bool {
        let Caller::Submitting { saturated } = self.caller else {
            return true;
        };
        let in_policy = stats.saturated > saturated && stats.submitted < self.sent as u64;
        let full = self.all_busy(stats)
            && self.started <= stats.accepted + stats.replayed
            && stats
                .capacity
                .is_some_and(|capacity| self.queued(stats) >= capacity as u64);
        in_policy && (full || self.waiting == Waiting::OnTimer)
    }
}

fn build(
    run: &Run<'_>,
    events: &Sender<Event>,
) -> Result<Pool<Arrival, Box<dyn Policy<Arrival>>>, Failure> {
    // A send fails only when the run has been given up.
    let (from_caller, from_workers) = (events.clone(), events.clone());
    let in_caller = move |task| drop(from_caller.send(Event::RanInCaller(task)));
    let handler = move |_: &_| {
        let events = from_workers.clone();
        move |task: Arrival| {
            let (worker, end) = mpsc::channel();
            drop(events.send(Event::Started(task, worker)));
            let Err(_) = end.recv();
        }
    };
    timers::compress(&run.config, run.speed)
        .builder_with_inline(in_caller)
        .and_then(|builder| builder.build_with(handler))
        .map_err(|error| Failure::Input(format!("{}: {error}", run.name)))
}
