//! From rows to arrivals.
//!
//! Where only the count in an interval is known, arrivals fall in it at random, as independent
//! ones do. Even spacing would flatter a pool. The seed is fixed, so a file has one result.

use std::{iter, time::Duration};

use super::{Arrival, Column, MAX_LINES, MAX_SPAN, Result, StampedAt, Table};
use super::{number, options::Missing};
use crate::units;

const SEED: u64 = 1;
const NO_SERVICE: &str = "is no service time: pass --missing-service skip to leave out such rows, \
                          --missing-service draw to give each that of another row, or a time";
const NO_LENGTH: &str = "covers no time: samples need two rows or more, each with a time of its \
                         own. Choose one series with --where, or add them up";

/// What a row says: `count` tasks, stamped within `length` after `time`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) time: Duration,
    pub(super) service: Option<Duration>,
    elapsed: Option<Duration>,
    pub(super) length: Duration,
    count: usize,
    row: usize,
}

/// One task for each row, sorted by more than the time, so that the order of rows never matters.
pub(super) fn slots(table: &Table<'_>, times: &[i128]) -> Result<Vec<Slot>> {
    let (options, rows) = (table.options, times.iter().copied().zip(0..));
    let ((first, from), (last, to)) = rows.clone().min().zip(rows.max()).unwrap_or_default();
    if last - first > MAX_SPAN.as_nanos() as i128 {
        let earliest = table.time.error(from, "is the earliest");
        let problem = format!("is past the limit of 366 days ({earliest}): check --time-unit");
        return Err(table.time.error(to, problem));
    }
    let durations = |name: &Option<String>, refusal: Option<&str>| {
        let Some(column) = table.column(name.as_ref()) else {
            return Ok(Vec::new());
        };
        let all = number::durations(table, column)?;
        let missing = refusal.zip(all.iter().position(Option::is_none));
        missing.map_or(Ok(all), |(refusal, row)| Err(column.error(row, refusal)))
    };
    let refusal = options.missing_service.is_none().then_some(NO_SERVICE);
    let services = durations(&options.service_column, refusal)?;
    let elapsed = durations(&options.elapsed_column, Some("is no duration: use --where"))?;
    let slot = |row: usize| Slot {
        time: Duration::from_nanos((times[row] - first) as u64),
        service: services.get(row).copied().unwrap_or(options.service),
        elapsed: elapsed.get(row).copied().flatten(),
        length: Duration::ZERO,
        count: 1,
        row,
    };
    let mut slots: Vec<_> = (0..times.len()).map(slot).collect();
    slots.sort_unstable();
    Ok(slots)
}

/// A rate holds until the next row, and the last as long as the one before it. A counter's rise
/// falls between two rows, and one that drops was restarted from zero.
pub(super) fn from_samples(slots: &mut [Slot], table: &Table<'_>, column: &Column<'_>) -> Result {
    let values = number::read(table, column, |cell, decimal| {
        let value = number::parse(cell, decimal).filter(|&value| value >= 0);
        Ok(value.ok_or("is not a number from 0 up")? as f64 / number::ONE as f64)
    })?;
    let (mut total, mut length) = (0.0_f64, Duration::ZERO);
    for index in 0..slots.len() {
        let (slot, next) = (slots[index], slots.get(index + 1));
        length = next.map_or(length, |next| next.time - slot.time);
        if length.is_zero() {
            return Err(column.error(slot.row, NO_LENGTH));
        }
        // Rounding the running total loses no fractions of an arrival, however low the rates.
        let (before, value) = (total.round(), values[slot.row]);
        total += match next.map_or(value, |next| values[next.row]) {
            _ if table.options.counter_column.is_none() => value * length.as_secs_f64(),
            later if later < value => later,
            later => later - value,
        };
        (slots[index].length, slots[index].count) = (length, (total.round() - before) as usize);
    }
    if !(1.0..=MAX_LINES as f64).contains(&total.round()) {
        let limit = format!("the limit is 1 to {MAX_LINES}: check that any rates are for a second");
        return Err(format!("the samples come to {total:.0} arrivals; {limit}"));
    }
    Ok(())
}

/// Gives every slot a service time, or removes it, and says so.
pub(super) fn fill(slots: &mut Vec<Slot>, missing: Option<Missing>) -> Option<String> {
    let (missing, mut rng) = (missing?, fastrand::Rng::with_seed(SEED + 1));
    let known: Vec<_> = slots.iter().filter_map(|slot| slot.service).collect();
    let (rows, lacking) = (slots.len(), slots.len() - known.len());
    let (choices, fate) = match missing {
        Missing::Skip => (Vec::new(), "left out"),
        Missing::Draw => (known, "given that of another"),
        Missing::Use(time) => (vec![time], "filled in"),
    };
    slots.retain_mut(|slot| {
        slot.service = slot.service.or_else(|| rng.choice(&choices).copied());
        slot.service.is_some()
    });
    (lacking > 0).then(|| format!("rows with no service time were {fate}: {lacking} of {rows}"))
}

pub(super) fn arrivals(slots: &[Slot], stamped_at: Option<StampedAt>) -> Result<Vec<Arrival>> {
    let mut rng = fastrand::Rng::with_seed(SEED);
    let arrival = |slot: &Slot| {
        let (service, delay) = (slot.service?, rng.u64(..units::nanos(slot.length).max(1)));
        let before = (stamped_at == Some(StampedAt::End)).then(|| slot.elapsed.unwrap_or(service));
        let lead = MAX_SPAN.saturating_sub(before.unwrap_or_default());
        let due = lead + slot.time + Duration::from_nanos(delay);
        Some(Arrival { due, service })
    };
    let each = slots.iter().flat_map(|s| iter::repeat_n(s, s.count));
    let mut arrivals: Vec<_> = each.filter_map(arrival).collect();
    arrivals.sort_unstable();
    let first = arrivals.first().ok_or("no arrival has a service time")?.due;
    arrivals.iter_mut().for_each(|arrival| arrival.due -= first);
    Ok(arrivals)
}
