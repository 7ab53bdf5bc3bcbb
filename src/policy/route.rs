//! Choosing a policy by the task.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::count::Count;
use super::{Abort, Compose, Ending, Figure, KeepsOrder, Link, Pending, Policy, Verdict};
use crate::{BuildError, Options, Reason};

/// Gives a task to one policy or another, by a test on the task. Nest it for more than two.
///
/// What the chosen policy hands back does not go to the other one. The test also chooses whose
/// [`screen`](Policy::screen) applies, so it may run on every submit: keep it cheap and pure.
///
/// An eviction takes the oldest task of the lowest [priority](crate::Builder::priorities), whichever
/// way that task would be routed. So give those that must not be lost a higher one:
///
/// ```
/// use ringpool::policy::{Abort, Discard, DiscardOldest, Route};
/// use ringpool::{Options, Pool};
///
/// enum Message { Order(u64), Quote(f64), Log(String) }
///
/// let rest = Route::when(|m| matches!(m, Message::Quote(_)), DiscardOldest).otherwise(Discard);
/// let policy = Route::when(|m| matches!(m, Message::Order(_)), Abort).otherwise(rest);
/// let pool = Pool::single("gateway", 1024).priorities(2).policy(policy);
/// let pool = pool.build_with(|_| |_: Message| {})?;
/// pool.submit_with(Message::Order(7), Options::new().priority(1))?;
/// pool.submit(Message::Quote(101.25))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Route<F, A, B = Abort> {
    test: F,
    then: A,
    otherwise: B,
    matched: Count,
}

impl<F, A> Route<F, A> {
    /// Gives `policy` the tasks that pass `test`, and hands the others back.
    pub fn when<T>(test: F, policy: A) -> Self
    where
        F: Fn(&T) -> bool,
    {
        Self {
            test,
            then: policy,
            otherwise: Abort,
            matched: Count::default(),
        }
    }

    /// Gives `policy` the tasks that fail the test.
    pub fn otherwise<B>(self, policy: B) -> Route<F, A, B> {
        Route {
            test: self.test,
            then: self.then,
            otherwise: policy,
            matched: self.matched,
        }
    }
}

impl<T, F, A, B> Policy<T> for Route<F, A, B>
where
    F: Fn(&T) -> bool + Send + Sync + 'static,
    A: Policy<T>,
    B: Policy<T>,
{
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        if (self.test)(task.task()) {
            self.matched.bump();
            self.then.on_full(task)
        } else {
            self.otherwise.on_full(task)
        }
    }

    fn screens(&self) -> bool {
        self.then.screens() || self.otherwise.screens()
    }

    #[inline]
    fn screen(&self, task: &T) -> Result<(), Reason> {
        if (self.test)(task) {
            self.then.screen(task)
        } else {
            self.otherwise.screen(task)
        }
    }

    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T> {
        if (self.test)(&task) {
            self.then.on_failure(task, options, ending)
        } else {
            self.otherwise.on_failure(task, options, ending)
        }
    }

    fn wants_receipts(&self) -> bool {
        self.then.wants_receipts() || self.otherwise.wants_receipts()
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        self.then.attach(link)?;
        self.otherwise.attach(link)
    }

    fn on_close(&self) {
        // Termination waits for the second, so it must hear even if the first panics.
        let first = catch_unwind(AssertUnwindSafe(|| self.then.on_close()));
        self.otherwise.on_close();
        first.unwrap_or_else(|payload| resume_unwind(payload));
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let help = "Refused tasks that passed a route's test.";
        self.matched.report(figures, "route", "matched", help);
        self.then.report(figures);
        self.otherwise.report(figures);
    }
}

impl<F, A, B> Compose for Route<F, A, B> {}
impl<F, A: KeepsOrder, B: KeepsOrder> KeepsOrder for Route<F, A, B> {}

impl<F, A: fmt::Debug, B: fmt::Debug> fmt::Debug for Route<F, A, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("then", &self.then)
            .field("otherwise", &self.otherwise)
            .finish_non_exhaustive()
    }
}
