//! The pool's own timers. They follow the wall clock, so a run must keep close to it.

use std::time::Duration;

use ringpool::{
    Stats, Wait,
    config::{Config, PolicyConfig},
};

use super::Run;
use crate::{failure::Failure, units};

/// A step is late when it lags by more than this part of a timer.
const TOLERANCE: u32 = 10;
/// A run fails when more than one step in this many is late, which could move a p99.
const LATE_STEPS: usize = 100;

/// Whether a policy keeps its caller waiting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Waiting {
    Never,
    /// It returns as soon as there is room.
    ForRoom,
    /// It may sleep on while there is room.
    OnTimer,
}

pub(super) fn waiting(config: &Config) -> Waiting {
    let mut waiting = Waiting::Never;
    for policy in &config.policy {
        match policy {
            PolicyConfig::Block { .. } => waiting = waiting.max(Waiting::ForRoom),
            PolicyConfig::Retry { .. } => waiting = Waiting::OnTimer,
            PolicyConfig::Abort
            | PolicyConfig::Breaker { .. }
            | PolicyConfig::RetryLater { .. } => {}
            // The others hand nothing on.
            _ => break,
        }
    }
    waiting
}

/// `config` for a run at `speed`. How and where workers idle changes no figure, and spinning
/// ones would starve the run. The conductor keeps the keep-alive.
pub(super) fn compress(config: &Config, speed: f64) -> Config {
    let mut config = config.clone();
    (config.wait, config.pin, config.tick_every) = (Wait::Park, None, None);
    config.keep_alive = Duration::MAX;
    for timer in timers(&mut config) {
        *timer.length = units::divide(*timer.length, speed);
    }
    config
}

struct Timer<'a> {
    key: &'static str,
    length: &'a mut Duration,
    /// Whether it can have fired yet.
    is_running: fn(&Stats) -> bool,
}

fn timers(config: &mut Config) -> Vec<Timer<'_>> {
    let mut timers = Vec::new();
    let mut add = |key, length, is_running: fn(&Stats) -> bool| {
        timers.push(Timer {
            key,
            length,
            is_running,
        })
    };
    if let Some(max_wait) = &mut config.max_wait {
        add("max_wait", max_wait, |_| true);
    }
    if let Some(shed) = &mut config.shed {
        add("shed", &mut shed.target, |_| true);
        add("shed", &mut shed.interval, |_| true);
    }
    let was_full = |stats: &Stats| stats.saturated > 0;
    for policy in &mut config.policy {
        let key = policy.name();
        let lengths = match policy {
            PolicyConfig::Block { timeout, .. } => [Some(timeout), None],
            PolicyConfig::Retry {
                pause, max_pause, ..
            }
            | PolicyConfig::RetryLater {
                pause, max_pause, ..
            } => [Some(pause), max_pause.as_mut()],
            PolicyConfig::Breaker {
                window, cool_down, ..
            } => [Some(window), Some(cool_down)],
            _ => [None, None],
        };
        for length in lengths.into_iter().flatten() {
            add(key, length, was_full);
        }
    }
    timers
}

/// The key of a timer that has no length. No run is punctual enough for one.
pub(super) fn zero_timer(config: &Config) -> Option<&'static str> {
    let mut config = config.clone();
    let zero = timers(&mut config).into_iter().find(|t| t.length.is_zero());
    zero.map(|timer| timer.key)
}

/// How long the first pause of a retry can prolong a run.
pub(super) fn first_pause(config: &Config) -> Duration {
    let pauses = config.policy.iter().filter_map(|policy| match *policy {
        PolicyConfig::Retry { pause, .. } | PolicyConfig::RetryLater { pause, .. } => Some(pause),
        _ => None,
    });
    pauses.max().unwrap_or_default()
}

/// A speed for arrivals at `rate` that an ordinary machine keeps up with.
pub(crate) fn easy_speed(config: &Config, rate: f64) -> f64 {
    const ARRIVALS_A_SECOND: f64 = 20_000.0;
    const SHORTEST_TIMER: Duration = Duration::from_millis(500);
    let mut config = config.clone();
    let speeds = timers(&mut config)
        .into_iter()
        .map(|timer| timer.length.div_duration_f64(SHORTEST_TIMER).max(1.0));
    speeds.fold(ARRIVALS_A_SECOND / rate, f64::min)
}

struct Watch {
    key: &'static str,
    /// By the wall clock.
    length: Duration,
    is_running: fn(&Stats) -> bool,
}

/// Judges whether a run's lag has bent the pool's timers.
pub(super) struct Timers {
    /// Shortest first.
    watches: Vec<Watch>,
    late_steps_left: usize,
    speed: f64,
    name: String,
}

impl Timers {
    pub(super) fn new(run: &Run<'_>) -> Self {
        let mut config = compress(&run.config, run.speed);
        let watch = |Timer {
                         key,
                         length,
                         is_running,
                     }: Timer<'_>| Watch {
            key,
            length: *length,
            is_running,
        };
        let mut watches: Vec<_> = timers(&mut config).into_iter().map(watch).collect();
        watches.sort_by_key(|watch| watch.length);
        Self {
            watches,
            late_steps_left: 2 * run.arrivals.len() / LATE_STEPS,
            speed: run.speed,
            name: run.name.clone(),
        }
    }

    pub(super) fn judge(&mut self, lag: Duration, stats: &Stats) -> Result<(), Failure> {
        let shortest = self.watches.iter().find(|watch| (watch.is_running)(stats));
        let Some(watch) = shortest.filter(|watch| lag > watch.length / TOLERANCE) else {
            return Ok(());
        };
        self.late_steps_left = self.late_steps_left.checked_sub(1).ok_or_else(|| {
            Failure::Behind(format!(
                "{}: this machine cannot keep up with the schedule at {}× speed. The run fell {} \
                 behind, and `{}` lasts {} at that speed, so the figures would be wrong. Lower \
                 --speed, or use a quieter machine",
                self.name,
                units::figure(self.speed),
                units::time(lag),
                watch.key,
                units::time(watch.length)
            ))
        })?;
        Ok(())
    }
}
