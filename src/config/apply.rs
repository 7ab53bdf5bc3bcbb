//! Changes a live pool.

use std::{fmt::Debug, time::Duration};

use super::{Capacity, Config, RateLimit};
use crate::engine::settings::check_rate_limit;
use crate::{BuildError, Remote, Stats};

impl Config {
    /// Applies this config to a live pool that was built from `current`, or last given it.
    ///
    /// `workers`, `core`, `max` and `keep_alive` can change. So can `capacity` in a pool that was
    /// built with `max_capacity`, and `max_wait` or `rate_limit` in one that was built with that. A key
    /// that is left out returns to its default, except `rate_limit`, which cannot be removed.
    ///
    /// # Errors
    ///
    /// Any other key differs from `current`, or a value is invalid. The pool is then unchanged.
    pub fn apply(&self, pool: &Remote, current: &Self) -> Result<(), BuildError> {
        // The pattern is exhaustive, so a new key does not compile until it is listed here.
        macro_rules! keys {
            (live: $($live:ident)*; fixed: $($key:ident)*;) => {
                let Self { $($live: _,)* $($key),* } = self;
                $(unchanged(stringify!($key), $key, &current.$key, NEW_POOL)?;)*
            };
        }
        keys! {
            live: workers core max keep_alive capacity max_wait rate_limit;
            fixed: name max_capacity max_bytes lazy_start eager_growth wait pin stack_size max_batch
                tick_every record_latency sample_latency after_panic priorities reserve delays
                deadlines max_wait_for shed policy batch capacity_for start_paused;
        }
        // The rest is checked against the pool itself, which catches the wrong `current`.
        unchanged("name", &self.name.as_str(), &pool.name(), NEW_POOL)?;
        let before = pool.stats();
        let capacity = self.capacity_to_set(current, &before)?;
        let max_wait = self.max_wait_to_set(current, &before)?;
        let rate_limit = self.rate_limit_to_set(current, &before)?;
        let names_sizes = |config: &Self| config.workers.or(config.core).or(config.max).is_some();
        let (core, max) = match names_sizes(self) || names_sizes(current) {
            true => self.sizes()?,
            // The default is not always the CPUs: a pool that conflates has one worker.
            false => (before.core, before.max),
        };

        // A pool that cannot be resized refuses even the sizes that it has.
        if (core, max) != (before.core, before.max) {
            pool.resize(core, max).map_err(|error| match self.workers {
                Some(workers) => BuildError::new("workers", workers, error),
                None => error,
            })?;
        }
        if let Some(Err(error)) = capacity.map(|tasks| pool.set_capacity(tasks)) {
            // Only a `reserve` that the program added to the builder gets this far.
            drop(pool.resize(before.core, before.max));
            return Err(error);
        }
        pool.set_keep_alive(self.keep_alive);
        rate_limit.map_or(Ok(()), |limit| pool.set_rate_limit(limit.tasks, limit.per))?;
        max_wait.map_or(Ok(()), |wait| pool.set_max_wait(wait))
    }

    fn capacity_to_set(&self, current: &Self, pool: &Stats) -> Result<Option<usize>, BuildError> {
        let Some(most) = pool.max_capacity else {
            let why = "it can change only in a pool that was built with `max_capacity`";
            let actual = match (pool.capacity, current.capacity) {
                (Some(0), Capacity::FeedsOnly) => Capacity::FeedsOnly,
                (slots, _) => slots.map_or(Capacity::Unbounded, Capacity::Bounded),
            };
            unchanged("capacity", &self.capacity, &actual, why)?;
            unchanged("capacity", &self.capacity, &current.capacity, why)?;
            return Ok(None);
        };
        let least = (self.reserve.values()).fold(1, |sum: usize, &slots| sum.saturating_add(slots));
        let value = match self.capacity {
            Capacity::Bounded(tasks) if (least..=most).contains(&tasks) => return Ok(Some(tasks)),
            Capacity::Bounded(tasks) => tasks.to_string(),
            Capacity::Unbounded => "unbounded".to_owned(),
            Capacity::FeedsOnly => "feeds_only".to_owned(),
        };
        let floor = match least {
            1 => "1".to_owned(),
            _ => format!("{least}, which is one more than `reserve` keeps,"),
        };
        let problem = format!("it must be at least {floor} and at most `max_capacity`, {most}");
        Err(BuildError::new("capacity", value, problem))
    }

    fn rate_limit_to_set(
        &self,
        current: &Self,
        pool: &Stats,
    ) -> Result<Option<RateLimit>, BuildError> {
        // While the key stays as it is, a limit that the program has set stays too.
        if self.rate_limit == current.rate_limit {
            return Ok(None);
        }
        let Some(limit @ RateLimit { tasks, per }) = self.rate_limit else {
            let problem = "a live pool cannot lose its rate limit; raise it instead";
            return Err(BuildError::new("rate_limit", "not set", problem));
        };
        if pool.rate_limit.is_none() {
            let problem = "it can change only in a pool that was built with a `rate_limit`";
            return Err(BuildError::new(
                "rate_limit",
                format!("{tasks} per {per:?}"),
                problem,
            ));
        }
        check_rate_limit(tasks, per).map(|()| Some(limit))
    }

    fn max_wait_to_set(
        &self,
        current: &Self,
        pool: &Stats,
    ) -> Result<Option<Duration>, BuildError> {
        if pool.max_wait.is_none() {
            let why = "it can change only in a pool that was built with a `max_wait`";
            unchanged("max_wait", &self.max_wait, &None, why)?;
            return Ok(None);
        }
        // While the key stays as it is, a limit that the program has set stays too.
        Ok((self.max_wait != current.max_wait).then(|| self.max_wait.unwrap_or(Duration::MAX)))
    }
}

const NEW_POOL: &str = "only building a new pool can change that";

fn unchanged<T: PartialEq + Debug>(
    key: &str,
    new: &T,
    old: &T,
    why: &str,
) -> Result<(), BuildError> {
    if new == old {
        return Ok(());
    }
    let problem = format!("the pool has {old:?}, and {why}");
    Err(BuildError::new(key, format_args!("{new:?}"), problem))
}
