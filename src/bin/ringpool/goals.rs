//! The limits that a run is judged by.

use std::time::Duration;

use crate::{run::Outcome, units};

pub(crate) struct Goals {
    pub(crate) loss: Option<f64>,
    pub(crate) p99_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Passes,
    LosesTooMany,
    WaitsTooLong,
}

impl Goals {
    pub(crate) fn verdict(&self, run: &Outcome) -> Verdict {
        if self.loss.is_some_and(|limit| run.loss() > limit) {
            Verdict::LosesTooMany
        } else if self.p99_wait.is_some_and(|limit| run.p99_wait() > limit) {
            Verdict::WaitsTooLong
        } else {
            Verdict::Passes
        }
    }

    /// The verdict on a run that is under way, if the rest of its `arrivals` cannot save it.
    pub(crate) fn out_of_reach(
        &self,
        arrivals: usize,
        lost: u64,
        waited_over: impl FnOnce(Duration) -> u64,
    ) -> Option<Verdict> {
        let share = |count| count as f64 / arrivals as f64;
        if self.loss.is_some_and(|limit| share(lost) > limit) {
            return Some(Verdict::LosesTooMany);
        }
        (share(waited_over(self.p99_wait?)) > 0.01).then_some(Verdict::WaitsTooLong)
    }

    /// The first limit that `run` breaks, in words.
    pub(crate) fn broken_by(&self, run: &Outcome) -> Option<String> {
        Some(match self.verdict(run) {
            Verdict::Passes => return None,
            Verdict::LosesTooMany => format!(
                "loss {} is over {}",
                units::percent(run.loss()),
                units::percent(self.loss?)
            ),
            Verdict::WaitsTooLong => format!(
                "p99 wait {} is over {}",
                units::time(run.p99_wait()),
                units::time(self.p99_wait?)
            ),
        })
    }
}
