//! Arrivals, and reading them from a file.
//!
//! [`source`] loads the text. One reader for each format cuts the wanted [`Column`]s out of it,
//! [`time`] and [`number`] give their cells a meaning, and [`schedule`] turns rows into arrivals.

mod access_log;
mod column;
mod csv;
mod date;
mod jsonl;
mod number;
mod options;
mod schedule;
mod source;
mod time;

use std::time::Duration;

use crate::{failure::Failure, units};
use column::Column;
use number::Number;
use options::Format;
pub(crate) use options::Options;
use schedule::Row;

/// The most lines in a file, and the most arrivals made from rates.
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
    /// What was assumed, each with the option that settles it.
    pub(crate) warnings: Vec<String>,
    /// Where the times came from, and how they were read.
    reading: String,
}

impl Trace {
    pub(crate) fn read(options: &Options) -> Result<Self, Failure> {
        let failure = |problem| Failure::Input(format!("{}: {problem}", options.source()));
        let text = source::load(&options.trace).map_err(|error| failure(error.to_string()))?;
        Self::parse(text, options).map_err(failure)
    }

    fn parse(text: Vec<u8>, options: &Options) -> Result<Self, String> {
        let mut warnings = Vec::new();
        let table = match options.format() {
            _ if text.trim_ascii().is_empty() => Err("the file is empty".to_owned()),
            Format::Csv => csv::read(&text, options, &mut warnings),
            Format::Jsonl => jsonl::read(&text, options),
            Format::AccessLog => access_log::read(&text, options),
        };
        let table = table.map_err(|problem| source::why_not_text(&text).unwrap_or(problem))?;
        drop(text);

        let numbers = |column| number::read(column, options.decimal, table.semicolons);
        let (times, form) = time::read(&table, options, &mut warnings)?;
        let scale = options.service.or(options.service_scale);
        let scale = scale.unwrap_or_default();
        let services = match table.service() {
            Some(column) => column.convert(numbers(column)?, |amount| service(amount, scale))?,
            None => vec![scale; times.len()],
        };
        let rates = match table.rate() {
            Some(column) => column.convert(numbers(column)?, rate)?,
            None => vec![0.0; times.len()],
        };
        let rows = rows(table.time(), &times, &services, &rates)?;

        let mut reading = format!("column {}, read as {form}", table.time().name);
        let tick = schedule::tick(&times);
        let arrivals = if let Some(column) = table.rate() {
            reading += &format!("; drawn from the rates in {}", column.name);
            schedule::from_rates(&rows)?
        } else if let Some(over) = options.spread {
            let over = over.unwrap_or(tick);
            reading += &format!(" and spread over {}", units::time(over));
            schedule::spread(&rows, over)
        } else {
            let arrivals: Vec<_> = rows.iter().map(|row| row.arrival).collect();
            warnings.extend(schedule::bursts_warning(&arrivals, tick));
            warnings.extend(schedule::samples_warning(&arrivals).filter(|_| table.has_more));
            arrivals
        };
        Ok(Self {
            arrivals,
            warnings,
            reading,
        })
    }

    /// One line that lets a user see that the file was understood.
    pub(crate) fn summary(&self) -> String {
        format!(
            "{} arrivals over {} ({}), mean service {}",
            self.arrivals.len(),
            units::time(span(&self.arrivals)),
            self.reading,
            units::time(mean_service(&self.arrivals)),
        )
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

/// The rows in order of time, counted from the earliest.
fn rows(
    column: &Column,
    times: &[i128],
    services: &[Duration],
    rates: &[f64],
) -> Result<Vec<Row>, String> {
    let lines = || times.iter().copied().zip(column.lines());
    let ((first, from), (last, to)) = lines().min().zip(lines().max()).unwrap_or_default();
    if last.saturating_sub(first) > MAX_SPAN.as_nanos() as i128 {
        return Err(format!(
            "the times on line {from} and line {to} are more than the limit of 366 days apart: \
             correct the stray one, or check --time-unit"
        ));
    }
    let row = |(((time, line), &service), &rate)| Row {
        arrival: Arrival {
            due: Duration::from_nanos((time - first) as u64),
            service,
        },
        rate,
        line,
    };
    let mut rows: Vec<_> = lines().zip(services).zip(rates).map(row).collect();
    // Ties are ordered by service time, so that the order of the rows never matters.
    rows.sort_unstable_by_key(|row| (row.arrival, row.line));
    Ok(rows)
}

fn service(amount: Number, scale: Duration) -> Result<Duration, &'static str> {
    let nanos = amount.times(units::nanos(scale));
    let nanos = nanos.and_then(|nanos| u64::try_from(nanos).ok());
    let service = nanos.map(Duration::from_nanos).filter(|&s| s <= MAX_SPAN);
    service.ok_or("is out of range: a service time is from 0 to 366 days")
}

fn rate(amount: Number) -> Result<f64, &'static str> {
    let rate = Some(amount.to_f64()).filter(|&rate| rate >= 0.0);
    rate.ok_or("is out of range: a rate is 0 or more")
}
