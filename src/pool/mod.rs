//! The pool as users hold it: its owner, its submitters, its builder.

pub(crate) mod batch;
mod build;
mod builder;
mod calls;
mod draft;
mod feed;
mod finished;
mod future;
mod periodic;
mod remote;
mod submit;

use std::fmt;
use std::ops::Deref;

pub use self::batch::Batch;
pub use self::builder::Builder;
pub use self::feed::Feed;
pub use self::finished::Finished;
pub use self::future::SubmitFuture;
pub use self::periodic::Periodic;
pub use self::remote::{Remote, Terminated};
pub use self::submit::Submitter;
use crate::policy::Abort;
use crate::{Job, Latency, Stats};

/// A bounded pool of workers that handle tasks of type `T`, with the policy `P` for when it is full.
///
/// A submit starts a worker if there are fewer than `core`, else queues the task, else starts a
/// worker up to `max`, else asks the policy. Tasks leave the queue in order, but several workers
/// finish them in any order.
///
/// It has the methods of [`Submitter`] and of [`Remote`], the two handles that do not own it.
///
/// Dropping the pool shuts it down and waits for the queued work. During a panic it waits for at
/// most 2 s. It does not wait on one of its own workers, or inside its own `on_loss` or a lost
/// task's destructor.
///
/// ```
/// use ringpool::Pool;
///
/// let pool = Pool::builder("prices").workers(2).capacity(1024).build_with(|worker| {
///     let index = worker.index();
///     move |price: f64| println!("worker {index} got {price}")
/// })?;
/// pool.submit(101.25)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool<T, P = Abort>(Submitter<T, P>);

/// A pool of closures.
///
/// ```
/// let pool: ringpool::Executor = ringpool::Pool::builder("io").capacity(32).build()?;
/// pool.execute(|| println!("hello"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type Executor<P = Abort> = Pool<Job, P>;

impl<T, P> Pool<T, P> {
    /// A handle that submits from anywhere. It does not keep the pool open.
    pub fn submitter(&self) -> Submitter<T, P> {
        self.0.clone()
    }

    /// A handle without type parameters that watches and controls the pool.
    pub fn remote(&self) -> Remote {
        self.0.remote()
    }
}

/// A path does not follow `Deref`, so these are here for `pools.iter().map(Pool::stats)`.
impl<T, P> Pool<T, P> {
    /// See [`Remote::stats`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// See [`Remote::latency`].
    pub fn latency(&self) -> Latency {
        self.0.latency()
    }

    /// See [`Submitter::drain`].
    #[must_use = "these tasks have not run; `Remote::drain` reports them as lost"]
    pub fn drain(&self) -> Vec<T> {
        self.0.drain()
    }

    /// See [`Remote::shutdown`].
    pub fn shutdown(&self) {
        self.0.shutdown();
    }
}

impl<T, P> Deref for Pool<T, P> {
    type Target = Submitter<T, P>;

    #[inline(always)]
    fn deref(&self) -> &Submitter<T, P> {
        &self.0
    }
}

impl<T, P> Drop for Pool<T, P> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T, P> fmt::Debug for Pool<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
