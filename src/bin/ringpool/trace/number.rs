//! Numbers and durations as logs and exports write them.

use std::{iter, time::Duration};

use super::{Column, MAX_SPAN, Result, Table};
use crate::units;

/// A decimal in billionths, since an `f64` cannot hold an epoch time to the nanosecond.
pub(super) type Billionths = i128;
pub(super) const ONE: Billionths = 1_000_000_000;

/// What stands for a duration that is not known, besides -1.
const BLANKS: [&str; 7] = ["", "-", "null", "none", "nan", "na", "n/a"];
const OUT_OF_RANGE: &str = "is out of range: a duration is from 0 to 366 days";
const NO_UNIT: &str = "has no unit: pass the time that a 1 stands for, as --service-scale 1ms";
const UNKNOWN: &str = "is not a duration: correct it, or leave the row out with --where";
const ALL_LISTS: &str = "is a list in every row, so these are not retries: remove the commas";
const TWO_WAYS: &str = "may be a fraction or have thousands: pass --decimal point or comma";

/// An error is the end of a sentence about a cell.
type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Decimal {
    Point,
    Comma,
}

/// The other mark, a space or an apostrophe may stand between groups of three digits.
pub(super) fn parse(text: &str, decimal: Decimal) -> Option<Billionths> {
    let (mark, other) = [('.', ','), (',', '.')][decimal as usize];
    if text.contains(['e', 'E']) {
        let float: f64 = text.replace(mark, ".").parse().ok()?;
        return (float.abs() < 1e24).then(|| (float * ONE as f64).round() as i128);
    }
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let groups = whole.split([other, ' ', '\'', '\u{a0}', '\u{202f}']);
    let first = groups.clone().next()?;
    let is_grouped = (1..=3).contains(&first.len()) && !first.starts_with('0');
    let is_valid = (first == whole || is_grouped && groups.clone().skip(1).all(|g| g.len() == 3))
        && (1..=24).contains(&(whole.len() + fraction.len().min(1)))
        && fraction.bytes().all(|byte| byte.is_ascii_digit());
    let fraction = fraction.chars().chain(iter::repeat('0')).take(9);
    let mut digits = is_valid.then(|| groups.flat_map(str::chars).chain(fraction))?;
    let size = digits.try_fold(0, |sum, c| Some(sum * 10 + i128::from(c.to_digit(10)?)))?;
    Some(if text.starts_with('-') { -size } else { size })
}

/// Reads a column with the decimal mark that is given, or else the only one that fits its cells.
pub(super) fn read<T: Copy + PartialEq>(
    table: &Table<'_>,
    column: &Column<'_>,
    read: impl Fn(&str, Decimal) -> Parsed<T>,
) -> Result<Vec<T>> {
    let (given, both) = (table.options.decimal, [Decimal::Point, Decimal::Comma]);
    let marks = given.map_or(both.to_vec(), |mark| vec![mark]);
    // `1,250` may be a fraction or a thousand and more, and so may `1.250` among semicolons.
    let has_comma = |cell: &str| cell.contains(',') && !cell.contains(", ");
    let doubt = (table.semicolons || column.cells().any(has_comma)).then_some(TWO_WAYS);
    column.read(&marks, read, doubt, |values, row| values[row])
}

/// `None` for a duration that is not known. nginx lists the tries of a request, which are added up.
pub(super) fn durations(table: &Table<'_>, column: &Column<'_>) -> Result<Vec<Option<Duration>>> {
    if column.cells().len() >= 20 && column.cells().all(|cell| cell.contains(", ")) {
        return Err(column.error(0, ALL_LISTS));
    }
    read(table, column, |cell, decimal| {
        let add = |sum: Option<Duration>, text| {
            let time = duration(text, decimal, table.options.service_scale)?;
            let sum = time.map(|time| time + sum.unwrap_or_default()).or(sum);
            (sum <= Some(MAX_SPAN)).then_some(sum).ok_or(OUT_OF_RANGE)
        };
        if !cell.contains(' ') {
            return add(None, cell);
        }
        let mut tries = cell.split(", ").flat_map(|tries| tries.split(" : "));
        tries.try_fold(None, add)
    })
}

/// A number of `scale`, or of the unit after it, or a form such as `1m30s`.
fn duration(text: &str, decimal: Decimal, scale: Option<Duration>) -> Parsed<Option<Duration>> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let with_unit = |text: &str| units::duration(&text.replace('μ', "µ")).or(Err(UNKNOWN));
    let (number, unit) = match (parse(number.trim_end(), decimal), unit) {
        (Some(number), _) if number == -ONE => return Ok(None),
        (Some(number), "") => (number, scale.ok_or(NO_UNIT)?),
        (Some(number), unit) => (number, with_unit(&format!("1{unit}"))?),
        _ if BLANKS.iter().any(|b| text.eq_ignore_ascii_case(b)) => return Ok(None),
        _ if text.contains(',') => return Err(UNKNOWN),
        _ => (ONE, with_unit(text)?),
    };
    let nanos = u64::try_from(number.saturating_mul(unit.as_nanos() as i128) / ONE);
    Ok(Some(Duration::from_nanos(nanos.or(Err(OUT_OF_RANGE))?)))
}
