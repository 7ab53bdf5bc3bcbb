//! Signs that the rows are not what they would be taken for. Each refusal names the option for
//! either reading, and that option ends the doubt.

use std::time::Duration;

use super::{Format, Options, Result, StampedAt, Table, column, schedule::Slot};
use crate::units;

/// Words that mark a column of times as those of ends.
const ENDS: &str = "end ended finish finished complete completed completion done stop stopped";

pub(super) fn several_metrics(table: &Table<'_>) -> Result {
    if let Some(metric) = table.metric.as_ref().filter(|_| !table.options.one_per_row)
        && let Some(row) = metric.cells().position(|cell| cell != metric.cell(0))
    {
        let cure = "keep the one that has a row for each arrival with --where";
        let problem = format!("is a second metric: {cure} {}=NAME", metric.name);
        return Err(metric.error(row, problem + ", or pass --one-per-row"));
    }
    Ok(())
}

/// With one service time for all, ends are as far apart as starts, so there is no doubt.
pub(super) fn stamped_at_the_end(options: &Options) -> Result {
    let name = options.time_column();
    let spaced = name.replace("End", " end").to_lowercase();
    let spaced = spaced.replace("time", " ");
    let mut words = spaced.split(|c: char| !c.is_alphabetic());
    let is_end = words.any(|word| ENDS.split(' ').any(|end| end == word));
    if is_end && options.stamped_at.is_none() && options.service_column.is_some() {
        let cure = "pass --stamped-at end, or --stamped-at start if it says when each arrived";
        return Err(format!("{name:?} seems to say when tasks ended: {cure}"));
    } else if options.elapsed_column.is_some() && options.stamped_at != Some(StampedAt::End) {
        return Err("--elapsed-column needs --stamped-at end".to_owned());
    }
    Ok(())
}

/// A monitor writes numbers at a steady pace of a second or more, with jitter and missed turns.
pub(super) fn samples(table: &Table<'_>, slots: &[Slot], tick: Duration) -> Result {
    let options = table.options;
    let is_unused = |name: &&String| !options.columns().any(|used| column::same(used, name));
    let numeric = table.first.iter().filter(|(_, is_number)| *is_number);
    let unused: Vec<_> = numeric.map(|(name, _)| name).filter(is_unused).collect();
    if unused.is_empty() || options.one_per_row || options.format() == Format::AccessLog {
        return Ok(());
    }
    let mut gaps = Vec::from_iter(slots.windows(2).map(|pair| pair[1].time - pair[0].time));
    gaps.sort_unstable();
    let usual = gaps.get(gaps.len() / 2).copied().unwrap_or_default();
    let jitter = (usual / 20).max(tick * u32::from(usual >= 5 * tick));
    gaps.retain(|gap| gap.abs_diff(usual) <= jitter);
    let is_paced = usual.as_millis() >= 950 && gaps.len() * 4 >= (slots.len() - 1).max(2) * 3;
    // Locust's several series share their times, but a column's name still shows a rate.
    if is_paced || unused.iter().any(|name| column::same(name, "requests/s")) {
        return Err(format!(
            "the rows look like a monitor's samples: name one of {} with --rate-column, or with \
             --counter-column if it is a running total. If each is one arrival, pass --one-per-row",
            column::list(unused)
        ));
    }
    Ok(())
}

/// The tick to spread the arrivals over. Rounding matters once it makes bursts that move a figure.
pub(super) fn rounded(
    options: &Options,
    slots: &[Slot],
    tick: Duration,
) -> Result<Option<Duration>> {
    let bursts = slots.chunk_by(|one, next| one.time == next.time);
    let shared: usize = bursts.map(<[_]>::len).filter(|&size| size > 1).sum();
    let share = shared as f64 / slots.len() as f64;
    let services = slots.iter().filter_map(|slot| slot.service);
    let ticks: Vec<_> = services.map(|s| s.div_duration_f64(tick)).collect();
    let is_coarse = tick.as_secs() > 0 || ticks.iter().sum::<f64>() < 10.0 * ticks.len() as f64;
    let (step, percent) = (units::time(tick), units::percent(share));
    match options.spread {
        Some(given) => Ok(given.or(Some(tick))),
        None if options.no_spread || !is_coarse || share < 0.01 => Ok(None),
        None if options.format() == Format::AccessLog => Ok(Some(tick)),
        None => Err(format!(
            "the times are in steps of {step}, and {percent} of the rows share one: pass --spread \
             if they were rounded, or --no-spread if those tasks arrived together"
        )),
    }
}
