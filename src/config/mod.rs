//! A pool described in a file.
//!
//! [`Config`] reads from any self-describing serde format. `docs/configuration.md` lists the keys.
//!
//! ```
//! use ringpool::config::Config;
//!
//! let config: Config = toml::from_str(
//!     r#"
//!     name = "io"
//!     core = 2
//!     max = 8
//!     capacity = 64
//!     keep_alive = "30s"
//!     policy = "caller_runs"
//!     "#,
//! )?;
//! let pool = config.builder()?.build()?;
//! assert_eq!(pool.spawn(|| 6 * 7)?.join()?, 42);
//!
//! let mut larger = config.clone();
//! larger.max = Some(16);
//! larger.apply(&pool.remote(), &config)?;
//! assert_eq!(pool.stats().max, 16);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod apply;
mod batch;
mod build;
mod format;
mod levels;
mod policy;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AfterPanic, Wait};
pub use batch::BatchConfig;
use format::{is_default, key};
pub use policy::PolicyConfig;

/// The settings of a pool. A field does what the [`Builder`](crate::Builder) method of its name
/// does, and `None` leaves that method's default.
///
/// Only `capacity` is required. An unknown key or a malformed value fails to deserialize, and a
/// value out of range fails to build; either error names the key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The pool's name; `"pool"` by default.
    #[serde(default = "default_name", with = "key::name")]
    pub name: String,
    /// A fixed number of workers. It excludes `core` and `max`.
    #[serde(default, with = "key::workers", skip_serializing_if = "is_default")]
    pub workers: Option<usize>,
    /// The workers that stay when idle.
    #[serde(default, with = "key::core", skip_serializing_if = "is_default")]
    pub core: Option<usize>,
    /// The most workers.
    #[serde(default, with = "key::max", skip_serializing_if = "is_default")]
    pub max: Option<usize>,
    /// The tasks that may wait.
    #[serde(with = "key::capacity")]
    pub capacity: Capacity,
    /// By priority level, the most tasks of that level that may wait.
    #[serde(
        default,
        with = "key::capacity_for",
        skip_serializing_if = "is_default"
    )]
    pub capacity_for: BTreeMap<u8, usize>,
    /// The most that [`apply`](Self::apply) can raise `capacity` to.
    #[serde(
        default,
        with = "key::max_capacity",
        skip_serializing_if = "is_default"
    )]
    pub max_capacity: Option<usize>,
    /// The most that the queued tasks may weigh. It needs
    /// [`builder_with_weigh`](Self::builder_with_weigh).
    #[serde(default, with = "key::max_bytes", skip_serializing_if = "is_default")]
    pub max_bytes: Option<usize>,
    /// How long a worker above `core` stays idle; 60 s by default.
    #[serde(default = "default_keep_alive", with = "key::keep_alive")]
    pub keep_alive: Duration,
    /// Start core workers as tasks arrive.
    #[serde(default, with = "key::lazy_start", skip_serializing_if = "is_default")]
    pub lazy_start: bool,
    /// Begin nothing before `resume`.
    #[serde(
        default,
        with = "key::start_paused",
        skip_serializing_if = "is_default"
    )]
    pub start_paused: bool,
    /// Start workers up to `max` before queueing.
    #[serde(
        default,
        with = "key::eager_growth",
        skip_serializing_if = "is_default"
    )]
    pub eager_growth: bool,
    /// What an idle worker does.
    #[serde(default, with = "key::wait", skip_serializing_if = "is_default")]
    pub wait: Wait,
    /// The CPUs to pin the workers to.
    #[serde(default, with = "key::pin", skip_serializing_if = "is_default")]
    pub pin: Option<Vec<usize>>,
    /// A worker's stack, in bytes.
    #[serde(default, with = "key::stack_size", skip_serializing_if = "is_default")]
    pub stack_size: Option<usize>,
    /// The most tasks between two calls of a handler's `end_of_batch`.
    #[serde(default, with = "key::max_batch", skip_serializing_if = "is_default")]
    pub max_batch: Option<usize>,
    /// The time between calls of a handler's `tick`.
    #[serde(default, with = "key::tick_every", skip_serializing_if = "is_default")]
    pub tick_every: Option<Duration>,
    /// Record queue wait and run time.
    #[serde(
        default,
        with = "key::record_latency",
        skip_serializing_if = "is_default"
    )]
    pub record_latency: bool,
    /// Record them for one task in so many.
    #[serde(
        default,
        with = "key::sample_latency",
        skip_serializing_if = "is_default"
    )]
    pub sample_latency: Option<u32>,
    /// What the pool does when a handler panics.
    #[serde(default, with = "key::after_panic", skip_serializing_if = "is_default")]
    pub after_panic: Option<AfterPanic>,
    /// The number of priority levels.
    #[serde(default, with = "key::priorities", skip_serializing_if = "is_default")]
    pub priorities: Option<usize>,
    /// By priority level, the slots that are kept for that level and those above it.
    #[serde(default, with = "key::reserve", skip_serializing_if = "is_default")]
    pub reserve: BTreeMap<u8, usize>,
    /// Take tasks that are due later.
    #[serde(default, with = "key::delays", skip_serializing_if = "is_default")]
    pub delays: bool,
    /// Take tasks that have a deadline.
    #[serde(default, with = "key::deadlines", skip_serializing_if = "is_default")]
    pub deadlines: bool,
    /// The wait after which a task expires.
    #[serde(default, with = "key::max_wait", skip_serializing_if = "is_default")]
    pub max_wait: Option<Duration>,
    /// By priority level, a wait in place of `max_wait`.
    #[serde(
        default,
        with = "key::max_wait_for",
        skip_serializing_if = "is_default"
    )]
    pub max_wait_for: BTreeMap<u8, Duration>,
    /// Shed tasks while the queue stays slow.
    #[serde(default, with = "key::shed", skip_serializing_if = "is_default")]
    pub shed: Option<Shed>,
    /// The most tasks that begin in any span of a period.
    #[serde(default, with = "key::rate_limit", skip_serializing_if = "is_default")]
    pub rate_limit: Option<RateLimit>,
    /// The policies for a full pool. Each gets what the one before it hands back.
    #[serde(default = "default_policy", with = "key::policy")]
    pub policy: Vec<PolicyConfig>,
    /// The batches of a pool that has a sink. Read it with [`batch`](Self::batch()).
    #[serde(default, with = "key::batch", skip_serializing_if = "is_default")]
    pub batch: Option<BatchConfig>,
}

