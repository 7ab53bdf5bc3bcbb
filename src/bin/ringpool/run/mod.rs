//! One run: a list of arrivals through a real pool, in virtual time.

mod simulation;
mod timeline;
mod times;

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringpool::{
    Stats,
    config::{Capacity, Config, PolicyConfig},
};

use crate::{
    failure::Failure,
    goals::{Goals, Verdict},
    pools,
    trace::{self, Arrival},
    units,
};
use simulation::Simulation;
pub(crate) use timeline::Point;
use timeline::Timeline;
pub(crate) use times::Times;

/// The longest run, in the trace's time.
const MAX_LENGTH: Duration = trace::MAX_SPAN.saturating_mul(10);
/// The intervals of a log.
const LOG_INTERVALS: u32 = 100;
/// The arrivals between two looks at a run's progress.
const STRIDE: usize = 1024;

pub(crate) struct Run<'a> {
    name: String,
    config: Config,
    arrivals: &'a [Arrival],
    /// An estimate.
    length: Duration,
}

impl<'a> Run<'a> {
    /// Refuses a run that is past the limits.
    pub(crate) fn new(
        name: String,
        config: Config,
        arrivals: &'a [Arrival],
    ) -> Result<Self, Failure> {
        let length = estimate_length(&config, pools::most_workers(&config)?, arrivals);
        if length > MAX_LENGTH {
            return Err(too_long(&name));
        }
        Ok(Self {
            name,
            config,
            arrivals,
            length,
        })
    }

    pub(crate) fn execute(self, keep_logs: bool) -> Result<Outcome, Failure> {
        let mut simulation =
            Simulation::new(&self, keep_logs.then_some(self.length / LOG_INTERVALS))?;
        for arrivals in self.strides() {
            simulation.submit(arrivals)?;
        }
        simulation.finish(self)
    }

    /// Ends as soon as a goal is out of reach. A pool that misses both gets either verdict.
    pub(crate) fn judge(self, goals: &Goals) -> Result<Verdict, Failure> {
        let mut simulation = Simulation::new(&self, None)?.without_depth();
        for arrivals in self.strides() {
            simulation.submit(arrivals)?;
            let lost = simulation.lost();
            let waited_over = |limit| simulation.waited_over(limit);
            if let Some(verdict) = goals.out_of_reach(self.arrivals.len(), lost, waited_over) {
                return Ok(verdict);
            }
        }
        Ok(goals.verdict(&simulation.finish(self)?))
    }

    /// Shows progress, if the standard error is a terminal.
    fn strides(&self) -> impl Iterator<Item = &'a [Arrival]> + use<'a> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}");
        let progress = ProgressBar::new(self.arrivals.len() as u64)
            .with_style(style.expect("the template is valid"))
            .with_message(self.name.clone())
            .with_finish(ProgressFinish::AndClear);
        let strides = self.arrivals.chunks(STRIDE);
        strides.inspect(move |arrivals| progress.inc(arrivals.len() as u64))
    }
}

fn too_long(name: &str) -> Failure {
    Failure::Input(format!(
        "{name}: the arrivals and their service last over the limit of ten years: check the units"
    ))
}

/// The longer of the arrivals and the work that the pool cannot refuse, and then a retry.
fn estimate_length(config: &Config, workers: usize, arrivals: &[Arrival]) -> Duration {
    let (mut end, mut work) = (Duration::ZERO, Duration::ZERO);
    for arrival in arrivals {
        end = end.max(arrival.due.saturating_add(arrival.service));
        work = work.saturating_add(arrival.service);
    }
    let (mut keeps_all, mut longest_pause) = (false, Duration::ZERO);
    for policy in &config.policy {
        match *policy {
            PolicyConfig::CallerRuns | PolicyConfig::Block { .. } => keeps_all = true,
            PolicyConfig::Retry { pause, .. } | PolicyConfig::RetryLater { pause, .. } => {
                (keeps_all, longest_pause) = (true, longest_pause.max(pause));
            }
            _ => {}
        }
    }
    let kept = match config.capacity {
        Capacity::Bounded(n) if !keeps_all => (n as f64 / arrivals.len() as f64).min(1.0),
        _ => 1.0,
    };
    let paced = units::divide(
        Duration::from_secs(arrivals.len() as u64),
        pools::most_rate(config) / kept,
    );
    end.max(units::divide(work, workers as f64 / kept))
        .max(paced)
        .saturating_add(longest_pause)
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
}

impl Outcome {
    pub(crate) fn lost(&self) -> u64 {
        lost(&self.stats)
    }

    /// The share of the arrivals that were lost.
    pub(crate) fn loss(&self) -> f64 {
        self.lost() as f64 / self.stats.submitted as f64
    }

    pub(crate) fn p99_wait(&self) -> Duration {
        self.wait.quantile(0.99)
    }
}

/// The tasks that will never run, rejected ones included.
fn lost(stats: &Stats) -> u64 {
    let refused = stats.rejected + stats.discarded + stats.deferred_lost;
    refused + stats.evicted + stats.expired + stats.shed + stats.abandoned
}
