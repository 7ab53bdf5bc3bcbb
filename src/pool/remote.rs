//! A pool seen without its types.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::calls::Calls;
use crate::engine::Engine;
use crate::engine::flush::Flushing;
use crate::engine::holder::Removal;
use crate::engine::lifecycle::{Lifecycle, WatchKey};
use crate::engine::settings::Settings;
use crate::policy::Figure;
use crate::sys::runtime::Runtime;
use crate::sys::wake::Wake;
use crate::{BuildError, Latency, State, Stats, WorkerStats};

/// Declares the engine's methods that do not mention the task type, and forwards each to it.
macro_rules! untyped {
    ($(fn $name:ident(&self $(, $arg:ident: $ty:ty)*) $(-> $out:ty)?;)*) => {
        trait Untyped: Send + Sync {
            fn settings(&self) -> &Settings;
            fn lifecycle(&self) -> &Lifecycle;
            $(fn $name(&self $(, $arg: $ty)*) $(-> $out)?;)*
        }

        impl<T: Send> Untyped for Engine<T> {
            fn settings(&self) -> &Settings {
                &self.settings
            }

            fn lifecycle(&self) -> &Lifecycle {
                &self.lifecycle
            }

            $(fn $name(&self $(, $arg: $ty)*) $(-> $out)? {
                Engine::$name(self $(, $arg)*)
            })*
        }
    };
}

untyped! {
    fn stats(&self) -> Stats;
    fn latency(&self) -> Latency;
    fn workers(&self) -> Vec<WorkerStats>;
    fn figures(&self) -> Vec<Figure>;
    fn resize(&self, core: usize, max: usize) -> Result<(), BuildError>;
    fn set_keep_alive(&self, keep_alive: Duration);
    fn set_capacity(&self, tasks: usize) -> Result<(), BuildError>;
    fn set_max_wait(&self, wait: Duration) -> Result<(), BuildError>;
    fn is_own_worker(&self) -> bool;
    fn pause(&self);
    fn resume(&self);
    fn drain_as_lost(&self, which: Removal) -> usize;
    fn open_level(&self, level: u8);
    fn set_rate_limit(&self, tasks: u32, per: Duration) -> Result<(), BuildError>;
    fn begin_flush(&self, deadline: u64) -> Option<Flushing>;
    fn end_flush(&self, flushing: Flushing) -> bool;
    fn shutdown(&self);
    fn await_state(&self, state: State, deadline: u64) -> bool;
    fn close(&self);
}

/// Watches and controls a pool, whatever its task and policy types. A [`Pool`](crate::Pool) and a
/// [`Submitter`](crate::Submitter) have these methods too, and their `remote` gives one to keep.
///
/// It does not keep the pool open, and still gives the final figures after the pool is dropped.
#[derive(Clone)]
pub struct Remote(Arc<dyn Untyped>, Arc<Calls>);

