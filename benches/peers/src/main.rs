//! Measures ringpool beside other queues and pools, and prints the results as Markdown.
//!
//! A row (`rows`) pairs one measure (`measures`) with several contenders (`contenders`). A trial
//! starts one contender afresh, measures it and checks that its tasks ran (`tasks`). A round is one
//! trial of each contender (`rounds`).

mod clock;
mod compare;
mod contenders;
mod floods;
mod interference;
mod machine;
mod measures;
mod options;
mod plot;
mod report;
mod rounds;
mod rows;
mod stats;
mod tasks;
mod threads;

use anyhow::{Context, Result, ensure};

use crate::interference::Watch;
use crate::options::Options;
use crate::report::Report;

fn main() -> Result<()> {
    let options = Options::from_env()?;
    let mut rows = rows::all();
    for filter in &options.filters {
        ensure!(
            rows.iter().any(|row| row.id.contains(filter)),
            "no row's name contains {filter:?}; --list prints the names"
        );
    }
    rows.retain(|row| options.selects(&row.id));
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.id));
        return Ok(());
    }

    ensure!(
        machine::cpus().len() >= 2,
        "the producer and the worker need a CPU each, but this process may use only {:?}",
        machine::cpus()
    );
    let report = Report::begin(&options);
    for row in rows {
        report.row(&row.id);
        let watch = Watch::start();
        (row.run)(&options, &report).with_context(|| format!("row {}", row.id))?;
        if let Some(percent) = watch.significant() {
            report.disturbed(&format!("other processes used {percent:.0}% of the CPUs"));
        }
    }
    Ok(())
}
