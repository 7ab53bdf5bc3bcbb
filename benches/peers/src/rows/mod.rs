//! Everything that is measured, one group to a file.

mod batches;
mod instructions;
mod latency;
mod policies;
mod settings;
mod shedding;
mod targets;
mod tasks;
mod threads;

use anyhow::Result;

use crate::options::Options;
use crate::report::Report;

type Run = dyn Fn(&Options, &mut Report) -> Result<()>;

pub struct Row {
    pub id: String,
    pub run: Box<Run>,
}

impl Row {
    pub fn new(
        id: impl Into<String>,
        run: impl Fn(&Options, &mut Report) -> Result<()> + 'static,
    ) -> Self {
        let (id, run) = (id.into(), Box::new(run));
        Self { id, run }
    }
}

pub fn all() -> Vec<Row> {
    if cfg!(feature = "targets-only") {
        return targets::rows();
    }
    let groups = [
        targets::rows,
        batches::rows,
        threads::rows,
        tasks::rows,
        settings::rows,
        policies::rows,
        latency::rows,
        shedding::rows,
    ];
    groups.into_iter().flat_map(|rows| rows()).collect()
}
