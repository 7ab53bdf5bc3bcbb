//! The inputs of a plan.

use std::time::Duration;

use super::PlanError;

/// The most workers that one pool can have.
const MAX_WORKERS: usize = 4096;

/// What a pool must carry, and the limits it must keep. Pass it to [`plan`](super::plan).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Load {
    pub(super) rate: f64,
    pub(super) service: Duration,
    pub(super) wait: Option<Duration>,
    pub(super) slowdown: Option<Duration>,
    pub(super) timeout: Option<Duration>,
    pub(super) task_memory: Option<u64>,
    pub(super) memory_limit: u64,
    pub(super) recover: Option<Duration>,
    pub(super) max_workers: usize,
    pub(super) compute: Option<Duration>,
    pub(super) cpus: Option<usize>,
    pub(super) max_loss: f64,
    pub(super) callers_may_block: bool,
}

impl Load {
    /// `rate` tasks a second, each holding a worker for `service` on average.
    pub fn new(rate: f64, service: Duration) -> Self {
        Self {
            rate,
            service,
            wait: None,
            slowdown: None,
            timeout: None,
            task_memory: None,
            memory_limit: 1 << 30,
            recover: None,
            max_workers: MAX_WORKERS,
            compute: None,
            cpus: None,
            max_loss: 0.001,
            callers_may_block: false,
        }
    }

    /// The tolerated wait: the queue rides out a hiccup of this length, in which no task ends.
    /// With neither this nor a [`slowdown`](Self::slowdown), it is one service time.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// The service time while a dependency is slow.
    pub fn slowdown(mut self, service: Duration) -> Self {
        self.slowdown = Some(service);
        self
    }

    /// How long the upstream caller waits. A full queue must drain within it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The bytes that one queued or running task holds.
    pub fn task_memory(mut self, bytes: u64) -> Self {
        self.task_memory = Some(bytes);
        self
    }

    /// The bytes that all tasks together may hold. The default is 1 GiB.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// How soon a full queue must be clear again once the disturbance is over. The default is
    /// ten times the longest of the service time, the wait and the slowdown.
    pub fn recover(mut self, within: Duration) -> Self {
        self.recover = Some(within);
        self
    }

    /// The most workers allowed, such as a database's connection limit. The default is a pool's
    /// own limit, 4,096.
    pub fn max_workers(mut self, workers: usize) -> Self {
        self.max_workers = workers;
        self
    }

    /// The part of the service time spent on a CPU. The rule of thumb takes all of it by default.
    pub fn compute(mut self, compute: Duration) -> Self {
        self.compute = Some(compute);
        self
    }

    /// The CPUs of the machine that will run the pool. The default is this machine's.
    ///
    /// With [`compute`](Self::compute), it is a limit: the load must not need more.
    pub fn cpus(mut self, cpus: usize) -> Self {
        self.cpus = Some(cpus);
        self
    }

    /// The share of tasks that may find the pool full, when they arrive at random at the planned
    /// rate. It is above 0 and at most 1, and 0.001 by default.
    pub fn max_loss(mut self, share: f64) -> Self {
        self.max_loss = share;
        self
    }

    /// Whether the threads that submit may be held up for a whole task. Only then does a plan
    /// advise running one in its caller. The default is `false`, as for an event loop or a feed.
    pub fn callers_may_block(mut self, may_block: bool) -> Self {
        self.callers_may_block = may_block;
        self
    }

    pub(super) fn validate(&self) -> Result<(), PlanError> {
        let Self {
            rate,
            service,
            max_workers,
            max_loss,
            ..
        } = *self;
        let times = [
            ("service", Some(service)),
            ("timeout", self.timeout),
            ("recover", self.recover),
            ("compute", self.compute),
        ];
        let problem = if !(rate.is_finite() && rate > 0.0) {
            format!("rate is {rate}: give the tasks a second, above 0")
        } else if let Some((name, _)) = times.iter().find(|(_, d)| *d == Some(Duration::ZERO)) {
            format!("{name} is 0s: give a time above zero")
        } else if let Some(slow) = self.slowdown.filter(|&slow| slow < service) {
            format!(
                "slowdown is {slow:?}, shorter than the service time of {service:?}: \
                 give the whole service time while slow"
            )
        } else if let Some(compute) = self.compute.filter(|&compute| compute > service) {
            format!(
                "compute is {compute:?}, longer than the service time of {service:?}: \
                 give the part of the service time spent on a CPU"
            )
        } else if let Some(timeout) = self.timeout.filter(|&timeout| timeout < service) {
            format!(
                "timeout is {timeout:?}, shorter than the service time of {service:?}, so no pool \
                 can answer in time: raise the timeout or shorten the task"
            )
        } else if !(1..=MAX_WORKERS).contains(&max_workers) {
            format!("max workers is {max_workers}: give 1 to {MAX_WORKERS}")
        } else if self.cpus == Some(0) {
            "cpus is 0: give 1 or more".to_owned()
        } else if !(max_loss > 0.0 && max_loss <= 1.0) {
            format!(
                "max loss is {max_loss}: give a share above 0 and up to 1, since random arrivals \
                 can fill any pool"
            )
        } else {
            return Ok(());
        };
        Err(PlanError(problem))
    }
}
