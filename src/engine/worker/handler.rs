//! What a worker does with a task.

/// Handles the tasks of one worker. Any `FnMut(T)` is a handler.
///
/// It is made on the worker's thread and never leaves it, so it need not be `Send`. Every handler is
/// dropped before the pool terminates.
///
/// If any of its methods panics, it gets only [`on_exit`](Self::on_exit) and is dropped. The pool
/// then stops, or makes a new one: see [`AfterPanic`](crate::AfterPanic).
///
/// A task is the handler's own from the call of [`handle`](Self::handle), and counts as completed
/// when that returns. The pool keeps no copy, and cannot tell whether it was written or buffered for
/// [`end_of_batch`](Self::end_of_batch). So after a panic it is for `on_exit` to save or report the
/// buffer. A [`Reply`](crate::Reply) in it resolves as `Panicked`, and a spill replays its tasks. To
/// have the pool keep each task until it is written, use
/// [`build_batched`](crate::Builder::build_batched).
///
/// Its destructor must not wait for a task of its own pool. That can deadlock, because the worker
/// that takes this one's place does not begin until the destructor has returned.
///
/// ```
/// use std::io::{BufWriter, Stdout, Write, stdout};
/// use ringpool::{Handler, Pool};
///
/// struct Lines(BufWriter<Stdout>);
///
/// impl Handler<String> for Lines {
///     fn handle(&mut self, line: String) {
///         writeln!(self.0, "{line}").expect("stdout is open");
///     }
///
///     fn end_of_batch(&mut self) {
///         self.0.flush().expect("stdout is open");
///     }
/// }
///
/// let log = Pool::single("log", 1024).build_with(|_| Lines(BufWriter::new(stdout())))?;
/// log.submit("started".to_owned())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Handler<T> {
    /// Handles one task.
    fn handle(&mut self, task: T);

    /// Not public API: it may change in any release. Use `spill::fallible` to fail a task without
    /// unwinding.
    ///
    /// It is what the worker calls. An `Err` is counted and reported as a panic with that message
    /// would be, but the handler and its batch are kept.
    #[doc(hidden)]
    #[inline]
    fn try_handle(&mut self, task: T) -> Result<(), String> {
        self.handle(task);
        Ok(())
    }

    /// Follows each run of tasks: when the queue runs dry, after
    /// [`max_batch`](crate::Builder::max_batch) tasks, for a [`flush`](crate::Remote::flush), and
    /// before the worker leaves.
    fn end_of_batch(&mut self) {}

    /// Called every [`tick_every`](crate::Builder::tick_every), busy or idle, between tasks.
    ///
    /// Do not leave writes for it: by then their tasks count as completed, and a spill has deleted them.
    fn tick(&mut self) {}

    /// Called on each poll that finds no task to begin, for work such as reading a socket. Its answer can keep
    /// the worker awake. A task that comes meanwhile waits for it, so it should be brief. It is not
    /// called while the pool is paused.
    fn idle(&mut self) -> Idle {
        Idle::Unused
    }

    /// The last call before the handler is dropped. To get the handler itself back, use
    /// [`Finished`](crate::Finished).
    fn on_exit(&mut self, why: Exit) {
        let _ = why;
    }

    /// Whether a task's work may be unfinished until [`end_of_batch`](Self::end_of_batch). If so, a
    /// replayed task is not reported as completed before then. It is `false` for closures.
    fn buffers(&self) -> bool {
        true
    }
}

impl<T, F: FnMut(T)> Handler<T> for F {
    #[inline]
    fn handle(&mut self, task: T) {
        self(task);
    }

    fn buffers(&self) -> bool {
        false
    }
}

/// The answer of [`Handler::idle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Idle {
    /// Poll again. As after a task, the worker's spin and its keep-alive begin anew.
    StayAwake,
    /// The worker may sleep, as its [`Wait`](crate::Wait) says. It asks again when it wakes.
    MaySleep,
    /// The worker may sleep, and need not ask this handler again. It is the default.
    Unused,
}

/// Why a handler ends, as [`Handler::on_exit`] is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Exit {
    /// The pool has been shut down or stopped.
    Shutdown,
    /// The pool goes on without this worker: its keep-alive ended, or `max` was lowered.
    Retired,
    /// One of its own methods panicked, so its state may be half-changed.
    Panicked,
}

/// Tells a handler factory which worker it is making a handler for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerInfo {
    pub(super) index: usize,
    pub(super) cpu: Option<usize>,
}

impl WorkerInfo {
    /// The lowest number that was free when the worker started, so below the `max` of that time.
    /// Two handlers with the same index never exist at once.
    ///
    /// In [`Lanes`](crate::Lanes) it is the lane's index.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The CPU that the worker is pinned to, if it is.
    pub fn cpu(&self) -> Option<usize> {
        self.cpu
    }
}
