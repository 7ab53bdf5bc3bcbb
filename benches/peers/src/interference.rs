//! Notices when something else uses the CPUs during a row, which spoils its figures.

use std::fs;
use std::time::Instant;

use crate::contenders::jdk;
use crate::machine;

/// The unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
/// Columns of `/proc/stat`: user, nice, system, irq and softirq; then steal.
const BUSY: &[usize] = &[0, 1, 2, 5, 6];
const STOLEN: &[usize] = &[7];

pub struct Watch {
    start: Instant,
    ticks: Option<i64>,
}

impl Watch {
    pub fn start() -> Self {
        Self {
            start: Instant::now(),
            ticks: others_ticks(),
        }
    }

    /// The percentage of our CPUs that other processes have had, if it is known
    /// and more than the kernel's sampling error.
    pub fn significant(self) -> Option<f64> {
        let ticks = others_ticks()? - self.ticks?;
        let percent = 100.0 * share(ticks, self.start);
        (ticks > 10 && percent > 5.0).then_some(percent)
    }
}

/// Runs `trial`, and returns with its result the share of our CPUs that the hypervisor took.
pub fn stolen_during<R>(trial: impl FnOnce() -> R) -> (R, f64) {
    let (start, before) = (Instant::now(), cpu_ticks(STOLEN));
    let result = trial();
    let ticks = cpu_ticks(STOLEN)
        .zip(before)
        .map_or(0, |(after, before)| after - before);
    (result, share(ticks, start))
}

fn share(ticks: i64, since: Instant) -> f64 {
    let cpu_seconds = since.elapsed().as_secs_f64() * machine::cpus().len() as f64;
    ticks as f64 / (cpu_seconds * TICKS_PER_SECOND)
}

fn cpu_ticks(columns: &[usize]) -> Option<i64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let ticks = |cpu| {
        let label = format!("cpu{cpu} ");
        sum_of_fields(
            stat.lines().find_map(|line| line.strip_prefix(&label))?,
            columns,
        )
    };
    machine::cpus().iter().map(ticks).sum()
}

fn others_ticks() -> Option<i64> {
    let own = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // utime, stime, cutime and cstime, counted from the end of the command's name
        sum_of_fields(stat.rsplit_once(')')?.1, &[11, 12, 13, 14])
    };
    let own: Option<i64> = jdk::pid()
        .into_iter()
        .chain([std::process::id()])
        .map(own)
        .sum();
    Some(cpu_ticks(BUSY)? - own?)
}

fn sum_of_fields(line: &str, places: &[usize]) -> Option<i64> {
    let field = |&place: &usize| line.split_whitespace().nth(place)?.parse::<i64>().ok();
    places.iter().map(field).sum()
}
