//! The limits that can change while a pool runs.

use std::time::Duration;

use super::Engine;
use super::queue::Queue;
use super::settings::{check_capacity, check_rate_limit, check_sizes};
use super::worker::NotStarted;
use crate::error::BuildError;

impl<T> Engine<T> {
    pub(crate) fn resize(&self, core: usize, max: usize) -> Result<(), BuildError> {
        if let Some(problem) = self.settings.single {
            return Err(BuildError::new("max", max, problem));
        }
        check_sizes(core, max)?;
        let mut wanted = if self.settings.lazy_start {
            self.queue.len()
        } else {
            core
        };
        self.prune_feeds();
        _ = self.lifecycle.ctl().try_update(|ctl| {
            let problem = "a feed needs exactly 1 worker; drop the feeds and let them empty first";
            match (core, max) {
                (0, 1) if ctl.is_fed() => Err(BuildError::new("core", core, problem)),
                (_, 2..) if ctl.is_fed() => Err(BuildError::new("max", max, problem)),
                _ => Ok(ctl.sized(core, max)),
            }
        })?;
        self.wake_all_workers();
        self.wake_watchers();
        while let ctl = self.lifecycle.ctl().load()
            && wanted > 0
            && ctl.is_running()
            && ctl.workers() < ctl.core()
        {
            match self.start_idle(ctl) {
                Ok(()) => wanted -= 1,
                Err(NotStarted::Raced) => {}
                Err(NotStarted::Failed(failed)) => {
                    failed.rescue();
                    break;
                }
            }
        }
        self.wake_all_waiters();
        Ok(())
    }

    pub(crate) fn set_keep_alive(&self, keep_alive: Duration) {
        self.workers.set_keep_alive(keep_alive);
        self.wake_all_workers();
    }

    pub(crate) fn set_capacity(&self, capacity: usize) -> Result<(), BuildError> {
        let Some(limits) = self.settings.max_capacity.and(self.queue.limits()) else {
            let problem = "it can change only in a pool that was built with `max_capacity`";
            return Err(BuildError::new("capacity", capacity, problem));
        };
        check_capacity(&self.settings, capacity)?;
        limits.set_capacity(capacity);
        self.wake_all_waiters();
        Ok(())
    }

    pub(crate) fn set_rate_limit(&self, tasks: u32, per: Duration) -> Result<(), BuildError> {
        check_rate_limit(tasks, per)?;
        let Some(throttle) = &self.throttle else {
            let problem = "it can change only in a pool that was built with a `rate_limit`";
            return Err(BuildError::new(
                "rate_limit",
                format!("{tasks} per {per:?}"),
                problem,
            ));
        };
        throttle.set_limit(tasks, per);
        // This ends the workers' runs, and with them the leases under the old limit.
        self.workers.request_flush();
        self.feeds.cut_streaks();
        self.wake_watchers();
        Ok(())
    }

    pub(crate) fn set_max_wait(&self, limit: Duration) -> Result<(), BuildError> {
        if self.settings.max_wait.is_none() {
            let problem = "it can change only in a pool that was built with a `max_wait`";
            return Err(BuildError::new("max_wait", format!("{limit:?}"), problem));
        }
        self.staleness.set_max_wait(limit);
        // Tasks that have now expired are room for them.
        self.wake_all_waiters();
        Ok(())
    }
}
