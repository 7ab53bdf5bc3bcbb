//! The metrics that come from a pool's `Stats`, `Latency` and workers. Their names are public API.

use std::time::{SystemTime, UNIX_EPOCH};

use super::{Label, Series, Value};
use crate::{Latency, Remote, State, Stats, WorkerStats};

/// A metric's values for one pool, each with its label beside `pool`, if it has one.
type Values = Vec<(Option<Label<'static>>, Value)>;

/// One pool at one time.
struct Reading<'a> {
    pool: &'a Remote,
    state: State,
    stats: Stats,
    workers: Vec<WorkerStats>,
    /// `None` if the pool does not record it.
    latency: Option<Latency>,
}

fn one(value: Option<Value>) -> Values {
    Vec::from_iter(value.map(|value| (None, value)))
}

fn counter(count: u64) -> Values {
    one(Some(Value::Counter(count)))
}

fn gauge(level: impl Into<Option<usize>>) -> Values {
    one(level.into().map(|level| Value::Gauge(level as f64)))
}

fn by_reason(counts: impl IntoIterator<Item = (&'static str, u64)>) -> Values {
    let value = |(reason, count)| (Some(("reason", reason)), Value::Counter(count));
    counts.into_iter().map(value).collect()
}

impl<'a> Reading<'a> {
    fn of(pool: &'a Remote) -> Self {
        Self {
            pool,
            state: pool.state(),
            stats: pool.stats(),
            workers: pool.workers(),
            // A pool that records has its buckets from the start, so it differs from the default.
            latency: Some(pool.latency()).filter(|latency| *latency != Latency::default()),
        }
    }

    fn states(&self) -> Values {
        [
            ("running", State::Running),
            ("shutdown", State::Shutdown),
            ("stop", State::Stop),
            ("terminated", State::Terminated),
        ]
        .map(|(label, state)| {
            (
                Some(("state", label)),
                Value::Gauge((state == self.state).into()),
            )
        })
        .into()
    }

    fn handler_calls(&self) -> Value {
        Value::Gauge(self.workers.iter().map(|worker| worker.calls).sum::<u64>() as f64)
    }

    fn last_saturation_time(&self) -> Option<Value> {
        let ago = self.pool.now() - self.stats.last_saturation?.at;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        Some(Value::Gauge(now.saturating_sub(ago).as_secs_f64()))
    }
}

/// A metric's name after `ringpool_`, its help, and its values.
type Definition = (&'static str, &'static str, fn(&Reading<'_>) -> Values);

#[rustfmt::skip]
const DEFINITIONS: &[Definition] = &[
    ("tasks_submitted_total", "Submits that have returned.",
        |r| counter(r.stats.submitted)),
    ("tasks_accepted_total", "Tasks that were queued or given to a worker.",
        |r| counter(r.stats.accepted)),
    ("tasks_rejected_total", "Tasks handed back to the caller.",
        |r| counter(r.stats.rejected)),
    ("rejections_total", "Tasks handed back to the caller, by reason.",
        |r| by_reason(r.stats.rejections().map(|(reason, count)| (reason.as_str(), count)))),
    ("tasks_ran_in_caller_total", "Tasks that the policy ran on the submitting thread.",
        |r| counter(r.stats.ran_in_caller)),
    ("tasks_forwarded_total", "Tasks that the policy passed to another pool.",
        |r| counter(r.stats.forwarded)),
    ("tasks_discarded_total", "Tasks dropped without being admitted.",
        |r| counter(r.stats.discarded)),
    ("tasks_deferred_total", "Tasks that the policy took for later.",
        |r| counter(r.stats.deferred)),
    ("tasks_replayed_total", "Deferred or failed tasks that came back.",
        |r| counter(r.stats.replayed)),
    ("tasks_deferred_lost_total", "Deferred tasks that the policy gave up on.",
        |r| counter(r.stats.deferred_lost)),
    ("tasks_completed_total", "Tasks whose handler returned, or whose batch the sink took.",
        |r| counter(r.stats.completed)),
    ("tasks_failed_total", "Tasks that met a sink's failure, each time that they did.",
        |r| counter(r.stats.failed)),
    ("tasks_panicked_total", "Tasks whose handler or sink panicked.",
        |r| counter(r.stats.panicked)),
    ("tasks_cancelled_total", "Tasks that were found cancelled in the queue.",
        |r| counter(r.stats.cancelled)),
    ("tasks_evicted_total", "Queued tasks dropped for newer ones.",
        |r| counter(r.stats.evicted)),
    ("tasks_expired_total", "Tasks whose deadline or max_wait passed.",
        |r| counter(r.stats.expired)),
    ("tasks_shed_total", "Tasks shed from a queue that stayed slow.",
        |r| counter(r.stats.shed)),
    ("tasks_abandoned_total", "Tasks that found no worker, or were waiting at a shutdown.",
        |r| counter(r.stats.abandoned)),
    ("tasks_drained_total", "Tasks that shutdown_now or drain took out.",
        |r| counter(r.stats.drained)),
    ("tasks_lost_total", "Every loss that on_loss would hear of, by reason.",
        |r| by_reason(r.stats.losses().map(|(loss, count)| (loss.as_str(), count)))),
    ("tasks_superseded_total", "The evicted tasks that a newer one of their key replaced.",
        |r| counter(r.stats.superseded)),
    ("saturations_total", "Submits that found the pool full, whatever happened next.",
        |r| counter(r.stats.saturated)),
    ("throttled_seconds_total", "Whole seconds for which the rate limit held tasks back.",
        |r| counter(r.stats.throttled.as_secs())),
    ("hook_panics_total", "Panics in hooks, destructors and the handler factory.",
        |r| counter(r.stats.hook_panics)),

    ("state", "1 for the state that the pool is in, and 0 for the others.",
        |r| r.states()),
    ("paused", "1 while the pool is paused.",
        |r| gauge(usize::from(r.stats.paused))),
    ("stopped_by_panic", "1 once a handler's panic has stopped the pool.",
        |r| gauge(usize::from(r.pool.stop_cause().is_some()))),
    ("closed_levels", "How many priority levels are closed.",
        |r| gauge(r.stats.closed_levels.count_ones() as usize)),
    ("rate_limit_per_second", "How many tasks may begin in a second, on average. Absent without a rate limit.",
        |r| one(r.stats.rate_limit.map(|(tasks, per)| Value::Gauge(f64::from(tasks) / per.as_secs_f64())))),
    ("sinks_down", "Workers that hold tasks for a sink that last asked for a retry.",
        |r| gauge(r.stats.sinks_down)),
    ("workers", "Workers alive or starting.",
        |r| gauge(r.stats.workers)),
    ("workers_core", "The core size.",
        |r| gauge(r.stats.core)),
    ("workers_max", "The maximum size.",
        |r| gauge(r.stats.max)),
    ("workers_largest", "The most workers that there have been at once.",
        |r| gauge(r.stats.largest_workers)),
    ("workers_busy", "Workers that have a task, or a batch that they are sending or retrying.",
        |r| gauge(r.workers.iter().filter(|worker| worker.occupied).count())),
    ("workers_in_other_call", "Workers in a handler method that has no task, such as tick.",
        |r| gauge(r.workers.iter().filter(|worker| worker.in_call && !worker.occupied).count())),
    ("handler_calls", "Calls of any handler method that the live workers have begun.",
        |r| one(Some(r.handler_calls()))),
    ("longest_call_seconds", "How long the oldest call of a handler or sink has been seen running.",
        |r| one(Some(Value::Gauge(r.pool.longest_call(&r.workers).as_secs_f64())))),
    ("tasks_running", "Tasks that a worker has in hand.",
        |r| gauge(r.stats.running)),
    ("queue_depth", "Tasks in the queue and in feeds, delayed and cancelled ones included.",
        |r| gauge(r.stats.queued)),
    ("queue_capacity", "How many tasks the shared queue holds. Absent if it is unbounded.",
        |r| gauge(r.stats.capacity)),
    ("queue_bytes", "What the queued tasks weigh. Absent without max_bytes.",
        |r| gauge(r.stats.max_bytes.map(|_| r.stats.queued_bytes))),
    ("queue_max_bytes", "The bound on what they weigh. Absent without max_bytes.",
        |r| gauge(r.stats.max_bytes)),
    ("feed_depth", "The part of the queue depth that is in feeds.",
        |r| gauge(r.stats.feed_queued)),
    ("feed_capacity", "How many tasks the feeds hold together, beside the shared queue.",
        |r| gauge(r.stats.feed_capacity)),
    ("last_saturation_timestamp_seconds", "A recent Unix time when the pool was full.",
        |r| one(r.last_saturation_time())),
    ("last_saturation_queue_depth", "Tasks in the queue at that saturation.",
        |r| gauge(r.stats.last_saturation.map(|saturation| saturation.queued))),

    ("task_wait_seconds", "Time from the submit of a task, or the end of its delay, to its start.",
        |r| one(r.latency.as_ref().map(|latency| Value::histogram(latency.wait())))),
    ("task_run_seconds", "Time from the start of a task to its end.",
        |r| one(r.latency.as_ref().map(|latency| Value::histogram(latency.run())))),
];

pub(super) fn read(pools: &[Remote]) -> Vec<Series> {
    let readings: Vec<_> = pools.iter().map(Reading::of).collect();
    let mut all = Vec::new();
    for (name, help, values) in DEFINITIONS {
        for reading in &readings {
            all.extend(values(reading).into_iter().map(|(label, value)| {
                Series::new(name, help, ("pool", reading.pool.name()), label, value)
            }));
        }
    }
    all
}
