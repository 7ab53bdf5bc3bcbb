//! A pool's settings, and what is done to it and its feeds.

use std::time::Duration;

use arbitrary::Arbitrary;
use ringpool::{AfterPanic, Builder, Pool, Wait};

#[derive(Arbitrary, Debug)]
pub(crate) struct Setup {
    /// On a thread the worker takes runs of tasks, and on a driver it stops after each.
    pub(crate) threaded: bool,
    max_batch: u8,
    sample: Option<u8>,
    stamps: bool,
    lazy: bool,
    pub(crate) delays: bool,
    rate_limit: Option<u8>,
    pub(crate) close: Close,
}

/// That of the rate limit, and of a periodic task.
pub(crate) const PERIOD: Duration = Duration::from_millis(1);

impl Setup {
    /// Only a virtual clock can judge it exactly.
    pub(crate) fn rate_limit(&self) -> Option<usize> {
        let tasks = self.rate_limit.filter(|_| !self.threaded)?;
        Some(1 + usize::from(tasks % 32))
    }

    pub(crate) fn builder<T: 'static>(&self) -> Builder<T> {
        let mut builder = Pool::single("fuzz", 0)
            .unbounded()
            .after_panic(AfterPanic::Replace)
            .wait(Wait::Park)
            .stack_size(256 << 10)
            .max_batch(1 + usize::from(self.max_batch))
            .delays(self.delays)
            .start_paused(true)
            .lazy_start(self.lazy);
        if let Some(tasks) = self.rate_limit() {
            builder = builder.rate_limit(tasks as u32, PERIOD);
        }
        if let Some(one_in) = self.sample {
            builder = builder.sample_latency(1 + u32::from(one_in % 8));
        }
        if self.stamps {
            builder = builder.max_wait(Duration::MAX);
        }
        builder
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub(crate) enum Close {
    Shutdown,
    ShutdownNow,
    WhilePaused,
}

/// `feed` chooses among the open ones.
#[derive(Arbitrary, Debug)]
pub(crate) enum Op {
    Open {
        capacity: u8,
    },
    Drop {
        feed: u8,
    },
    Send {
        feed: u8,
        waits: bool,
        panics: bool,
    },
    SendFrom {
        feed: u8,
        tasks: u8,
    },
    SubmitShared,
    /// Lets a driven worker take this many steps.
    Step(u8),
    Flush,
    Drain,
    /// Closes the only level, checks that each way in refuses, and opens it again.
    CloseLevel,
    /// Keeps a periodic task for so many periods of a driver's clock.
    Every(u8),
    Resize,
}
