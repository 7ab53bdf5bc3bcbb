//! `ringpool replay`.

use std::time::Duration;

use serde_json::json;

use crate::{
    answer::Answer,
    failure::Failure,
    goals::Goals,
    pools::Pools,
    report::{self, Outputs, Page},
    run::{self, Run},
    trace::{self, Trace},
    units,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Exit with 1 if a run loses more than this share of the arrivals, such as 0.1%
    #[arg(long, value_name = "SHARE", value_parser = units::share)]
    max_loss: Option<f64>,
    /// Exit with 1 if a run's p99 wait is longer than this
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    max_p99: Option<Duration>,
    #[command(flatten)]
    trace: trace::Options,
    #[command(flatten)]
    pools: Pools,
    #[command(flatten)]
    outputs: Outputs,
}

pub(crate) fn run(args: &Args) -> Result<Answer, Failure> {
    let pools = args.pools.combinations()?;
    let trace = Trace::read(&args.trace)?;
    let arrivals = &trace.arrivals;
    let runs = pools
        .into_iter()
        .map(|(name, config)| Run::new(name, config, arrivals));
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    args.outputs
        .prepare(args.pools.files().chain([&args.trace.trace]))?;
    let outcomes = runs
        .into_iter()
        .map(|run| run.execute(args.outputs.wants_logs()));
    let outcomes = outcomes.collect::<Result<Vec<_>, _>>()?;

    let span = trace::span(arrivals);
    let service = trace::mean_service(arrivals);
    let summary = trace.summary();
    let table = report::table("pool", &outcomes);
    let goals = Goals {
        loss: args.max_loss,
        p99_wait: args.max_p99,
    };
    let broken = |run: &run::Outcome| Some(format!("{}: {}", run.name, goals.broken_by(run)?));
    let broken_limits: Vec<_> = outcomes.iter().filter_map(broken).collect();

    let file = args.trace.title();
    args.outputs.write(&outcomes, || {
        Ok(Page::new(&format!("Replay of {file}"))
            .paragraph(&summary)
            .warnings(&trace.warnings)
            .table(&table)
            .paragraphs(&broken_limits)
            .runs(&outcomes.iter().collect::<Vec<_>>(), Some(arrivals)))
    })?;
    Ok(Answer {
        text: format!("{summary}\n\n{table}"),
        json: json!({
            "arrivals": arrivals.len(),
            "span_ms": units::millis(span),
            "mean_service_ms": units::millis(service),
            "left_out": trace.left_out,
            "warnings": trace.warnings,
            "runs": outcomes.iter().map(report::json).collect::<Vec<_>>(),
        }),
        warnings: trace.warnings.clone(),
        broken_limits,
    })
}
