//! An answer that travels inside a task.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::join::Shared;
use super::{JoinHandle, context};

/// A [`Reply`] to put inside any task, and the handle that waits for it. It allocates once.
///
/// ```
/// use ringpool::{Pool, Reply};
///
/// let pool = Pool::single("square", 8).build_with(|_| |(n, reply): (u64, Reply<u64>)| reply.send(n * n))?;
/// let (reply, answer) = ringpool::reply();
/// pool.submit((12, reply))?;
/// assert_eq!(answer.join(), Ok(144)); // Or `.await` it.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn reply<R: Send + 'static>() -> (Reply<R>, JoinHandle<R>) {
    let shared = Shared::new(None);
    (Reply(Arc::clone(&shared)), JoinHandle::new(shared))
}

/// The sending half of [`reply`].
///
/// If the pool, a handler or a hook drops it unsent, its handle learns how the task ended: lost
/// and why, drained, or panicked. Dropped in any other way, it resolves as
/// [`Discarded`](crate::Loss::Discarded).
///
/// It cannot go through a spill. In a field that serde skips, it resolves as `Discarded` once its
/// task is stored, and that task still runs.
pub struct Reply<R>(Arc<Shared<(), R>>);

impl<R> Reply<R> {
    /// Gives the handle its value. Only the first counts. It borrows the reply, so that a sink can
    /// answer the tasks that it is lent.
    pub fn send(&self, value: R) {
        self.0.resolve(Ok(value));
    }

    /// Whether the handle has asked to [`cancel`](JoinHandle::cancel). The pool cannot see a reply,
    /// so it is for the handler to skip the work.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_asked_to_stop()
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        self.0.resolve(Err(context::ending()));
    }
}

// The value is only ever moved whole.
impl<R> UnwindSafe for Reply<R> {}
impl<R> RefUnwindSafe for Reply<R> {}

impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
