//! What happens to a task that finds the pool full.
//!
//! A policy is a type parameter of the pool, so an accepted task pays only for its
//! [`screen`](Policy::screen), which is inlined and usually empty. The rest is called out of line,
//! when the pool is full. Policies compose with [`or`](Compose::or), and the built-in ones decide
//! with the same [`Pending`] and [`Link`] as your own [`Policy`].

mod backoff;
mod basic;
mod block;
mod breaker;
mod compose;
mod count;
mod degrade;
mod forward;
mod link;
mod order;
mod pending;
#[cfg(feature = "spill")]
mod porch;
mod retry;
mod retry_later;
mod route;
mod sample;

pub use self::backoff::Backoff;
pub use self::basic::{Abort, CallerRuns, Discard, DiscardOldest, EvictLower, Inline};
pub use self::block::Block;
pub use self::breaker::Breaker;
pub use self::compose::{Compose, Or};
pub use self::degrade::Degrade;
pub use self::forward::Forward;
pub use self::link::Link;
pub use self::order::KeepsOrder;
pub use self::pending::{Pending, Room, Settled, Verdict};
#[cfg(feature = "spill")]
pub(crate) use self::porch::{Porch, Prepared};
pub use self::retry::Retry;
pub use self::retry_later::RetryLater;
pub use self::route::Route;
pub use self::sample::Sample;
pub use crate::engine::holder::{Holder, Removal};
pub use crate::engine::ledger::stats::{Figure, FigureKind};
#[cfg(feature = "spill")]
pub use crate::spill::Spill;
pub use crate::task::{Ending, Receipt};
use crate::{BuildError, Options, Reason};

/// Decides what becomes of a task that the pool cannot take.
///
/// A policy gets its verdict only by consuming the [`Pending`] task, so the engine keeps the ledger.
/// Only a task that it has [deferred](Pending::defer) can be lost in silence, if the policy then
/// drops it without [`Link::lose`]. It is never asked about a task that was refused as
/// [`Closing`](Reason::Closing).
///
/// ```
/// use ringpool::policy::{Pending, Policy, Verdict};
///
/// /// Drops debug lines, and hands every other line back.
/// struct DropDebug;
///
/// impl Policy<String> for DropDebug {
///     fn on_full<'a>(&self, line: Pending<'a, String>) -> Verdict<'a, String> {
///         if line.task().starts_with("DEBUG") { line.discard() } else { Err(line) }
///     }
/// }
///
/// let log = ringpool::Pool::single("log", 1024).policy(DropDebug);
/// let log = log.build_with(|_| |line: String| println!("{line}"))?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
pub trait Policy<T>: Send + Sync + 'static {
    /// Settles the task, or hands it back as `Err`. Runs on the submitting thread.
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T>;

    /// Can keep a task out of a pool that has room. Runs before every submit, of any kind.
    ///
    /// On `Err`, `submit` passes the task to [`on_full`](Self::on_full) with that reason, and it
    /// cannot be offered to the pool from there. The other methods refuse it, unless it is kept out
    /// by a spill that stores every task. They then call `on_full` too, where only that can take it.
    #[inline]
    fn screen(&self, task: &T) -> Result<(), Reason> {
        let _ = task;
        Ok(())
    }

    /// Whether [`screen`](Self::screen) can ever refuse a task. If not, a feed skips the call, which
    /// makes it several times faster. It is asked once, as a feed is opened.
    fn screens(&self) -> bool {
        true
    }

    /// Offers a task that the sink of a [batched](crate::Builder::build_batched) pool failed on, and
    /// that has no [`Receipt`]. `ending` is `SinkDown`, `Undeliverable` or a panic.
    ///
    /// With `Ok` the policy owns the task as if it had deferred it. One that it hands back, the pool
    /// retries or reports as lost. It runs on a worker, also after [`on_close`](Self::on_close),
    /// and must not block.
    ///
    /// If it panics, the unwinding drops the task, so `on_loss` cannot be given it. The loss counts
    /// in [`deferred_lost`](crate::Stats::deferred_lost), and `on_panic` gets the panic.
    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T> {
        let _ = (options, ending);
        Err(task)
    }

    /// Whether [`Link::replay`] will be given [`Receipt`]s. They make each slot of the ring larger.
    fn wants_receipts(&self) -> bool {
        false
    }

    /// Called once, as the pool is built. A policy that defers tasks clones the link here.
    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        let _ = link;
        Ok(())
    }

    /// Called once, after shutdown has begun and the last [`Pending::defer`] has returned; also if
    /// the build fails. It must not block, and must lead to every clone of the [`Link`] being
    /// dropped: termination waits for that.
    fn on_close(&self) {}

    /// Adds the policy's own numbers, for [`Remote::figures`](crate::Remote::figures) and metrics.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    /// use ringpool::policy::{Figure, Pending, Policy, Verdict};
    ///
    /// struct OnceMore(AtomicU64);
    ///
    /// impl<T> Policy<T> for OnceMore {
    ///     fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
    ///         task.offer().inspect(|_| _ = self.0.fetch_add(1, Relaxed))
    ///     }
    ///
    ///     fn report(&self, figures: &mut Vec<Figure>) {
    ///         let help = "Tasks that a second offer got in.";
    ///         figures.push(Figure::counter("once_more", "admitted", help, self.0.load(Relaxed)));
    ///     }
    /// }
    /// ```
    fn report(&self, figures: &mut Vec<Figure>) {
        let _ = figures;
    }
}

/// Names any policy in a struct field, and serves pools that are built from a config file.
impl<T: 'static> Policy<T> for Box<dyn Policy<T>> {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        (**self).on_full(task)
    }

    fn screen(&self, task: &T) -> Result<(), Reason> {
        (**self).screen(task)
    }

    fn screens(&self) -> bool {
        (**self).screens()
    }

    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T> {
        (**self).on_failure(task, options, ending)
    }

    fn wants_receipts(&self) -> bool {
        (**self).wants_receipts()
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        (**self).attach(link)
    }

    fn on_close(&self) {
        (**self).on_close();
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        (**self).report(figures);
    }
}

impl<T> std::fmt::Debug for dyn Policy<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("dyn Policy")
    }
}
