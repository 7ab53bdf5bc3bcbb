//! Feeds, and submitting from a vector.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/recorder.rs"]
mod recorder;

mod batches;
mod flow;
mod lanes;
mod opening;
#[cfg(target_os = "linux")]
mod seccomp;
mod threads;
