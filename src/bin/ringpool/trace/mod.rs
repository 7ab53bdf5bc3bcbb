//! Arrivals, and reading them from a file.
//!
//! [`source`] loads the text, and the reader of its format turns it into rows of named fields.
//! A [`Table`] filters them and keeps the wanted columns. [`time`] and [`number`] give the cells a
//! meaning, [`doubt`] refuses what may mean something else, and [`schedule`] makes the arrivals.

mod access_log;
mod column;
mod csv;
mod doubt;
mod json;
mod number;
mod options;
mod schedule;
mod source;
mod table;
mod time;

use std::time::Duration;

use crate::{failure::Failure, units};
use column::Column;
pub(crate) use options::Options;
use options::{Format, StampedAt};
use table::{Row, Table};

/// An error is a message for the user, which names the cause and the cure.
type Result<T = (), E = String> = std::result::Result<T, E>;

/// The most lines or rows in a file, and the most arrivals made from samples.
pub(crate) const MAX_LINES: usize = 2_500_000;
/// The longest trace, and the longest service time.
pub(crate) const MAX_SPAN: Duration = Duration::from_secs(366 * 24 * 3600);

/// One task of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arrival {
    /// When it is due, from the first arrival.
    pub(crate) due: Duration,
    /// How long it holds a worker.
    pub(crate) service: Duration,
}

#[derive(Debug)]
pub(crate) struct Trace {
    /// At least one, in order.
    pub(crate) arrivals: Vec<Arrival>,
    pub(crate) left_out: usize,
    /// What the figures rest on that the file does not hold.
    pub(crate) warnings: Vec<String>,
    /// Where the times came from, and how they were read.
    reading: String,
}

impl Trace {
    pub(crate) fn read(options: &Options) -> Result<Self, Failure> {
        let failure = |problem| Failure::Input(format!("{}: {problem}", options.source()));
        let text = source::load(&options.trace).map_err(|error| failure(error.to_string()))?;
        Self::parse(&String::from_utf8_lossy(&text), options).map_err(failure)
    }

    fn parse(text: &str, options: &Options) -> Result<Self> {
        let table = &Table::read(text, options)?;
        doubt::several_metrics(table)?;
        doubt::stamped_at_the_end(options)?;
        let (times, form, tick) = time::read(table)?;
        let mut reading = format!("column {}, read as {form}", table.time.name);
        let mut slots = schedule::slots(table, &times)?;
        if let Some(column) = table.column(options.samples_column()) {
            reading += &format!("; drawn from the samples in {}", column.name);
            schedule::from_samples(&mut slots, table, column)?;
        } else {
            doubt::samples(table, &slots, tick)?;
            if let Some(tick) = doubt::rounded(options, &slots, tick)? {
                reading += &format!(" and spread over {}", units::time(tick));
                slots.iter_mut().for_each(|slot| slot.length = tick);
            }
        }
        let warning = schedule::fill(&mut slots, options.missing_service);
        Ok(Self {
            arrivals: schedule::arrivals(&slots, options.stamped_at)?,
            left_out: table.left_out + times.len() - slots.len(),
            warnings: Vec::from_iter(warning),
            reading,
        })
    }

    /// One line that lets a user see that the file was understood.
    pub(crate) fn summary(&self) -> String {
        let (count, reading, left_out) = (self.arrivals.len(), &self.reading, self.left_out);
        let [span, mean] = [span(&self.arrivals), mean_service(&self.arrivals)].map(units::time);
        let rows = if left_out == 1 { "row" } else { "rows" };
        let rest = (left_out > 0).then(|| format!("; {left_out} {rows} left out"));
        let rest = rest.unwrap_or_default();
        format!("{count} arrivals over {span} ({reading}), mean service {mean}{rest}")
    }
}

/// When the last of `arrivals` is due.
pub(crate) fn span(arrivals: &[Arrival]) -> Duration {
    arrivals.last().map_or(Duration::ZERO, |last| last.due)
}

pub(crate) fn mean_service(arrivals: &[Arrival]) -> Duration {
    let work: u128 = arrivals.iter().map(|task| task.service.as_nanos()).sum();
    let mean = work / arrivals.len().max(1) as u128;
    Duration::from_nanos(mean.try_into().unwrap_or(u64::MAX))
}
