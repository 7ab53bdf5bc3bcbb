//! `ringpool sweep`.

use std::time::Duration;

use ringpool::config::Config;
use serde_json::json;

use crate::{
    answer::Answer,
    failure::Failure,
    goals::Goals,
    pools::{self, Pools},
    report::{self, Axis, Curve, Outputs, Page},
    run::{Outcome, Run},
    trace::{self, Arrival},
    units,
};

/// The rate rises in this many equal steps to what the pool can serve.
const STEPS: f64 = 8.0;
/// The search ends when the rates on either side of the knee are within this factor.
const RESOLUTION: f64 = 1.03;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long a task holds a worker, on average
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    service: Duration,
    /// How the service time varies
    #[arg(long, value_name = "SPREAD", default_value = "constant")]
    service_spread: Spread,
    /// How the gap between arrivals varies; exponential gaps are Poisson arrivals
    #[arg(long, value_name = "SPREAD", default_value = "exponential")]
    gap_spread: Spread,
    /// The first rate, in tasks a second [default: an eighth of workers ÷ service]
    #[arg(long, value_name = "RATE", value_parser = units::positive)]
    from: Option<f64>,
    /// The arrivals in each step [default: 200 to a worker, from 5000 to 200000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(100..=trace::MAX_LINES as i64))]
    tasks: Option<u32>,
    /// Past the knee, the pool loses more than this share of the arrivals
    #[arg(long, value_name = "SHARE", default_value = "1%", value_parser = units::share)]
    max_loss: f64,
    /// Past the knee, the p99 wait is longer than this [default: 10 × the service time]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    max_p99: Option<Duration>,
    /// The seed of the random gaps and service times
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,
    #[command(flatten)]
    pools: Pools,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Spread {
    Constant,
    Exponential,
}

impl Spread {
    /// `n` factors whose mean is exactly 1, so that a step offers the load it names.
    fn draw(self, n: usize, rng: &mut fastrand::Rng) -> Vec<f64> {
        let Self::Exponential = self else {
            return vec![1.0; n];
        };
        let draws: Vec<_> = (0..n).map(|_| -(1.0 - rng.f64()).ln()).collect();
        let mean = draws.iter().sum::<f64>() / n as f64;
        draws.into_iter().map(|draw| draw / mean).collect()
    }
}

struct Step {
    rate: f64,
    outcome: Outcome,
    /// Why this rate is past the knee, if it is.
    overload: Option<String>,
}

struct Sweep<'a> {
    args: &'a Args,
    config: Config,
    goals: Goals,
    /// The rate at which every worker is always busy, or else the rate limit.
    ceiling: f64,
    tasks: usize,
}

impl<'a> Sweep<'a> {
    fn new(args: &'a Args, config: Config) -> Result<Self, Failure> {
        if args.service.is_zero() || args.service > trace::MAX_SPAN {
            let service = args.service;
            return Err(Failure::Input(format!(
                "--service is {service:?}: give 1ns to 366 days"
            )));
        }
        let workers = pools::most_workers(&config)?;
        let ceiling = (workers as f64 / args.service.as_secs_f64()).min(pools::most_rate(&config));
        Ok(Self {
            args,
            config,
            goals: Goals {
                loss: Some(args.max_loss),
                p99_wait: Some(args.max_p99.unwrap_or(args.service * 10)),
            },
            ceiling,
            tasks: args
                .tasks
                .map_or(workers.saturating_mul(200).clamp(5_000, 200_000), |n| {
                    n as usize
                }),
        })
    }

    /// Raises the rate until a step is past the knee, then bisects. Returns the steps by rate.
    fn search(&self) -> Result<Vec<Step>, Failure> {
        let mut steps = Vec::new();
        let (mut below, mut above) = (None, None);
        let mut rate = self.args.from.unwrap_or(self.ceiling / STEPS);
        loop {
            let step = self.step(rate)?;
            *(if step.overload.is_some() {
                &mut above
            } else {
                &mut below
            }) = Some(rate);
            steps.push(step);
            rate = match (below, above) {
                (Some(below), None) => below + self.ceiling / STEPS,
                (Some(below), Some(above)) if above / below > RESOLUTION => {
                    f64::sqrt(below * above)
                }
                // Even the first rate was too high.
                (None, Some(above)) if above > self.ceiling / 1000.0 => {
                    self.ceiling.min(above) / 2.0
                }
                _ => break,
            };
        }
        steps.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        Ok(steps)
    }

