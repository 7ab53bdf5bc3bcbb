//! The options that say where a trace is, and how to read it.

use std::{path, time::Duration};

use super::{MAX_SPAN, number::Decimal, time::TimeUnit};
use crate::units;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Csv,
    #[value(alias = "json")]
    Jsonl,
    AccessLog,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum StampedAt {
    Start,
    End,
}

/// What to do about a row with no service time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Missing {
    Skip,
    Draw,
    Use(Duration),
}

#[derive(Clone, Debug)]
pub(super) struct Filter {
    pub(super) column: String,
    pub(super) value: String,
    pub(super) is_negated: bool,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Trace")]
#[command(group = clap::ArgGroup::new("service_time").required(true))]
#[command(group = clap::ArgGroup::new("scaled").multiple(true))]
pub(crate) struct Options {
    /// A file with one arrival to a row, which may end in .gz; or - for the standard input
    pub(crate) trace: path::PathBuf,
    /// The kind of file [default: jsonl for .jsonl, .ndjson and .json, else csv]
    #[arg(long, value_name = "FORMAT")]
    format: Option<Format>,
    /// The CSV file has no header: name its columns by position, from 1
    #[arg(long)]
    pub(super) no_header: bool,
    /// The CSV file has a header, though its names are numbers
    #[arg(long, conflicts_with = "no_header")]
    pub(super) header: bool,
    /// The character between the cells of a CSV file [default: a comma, semicolon, tab or bar]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub(super) delimiter: Option<u8>,
    /// Keep the rows with COLUMN=VALUE, or COLUMN!=VALUE. A final * is any text. May be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = filter)]
    pub(super) filters: Vec<Filter>,
    /// The column of times, in any letter case [default: timestamp, or 1 with --no-header]
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,
    /// The column of dates, if the times have none
    #[arg(long, value_name = "NAME", conflicts_with = "time_unit")]
    pub(super) date_column: Option<String>,
    /// The times have no date, and none is past midnight
    #[arg(long, conflicts_with = "date_column")]
    pub(super) one_day: bool,
    /// The unit of numeric times [default: an epoch time's own]
    #[arg(long, value_name = "UNIT")]
    pub(super) time_unit: Option<TimeUnit>,
    /// A strptime format for other times, such as "%d/%m/%Y %H:%M:%S%.f"
    #[arg(long, value_name = "FORMAT", conflicts_with = "time_unit")]
    pub(super) time_format: Option<String>,
    /// Whether a time is when its task arrived or when it ended [default: start]
    #[arg(long, value_name = "WHEN")]
    pub(super) stamped_at: Option<StampedAt>,
    /// With --stamped-at end, the time since the arrival, waits included [default: the service time]
    #[arg(long, value_name = "NAME", group = "scaled")]
    pub(super) elapsed_column: Option<String>,
    /// The times are rounded: place each arrival at random within its tick [default: as shown]
    #[arg(long, value_name = "TICK", require_equals = true, value_parser = tick)]
    pub(super) spread: Option<Option<Duration>>,
    /// The times are exact: rows that share one arrived together
    #[arg(long, conflicts_with = "spread")]
    pub(super) no_spread: bool,
    /// The rows are samples, with arrivals a second in this column. A rate holds until the next row
    #[arg(long, value_name = "NAME", group = "rows")]
    rate_column: Option<String>,
    /// The rows are samples, with a running total of arrivals in this column
    #[arg(long, value_name = "NAME", group = "rows")]
    pub(super) counter_column: Option<String>,
    /// Each row is one arrival, though the rows look like samples or metrics
    #[arg(long, group = "rows")]
    pub(super) one_per_row: bool,
    /// One service time for every row
    #[arg(long, value_name = "TIME", value_parser = units::duration, group = "service_time")]
    pub(super) service: Option<Duration>,
    /// The column of service times, without waits, or of a quantity that they are in proportion to
    #[arg(long, value_name = "NAME", groups = ["service_time", "scaled"])]
    pub(super) service_column: Option<String>,
    /// The time that a 1 stands for in a duration that has no unit, such as 1ms
    #[arg(long, value_name = "TIME", value_parser = units::duration, requires = "scaled")]
    pub(super) service_scale: Option<Duration>,
    /// For a row with no service time: skip it, draw one from the other rows, or use this time
    #[arg(long, value_name = "skip|draw|TIME", value_parser = missing, conflicts_with = "service")]
    pub(super) missing_service: Option<Missing>,
    /// The mark before a fraction; the other one separates thousands [default: as the column shows]
    #[arg(long, value_name = "MARK")]
    pub(super) decimal: Option<Decimal>,
}

impl Options {
    /// The trace's name in a message.
    pub(super) fn source(&self) -> String {
        match self.trace.to_string_lossy().as_ref() {
            "-" => "the standard input".to_owned(),
            path => path.to_owned(),
        }
    }

    /// Its name without the directories, for a page that may be passed on.
    pub(crate) fn title(&self) -> String {
        let source = self.source();
        source[source.rfind(path::is_separator).map_or(0, |at| at + 1)..].to_owned()
    }

    pub(super) fn format(&self) -> Format {
        let name = self.trace.to_string_lossy().to_lowercase();
        let by_name = match name.trim_end_matches(".gz").rsplit_once('.') {
            Some((_, "jsonl" | "ndjson" | "json")) => Format::Jsonl,
            _ => Format::Csv,
        };
        self.format.unwrap_or(by_name)
    }

    pub(super) fn time_column(&self) -> &str {
        let by_position = self.no_header && self.format() == Format::Csv;
        let default = if by_position { "1" } else { "timestamp" };
        self.time_column.as_deref().unwrap_or(default)
    }

    pub(super) fn samples_column(&self) -> Option<&String> {
        self.rate_column.as_ref().or(self.counter_column.as_ref())
    }

    /// The columns to keep, besides that of the times.
    pub(super) fn values(&self) -> impl Iterator<Item = &String> {
        let durations = self.service_column.iter().chain(&self.elapsed_column);
        durations.chain(self.samples_column())
    }

    /// Every column that an option names.
    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        let filtered = self.filters.iter().map(|filter| &filter.column);
        let named = filtered.chain(&self.date_column).chain(self.values());
        named.map(String::as_str).chain([self.time_column()])
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or \\t"),
    }
}

fn tick(text: &str) -> Result<Duration, String> {
    let tick = Some(units::duration(text)?).filter(|&tick| !tick.is_zero() && tick <= MAX_SPAN);
    tick.ok_or_else(|| "give 1ns to 366 days".to_owned())
}

fn missing(text: &str) -> Result<Missing, &'static str> {
    match (text, units::duration(text)) {
        ("skip", _) => Ok(Missing::Skip),
        ("draw", _) => Ok(Missing::Draw),
        (_, Ok(time)) if time <= MAX_SPAN => Ok(Missing::Use(time)),
        _ => Err("give skip, draw, or a time such as 20ms"),
    }
}

fn filter(text: &str) -> Result<Filter, &'static str> {
    let (column, value) = text.split_once('=').ok_or("give COLUMN=VALUE, or !=")?;
    Ok(Filter {
        column: column.trim_end_matches('!').trim().to_owned(),
        value: value.trim().to_owned(),
        is_negated: column.ends_with('!'),
    })
}
