//! Pipelines, through the public API.

extern crate common;

mod allocations;
mod building;
mod closing;
mod driven;
#[path = "../common/heap.rs"]
mod heap;
mod panics;
mod records;
mod shared;
mod slots;
mod threads;

use common::Log;
use ringpool::{Pipeline, Stage};

/// A stage that notes each event.
fn noting(name: &str, log: &Log<u64>) -> Stage<u64> {
    let log = log.clone();
    Stage::new(name, move |event: &u64| log.push(*event))
}

fn idle(name: &str) -> Stage<u64> {
    Stage::new(name, |_: &u64| {})
}

fn handled(pipeline: &Pipeline) -> Vec<u64> {
    let stages = pipeline.stats().stages;
    stages.iter().map(|stage| stage.handled).collect()
}

fn up_to(end: u64) -> Vec<u64> {
    (0..end).collect()
}
