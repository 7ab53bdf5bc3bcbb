//! Waiting for room without blocking a thread.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::engine::Engine;
use crate::engine::admit::Attempt;
use crate::engine::admit::wait::{Offered, Waiter};
use crate::policy::{Pending, Policy};
use crate::sys::wake::Wake;
use crate::{Loss, Options, Reason, Rejected};

/// A task that waits for room, from [`submit_async`](crate::Submitter::submit_async).
///
/// If it is dropped before it completes, the task is reported as [`Loss::Discarded`] and the next
/// waiter gets its turn. To keep the task when another branch of a `select!` wins, poll it by
/// `&mut` and then call [`into_inner`](Self::into_inner).
///
/// ```
/// # futures_executor::block_on(async {
/// let pool = ringpool::Pool::single("audit", 64).build_with(|_| |_: u64| {})?;
/// pool.submit_async(7).await?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # }).unwrap();
/// ```
#[must_use = "the task is not submitted until the future is polled"]
pub struct SubmitFuture<'a, T> {
    engine: &'a Engine<T>,
    policy: &'a dyn Policy<T>,
    /// `None` once it has completed.
    task: Option<T>,
    options: Options,
    waiter: Waiter<'a, T>,
    /// What its next offer to a spill is.
    next_store: Attempt,
}

impl<'a, T> SubmitFuture<'a, T> {
    pub(super) fn new(
        engine: &'a Engine<T>,
        policy: &'a dyn Policy<T>,
        task: T,
        options: Options,
    ) -> Self {
        Self {
            engine,
            policy,
            task: Some(task),
            options: engine.dated(options),
            waiter: Waiter::new(engine),
            next_store: Attempt::First,
        }
    }

    /// Stops waiting and returns the task, which counts as `rejected`. `None` if the future has
    /// completed.
    pub fn into_inner(mut self) -> Option<T> {
        self.task
            .take()
            .inspect(|_| self.engine.ledger.count_rejection(Reason::Saturated))
    }
}

impl<T: 'static> SubmitFuture<'_, T> {
    /// Gives a screened task to the spill, if every task goes through one.
    fn store(&mut self, refused: Rejected<T>, waker: &Waker) -> Poll<Result<(), Rejected<T>>> {
        let mut waits = false;
        let stored = Pending::resolve_by_store(
            self.engine,
            self.policy,
            refused,
            &self.options,
            std::mem::replace(&mut self.next_store, Attempt::Again),
            |task, room| {
                waits = room.wake_on_room(task.task(), waker);
                // Room may have been made before the waker was there.
                room.wait(task, Duration::ZERO)
            },
        );
        match stored {
            Err(full) if waits && full.reason() == Reason::SpillFull => {
                self.task = Some(full.into_inner());
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }

    fn attempt(&mut self, mut task: T, waker: &Waker) -> Poll<Result<(), Rejected<T>>> {
        let engine = self.engine;
        if !self.waiter.is_waiting() {
            if let Err(reason) = self.policy.screen(&task) {
                return self.store(Rejected::new(task, engine.unless_closing(reason)), waker);
            }
            match engine.offer_with(task, &self.options, Attempt::First) {
                Err(full) if full.reason() == Reason::Saturated => task = full.into_inner(),
                outcome => return Poll::Ready(outcome),
            }
        }
        let entry = engine.entry_of(task, &self.options, None)?;
        match (self.waiter).offer(entry, Attempt::Again, Wake::Future(waker.clone())) {
            Offered::Waiting(entry) => {
                self.task = Some(entry.task);
                Poll::Pending
            }
            Offered::Done(outcome) => Poll::Ready(outcome),
        }
    }
}

impl<T: 'static> Future for SubmitFuture<'_, T> {
    type Output = Result<(), Rejected<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let task = self
            .task
            .take()
            .expect("`SubmitFuture` polled after it completed");
        let outcome = std::task::ready!(self.attempt(task, cx.waker()));
        self.waiter.leave(false);
        let ledger = &self.engine.ledger;
        Poll::Ready(outcome.inspect_err(|refused| ledger.count_rejection(refused.reason())))
    }
}

/// The task is moved, never pinned.
impl<T> Unpin for SubmitFuture<'_, T> {}

impl<T> Drop for SubmitFuture<'_, T> {
    fn drop(&mut self) {
        self.waiter.leave(false);
        if let Some(task) = self.task.take() {
            self.engine.discard(task, Loss::Discarded);
        }
    }
}

impl<T> fmt::Debug for SubmitFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubmitFuture")
            .field("completed", &self.task.is_none())
            .finish_non_exhaustive()
    }
}
