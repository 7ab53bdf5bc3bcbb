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
    /// `workers` is set beside `core` or `max`, or the policy is `caller_runs` and the tasks are
    /// not closures: use [`builder_with_inline`](Self::builder_with_inline) for those. Other bad
    /// values fail when the pool is built.
    pub fn builder<T: Send + 'static>(&self) -> Result<Builder<T, Box<dyn Policy<T>>>, BuildError> {
        // The cast succeeds exactly when `T` is `Job`.
        let run_job: InCaller<Job> = Arc::new(Job::run);
        self.builder_running((&run_job as &dyn Any).downcast_ref())
    }

    /// Like [`builder`](Self::builder), with the function that `caller_runs` gives a task to.
    ///
    /// # Errors
    ///
    /// `workers` is set beside `core` or `max`.
    pub fn builder_with_inline<T: Send + 'static>(
        &self,
        run: impl Fn(T) + Send + Sync + 'static,
    ) -> Result<Builder<T, Box<dyn Policy<T>>>, BuildError> {
        self.builder_running(Some(&(Arc::new(run) as InCaller<T>)))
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

    fn builder_running<T: Send + 'static>(
        &self,
        in_caller: Option<&InCaller<T>>,
    ) -> Result<Builder<T, Box<dyn Policy<T>>>, BuildError> {
        let (core, max) = self.sizes()?;
        let b = Pool::builder(self.name.as_str())
            .keep_alive(self.keep_alive)
            .lazy_start(self.lazy_start)
            .eager_growth(self.eager_growth)
            .wait(self.wait)
            .record_latency(self.record_latency)
            .delays(self.delays)
            .deadlines(self.deadlines);
        let b = match self.workers {
            Some(workers) => b.workers(workers),
            None => b.core(core).max(max),
        };
        let b = match self.capacity {
            Capacity::Bounded(capacity) => b.capacity(capacity),
            Capacity::Unbounded => b.unbounded(),
        };
        let b = with(b, self.pin.clone(), Builder::pin);
        let b = with(b, self.stack_size, Builder::stack_size);
        let b = with(b, self.max_batch, Builder::max_batch);
        let b = with(b, self.tick_every, Builder::tick_every);
        let b = with(b, self.priorities, Builder::priorities);
        let b = with(b, self.max_wait, Builder::max_wait);
        let b = with(b, self.shed, |b, shed| b.shed(shed.target, shed.interval));

        let policies = self.policy.iter().map(|policy| policy.build(in_caller));
        let policies = policies.collect::<Result<Vec<_>, _>>()?;
        let chain = policies
            .into_iter()
            .reduce(|first, next| Box::new(first.or(next)));
        Ok(b.policy(chain.unwrap_or_else(|| Box::new(Abort))))
    }
}

/// Calls a builder's method if there is a value for it.
pub(super) fn with<B, V>(builder: B, value: Option<V>, set: impl FnMut(B, V) -> B) -> B {
    value.into_iter().fold(builder, set)
}
