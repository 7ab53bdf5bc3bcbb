//! A column of times, as nanoseconds from an origin of the column's own.

use std::{cell::Cell, ops::Range};

use jiff::{
    civil::{Date, DateTime, Time},
    fmt::{
        strtime::{self, BrokenDownTime},
        temporal::Pieces,
    },
    tz::Offset,
};

use super::{
    Options,
    column::{Column, Table},
    date,
    number::{self, Number},
};

const SECOND: i128 = 1_000_000_000;
const HALF_A_DAY: i128 = 12 * 3600 * SECOND;
/// The years 1980 to 2099, in nanoseconds since the epoch.
const EPOCH_TIMES: Range<i128> = 315_532_800 * SECOND..4_102_444_800 * SECOND;
/// The years 2000 to 2099, as a spreadsheet counts days.
const SPREADSHEET_DAYS: Range<i128> = 36_526..73_051;

/// The times, and what they were read as.
type Reading = Result<(Vec<i128>, &'static str), String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum TimeUnit {
    Ns,
    Us,
    Ms,
    S,
    Days,
}

impl TimeUnit {
    fn nanos_and_name(self) -> (u64, &'static str) {
        match self {
            Self::Ns => (1, "nanoseconds"),
            Self::Us => (1_000, "microseconds"),
            Self::Ms => (1_000_000, "milliseconds"),
            Self::S => (1_000_000_000, "seconds"),
            Self::Days => (86_400_000_000_000, "days"),
        }
    }
}

pub(super) fn read(table: &Table, options: &Options, warnings: &mut Vec<String>) -> Reading {
    let times = table.time();
    match (options.time_format(), table.date()) {
        (None, None) if number::is_numeric(times.cell(0)) => {
            let numbers = number::read(times, options.decimal, table.semicolons)?;
            numeric(times, numbers, options.time_unit, warnings)
        }
        (None, None) => written(times),
        (None, Some(dates)) => written(&dates.join(times)),
        (Some(format), None) => formatted(times, format, warnings),
        (Some(format), Some(dates)) => {
            let both = dates.join(times);
            if strtime::parse(format, both.cell(0)).is_ok() {
                formatted(&both, format, warnings)
            } else {
                on_dates(dates, times, format)
            }
        }
    }
}

fn numeric(
    column: &Column,
    numbers: Vec<Number>,
    unit: Option<TimeUnit>,
    warnings: &mut Vec<String>,
) -> Reading {
    let unit = unit.map_or_else(|| default_unit(column, numbers[0], warnings), Ok)?;
    let (nanos, name) = unit.nanos_and_name();
    let times = column.convert(column.cells().zip(numbers), |(cell, number)| {
        // A spreadsheet shows, and saves, an epoch time as 1.70016E+12.
        if number.whole() >= 100_000_000 && cell.find('E').is_some_and(|digits| digits < 10) {
            return Err("has lost its last digits: export the column as a plain number");
        }
        let time = number.times(nanos);
        let time = time.ok_or("is too large for a time: check --time-unit")?;
        // A spreadsheet keeps milliseconds, which a fraction of a day only comes close to.
        let step = if unit == TimeUnit::Days { 1_000_000 } else { 1 };
        Ok(time.saturating_add(step / 2).div_euclid(step) * step)
    });
    Ok((times?, name))
}

/// The unit in which `first` is an epoch time, or else seconds.
fn default_unit(
    column: &Column,
    first: Number,
    warnings: &mut Vec<String>,
) -> Result<TimeUnit, String> {
    let is_epoch = |unit: &TimeUnit| {
        let time = first.times(unit.nanos_and_name().0);
        time.is_some_and(|time| EPOCH_TIMES.contains(&time))
    };
    let units = [TimeUnit::S, TimeUnit::Ms, TimeUnit::Us, TimeUnit::Ns];
    if let Some(unit) = units.into_iter().find(is_epoch) {
        return Ok(unit);
    }
    let problem = if SPREADSHEET_DAYS.contains(&first.whole()) {
        "may be seconds or a spreadsheet's date: pass --time-unit s or --time-unit days"
    } else if first.whole() * SECOND > EPOCH_TIMES.end {
        "is not an epoch time from 1980 to 2099: pass --time-unit, or describe a date with \
         --time-format, such as %Y%m%d%H%M%S"
    } else {
        let assumed = "the times have no unit, so seconds were assumed: pass --time-unit";
        warnings.push(assumed.to_owned());
        return Ok(TimeUnit::S);
    };
    Err(column.error(0, problem))
}

/// ISO 8601, or a spreadsheet's date with a time.
fn written(column: &Column) -> Reading {
    let unknown = format!(
        "is not a date with a time, or a number: delete the row if it is not an arrival, name a \
         column of dates with --date-column, or {}",
        date::REMEDY
    );
    let (local, absolute) = (Cell::new(false), Cell::new(false));
    let times = date::in_one_order(column, &unknown, |cell, order| {
        let (time, offset) =
            iso(cell).or_else(|| Some((date::date_and_time(cell, order)?, None)))?;
        offset.map_or(&local, |_| &absolute).set(true);
        Some(nanos(time, offset))
    })?;
    if local.get() && absolute.get() {
        let has_offset = |cell| iso(cell).is_some_and(|(_, offset)| offset.is_some());
        let first = has_offset(column.cell(0));
        let row = column.cells().position(|cell| has_offset(cell) != first);
        let problem = format!(
            "reads as {}, and the rows above as {}: write them all one way",
            form(!first),
            form(first)
        );
        return Err(column.error(row.unwrap_or(0), problem));
    }
    Ok((times, form(absolute.get())))
}

