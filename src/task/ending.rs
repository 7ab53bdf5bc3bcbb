//! How a task ends, and how a policy learns of it.

use std::fmt;

use super::{JoinError, Loss};

/// How a task ended. What its hook, its handle, its counter and its receipt are told all follows
/// from this one value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The handler returned, and so did the `end_of_batch` that followed; or the sink took it.
    Completed,
    /// The handler or the sink panicked on this very task, with this message.
    Panicked(String),
    /// `end_of_batch` panicked, or a sink's panic stopped the pool, with this message. Any task of
    /// the batch may be at fault.
    BatchPanicked(String),
    /// It met a [`Failure::retry`](crate::Failure::retry), with this text. The task is not at fault.
    SinkDown(String),
    /// The sink refused it [for good](crate::Failure::permanent), with this text.
    Undeliverable(String),
    /// Its handle cancelled it before it began.
    Cancelled,
    /// It never began, for this reason.
    Lost(Loss),
    /// It is still to be done: its replay was refused, `shutdown_now` took it out, or another
    /// task's panic cut its batch short.
    Unfinished,
}

impl Ending {
    /// What `on_loss` is told, if the pool still has the task.
    #[inline]
    pub(crate) fn loss(&self) -> Option<Loss> {
        match self {
            Self::Lost(why) => Some(*why),
            Self::Panicked(_) | Self::Undeliverable(_) => Some(Loss::Undeliverable),
            Self::BatchPanicked(_) => Some(Loss::Closing),
            Self::SinkDown(_) => Some(Loss::SinkDown),
            Self::Completed | Self::Cancelled | Self::Unfinished => None,
        }
    }

    /// What a handle that has no value yet is told.
    #[inline]
    pub(crate) fn join_error(&self) -> JoinError {
        match self {
            Self::Panicked(_) => JoinError::Panicked,
            Self::Cancelled => JoinError::Cancelled,
            Self::Lost(Loss::Drained) | Self::Unfinished => JoinError::Drained,
            _ => JoinError::Lost(self.loss().unwrap_or(Loss::Discarded)),
        }
    }
}

/// A callback that travels with a replayed task and is called exactly once, with its [`Ending`].
///
/// It runs on the thread that ended the task, usually a worker, so it should be brief.
pub struct Receipt {
    ended: Option<Signee>,
    retained: bool,
    awaited: bool,
}

impl Receipt {
    /// A receipt that calls `ended`. Dropping it unused calls it with [`Ending::Unfinished`].
    pub fn new(ended: impl FnOnce(Ending) + Send + 'static) -> Self {
        Self {
            ended: Some(Signee::Callback(Box::new(ended))),
            retained: false,
            awaited: false,
        }
    }

    /// Says that the policy keeps a copy of the task, so the pool does not report it as lost
    /// however it ends. A batched pool leaves the retrying of such a task to the policy.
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
        match self.ended.take() {
            Some(Signee::Callback(ended)) => ended(ending),
            Some(Signee::Store(record)) => record.end(ending),
            None => {}
        }
    }

    /// Whether the task is in a store. The pool retries it in its place for as long as it is open.
    #[inline]
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.ended, Some(Signee::Store(_)))
    }

    #[inline]
    pub(crate) fn is_withdrawn(&self) -> bool {
        matches!(&self.ended, Some(Signee::Store(record)) if record.is_withdrawn())
    }

    pub(crate) fn note_retry(&mut self) {
        if let Some(Signee::Store(record)) = &mut self.ended {
            record.note_retry();
        }
    }

    pub(crate) fn note_set_aside(&mut self) {
        if let Some(Signee::Store(record)) = &self.ended {
            record.note_set_aside();
        }
    }
}

#[cfg(feature = "spill")]
impl Receipt {
    pub(crate) fn stored(record: Box<dyn Stored>) -> Self {
        Self {
            ended: Some(Signee::Store(record)),
            retained: true,
            awaited: false,
        }
    }

    /// Has the store keep no copy, so that the task's ending is a loss.
    pub(crate) fn give_up(&mut self) {
        if let Some(Signee::Store(record)) = &mut self.ended {
            record.give_up();
            self.retained = false;
        }
    }

    /// Has it say nothing, for a task that never reached the pool.
    pub(crate) fn cancel(&mut self) {
        self.ended = None;
    }
}

enum Signee {
    Callback(Box<dyn FnOnce(Ending) + Send>),
    #[cfg_attr(not(feature = "spill"), allow(dead_code))]
    Store(Box<dyn Stored>),
}

/// A task's record in a store. Only `end` may run user code.
pub(crate) trait Stored: Send {
    fn end(self: Box<Self>, ending: Ending);

    /// Whether the store has taken the task back, so that it must not begin.
    fn is_withdrawn(&self) -> bool;

    /// The sink was down, and the task waits to be tried again.
    fn note_retry(&mut self);

    /// It has failed alone, and ends only once a later task has been written.
    fn note_set_aside(&self);

    /// The ending that follows deletes the record.
    #[cfg(feature = "spill")]
    fn give_up(&mut self);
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
