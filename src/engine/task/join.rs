//! A spawned task's result. The closure and the result share one allocation.

use std::any::{Any, TypeId};
use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::Loss;
use crate::engine::clock;
use crate::engine::hooks::catch;
use crate::engine::sync::{Mutex, thread};
use crate::engine::waiters::Wake;

/// Why a spawned task has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinError {
    /// It panicked. [`on_panic`](crate::Builder::on_panic) gets the payload.
    Panicked,
    /// [`JoinHandle::cancel`] stopped it before it started.
    Cancelled,
    /// It was lost, for this reason.
    Lost(Loss),
    /// [`shutdown_now`](crate::Pool::shutdown_now) returned it.
    Drained,
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked => f.write_str("task panicked"),
            Self::Cancelled => f.write_str("task cancelled"),
            Self::Lost(why) => write!(f, "task lost: {why}"),
            Self::Drained => f.write_str("task drained by shutdown_now"),
        }
    }
}

impl Error for JoinError {}

/// No user code runs under the lock: closures, results and wakers are moved out first.
struct Shared<F, R>(Mutex<Slot<F, R>>);

struct Slot<F, R> {
    work: Option<F>,
    /// Whether it is too late to cancel.
    begun: bool,
    /// Whether the result has been decided. The first decision stands.
    resolved: bool,
    result: Option<Result<R, JoinError>>,
    waiter: Option<Wake>,
}

impl<F, R> Shared<F, R> {
    fn resolve(&self, result: Result<R, JoinError>) {
        let mut slot = self.0.lock();
        if slot.resolved {
            return;
        }
        let waiter = slot.decide(result);
        drop(slot);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }

    fn take_work(&self) -> Option<F> {
        let mut slot = self.0.lock();
        slot.begun = true;
        slot.work.take()
    }
}

impl<F, R> Slot<F, R> {
    fn decide(&mut self, result: Result<R, JoinError>) -> Option<Wake> {
        self.resolved = true;
        self.result = Some(result);
        self.waiter.take()
    }
}

/// The job's view of the shared slot.
pub(super) trait Work: Send + Sync {
    fn begin(&self) -> bool;
    fn run(&self);
    fn fail(&self, error: JoinError);
    fn returns(&self, result: TypeId) -> bool;
    /// Resolves with the value in `value`, if that is an `Option` of the right type.
    fn complete(&self, value: &mut dyn Any);
    /// Drops the closure if it has not run, so that it never outlives its job.
    fn release(&self);
}

impl<F: FnOnce() -> R + Send, R: Send + 'static> Work for Shared<F, R> {
    fn begin(&self) -> bool {
        let mut slot = self.0.lock();
        slot.begun = true;
        slot.work.is_some()
    }

    fn run(&self) {
        match self.take_work().map(catch) {
            Some(Ok(value)) => self.resolve(Ok(value)),
            Some(Err(payload)) => {
                self.fail(JoinError::Panicked);
                resume_unwind(payload);
            }
            None => {}
        }
    }

    fn fail(&self, error: JoinError) {
        self.resolve(Err(error));
    }

    fn returns(&self, result: TypeId) -> bool {
        result == TypeId::of::<R>()
    }

    fn complete(&self, value: &mut dyn Any) {
        if let Some(value) = value.downcast_mut::<Option<R>>().and_then(Option::take) {
            self.resolve(Ok(value));
        }
    }

    fn release(&self) {
        let work = self.take_work();
        self.fail(JoinError::Lost(Loss::Discarded));
        drop(work);
    }
}

/// The handle's view of the shared slot.
trait Outcome<R>: Send + Sync {
    /// Takes the result, or else leaves `waiter` to be woken when there is one.
    fn poll(&self, waiter: Wake) -> Option<Result<R, JoinError>>;
    fn cancel(&self) -> bool;
    fn is_resolved(&self) -> bool;
}

impl<F: Send, R: Send> Outcome<R> for Shared<F, R> {
    fn poll(&self, waiter: Wake) -> Option<Result<R, JoinError>> {
        let mut slot = self.0.lock();
        if slot.resolved {
            let result = slot.result.take();
            drop(slot);
            return Some(result.expect("`JoinHandle` used after it gave its result"));
        }
        let earlier = slot.waiter.replace(waiter);
        drop(slot);
        drop(earlier);
        None
    }

    fn cancel(&self) -> bool {
        let mut slot = self.0.lock();
        if slot.begun || slot.resolved {
            return false;
        }
        let work = slot.work.take();
        let waiter = slot.decide(Err(JoinError::Cancelled));
        drop(slot);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
        drop(work);
        true
    }

    fn is_resolved(&self) -> bool {
        self.0.lock().resolved
    }
}

/// The payload of a job that has a handle. However it goes away, the handle resolves.
pub(super) struct Spawned(pub(super) Arc<dyn Work>);

impl Spawned {
    pub(super) fn new<F, R>(work: F) -> (Self, JoinHandle<R>)
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let shared = Arc::new(Shared(Mutex::new(Slot {
            work: Some(work),
            begun: false,
            resolved: false,
            result: None,
            waiter: None,
        })));
        (Self(shared.clone()), JoinHandle(shared))
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.0.release();
    }
}

/// The result of a spawned task. Join it or `.await` it, on any runtime.
///
/// It always resolves: with the value, or with a [`JoinError`] that says what became of the task.
/// Dropping it lets the task run.
///
/// ```
/// let pool = ringpool::Pool::builder("math").capacity(8).build()?;
/// assert_eq!(pool.spawn(|| 6 * 7)?.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct JoinHandle<R>(Arc<dyn Outcome<R>>);

// The result is only ever moved out whole.
impl<R> UnwindSafe for JoinHandle<R> {}
impl<R> RefUnwindSafe for JoinHandle<R> {}

impl<R> JoinHandle<R> {
    /// Blocks until the task has ended.
    ///
    /// # Panics
    ///
    /// If `.await` on a borrow of this handle has taken the result already.
    pub fn join(self) -> Result<R, JoinError> {
        loop {
            match self.0.poll(Wake::Thread(thread::current())) {
                Some(result) => return result,
                None => thread::park(),
            }
        }
    }

    /// Like [`join`](Self::join), but gives the handle back if `timeout` passes first.
    pub fn join_timeout(self, timeout: Duration) -> Result<Result<R, JoinError>, Self> {
        let deadline = clock::after(timeout);
        loop {
            if let Some(result) = self.0.poll(Wake::Thread(thread::current())) {
                return Ok(result);
            }
            match clock::until(deadline) {
                Some(left) => thread::park_timeout(left),
                None => return Err(self),
            }
        }
    }

    /// Stops the task if it has not started, and says whether this call did.
    ///
    /// The closure is dropped here and now. Its slot in the queue stays taken until a worker
    /// reaches it.
    pub fn cancel(&self) -> bool {
        self.0.cancel()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_resolved()
    }
}

impl<R> Future for JoinHandle<R> {
    type Output = Result<R, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = self.0.poll(Wake::Task(cx.waker().clone()));
        result.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<R> fmt::Debug for JoinHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("finished", &self.is_finished())
            .finish()
    }
}
