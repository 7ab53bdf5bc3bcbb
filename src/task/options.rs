//! What a submit can say about one task.

use std::time::Instant;

/// A task's priority, deadline and start time, for [`submit_with`](crate::Submitter::submit_with).
///
/// Each needs its setting on the builder. A pool built without it returns the task with
/// [`Reason::Unsupported`](crate::Reason::Unsupported) rather than ignore the option.
///
/// ```
/// use std::time::{Duration, Instant};
/// use ringpool::{Options, Pool};
///
/// let texts = Pool::builder("sms").capacity(64).priorities(2).deadlines(true);
/// let texts = texts.build_with(|_| |text: &str| println!("{text}"))?;
/// let urgent = Options::new().priority(1).deadline(Instant::now() + Duration::from_secs(30));
/// texts.submit_with("Your login code is 4711", urgent)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) priority: u8,
    pub(crate) deadline: Option<Instant>,
    pub(crate) at: Option<Instant>,
    pub(crate) submitted: Option<Instant>,
}

impl Options {
    /// Priority 0, no deadline and no delay.
    pub const fn new() -> Self {
        Self {
            priority: 0,
            deadline: None,
            at: None,
            submitted: None,
        }
    }

    /// Higher levels run first. Needs [`priorities`](crate::Builder::priorities) above `level`.
    pub const fn priority(mut self, level: u8) -> Self {
        self.priority = level;
        self
    }

    /// If the task has not started by `deadline`, it ends as
    /// [`Loss::Expired`](crate::Loss::Expired). Needs [`deadlines`](crate::Builder::deadlines).
    pub const fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// The task does not start before `time`. Needs [`delays`](crate::Builder::delays).
    pub const fn at(mut self, time: Instant) -> Self {
        self.at = Some(time);
        self
    }

    /// For a policy that replays a task: [`max_wait`](crate::Builder::max_wait) counts from `time`.
    /// The options of a [`Pending`](crate::policy::Pending) task have it already.
    pub const fn submitted(mut self, time: Instant) -> Self {
        self.submitted = Some(time);
        self
    }

    /// The time set by [`submitted`](Self::submitted). A pool that needs no such time sets none.
    pub const fn get_submitted(&self) -> Option<Instant> {
        self.submitted
    }

    /// The level set by [`priority`](Self::priority).
    pub const fn get_priority(&self) -> u8 {
        self.priority
    }

    /// The time set by [`deadline`](Self::deadline).
    pub const fn get_deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The time set by [`at`](Self::at).
    pub const fn get_at(&self) -> Option<Instant> {
        self.at
    }
}
