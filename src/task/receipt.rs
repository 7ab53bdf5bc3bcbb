//! How a policy learns that a task which it replayed has ended.

use std::fmt;

/// How a replayed task ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The handler returned, and so did the `end_of_batch` that followed; or the sink took it.
    Completed,
    /// The handler panicked on it, or in the `end_of_batch` that followed, with this message.
    Panicked(String),
    /// It was refused, lost or drained, or its batch was cut short by another task's panic.
    Unfinished,
    /// Its batch met a [`Failure::retry`](crate::Failure::retry), with this text. The task is not at
    /// fault. Only a [retained](Receipt::retained) receipt gets this.
    SinkDown(String),
    /// It met a [`Failure::permanent`](crate::Failure::permanent) by itself, with this text. Only a
    /// [retained](Receipt::retained) receipt gets this.
    Undeliverable(String),
}

/// A callback that travels with a replayed task and is called exactly once, with its [`Ending`].
///
/// It runs on the thread that ended the task, usually a worker, so it should be brief.
pub struct Receipt {
    ended: Option<Box<dyn FnOnce(Ending) + Send>>,
    retained: bool,
    awaited: bool,
}

impl Receipt {
    /// A receipt that calls `ended`. Dropping it unused calls it with [`Ending::Unfinished`].
    pub fn new(ended: impl FnOnce(Ending) + Send + 'static) -> Self {
        Self {
            ended: Some(Box::new(ended)),
            retained: false,
            awaited: false,
        }
    }

    /// Says that the policy keeps a copy of the task, and replays it if it ends as
    /// [`Unfinished`](Ending::Unfinished). Such a task is not lost when the pool drops it, so
    /// `on_loss` is not called for it.
    ///
    /// A batched pool leaves the retrying of such a task to the policy. Any other it retries itself,
    /// and if it gives up, the receipt gets [`Panicked`](Ending::Panicked).
    #[must_use]
    pub fn retained(mut self) -> Self {
        self.retained = true;
        self
    }

    /// Says that the policy will replay no more until some task has ended. A batch with this task
    /// does not [linger](crate::Batch::linger).
    #[must_use]
    pub fn awaited(mut self) -> Self {
        self.awaited = true;
        self
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.awaited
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
