//! Answering without doing the work.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use super::count::Count;
use super::{Compose, Figure, KeepsOrder, Pending, Policy, Verdict};
use crate::Job;

/// Resolves a [spawned](crate::Submitter::spawn) job's handle with a default or cached value, and drops
/// the job unrun. The ledger counts it in `ran_in_caller`. It answers in a paused or throttled pool too.
///
/// A job with no handle, or whose result is not an `R`, is handed back; chain one `Degrade` for
/// each type. A typed task carries its own way to reply, so answer it with
/// [`Inline`](super::Inline).
///
/// ```
/// use ringpool::{Pool, policy::Degrade};
///
/// let pool = Pool::fixed("suggest", 4, 16).policy(Degrade::to(vec!["bestseller"])).build()?;
/// let suggestions = pool.spawn(|| vec!["just for you"])?.join()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Degrade<R> {
    answer: Arc<dyn Fn() -> Option<R> + Send + Sync>,
    answered: Count,
    missed: Count,
}

impl<R> Degrade<R> {
    /// Answers with a clone of `value`.
    pub fn to(value: R) -> Self
    where
        R: Clone + Send + Sync + 'static,
    {
        Self::with(move || Some(value.clone()))
    }

    /// Answers with what `lookup` finds, on the submitting thread. On `None` the job is handed back.
    pub fn with(lookup: impl Fn() -> Option<R> + Send + Sync + 'static) -> Self {
        Self {
            answer: Arc::new(lookup),
            answered: Count::default(),
            missed: Count::default(),
        }
    }
}

impl<R: 'static> Policy<Job> for Degrade<R> {
    fn on_full<'a>(&self, job: Pending<'a, Job>) -> Verdict<'a, Job> {
        if !job.task().returns::<R>() {
            return Err(job);
        }
        let Some(value) = (self.answer)() else {
            self.missed.bump();
            return Err(job);
        };
        job.answer(|job| {
            self.answered.bump();
            job.complete(value);
        })
    }

    fn screens(&self) -> bool {
        false
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let help = "Jobs answered with a stand-in value.";
        self.answered.report(figures, "degrade", "answered", help);
        let help = "Jobs handed back because the lookup had no value.";
        self.missed.report(figures, "degrade", "missed", help);
    }
}

impl<R> Compose for Degrade<R> {}

/// The job's closure never runs, so it overtakes nothing.
impl<R> KeepsOrder for Degrade<R> {}

impl<R> Clone for Degrade<R> {
    fn clone(&self) -> Self {
        Self {
            answer: Arc::clone(&self.answer),
            answered: Count::default(),
            missed: Count::default(),
        }
    }
}

impl<R> fmt::Debug for Degrade<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Degrade<{}>", type_name::<R>())
    }
}
