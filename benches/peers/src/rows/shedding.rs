//! CoDel-style shedding under twice the load that the pool can take.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringpool::Builder;

use super::Row;
use crate::contenders::{Contender, ours};
use crate::options::Options;
use crate::report::{Report, Unit};
use crate::rounds::{self, Series};
use crate::stats::Spread;
use crate::{clock, machine, measures, threads};

const WORK: Duration = Duration::from_micros(100);
const TARGET: Duration = Duration::from_millis(5);
const INTERVAL: Duration = Duration::from_millis(100);
const STRETCH: u32 = 45;

/// The times of one task that ran.
struct Run {
    due: u64,
    start: u64,
    end: u64,
}

struct Outcome {
    p99_wait: f64,
    busy: f64,
    longest_wait: f64,
    shed: f64,
    refused: f64,
}

pub fn rows() -> Vec<Row> {
    vec![Row::new("shedding/twice-the-load", run)]
}

fn run(options: &Options, report: &Report) -> Result<()> {
    report.text(&format!(
        "One worker gets a {WORK:?} task every {:?}, and sheds with a target of {TARGET:?} and an \
         interval of {INTERVAL:?}. Shedding begins only once the queue has been slow for an \
         interval, so the p99 and the busy share leave out the first third of each {:?} trial. The \
         other columns cover all of it.",
        WORK / 2,
        options.span * STRETCH
    ));
    let contenders = [
        Contender::new("ringpool, shedding", |span| {
            trial(ours::builder(1).shed(TARGET, INTERVAL), span)
        }),
        Contender::new("ringpool, defaults", |span| trial(ours::builder(1), span)),
    ];
    let all = rounds::run(&contenders, options, STRETCH, report)?;
    let of = |series: &Series<Outcome>, figure: fn(&Outcome) -> f64| {
        Spread::of(series.rounds.iter().map(figure))
    };
    let line = |series: &Series<Outcome>| {
        vec![
            series.name.to_owned(),
            Unit::Nanoseconds.spread(of(series, |it| it.p99_wait)),
            Unit::Percent.spread(of(series, |it| it.busy)),
            Unit::Nanoseconds.spread(of(series, |it| it.longest_wait)),
            Unit::Percent.one(of(series, |it| it.shed).median),
            Unit::Percent.one(of(series, |it| it.refused).median),
        ]
    };
    let header = [
        "Contender",
        "p99 wait",
        "Worker busy",
        "Longest wait",
        "Shed",
        "Refused",
    ];
    report.table(&header, &all.iter().map(line).collect::<Vec<_>>());
    Ok(())
}

fn trial(builder: Builder<u64>, span: Duration) -> Result<Outcome> {
    let period = WORK / 2;
    let count = measures::tasks_in(span, period);
    let (log, runs) = mpsc::sync_channel(count);
    let pool = builder.pin([machine::cpus()[1]]).build_with(move |_| {
        let log = log.clone();
        move |due| {
            let start = clock::now();
            let end = clock::spin_until(start + clock::nanos(WORK));
            log.send(Run { due, start, end })
                .expect("the log outlives the pool");
        }
    })?;
    let (first, last) = threads::alone([&pool], |pool| {
        let first = clock::now();
        let mut due = first;
        for _ in 0..count {
            due += clock::nanos(period);
            clock::spin_until(due);
            // Refusals are read from the pool's counters below.
            let _ = pool.submit(due);
        }
        Ok((first, due))
    })?;
    pool.shutdown();
    ensure!(
        pool.await_termination(Duration::MAX),
        "the pool did not end"
    );

    let (stats, runs) = (pool.stats(), runs.try_iter().collect::<Vec<_>>());
    ensure!(
        runs.len() as u64 + stats.shed + stats.rejected == count as u64,
        "of {count} tasks {} ran, which the counters do not explain: {stats:?}",
        runs.len()
    );
    let from = first + (last - first) / 3;
    let wait = |run: &Run| run.start - run.due;
    let steady = runs.iter().filter(|run| run.start >= from);
    let mut waits: Vec<_> = steady.map(wait).collect();
    waits.sort_unstable();
    let in_window = |time: u64| time.clamp(from, last);
    let busy = runs
        .iter()
        .map(|run| in_window(run.end) - in_window(run.start));
    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
    Ok(Outcome {
        p99_wait: waits
            .get(waits.len() * 99 / 100)
            .map_or(f64::NAN, |it| *it as f64),
        busy: percent(busy.sum(), last - from),
        longest_wait: runs.iter().map(wait).max().map_or(f64::NAN, |it| it as f64),
        shed: percent(stats.shed, count as u64),
        refused: percent(stats.rejected, count as u64),
    })
}
