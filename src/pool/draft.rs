//! Settings as the builder collects them: their defaults, and the rules that they must meet.

use std::time::Duration;

use crate::BuildError;
use crate::engine::settings::{MAX_WORKERS, Settings, check_sizes, check_worker_count};
use crate::engine::{Sizes, affinity};

const MAX_LEVELS: usize = 16;

#[derive(Debug)]
pub(super) struct Draft {
    pub(super) settings: Settings,
    /// `Some(None)` is unbounded.
    pub(super) capacity: Option<Option<usize>>,
    pub(super) core: Option<usize>,
    pub(super) max: Option<usize>,
    pub(super) keep_alive: Duration,
    /// Kept so that an error can name the setting that the user wrote.
    workers: Option<usize>,
    pins: Option<Vec<usize>>,
}

impl Draft {
    pub(super) fn new(name: String) -> Self {
        Self {
            settings: Settings::new(name),
            capacity: None,
            core: None,
            max: None,
            keep_alive: Duration::from_secs(60),
            workers: None,
            pins: None,
        }
    }

    pub(super) fn set_workers(&mut self, count: usize) {
        (self.workers, self.core, self.max) = (Some(count), Some(count), Some(count));
    }

    /// No worker could use a later entry, and the iterator may be endless.
    pub(super) fn set_pins(&mut self, cpus: impl IntoIterator<Item = usize>) {
        self.pins = Some(cpus.into_iter().take(MAX_WORKERS).collect());
    }

    pub(super) fn check(self) -> Result<(Settings, Sizes), BuildError> {
        let sizes = self.sizes()?;
        let mut settings = self.settings;
        settings.capacity = self.capacity.ok_or_else(|| {
            let problem = "say how many tasks may wait, or call `unbounded`";
            BuildError::new("capacity", "not set", problem)
        })?;
        check_rest(&settings)?;
        if let Some(pins) = self.pins {
            affinity::check_pins(&pins)?;
            settings.pins = pins;
        }
        Ok((settings, sizes))
    }

    fn sizes(&self) -> Result<Sizes, BuildError> {
        let cpus = self.settings.cpus.min(MAX_WORKERS);
        let (core, max) = match (self.core, self.max) {
            (Some(core), Some(max)) => (core, max),
            (Some(core), None) => (core, core),
            (None, Some(max)) => (cpus.min(max), max),
            (None, None) => (cpus, cpus),
        };
        if self.workers == Some(max) {
            check_worker_count("workers", max)?;
        }
        check_sizes(core, max)?;
        Ok(Sizes {
            core,
            max,
            keep_alive: self.keep_alive,
        })
    }
}

fn check_rest(settings: &Settings) -> Result<(), BuildError> {
    let fail = |name, value: &dyn std::fmt::Debug, problem: &str| {
        Err(BuildError::new(name, format!("{value:?}"), problem))
    };
    let needs_queue = "it needs a queue, and `capacity` is 0";
    let is_direct = settings.capacity == Some(0);
    if settings.name.contains('\0') {
        fail(
            "name",
            &settings.name,
            "a thread's name cannot contain a NUL",
        )
    } else if settings.max_batch == 0 {
        fail("max_batch", &0, "a batch has at least 1 task")
    } else if !(1..=MAX_LEVELS).contains(&settings.levels) {
        fail(
            "priorities",
            &settings.levels,
            &format!("use 1 to {MAX_LEVELS} levels"),
        )
    } else if is_direct && settings.levels > 1 {
        fail("priorities", &settings.levels, needs_queue)
    } else if is_direct && settings.delays {
        fail("delays", &true, needs_queue)
    } else {
        Ok(())
    }
}
