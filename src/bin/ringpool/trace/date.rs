//! Dates as spreadsheets write them. An error is the end of a sentence about the cell.

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    tz::Offset,
};

const UNAMBIGUOUS: [&str; 5] = ["%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"];
const CLOCKS: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];
const REMEDY: &str = "describe the times with --time-format, such as \"%d/%m/%Y %H:%M:%S%.f\"";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// The year comes first, the month has a name, or dots imply the day first.
    Evident,
    MonthFirst,
    DayFirst,
}

/// Reads one column of dates and times.
///
/// `01/02/2024` may be in January or February. It is read month first, and put right by
/// [`Self::correct`] if another row proves the other order. Within one day the order is moot.
#[derive(Default)]
pub(super) struct Dates {
    proven: Option<Order>,
    /// The first cell that could be either, and where its row is.
    doubt: Option<(String, usize)>,
    /// Its date, and whether another such cell has another.
    first_day: Option<Date>,
    several_days: bool,
}

impl Dates {
    pub(super) fn parse(&mut self, cell: &str, row: usize) -> Result<DateTime, String> {
        let unknown = || {
            format!(
                "is not a date with a time, or a number: delete the row if it is not an arrival, \
                 or {REMEDY}"
            )
        };
        let (date, time) = split(cell).ok_or_else(unknown)?;
        // `%Y` also takes two digits, which could be a day.
        let read = |format| Date::strptime(format, date).ok().filter(|d| d.year() > 999);
        let (date, order) = match (read("%m/%d/%Y"), read("%d/%m/%Y")) {
            (Some(date), None) => (date, Order::MonthFirst),
            (None, Some(date)) => (date, Order::DayFirst),
            (None, None) => {
                let date = UNAMBIGUOUS.into_iter().find_map(read);
                (date.ok_or_else(unknown)?, Order::Evident)
            }
            (Some(date), Some(_)) => {
                self.several_days |= *self.first_day.get_or_insert(date) != date;
                self.doubt.get_or_insert_with(|| (cell.to_owned(), row));
                return Ok(date.to_datetime(time));
            }
        };
        if self.proven.replace(order).is_some_and(|o| o != order) {
            return Err(
                "has its date in another order than the rows above: write them all one way".into(),
            );
        }
        Ok(date.to_datetime(time))
    }

    /// After the last cell: the row that is still ambiguous, and a sentence about it.
    pub(super) fn doubt(&self) -> Option<(usize, String)> {
        let open = self
            .proven
            .map_or(self.several_days, |order| order == Order::Evident);
        let (cell, row) = self.doubt.as_ref().filter(|_| open)?;
        let problem = format!("{cell:?} may have the day or the month first: {REMEDY}");
        Some((*row, problem))
    }

    /// After the last cell: what a time read as `nanos` since the epoch turned out to be.
    pub(super) fn correct(&self, nanos: i128) -> i128 {
        let swapped = || {
            let time = Offset::UTC.to_datetime(Timestamp::from_nanosecond(nanos).ok()?);
            let time = time.with().month(time.day()).day(time.month()).build();
            Some(Offset::UTC.to_timestamp(time.ok()?).ok()?.as_nanosecond())
        };
        match self.proven {
            // A date that cannot be swapped was never in doubt.
            Some(Order::DayFirst) => swapped().unwrap_or(nanos),
            _ => nanos,
        }
    }
}

/// The date's text and the time of day. A time without seconds is not taken: a spreadsheet has
/// cut them off, and each minute's arrivals would be replayed as one burst.
fn split(cell: &str) -> Option<(&str, Time)> {
    let (date, time) = cell.split_at(cell[..cell.find(':')?].rfind(' ')?);
    let read = |format| Time::strptime(format, time.trim_start()).ok();
    Some((
        date.trim_end_matches([' ', ',']),
        CLOCKS.into_iter().find_map(read)?,
    ))
}
