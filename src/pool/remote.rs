//! A pool seen without its types.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::Engine;
use crate::policy::Figure;
use crate::{BuildError, Latency, State, Stats, WorkerStats};

/// Declares the engine's methods that do not mention the task type, and forwards each to it.
macro_rules! untyped {
    ($(fn $name:ident(&self $(, $arg:ident: $ty:ty)*) $(-> $out:ty)?;)*) => {
        trait Untyped: Send + Sync {
            fn name(&self) -> &str;
            fn state(&self) -> State;
            $(fn $name(&self $(, $arg: $ty)*) $(-> $out)?;)*
        }

        impl<T: Send> Untyped for Engine<T> {
            fn name(&self) -> &str {
                &self.settings.name
            }

            fn state(&self) -> State {
                self.ctl.load().state()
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
    fn close(&self);
}

/// Watches and resizes a pool, whatever its task and policy types. From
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

    /// The name that the pool was built with.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// See [`Pool::state`](crate::Pool::state).
    pub fn state(&self) -> State {
        self.0.state()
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
}

// No panic leaves an engine half-changed.
impl UnwindSafe for Remote {}
impl RefUnwindSafe for Remote {}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.name()).finish()
    }
}
