//! The results of runs: as a table, as JSON, as a page and as HdrHistogram logs.

mod axis;
mod page;
mod plot;

use std::{
    fs::{self, File},
    path::PathBuf,
};

use serde_json::{Map, Value, json};

use crate::{
    answer::Table,
    failure::Failure,
    run::{Outcome, Times},
    units,
};
pub(crate) use axis::Axis;
pub(crate) use page::{Curve, Page};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Outputs {
    /// Write one self-contained HTML page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write HdrHistogram logs here: N-wait.hlog and N-latency.hlog for row N of the table
    #[arg(long, value_name = "DIR")]
    hdr_logs: Option<PathBuf>,
}

impl Outputs {
    pub(crate) fn wants_logs(&self) -> bool {
        self.hdr_logs.is_some()
    }

    /// Finds a path that cannot be written, or is one of the `inputs`, before the runs.
    pub(crate) fn prepare<'a>(
        &self,
        mut inputs: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<(), Failure> {
        if let Some(dir) = &self.hdr_logs {
            fs::create_dir_all(dir).map_err(|error| Failure::writing(dir, &error))?;
        }
        if let Some(path) = &self.report {
            let real = |path: &PathBuf| fs::canonicalize(path).ok();
            if real(path).is_some() && inputs.any(|input| real(input) == real(path)) {
                let problem = "the report would overwrite this input: give --report another name";
                return Err(Failure::in_file(path, problem));
            }
            let probe = match File::create_new(path) {
                Ok(_) => fs::remove_file(path),
                Err(_) => File::options()
                    .append(true)
                    .create(true)
                    .open(path)
                    .map(drop),
            };
            probe.map_err(|error| Failure::writing(path, &error))?;
        }
        Ok(())
    }

    pub(crate) fn write(
        &self,
        runs: &[Outcome],
        page: impl FnOnce() -> Result<Page, Failure>,
    ) -> Result<(), Failure> {
        let save = |path: &PathBuf, bytes: &[u8]| {
            fs::write(path, bytes).map_err(|error| Failure::writing(path, &error))
        };
        if let Some(dir) = &self.hdr_logs {
            for (row, run) in (1..).zip(runs) {
                save(&dir.join(format!("{row}-wait.hlog")), run.wait.log())?;
                save(&dir.join(format!("{row}-latency.hlog")), run.latency.log())?;
            }
        }
        self.report
            .as_ref()
            .map_or(Ok(()), |path| save(path, page()?.finish().as_bytes()))
    }
}

pub(crate) fn table(subject: &str, runs: &[Outcome]) -> Table {
    let header = [
        subject, "ran", "lost", "loss", "wait p50", "p90", "p99", "p99.9", "max", "depth",
        "workers",
    ];
    let row = |run: &Outcome| {
        let counts = [
            run.wait.count().to_string(),
            run.lost().to_string(),
            units::percent(run.loss()),
        ];
        let waits = [0.5, 0.9, 0.99, 0.999, 1.0].map(|q| units::time(run.wait.quantile(q)));
        let peaks = [
            run.timeline.peak_depth().to_string(),
            run.stats.largest_workers.to_string(),
        ];
        [&[run.name.clone()][..], &counts, &waits, &peaks].concat()
    };
    Table {
        header: header.map(String::from).into(),
        rows: runs.iter().map(row).collect(),
    }
}

pub(crate) fn json(run: &Outcome) -> Value {
    let gauges = [
        ("queued", run.stats.queued),
        ("running", run.stats.running),
        ("largest_workers", run.stats.largest_workers),
    ];
    let counters = run
        .stats
        .counters()
        .map(|(name, n)| (name.to_owned(), json!(n)));
    let stats: Map<_, _> = counters
        .chain(gauges.map(|(name, n)| (name.to_owned(), json!(n))))
        .collect();
    let points = run.timeline.points();
    json!({
        "name": run.name,
        "config": run.config,
        "stats": stats,
        "lost": run.lost(),
        "loss": run.loss(),
        "wait_ms": percentiles(&run.wait),
        "latency_ms": percentiles(&run.latency),
        "peak_depth": run.timeline.peak_depth(),
        "timeline": {
            "step_ms": units::millis(run.timeline.step()),
            "depth": points.iter().map(|point| point.depth).collect::<Vec<_>>(),
            "lost": points.iter().map(|point| point.lost).collect::<Vec<_>>(),
        },
    })
}

fn percentiles(times: &Times) -> Value {
    let at = |q| units::millis(times.quantile(q));
    json!({
        "count": times.count(),
        "mean": units::millis(times.mean()),
        "p50": at(0.5),
        "p90": at(0.9),
        "p99": at(0.99),
        "p999": at(0.999),
        "max": at(1.0),
    })
}
