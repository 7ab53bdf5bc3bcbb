//! Times as exports write them. An error is the end of a sentence about the cell.

use jiff::{
    Timestamp,
    civil::DateTime,
    fmt::{strtime, temporal::Pieces},
    tz::Offset,
};

use super::{
    date::Dates,
    number::{self, Number, Numbers},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum TimeUnit {
    Ns,
    Us,
    Ms,
    S,
    Days,
}

impl TimeUnit {
    /// The unit in which `number` is an epoch time after 1973, or else seconds.
    fn of(number: Number) -> Self {
        match number.whole().checked_ilog10() {
            Some(17..) => Self::Ns,
            Some(14..) => Self::Us,
            Some(11..) => Self::Ms,
            _ => Self::S,
        }
    }

    fn nanos(self) -> u64 {
        match self {
            Self::Ns => 1,
            Self::Us => 1_000,
            Self::Ms => 1_000_000,
            Self::S => 1_000_000_000,
            Self::Days => 86_400_000_000_000,
        }
    }
}

/// The ways to write a time. They have different origins, so a column keeps to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Number(TimeUnit),
    Local,
    Absolute,
    Spreadsheet,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Number(TimeUnit::Ns) => "nanoseconds",
            Self::Number(TimeUnit::Us) => "microseconds",
            Self::Number(TimeUnit::Ms) => "milliseconds",
            Self::Number(TimeUnit::S) => "seconds",
            Self::Number(TimeUnit::Days) => "days",
            Self::Local => "times without an offset",
            Self::Absolute => "times with an offset",
            Self::Spreadsheet => "a spreadsheet's dates and times",
        }
    }
}

/// Reads one column of times, as nanoseconds from an origin of the column's own.
pub(super) struct Times<'a> {
    unit: Option<TimeUnit>,
    format: Option<&'a str>,
    numbers: Numbers,
    dates: Dates,
    kind: Option<Kind>,
}

impl<'a> Times<'a> {
    pub(super) fn new(unit: Option<TimeUnit>, format: Option<&'a str>, numbers: Numbers) -> Self {
        Self {
            unit,
            format,
            numbers,
            dates: Dates::default(),
            kind: None,
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        self.kind.map_or("", Kind::name)
    }

    pub(super) fn parse(&mut self, cell: &str, row: usize) -> Result<i128, String> {
        let (kind, nanos) = match self.format {
            Some(format) => formatted(cell, format)
                .map_err(|error| format!("does not fit --time-format: {error}"))?,
            None if number::is_numeric(cell) => self.number(cell, row)?,
            None => iso(cell).map_or_else(|| self.date(cell, row), Ok)?,
        };
        match self.kind.replace(kind) {
            Some(above) if above != kind => Err(format!(
                "reads as {}, and the rows above as {}: write them all one way",
                kind.name(),
                above.name()
            )),
            _ => Ok(nanos),
        }
    }

    /// After the last cell: a row that is still ambiguous, and a sentence about it.
    pub(super) fn doubt(&self) -> Option<(usize, String)> {
        self.numbers.doubt().or_else(|| self.dates.doubt())
    }

    /// After the last cell: what a result of [`Self::parse`] turned out to be.
    pub(super) fn correct(&self, nanos: i128) -> i128 {
        self.dates.correct(nanos)
    }

    fn date(&mut self, cell: &str, row: usize) -> Result<(Kind, i128), String> {
        let time = self.dates.parse(cell, row)?;
        let (_, nanos) =
            instant(time, None).map_err(|error| format!("is out of range: {error}"))?;
        Ok((Kind::Spreadsheet, nanos))
    }

    fn number(&mut self, cell: &str, row: usize) -> Result<(Kind, i128), String> {
        let number = self.numbers.parse(cell, row)?;
        let whole = number.whole();
        // A spreadsheet shows, and saves, an epoch time as 1.70016E+12.
        if whole >= 100_000_000 && cell.find('E').is_some_and(|digits| digits < 10) {
            return Err("has lost its last digits: export the column as a plain number".to_owned());
        }
        // The years 2000 to 2099, as a spreadsheet counts days.
        if self.unit.is_none() && self.kind.is_none() && (36_526..73_051).contains(&whole) {
            return Err(
                "may be seconds or a spreadsheet's date: pass --time-unit s or --time-unit days"
                    .to_owned(),
            );
        }
        let unit = self.unit.unwrap_or_else(|| TimeUnit::of(number));
        let nanos = number
            .times(unit.nanos())
            .ok_or("is too large for a time: check --time-unit")?;
        Ok((Kind::Number(unit), nanos))
    }
}

fn iso(cell: &str) -> Option<(Kind, i128)> {
    // Databases and Go put a space before the offset, or write "UTC" for it.
    let (cell, utc) = cell
        .strip_suffix(" UTC")
        .map_or((cell, None), |c| (c, Some(Offset::UTC)));
    let cell = cell.replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&cell).ok()?;
    instant(
        pieces.date().to_datetime(pieces.time()?),
        pieces.to_numeric_offset().or(utc),
    )
    .ok()
}

fn formatted(cell: &str, format: &str) -> Result<(Kind, i128), jiff::Error> {
    let parsed = strtime::parse(format, cell)?;
    // A format may give the time of day alone.
    let dated = parsed.day().is_some() || parsed.day_of_year().is_some();
    let date = if dated {
        parsed.to_date()?
    } else {
        Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH).date()
    };
    instant(date.to_datetime(parsed.to_time()?), parsed.offset())
}

fn instant(time: DateTime, offset: Option<Offset>) -> Result<(Kind, i128), jiff::Error> {
    let kind = if offset.is_some() {
        Kind::Absolute
    } else {
        Kind::Local
    };
    Ok((
        kind,
        offset
            .unwrap_or(Offset::UTC)
            .to_timestamp(time)?
            .as_nanosecond(),
    ))
}
