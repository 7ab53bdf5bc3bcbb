//! The random settings of one pool's lifetime.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ringpool::policy::*;
use ringpool::{AfterPanic, Builder, Pool, Wait};

use crate::book::PAGES;
use crate::cargo::Cargo;
use crate::limits::Limits;
use crate::sink::Batching;

pub(crate) const MOST_WORKERS: usize = 6;
pub(crate) const BRIEF: Duration = Duration::from_micros(50);
pub(crate) const WINDOW: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Abort,
    CallerRuns,
    Discard,
    DiscardOldest,
    EvictLower,
    Block,
    Retry,
    RetryLater,
    Forward,
    Route,
    Degrade,
    Sample,
    Breaker,
}

impl Rule {
    fn draw(rng: &mut Rng) -> Self {
        use Rule::*;
        let rules = [
            Abort,
            CallerRuns,
            Discard,
            DiscardOldest,
            EvictLower,
            Block,
            Retry,
            RetryLater,
            Forward,
            Route,
            Degrade,
            Sample,
            Breaker,
        ];
        pick(rng, rules)
    }

    fn policy<T: Cargo>(self, fallback: &Pool<T>) -> Box<dyn Policy<T>> {
        let backoff = Backoff::exponential(BRIEF / 8, BRIEF);
        match self {
            Self::Abort => Box::new(Abort),
            Self::CallerRuns => T::caller_runs(),
            Self::Discard => Box::new(Discard),
            Self::DiscardOldest => Box::new(DiscardOldest),
            Self::EvictLower => Box::new(EvictLower),
            Self::Block => Box::new(Block::up_to(Duration::MAX)),
            Self::Retry => Box::new(Retry::new(2, backoff)),
            Self::RetryLater => Box::new(RetryLater::new(3, backoff, 64)),
            Self::Forward => Box::new(Forward::to(fallback)),
            Self::Route => {
                let coin = |_: &T| fastrand::bool();
                Box::new(Route::when(coin, Discard).otherwise(T::caller_runs()))
            }
            Self::Degrade => T::degrade(),
            Self::Sample => Box::new(Sample::one_in(3)),
            Self::Breaker => Box::new(Breaker::new(0.5, 20 * BRIEF, 4 * BRIEF)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Close {
    Shutdown,
    ShutdownNow,
    Drop,
}

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) producers: u32,
    /// For each producer.
    pub(crate) tasks: u32,
    pub(crate) pace: Pace,
    pub(crate) closures: bool,
    pub(crate) batching: Option<Batching>,
    /// The second gets what the first hands back.
    pub(crate) rules: [Rule; 2],
    pub(crate) core: usize,
    pub(crate) max: usize,
    /// `None` is unbounded.
    pub(crate) capacity: Option<usize>,
    pub(crate) limits: Limits,
    /// Whether producers open feeds.
    pub(crate) feeds: bool,
    /// How many more each keeps open, and uses now and then.
    pub(crate) spare_feeds: usize,
    /// The most tasks that may ever begin in a [`WINDOW`].
    pub(crate) rate_limit: Option<u32>,
    pub(crate) periodic: bool,
    pub(crate) closes_levels: bool,
    /// Whether handlers, sinks and `on_loss` park now and then.
    pub(crate) parks: bool,
    pub(crate) keep_alive: Duration,
    pub(crate) wait: Wait,
    pub(crate) lazy: bool,
    pub(crate) eager: bool,
    pub(crate) levels: u8,
    pub(crate) delays: bool,
    pub(crate) deadlines: bool,
    pub(crate) max_wait: bool,
    pub(crate) shed: bool,
    /// One task in so many has its latency recorded.
    pub(crate) latency: Option<u32>,
    pub(crate) ticks: bool,
    pub(crate) resizes: bool,
    pub(crate) pauses: bool,
    pub(crate) drains: bool,
    pub(crate) after_panic: AfterPanic,
    /// Whether the handler factory and `on_loss` panic now and then.
    pub(crate) flaky: bool,
    pub(crate) close: Close,
    /// Whether a producer closes the pool while the others are at work.
    pub(crate) closes_early: bool,
}

pub(crate) fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).expect("there is a choice")
}

pub(crate) fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

pub(crate) fn draw_sizes(rng: &mut Rng) -> (usize, usize) {
    let max = rng.usize(1..=MOST_WORKERS);
    (rng.usize(..=max), max)
}

