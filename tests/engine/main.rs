//! The engine's promises, tested through the public API.

extern crate common;

mod rig;

mod admission;
mod builder;
mod delays;
mod durations;
mod flush;
mod futures;
mod handlers;
mod handles;
mod jobs;
mod own_policies;
mod panics;
mod priorities;
#[cfg(target_os = "linux")]
mod process;
mod races;
mod reports;
mod shutdown;
mod sizing;
mod types;
mod waiting;
