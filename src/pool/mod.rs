//! The pool as users hold it: its owner, its submitters, its builder.

mod builder;
mod draft;
mod future;
mod remote;
mod submit;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::Builder;
pub use self::future::SubmitFuture;
pub use self::remote::Remote;
pub use self::submit::Submitter;
use crate::policy::Abort;
use crate::{BuildError, Job, Latency, State};

/// A bounded pool of workers that handle tasks of type `T`, with the policy `P` for when it is full.
///
/// A submit starts a worker if there are fewer than `core`, else queues the task, else starts a
/// worker up to `max`, else asks the policy. Tasks leave the queue in order, but several workers
/// finish them in any order.
///
/// Dropping the pool shuts it down and waits for the queued work. It does not wait on one of its
/// own workers, during a panic, or inside its own `on_loss` or a lost task's destructor.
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
pub struct Pool<T, P = Abort> {
    /// First, so that the policy outlives the shutdown.
    owner: Owner,
    submitter: Submitter<T, P>,
}

/// A pool of closures.
///
/// ```
/// let pool: ringpool::Executor = ringpool::Pool::builder("io").capacity(32).build()?;
/// pool.execute(|| println!("hello"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type Executor<P = Abort> = Pool<Job, P>;

/// Closes the pool when dropped. Being untyped, it spares `Pool` any bounds on `T`.
struct Owner(Remote);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<T, P> Pool<T, P> {
    /// A handle that submits from anywhere. It does not keep the pool open.
    pub fn submitter(&self) -> Submitter<T, P> {
        self.submitter.clone()
    }

    /// A handle without type parameters that watches and resizes the pool.
    pub fn remote(&self) -> Remote {
        self.owner.0.clone()
    }

    /// Waits until every task accepted before the call has ended and its `end_of_batch` has run,
    /// however many more arrive meanwhile. That includes delayed tasks, but not those that a policy
    /// still holds. It does not wait for `on_loss`: that may still be running for a task that was
    /// evicted or found no worker.
    ///
    /// Returns `false` if `timeout` passes first, and at once on one of the pool's own workers.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.submitter.engine.flush(timeout)
    }

    /// Refuses new tasks and lets the queued ones finish, without waiting for them.
    ///
    /// Delayed tasks that are not yet due are reported as [`Loss::Closing`](crate::Loss::Closing).
    pub fn shutdown(&self) {
        self.submitter.engine.shutdown();
    }

    /// Refuses new tasks and returns the queued ones, in the order in which they would have run.
    /// Running tasks finish.
    #[must_use = "these tasks have not run; `shutdown` lets them finish"]
    pub fn shutdown_now(&self) -> Vec<T> {
        self.submitter.engine.shutdown_now()
    }

    /// Waits until the pool has [`Terminated`](State::Terminated), and says whether it has. On one
    /// of the pool's own workers it could only time out, so it returns `false` at once.
    pub fn await_termination(&self, timeout: Duration) -> bool {
        let engine = &self.submitter.engine;
        !engine.is_own_worker() && engine.await_state(State::Terminated, timeout)
    }

    /// Where the pool is in its life.
    pub fn state(&self) -> State {
        self.owner.0.state()
    }

    /// Changes both sizes at once, or neither if they are not valid.
    ///
    /// A worker above `max` retires after its task. Missing core workers start now; under
    /// [`lazy_start`](Builder::lazy_start), no more of them than there are queued tasks. If the
    /// system refuses a thread, later submits try again.
    pub fn resize(&self, core: usize, max: usize) -> Result<(), BuildError> {
        self.owner.0.resize(core, max)
    }

    /// Changes how long a worker above `core` may be idle, for those that already are too.
    pub fn set_keep_alive(&self, keep_alive: Duration) {
        self.owner.0.set_keep_alive(keep_alive);
    }

    /// Queue wait and run time so far. It never waits for a worker.
    pub fn latency(&self) -> Latency {
        self.owner.0.latency()
    }

    #[inline(always)]
    fn front(&self) -> &Submitter<T, P> {
        &self.submitter
    }
}

impl<T: Send + 'static, P> Pool<T, P> {
    fn new(submitter: Submitter<T, P>) -> Self {
        Self {
            owner: Owner(Remote::new(Arc::clone(&submitter.engine))),
            submitter,
        }
    }
}

impl<T, P> fmt::Debug for Pool<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.owner.0.name())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
