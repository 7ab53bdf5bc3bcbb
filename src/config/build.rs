//! From a config to a builder.

use std::{any::Any, num::NonZero, sync::Arc, thread};

use super::{Capacity, Config, policy::InCaller};
use crate::{
    BuildError, Builder, Job, Pool,
    policy::{Abort, Compose, Policy},
};

impl Config {
    /// A builder with these settings. Add hooks to it, then call `build` or `build_with`.
    ///
    /// # Errors
    ///
    /// `workers` is set beside `core` or `max`, or a key needs a function: `max_bytes`, or
    /// `caller_runs` for tasks other than closures. Other bad values fail when the pool is built.
    pub fn builder<T: Send + 'static>(&self) -> Result<Builder<T, Box<dyn Policy<T>>>, BuildError> {
        self.builder_with(run_if_job(), None::<fn(&T) -> usize>)
    }

    /// Like [`builder`](Self::builder), with the function that `caller_runs` gives a task to.
    ///
    /// # Errors
    ///
    /// `workers` is set beside `core` or `max`, or `max_bytes` is set.
    pub fn builder_with_inline<T: Send + 'static>(
        &self,
        run: impl Fn(T) + Send + Sync + 'static,
    ) -> Result<Builder<T, Box<dyn Policy<T>>>, BuildError> {
        self.builder_with(Some(Arc::new(run)), None::<fn(&T) -> usize>)
    }

    /// Like [`builder`](Self::builder), with the function that weighs a task for
    /// [`max_bytes`](Builder::max_bytes). It is called only if the config has that key.
    ///
    /// ```
    /// let config: ringpool::config::Config = toml::from_str("capacity = 64\nmax_bytes = 4096")?;
    /// let log = config.builder_with_weigh(String::len)?.build_with(|_| drop)?;
    /// assert_eq!(log.stats().max_bytes, Some(4096));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `workers` is set beside `core` or `max`, or the policy is `caller_runs` for tasks other than
    /// closures.
    pub fn builder_with_weigh<T: Send + 'static>(
        &self,
        weigh: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Result<Builder<T, Box<dyn Policy<T>>>, BuildError> {
        self.builder_with(run_if_job(), Some(weigh))
    }

    fn builder_with<T: Send + 'static>(
        &self,
        in_caller: Option<InCaller<T>>,
        weigh: Option<impl Fn(&T) -> usize + Send + Sync + 'static>,
    ) -> Result<Builder<T, Box<dyn Policy<T>>>, BuildError> {
        self.sizes()?;
        let b = Pool::builder(self.name.as_str())
            .keep_alive(self.keep_alive)
            .lazy_start(self.lazy_start)
            .start_paused(self.start_paused)
            .eager_growth(self.eager_growth)
            .wait(self.wait)
            .record_latency(self.record_latency)
            .delays(self.delays)
            .deadlines(self.deadlines);
        // Only the sizes that are set, since other defaults depend on whether they are.
        let b = with(b, self.workers, Builder::workers);
        let b = with(b, self.core, Builder::core);
        let b = with(b, self.max, Builder::max);
        let b = with(b, self.batch, |b, _| b.for_sinks_only());
        let b = match self.capacity {
            Capacity::Bounded(capacity) => b.capacity(capacity),
            Capacity::Unbounded => b.unbounded(),
            Capacity::FeedsOnly => b.feeds_only(),
        };
        let b = match (self.max_bytes, weigh) {
            (None, _) => b,
            (Some(limit), Some(weigh)) => b.max_bytes(limit, weigh),
            (Some(limit), None) => {
                let problem = "nothing says what a task weighs; use `Config::builder_with_weigh`, \
                               or set `max_bytes` on the builder";
                return Err(BuildError::new("max_bytes", limit, problem));
            }
        };
        let b = with(b, self.max_capacity, Builder::max_capacity);
        let b = with(b, self.sample_latency, Builder::sample_latency);
        let b = with(b, self.after_panic, Builder::after_panic);
        let b = with(b, &self.reserve, |b, (&level, &n)| b.reserve(level, n));
        let b = with(b, &self.max_wait_for, |b, (&level, &wait)| {
            b.max_wait_for(level, wait)
        });
        let b = with(b, &self.capacity_for, |b, (&level, &n)| {
            b.capacity_for(level, n)
        });
        let b = with(b, self.rate_limit, |b, limit| {
            b.rate_limit(limit.tasks, limit.per)
        });
        let b = with(b, self.pin.clone(), Builder::pin);
        let b = with(b, self.stack_size, Builder::stack_size);
        let b = with(b, self.max_batch, Builder::max_batch);
        let b = with(b, self.tick_every, Builder::tick_every);
        let b = with(b, self.priorities, Builder::priorities);
        let b = with(b, self.max_wait, Builder::max_wait);
        let b = with(b, self.shed, |b, shed| b.shed(shed.target, shed.interval));

        let in_caller = in_caller.as_ref();
        let policies = self.policy.iter().map(|policy| policy.build(in_caller));
        let policies = policies.collect::<Result<Vec<_>, _>>()?;
        let chain = policies
            .into_iter()
            .reduce(|first, next| Box::new(first.or(next)));
        Ok(b.policy(chain.unwrap_or_else(|| Box::new(Abort))))
    }

    /// The `core` and `max` that this config comes to on this machine.
    ///
    /// # Errors
    ///
    /// `workers` is set beside `core` or `max`.
    pub fn sizes(&self) -> Result<(usize, usize), BuildError> {
        let cpus = || thread::available_parallelism().map_or(1, NonZero::get);
        match (self.workers, self.core, self.max) {
            (Some(n), None, None) | (None, Some(n), None) => Ok((n, n)),
            (Some(n), ..) => Err(BuildError::new(
                "workers",
                n,
                "set either it, or `core` and `max`",
            )),
            (None, Some(core), Some(max)) => Ok((core, max)),
            (None, None, max) => {
                let max = max.unwrap_or_else(cpus);
                Ok((cpus().min(max), max))
            }
        }
    }
}

/// Closures run by themselves. The cast succeeds exactly when `T` is `Job`.
fn run_if_job<T: 'static>() -> Option<InCaller<T>> {
    let run: InCaller<Job> = Arc::new(Job::run);
    (&run as &dyn Any).downcast_ref().cloned()
}

/// Calls a builder's method for each value that there is.
pub(super) fn with<B, V>(
    builder: B,
    values: impl IntoIterator<Item = V>,
    set: impl FnMut(B, V) -> B,
) -> B {
    values.into_iter().fold(builder, set)
}
