//! A policy's way back into its pool.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Receipt;
use crate::engine::admit::Attempt;
use crate::engine::close::Hold;
use crate::engine::counters::Event;
use crate::engine::queue::Entry;
use crate::{Loss, Options, Reason, Rejected, Remote};

/// Lets a policy end the tasks that it deferred: by replaying them, or by reporting them lost.
///
/// The pool does not terminate while a link exists. Drop every clone soon after
/// [`on_close`](super::Policy::on_close).
pub struct Link<T>(pub(crate) Hold<T>);

impl<T> Link<T> {
    /// Puts a deferred task into the pool, waiting up to `wait` for room. It is not screened.
    ///
    /// A `receipt` needs [`wants_receipts`](super::Policy::wants_receipts). If the task is refused,
    /// the receipt is called here as [`Unfinished`](super::Ending::Unfinished).
    pub fn replay(
        &self,
        task: T,
        options: Options,
        receipt: Option<Receipt>,
        wait: Duration,
    ) -> Result<(), Rejected<T>> {
        let engine = &self.0;
        let outcome = match engine.admit(engine.entry(task, &options, receipt)?, Attempt::Replay) {
            Err(full) if full.reason() == Reason::Saturated && !wait.is_zero() => {
                engine.wait_to_admit(full.into_inner(), Attempt::Replay, wait)
            }
            outcome => outcome,
        };
        outcome.map_err(|refused| refused.map(|entry| entry.task))
    }

    /// Gives up on a deferred task: counts it in `deferred_lost`, resolves its handle and passes it
    /// to `on_loss`.
    pub fn lose(&self, task: T, why: Loss) {
        self.0.tally.count(Event::DeferredLost);
        self.0.lose(Entry::bare(task), why);
    }
}

impl<T: Send + 'static> Link<T> {
    /// The pool's name, state and figures. Unlike a link, it does not hold up termination.
    pub fn remote(&self) -> Remote {
        Remote::new(Arc::clone(&self.0))
    }
}

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Link<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Link").field(&self.0.settings.name).finish()
    }
}
