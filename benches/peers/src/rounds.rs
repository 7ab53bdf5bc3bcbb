//! Interleaves the contenders' trials, so that a drift in the machine's speed falls on them all.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};

use crate::contenders::Contender;
use crate::options::Options;

/// One contender's result in each round.
pub struct Series<O> {
    pub name: &'static str,
    pub rounds: Vec<O>,
}

/// Runs the rounds, each beginning with the next contender. A trial lasts `stretch` spans.
pub fn run<O>(
    contenders: &[Contender<O>],
    options: &Options,
    stretch: u32,
) -> Result<Vec<Series<O>>> {
    let span = options.span * stretch;
    let admitted = contenders.iter().filter(|it| options.admits(it.name));
    let mut all: Vec<_> = admitted.map(|it| (it, Vec::new())).collect();
    let count = all.len();
    for round in 0..options.rounds {
        for turn in 0..count {
            let (contender, results) = &mut all[(round + turn) % count];
            let _watchdog = watchdog(contender.name, Duration::from_secs(30) + span * 20);
            results.push((contender.trial)(span).context(contender.name)?);
        }
    }
    let series = |(it, rounds): (&Contender<O>, _)| Series {
        name: it.name,
        rounds,
    };
    Ok(all.into_iter().map(series).collect())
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
