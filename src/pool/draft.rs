//! Settings as the builder collects them: their defaults, and the rules that they must meet.

use std::time::Duration;

use crate::engine::settings::{
    MAX_LEVELS, MAX_WORKERS, Settings, Sizes, check_capacity, check_rate_limit, check_sizes,
    check_worker_count,
};
use crate::sys::affinity;
use crate::{AfterPanic, BuildError};

#[derive(Clone, Debug)]
pub(super) struct Draft {
    pub(super) settings: Settings,
    /// `Some(None)` is unbounded.
    pub(super) capacity: Option<Option<usize>>,
    pub(super) core: Option<usize>,
    pub(super) max: Option<usize>,
    pub(super) keep_alive: Duration,
    pub(super) after_panic: Option<AfterPanic>,
    pub(super) max_batch: Option<usize>,
    /// Whether it comes from a config that has a `batch`.
    pub(super) needs_sinks: bool,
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
            after_panic: None,
            max_batch: None,
            needs_sinks: false,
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

    pub(super) fn set_lane(&mut self, index: usize) {
        let problem = "a lane keeps order by having exactly 1 worker; build more lanes instead";
        (self.settings.lane, self.settings.single) = (Some(index), Some(problem));
        self.set_workers(1);
    }

    /// A copy for lane `index`, with its own name and CPU.
    pub(super) fn for_lane(&self, index: usize) -> Self {
        let mut lane = self.clone();
        lane.settings.name = format!("{}-{index}", self.settings.name);
        lane.set_lane(index);
        if let Some(cpus) = &self.pins {
            // An empty list stays empty, and the check says so.
            lane.set_pins(index.checked_rem(cpus.len()).map(|entry| cpus[entry]));
        }
        lane
    }

    /// Makes it a pool whose first handler is its last.
    pub(super) fn keep_one_handler(&mut self) -> Result<(), BuildError> {
        if *self.after_panic.get_or_insert(AfterPanic::Stop) != AfterPanic::Stop {
            let problem = "`build_with_handler` has no second handler; use `build_with`";
            return Err(BuildError::new("after_panic", "Replace", problem));
        }
        self.settings.single = Some("`build_with_handler` has a handler for exactly 1 worker");
        (self.core, self.max) = (self.core.or(Some(1)), self.max.or(Some(1)));
        Ok(())
    }

    /// Refuses the settings that only a handler can use.
    pub(super) fn check_for_sinks(&self) -> Result<(), BuildError> {
        let settings = &self.settings;
        if let Some(period) = settings.tick_every {
            let problem = "the sinks of `build_batched` have no tick; use `Batch::linger`";
            Err(BuildError::new(
                "tick_every",
                format!("{period:?}"),
                problem,
            ))
        } else if let Some(tasks) = self.max_batch {
            let problem = "under `build_batched`, `Batch::new` sets the size of a batch";
            Err(BuildError::new("max_batch", tasks, problem))
        } else if settings.spans {
            let problem = "under `build_batched`, one call has the tasks of many spans";
            Err(BuildError::new("propagate_spans", true, problem))
        } else {
            Ok(())
        }
    }

    /// Gives a pool that only has feeds its one worker and its unused queue.
    fn size_for_feeds(&mut self) -> Result<(), BuildError> {
        let settings = &self.settings;
        let conflicts = [
            ("capacity", matches!(self.capacity, Some(Some(_)))),
            ("unbounded", self.capacity == Some(None)),
            ("max_capacity", settings.max_capacity.is_some()),
            ("capacity_for", !settings.level_capacities.is_empty()),
            ("reserve", !settings.reserved.is_empty()),
            ("max_bytes", settings.max_bytes.is_some()),
            ("conflate", settings.keys.is_some()),
            ("delays", settings.delays),
            ("propagate_spans", settings.spans),
            ("policy", settings.receipts),
        ];
        if let Some((setting, _)) = conflicts.into_iter().find(|&(_, is_set)| is_set) {
            let problem = format!("the pool has no queue for this `{setting}`; remove one of them");
            return Err(BuildError::new("feeds_only", true, problem));
        }
        (self.settings.single).get_or_insert("a pool that is `feeds_only` has exactly 1 worker");
        (self.core, self.max) = (self.core.or(Some(1)), self.max.or(Some(1)));
        self.capacity = Some(Some(1));
        Ok(())
    }

