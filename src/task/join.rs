//! A spawned task's result. The closure and the result share one allocation.

use std::any::{Any, TypeId};
use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::Duration;

use super::context::{self, Joining};
use super::{CancelOnDrop, Loss};
use crate::sys::panic::catch;
use crate::sys::runtime::Runtime;
use crate::sys::sync::{Mutex, cancellations};
use crate::sys::time::NEVER;
use crate::sys::wake::{Parker, Wake};

/// Why a [`JoinHandle`] has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinError {
    /// It panicked. [`on_panic`](crate::Builder::on_panic) gets the payload.
    Panicked,
    /// [`JoinHandle::cancel`] stopped it before it started.
    Cancelled,
    /// It was lost, for this reason.
    Lost(Loss),
    /// [`shutdown_now`](crate::Submitter::shutdown_now) or [`drain`](crate::Pool::drain) took it out.
    Drained,
    /// A worker joined a task of its own pool, and no other worker was free to run it. The task
    /// still waits, and may run later.
    WouldDeadlock,
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked => f.write_str("task panicked"),
            Self::Cancelled => f.write_str("task cancelled"),
            Self::Lost(why) => write!(f, "task lost: {why}"),
            Self::Drained => f.write_str("task drained by shutdown_now or drain"),
            Self::WouldDeadlock => f.write_str("no other worker is free to run the joined task"),
        }
    }
}

impl Error for JoinError {}

/// No user code runs under the lock: closures, results and wakers are moved out first.
pub(super) struct Shared<F, R> {
    slot: Mutex<Slot<F, R>>,
    /// Whether it was cancelled before it began. Like `asked_to_stop`, it guards no other data.
    cancelled: AtomicBool,
    /// What [`cancelled`](super::cancelled) tells the closure.
    asked_to_stop: AtomicBool,
    /// The id of the pool that has the job, if that is known; else 0.
    pool: AtomicUsize,
}

struct Slot<F, R> {
    work: Option<F>,
    /// Whether it is too late to cancel.
    begun: bool,
    /// Whether the result has been decided. The first decision stands.
    resolved: bool,
    result: Option<Result<R, JoinError>>,
    waiter: Option<Wake>,
    /// Dropped with the decision, since the worker is then as good as free.
    joining: Option<Joining>,
}

impl<F, R> Shared<F, R> {
    /// With no `work`, it is too late to cancel from the start.
    pub(super) fn new(work: Option<F>) -> Arc<Self> {
        Arc::new(Self {
            slot: Mutex::new(Slot {
                begun: work.is_none(),
                work,
                resolved: false,
                result: None,
                waiter: None,
                joining: None,
            }),
            cancelled: AtomicBool::new(false),
            asked_to_stop: AtomicBool::new(false),
            pool: AtomicUsize::new(0),
        })
    }

    pub(super) fn is_asked_to_stop(&self) -> bool {
        self.asked_to_stop.load(Relaxed)
    }

    pub(super) fn resolve(&self, result: Result<R, JoinError>) {
        let mut slot = self.slot.lock();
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
        let mut slot = self.slot.lock();
        slot.begun = true;
        slot.work.take()
    }
}

impl<F, R> Slot<F, R> {
    fn decide(&mut self, result: Result<R, JoinError>) -> Option<Wake> {
        self.resolved = true;
        self.result = Some(result);
        self.joining = None;
        self.waiter.take()
    }
}

/// The job's view of the shared slot.
pub(super) trait Work: Send + Sync {
    fn begin(&self) -> bool;
    fn is_cancelled(&self) -> bool;
    fn set_pool(&self, id: usize);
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
        let mut slot = self.slot.lock();
        slot.begun = true;
        slot.work.is_some()
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    fn set_pool(&self, id: usize) {
        self.pool.store(id, Relaxed);
    }

    fn run(&self) {
        let run = |work| context::in_job(&self.asked_to_stop, || catch(work));
        match self.take_work().map(run) {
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
        self.fail(context::ending());
        drop(work);
    }
}

/// The handle's view of the shared slot.
pub(super) trait Outcome<R>: Send + Sync {
    /// Takes the result, or else leaves `waiter` to be woken when there is one.
    fn poll(&self, waiter: Wake) -> Option<Result<R, JoinError>>;
    fn cancel(&self) -> bool;
    fn is_resolved(&self) -> bool;
    /// Notes that the caller will block, and says whether the task could still run.
    fn block(&self) -> bool;
    fn unblock(&self);
}

impl<F: Send, R: Send> Outcome<R> for Shared<F, R> {
    fn poll(&self, waiter: Wake) -> Option<Result<R, JoinError>> {
        let mut slot = self.slot.lock();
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
        let mut slot = self.slot.lock();
        if slot.begun || slot.resolved {
            self.asked_to_stop.store(slot.begun, Relaxed);
            return false;
        }
        self.cancelled.store(true, Relaxed);
        // Release: a pool that reads the count then sees the flag.
        cancellations().fetch_add(1, Release);
        let work = slot.work.take();
        let waiter = slot.decide(Err(JoinError::Cancelled));
        drop(slot);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
        context::ending_as(JoinError::Cancelled, || drop(work));
        true
    }