pub(crate) fn draw_keep_alive(rng: &mut Rng) -> Duration {
    pick(rng, [Duration::ZERO, BRIEF, 20 * BRIEF, Duration::MAX])
}

/// What sets the pace of a lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Most tasks cost a switch of threads, so a few test as much as many do elsewhere.
    Switching,
    /// Producers keep a large queue full, and often wait for room.
    Saturated,
    /// Most tasks go in long runs, each submitted in one way.
    Streaming,
}

impl Pace {
    /// How many tasks a lifetime gets, for `share` on average.
    pub(crate) fn tasks(self, share: u64) -> u32 {
        let tasks = match self {
            Self::Switching => share / 64,
            Self::Saturated => share / 4,
            Self::Streaming => share.saturating_mul(5),
        };
        tasks.clamp(200, PAGES as u64) as u32
    }

    pub(crate) fn draw_feed_capacity(self, rng: &mut Rng) -> usize {
        match self {
            Self::Streaming => pick(rng, [250, 1000, 4096]),
            Self::Switching | Self::Saturated => pick(rng, [1, 3, 7, 64, 1000]),
        }
    }
}

impl Scenario {
    /// Draws settings, for `share` tasks on average.
    pub(crate) fn draw(rng: &mut Rng, share: u64) -> Self {
        let cpus = thread::available_parallelism().map_or(1, NonZero::get) as u32;
        let feeds = one_in(rng, 5);
        let (core, max) = if feeds { (1, 1) } else { draw_sizes(rng) };
        let capacity = rng
            .choice([0, 1, 2, 7, 64, 1000, 4096])
            .filter(|_| !one_in(rng, 10));
        let has_queue = capacity != Some(0);
        let wait = match rng.u32(..64) {
            0 => Wait::Spin,
            1..8 => Wait::Yield,
            8..32 => Wait::Park,
            _ => Wait::default(),
        };
        let flaky = one_in(rng, 16);
        let levels = if has_queue && one_in(rng, 4) {
            rng.u8(2..=4)
        } else {
            1
        };
        let limits = Limits::draw(rng, capacity, levels, feeds);
        let (closures, parks) = (rng.bool(), one_in(rng, 5));
        let batching = (!closures && !flaky && one_in(rng, 3)).then(|| Batching::draw(rng, parks));
        let rate_limit = one_in(rng, 6).then(|| pick(rng, [3, 40, 5000]));
        let delays = has_queue && !limits.conflates && one_in(rng, 5);
        let switches = capacity.is_some_and(|capacity| capacity < 1000)
            || limits.max_bytes.is_some_and(|bytes| bytes < 1000)
            || limits.lowest_level.is_some_and(|slots| slots < 1000)
            || rate_limit.is_some_and(|tasks| tasks < 1000)
            || wait == Wait::Spin;
        let pace = if switches {
            Pace::Switching
        } else if flaky || one_in(rng, 5) {
            // A stream of losses would spend its time unwinding out of a flaky `on_loss`.
            Pace::Saturated
        } else {
            Pace::Streaming
        };
        let mut scenario = Self {
            producers: rng.u32(1..=(2 * cpus).clamp(4, 48)),
            tasks: 0,
            pace,
            closures,
            batching,
            rules: [
                Rule::draw(rng),
                if one_in(rng, 3) {
                    Rule::draw(rng)
                } else {
                    Rule::Abort
                },
            ],
            core,
            max,
            capacity,
            limits,
            feeds,
            spare_feeds: if feeds && rng.bool() {
                rng.usize(8..20)
            } else {
                0
            },
            rate_limit,
            periodic: delays && rng.bool(),
            closes_levels: one_in(rng, if levels > 1 { 2 } else { 12 }),
            parks,
            keep_alive: draw_keep_alive(rng),
            wait,
            lazy: rng.bool() || flaky,
            eager: one_in(rng, 6),
            levels,
            delays,
            deadlines: one_in(rng, 8),
            max_wait: one_in(rng, 10),
            shed: one_in(rng, 10),
            latency: one_in(rng, 5).then(|| pick(rng, [1, 2, 64])),
            ticks: batching.is_none() && one_in(rng, 10),
            resizes: one_in(rng, 3),
            pauses: one_in(rng, 4),
            drains: one_in(rng, 4),
            after_panic: if one_in(rng, 12) {
                AfterPanic::Stop
            } else {
                AfterPanic::Replace
            },
            flaky,
            close: pick(rng, [Close::Shutdown, Close::ShutdownNow, Close::Drop]),
            closes_early: rng.bool(),
        };
        scenario.limits.conflates &= !scenario.uses(Rule::RetryLater);
        scenario.tasks = pace.tasks(share) / scenario.producers;
        scenario
    }

