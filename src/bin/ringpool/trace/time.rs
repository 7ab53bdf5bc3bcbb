//! A column of times, as nanoseconds from an origin of the column's own.

use std::{ops::Range, time::Duration};

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::{Span, fmt::temporal::Pieces, tz::Offset};

use super::{Result, Table, column, number};
use number::{Billionths, Decimal, ONE};

const SECOND: i128 = 1_000_000_000;
/// The years 1980 to 2099, in nanoseconds since the epoch.
const EPOCH_TIMES: Range<i128> = 315_532_800 * SECOND..4_102_444_800 * SECOND;
/// How a written time may begin: with no date, a spreadsheet's day number, or a date.
const DATES: &str =
    "|#|%d/%b/%Y|%F|%Y/%m/%d|%m/%d/%Y|%d/%m/%Y|%d.%m.%Y|%d %b %Y|%d-%b-%Y|%b %d, %Y|%Y%m%d";
/// How it may go on. Seconds are required: where there are none, a spreadsheet has cut them off.
const CLOCKS: &str = "%T%.f %z|%T%.f|%I:%M:%S%.f %p|%T%.f %:::z";

const NO_DATE: &str = "has no date, and may be past midnight: pass --date-column, or --one-day";
const TWO_WAYS: &str = "may have the day or the month first: pass --time-format \"%d/%m/%Y %T\"";
const NO_UNIT: &str = "is not an epoch time from 1980 to 2099: pass --time-unit s, ms, us or ns, \
                       or --time-unit days for a spreadsheet's, or describe it with --time-format";
const UNKNOWN: &str = "is not a time: leave the row out with --where if it is no arrival, or \
                       describe the times with --time-format, such as \"%d/%m/%y %H:%M:%S%.f\"";

/// Each is its length in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[repr(i64)]
pub(super) enum TimeUnit {
    Ns = 1,
    Us = 1_000,
    Ms = 1_000_000,
    S = 1_000_000_000,
    Days = 86_400_000_000_000,
}

/// The times, what they were read as, and what they are rounded to.
pub(super) fn read(table: &Table<'_>) -> Result<(Vec<i128>, String, Duration)> {
    let parse = |decimal| number::parse(table.time.cell(0), decimal);
    let first = parse(Decimal::Point).or(parse(Decimal::Comma));
    let (times, form, unit) = match first.filter(|_| table.options.time_format.is_none()) {
        Some(first) => numeric(table, first)?,
        None => written(table)?,
    };
    // A tick above the unit that they are written in takes three times: two may fit by chance.
    let ends = [times.iter().min(), times.iter().max()];
    let has_three = times.iter().any(|time| !ends.contains(&Some(time)));
    let ticks = (0..9).map(|digits| SECOND / 10_i128.pow(digits));
    let ticks = [60 * SECOND].into_iter().chain(ticks);
    let mut ticks = ticks.filter(|&tick| has_three || tick <= SECOND.min(unit as i128));
    let tick = ticks.find(|tick| times.iter().all(|time| time % tick == 0));
    Ok((times, form, Duration::from_nanos(tick.unwrap_or(1) as u64)))
}

fn numeric(table: &Table<'_>, first: Billionths) -> Result<(Vec<i128>, String, TimeUnit)> {
    use TimeUnit::{Ms, Ns, S, Us};
    let is_epoch = |&unit: &TimeUnit| nanos(first, unit).is_some_and(|n| EPOCH_TIMES.contains(&n));
    let epoch = [S, Ms, Us, Ns].into_iter().find(is_epoch);
    let unit = table.options.time_unit.or(epoch);
    let unit = unit.ok_or_else(|| table.time.error(0, NO_UNIT))?;
    let times = number::read(table, &table.time, |cell, decimal| {
        let number = number::parse(cell, decimal).ok_or(UNKNOWN)?;
        // A spreadsheet shows, and saves, an epoch time as 1.70016E+12.
        if number >= 100_000_000 * ONE && cell.find('E').is_some_and(|digits| digits < 10) {
            return Err("has lost its last digits: export the column as a plain number");
        }
        nanos(number, unit).ok_or("is too large for a time: check --time-unit")
    });
    Ok((times?, format!("numbers in {unit:?}").to_lowercase(), unit))
}

/// A spreadsheet keeps milliseconds, which a fraction of a day only comes close to.
fn nanos(number: Billionths, unit: TimeUnit) -> Option<i128> {
    let step = if unit == TimeUnit::Days { 1_000_000 } else { 1 };
    Some((number.checked_mul(unit as i128)? / ONE + step / 2).div_euclid(step) * step)
}

/// Nanoseconds, whether the cell has a date, and whether it has an offset.
type Stamp = (i128, bool, bool);

