//! `ringpool fit`.

mod search;

use std::{collections::BTreeSet, time::Duration};

use ringpool::config::{Capacity, Config, RateLimit};
use serde_json::json;

use crate::{
    answer::{self, Answer},
    failure::Failure,
    goals::Goals,
    pools,
    report::{self, Axis, Curve, Outputs, Page},
    run::{Outcome, Run},
    trace::{self, Trace},
    units,
};
use search::{Search, Size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The share of the arrivals that may be lost
    #[arg(long, value_name = "SHARE", default_value = "0.1%", value_parser = units::share)]
    max_loss: f64,
    /// The longest p99 wait [default: 10 × the mean service time]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    max_p99: Option<Duration>,
    /// The most workers allowed
    #[arg(long, value_name = "N", default_value = "4096")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    max_workers: u16,
    /// The most capacity allowed [default: any]
    #[arg(long, value_name = "N")]
    max_capacity: Option<usize>,
    /// The most tasks that may begin in any span of a period, such as 100/s or 50/200ms
    #[arg(long, value_name = "N/TIME", value_parser = units::rate_limit)]
    rate_limit: Option<RateLimit>,
    /// The pool's name in the printed config
    #[arg(long, default_value = "pool")]
    name: String,
    #[command(flatten)]
    trace: trace::Options,
    #[command(flatten)]
    outputs: Outputs,
}

struct Fit<'a> {
    args: &'a Args,
    trace: Trace,
    goals: Goals,
}

impl Fit<'_> {
    fn run(&self, size: Size) -> Result<Run<'_>, Failure> {
        let mut config = Config::new(&self.args.name, Capacity::Bounded(size.capacity));
        (config.core, config.max) = (Some(size.workers), Some(size.workers));
        config.rate_limit = self.args.rate_limit;
        let name = format!(
            "{}, capacity {}{}",
            pools::workers(size.workers),
            size.capacity,
            pools::rate_limit(&config)
        );
        Run::new(name, config, &self.trace.arrivals)
    }

    /// The sizes around `size`, each replayed in full.
    fn plots(&self, page: Page, size: Size) -> Result<Page, Failure> {
        let curve = |name: String, sizes: Vec<(usize, Size)>| {
            let point = |(x, size)| {
                let outcome = self.run(size)?.execute(false)?;
                Ok((x as f64, outcome.loss(), outcome.p99_wait()))
            };
            let points = sizes
                .into_iter()
                .map(point)
                .collect::<Result<_, Failure>>()?;
            Ok::<_, Failure>(Curve { name, points })
        };
        let Size { workers, capacity } = size;
        let counts = around(workers, &[0.5, 0.7, 0.85, 1.15, 1.3, 1.5, 2.0]);
        let counts = counts.filter(|n| (1..=4096).contains(n));
        let sizes = counts.map(|workers| (workers, Size { workers, capacity }));
        let by_workers = curve(format!("capacity {capacity}"), sizes.collect())?;

        let by_capacity = |workers: usize| {
            let slots = around(capacity, &[0.0, 0.25, 0.5, 0.75, 1.25, 1.5, 2.0, 3.0]);
            let sizes = slots.map(|capacity| (capacity, Size { workers, capacity }));
            curve(pools::workers(workers), sizes.collect())
        };
        let by_capacity = [workers, workers - 1]
            .into_iter()
            .filter(|&n| n > 0)
            .map(by_capacity);
        let by_capacity = by_capacity.collect::<Result<Vec<_>, _>>()?;

        let mark = |n: usize| Some(("this pool", n as f64));
        Ok(page
            .against(
                "workers",
                Axis::Count,
                &[by_workers],
                mark(workers),
                &self.goals,
            )
            .against(
                "capacity",
                Axis::Count,
                &by_capacity,
                mark(capacity),
                &self.goals,
            ))
    }
}

/// `n`, its neighbours and its multiples by `factors`, in order.
fn around(n: usize, factors: &[f64]) -> impl Iterator<Item = usize> + use<> {
    let multiples = factors
        .iter()
        .map(|factor| (n.max(2) as f64 * factor).round() as usize);
    let all = multiples.chain([n.saturating_sub(1), n, n + 1]);
    all.collect::<BTreeSet<_>>().into_iter()
}

