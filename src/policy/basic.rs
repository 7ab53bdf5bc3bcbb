//! The JDK's four policies, and their close kin.

use std::fmt;

use super::{Compose, Link, Pending, Policy, Verdict};
use crate::{BuildError, Job};

/// Returns the task to the caller. The default.
///
/// ```
/// let pool = ringpool::Pool::single("orders", 64).build_with(|_| |_: u64| {})?;
/// if let Err(refused) = pool.submit(7) {
///     eprintln!("{}: try order {} again", refused.reason(), refused.into_inner());
/// }
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Abort;

impl<T> Policy<T> for Abort {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        Err(task)
    }

    fn screens(&self) -> bool {
        false
    }
}

/// Runs the job on the submitting thread, which slows the producer to the pool's pace.
///
/// The job runs ahead of queued ones, and its panic reaches the caller. It is handed back if
/// [a worker could not begin it](Pending::run) either. For typed tasks, use [`Inline`].
///
/// ```
/// use ringpool::{Pool, policy::CallerRuns};
///
/// let pool = Pool::fixed("thumbnails", 2, 4).policy(CallerRuns).build()?;
/// for image in 0..100 {
///     pool.execute(move || println!("image {image}"))?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct CallerRuns;

impl Policy<Job> for CallerRuns {
    #[inline]
    fn on_full<'a>(&self, job: Pending<'a, Job>) -> Verdict<'a, Job> {
        job.run(Job::run)
    }

    fn screens(&self) -> bool {
        false
    }
}

/// [`CallerRuns`] for typed tasks: passes the task to this function on the submitting thread.
///
/// ```
/// use ringpool::{Pool, policy::Inline};
///
/// fn index(page: u32) {
///     println!("page {page}");
/// }
/// let pool = Pool::fixed("index", 2, 4).policy(Inline(index)).build_with(|_| index)?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[derive(Clone, Copy)]
pub struct Inline<F>(pub F);

impl<T, F: Fn(T) + Send + Sync + 'static> Policy<T> for Inline<F> {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        task.run(&self.0)
    }

    fn screens(&self) -> bool {
        false
    }
}

impl<F> fmt::Debug for Inline<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inline").finish_non_exhaustive()
    }
}

/// Drops the new task, and reports it as [`Loss::Discarded`](crate::Loss::Discarded).
///
/// ```
/// use ringpool::{Pool, policy::Discard};
///
/// let log = Pool::single("log", 4096).policy(Discard);
/// let log = log.build_with(|_| |line: &str| println!("{line}"))?;
/// log.submit("started")?;
/// println!("{} lines dropped", log.stats().discarded);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Discard;

impl<T> Policy<T> for Discard {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        task.discard()
    }

    fn screens(&self) -> bool {
        false
    }
}

/// Queues the new task in place of the oldest, which is reported as
/// [`Loss::Evicted`](crate::Loss::Evicted).
///
/// It acts as [`Discard`] where there is nothing to evict: at capacity 0, or when every queued task
/// has a higher priority. Under [`max_bytes`](crate::Builder::max_bytes) it evicts as many tasks as
/// it must.
///
/// ```
/// use ringpool::{Pool, policy::DiscardOldest};
///
/// let ticker = Pool::single("ticker", 1).policy(DiscardOldest);
/// let ticker = ticker.build_with(|_| |latest: f64| println!("{latest}"))?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct DiscardOldest;

impl<T> Policy<T> for DiscardOldest {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        task.evict_oldest().or_else(Pending::discard)
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        if link.0.hooks.has_store() {
            let problem =
                "after a spill it would drop the newest task; use `Spill::drop_oldest(true)`";
            return Err(BuildError::new("policy", "DiscardOldest", problem));
        }
        Ok(())
    }

    fn screens(&self) -> bool {
        false
    }
}

/// Queues the new task in place of a strictly less important one, which is reported as
/// [`Loss::Evicted`](crate::Loss::Evicted). If there is none, it hands the task back.
///
/// Unlike under [`DiscardOldest`], an urgent task never evicts another urgent one.
///
/// ```
/// use ringpool::{Options, Pool, policy::EvictLower};
///
/// let orders = Pool::single("orders", 1024).priorities(2).policy(EvictLower);
/// let orders = orders.build_with(|_| |order: &str| println!("{order}"))?;
/// orders.submit_with("cancel 17", Options::new().priority(1))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct EvictLower;

impl<T> Policy<T> for EvictLower {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        task.evict_lower()
    }

    fn screens(&self) -> bool {
        false
    }
}

impl Compose for EvictLower {}
impl Compose for Abort {}
impl Compose for CallerRuns {}
impl<F> Compose for Inline<F> {}
impl Compose for Discard {}
impl Compose for DiscardOldest {}
