//! Pipelines: several stages read each event where it lies, in an order that they declare.
//!
//! An event goes from a `publisher` into the `ring`, and through the `inlet`. Each thread's `worker`
//! gives its stages turns, in which a `runner` shows them what is ready and then moves their cursor.
//! `docs/architecture.md` has the terms and the argument.

mod builder;
mod graph;
mod inlet;
mod inside;
mod marks;
mod publisher;
mod reader;
mod ring;
mod room;
mod runner;
mod shared;
mod shared_publisher;
mod stage;
mod stamps;
mod stats;
mod worker;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use self::builder::PipelineBuilder;
pub use self::publisher::Publisher;
pub use self::ring::Event;
use self::ring::{Records, Slots};
use self::shared::Shared;
pub use self::shared_publisher::SharedPublisher;
pub use self::stage::{EventInfo, Stage};
pub use self::stats::{PipelineStats, StageStats};
use crate::sys::fork::Registration;
use crate::sys::panic::dispose;
use crate::sys::runtime::Spawned;
use crate::sys::time::NEVER;

/// How long a drop waits during a panic, or for another thread to begin stepping a driver.
const GRACE: Duration = Duration::from_secs(2);

/// A ring whose events are shown to every [`Stage`], in place: the Disruptor's pattern.
///
/// ```
/// use ringpool::{Pipeline, Stage};
///
/// #[derive(Default)]
/// struct Tick {
///     cents: u64,
///     price: f64,
/// }
///
/// let (pipeline, mut publisher) = Pipeline::slots("md", 4096, Tick::default)
///     .stage(Stage::editing("decode", |tick: &mut Tick| tick.price = tick.cents as f64 / 100.0))
///     .stage(Stage::new("journal", |tick: &Tick| println!("{}", tick.cents)).after(["decode"]))
///     .stage(Stage::new("book", |tick: &Tick| println!("{}", tick.price)).after(["decode"]))
///     .build()?;
/// assert_eq!(publisher.try_publish(|tick| tick.cents = 10_125), Ok(()));
/// assert!(pipeline.flush(std::time::Duration::MAX));
/// # Ok::<(), ringpool::BuildError>(())
/// ```
///
/// Dropping it refuses new events, waits for the stages to finish what was published, and drops
/// them. It does not wait on one of its own stages, and waits at most 2 s during a panic.
#[must_use = "dropping a pipeline closes it"]
pub struct Pipeline {
    shared: Arc<Shared>,
    threads: Vec<Spawned>,
    _fork: Option<Registration>,
}

impl Pipeline {
    /// Begins a pipeline of exactly `capacity` slots, from 1 to 2³¹. `init` makes each slot's value
    /// now, and the values are reused.
    pub fn slots<T: Send + Sync + 'static>(
        name: impl Into<String>,
        capacity: usize,
        init: impl FnMut() -> T,
    ) -> PipelineBuilder<T> {
        PipelineBuilder::new(name.into(), Slots::new(capacity, init))
    }

    /// Begins a pipeline of records of any length, in a ring of 16 to 2³¹ `bytes`.
    ///
    /// A record takes its length, rounded up to a multiple of 8, and 8 bytes more. It is always in
    /// one piece, and begins at a multiple of 8.
    pub fn bytes(name: impl Into<String>, bytes: usize) -> PipelineBuilder<[u8]> {
        PipelineBuilder::new(name.into(), Records::new(bytes))
    }

    /// Waits until every stage is done with each event that was published before the call.
    ///
    /// Returns `false` if `timeout` passes first, and at once on one of the pipeline's own stages.
    /// If a panic keeps an event from a stage, it returns `false` when the others are done.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.shared.flush(timeout)
    }

    /// Refuses new events and lets the stages finish the others, without waiting for them.
    pub fn shutdown(&self) {
        self.shared.close();
    }

    /// The message of the panic that stopped the pipeline, if one has. [`stats`](Self::stats) says
    /// which stage it was, and how far each has come.
    pub fn stop_cause(&self) -> Option<&str> {
        self.shared.stop_cause()
    }

    /// Its figures now.
    pub fn stats(&self) -> PipelineStats {
        self.shared.stats()
    }

    /// A handle that watches the pipeline from anywhere.
    pub fn remote(&self) -> PipelineRemote {
        PipelineRemote(Arc::clone(&self.shared))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let (shared, runtime) = (&*self.shared, &self.shared.runtime);
        if shared.is_orphaned.load(Relaxed) {
            // The threads are the parent's, and cannot even be detached here.
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        shared.close();
        if shared.is_inside() {
            return;
        }
        let terminates_by = |deadline| runtime.poll(deadline, || shared.has_terminated());
        if std::thread::panicking() {
            terminates_by(runtime.after(GRACE));
            return;
        }
        if runtime.is_driven() && !terminates_by(runtime.after(GRACE)) {
            runtime.adopt();
            if !terminates_by(NEVER) {
                // The driver can take no more steps, and the threads may be waiting for some.
                return;
            }
        }
        for thread in self.threads.drain(..) {
            if let Spawned::Thread(thread, _) = thread
                && let Err(payload) = thread.join()
            {
                dispose(payload, || ());
            }
        }
    }
}

/// Watches a [`Pipeline`], for metrics. It keeps neither the pipeline open nor its ring alive.
#[derive(Clone)]
pub struct PipelineRemote(Arc<Shared>);

impl PipelineRemote {
    /// The pipeline's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// See [`Pipeline::stop_cause`].
    pub fn stop_cause(&self) -> Option<&str> {
        self.0.stop_cause()
    }

    /// See [`Pipeline::stats`].
    pub fn stats(&self) -> PipelineStats {
        self.0.stats()
    }
}

// No panic leaves a pipeline's own state half-changed.
impl UnwindSafe for Pipeline {}
impl RefUnwindSafe for Pipeline {}
impl UnwindSafe for PipelineRemote {}
impl RefUnwindSafe for PipelineRemote {}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline")
            .field("name", &self.shared.name)
            .field("state", &self.shared.state())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for PipelineRemote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PipelineRemote").field(&self.name()).finish()
    }
}
