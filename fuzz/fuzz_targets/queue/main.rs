//! Runs a sequence of operations on a driven pool with any kind of queue and on a model, and
//! compares every answer, ending and gauge.

#![no_main]

mod input;
mod model;

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ringpool::policy::{DiscardOldest, EvictLower, Policy, Route};
use ringpool::{Builder, Driver, Options, Pool};
use ringpool_fuzz::{Census, Endings, Script, Token};

use crate::input::{KEYS, Kind, Op, PERIOD, Terms, WhenFull};
use crate::model::{Item, Model, RUN_TIME};

struct Task {
    item: Item,
    when_full: WhenFull,
    token: Token,
}

fn builder(kind: &Kind) -> Builder<Task> {
    let mut builder = Pool::single("fuzz", 0)
        .priorities(kind.reserved.len())
        .start_paused(kind.starts_paused)
        .delays(kind.delays)
        .deadlines(kind.deadlines);
    builder = match kind.capacity {
        Some(slots) => builder.capacity(slots),
        None => builder.unbounded(),
    };
    for (level, &slots) in (0..).zip(&kind.reserved).filter(|(_, slots)| **slots > 0) {
        builder = builder.reserve(level, slots);
    }
    for (level, &share) in (0..).zip(&kind.shares) {
        if let Some(slots) = share {
            builder = builder.capacity_for(level, slots);
        }
    }
    if let Some(tasks) = kind.rate_limit {
        builder = builder.rate_limit(tasks as u32, Duration::from_secs(PERIOD));
    }
    if let Some(ceiling) = kind.max_capacity {
        builder = builder.max_capacity(ceiling);
    }
    if let Some(limit) = kind.max_bytes {
        builder = builder.max_bytes(limit, |task: &Task| task.item.bytes);
    }
    if kind.conflates {
        builder = builder.conflate(KEYS, |task| task.item.key);
    }
    if let Some(seconds) = kind.max_wait {
        builder = builder.max_wait(Duration::from_secs(seconds));
    }
    if kind.samples {
        builder = builder.sample_latency(2);
    }
    builder
}

struct Pair {
    driver: Driver,
    pool: Pool<Task, Box<dyn Policy<Task>>>,
    endings: Endings,
    census: Census,
    model: Model,
}

impl Pair {
    fn new(kind: Kind) -> Self {
        let (driver, endings) = (Driver::new(), Endings::default());
        let (clock, runs, losses) = (driver.clone(), endings.clone(), endings.clone());
        let handler = move |task: Task| {
            runs.push((task.token.0, None));
            clock.spend(Duration::from_secs(RUN_TIME));
        };
        let is_lower = |task: &Task| task.when_full == WhenFull::EvictLower;
        let policy = Route::when(is_lower, EvictLower).otherwise(DiscardOldest);
        let pool = builder(&kind)
            .driver(&driver)
            .policy(Box::new(policy) as _)
            .on_loss(move |task, why| losses.push((task.token.0, Some(why))))
            .build_with(move |_| handler.clone());
        Self {
            driver,
            pool: pool.unwrap(),
            endings,
            census: Census::default(),
            model: Model::new(kind),
        }
    }

    fn task(&self, terms: &Terms, when_full: WhenFull, has_options: bool) -> (Task, Options) {
        let (token, kind, now) = (self.census.token(), &self.model.kind, self.model.now);
        let level = usize::from(terms.priority) % kind.reserved.len() * usize::from(has_options);
        let ahead = |seconds: Option<u8>, is_allowed: bool| {
            (seconds.filter(|_| is_allowed && has_options)).map(|seconds| u64::from(seconds % 64))
        };
        let delay = ahead(terms.delay, kind.delays);
        let deadline = ahead(terms.deadline, kind.takes_deadlines());
        let item = Item {
            id: token.0,
            level,
            bytes: kind.max_bytes.map_or(0, |_| usize::from(terms.bytes % 16)),
            key: (terms.key.filter(|_| kind.conflates)).map(|key| usize::from(key) % (KEYS + 1)),
            ready: now + delay.unwrap_or(0),
            deadline: deadline.map(|seconds| now + seconds),
        };
        let time = |seconds| self.driver.now() + Duration::from_secs(seconds);
        let options = Options::new().priority(level as u8);
        let options = delay.map_or(options, |seconds| options.at(time(seconds)));
        let options = deadline.map_or(options, |seconds| options.deadline(time(seconds)));
        let task = Task {
            item,
            when_full,
            token,
        };
        (task, options)
    }

