//! The options that say where a trace is, and how to read it.

use std::{path::PathBuf, time::Duration};

use super::{MAX_SPAN, number::Decimal, source, time::TimeUnit};
use crate::units;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Csv,
    Jsonl,
    AccessLog,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Trace")]
#[command(group = clap::ArgGroup::new("service_time").required(true))]
pub(crate) struct Options {
    /// A file with one arrival to a row, which may end in .gz; or - for the standard input
    pub(crate) trace: PathBuf,
    /// The kind of file [default: jsonl for .jsonl, .ndjson and .json, else csv]
    #[arg(long, value_name = "FORMAT")]
    format: Option<Format>,
    /// The CSV file has no header: name its columns by position, from 1
    #[arg(long)]
    pub(super) no_header: bool,
    /// The character between the cells of a CSV file [default: a comma, semicolon, tab or bar]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub(super) delimiter: Option<u8>,
    /// The column of arrival times, in any letter case [default: timestamp, or 1 with --no-header]
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,
    /// The column of dates, if the times have none
    #[arg(long, value_name = "NAME", conflicts_with = "time_unit")]
    date_column: Option<String>,
    /// The unit of numeric times [default: an epoch time's own, else seconds]
    #[arg(long, value_name = "UNIT")]
    pub(super) time_unit: Option<TimeUnit>,
    /// A strptime format for other times, such as "%d/%m/%Y %H:%M:%S%.f"
    #[arg(long, value_name = "FORMAT", conflicts_with = "time_unit")]
    time_format: Option<String>,
    /// The times are rounded: place each arrival at random within its tick [default: as the
    /// times show]
    #[arg(long, value_name = "TICK", require_equals = true, value_parser = tick)]
    pub(super) spread: Option<Option<Duration>>,
    /// A column of arrivals a second. Each row's rate holds until the next row
    #[arg(long, value_name = "NAME")]
    rate_column: Option<String>,
    /// One service time for every row
    #[arg(long, value_name = "TIME", value_parser = units::duration, group = "service_time")]
    pub(super) service: Option<Duration>,
    /// The column of service times, or of a quantity that they are in proportion to. In an access
    /// log, `last` is the last field
    #[arg(long, value_name = "NAME")]
    #[arg(group = "service_time", requires = "service_scale")]
    service_column: Option<String>,
    /// The service time that a 1 in that column stands for, such as 1ms
    #[arg(long, value_name = "TIME", value_parser = units::duration, conflicts_with = "service")]
    pub(super) service_scale: Option<Duration>,
    /// The mark before a fraction; the other one separates thousands [default: as the column shows]
    #[arg(long, value_name = "MARK")]
    pub(super) decimal: Option<Decimal>,
}

impl Options {
    /// The trace's name in a message.
    pub(super) fn source(&self) -> String {
        if source::is_stdin(&self.trace) {
            "the standard input".to_owned()
        } else {
            self.trace.display().to_string()
        }
    }

    /// Its name without the directories, for a page that may be passed on.
    pub(crate) fn title(&self) -> String {
        match self.trace.file_name() {
            Some(name) if !source::is_stdin(&self.trace) => name.display().to_string(),
            _ => self.source(),
        }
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

    pub(super) fn time_format(&self) -> Option<&str> {
        let logged = self.format() == Format::AccessLog && self.time_column.is_none();
        let default = logged.then_some(super::access_log::TIME_FORMAT);
        self.time_format.as_deref().or(default)
    }

    /// The columns of times, dates, service times and rates.
    pub(super) fn columns(&self) -> [Option<&str>; 4] {
        [
            Some(self.time_column()),
            self.date_column.as_deref(),
            self.service_column.as_deref(),
            self.rate_column.as_deref(),
        ]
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
