//! The pools that the options describe.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytes;
use ringpool::{
    BuildError,
    config::{Capacity, Config, PolicyConfig, RateLimit},
};

use crate::{failure::Failure, units};

const POLICIES: &str = "abort, block, caller-runs, discard, discard-oldest";

/// `Duration::MAX`, as a config file writes it.
const FOREVER: &str = "18446744073709551615.999999999s";

/// Each option takes a list, and overrides the config files. Every combination is one pool.
#[derive(clap::Args)]
#[command(next_help_heading = "Pool (replay compares every combination of comma-separated values)")]
pub(crate) struct Pools {
    /// A TOML config, such as `plan` prints; the options below override it. May be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// A fixed number of workers [default: this machine's CPUs]
    #[arg(long, value_name = "N", value_delimiter = ',', conflicts_with_all = ["core", "max"])]
    workers: Vec<usize>,
    /// The workers that always run
    #[arg(long, value_name = "N", value_delimiter = ',')]
    core: Vec<usize>,
    /// The most workers
    #[arg(long, value_name = "N", value_delimiter = ',')]
    max: Vec<usize>,
    /// The tasks that may wait
    #[arg(
        long,
        value_name = "N",
        value_delimiter = ',',
        required_unless_present = "config"
    )]
    capacity: Vec<usize>,
    #[arg(help = format!("{POLICIES}; others need --config [default: abort]"))]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = policy)]
    policy: Vec<PolicyConfig>,
    /// The most tasks that begin in any span of a period, such as 100/s or 50/200ms
    #[arg(long, value_name = "N/TIME", value_delimiter = ',', value_parser = units::rate_limit)]
    rate_limit: Vec<RateLimit>,
}

impl Pools {
    /// Each pool, with a name that tells it from the others.
    pub(crate) fn combinations(&self) -> Result<Vec<(String, Config)>, Failure> {
        let mut pools = Vec::new();
        for path in &self.config {
            let file = path.display().to_string().replace(char::is_control, " ");
            pools.extend(
                self.overrides(read(path)?)
                    .into_iter()
                    .map(|c| (format!("{file}: "), c)),
            );
        }
        if pools.is_empty() {
            let configs = self.overrides(Config::new("pool", Capacity::Bounded(0)));
            pools.extend(configs.into_iter().map(|config| (String::new(), config)));
        }
        let named = |(file, config): (String, Config)| match describe(&config) {
            Ok(sizes) => Ok((file + &sizes, config)),
            Err(error) => Err(Failure::Input(format!("{file}{error}"))),
        };
        pools.into_iter().map(named).collect()
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.config.iter()
    }

    pub(crate) fn only(&self) -> Result<(String, Config), Failure> {
        let [pool] = self.combinations()?.try_into().map_err(|pools: Vec<_>| {
            Failure::Input(format!(
                "the options describe {} pools: give one",
                pools.len()
            ))
        })?;
        Ok(pool)
    }

    fn overrides(&self, config: Config) -> Vec<Config> {
        let all = vary(vec![config], &self.workers, |c, &n| {
            (c.workers, c.core, c.max) = (Some(n), None, None)
        });
        let all = vary(all, &self.core, |c, &n| {
            (c.core, c.max) = (Some(n), c.max.or(c.workers.take()))
        });
        let all = vary(all, &self.max, |c, &n| {
            (c.core, c.max) = (c.core.or(c.workers.take()), Some(n))
        });
        let all = vary(all, &self.capacity, |c, &n| {
            c.capacity = Capacity::Bounded(n)
        });
        let all = vary(all, &self.rate_limit, |c, &limit| {
            c.rate_limit = Some(limit)
        });
        vary(all, &self.policy, |c, policy| {
            c.policy = vec![policy.clone()]
        })
    }
}

/// The most workers that a pool built from `config` ever has.
pub(crate) fn most_workers(config: &Config) -> Result<usize, Failure> {
    let (core, max) = config
        .sizes()
        .map_err(|error| Failure::Input(error.to_string()))?;
    // Only a full queue starts workers above core, and an unbounded one is never full.
    let grows = config.eager_growth || config.capacity != Capacity::Unbounded;
    Ok(if grows { max } else { core }.max(1))
}

fn read(path: &Path) -> Result<Config, Failure> {
    let text = File::open(path).and_then(|file| io::read_to_string(DecodeReaderBytes::new(file)));
    let text = text.map_err(|error| Failure::in_file(path, error))?;
    toml::from_str(&text).map_err(|error| Failure::in_file(path, error))
}

fn policy(name: &str) -> Result<PolicyConfig, String> {
    let value: toml::Value = match name.to_lowercase().replace('-', "_").as_str() {
        "block" => toml::toml! { block.timeout = FOREVER }.into(),
        name => name.into(),
    };
    value
        .try_into()
        .map_err(|_| format!("choose from {POLICIES}, or use --config"))
}

fn vary<V>(configs: Vec<Config>, values: &[V], set: impl Fn(&mut Config, &V)) -> Vec<Config> {
    if values.is_empty() {
        return configs;
    }
    let with = |config: &Config, value| {
        let mut config = config.clone();
        set(&mut config, value);
        config
    };
    configs
        .iter()
        .flat_map(|config| values.iter().map(|value| with(config, value)))
        .collect()
}

pub(crate) fn workers(count: usize) -> String {
    format!("{count} worker{}", if count == 1 { "" } else { "s" })
}

/// The tasks a second that the rate limit allows in the long run.
pub(crate) fn most_rate(config: &Config) -> f64 {
    // The build refuses a limit with a zero in it, and says why.
    let limit = config.rate_limit.filter(|limit| limit.tasks > 0);
    limit.map_or(f64::INFINITY, |limit| {
        f64::from(limit.tasks) / limit.per.as_secs_f64()
    })
}

/// The rate limit, to follow the other parts of a pool's name.
pub(crate) fn rate_limit(config: &Config) -> String {
    let text = |limit: RateLimit| format!(", {} per {}", limit.tasks, units::time(limit.per));
    config.rate_limit.map(text).unwrap_or_default()
}

fn describe(config: &Config) -> Result<String, BuildError> {
    let workers = match config.sizes()? {
        (core, max) if core == max => workers(max),
        (core, max) => format!("{core}–{max} workers"),
    };
    let capacity = match config.capacity {
        Capacity::Bounded(n) => format!("capacity {n}"),
        Capacity::FeedsOnly => {
            let problem = "tasks are submitted here, so give the feed's size as `--capacity`";
            return Err(BuildError::new("capacity", "feeds_only", problem));
        }
        _ => "unbounded".to_owned(),
    };
    let policies: Vec<_> = config.policy.iter().map(PolicyConfig::name).collect();
    let policy = if policies.is_empty() {
        "abort".to_owned()
    } else {
        policies.join(" or ")
    };
    let limit = rate_limit(config);
    Ok(format!("{workers}, {capacity}{limit}, {policy}"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn block_waits_for_ever() {
        let Ok(PolicyConfig::Block { timeout, .. }) = policy("Block") else {
            panic!("`block` is a policy");
        };
        assert_eq!(timeout, Duration::MAX);
    }
}