    fn apply(&mut self, op: &Op) {
        match *op {
            Op::Submit(ref terms, when_full) => {
                let (task, options) = self.task(terms, when_full, true);
                let expected = self.model.submit(task.item, when_full);
                let answer = match when_full {
                    WhenFull::HandBack => self.pool.try_submit_with(task, options),
                    _ => self.pool.submit_with(task, options).map(drop),
                };
                assert_eq!(answer.map_err(|refused| refused.reason()), expected);
            }
            // An idle worker is not stepped between a batch's tasks, and the model's would be.
            Op::SubmitFrom(_) if self.model.busy_until.is_none() && !self.model.is_paused => {}
            Op::SubmitFrom(ref all) => {
                let task = |terms| self.task(terms, WhenFull::HandBack, false).0;
                let (mut tasks, mut left) = (Vec::from_iter(all.iter().map(task)), all.len());
                let expected = tasks.iter().try_for_each(|task| {
                    (self.model.submit(task.item, task.when_full)).map(|()| left -= 1)
                });
                let answer = self.pool.submit_from(&mut tasks);
                assert_eq!((answer, tasks.len()), (expected, left));
            }
            Op::PassTime(seconds) => {
                (0..seconds % 32).for_each(|_| self.model.pass_a_second());
                self.driver
                    .advance(Duration::from_secs((seconds % 32).into()));
            }
            Op::Flush(seconds) => {
                let deadline = self.model.now + u64::from(seconds % 64);
                while !self.model.is_at_rest() && self.model.now < deadline {
                    self.model.pass_a_second();
                }
                let flushed = self.pool.flush(Duration::from_secs((seconds % 64).into()));
                assert_eq!(flushed, self.model.is_at_rest());
            }
            Op::SetCapacity(slots) => {
                let (slots, kind) = (usize::from(slots % 24), &mut self.model.kind);
                let is_valid =
                    slots > kind.reserved.iter().sum() && Some(slots) <= kind.max_capacity;
                assert_eq!(self.pool.set_capacity(slots).is_ok(), is_valid);
                kind.capacity = if is_valid { Some(slots) } else { kind.capacity };
            }
            Op::SetMaxWait(seconds) => {
                let (seconds, kind) = (u64::from(seconds % 64), &mut self.model.kind);
                kind.max_wait = kind.max_wait.map(|_| seconds);
                let changed = self.pool.set_max_wait(Duration::from_secs(seconds));
                assert_eq!(changed.is_ok(), kind.max_wait.is_some());
            }
            Op::Pause(is_paused) => {
                self.model.is_paused = is_paused;
                match is_paused {
                    true => self.pool.pause(),
                    false => self.pool.resume(),
                }
            }
            Op::Drain => {
                let drained = self.pool.drain().into_iter().map(|task| task.token.0);
                assert_eq!(Vec::from_iter(drained), self.model.take(|_| true));
            }
            Op::Level { level, choice } => {
                let level = usize::from(level) % self.model.is_closed.len();
                self.model.is_closed[level] = choice.is_multiple_of(4);
                if self.model.is_closed[level] {
                    let taken = self.pool.close_level(level as u8).into_iter();
                    let ids = Vec::from_iter(taken.map(|task| task.token.0));
                    assert_eq!(ids, self.model.take(|item| item.level == level));
                } else {
                    self.pool.open_level(level as u8);
                }
            }
        }
        self.driver.run_until_idle();
        self.model.work();
    }

    fn compare(&mut self) {
        let (model, stats) = (&mut self.model, self.pool.stats());
        assert_eq!(self.endings.take(), std::mem::take(&mut model.endings));
        assert_eq!(self.driver.elapsed().as_secs(), model.now);
        assert_eq!(stats.queued, model.queued().count());
        assert_eq!(stats.queued_bytes, model.bytes_from(0));
        assert_eq!(stats.running, usize::from(model.busy_until.is_some()));
        assert_eq!(stats.capacity, model.kind.capacity);
        let lost = stats.evicted + stats.expired + stats.drained;
        let held = (stats.queued + stats.running) as u64;
        assert_eq!(stats.accepted, stats.completed + lost + held);
        self.census.check(model.queued().map(|item| item.id));
    }
}

fuzz_target!(|script: Script<Kind, Op>| {
    let mut pair = Pair::new(script.setup);
    for op in &script.ops {
        pair.apply(op);
        pair.compare();
    }
    drop(pair.pool);
    pair.census.check([]);
});