fn iso(cell: &str) -> Option<(DateTime, Option<Offset>)> {
    // Databases and Go put a space before the offset, or write "UTC" for it.
    let (cell, utc) = cell
        .strip_suffix(" UTC")
        .map_or((cell, None), |c| (c, Some(Offset::UTC)));
    let cell = cell.replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&cell).ok()?;
    let time = pieces.date().to_datetime(pieces.time()?);
    Some((time, pieces.to_numeric_offset().or(utc)))
}

fn formatted(column: &Column, format: &str, warnings: &mut Vec<String>) -> Reading {
    let (times, first) = parse_all(column, format)?;
    if has_date(&first) {
        let zoned = first.timestamp().is_some() || first.iana_time_zone().is_some();
        return Ok((times, form(zoned || first.offset().is_some())));
    }
    // A long step forward is only a quiet spell, unless the rows may be in reverse.
    let step = |row: usize| times[row] - times[row - 1];
    let steps = || 1..times.len();
    let jump = steps().find(|&row| step(row).abs() > HALF_A_DAY);
    if let Some(row) = jump.filter(|_| steps().any(|row| step(row) < 0)) {
        let problem = "is over 12 hours from the row above and has no date, so the trace may pass \
                       midnight: name the dates with --date-column, or sort the rows of one day";
        return Err(column.error(row, problem));
    }
    let assumed =
        "the times have no date, so one day was assumed: name any dates with --date-column";
    warnings.push(assumed.to_owned());
    Ok((times, "times of day"))
}

/// Times of day in `format`, each on the date beside it.
fn on_dates(dates: &Column, column: &Column, format: &str) -> Reading {
    let (times, first) = parse_all(column, format)?;
    if has_date(&first) {
        return Err(column.error(0, "has a date of its own: leave out --date-column"));
    }
    let unknown = format!("is not a date: {}, the date included", date::REMEDY);
    let days = date::in_one_order(dates, &unknown, |cell, order| {
        Some(nanos(date::date(cell, order)?.into(), None))
    })?;
    let times = days.into_iter().zip(times).map(|(day, time)| day + time);
    Ok((times.collect(), form(first.offset().is_some())))
}

/// Every cell's time, and the fields of the first.
fn parse_all(column: &Column, format: &str) -> Result<(Vec<i128>, BrokenDownTime), String> {
    let misfit = |error| format!("does not fit --time-format {format:?}: {error}");
    let parse = |cell| strtime::parse(format, cell);
    let times = column.convert(column.cells(), |cell| {
        parse(cell)
            .and_then(|fields| resolve(&fields))
            .map_err(misfit)
    })?;
    Ok((times, parse(column.cell(0)).map_err(misfit)?))
}

/// A time of day alone falls on the first day of the epoch.
fn resolve(fields: &BrokenDownTime) -> Result<i128, jiff::Error> {
    if let Some(seconds) = fields.timestamp() {
        // jiff keeps the fraction of `%s%.f` apart from the timestamp.
        let fraction = i128::from(fields.subsec_nanosecond().unwrap_or(0));
        let seconds = seconds.as_nanosecond();
        Ok(seconds + if seconds < 0 { -fraction } else { fraction })
    } else if fields.iana_time_zone().is_some() {
        Ok(fields.to_zoned_datetime()?.timestamp().as_nanosecond())
    } else if has_date(fields) {
        Ok(nanos(fields.to_datetime()?, fields.offset()))
    } else {
        Ok(nanos(EPOCH.to_datetime(fields.to_time()?), fields.offset()))
    }
}

/// Whether any part of a date was parsed. If so, jiff must find a whole one.
fn has_date(fields: &BrokenDownTime) -> bool {
    let years = [fields.year(), fields.iso_week_year(), fields.day_of_year()];
    let weeks = [
        fields.iso_week(),
        fields.sunday_based_week(),
        fields.monday_based_week(),
    ];
    fields.timestamp().is_some()
        || fields.weekday().is_some()
        || fields.month().or(fields.day()).is_some()
        || years.iter().any(Option::is_some)
        || weeks.iter().any(Option::is_some)
}

const EPOCH: Date = Date::constant(1970, 1, 1);

fn nanos(time: DateTime, offset: Option<Offset>) -> i128 {
    let since_epoch = time.duration_since(EPOCH.to_datetime(Time::midnight()));
    since_epoch.as_nanos() - i128::from(offset.map_or(0, Offset::seconds)) * SECOND
}

fn form(has_offset: bool) -> &'static str {
    if has_offset {
        "times with an offset"
    } else {
        "times without an offset"
    }
}
