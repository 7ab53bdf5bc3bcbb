//! The metrics that come from a pool's `Stats` and `Latency`. Their names are public API.

use std::time::{SystemTime, UNIX_EPOCH};

use super::family::{Family, Series, Value};
use crate::{Latency, Remote, State, Stats};

/// One pool at one scrape.
pub(super) struct Reading<'a> {
    name: &'a str,
    state: State,
    stats: Stats,
    /// `None` if the pool does not record it.
    latency: Option<Latency>,
}

impl<'a> Reading<'a> {
    pub(super) fn of(pool: &'a Remote) -> Self {
        Self {
            name: pool.name(),
            state: pool.state(),
            stats: pool.stats(),
            // A pool that records has its buckets from the start, so it differs from the default.
            latency: Some(pool.latency()).filter(|latency| *latency != Latency::default()),
        }
    }

    fn one(&self, value: Option<Value>) -> Vec<Series> {
        Vec::from_iter(value.map(|value| Series::new(self.name, value)))
    }

    fn counter(&self, count: u64) -> Vec<Series> {
        self.one(Some(Value::Counter(count)))
    }

    fn gauge(&self, level: impl Into<Option<usize>>) -> Vec<Series> {
        self.one(level.into().map(|level| Value::Gauge(level as u64)))
    }

    fn losses(&self) -> Vec<Series> {
        [
            ("discarded", self.stats.discarded),
            ("evicted", self.stats.evicted),
            ("expired", self.stats.expired),
            ("shed", self.stats.shed),
            ("abandoned", self.stats.abandoned),
            ("deferred_lost", self.stats.deferred_lost),
        ]
        .map(|(reason, n)| Series::new(self.name, Value::Counter(n)).with("reason", reason))
        .into()
    }

    fn states(&self) -> Vec<Series> {
        [
            ("running", State::Running),
            ("shutdown", State::Shutdown),
            ("stop", State::Stop),
            ("terminated", State::Terminated),
        ]
        .map(|(label, state)| {
            Series::new(self.name, Value::Gauge((state == self.state).into())).with("state", label)
        })
        .into()
    }

    fn last_saturation_time(&self) -> Option<Value> {
        let ago = self.stats.last_saturation?.at.elapsed();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        Some(Value::Seconds(now.saturating_sub(ago).as_secs_f64()))
    }
}

/// A family's name, its help, and its series for one pool.
type Definition = (&'static str, &'static str, fn(&Reading<'_>) -> Vec<Series>);

#[rustfmt::skip]
const DEFINITIONS: &[Definition] = &[
    ("tasks_submitted", "Submits that have returned.",
        |r| r.counter(r.stats.submitted)),
    ("tasks_accepted", "Tasks that were queued or given to a worker.",
        |r| r.counter(r.stats.accepted)),
    ("tasks_rejected", "Tasks handed back to the caller.",
        |r| r.counter(r.stats.rejected)),
    ("tasks_ran_in_caller", "Tasks that the policy ran on the submitting thread.",
        |r| r.counter(r.stats.ran_in_caller)),
    ("tasks_forwarded", "Tasks that the policy passed to another pool.",
        |r| r.counter(r.stats.forwarded)),
    ("tasks_deferred", "Tasks that the policy took for later.",
        |r| r.counter(r.stats.deferred)),
    ("tasks_replayed", "Deferred tasks that entered the pool.",
        |r| r.counter(r.stats.replayed)),
    ("tasks_completed", "Tasks whose handler returned.",
        |r| r.counter(r.stats.completed)),
    ("tasks_panicked", "Tasks whose handler panicked or failed.",
        |r| r.counter(r.stats.panicked)),
    ("tasks_cancelled", "Tasks that a worker found cancelled.",
        |r| r.counter(r.stats.cancelled)),
    ("tasks_drained", "Tasks that shutdown_now returned.",
        |r| r.counter(r.stats.drained)),
    ("tasks_lost", "Tasks that neither ran nor went back to the caller, by reason.",
        |r| r.losses()),
    ("saturations", "Submits that found the pool full, whatever happened next.",
        |r| r.counter(r.stats.saturated)),
    ("hook_panics", "Panics in hooks, destructors and the handler factory.",
        |r| r.counter(r.stats.hook_panics)),

    ("state", "1 for the state that the pool is in, and 0 for the others.",
        |r| r.states()),
    ("workers", "Workers alive or starting.",
        |r| r.gauge(r.stats.workers)),
    ("workers_core", "The core size.",
        |r| r.gauge(r.stats.core)),
    ("workers_max", "The maximum size.",
        |r| r.gauge(r.stats.max)),
    ("workers_largest", "The most workers that there have been at once.",
        |r| r.gauge(r.stats.largest_workers)),
    ("tasks_running", "Tasks that a worker has in hand.",
        |r| r.gauge(r.stats.running)),
    ("queue_depth", "Tasks in the queue, delayed and cancelled ones included.",
        |r| r.gauge(r.stats.queued)),
    ("queue_capacity", "How many tasks the queue holds. Absent if it is unbounded.",
        |r| r.gauge(r.stats.capacity)),
    ("last_saturation_timestamp_seconds", "A recent Unix time when the pool was full.",
        |r| r.one(r.last_saturation_time())),
    ("last_saturation_queue_depth", "Tasks in the queue at that saturation.",
        |r| r.gauge(r.stats.last_saturation.map(|saturation| saturation.queued))),

    ("task_wait_seconds", "Time from the submit of a task, or the end of its delay, to its start.",
        |r| r.one(r.latency.as_ref().map(|latency| Value::histogram(latency.wait())))),
    ("task_run_seconds", "Time from the start of a task to its end.",
        |r| r.one(r.latency.as_ref().map(|latency| Value::histogram(latency.run())))),
];

pub(super) fn families(pools: &[Reading<'_>]) -> impl Iterator<Item = Family> {
    DEFINITIONS.iter().map(|&(name, help, series)| Family {
        name: name.to_owned(),
        help: help.to_owned(),
        series: pools.iter().flat_map(series).collect(),
    })
}