    pub(super) fn check(mut self) -> Result<(Settings, Sizes), BuildError> {
        if self.settings.feeds_only {
            self.size_for_feeds()?;
        }
        let sizes = self.sizes()?;
        let mut settings = self.settings;
        settings.capacity = self.capacity.ok_or_else(|| {
            let problem = "say how many tasks may wait, or call `unbounded` or `feeds_only`";
            BuildError::new("capacity", "not set", problem)
        })?;
        // The default number of workers is the machine's, and must not decide what a panic does.
        let is_single =
            sizes.max == 1 && (self.max.or(self.core).is_some() || settings.keys.is_some());
        let usual = if is_single {
            AfterPanic::Stop
        } else {
            AfterPanic::Replace
        };
        settings.after_panic = self.after_panic.unwrap_or(usual);
        settings
            .rate_limit
            .map_or(Ok(()), |(tasks, per)| check_rate_limit(tasks, per))?;
        settings.max_batch = self.max_batch.unwrap_or(settings.max_batch);
        check_ranges(&settings)?;
        check_pairs(&settings, self.pins.is_some())?;
        if let Some(capacity) = settings.capacity {
            check_capacity(&settings, capacity)?;
        }
        if let Some(pins) = self.pins {
            affinity::check_pins(&pins)?;
            settings.pins = pins;
        }
        Ok((settings, sizes))
    }

    fn sizes(&self) -> Result<Sizes, BuildError> {
        // Several workers could run two values of one key at once.
        let cpus = self
            .settings
            .keys
            .map_or(self.settings.cpus.min(MAX_WORKERS), |_| 1);
        let (core, max) = match (self.core, self.max) {
            (Some(core), Some(max)) => (core, max),
            (Some(core), None) => (core, core),
            (None, Some(max)) => (cpus.min(max), max),
            (None, None) => (cpus, cpus),
        };
        if self.workers == Some(max) {
            check_worker_count("workers", max)?;
        }
        if let Some(problem) = self.settings.single.filter(|_| (core, max) != (1, 1)) {
            let (setting, value) = if max == 1 {
                ("core", core)
            } else {
                ("max", max)
            };
            return Err(BuildError::new(setting, value, problem));
        }
        check_sizes(core, max)?;
        Ok(Sizes {
            core,
            max,
            keep_alive: self.keep_alive,
        })
    }
}

