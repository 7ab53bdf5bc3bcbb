//! A bounded worker pool on a ring buffer.

#[cfg(feature = "config")]
pub mod config;
mod engine;
#[cfg(feature = "monitor")]
pub mod monitor;
#[cfg(feature = "plan")]
pub mod plan;
pub mod policy;
mod pool;
#[cfg(feature = "spill")]
pub mod spill;

/// The version of `hdrhistogram` that [`Distribution::to_hdr`] returns a type of.
pub use hdrhistogram;

pub use crate::engine::ctl::State;
pub use crate::engine::error::BuildError;
pub use crate::engine::hooks::Panic;
pub use crate::engine::latency::{Distribution, Latency};
pub use crate::engine::settings::Wait;
pub use crate::engine::stats::{Saturation, Stats, WorkerStats};
pub use crate::engine::task::{
    Admission, Job, JoinError, JoinHandle, Loss, Options, Reason, Rejected,
};
pub use crate::engine::worker::{Handler, WorkerInfo};
pub use crate::pool::{Builder, Executor, Pool, Remote, SubmitFuture, Submitter};

/// Compiles the manual's code blocks as tests.
#[cfg(doctest)]
mod manual {}