    /// The names of its settings, for the report.
    pub(crate) fn settings(&self) -> Vec<String> {
        let limits = self.limits;
        let flags = [
            ("after_panic", self.after_panic == AfterPanic::Stop),
            ("build_batched", self.batching.is_some()),
            ("capacity 0", self.capacity == Some(0)),
            ("capacity 1 to 64", matches!(self.capacity, Some(1..=64))),
            ("capacity above 64", self.capacity > Some(64)),
            ("capacity unbounded", self.capacity.is_none()),
            ("capacity_for", limits.lowest_level.is_some()),
            ("close_level", self.closes_levels),
            ("closures", self.closures),
            ("conflate", limits.conflates),
            ("deadlines", self.deadlines),
            ("delays", self.delays),
            ("drains", self.drains),
            ("every", self.periodic),
            ("failing factory and on_loss", self.flaky),
            ("feeds", self.feeds),
            ("feeds at levels", self.feeds && self.levels > 1),
            ("feeds, more than 8", self.spare_feeds > 0),
            ("hooks that park", self.parks),
            ("isolate_after", self.batching.is_some_and(|b| b.isolates)),
            ("max_bytes", limits.max_bytes.is_some()),
            ("max_capacity", limits.max_capacity.is_some()),
            ("max_wait", self.max_wait),
            ("pauses", self.pauses),
            ("priorities", self.levels > 1),
            ("rate_limit", self.rate_limit.is_some()),
            ("record_latency", self.latency == Some(1)),
            ("reserve", limits.reserved > 0),
            ("resizes", self.resizes),
            ("sample_latency", self.latency > Some(1)),
            ("shed", self.shed),
            ("tick_every", self.ticks),
        ];
        let set = flags.into_iter().filter(|&(_, is_set)| is_set);
        let drawn = [
            format!("pace {:?}", self.pace),
            format!("policy {:?}", self.rules[0]),
            format!("wait {:?}", self.wait),
        ];
        set.map(|(name, _)| name.to_owned()).chain(drawn).collect()
    }

    /// The most tasks that a worker ends at once.
    pub(crate) fn most_in_hand(&self) -> usize {
        self.batching.map_or(1, |batching| batching.most)
    }

    pub(crate) fn uses(&self, rule: Rule) -> bool {
        self.rules.contains(&rule)
    }

    /// Whether a producer may take another's task out of the queue.
    pub(crate) fn producers_remove_tasks(&self) -> bool {
        let evicting = [Rule::DiscardOldest, Rule::EvictLower, Rule::Sample];
        evicting.into_iter().any(|rule| self.uses(rule))
            || self.limits.conflates
            || self.max_wait
            || self.drains
            || self.closes_levels
    }

    pub(crate) fn builder<T: Cargo>(&self, fallback: &Pool<T>) -> Builder<T, Box<dyn Policy<T>>> {
        let mut builder = Pool::builder("stress")
            .core(self.core)
            .max(self.max)
            .keep_alive(self.keep_alive)
            .wait(self.wait)
            .lazy_start(self.lazy)
            .eager_growth(self.eager)
            .priorities(self.levels.into())
            .delays(self.delays)
            .deadlines(self.deadlines)
            .after_panic(self.after_panic);
        builder = match self.latency {
            None | Some(1) => builder.record_latency(self.latency.is_some()),
            Some(one_in) => builder.sample_latency(one_in),
        };
        builder = match self.capacity {
            Some(capacity) => builder.capacity(capacity),
            None => builder.unbounded(),
        };
        if self.max_wait {
            builder = builder.max_wait(20 * BRIEF);
            if self.levels > 1 {
                builder = builder.max_wait_for(1, 4 * BRIEF);
            }
        }
        if let Some(tasks) = self.rate_limit {
            builder = builder.rate_limit(tasks, WINDOW);
        }
        if self.shed {
            builder = builder.shed(2 * BRIEF, 4 * BRIEF);
        }
        if self.ticks {
            builder = builder.tick_every(4 * BRIEF);
        }
        let [first, second] = self.rules.map(|rule| rule.policy(fallback));
        self.limits
            .apply(builder)
            .policy(Box::new(first.or(second)))
    }
}
