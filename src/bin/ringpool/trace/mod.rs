//! Arrivals, and reading them from a CSV file.

mod date;
mod number;
mod table;
mod time;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    time::Duration,
};

use encoding_rs_io::DecodeReaderBytes;

use crate::{failure::Failure, units};
use number::{Decimal, Number, Numbers};
use table::Table;
use time::{TimeUnit, Times};

pub(crate) const MAX_LINES: usize = 2_500_000;
const MAX_BYTES: u64 = 1 << 30;
/// The longest trace, and the longest service time.
pub(crate) const MAX_SPAN: Duration = Duration::from_secs(366 * 24 * 3600);

/// One task of a trace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    /// When it is due, from the first arrival.
    pub(crate) due: Duration,
    /// How long it holds a worker.
    pub(crate) service: Duration,
}

/// Where a trace keeps its times.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Trace")]
#[command(group = clap::ArgGroup::new("service_time").required(true))]
pub(crate) struct Layout {
    /// The column of arrival times, in any letter case: dates with times, or numbers
    #[arg(long, value_name = "NAME", default_value = "timestamp")]
    time_column: String,
    /// The unit of numeric times [default: an epoch time's own, else seconds]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// A strptime format for other times, such as "%d/%m/%Y %H:%M:%S%.f"
    #[arg(long, value_name = "FORMAT", conflicts_with = "time_unit")]
    time_format: Option<String>,
    /// One service time for every row
    #[arg(long, value_name = "TIME", value_parser = units::duration, group = "service_time")]
    service: Option<Duration>,
    /// The column of service times, or of a quantity that they are in proportion to
    #[arg(
        long,
        value_name = "NAME",
        group = "service_time",
        requires = "service_scale"
    )]
    service_column: Option<String>,
    /// The service time that a 1 in that column stands for, such as 1ms
    #[arg(long, value_name = "TIME", value_parser = units::duration, conflicts_with = "service")]
    service_scale: Option<Duration>,
    /// The mark before a fraction; the other one separates thousands [default: as the column shows]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

#[derive(Debug)]
pub(crate) struct Trace {
    /// At least one, in order.
    pub(crate) arrivals: Vec<Arrival>,
    /// The time column, as the file spells it.
    pub(crate) time_column: String,
    /// How its cells were read.
    pub(crate) time_kind: &'static str,
}

impl Trace {
    pub(crate) fn read(path: &Path, layout: &Layout) -> Result<Self, Failure> {
        let text = load(path).map_err(|error| Failure::in_file(path, error))?;
        Self::parse(text, layout).map_err(|problem| Failure::in_file(path, problem))
    }

    fn parse(text: Vec<u8>, layout: &Layout) -> Result<Self, String> {
        // Counting lines takes a moment, where parsing them would take seconds.
        if table::lines(&text) > MAX_LINES {
            return Err(format!(
                "longer than the limit of {MAX_LINES} lines: replay a part of it"
            ));
        }
        let mut table = Table::open(text, &layout.time_column)?;
        let time_column = table.column(&layout.time_column)?;
        let service_column = layout
            .service_column
            .as_ref()
            .map(|n| table.column(n))
            .transpose()?;
        let numbers = || Numbers::new(layout.decimal, table.delimiter == b';');
        let mut times = Times::new(layout.time_unit, layout.time_format.as_deref(), numbers());
        let mut amounts = numbers();
        let scale = layout.service.or(layout.service_scale).unwrap_or_default();

        let mut rows = Vec::new();
        while table.advance()? {
            let row = table.offset();
            let at = table.read(time_column, |cell| times.parse(cell, row))?;
            let service = match service_column {
                Some(column) => {
                    table.read(column, |cell| service(amounts.parse(cell, row)?, scale))?
                }
                None => scale,
            };
            rows.push((at, service, row));
        }
        if let Some((row, problem)) = times.doubt().or(amounts.doubt()) {
            return Err(format!("line {}: {problem}", table.line_at(row)));
        }
        for (at, ..) in &mut rows {
            *at = times.correct(*at);
        }
        // Ties are ordered by service time, so that the order of the rows never matters.
        rows.sort_unstable();
        let (Some(&(first, _, from)), Some(&(last, _, to))) = (rows.first(), rows.last()) else {
            return Err("there are no rows below the header".to_owned());
        };
        if last - first > MAX_SPAN.as_nanos() as i128 {
            return Err(format!(
                "the times on line {} and line {} are more than the limit of 366 days apart: \
                 correct the stray one, or check --time-unit",
                table.line_at(from),
                table.line_at(to)
            ));
        }
        let arrival = |(at, service, _)| Arrival {
            due: Duration::from_nanos((at - first) as u64),
            service,
        };
        Ok(Self {
            arrivals: rows.into_iter().map(arrival).collect(),
            time_column: table.name(time_column),
            time_kind: times.kind(),
        })
    }
}

/// When the last of `arrivals` is due.
pub(crate) fn span(arrivals: &[Arrival]) -> Duration {
    arrivals.last().map_or(Duration::ZERO, |last| last.due)
}

fn service(amount: Number, scale: Duration) -> Result<Duration, String> {
    match amount
        .times(units::nanos(scale))
        .and_then(|n| u64::try_from(n).ok())
    {
        Some(nanos) if nanos <= units::nanos(MAX_SPAN) => Ok(Duration::from_nanos(nanos)),
        _ => Err("is out of range: a service time is from 0 to 366 days".to_owned()),
    }
}

fn load(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other("larger than the limit of 1 GiB: replay a part of it");
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_BYTES {
        return Err(too_large());
    }
    let mut text = Vec::new();
    DecodeReaderBytes::new(file)
        .take(MAX_BYTES + 1)
        .read_to_end(&mut text)?;
    if text.len() as u64 > MAX_BYTES {
        Err(too_large())
    } else {
        Ok(text)
    }
}
