//! Thinning out overflow.

use super::count::Count;
use super::{Compose, DiscardOldest, Ending, Figure, KeepsOrder, Link, Pending, Policy, Verdict};
use crate::{Admission, BuildError, Options, Reason};

/// Keeps one in N of the tasks that find the pool full, starting with the first, and drops the rest
/// as [`Loss::Discarded`](crate::Loss::Discarded).
///
/// The pool has no room for the one that is kept, so it takes the place of the oldest, as under
/// [`DiscardOldest`]. [`keep_by`](Self::keep_by) chooses another way.
///
/// Counting is unfair to sources that take turns: of two that alternate, every tenth task is always
/// the same one's. Choose [`at_random`](Self::at_random) where there are several.
///
/// ```
/// use ringpool::{Pool, policy::Sample};
///
/// let traces = Pool::single("traces", 4096).policy(Sample::one_in(100));
/// let traces = traces.build_with(|_| |span: String| println!("{span}"))?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sample<K = DiscardOldest> {
    one_in: u64,
    is_random: bool,
    keeper: K,
    seen: Count,
    kept: Count,
    dropped: Count,
}

impl Sample {
    /// Keeps every `n`th task. `n` must be at least one.
    pub fn one_in(n: u64) -> Self {
        Self {
            one_in: n,
            is_random: false,
            keeper: DiscardOldest,
            seen: Count::default(),
            kept: Count::default(),
            dropped: Count::default(),
        }
    }

    /// Gives the chosen tasks to `policy`, such as [`Block`](super::Block) or
    /// [`Forward`](super::Forward). What it hands back, the sample hands back.
    pub fn keep_by<K>(self, policy: K) -> Sample<K> {
        Sample {
            one_in: self.one_in,
            is_random: self.is_random,
            keeper: policy,
            seen: self.seen,
            kept: self.kept,
            dropped: self.dropped,
        }
    }
}

impl<K> Sample<K> {
    /// Keeps each task with a chance of one in N, instead of every Nth.
    #[must_use]
    pub fn at_random(mut self) -> Self {
        self.is_random = true;
        self
    }
}

impl<T, K: Policy<T>> Policy<T> for Sample<K> {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        // It is not overflow.
        if task.is_bound_for_store() && self.keeper.wants_receipts() {
            return self.keeper.on_full(task);
        }
        let number = if self.is_random {
            task.runtime().random()
        } else {
            self.seen.bump()
        };
        let settled = if number.is_multiple_of(self.one_in) {
            self.keeper.on_full(task)?
        } else {
            task.discard()?
        };
        match settled.admission() {
            Admission::Discarded => self.dropped.bump(),
            _ => self.kept.bump(),
        };
        Ok(settled)
    }

    #[inline]
    fn screen(&self, task: &T) -> Result<(), Reason> {
        self.keeper.screen(task)
    }

    fn screens(&self) -> bool {
        self.keeper.screens()
    }

    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T> {
        self.keeper.on_failure(task, options, ending)
    }

    fn wants_receipts(&self) -> bool {
        self.keeper.wants_receipts()
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        if self.one_in == 0 {
            let problem = "it must be at least 1; to keep nothing, use `Discard`";
            return Err(BuildError::new("sample.one_in", 0, problem));
        }
        self.keeper.attach(link)
    }

    fn on_close(&self) {
        self.keeper.on_close();
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let help = "Tasks kept under pressure.";
        self.kept.report(figures, "sample", "kept", help);
        let help = "Tasks dropped under pressure.";
        self.dropped.report(figures, "sample", "dropped", help);
        self.keeper.report(figures);
    }
}

impl<K> Compose for Sample<K> {}
impl<K: KeepsOrder> KeepsOrder for Sample<K> {}