impl Config {
    /// A config with every other key at its default.
    pub fn new(name: impl Into<String>, capacity: Capacity) -> Self {
        Self {
            name: name.into(),
            workers: None,
            core: None,
            max: None,
            capacity,
            capacity_for: BTreeMap::new(),
            max_capacity: None,
            max_bytes: None,
            keep_alive: default_keep_alive(),
            lazy_start: false,
            start_paused: false,
            eager_growth: false,
            wait: Wait::default(),
            pin: None,
            stack_size: None,
            max_batch: None,
            tick_every: None,
            record_latency: false,
            sample_latency: None,
            after_panic: None,
            priorities: None,
            reserve: BTreeMap::new(),
            delays: false,
            deadlines: false,
            max_wait: None,
            max_wait_for: BTreeMap::new(),
            shed: None,
            rate_limit: None,
            policy: default_policy(),
            batch: None,
        }
    }
}

fn default_name() -> String {
    "pool".to_owned()
}

fn default_keep_alive() -> Duration {
    Duration::from_secs(60)
}

fn default_policy() -> Vec<PolicyConfig> {
    vec![PolicyConfig::Abort]
}

/// How many tasks may wait. In a file it is a number, `"unbounded"` or `"feeds_only"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capacity {
    /// Exactly this many.
    Bounded(usize),
    /// As many as memory holds.
    Unbounded,
    /// None but those in feeds, as under [`Builder::feeds_only`](crate::Builder::feeds_only).
    FeedsOnly,
}

/// The arguments of [`Builder::rate_limit`](crate::Builder::rate_limit).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RateLimit {
    /// The most tasks that begin.
    #[serde(with = "key::tasks")]
    pub tasks: u32,
    /// The period.
    #[serde(with = "key::per")]
    pub per: Duration,
}

impl RateLimit {
    /// No more than `tasks` begin in any span of `per`.
    pub fn new(tasks: u32, per: Duration) -> Self {
        Self { tasks, per }
    }
}

/// The arguments of [`Builder::shed`](crate::Builder::shed).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Shed {
    /// The wait that the queue should stay under.
    #[serde(with = "key::target")]
    pub target: Duration,
    /// How long it may stay over before tasks are shed.
    #[serde(with = "key::interval")]
    pub interval: Duration,
}

impl Shed {
    /// Sheds once the wait has stayed over `target` for `interval`.
    pub fn new(target: Duration, interval: Duration) -> Self {
        Self { target, interval }
    }
}