    fn is_resolved(&self) -> bool {
        self.slot.lock().resolved
    }

    fn block(&self) -> bool {
        let Some((joining, is_last)) = Joining::begin(self.pool.load(Relaxed)) else {
            return true;
        };
        let mut slot = self.slot.lock();
        slot.joining = (!slot.resolved && !is_last).then_some(joining);
        slot.resolved || !is_last
    }

    fn unblock(&self) {
        self.slot.lock().joining = None;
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
        let shared = Shared::new(Some(work));
        (Self(shared.clone()), JoinHandle::new(shared))
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.0.release();
    }
}

/// The result of a spawned task, or a [`reply`](super::reply). Join it or `.await` it, on any runtime.
///
/// It always resolves: with the value, or with a [`JoinError`] that says what became of the task.
/// Dropping it lets the task run, unless it was made to [`cancel_on_drop`](Self::cancel_on_drop).
///
/// ```
/// let pool = ringpool::Pool::builder("math").capacity(8).build()?;
/// assert_eq!(pool.spawn(|| 6 * 7)?.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct JoinHandle<R>(
    Arc<dyn Outcome<R>>,
    /// The driver that a blocking join must step.
    Option<Box<Runtime>>,
);

// The result is only ever moved out whole.
impl<R> UnwindSafe for JoinHandle<R> {}
impl<R> RefUnwindSafe for JoinHandle<R> {}

impl<R> JoinHandle<R> {
    pub(super) fn new(shared: Arc<dyn Outcome<R>>) -> Self {
        Self(shared, None)
    }

    pub(crate) fn on(mut self, runtime: &Runtime) -> Self {
        self.1 = runtime.is_driven().then(|| Box::new(runtime.clone()));
        self
    }

    /// Blocks until the task has ended. A worker that joins a job of its own pool gets
    /// [`WouldDeadlock`](JoinError::WouldDeadlock) if every other worker is doing the same.
    ///
    /// It runs the pool's [`Driver`](crate::Driver), if there is one. A handle that is not from
    /// `spawn` does not know its pool: it runs the driver of the newest pool that this thread has
    /// built, if all of those are on virtual clocks.
    ///
    /// # Panics
    ///
    /// If `.await` on a borrow of this handle has taken the result already, or if the handle is from
    /// `spawn` and its pool's driver has nothing left to run.
    pub fn join(self) -> Result<R, JoinError> {
        if !self.0.block() {
            return Err(JoinError::WouldDeadlock);
        }
        self.wait(None).expect("the task can never end")
    }

    /// Like [`join`](Self::join), but gives the handle back if `timeout` passes first, and at once
    /// if the wait could only deadlock.
    pub fn join_timeout(self, timeout: Duration) -> Result<Result<R, JoinError>, Self> {
        let result = self.0.block().then(|| self.wait(Some(timeout))).flatten();
        result.ok_or(self).inspect_err(|this| this.0.unblock())
    }

    fn wait(&self, timeout: Option<Duration>) -> Option<Result<R, JoinError>> {
        let (parker, mut clock) = (Parker::bare(), None);
        loop {
            if let Some(result) = self.0.poll(parker.wake()) {
                return Some(result);
            }
            let (runtime, deadline) = clock.get_or_insert_with(|| {
                let driven = self.1.as_deref().cloned().or_else(context::virtual_clock);
                let runtime = driven.unwrap_or_else(Runtime::system);
                let deadline = timeout.map_or(NEVER, |timeout| runtime.after(timeout));
                (runtime, deadline)
            });
            // The poll may have dropped an earlier waker, which is user code.
            if self.0.is_resolved() || runtime.park(&parker, *deadline) {
                continue;
            } else if timeout.is_some() || self.1.is_some() {
                return None;
            }
            // The driver has run dry, but this task may be in another thread's hands.
            let system = Runtime::system();
            _ = system.park(&parker, system.after(Duration::from_millis(1)));
        }
    }

    /// Stops the task if it has not started, and says whether this call did.
    ///
    /// The closure is dropped here and now, and its slot is freed when a worker reaches it or a
    /// submit needs it. A task that is already running is not interrupted, but can ask whether it
    /// has been [`cancelled`](super::cancelled). Nor is a [`Reply`](super::Reply)'s task stopped.
    pub fn cancel(&self) -> bool {
        self.0.cancel()
    }

    /// Makes it [`cancel`](Self::cancel) its task when it is dropped, as when a request's future is
    /// dropped because the client has left.
    pub fn cancel_on_drop(self) -> CancelOnDrop<R> {
        CancelOnDrop::new(self)
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_resolved()
    }
}

impl<R> Future for JoinHandle<R> {
    type Output = Result<R, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = self.0.poll(Wake::Future(cx.waker().clone()));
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
