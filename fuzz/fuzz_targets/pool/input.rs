//! A pool's settings, and what is done to it.

use std::time::{Duration, Instant};

use arbitrary::Arbitrary;
use ringpool::policy::{Abort, CallerRuns, Discard, DiscardOldest, Policy};
use ringpool::{Builder, Job, Options, Pool, Wait};

const HOUR: Duration = Duration::from_secs(3600);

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
    /// How many operations pass before a shutdown counts.
    pub(crate) open_for: u8,
}

#[derive(Arbitrary, Debug)]
enum Rule {
    Abort,
    CallerRuns,
    Discard,
    DiscardOldest,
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
            .lazy_start(self.lazy)
            .eager_growth(self.eager)
            .policy::<Box<dyn Policy<Job>>>(match self.rule {
                Rule::Abort => Box::new(Abort),
                Rule::CallerRuns => Box::new(CallerRuns),
                Rule::Discard => Box::new(Discard),
                Rule::DiscardOldest => Box::new(DiscardOldest),
            });
        let builder = match self.capacity.map(|capacity| capacity % 6) {
            Some(0) => return builder.capacity(0),
            Some(capacity) => builder.capacity(capacity.into()),
            None => builder.unbounded(),
        };
        builder
            .priorities(1 + usize::from(self.levels % 3))
            .delays(self.delays)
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
}

/// Times are long past or far off, so that the pool has a state of rest.
#[derive(Arbitrary, Debug)]
pub(crate) struct Terms {
    priority: u8,
    pub(crate) delayed: bool,
    pub(crate) dead: bool,
}

impl Terms {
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