fn written(table: &Table<'_>) -> Result<(Vec<i128>, String, TimeUnit)> {
    let (column, format) = (&table.time, table.options.time_format.as_deref());
    let read = |cell: &str, date: &str| {
        let iso = (date.is_empty() && format.is_none()).then(|| iso(cell));
        iso.flatten().map_or_else(|| dated(cell, date, format), Ok)
    };
    let doubt = column.cell(0).contains('/').then_some(TWO_WAYS);
    let gap = |stamps: &[Stamp], row: usize| stamps[row].0 - stamps[0].0;
    let stamps = column.read(&Vec::from_iter(DATES.split('|')), read, doubt, gap)?;
    let (_, has_date, has_offset) = stamps[0];
    let is_unlike = |stamp: &Stamp| (stamp.1, stamp.2) != (has_date, has_offset);
    if let Some(row) = stamps.iter().position(is_unlike) {
        return Err(column.error(row, column::MIXED));
    } else if !has_date && !table.options.one_day {
        return Err(column.error(0, NO_DATE));
    }
    let with = if has_offset { "with" } else { "without" };
    let form = format!("times {with} an offset");
    Ok((stamps.iter().map(|s| s.0).collect(), form, TimeUnit::S))
}

fn iso(cell: &str) -> Option<Stamp> {
    let pieces = Pieces::parse(cell).ok()?;
    let offset = pieces.to_numeric_offset();
    Some(stamp(Some(pieces.date()), pieces.time()?, offset))
}

/// A date as `date_format` has it, and then the rest as `format` has it, or else a clock.
fn dated(cell: &str, date_format: &str, format: Option<&str>) -> Result<Stamp> {
    let (date, rest) = split_date(cell, date_format).ok_or(UNKNOWN)?;
    if let Some(format) = format {
        let misfit = |error| format!("does not fit --time-format {format:?}: {error}");
        return formatted(date, rest, format).map_err(misfit);
    }
    let rest = rest.replace(',', ".").replace("UTC", "Z");
    let rest = rest.replace('Z', "+0000");
    // Beside its day number, a spreadsheet has the time as a fraction of the day.
    let part = number::parse(&rest, Decimal::Point).filter(|part| (0..ONE).contains(part));
    let part = date.and(part).and_then(|part| nanos(part, TimeUnit::Days));
    let by_part = part.map(|part| (stamp(date, Time::MIN, None).0 + part, true, false));
    let clock = |clock| formatted(date, &rest, clock).ok();
    let stamp = by_part.or_else(|| CLOCKS.split('|').find_map(clock));
    stamp.ok_or_else(|| UNKNOWN.to_owned())
}

fn split_date<'a>(cell: &'a str, format: &str) -> Option<(Option<Date>, &'a str)> {
    let (date, rest) = if format.is_empty() {
        return Some((None, cell));
    } else if format == "#" {
        let (day, rest) = cell.split_once(' ')?;
        let day = number::parse(&day.replace(',', "."), Decimal::Point)? / ONE;
        // The years 2000 to 2099. A spreadsheet's day 25,569 is the first of the epoch.
        let day = Some(day).filter(|day| (36_526..73_051).contains(day))?;
        (EPOCH + Span::new().days(day as i64 - 25_569), rest)
    } else {
        let (fields, length) = BrokenDownTime::parse_prefix(format, cell).ok()?;
        (fields.to_date().ok()?, cell.get(length..)?)
    };
    // `%Y` also takes two digits, which could be a day.
    (date.year() > 999).then(|| (Some(date), rest.trim_start_matches([' ', ',', ':', 'T'])))
}

fn formatted(date: Option<Date>, text: &str, format: &str) -> Result<Stamp, jiff::Error> {
    let f = strtime::parse(format, text)?;
    if let Some(seconds) = f.timestamp().map(|seconds| seconds.as_nanosecond()) {
        // jiff keeps the fraction of `%s%.f` apart from the timestamp.
        let fraction = i128::from(f.subsec_nanosecond().unwrap_or(0));
        return Ok((seconds + fraction * (seconds.signum() | 1), true, true));
    } else if f.iana_time_zone().is_some() {
        let time = f.to_zoned_datetime()?.timestamp();
        return Ok((time.as_nanosecond(), true, true));
    }
    // If the format has any part of a date, jiff must find a whole one.
    let years = f.year().or(f.iso_week_year()).or(f.day_of_year());
    let weeks = [f.iso_week(), f.sunday_based_week(), f.monday_based_week()];
    let days = weeks.into_iter().fold(f.month().or(f.day()), Option::or);
    let has_date = years.is_some() || days.is_some() || f.weekday().is_some();
    let own = has_date.then(|| f.to_date()).transpose()?;
    Ok(stamp(own.or(date), f.to_time()?, f.offset()))
}

const EPOCH: Date = Date::constant(1970, 1, 1);

/// A time of day alone falls on the first day of the epoch.
fn stamp(date: Option<Date>, time: Time, offset: Option<Offset>) -> Stamp {
    let local = date.unwrap_or(EPOCH).to_datetime(time);
    let ahead = i128::from(offset.map_or(0, Offset::seconds)) * SECOND;
    let nanos = local.duration_since(EPOCH.into()).as_nanos() - ahead;
    (nanos, date.is_some(), offset.is_some())
}
