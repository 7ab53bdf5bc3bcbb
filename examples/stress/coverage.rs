//! How much of the run each setting had, and how often the pools were used in each way.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::book::{Ending, Tally};

static COUNTS: [AtomicU64; Action::ALL.len()] = [const { AtomicU64::new(0) }; Action::ALL.len()];

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Mixed,
    Fed,
    FromVector,
    Pause,
    Drain,
    Flush,
    Resize,
    SetCapacity,
    CloseLevel,
    SetRateLimit,
    Periodic,
}

impl Action {
    const ALL: [(Self, &str); 11] = [
        (Self::Mixed, "tasks each submitted in a way of its own"),
        (Self::Fed, "tasks accepted by a feed"),
        (Self::FromVector, "tasks accepted by submit_from"),
        (Self::Pause, "pauses"),
        (Self::Drain, "drains"),
        (Self::Flush, "flushes"),
        (Self::Resize, "resizes"),
        (Self::SetCapacity, "changes of capacity"),
        (Self::CloseLevel, "levels closed and opened"),
        (Self::SetRateLimit, "changes of rate limit"),
        (Self::Periodic, "periodic tasks"),
    ];
}

/// One thread's actions. They join the totals when it is dropped, since a shared counter would
/// order the threads that are meant to race.
#[derive(Default)]
pub(crate) struct Actions([u64; Action::ALL.len()]);

impl Actions {
    pub(crate) fn count(&mut self, action: Action, times: usize) {
        self.0[action as usize] += times as u64;
    }
}

impl Drop for Actions {
    fn drop(&mut self) {
        for (total, own) in COUNTS.iter().zip(self.0) {
            total.fetch_add(own, Relaxed);
        }
    }
}

#[derive(Default)]
struct Row {
    lifetimes: u64,
    tally: Tally,
    time: Duration,
}

/// A lifetime counts in the row of each setting that it has.
#[derive(Default)]
pub(crate) struct Coverage(BTreeMap<String, Row>);

impl Coverage {
    pub(crate) fn add(&mut self, settings: Vec<String>, tally: Tally, time: Duration) {
        for setting in settings {
            let row = self.0.entry(setting).or_default();
            row.lifetimes += 1;
            row.tally += tally;
            row.time += time;
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "       tasks          ran lifetimes seconds with")?;
        for (setting, row) in &self.0 {
            let (tasks, ran) = (row.tally.tasks(), row.tally[Ending::Ran]);
            let (lifetimes, seconds) = (row.lifetimes, row.time.as_secs_f64());
            writeln!(
                f,
                "{tasks:>12} {ran:>12} {lifetimes:>9} {seconds:>7.1} {setting}"
            )?;
        }
        writeln!(f)?;
        for (action, name) in Action::ALL {
            writeln!(f, "{:>12} {name}", COUNTS[action as usize].load(Relaxed))?;
        }
        Ok(())
    }
}