/// The text is one TOML file, with the evidence in its comments.
pub(crate) fn run(args: &Args) -> Result<Answer, Failure> {
    let trace = Trace::read(&args.trace)?;
    args.outputs.prepare([&args.trace.trace].into_iter())?;
    let service = trace::mean_service(&trace.arrivals);
    // With no limit on the wait, one worker and a queue for the whole trace would always pass.
    let max_p99 = args.max_p99.unwrap_or(service.saturating_mul(10));
    let most = Size {
        workers: args.max_workers.into(),
        capacity: args
            .max_capacity
            .unwrap_or(usize::MAX)
            .min(trace.arrivals.len()),
    };
    let goals = Goals {
        loss: Some(args.max_loss),
        p99_wait: Some(max_p99),
    };
    let fit = Fit { args, trace, goals };

    let mut search = Search::new(most, |size| fit.run(size)?.judge(&fit.goals));
    let found = search.smallest()?;
    let mut best_of = |workers| {
        let capacity = search.best_capacity(workers)?;
        Ok::<_, Failure>(Size { workers, capacity })
    };
    // The answer, then one slot and one worker fewer; or else the pool that came closest.
    let mut sizes = vec![found.map_or_else(|| best_of(most.workers), Ok)?];
    if let Some(Size { workers, capacity }) = found {
        sizes.extend(
            capacity
                .checked_sub(1)
                .map(|capacity| Size { workers, capacity }),
        );
        sizes.extend((workers > 1).then(|| best_of(workers - 1)).transpose()?);
    }
    let execute = |&size: &Size| fit.run(size)?.execute(args.outputs.wants_logs());
    let outcomes = sizes.iter().map(execute).collect::<Result<Vec<_>, _>>()?;

    let limits = format!(
        "a loss of {} and a p99 wait of {}",
        units::percent(args.max_loss),
        units::time(max_p99)
    );
    let finding = match found {
        Some(_) => format!("The smallest pool within {limits}: {}.", outcomes[0].name),
        None => format!(
            "No pool of up to {}{} is within {limits}.",
            pools::workers(most.workers),
            args.max_capacity
                .map_or(String::new(), |n| format!(" and capacity {n}"))
        ),
    };
    let miss = |run: &Outcome| Some(format!("With {}: {}.", run.name, fit.goals.broken_by(run)?));
    let findings: Vec<_> = [finding]
        .into_iter()
        .chain(outcomes.iter().filter_map(miss))
        .collect();
    let (summary, table) = (fit.trace.summary(), report::table("pool", &outcomes));
    let config = found.map(|_| &outcomes[0].config);

    args.outputs.write(&outcomes, || {
        let page = Page::new(&format!("Fit for {}", args.trace.title()))
            .paragraph(&summary)
            .warnings(&fit.trace.warnings)
            .table(&table)
            .paragraphs(&findings);
        let runs: Vec<_> = outcomes.iter().collect();
        Ok(fit
            .plots(page, sizes[0])?
            .runs(&runs, Some(&fit.trace.arrivals)))
    })?;
    let evidence = format!("{summary}\n\n{table}\n{}", findings.join("\n"));
    Ok(Answer {
        text: answer::commented(evidence.lines(), config)?,
        json: json!({
            "core": found.map(|size| size.workers),
            "max": found.map(|size| size.workers),
            "capacity": found.map(|size| size.capacity),
            "config": config,
            "max_loss": args.max_loss,
            "max_p99_ms": units::millis(max_p99),
            "arrivals": fit.trace.arrivals.len(),
            "span_ms": units::millis(trace::span(&fit.trace.arrivals)),
            "mean_service_ms": units::millis(service),
            "left_out": fit.trace.left_out,
            "warnings": fit.trace.warnings,
            "runs": outcomes.iter().map(report::json).collect::<Vec<_>>(),
        }),
        warnings: fit.trace.warnings.clone(),
        broken_limits: Vec::from_iter(found.is_none().then(|| findings[0].clone())),
    })
}
