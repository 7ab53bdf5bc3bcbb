//! Builds pool after pool with random settings, abuses each from more threads than there are CPUs,
//! and checks that every task had one ending and that the ledger agrees.
//!
//! ```text
//! cargo run --release --example stress -- --seed 1 --tasks 1000000000 --lifetimes 100000
//! ```
//!
//! A seed fixes each lifetime's settings and each producer's choices, but not the scheduling. With
//! `--features spill`, some lifetimes use the durable spill. The report at the end says how many
//! tasks each setting had.
//!
//! Producers and workers yield often, so on a busy machine a run takes far longer than its CPU time.

mod audit;
mod book;
mod cargo;
mod coverage;
mod heap;
mod lanes;
mod life;
mod limits;
mod operator;
mod pipeline;
mod producer;
mod scenario;
mod sink;
#[cfg(feature = "spill")]
mod spill;
mod system;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use ringpool::Job;

use crate::book::{Tally, Ticket};
use crate::coverage::Coverage;
use crate::pipeline::Plan;
use crate::scenario::{Scenario, one_in};
use crate::system::{Footprint, Watchdog};

const USAGE: &str = "usage: stress [--seed N] [--tasks N] [--lifetimes N] [--repeat LIFETIME_SEED]";
/// How much the heap in use may grow after the first report, for what is set up once.
const HEAP_SLACK: usize = 32 << 10;
/// The same for resident memory, which includes what the allocator keeps for later.
const RESIDENT_SLACK_KIB: u64 = 128 << 10;

/// The run ends when it has reached both `tasks` and `lifetimes`.
struct Settings {
    seed: u64,
    tasks: u64,
    lifetimes: u64,
    /// Gives every lifetime this seed, to chase a fault.
    repeat: Option<u64>,
}

impl Settings {
    fn from_arguments() -> Result<Self> {
        let mut settings = Self {
            seed: fastrand::u64(..),
            tasks: 20_000_000,
            lifetimes: 2_000,
            repeat: None,
        };
        let mut arguments = std::env::args().skip(1);
        while let Some(option) = arguments.next() {
            let setting = match option.as_str() {
                "--seed" => &mut settings.seed,
                "--tasks" => &mut settings.tasks,
                "--lifetimes" => &mut settings.lifetimes,
                "--repeat" => settings.repeat.insert(0),
                _ => bail!("unknown option `{option}`\n{USAGE}"),
            };
            let value = arguments.next().unwrap_or_default();
            *setting = (value.parse())
                .with_context(|| format!("`{option}` needs a whole number, not `{value}`"))?;
        }
        Ok(settings)
    }
}

/// Runs one pool from its build to its end, with about `tasks` tasks. It also names the settings.
fn live(seed: u64, tasks: u64, watchdog: &Watchdog) -> Result<(Tally, Vec<String>)> {
    let mut rng = Rng::with_seed(seed);
    #[cfg(feature = "spill")]
    if Rng::with_seed(!seed).u32(..200) == 0 {
        let label = format!("lifetime {seed}, with a spill");
        watchdog.expect_end_of(label.clone());
        return Ok((spill::live(&mut rng).context(label)?, vec!["spill".into()]));
    }
    if one_in(&mut rng, 12) {
        let label = format!("lifetime {seed}, with lanes");
        watchdog.expect_end_of(label.clone());
        let tally = lanes::live(&mut rng, tasks).context(label)?;
        return Ok((tally, vec!["lanes".into()]));
    }
    if one_in(&mut rng, 12) {
        let plan = Plan::draw(&mut rng, tasks);
        let label = format!("lifetime {seed}: {plan:?}");
        watchdog.expect_end_of(label.clone());
        return Ok((plan.live(&mut rng).context(label)?, plan.settings()));
    }
    let scenario = Scenario::draw(&mut rng, tasks);
    let label = format!("lifetime {seed}: {scenario:?}");
    watchdog.expect_end_of(label.clone());
    let tally = if scenario.closures {
        life::live::<Job>(&scenario, &mut rng)
    } else {
        life::live::<Ticket>(&scenario, &mut rng)
    };
    Ok((tally.context(label)?, scenario.settings()))
}

fn run() -> Result<()> {
    let settings = Settings::from_arguments()?;
    println!("seed {}", settings.seed);
    let watchdog = Watchdog::start();
    let (start, at_start) = (Instant::now(), Footprint::read()?);
    let mut rng = Rng::with_seed(settings.seed);
    let (mut total, mut lifetimes) = (Tally::default(), 0);
    let mut coverage = Coverage::default();
    let (mut tenths_reported, mut first_heap, mut first_resident) = (0, None, None);
    while tenths_reported < 10 {
        let tasks_left = settings.tasks.saturating_sub(total.tasks());
        let share = tasks_left / settings.lifetimes.saturating_sub(lifetimes).max(1);
        let seed = settings.repeat.unwrap_or_else(|| rng.u64(..));
        let born = Instant::now();
        let (tally, names) = live(seed, share, &watchdog)?;
        coverage.add(names, tally, born.elapsed());
        total += tally;
        lifetimes += 1;

        let tenths_of = |done: u64, goal: u64| (done * 10).checked_div(goal).unwrap_or(10);
        let tenths =
            tenths_of(total.tasks(), settings.tasks).min(tenths_of(lifetimes, settings.lifetimes));
        if tenths > tenths_reported {
            tenths_reported = tenths;
            let seconds = start.elapsed().as_secs_f64();
            let footprint = at_start.map(Footprint::back_to).transpose()?.flatten();
            let (tasks, heap) = (total.tasks(), heap::bytes_in_use());
            print!(
                "{seconds:7.1} s {lifetimes:>7} lifetimes {tasks:>11} tasks {heap:>6} B of heap"
            );
            match footprint {
                Some(Footprint {
                    resident_kib,
                    threads,
                }) => {
                    println!(" {resident_kib:>7} KiB resident {threads:>2} threads");
                    let limit = *first_resident.get_or_insert(resident_kib) + RESIDENT_SLACK_KIB;
                    ensure!(resident_kib <= limit, "resident memory keeps growing");
                }
                None => println!(),
            }
            let limit = *first_heap.get_or_insert(heap) + HEAP_SLACK;
            ensure!(heap <= limit, "the heap keeps growing");
        }
    }
    println!("\n{coverage}\n{total}Every task had one ending, and every ledger added up.");
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("stress: {error:#}");
            ExitCode::FAILURE
        }
    }
}
