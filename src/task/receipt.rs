//! How a policy learns that a task which it replayed has ended.

use std::fmt;

/// How a replayed task ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The handler returned, and so did the `end_of_batch` that followed.
    Completed,
    /// The handler panicked on it, or in the `end_of_batch` that followed, with this message.
    Panicked(String),
    /// It was refused, lost or drained, or its batch was cut short by another task's panic.
    Unfinished,
}

/// A callback that travels with a replayed task and is called exactly once, with its [`Ending`].
///
/// It runs on the thread that ended the task, usually a worker, so it should be brief.
pub struct Receipt {
    ended: Option<Box<dyn FnOnce(Ending) + Send>>,
    retained: bool,
}

impl Receipt {
    /// A receipt that calls `ended`. Dropping it unused calls it with [`Ending::Unfinished`].
    pub fn new(ended: impl FnOnce(Ending) + Send + 'static) -> Self {
        Self {
            ended: Some(Box::new(ended)),
            retained: false,
        }
    }

    /// Says that the policy keeps a copy of the task, and replays it if it ends as
    /// [`Unfinished`](Ending::Unfinished). Such a task is not lost when the pool drops it, so
    /// `on_loss` does not hear of it.
    #[must_use]
    pub fn retained(mut self) -> Self {
        self.retained = true;
        self
    }

    pub(crate) fn is_retained(&self) -> bool {
        self.retained
    }

    pub(crate) fn sign(mut self, ending: Ending) {
        self.call(ending);
    }

    fn call(&mut self, ending: Ending) {
        if let Some(ended) = self.ended.take() {
            ended(ending);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.call(Ending::Unfinished);
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}
