//! Passing overflow to another pool.

use std::fmt;

use super::count::Count;
use super::{Abort, Compose, Figure, Pending, Policy, Verdict};
use crate::{Pool, Reason, Submitter};

/// Offers the task to a fallback pool, and hands it back if that is full or closed.
///
/// The fallback's own policy is not asked, so a task makes one hop at most. For more, chain them:
/// `Forward::to(&second).or(Forward::to(&third))`.
///
/// ```
/// use ringpool::{Pool, policy::Forward};
///
/// let backup = Pool::cached("backup", 16).build()?;
/// let primary = Pool::fixed("primary", 4, 64).policy(Forward::to(&backup)).build()?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
pub struct Forward<T, P = Abort> {
    fallback: Submitter<T, P>,
    forwarded: Count,
    refused: Count,
}

impl<T, P> Forward<T, P> {
    /// Forwards to a `&Pool` or a [`Submitter`]. It does not keep that pool open.
    pub fn to(fallback: impl Into<Submitter<T, P>>) -> Self {
        Self {
            fallback: fallback.into(),
            forwarded: Count::default(),
            refused: Count::default(),
        }
    }
}

impl<T, P> From<&Pool<T, P>> for Submitter<T, P> {
    fn from(pool: &Pool<T, P>) -> Self {
        pool.submitter()
    }
}

impl<T: Send + 'static, P: Policy<T>> Policy<T> for Forward<T, P> {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        let verdict = task.forward(&self.fallback);
        match &verdict {
            Ok(_) => _ = self.forwarded.bump(),
            Err(task) if task.reason() != Reason::Closing => _ = self.refused.bump(),
            Err(_) => {}
        }
        verdict
    }

    fn screens(&self) -> bool {
        false
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let help = "Tasks that a fallback pool took.";
        self.forwarded.report(figures, "forward", "forwarded", help);
        let help = "Tasks that a fallback pool refused.";
        self.refused.report(figures, "forward", "refused", help);
    }
}

impl<T, P> Compose for Forward<T, P> {}

impl<T, P> Clone for Forward<T, P> {
    fn clone(&self) -> Self {
        Self::to(self.fallback.clone())
    }
}

impl<T, P> fmt::Debug for Forward<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Forward").field(&self.fallback).finish()
    }
}
