//! A pool's settings, and what is done to it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use arbitrary::Arbitrary;
use ringpool::policy::{Abort, CallerRuns, Discard, DiscardOldest, EvictLower, Policy};
use ringpool::{AfterPanic, Builder, Job, Options, Pool, Wait};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const MAX_CAPACITY: usize = 6;
const KEYS: usize = 2;

thread_local! {
    /// The key of the job that is being submitted, since nothing can look into one.
    pub(crate) static KEY: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Arbitrary, Debug)]
pub(crate) struct Setup {
    sizes: Sizes,
    /// `None` is unbounded, and 0 is the hand-off.
    capacity: Option<u8>,
    rule: Rule,
    levels: u8,
    delays: bool,
    deadlines: bool,
    lazy: bool,
    eager: bool,
    limit: Limit,
    live_capacity: bool,
    pub(crate) stops: bool,
    pub(crate) starts_paused: bool,
    /// How many operations pass before a shutdown counts.
    pub(crate) open_for: u8,
}

#[derive(Arbitrary, Debug)]
enum Rule {
    Abort,
    CallerRuns,
    Discard,
    DiscardOldest,
    EvictLower,
}

#[derive(Arbitrary, Debug)]
enum Limit {
    None,
    /// Room for three tasks.
    Bytes,
    /// One slot, for priority 1 and above.
    Reserve,
    Conflate,
}

impl Setup {
    pub(crate) fn builder(&self) -> Builder<Job, Box<dyn Policy<Job>>> {
        let (core, max) = self.sizes.get();
        let builder = Pool::builder("fuzz")
            .core(core)
            .max(max)
            .keep_alive(HOUR)
            .wait(Wait::Park)
            .stack_size(256 << 10)
            .deadlines(self.deadlines)
            .start_paused(self.starts_paused)
            .lazy_start(self.lazy)
            .eager_growth(self.eager)
            .after_panic(match self.stops {
                true => AfterPanic::Stop,
                false => AfterPanic::Replace,
            })
            .policy::<Box<dyn Policy<Job>>>(match self.rule {
                Rule::Abort => Box::new(Abort),
                Rule::CallerRuns => Box::new(CallerRuns),
                Rule::Discard => Box::new(Discard),
                Rule::DiscardOldest => Box::new(DiscardOldest),
                Rule::EvictLower => Box::new(EvictLower),
            });
        let builder = match self.capacity() {
            Some(0) => return builder.capacity(0),
            Some(slots) if self.live_capacity => builder.capacity(slots).max_capacity(MAX_CAPACITY),
            Some(slots) => builder.capacity(slots),
            None => builder.unbounded(),
        };
        let builder = builder.priorities(1 + usize::from(self.levels % 3));
        match self.limit {
            Limit::Conflate => return builder.priorities(1).conflate(KEYS, |_| KEY.get()),
            Limit::Bytes => builder.max_bytes(35, |_| 10),
            Limit::Reserve if self.reserved() > 0 => builder.priorities(3).reserve(1, 1),
            Limit::Reserve | Limit::None => builder,
        }
        .delays(self.delays)
    }

    fn capacity(&self) -> Option<usize> {
        (self.capacity).map(|slots| usize::from(slots) % MAX_CAPACITY)
    }

    /// How many slots a task of priority 0 must leave free.
    pub(crate) fn reserved(&self) -> usize {
        usize::from(matches!(self.limit, Limit::Reserve) && self.capacity() > Some(1))
    }
}

#[derive(Arbitrary, Debug)]
pub(crate) struct Sizes(u8);

impl Sizes {
    /// Core and max.
    pub(crate) fn get(&self) -> (usize, usize) {
        let max = 1 + usize::from(self.0 % 3);
        (usize::from(self.0 / 3) % (max + 1), max)
    }
}

#[derive(Arbitrary, Debug)]
pub(crate) enum Op {
    Submit {
        way: Way,
        panics: bool,
    },
    Burst(u8),
    /// Lets one of the running tasks end.
    Finish(u8),
    Cancel(u8),
    Resize(Sizes),
    KeepAlive {
        zero: bool,
    },
    SetCapacity(u8),
    /// Sets the key of the tasks that follow.
    Key(Option<bool>),
    Pause,
    Resume,
    Drain {
        as_lost: bool,
    },
    /// Closes or opens level 0.
    Level {
        closes: bool,
    },
    /// Begins or ends a periodic task that is never due, and so must hold nothing up.
    Every,
    Flush,
    Shutdown,
    ShutdownNow,
}

#[derive(Arbitrary, Debug)]
pub(crate) enum Way {
    Plain,
    With(Terms),
    Try,
    Timeout,
    Batch,
    From,
}

/// Times are long past or far off, so that the pool has a state of rest.
#[derive(Arbitrary, Debug)]
pub(crate) struct Terms {
    priority: u8,
    pub(crate) delayed: bool,
    pub(crate) dead: bool,
}

impl Terms {
    pub(crate) fn is_urgent(&self) -> bool {
        !self.priority.is_multiple_of(3)
    }

    pub(crate) fn options(&self) -> Options {
        let mut options = Options::new().priority(self.priority % 3);
        if self.delayed {
            options = options.at(Instant::now() + HOUR);
        }
        if self.dead {
            options = options.deadline(Instant::now() - Duration::from_secs(1));
        }
        options
    }
}
