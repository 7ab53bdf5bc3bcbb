//! The metrics that come from a pipeline's `PipelineStats`. Their names are public API.

use super::{Label, Series, Value};
use crate::{Distribution, Latency, PipelineRemote, PipelineStats, StageStats};

/// Where a metric's values come from.
enum Source {
    Pipeline(fn(&PipelineStats) -> Value),
    Refusals,
    Stage(fn(&StageStats) -> Value),
    StageTimes(fn(&Latency) -> &Distribution),
}

fn flag(is_set: bool) -> Value {
    Value::Gauge(is_set.into())
}

/// A metric's name after `ringpool_`, its help, and its values.
#[rustfmt::skip]
const DEFINITIONS: &[(&str, &str, Source)] = &[
    ("pipeline_published_total", "Events that the pipeline accepted.",
        Source::Pipeline(|stats| Value::Counter(stats.published))),
    ("pipeline_refusals_total", "Calls to publish that were refused, by reason.",
        Source::Refusals),
    ("pipeline_fill_ratio", "The share of the ring that the slowest stage has yet to free.",
        Source::Pipeline(|stats| Value::Gauge(stats.fill))),
    ("stage_handled_total", "Events that the stage has returned from.",
        Source::Stage(|stage| Value::Counter(stage.handled))),
    ("stage_lag", "Events that were published, and that the stage has yet to return from.",
        Source::Stage(|stage| Value::Gauge(stage.lag as f64))),
    ("stage_busy", "1 while the stage is in a batch, and 0 while it waits.",
        Source::Stage(|stage| flag(stage.is_busy))),
    ("stage_failed", "1 once the stage has panicked, which stops its pipeline.",
        Source::Stage(|stage| flag(stage.has_failed))),
    ("stage_wait_seconds", "Time from the publish of a sampled event to the stage's start on it.",
        Source::StageTimes(Latency::wait)),
    ("stage_run_seconds", "Time that the stage took for a sampled event.",
        Source::StageTimes(Latency::run)),
];

impl Source {
    /// The values for one pipeline, each with its label beside `pipeline`, if it has one.
    fn values<'a>(&self, stats: &'a PipelineStats) -> Vec<(Option<Label<'a>>, Value)> {
        let stages = (stats.stages.iter()).map(|stage| (Some(("stage", &*stage.name)), stage));
        match self {
            Self::Pipeline(value) => vec![(None, value(stats))],
            Self::Refusals => (stats.refusals.iter())
                .map(|&(reason, count)| (Some(("reason", reason.as_str())), Value::Counter(count)))
                .collect(),
            Self::Stage(value) => stages.map(|(label, stage)| (label, value(stage))).collect(),
            // A stage that records has its buckets from the start, so it differs from the default.
            Self::StageTimes(times) => stages
                .filter(|(_, stage)| stage.latency != Latency::default())
                .map(|(label, stage)| (label, Value::histogram(times(&stage.latency))))
                .collect(),
        }
    }
}

/// Like [`read`](super::read), for pipelines. Their series have a `pipeline` label in place of
/// `pool`, and share no name with a pool's.
pub fn read_pipelines(pipelines: &[PipelineRemote]) -> Vec<Series> {
    let readings: Vec<_> = pipelines.iter().map(|it| (it.name(), it.stats())).collect();
    let mut all = Vec::new();
    for (name, help, source) in DEFINITIONS {
        for (pipeline, stats) in &readings {
            all.extend(source.values(stats).into_iter().map(|(label, value)| {
                Series::new(name, help, ("pipeline", pipeline), label, value)
            }));
        }
    }
    all
}
