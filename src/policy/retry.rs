//! Offering a task again, on the submitting thread.

use super::backoff::check_attempts;
use super::count::Count;
use super::{Backoff, Compose, Figure, KeepsOrder, Link, Pending, Policy, Verdict};
use crate::{BuildError, Reason};

/// Pauses and offers the task again, a number of times, and then hands it back. It blocks the
/// submitter; [`RetryLater`](super::RetryLater) does not.
///
/// A shutdown ends the pause. One of the pool's own workers is refused at once if no other is free
/// to make room.
///
/// ```
/// use std::time::Duration;
/// use ringpool::Pool;
/// use ringpool::policy::{Backoff, Retry};
///
/// let backoff = Backoff::exponential(Duration::from_millis(1), Duration::from_millis(50));
/// let pool = Pool::fixed("mail", 2, 64).policy(Retry::new(5, backoff)).build()?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Retry {
    attempts: u32,
    backoff: Backoff,
    offers: Count,
    admitted: Count,
    exhausted: Count,
}

impl Retry {
    /// Makes up to `attempts` offers after the submit's own. There must be at least one.
    pub fn new(attempts: u32, backoff: Backoff) -> Self {
        Self {
            attempts,
            backoff,
            offers: Count::default(),
            admitted: Count::default(),
            exhausted: Count::default(),
        }
    }
}

impl<T> Policy<T> for Retry {
    fn on_full<'a>(&self, mut task: Pending<'a, T>) -> Verdict<'a, T> {
        let runtime = task.runtime();
        for earlier in 0..self.attempts {
            let pause = self.backoff.pause_by(earlier, runtime.random());
            let pause_ends = runtime.after(pause);
            task = match task.offer_after(pause) {
                Ok(settled) => {
                    self.offers.bump();
                    self.admitted.bump();
                    return Ok(settled);
                }
                Err(task) if task.reason() == Reason::Saturated => task,
                Err(task) => return Err(task),
            };
            self.offers.bump();
            // The pool skips a pause in which no worker could make room.
            if !runtime.has_come(pause_ends) {
                break;
            }
        }
        self.exhausted.bump();
        Err(task)
    }

    fn screens(&self) -> bool {
        false
    }

    fn attach(&mut self, _: &Link<T>) -> Result<(), BuildError> {
        check_attempts("retry.attempts", self.attempts)
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let help = "Times that a task was offered again.";
        self.offers.report(figures, "retry", "offers", help);
        let help = "Tasks that a retry got into the pool.";
        self.admitted.report(figures, "retry", "admitted", help);
        let help = "Tasks handed back after their last attempt.";
        self.exhausted.report(figures, "retry", "exhausted", help);
    }
}

impl Compose for Retry {}
impl KeepsOrder for Retry {}
