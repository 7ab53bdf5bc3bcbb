//! Feeds, and submitting from a vector.

extern crate common;

mod batches;
mod flow;
mod lanes;
mod opening;
#[cfg(target_os = "linux")]
mod seccomp;
mod threads;

use common::recorder;
