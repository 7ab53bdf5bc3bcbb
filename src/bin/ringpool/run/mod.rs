//! One run: a list of arrivals through one real pool.

mod clock;
mod conductor;
mod idlers;
mod producer;
mod timeline;
mod timers;
mod times;

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringpool::{
    Stats,
    config::{Capacity, Config, PolicyConfig},
};

use crate::{
    failure::Failure,
    pools,
    trace::{self, Arrival},
    units,
};
use conductor::Conductor;
pub(crate) use timeline::Point;
use timeline::Timeline;
pub(crate) use timers::easy_speed;
pub(crate) use times::Times;

/// The longest run, by the wall clock.
const MAX_LENGTH: Duration = Duration::from_secs(2 * 3600);
/// The most arrivals a second, on average and by the wall clock.
const MAX_RATE: f64 = 1e6;
/// A lag that is worth a note.
const NOTABLE_LAG: Duration = Duration::from_millis(50);

pub(crate) struct Run<'a> {
    name: String,
    config: Config,
    arrivals: &'a [Arrival],
    speed: f64,
    /// An estimate, in the trace's time.
    length: Duration,
}

impl<'a> Run<'a> {
    /// Refuses a run that is past the limits.
    pub(crate) fn new(
        name: String,
        config: Config,
        arrivals: &'a [Arrival],
        speed: f64,
    ) -> Result<Self, Failure> {
        if let Some(key) = timers::zero_timer(&config) {
            return Err(Failure::Input(format!(
                "{name}: `{key}` has a time of 0s, which no run can keep: lengthen or remove it"
            )));
        }
        let length = estimate_length(&config, pools::most_workers(&config)?, arrivals);
        if length > trace::MAX_SPAN * 10 {
            return Err(Failure::Input(format!(
                "{name}: the arrivals and their service last over the limit of ten years: check the units"
            )));
        }
        if units::divide(length, speed) > MAX_LENGTH {
            return Err(Failure::Input(format!(
                "{name}: the run would take about {}, and the limit is 2 hours: pass --speed {} or more",
                units::time(units::divide(length, speed)),
                length.div_duration_f64(MAX_LENGTH).ceil()
            )));
        }
        // A few arrivals, or a lone burst that no speed would spread out, have no rate to speak of.
        let span = trace::span(arrivals).as_secs_f64();
        let fastest = MAX_RATE * span / arrivals.len() as f64;
        if arrivals.len() > 1000 && span > 0.0 && speed > fastest {
            return Err(Failure::Behind(format!(
                "{name}: this machine cannot keep up with {} arrivals a second, and the limit is \
                 {MAX_RATE}: pass a --speed below {}",
                units::figure(MAX_RATE * speed / fastest),
                units::figure(fastest)
            )));
        }
        Ok(Self {
            name,
            config,
            arrivals,
            speed,
            length,
        })
    }

    /// Shows progress, if the standard error is a terminal.
    pub(crate) fn execute(self, keep_logs: bool) -> Result<Outcome, Failure> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {elapsed}");
        let progress = ProgressBar::new(self.arrivals.len() as u64)
            .with_style(style.expect("the template is valid"))
            .with_message(self.name.clone())
            .with_finish(ProgressFinish::AndClear);
        Conductor::new(self, keep_logs)?.conduct(&progress)
    }
}

/// The longer of the arrivals and the work that the pool cannot refuse, and then a retry.
fn estimate_length(config: &Config, workers: usize, arrivals: &[Arrival]) -> Duration {
    let ends = arrivals
        .iter()
        .map(|arrival| arrival.due.saturating_add(arrival.service));
    let work = arrivals.iter().fold(Duration::ZERO, |sum, arrival| {
        sum.saturating_add(arrival.service)
    });
    let keeps_all = config.policy.contains(&PolicyConfig::CallerRuns)
        || timers::waiting(config) != timers::Waiting::Never;
    let kept = match config.capacity {
        Capacity::Bounded(n) if !keeps_all => (n as f64 / arrivals.len() as f64).min(1.0),
        _ => 1.0,
    };
    ends.max()
        .unwrap_or_default()
        .max(units::divide(work, workers as f64 / kept))
        .saturating_add(timers::first_pause(config))
}

pub(crate) struct Outcome {
    pub(crate) name: String,
    pub(crate) config: Config,
    pub(crate) stats: Stats,
    /// From when each task that ran was due, until it started.
    pub(crate) wait: Times,
    /// Likewise, until it ended.
    pub(crate) latency: Times,
    pub(crate) timeline: Timeline,
    /// The furthest that a step fell behind the wall clock.
    pub(crate) max_lag: Duration,
}

impl Outcome {
    pub(crate) fn lost(&self) -> u64 {
        lost(&self.stats)
    }

    /// The share of the arrivals that were lost.
    pub(crate) fn loss(&self) -> f64 {
        self.lost() as f64 / self.stats.submitted as f64
    }

    pub(crate) fn kept_schedule(&self) -> bool {
        self.max_lag < NOTABLE_LAG
    }
}

/// The tasks that will never run, rejected ones included.
fn lost(stats: &Stats) -> u64 {
    let refused = stats.rejected + stats.discarded + stats.deferred_lost;
    refused + stats.evicted + stats.expired + stats.shed + stats.abandoned
}

pub(crate) fn lag_note(runs: &[Outcome]) -> Option<String> {
    let lag = runs
        .iter()
        .filter(|run| !run.kept_schedule())
        .map(|run| run.max_lag)
        .max()?;
    Some(format!(
        "note: this machine did not keep up with the schedule, and ran up to {} behind. The \
         figures hold, since the steps kept their order and are timed by the trace.",
        units::time(lag)
    ))
}
