//! `ringpool plan`.

use std::time::Duration;

use ringpool::{
    config::{Capacity, Config, PolicyConfig},
    plan::{Advice, Limit, Load, Plan, WhenFull, plan},
};
use serde_json::{Value, json};

use crate::{
    answer::{self, Answer},
    failure::Failure,
    units,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Tasks a second, at the peak
    #[arg(long, value_parser = units::positive)]
    rate: f64,
    /// How long a task holds a worker, on average
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    service: Duration,
    /// The tolerated wait: a hiccup to ride out [default: the service time, without --slowdown]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    wait: Option<Duration>,
    /// The service time while a dependency is slow
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    slowdown: Option<Duration>,
    /// The upstream timeout, within which a full queue must drain
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// The memory that each task holds, such as 64KiB
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    task_memory: Option<u64>,
    /// The memory that all tasks may hold [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, requires = "task_memory")]
    memory_limit: Option<u64>,
    /// How soon a full queue must clear [default: 10 × the longest of service, wait and slowdown]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    recover: Option<Duration>,
    /// The share of random arrivals that may find the pool full [default: 0.1%]
    #[arg(long, value_name = "SHARE", value_parser = units::share)]
    max_loss: Option<f64>,
    /// The most workers allowed [default: 4096]
    #[arg(long, value_name = "N")]
    max_workers: Option<usize>,
    /// The part of the service time spent on a CPU, for the rule of thumb [default: all of it]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    compute: Option<Duration>,
    /// The CPUs of the target machine; with --compute, a limit [default: this machine's]
    #[arg(long, value_name = "N")]
    cpus: Option<usize>,
    /// The callers may be held up, so a full pool can run a task in its caller
    #[arg(long)]
    callers_may_block: bool,
    /// The pool's name in the printed config
    #[arg(long, default_value = "pool")]
    name: String,
}

impl Args {
    fn load(&self) -> Load {
        fn with<T>(load: Load, set: fn(Load, T) -> Load, value: Option<T>) -> Load {
            value.into_iter().fold(load, set)
        }
        let load = Load::new(self.rate, self.service).callers_may_block(self.callers_may_block);
        let load = with(load, Load::wait, self.wait);
        let load = with(load, Load::slowdown, self.slowdown);
        let load = with(load, Load::timeout, self.timeout);
        let load = with(load, Load::task_memory, self.task_memory);
        let load = with(load, Load::memory_limit, self.memory_limit);
        let load = with(load, Load::recover, self.recover);
        let load = with(load, Load::max_workers, self.max_workers);
        let load = with(load, Load::max_loss, self.max_loss);
        let load = with(load, Load::compute, self.compute);
        with(load, Load::cpus, self.cpus)
    }
}

/// The text is one TOML file, with the arithmetic in its comments.
pub(crate) fn run(args: &Args) -> Result<Answer, Failure> {
    let plan = plan(&args.load()).map_err(|error| Failure::Input(error.to_string()))?;
    let config = config(&args.name, &plan);
    let over = "a limit cannot be met: see the step marked OVER".to_owned();
    let rule = plan.rule_of_thumb;
    Ok(Answer {
        text: answer::commented(plan.steps.iter().map(String::as_str), Some(&config))?,
        json: json!({
            "core": plan.core,
            "max": plan.max,
            "capacity": plan.capacity,
            "policy": config.policy[0].name(),
            "needed": plan.needed,
            "advice": if plan.advice == Advice::Reject { "reject" } else { "queue" },
            "limits": {
                "drain_ms": time_limit(plan.drain),
                "recovery_ms": time_limit(plan.recovery),
                "memory_bytes": plan.memory.map(limit),
                "loss": limit(plan.loss),
                "cpus": plan.cpus.map(limit),
            },
            "rule_of_thumb": { "core": rule.core, "max": rule.max, "capacity": rule.capacity },
            "steps": plan.steps,
            "config": config,
        }),
        warnings: Vec::new(),
        broken_limits: Vec::from_iter((!plan.within_limits()).then_some(over)),
    })
}

fn config(name: &str, plan: &Plan) -> Config {
    let mut config = Config::new(name, Capacity::Bounded(plan.capacity));
    config.core = Some(plan.core);
    config.max = Some(plan.max);
    // Otherwise the workers above core start only at a full queue, and a lesser backlog stands.
    config.eager_growth = plan.max > plan.core;
    config.policy = vec![match plan.policy {
        WhenFull::CallerRuns => PolicyConfig::CallerRuns,
        _ => PolicyConfig::Abort,
    }];
    config
}

fn limit<T: Copy + PartialOrd + Into<Value>>(limit: Limit<T>) -> Value {
    let (value, bound) = (limit.value.into(), limit.limit.map(Into::into));
    json!({ "value": value, "limit": bound, "holds": limit.holds() })
}

fn time_limit(time: Limit<Duration>) -> Value {
    let finite = (time.value != Duration::MAX).then_some(time.value);
    json!({
        "value": finite.map(units::millis),
        "limit": time.limit.map(units::millis),
        "holds": time.holds(),
    })
}
