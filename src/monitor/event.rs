//! What a monitor tells its callback.

use std::fmt;
use std::time::Duration;

/// A change in a watched pool. Its text suits a log line.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A threshold was passed. It is not reported again until it has recovered.
    Trouble(Trouble),
    /// This trouble, as it was first reported, is over, or the pool has terminated.
    Recovered(Trouble),
    /// The monitor changed the pool's size.
    #[non_exhaustive]
    Resized {
        /// Its maximum size before.
        from: usize,
        /// Its core and maximum size now.
        to: usize,
    },
}

/// A threshold of a [`Watch`](super::Watch) that a pool has passed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Trouble {
    /// See [`Watch::saturation`](super::Watch::saturation).
    #[non_exhaustive]
    Saturated {
        /// The share of one interval's submits that found the pool full, up to 1.
        share: f64,
    },
    /// See [`Watch::wait`](super::Watch::wait).
    #[non_exhaustive]
    LongWait {
        /// The watched quantile of one interval's waits, or how long the queue has stood still.
        wait: Duration,
    },
    /// See [`Watch::stuck`](super::Watch::stuck).
    #[non_exhaustive]
    Stuck {
        /// The worker's [`index`](crate::WorkerInfo::index), which ends its thread's name.
        worker: usize,
        /// It has been in the call for at least this long.
        elapsed: Duration,
        /// Whether the call is a task's. If not, it is of another [`Handler`](crate::Handler)
        /// method, such as `end_of_batch`, `tick` or `idle`.
        in_task: bool,
    },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trouble(trouble) => trouble.fmt(f),
            Self::Recovered(trouble) => write!(f, "recovered from: {trouble}"),
            Self::Resized { from, to } => write!(f, "resized from {from} to {to}"),
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saturated { share } => {
                write!(f, "{:.2}% of submits found the pool full", share * 100.0)
            }
            Self::LongWait { wait } => write!(f, "tasks waited {wait:.1?} in the queue"),
            Self::Stuck {
                worker,
                elapsed,
                in_task,
            } => {
                let call = if *in_task {
                    "task"
                } else {
                    "handler call, between tasks,"
                };
                write!(
                    f,
                    "worker {worker} has been in one {call} for {elapsed:.1?}"
                )
            }
        }
    }
}
