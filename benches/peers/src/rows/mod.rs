//! Everything that is measured, one group to a file.

mod batches;
mod closures;
mod conflation;
mod feeds;
mod instructions;
mod latency;
mod limits;
mod logging;
mod pipelines;
mod policies;
mod producers;
mod settings;
mod shedding;
mod spinning;
mod tasks;
mod threads;

use anyhow::Result;

use crate::options::Options;
use crate::report::Report;

type Run = dyn Fn(&Options, &Report) -> Result<()>;

pub struct Row {
    pub id: String,
    pub run: Box<Run>,
}

impl Row {
    pub fn new(
        id: impl Into<String>,
        run: impl Fn(&Options, &Report) -> Result<()> + 'static,
    ) -> Self {
        let (id, run) = (id.into(), Box::new(run));
        Self { id, run }
    }
}

pub fn all() -> Vec<Row> {
    let mut rows = Vec::new();
    if cfg!(feature = "spinning") {
        rows.extend(spinning::rows());
    }
    if cfg!(feature = "feeds") {
        rows.extend(feeds::rows());
    }
    if cfg!(feature = "pipelines") {
        rows.extend(pipelines::rows());
    }
    if cfg!(feature = "producers") {
        rows.extend(producers::rows());
    }
    if cfg!(feature = "closures") {
        rows.extend(closures::rows());
    }
    if cfg!(feature = "batches") {
        rows.extend(batches::rows());
    }
    if cfg!(feature = "threads") {
        rows.extend(threads::rows());
    }
    if cfg!(feature = "tasks") {
        rows.extend(tasks::rows());
    }
    if cfg!(feature = "settings") {
        rows.extend(settings::rows());
    }
    if cfg!(feature = "limits") {
        rows.extend(limits::rows());
    }
    if cfg!(feature = "policies") {
        rows.extend(policies::rows());
    }
    if cfg!(feature = "latency") {
        rows.extend(latency::rows());
    }
    if cfg!(feature = "shedding") {
        rows.extend(shedding::rows());
    }
    if cfg!(feature = "logging") {
        rows.extend(logging::rows());
    }
    rows
}