    fn step(&self, rate: f64) -> Result<Step, Failure> {
        let (name, arrivals) = (format!("{}/s", units::figure(rate)), self.arrivals(rate));
        let run = Run::new(name, self.config.clone(), &arrivals)?;
        let outcome = run.execute(self.args.outputs.wants_logs())?;
        // A step can be too short for a slowly growing backlog to break a limit.
        let unsustainable = || {
            (rate > self.ceiling * (1.0 + 1e-9))
                .then(|| "tasks arrive faster than the workers serve them".to_owned())
        };
        let overload = self.goals.broken_by(&outcome).or_else(unsustainable);
        Ok(Step {
            rate,
            outcome,
            overload,
        })
    }

    /// Every step has the same random draws, so that only the rate differs between them.
    fn arrivals(&self, rate: f64) -> Vec<Arrival> {
        let mut rng = fastrand::Rng::with_seed(self.args.seed);
        let gaps = self.args.gap_spread.draw(self.tasks, &mut rng);
        let services = self.args.service_spread.draw(self.tasks, &mut rng);
        let mut elapsed = 0.0;
        let arrival = |(gap, service)| {
            let due = units::divide(Duration::from_secs_f64(elapsed), rate);
            elapsed += gap;
            Arrival {
                due,
                service: self.args.service.mul_f64(service),
            }
        };
        gaps.into_iter().zip(services).map(arrival).collect()
    }
}

pub(crate) fn run(args: &Args) -> Result<Answer, Failure> {
    let (name, config) = args.pools.only()?;
    let sweep = Sweep::new(args, config)?;
    args.outputs.prepare(args.pools.files())?;
    let steps = sweep.search()?;

    let past = steps.partition_point(|step| step.overload.is_none());
    let knee = past.checked_sub(1).map(|index| steps[index].rate);
    let beyond = format!(
        "At {}, {}.",
        steps[past].outcome.name,
        steps[past].overload.as_deref().unwrap_or_default()
    );
    let finding = match knee {
        Some(rate) => format!(
            "The knee is at {}/s, {} of the {}/s that the pool can serve. {beyond}",
            units::figure(rate),
            units::percent(rate / sweep.ceiling),
            units::figure(sweep.ceiling)
        ),
        None => format!("No rate is within the limits. {beyond}"),
    };
    let summary = format!(
        "{name}; service {}; {} arrivals a step",
        units::time(args.service),
        sweep.tasks
    );
    let step_json = |step: &Step| {
        let mut json = report::json(&step.outcome);
        json["rate"] = json!(step.rate);
        json["overload"] = json!(step.overload);
        json
    };
    let runs: Vec<_> = steps.iter().map(step_json).collect();
    let (rates, outcomes): (Vec<_>, Vec<_>) =
        steps.into_iter().map(|s| (s.rate, s.outcome)).unzip();
    let table = report::table("rate", &outcomes);

    args.outputs.write(&outcomes, || {
        let mut shown = vec![
            past.saturating_sub(2),
            past.saturating_sub(1),
            past,
            outcomes.len() - 1,
        ];
        shown.dedup();
        let shown: Vec<_> = shown.into_iter().map(|index| &outcomes[index]).collect();
        let point = |(&rate, run): (_, &Outcome)| (rate, run.loss(), run.p99_wait());
        let curve = Curve {
            name: name.clone(),
            points: rates.iter().zip(&outcomes).map(point).collect(),
        };
        let mark = knee.map(|rate| ("knee", rate));
        Ok(Page::new("Load sweep")
            .paragraph(&summary)
            .paragraph(&finding)
            .table(&table)
            .against("load", Axis::Rate, &[curve], mark, &sweep.goals)
            .runs(&shown, None))
    })?;
    let no_knee = "no rate is within --max-loss and --max-p99".to_owned();
    Ok(Answer {
        text: format!("{summary}\n\n{table}\n{finding}"),
        json: json!({ "knee": knee, "ceiling": sweep.ceiling, "runs": runs }),
        warnings: Vec::new(),
        broken_limits: Vec::from_iter(knee.is_none().then_some(no_knee)),
    })
}
