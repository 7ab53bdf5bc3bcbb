//! Cancelling a task when nobody wants its result any more.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{JoinError, JoinHandle};

/// A [`JoinHandle`] that cancels its task when it is dropped. Await it for the result.
///
/// ```
/// # futures_executor::block_on(async {
/// let pool = ringpool::Pool::single("hash", 8).build()?;
/// assert_eq!(pool.spawn(|| 6 * 7)?.cancel_on_drop().await?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # }).unwrap();
/// ```
#[must_use = "dropping it cancels the task"]
pub struct CancelOnDrop<R>(JoinHandle<R>);

impl<R> CancelOnDrop<R> {
    pub(super) fn new(handle: JoinHandle<R>) -> Self {
        Self(handle)
    }
}

impl<R> Future for CancelOnDrop<R> {
    type Output = Result<R, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl<R> Drop for CancelOnDrop<R> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<R> fmt::Debug for CancelOnDrop<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelOnDrop").field(&self.0).finish()
    }
}
