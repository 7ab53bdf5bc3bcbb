//! Sizing arithmetic: from a load to workers, capacity and a policy.
//!
//! The workers come from Little's law. The queue holds what arrives during the worst
//! disturbance you name, and is cut when it would outlast the upstream timeout or the memory.
//! Queueing theory then adds a margin for random arrivals. Real traffic is often burstier than
//! that, so give the peak rate, and size from a log with `ringpool fit` if you have one.
//!
//! ```
//! use ringpool::plan::{Advice, Load, plan};
//! use std::time::Duration;
//!
//! let load = Load::new(400.0, Duration::from_millis(200)).wait(Duration::from_millis(100));
//! let sized = plan(&load)?;
//! assert_eq!((sized.core, sized.capacity), (80, 64));
//! assert_eq!(sized.advice, Advice::Queue);
//! # Ok::<(), ringpool::plan::PlanError>(())
//! ```

mod load;
mod queueing;
mod size;

use std::{error::Error, fmt, time::Duration};

pub use load::Load;
pub use size::plan;

/// The sizes for a [`Load`], and how they were reached. `Display` shows the arithmetic.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The workers that carry the normal load.
    pub core: usize,
    /// `core` plus the workers that clear a backlog and absorb random bursts. They start in time
    /// only if the pool is built with `eager_growth(true)`.
    pub max: usize,
    /// The capacity to use.
    pub capacity: usize,
    /// The slots that the disturbance would fill, before rounding and before the limits.
    pub needed: u64,
    /// Whether the queue can absorb the disturbance.
    pub advice: Advice,
    /// What to do with a task that finds the pool full.
    pub policy: WhenFull,
    /// The time `core` workers take to empty a full queue at the slowest service, against the
    /// upstream timeout.
    pub drain: Limit<Duration>,
    /// The bytes held by queued and running tasks, against the memory limit. `None` if the
    /// load gives no memory for a task.
    pub memory: Option<Limit<u64>>,
    /// The time `max` workers take to clear a full queue while tasks keep arriving, against the
    /// time allowed. `Duration::MAX` if they never do.
    pub recovery: Limit<Duration>,
    /// The share of tasks that find the pool full when arrivals and service times are random,
    /// against [`Load::max_loss`].
    pub loss: Limit<f64>,
    /// The CPUs that the load keeps busy, against those of the machine. `None` unless the load
    /// gives both [`compute`](Load::compute) and [`cpus`](Load::cpus).
    pub cpus: Option<Limit<f64>>,
    /// The usual estimate, for comparison.
    pub rule_of_thumb: RuleOfThumb,
    /// The arithmetic, one sentence to a step. The wording may change in any release.
    pub steps: Vec<String>,
}

impl Plan {
    /// Whether the limits on drain time, memory, recovery, loss and CPUs all hold.
    pub fn within_limits(&self) -> bool {
        self.drain.holds()
            && self.recovery.holds()
            && self.loss.holds()
            && self.memory.is_none_or(|memory| memory.holds())
            && self.cpus.is_none_or(|cpus| cpus.holds())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.steps.join("\n"))
    }
}

/// Whether to queue through a disturbance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// The queue holds the whole backlog.
    Queue,
    /// Holding the backlog would break a limit: keep the queue short and reject the excess.
    Reject,
}

/// The policy that a [`Plan`] recommends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Hand the task back at once: its caller must not wait, or a limit forbids holding more.
    Abort,
    /// Run the task in its caller, which slows the producer and loses nothing. Advised only
    /// with [`Load::callers_may_block`].
    CallerRuns,
}

/// A figure beside the most it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit<T> {
    /// What the plan comes to.
    pub value: T,
    /// The bound, if the load has one.
    pub limit: Option<T>,
}

impl<T: PartialOrd> Limit<T> {
    /// Whether the value is within the bound. True when there is none.
    pub fn holds(&self) -> bool {
        self.limit.as_ref().is_none_or(|limit| self.value <= *limit)
    }
}

/// The estimate that ignores the arrival rate: core = CPUs × (1 + wait ÷ compute), where wait
/// is the part of the service time spent off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleOfThumb {
    /// CPUs × (1 + wait ÷ compute).
    pub core: usize,
    /// 4 × core.
    pub max: usize,
    /// 2 × core.
    pub capacity: usize,
}

/// A [`Load`] that cannot be planned. Its text names the input, the value and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanError(String);

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for PlanError {}