fn check_ranges(settings: &Settings) -> Result<(), BuildError> {
    let fail = |name, value: &dyn std::fmt::Debug, problem: &str| {
        Err(BuildError::new(name, format!("{value:?}"), problem))
    };
    let levels = settings.levels;
    let is_missing = |level: &&u8| usize::from(**level) >= levels;
    let no_such_level = format!("that level does not exist, since `priorities` is {levels}");
    if settings.name.contains('\0') {
        let problem = "a thread's name cannot contain a NUL";
        fail("name", &settings.name, problem)
    } else if settings.max_batch == 0 {
        fail("max_batch", &0, "a batch has at least 1 task")
    } else if !(1..=MAX_LEVELS).contains(&levels) {
        let problem = format!("use 1 to {MAX_LEVELS} levels");
        fail("priorities", &levels, &problem)
    } else if settings.sample_latency == Some(0) {
        fail("sample_latency", &0, "it must be at least 1")
    } else if settings.max_bytes == Some(0) {
        fail("max_bytes", &0, "it must be at least 1")
    } else if settings.keys == Some(0) {
        fail("conflate", &0, "there must be at least 1 key")
    } else if let Some(level) = settings.reserved.keys().find(is_missing) {
        fail("reserve", level, &no_such_level)
    } else if settings.reserved.contains_key(&0) {
        let problem = "every task is of level 0 or above; name a higher level";
        fail("reserve", &0, problem)
    } else if let Some(level) = settings.level_max_waits.keys().find(is_missing) {
        fail("max_wait_for", level, &no_such_level)
    } else if let Some(level) = settings.level_capacities.keys().find(is_missing) {
        fail("capacity_for", level, &no_such_level)
    } else if let Some((level, _)) = settings.level_capacities.iter().find(|bound| *bound.1 == 0) {
        fail(
            "capacity_for",
            &0,
            &format!("level {level} must hold at least 1 task; `close_level` shuts one"),
        )
    } else if let Some(capacity) = settings.capacity.filter(|&capacity| capacity > 0)
        && let slots = settings.reserved_above(0)
        && slots >= capacity
    {
        let problem = format!("it must leave at least 1 of the `capacity`, which is {capacity}");
        fail("reserve", &slots, &problem)
    } else if let (Some(ceiling), Some(capacity)) = (settings.max_capacity, settings.capacity)
        && ceiling < capacity
    {
        let problem = format!("it must be at least `capacity`, which is {capacity}");
        fail("max_capacity", &ceiling, &problem)
    } else {
        Ok(())
    }
}

/// Refuses each pair of settings that cannot work together, and names both.
fn check_pairs(settings: &Settings, is_pinned: bool) -> Result<(), BuildError> {
    let runtime = &settings.runtime;
    let flag = |name, is_set: bool| (name, is_set.then(|| true.to_string()));
    let number = |name, value: Option<usize>| (name, value.map(|value| value.to_string()));
    let priorities = number("priorities", Some(settings.levels).filter(|&n| n > 1));
    let reserve = number("reserve", settings.reserved.values().copied().next());
    let max_capacity = number("max_capacity", settings.max_capacity);
    let max_bytes = number("max_bytes", settings.max_bytes);
    let capacity_for = number(
        "capacity_for",
        settings.level_capacities.values().copied().next(),
    );
    let conflate = number("conflate", settings.keys);
    let delays = flag("delays", settings.delays);
    let spill = (
        "policy",
        settings.receipts.then(|| "one with receipts".to_owned()),
    );
    let pin = flag("pin", is_pinned);
    let conflates = settings.keys.is_some();
    let rules: [(bool, &[_], &str); 9] = [
        (
            settings.capacity == Some(0),
            &[
                &priorities,
                &delays,
                &max_capacity,
                &max_bytes,
                &conflate,
                &capacity_for,
            ],
            "it needs a queue, and `capacity` is 0",
        ),
        (
            settings.capacity.is_none(),
            &[&reserve, &max_capacity],
            "it needs a `capacity`, and the pool is `unbounded`",
        ),
        (
            settings.levels > 1,
            &[&conflate],
            "a task takes the place of another, so the pool cannot have `priorities`",
        ),
        (
            settings.delays,
            &[&conflate],
            "a task takes the place of another, so the pool cannot have `delays`",
        ),
        (
            settings.max_bytes.is_some(),
            &[&conflate],
            "a replacement always succeeds, so `max_bytes` could not hold",
        ),
        (
            conflates,
            &[&capacity_for],
            "under `conflate` there is one level; use `capacity`",
        ),
        (
            conflates,
            &[&spill],
            "under `conflate`, a task from a spill would replace a newer one",
        ),
        (
            runtime.is_virtual(),
            &[&spill],
            "a spill has threads and a clock of its own, which a virtual `driver` cannot step",
        ),
        (
            runtime.is_driven(),
            &[&pin],
            "a pool with a `driver` has no threads; pin the one that steps it",
        ),
    ];
    for (_, excluded, problem) in rules.into_iter().filter(|rule| rule.0) {
        if let Some((setting, Some(value))) = excluded.iter().find(|set| set.1.is_some()) {
            return Err(BuildError::new(*setting, value, problem));
        }
    }
    Ok(())
}
