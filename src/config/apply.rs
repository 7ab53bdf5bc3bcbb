//! Changes a live pool.

use super::{Capacity, Config};
use crate::{BuildError, Remote};

impl Config {
    /// Applies this config to a live pool that was built from `current`, or last given it.
    ///
    /// `workers`, `core`, `max` and `keep_alive` can change. One that is left out returns to its
    /// default, so the pool ends as if it had been built from this config.
    ///
    /// # Errors
    ///
    /// Any other key differs from `current`, or the sizes are invalid. The pool is then unchanged.
    pub fn apply(&self, pool: &Remote, current: &Self) -> Result<(), BuildError> {
        // The pattern is exhaustive, so a new key does not compile until it is listed here.
        macro_rules! fixed {
            ($($key:ident)*) => {
                let Self { workers: _, core: _, max: _, keep_alive: _, $($key),* } = self;
                $(unchanged(stringify!($key), $key, &current.$key)?;)*
            };
        }
        fixed! {
            name capacity lazy_start eager_growth wait pin stack_size max_batch tick_every
            record_latency priorities delays deadlines max_wait shed policy
        }
        // These two can be checked against the pool itself, which catches the wrong `current`.
        unchanged("name", &self.name.as_str(), &pool.name())?;
        let capacity = pool
            .stats()
            .capacity
            .map_or(Capacity::Unbounded, Capacity::Bounded);
        unchanged("capacity", &self.capacity, &capacity)?;

        // `resize` is atomic, and nothing after it can fail.
        let (core, max) = self.sizes()?;
        pool.resize(core, max).map_err(|error| match self.workers {
            Some(workers) => BuildError::new("workers", workers, error),
            None => error,
        })?;
        pool.set_keep_alive(self.keep_alive);
        Ok(())
    }
}

fn unchanged<T: PartialEq + std::fmt::Debug>(
    key: &str,
    new: &T,
    old: &T,
) -> Result<(), BuildError> {
    if new == old {
        return Ok(());
    }
    let problem = format!("the pool has {old:?}, and only building a new pool can change that");
    Err(BuildError::new(key, format_args!("{new:?}"), problem))
}
