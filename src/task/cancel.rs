//! Telling a task that nobody wants its result any more.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::{JoinError, JoinHandle};
use crate::sys::sync::thread_local;

/// The flags that apply to the code that this thread is running.
#[derive(Clone, Copy)]
struct Flags {
    pool: Option<NonNull<AtomicBool>>,
    job: Option<NonNull<AtomicBool>>,
}

thread_local! {
    static FLAGS: Cell<Flags> = const { Cell::new(Flags { pool: None, job: None }) };
}

/// Whether the task that is running on this thread should give up: its handle has
/// [cancelled](JoinHandle::cancel) it, or its pool has reached [`State::Stop`](crate::State::Stop),
/// as after [`shutdown_now`](crate::Submitter::shutdown_now). It is `false` outside a task.
///
/// Nothing interrupts a task, so a long one should ask now and then. Asking costs two loads.
///
/// ```
/// let pool = ringpool::Pool::single("search", 8).build()?;
/// let search = pool.spawn(|| (0_u64..).find(|_| ringpool::cancelled()))?;
/// search.cancel();
/// drop(pool); // It would otherwise wait for ever.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn cancelled() -> bool {
    let Flags { pool, job } = FLAGS.with(Cell::get);
    // SAFETY: a pointer is here only during the call of `with_flags` that was lent its target.
    let is_raised = |flag: NonNull<AtomicBool>| unsafe { flag.as_ref() }.load(Relaxed);
    pool.is_some_and(is_raised) || job.is_some_and(is_raised)
}

/// Runs a worker's `code`, whose tasks are cancelled by `stopped`.
#[inline]
pub(crate) fn in_pool<R>(stopped: &AtomicBool, code: impl FnOnce() -> R) -> R {
    let pool = Some(stopped.into());
    with_flags(|_| Flags { pool, job: None }, code)
}

/// Runs a job's `code`, which is also cancelled by `asked`.
#[inline]
pub(super) fn in_job<R>(asked: &AtomicBool, code: impl FnOnce() -> R) -> R {
    let job = Some(asked.into());
    with_flags(|outer| Flags { job, ..outer }, code)
}

#[inline]
fn with_flags<R>(change: impl FnOnce(Flags) -> Flags, code: impl FnOnce() -> R) -> R {
    struct Restore(Flags);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            FLAGS.with(|flags| flags.set(self.0));
        }
    }

    let _restore = Restore(FLAGS.with(|flags| flags.replace(change(flags.get()))));
    code()
}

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