impl Remote {
    pub(crate) fn new<T: Send + 'static>(engine: Arc<Engine<T>>) -> Self {
        Self(engine, Arc::default())
    }

    pub(super) fn close(&self) {
        self.0.close();
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.settings().runtime
    }

    /// How long the oldest of the calls that `workers` are in has been seen, here or by a clone.
    pub(crate) fn longest_call(&self, workers: &[WorkerStats]) -> Duration {
        self.1.longest(workers, self.now())
    }

    /// Unique among the pools that exist.
    #[cfg(feature = "tracing")]
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The name that the pool was built with.
    pub fn name(&self) -> &str {
        &self.0.settings().name
    }

    /// Where the pool is in its life.
    pub fn state(&self) -> State {
        self.0.lifecycle().ctl().load().state()
    }

    /// The pool's gauges and ledger.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Queue wait and run time so far. It never waits for a worker.
    pub fn latency(&self) -> Latency {
        self.0.latency()
    }

    /// The live workers, by index.
    pub fn workers(&self) -> Vec<WorkerStats> {
        self.0.workers()
    }

    /// What the policy reports, for as long as the pool or one of its submitters exists.
    pub fn figures(&self) -> Vec<Figure> {
        self.0.figures()
    }

    /// Changes both sizes at once, or neither if they are not valid or the pool has a [`Feed`](crate::Feed).
    ///
    /// A worker above `max` retires after its task. Missing core workers start now; under
    /// [`lazy_start`](crate::Builder::lazy_start), no more of them than there are queued tasks. If the
    /// system refuses a thread, later submits try again.
    pub fn resize(&self, core: usize, max: usize) -> Result<(), BuildError> {
        self.0.resize(core, max)
    }

    /// Changes how long a worker above `core` may be idle, for those that already are too.
    pub fn set_keep_alive(&self, keep_alive: Duration) {
        self.0.set_keep_alive(keep_alive);
    }

    /// Changes the capacity, from 1 up to the pool's [`max_capacity`](crate::Builder::max_capacity).
    /// Lowering it drops nothing, and raising it wakes the submitters that wait.
    pub fn set_capacity(&self, tasks: usize) -> Result<(), BuildError> {
        self.0.set_capacity(tasks)
    }

    /// Changes the [`max_wait`](crate::Builder::max_wait) that the pool was built with, for queued tasks
    /// too. A level that has [its own](crate::Builder::max_wait_for) keeps it.
    pub fn set_max_wait(&self, wait: Duration) -> Result<(), BuildError> {
        self.0.set_max_wait(wait)
    }

    /// Keeps every further task from beginning, until [`resume`](Self::resume). Those that have
    /// begun run to their end; it does not wait for them.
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
        self.0.pause();
    }

    /// Ends a [`pause`](Self::pause). Pauses do not nest.
    pub fn resume(&self) {
        self.0.resume();
    }

    /// Like [`Submitter::drain`](crate::Submitter::drain), but gives the tasks to `on_loss` as
    /// [`Loss::Drained`](crate::Loss::Drained), and returns how many there were.
    pub fn drain(&self) -> usize {
        self.0.drain_as_lost(Removal::Drain)
    }

    /// Like [`Submitter::close_level`](crate::Submitter::close_level), but gives the tasks to
    /// `on_loss` as [`Loss::Drained`](crate::Loss::Drained), and returns how many there were.
    pub fn close_level(&self, level: u8) -> usize {
        self.0.drain_as_lost(Removal::Level(level))
    }

    /// Accepts tasks of a priority that was closed again.
    pub fn open_level(&self, level: u8) {
        self.0.open_level(level);
    }

    /// Changes the [`rate_limit`](crate::Builder::rate_limit) that the pool was built with. The
    /// tasks that began within the old period count against the new limit.
    pub fn set_rate_limit(&self, tasks: u32, per: Duration) -> Result<(), BuildError> {
        self.0.set_rate_limit(tasks, per)
    }

    /// Waits until every task accepted before the call has ended and its `end_of_batch` has run,
    /// however many more arrive meanwhile. That includes delayed tasks, and those that a policy
    /// holds. It does not wait for `on_loss`: that may still be running for a task that was
    /// evicted or found no worker.
    ///
    /// Returns `false` if `timeout` passes first, and at once on one of the pool's own workers.
    pub fn flush(&self, timeout: Duration) -> bool {
        Self::flush_all(std::iter::once(self), timeout)
    }

    /// Flushes pools that share a clock. Each is asked for its last batch before any batch is waited for.
    pub(crate) fn flush_all<'a>(pools: impl Iterator<Item = &'a Self>, timeout: Duration) -> bool {
        let mut deadline = None;
        let begun: SmallVec<[_; 1]> = pools
            .map(|pool| {
                let deadline = *deadline.get_or_insert_with(|| pool.runtime().after(timeout));
                (pool, pool.0.begin_flush(deadline))
            })
            .collect();
        (begun.into_iter()).all(|(pool, begun)| begun.is_some_and(|it| pool.0.end_flush(it)))
    }

    /// Refuses new tasks and lets the queued ones finish, without waiting for them.
    ///
    /// Delayed tasks that are not yet due go to `on_loss` as [`Loss::Closing`](crate::Loss::Closing).
    /// With no such hook and no spill, those due within 30 s run. A [paused](Self::pause) pool
    /// reports every waiting task so.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }

    /// Waits until the pool has [`Terminated`](State::Terminated), and says whether it has. On one
    /// of the pool's own workers it could only time out, so it returns `false` at once.
    pub fn await_termination(&self, timeout: Duration) -> bool {
        let deadline = self.runtime().after(timeout);
        !self.is_own_worker() && self.0.await_state(State::Terminated, deadline)
    }

    /// A future that completes when the pool has [`Terminated`](State::Terminated). It does not
    /// borrow the pool, or shut it down.
    pub fn terminated(&self) -> Terminated {
        Terminated(self.clone(), WatchKey::default())
    }

    /// The message of the panic that [stopped](crate::AfterPanic::Stop) the pool, if one has. A pool
    /// also stops if the thread that steps its [`Driver`](crate::Driver) exits.
    pub fn stop_cause(&self) -> Option<&str> {
        self.0.lifecycle().stop_cause()
    }

    /// The time on the pool's clock: the system's, or its [`Driver`](crate::Driver)'s. Compare the
    /// times in its [`Stats`] with this, and not with `Instant::now`.
    pub fn now(&self) -> Instant {
        self.runtime().instant()
    }

    /// Whether the caller is one of the pool's own workers, which must not wait for the pool.
    pub(crate) fn is_own_worker(&self) -> bool {
        self.0.is_own_worker()
    }
}

/// Completes when a pool has terminated, on any runtime. From [`Remote::terminated`].
///
/// ```
/// # futures_executor::block_on(async {
/// let pool = ringpool::Pool::single("audit", 64).build()?;
/// pool.shutdown();
/// pool.terminated().await;
/// # Ok::<(), ringpool::BuildError>(())
/// # }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "it waits only when it is awaited"]
pub struct Terminated(Remote, WatchKey);

impl Future for Terminated {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self(pool, key) = self.get_mut();
        (pool.0.lifecycle()).watch(key, Wake::Future(cx.waker().clone()));
        match pool.state() {
            State::Terminated => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Terminated {
    fn drop(&mut self) {
        self.0.0.lifecycle().unwatch(&mut self.1);
    }
}

// No panic leaves an engine half-changed.
impl UnwindSafe for Remote {}
impl RefUnwindSafe for Remote {}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.name()).finish()
    }
}
