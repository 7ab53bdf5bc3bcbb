//! Interleaves the contenders' trials, so that a drift in the machine's speed falls on them all.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result};

use crate::contenders::Contender;
use crate::options::Options;
use crate::report::{Report, Unit};
use crate::stats::Spread;
use crate::{interference, machine};

/// One contender's result in each round.
pub struct Series<O> {
    pub name: &'static str,
    pub rounds: Vec<O>,
}

/// Runs the rounds, each beginning with the next contender. A trial lasts `stretch` spans, and a row
/// of longer trials has a half or a third as many rounds.
pub fn run<O>(
    contenders: &[Contender<O>],
    options: &Options,
    stretch: u32,
    report: &Report,
) -> Result<Vec<Series<O>>> {
    let span = options.span * stretch;
    let rounds = options.rounds.div_ceil(stretch.min(3) as usize);
    let admitted = contenders.iter().filter(|it| options.admits(it.name));
    let mut all: Vec<_> = admitted.map(|it| (it, Vec::new())).collect();
    let count = all.len();
    let mut patience = Patience {
        left: options.patience,
        repeated: 0,
        spoilt: 0,
    };
    let mut distances = vec![machine::distance()];
    for round in 0..rounds {
        for turn in 0..count {
            let (contender, results) = &mut all[(round + turn) % count];
            results.push(patience.trial(contender, span)?);
        }
        distances.push(machine::distance());
    }
    let distance = Unit::Nanoseconds.spread(Spread::of(distances));
    report.text(&format!("Between the CPUs and back: {distance}."));
    let Patience {
        repeated, spoilt, ..
    } = patience;
    let trials = count * rounds;
    if repeated > 0 {
        report.text(&format!(
            "Trials repeated because the hypervisor took time: {repeated}."
        ));
    }
    if spoilt * 4 > trials {
        report.disturbed(&format!(
            "the hypervisor took time from {spoilt} of the {trials} trials kept"
        ));
    }
    let series = |(it, rounds): (&Contender<O>, _)| Series {
        name: it.name,
        rounds,
    };
    Ok(all.into_iter().map(series).collect())
}

/// Repeats trials from which a hypervisor took time. A trial's result has no say in that.
struct Patience {
    left: Duration,
    repeated: usize,
    spoilt: usize,
}

impl Patience {
    fn trial<O>(&mut self, contender: &Contender<O>, span: Duration) -> Result<O> {
        loop {
            let _watchdog = watchdog(contender.name, Duration::from_secs(30) + span * 20);
            let start = Instant::now();
            let (result, stolen) = interference::stolen_during(|| (contender.trial)(span));
            let result = result.context(contender.name)?;
            if stolen < 0.05 {
                return Ok(result);
            }
            if self.left.is_zero() {
                self.spoilt += 1;
                return Ok(result);
            }
            self.repeated += 1;
            self.left = self.left.saturating_sub(start.elapsed());
        }
    }
}

/// Ends the process unless the result is dropped within `limit`. Timed loops have no deadlines of
/// their own, so a lost task would otherwise hang the run.
fn watchdog(name: &'static str, limit: Duration) -> mpsc::Sender<()> {
    let (guard, dropped) = mpsc::channel();
    thread::spawn(move || {
        if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            eprintln!("Error: a trial of {name} is stuck after {limit:?}; a task may be lost");
            process::exit(1);
        }
    });
    guard
}
