//! Chaining policies.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Ending, Figure, Link, Pending, Policy, Verdict};
use crate::{BuildError, Options, Reason};

/// Gives a policy [`or`](Self::or). For your own, write `impl Compose for Mine {}`.
///
/// It is apart from [`Policy`] because a method there could not infer the task type.
///
/// ```
/// use std::time::Duration;
/// use ringpool::Pool;
/// use ringpool::policy::{Block, CallerRuns, Compose};
///
/// let policy = Block::up_to(Duration::from_millis(5)).or(CallerRuns);
/// let pool = Pool::fixed("import", 4, 64).policy(policy).build()?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
pub trait Compose: Sized {
    /// A policy that passes to `next` each task that `self` hands back, unless the pool is closing.
    #[must_use = "this returns the chain, which does nothing until a builder is given it"]
    fn or<B>(self, next: B) -> Or<Self, B> {
        Or(self, next)
    }
}

impl<T> Compose for Box<dyn Policy<T>> {}

/// Two policies in a row, from [`Compose::or`].
///
/// ```
/// use ringpool::Executor;
/// use ringpool::policy::{Block, CallerRuns, Or};
///
/// struct Importer {
///     pool: Executor<Or<Block, CallerRuns>>,
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Or<A, B>(A, B);

impl<A, B> Compose for Or<A, B> {}

impl<T, A: Policy<T>, B: Policy<T>> Policy<T> for Or<A, B> {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        // The first would otherwise get every task, and not only the overflow.
        if task.is_bound_for_store() && !self.0.wants_receipts() && self.1.wants_receipts() {
            return match self.1.on_full(task) {
                Err(task) if task.reason() != Reason::Closing => self.0.on_full(task),
                verdict => verdict,
            };
        }
        match self.0.on_full(task) {
            Err(task) if task.reason() != Reason::Closing => self.1.on_full(task),
            verdict => verdict,
        }
    }

    fn screens(&self) -> bool {
        self.0.screens() || self.1.screens()
    }

    #[inline]
    fn screen(&self, task: &T) -> Result<(), Reason> {
        self.0.screen(task)?;
        self.1.screen(task)
    }

    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T> {
        (self.0.on_failure(task, options, ending))
            .or_else(|task| self.1.on_failure(task, options, ending))
    }

    fn wants_receipts(&self) -> bool {
        self.0.wants_receipts() || self.1.wants_receipts()
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        self.0.attach(link)?;
        self.1.attach(link)
    }

    fn on_close(&self) {
        // Termination waits for the second, so it must hear even if the first panics.
        let first = catch_unwind(AssertUnwindSafe(|| self.0.on_close()));
        self.1.on_close();
        first.unwrap_or_else(|payload| resume_unwind(payload));
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        self.0.report(figures);
        self.1.report(figures);
    }
}
