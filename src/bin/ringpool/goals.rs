//! The limits that a run is judged by.

use std::time::Duration;

use crate::{run::Outcome, units};

pub(crate) struct Goals {
    pub(crate) loss: Option<f64>,
    pub(crate) p99_wait: Option<Duration>,
}

impl Goals {
    /// The first limit that `run` breaks, in words.
    pub(crate) fn broken_by(&self, run: &Outcome) -> Option<String> {
        let (loss, wait) = (run.loss(), run.wait.quantile(0.99));
        if let Some(limit) = self.loss.filter(|&limit| loss > limit) {
            return Some(format!(
                "loss {} is over {}",
                units::percent(loss),
                units::percent(limit)
            ));
        }
        let limit = self.p99_wait.filter(|&limit| wait > limit)?;
        Some(format!(
            "p99 wait {} is over {}",
            units::time(wait),
            units::time(limit)
        ))
    }
}
