//! Dates as spreadsheets write them.

use jiff::civil::{Date, DateTime, Time};

use super::column::Column;

const UNAMBIGUOUS: [&str; 7] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%Y%m%d",
];
const CLOCKS: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];
pub(super) const REMEDY: &str =
    "describe the times with --time-format, such as \"%d/%m/%Y %H:%M:%S%.f\"";

/// The format of a date such as `01/02/2024`.
#[derive(Clone, Copy)]
pub(super) struct Order(&'static str);

const ORDERS: [Order; 2] = [Order("%m/%d/%Y"), Order("%d/%m/%Y")];

/// Reads a column in the one order that fits all of it. If both fit, they must give the same gaps.
///
/// `read` gives a cell's nanoseconds, and `unknown` ends a sentence about one that fits neither.
pub(super) fn in_one_order(
    column: &Column,
    unknown: &str,
    read: impl Fn(&str, Order) -> Option<i128>,
) -> Result<Vec<i128>, String> {
    let while_it_fits =
        |order| -> Vec<_> { column.cells().map_while(|c| read(c, order)).collect() };
    let rows = column.lines().count();
    let one = while_it_fits(ORDERS[0]);
    if one.len() == rows && !column.cells().any(|cell| cell.contains('/')) {
        return Ok(one);
    }
    let other = while_it_fits(ORDERS[1]);
    let row = one.len().max(other.len());
    if row < rows {
        let fits = |&order: &Order| read(column.cell(row), order).is_some();
        let mixed = "has its date in another order than the rows above: write them all one way";
        return Err(column.error(
            row,
            ORDERS.iter().find(|o| fits(o)).map_or(unknown, |_| mixed),
        ));
    }
    if one.len() != other.len() {
        return Ok(if one.len() == rows { one } else { other });
    }
    let shift = |row: usize| one[row] - other[row];
    match (0..rows).find(|&row| shift(row) != 0) {
        Some(row) if (0..rows).any(|row| shift(row) != shift(0)) => Err(column.doubt(
            row,
            format!("may have the day or the month first: {REMEDY}"),
        )),
        _ => Ok(one),
    }
}

pub(super) fn date(text: &str, Order(slashes): Order) -> Option<Date> {
    // `%Y` also takes two digits, which could be a day.
    let read = |format| Date::strptime(format, text).ok().filter(|d| d.year() > 999);
    read(slashes).or_else(|| UNAMBIGUOUS.into_iter().find_map(read))
}

/// A time without seconds is not taken: a spreadsheet has cut them off.
pub(super) fn date_and_time(cell: &str, order: Order) -> Option<DateTime> {
    let (day, time) = cell.split_at(cell[..cell.find(':')?].rfind(' ')?);
    let time = time.trim_start().replace(',', ".");
    let read = |format| Time::strptime(format, &time).ok();
    let time = CLOCKS.into_iter().find_map(read)?;
    Some(date(day.trim_end_matches([' ', ',']), order)?.to_datetime(time))
}
