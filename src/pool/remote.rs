//! A pool seen without its types.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::engine::Engine;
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
    fn drain_as_lost(&self) -> usize;
    fn shutdown(&self);
    fn close(&self);
}

/// Watches and controls a pool, whatever its task and policy types. From
/// [`Pool::remote`](crate::Pool::remote) or [`Submitter::remote`](crate::Submitter::remote).
///
/// It does not keep the pool open, and still gives the final figures after the pool is dropped.
#[derive(Clone)]
pub struct Remote(Arc<dyn Untyped>);

impl Remote {
    pub(crate) fn new<T: Send + 'static>(engine: Arc<Engine<T>>) -> Self {
        Self(engine)
    }

    pub(super) fn close(&self) {
        self.0.close();
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.settings().runtime
    }

    /// The name that the pool was built with.
    pub fn name(&self) -> &str {
        &self.0.settings().name
    }

    /// See [`Pool::state`](crate::Pool::state).
    pub fn state(&self) -> State {
        self.0.lifecycle().ctl().load().state()
    }

    /// See [`Pool::stats`](crate::Pool::stats).
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// See [`Pool::latency`](crate::Pool::latency).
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

    /// See [`Pool::resize`](crate::Pool::resize).
    pub fn resize(&self, core: usize, max: usize) -> Result<(), BuildError> {
        self.0.resize(core, max)
    }

    /// See [`Pool::set_keep_alive`](crate::Pool::set_keep_alive).
    pub fn set_keep_alive(&self, keep_alive: Duration) {
        self.0.set_keep_alive(keep_alive);
    }

    /// See [`Pool::set_capacity`](crate::Pool::set_capacity).
    pub fn set_capacity(&self, tasks: usize) -> Result<(), BuildError> {
        self.0.set_capacity(tasks)
    }

    /// See [`Pool::set_max_wait`](crate::Pool::set_max_wait).
    pub fn set_max_wait(&self, wait: Duration) -> Result<(), BuildError> {
        self.0.set_max_wait(wait)
    }

    /// See [`Pool::pause`](crate::Pool::pause).
    pub fn pause(&self) {
        self.0.pause();
    }

    /// See [`Pool::resume`](crate::Pool::resume).
    pub fn resume(&self) {
        self.0.resume();
    }

    /// Like [`Pool::drain`](crate::Pool::drain), but gives the tasks to `on_loss` as
    /// [`Loss::Drained`](crate::Loss::Drained), and returns how many there were.
    pub fn drain(&self) -> usize {
        self.0.drain_as_lost()
    }

    /// See [`Pool::shutdown`](crate::Pool::shutdown).
    pub fn shutdown(&self) {
        self.0.shutdown();
    }

    /// See [`Pool::terminated`](crate::Pool::terminated).
    pub fn terminated(&self) -> Terminated {
        Terminated(self.clone(), WatchKey::default())
    }

    /// See [`Pool::stop_cause`](crate::Pool::stop_cause).
    pub fn stop_cause(&self) -> Option<&str> {
        self.0.lifecycle().stop_cause()
    }

    /// The time on the pool's clock: the system's, or its [`Driver`](crate::Driver)'s. Compare the
    /// times in its [`Stats`] with this, and not with `Instant::now`.
    pub fn now(&self) -> Instant {
        self.runtime().instant()
    }

    /// Whether the caller is one of the pool's own workers, which must not wait for the pool.
    pub fn is_own_worker(&self) -> bool {
        self.0.is_own_worker()
    }
}

/// Completes when a pool has terminated, on any runtime. From
/// [`Pool::terminated`](crate::Pool::terminated).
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
