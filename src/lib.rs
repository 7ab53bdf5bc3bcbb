//! A bounded worker pool on a ring buffer, for programs that cannot afford a stall or a silent loss.
//!
//! A submit follows the rules of the JDK's `ThreadPoolExecutor`: start a core worker, else queue,
//! else start a worker up to `max`, else ask the [`policy`]. It takes no lock and allocates nothing.
//! Every task runs once, comes back to its caller, or is reported as lost with a reason.
//!
//! ```
//! use ringpool::{Executor, Pool, policy};
//!
//! // Values go through the ring, and each worker owns a handler.
//! let samples = Pool::builder("telemetry")
//!     .workers(1)
//!     .capacity(4096)
//!     .policy(policy::DiscardOldest)
//!     .on_loss(|sample: f64, why| eprintln!("{sample} was {why}"))
//!     .build_with(|_worker| |sample: f64| println!("{sample}"))?;
//! samples.submit(21.5)?;
//!
//! // A pool of closures is a pool whose task type is `Job`.
//! let io: Executor = Pool::builder("io").core(4).max(16).capacity(32).build()?;
//! assert_eq!(io.spawn(|| 6 * 7)?.join()?, 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Tasks leave the queue in order, but several workers finish them in any order. Work that must
//! stay in order needs one worker, or one lane to a key, and a policy that drops nothing.
//!
//! | You have | Use |
//! |---|---|
//! | Tasks from any thread | A [`Pool`], from its [`Builder`] |
//! | A thread that is the only source of a fast stream | A [`Feed`] |
//! | State by key | [`Lanes`] |
//! | Events that several stages must each see | A [`Pipeline`] |
//!
//! [`Stats`] is the ledger, and a [`Driver`] runs any of them in tests. The manual is in the crate's
//! `docs` folder.
//!
//! # Cargo features
//!
//! None is on by default, and none touches the path of an accepted task.
//!
//! | Feature | Adds |
//! |---|---|
//! | `spill` | `spill`: a policy that keeps overflow in a file and replays it, after a crash too |
//! | `spill-redis` | A Redis Streams store for it, which several hosts can share |
//! | `spill-redis-tls` | `rediss://` URLs for that store, by rustls |
//! | `prometheus` | `prometheus`: a collector of the ledger and the latencies |
//! | `monitor` | `monitor`: a thread that reports trouble and resizes pools |
//! | `config` | `config`: settings from a file, through serde |
//! | `tracing` | `logging`: a writer for `tracing_subscriber`. `Builder::propagate_spans` |
//! | `plan` | `plan`: sizing arithmetic |
//! | `cli` | The `ringpool` command |

#[cfg(feature = "config")]
pub mod config;
mod driver;
mod engine;
mod error;
mod lanes;
#[cfg(feature = "tracing")]
pub mod logging;
#[cfg(feature = "monitor")]
pub mod monitor;
mod pipeline;
#[cfg(feature = "plan")]
pub mod plan;
pub mod policy;
mod pool;
#[cfg(feature = "prometheus")]
pub mod prometheus;
pub mod series;
#[cfg(feature = "spill")]
pub mod spill;
mod sys;
mod task;

/// The version of `hdrhistogram` that [`Distribution::to_hdr`] returns a type of.
pub use hdrhistogram;

pub use crate::driver::Driver;
pub use crate::engine::hooks::Panic;
pub use crate::engine::ledger::latency::{Distribution, Latency};
pub use crate::engine::ledger::stats::{Saturation, Stats, WorkerStats};
pub use crate::engine::lifecycle::ctl::State;
pub use crate::engine::settings::{AfterPanic, Wait};
pub use crate::engine::worker::{Exit, Handler, Idle, WorkerInfo};
pub use crate::error::BuildError;
pub use crate::lanes::{Lanes, LanesBuilder, LanesFeed};
pub use crate::pipeline::{
    Event, EventInfo, Pipeline, PipelineBuilder, PipelineRemote, PipelineStats, Publisher,
    SharedPublisher, Stage, StageStats,
};
pub use crate::pool::{
    Batch, Builder, Executor, Feed, Finished, Periodic, Pool, Remote, SubmitFuture, Submitter,
    Terminated,
};
pub use crate::task::{
    Admission, CancelOnDrop, Failure, Job, JoinError, JoinHandle, Loss, Options, Reason, Rejected,
    Reply, cancelled, now, reply,
};

/// Compiles the manual's code blocks as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/getting-started.md")]
    struct GettingStarted;
    #[doc = include_str!("../docs/jdk.md")]
    struct Jdk;
    #[doc = include_str!("../docs/policies.md")]
    struct Policies;
    #[doc = include_str!("../docs/queues.md")]
    struct Queues;
    #[doc = include_str!("../docs/feeds.md")]
    struct Feeds;
    #[doc = include_str!("../docs/pipelines.md")]
    struct Pipelines;
    #[doc = include_str!("../docs/limits.md")]
    struct Limits;
    #[doc = include_str!("../docs/control.md")]
    struct Control;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../docs/batches.md")]
    struct Batches;
    #[doc = include_str!("../docs/latency.md")]
    struct Latency;
    #[cfg(all(feature = "monitor", feature = "prometheus"))]
    #[doc = include_str!("../docs/monitoring.md")]
    struct Monitoring;
    #[cfg(feature = "config")]
    #[doc = include_str!("../docs/configuration.md")]
    struct Configuration;
    #[cfg(feature = "tracing")]
    #[doc = include_str!("../docs/services.md")]
    struct Services;
    #[cfg(feature = "plan")]
    #[doc = include_str!("../docs/sizing.md")]
    struct Sizing;
    #[cfg(feature = "spill")]
    #[doc = include_str!("../docs/spill.md")]
    struct Spill;
}
