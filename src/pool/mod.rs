//! The pool as users hold it: its owner, its submitters, its builder.

pub(crate) mod batch;
mod build;
mod builder;
mod draft;
mod feed;
mod finished;
mod future;
mod remote;
mod submit;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::batch::Batch;
pub use self::builder::Builder;
pub use self::feed::Feed;
pub use self::finished::Finished;
pub use self::future::SubmitFuture;
pub use self::remote::{Remote, Terminated};
pub use self::submit::Submitter;
use crate::policy::Abort;
use crate::{BuildError, Job, Latency, State};

/// A bounded pool of workers that handle tasks of type `T`, with the policy `P` for when it is full.
///
/// A submit starts a worker if there are fewer than `core`, else queues the task, else starts a
/// worker up to `max`, else asks the policy. Tasks leave the queue in order, but several workers
/// finish them in any order.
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

    /// A handle without type parameters that watches and controls the pool.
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
    /// So is every queued task if the pool is [paused](Self::pause).
    pub fn shutdown(&self) {
        self.submitter.engine.shutdown();
    }

    /// Refuses new tasks and returns the queued ones, in the order in which they would have run.
    /// Running tasks finish, and can learn of it from [`cancelled`](crate::cancelled).
    #[must_use = "these tasks have not run; `shutdown` lets them finish"]
    pub fn shutdown_now(&self) -> Vec<T> {
        self.submitter.engine.shutdown_now()
    }

    /// Waits until the pool has [`Terminated`](State::Terminated), and says whether it has. On one
    /// of the pool's own workers it could only time out, so it returns `false` at once.
    pub fn await_termination(&self, timeout: Duration) -> bool {
        let engine = &self.submitter.engine;
        let deadline = engine.settings.runtime.after(timeout);
        !engine.is_own_worker() && engine.await_state(State::Terminated, deadline)
    }

    /// A future that completes when the pool has [`Terminated`](State::Terminated). It does not
    /// borrow the pool, or shut it down.
    pub fn terminated(&self) -> Terminated {
        self.owner.0.terminated()
    }

    /// Keeps every further task from beginning, until [`resume`](Self::resume). Those that workers
    /// have taken already, at most one each, run to their end; it does not wait for them.
    ///
    /// Submits queue as usual, tasks go on ageing and handlers go on ticking. The pool does not grow
    /// past `core`. A pool that is both paused and shut down, in either order, runs none of its
    /// queue, which goes to `on_loss` as [`Loss::Closing`](crate::Loss::Closing).
    ///
    /// ```
    /// let orders = ringpool::Pool::single("orders", 64).build_with(|_| drop)?;
    /// orders.pause();
    /// orders.submit("buy 100")?;
    /// assert_eq!(orders.drain(), ["buy 100"]);
    /// orders.resume();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pause(&self) {
        self.owner.0.pause();
    }

    /// Ends a [`pause`](Self::pause). Pauses do not nest.
    pub fn resume(&self) {
        self.owner.0.resume();
    }

    /// Takes out the queued tasks and leaves the pool open. They come in running order: the shared
    /// queue's, then each feed's, then the delayed ones. They count in `drained`.
    ///
    /// It does not reach tasks that a policy holds, or that are waiting for room. A task that a
    /// spill has replayed is returned, but also stays stored and runs later.
    #[must_use = "these tasks have not run; `Remote::drain` reports them as lost"]
    pub fn drain(&self) -> Vec<T> {
        self.submitter.engine.drain()
    }

    /// The message of the panic that [stopped](crate::AfterPanic::Stop) the pool, if one has.
    pub fn stop_cause(&self) -> Option<&str> {
        self.owner.0.stop_cause()
    }

    /// Where the pool is in its life.
    pub fn state(&self) -> State {
        self.owner.0.state()
    }

    /// Changes both sizes at once, or neither if they are not valid or the pool has a [`Feed`].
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

    /// Changes the capacity, from 1 up to the pool's [`max_capacity`](Builder::max_capacity).
    /// Lowering it drops nothing, and raising it wakes the submitters that wait.
    pub fn set_capacity(&self, tasks: usize) -> Result<(), BuildError> {
        self.owner.0.set_capacity(tasks)
    }

    /// Changes the [`max_wait`](Builder::max_wait) that the pool was built with, for queued tasks
    /// too. A level that has [its own](Builder::max_wait_for) keeps it.
    pub fn set_max_wait(&self, wait: Duration) -> Result<(), BuildError> {
        self.owner.0.set_max_wait(wait)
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
