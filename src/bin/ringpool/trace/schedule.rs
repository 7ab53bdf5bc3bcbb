//! From rows to arrivals, when a row does not give the very instant of one.
//!
//! Where only the count in an interval is known, arrivals fall in it at random, as independent
//! ones do. Even spacing would flatter a pool. The seed is fixed, so a file has one result.

use std::time::Duration;

use super::{Arrival, MAX_LINES, mean_service};
use crate::units;

const SEED: u64 = 1;
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

pub(super) struct Row {
    pub(super) arrival: Arrival,
    /// Arrivals a second, in a trace of rates.
    pub(super) rate: f64,
    pub(super) line: usize,
}

/// What `times` are rounded to: a minute, a second, or a power of ten below that.
pub(super) fn tick(times: &[i128]) -> Duration {
    let divides = |tick: &Duration| times.iter().all(|t| t % tick.as_nanos() as i128 == 0);
    // One or two times may fall on the minute by chance.
    let ends = [times.iter().min(), times.iter().max()];
    let has_three = times.iter().any(|time| !ends.contains(&Some(time)));
    let ticks = has_three.then_some(MINUTE).into_iter();
    let mut ticks = ticks.chain((0..9).map(|digits| SECOND / 10_u32.pow(digits)));
    ticks.find(divides).unwrap_or(Duration::from_nanos(1))
}

/// One arrival for each row, within `tick` after its time.
pub(super) fn spread(rows: &[Row], tick: Duration) -> Vec<Arrival> {
    scatter(rows.iter().map(|row| (row.arrival, tick)))
}

/// Each row's rate holds until the next row, and the last as long as the one before it.
pub(super) fn from_rates(rows: &[Row]) -> Result<Vec<Arrival>, String> {
    let mut lengths = Vec::with_capacity(rows.len());
    for (row, next) in rows.iter().zip(&rows[1..]) {
        if row.arrival.due == next.arrival.due {
            return Err(format!(
                "line {} and line {} have the same time: --rate-column takes one series, so add \
                 up the rates of each time",
                row.line, next.line
            ));
        }
        lengths.push(next.arrival.due - row.arrival.due);
    }
    let one_row = "one rate has no length: --rate-column needs two rows or more";
    lengths.push(*lengths.last().ok_or(one_row)?);

    // Rounding the running total loses no fractions of an arrival, however low the rates.
    let mut total = 0.0;
    let count = |(row, length): (&Row, &Duration)| {
        let before = f64::round(total);
        total += row.rate * length.as_secs_f64();
        (total.round() - before) as usize
    };
    let counts: Vec<_> = rows.iter().zip(&lengths).map(count).collect();
    if !(1.0..=MAX_LINES as f64).contains(&total.round()) {
        return Err(format!(
            "the rates come to {total:.0} arrivals, and the limit is 1 to {MAX_LINES}: check that \
             they are for a second, or replay a part of the file"
        ));
    }
    let intervals = rows.iter().map(|row| row.arrival).zip(lengths);
    let repeat = |(interval, count)| std::iter::repeat_n(interval, count);
    Ok(scatter(intervals.zip(counts).flat_map(repeat)))
}

/// Delays each arrival by a random part of the time beside it.
fn scatter(arrivals: impl Iterator<Item = (Arrival, Duration)>) -> Vec<Arrival> {
    let mut rng = fastrand::Rng::with_seed(SEED);
    let delay = |(mut arrival, within): (Arrival, _)| {
        arrival.due += Duration::from_nanos(rng.u64(..units::nanos(within)));
        arrival
    };
    let mut arrivals: Vec<_> = arrivals.map(delay).collect();
    arrivals.sort_unstable();
    let first = arrivals[0].due;
    arrivals.iter_mut().for_each(|arrival| arrival.due -= first);
    arrivals
}

/// Warns when rounding has made bursts that are large enough to move the figures.
pub(super) fn bursts_warning(arrivals: &[Arrival], tick: Duration) -> Option<String> {
    let bursts = arrivals.chunk_by(|one, next| one.due == next.due);
    let shared: usize = bursts.map(<[_]>::len).filter(|&size| size > 1).sum();
    let share = shared as f64 / arrivals.len() as f64;
    let is_coarse = tick >= SECOND || tick * 10 > mean_service(arrivals);
    (is_coarse && share >= 0.01).then(|| {
        format!(
            "the times are in steps of {}, and {} of the arrivals share one, so they come in \
             bursts: if the times were rounded, pass --spread",
            units::time(tick),
            units::percent(share)
        )
    })
}

/// Warns of rows that are spaced like the samples of a monitor.
pub(super) fn samples_warning(arrivals: &[Arrival]) -> Option<String> {
    let mut gaps = arrivals.windows(2).map(|pair| pair[1].due - pair[0].due);
    let gap = gaps.next().filter(|&gap| gap >= SECOND)?;
    (arrivals.len() > 2 && gaps.all(|other| other == gap)).then(|| {
        format!(
            "the rows are exactly {} apart, and each was taken for one arrival: if they are \
             samples of a rate, pass --rate-column",
            units::time(gap)
        )
    })
}
