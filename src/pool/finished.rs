//! Getting handlers back when they end.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Exit, Handler, Idle};

/// Collects handlers as they end, so that their final state reaches the pool's owner.
///
/// ```
/// use ringpool::{Finished, Handler, Pool};
///
/// struct Position(i64);
///
/// impl Handler<i64> for Position {
///     fn handle(&mut self, shares: i64) {
///         self.0 += shares;
///     }
/// }
///
/// let finished = Finished::new();
/// let pool = Pool::single("fills", 64).build_with_handler(finished.track(Position(100)))?;
/// pool.submit(-30)?;
/// drop(pool);
/// assert_eq!(finished.take()[0].0, 70);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// For several workers or for lanes, move a clone into the factory and track each handler there.
pub struct Finished<H>(Arc<Mutex<Vec<H>>>);

impl<H> Finished<H> {
    /// An empty collection.
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Wraps `handler`, so that it comes here instead of being dropped: after a shutdown, a
    /// retirement, a panic or a build that fails.
    pub fn track<T>(&self, handler: H) -> impl Handler<T> + use<T, H>
    where
        H: Handler<T>,
    {
        Tracked(Some(handler), self.clone())
    }

    /// The handlers that have ended since the last call, in that order. Once the pool has
    /// terminated, all have.
    pub fn take(&self) -> Vec<H> {
        std::mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<H>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<H> Default for Finished<H> {
    fn default() -> Self {
        Self::new()
    }
}

impl<H> Clone for Finished<H> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<H> fmt::Debug for Finished<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finished").finish_non_exhaustive()
    }
}

struct Tracked<H>(Option<H>, Finished<H>);

impl<H> Tracked<H> {
    #[inline]
    fn inner(&mut self) -> &mut H {
        self.0.as_mut().expect("it is there until the drop")
    }
}

impl<T, H: Handler<T>> Handler<T> for Tracked<H> {
    #[inline]
    fn handle(&mut self, task: T) {
        self.inner().handle(task);
    }

    #[inline]
    fn try_handle(&mut self, task: T) -> Result<(), String> {
        self.inner().try_handle(task)
    }

    fn end_of_batch(&mut self) {
        self.inner().end_of_batch();
    }

    fn tick(&mut self) {
        self.inner().tick();
    }

    fn idle(&mut self) -> Idle {
        self.inner().idle()
    }

    fn on_exit(&mut self, why: Exit) {
        self.inner().on_exit(why);
    }

    fn buffers(&self) -> bool {
        self.0.as_ref().is_some_and(H::buffers)
    }
}

impl<H> Drop for Tracked<H> {
    fn drop(&mut self) {
        self.1.lock().extend(self.0.take());
    }
}
