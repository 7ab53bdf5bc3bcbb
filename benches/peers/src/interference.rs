//! Notices when something else uses the CPUs during a row, which spoils its figures.

use std::fs;
use std::time::Instant;

use crate::contenders::jdk;
use crate::machine;

/// The unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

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

    /// The percentage of our CPUs that other processes and the hypervisor have had, if it is known
    /// and more than the kernel's sampling error.
    pub fn significant(self) -> Option<f64> {
        let ticks = (others_ticks()? - self.ticks?) as f64;
        let cpu_seconds = self.start.elapsed().as_secs_f64() * machine::cpus().len() as f64;
        let percent = 100.0 * ticks / (cpu_seconds * TICKS_PER_SECOND);
        (ticks > 10.0 && percent > 5.0).then_some(percent)
    }
}

fn others_ticks() -> Option<i64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let busy = |cpu| {
        let label = format!("cpu{cpu} ");
        let line = stat.lines().find_map(|line| line.strip_prefix(&label))?;
        // user, nice, system, irq, softirq and steal
        sum_of_fields(line, &[0, 1, 2, 5, 6, 7])
    };
    let own = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // utime, stime, cutime and cstime, counted from the end of the command's name
        sum_of_fields(stat.rsplit_once(')')?.1, &[11, 12, 13, 14])
    };
    let busy: Option<i64> = machine::cpus().iter().map(busy).sum();
    let own: Option<i64> = jdk::pid()
        .into_iter()
        .chain([std::process::id()])
        .map(own)
        .sum();
    Some(busy? - own?)
}

fn sum_of_fields(line: &str, places: &[usize]) -> Option<i64> {
    let field = |&place: &usize| line.split_whitespace().nth(place)?.parse::<i64>().ok();
    places.iter().map(field).sum()
}
