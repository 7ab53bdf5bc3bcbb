//! One producer's own ring to a pool's worker.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::admit::feed::FeedSender;
use crate::{Reason, Rejected};

/// A policy's `screen`, without the policy's type.
pub(super) trait Screen<T>: Send + Sync {
    /// How many tasks pass from the front, and why the next does not.
    fn screen_all(&self, tasks: &[T]) -> (usize, Option<Reason>);
}

/// One producer's own ring to a pool's worker, from [`feed`](crate::Submitter::feed). It is the
/// fastest way to submit: no locked instruction while it is busy, and no cache line shared with
/// other producers.
///
/// Its tasks run in order. The worker takes turns of at most 256 tasks between its feeds and the
/// shared queue, so there is no order between those. A feed has its own exact capacity, and hands a
/// task back when that is full: the policy's `on_full` is never called, but its `screen` applies.
///
/// It does not keep the pool open. If it is dropped, the tasks in it still run.
///
/// ```
/// let book = ringpool::Pool::builder("book").feeds_only().build_with(|_| |price: u64| println!("{price}"))?;
/// let mut feed = book.feed(4096)?;
/// std::thread::spawn(move || {
///     let mut packet = vec![10_125, 10_130, 10_120];
///     if let Err(reason) = feed.submit_from(&mut packet) {
///         eprintln!("{} prices were refused: {reason}", packet.len());
///     }
/// });
/// # Ok::<(), ringpool::BuildError>(())
/// ```
///
/// There is one producer, so it cannot be cloned or used through a shared reference:
///
/// ```compile_fail,E0596
/// fn send(feed: &ringpool::Feed<u64>) {
///     feed.try_submit(7);
/// }
/// ```
pub struct Feed<T> {
    sender: FeedSender<T>,
    /// `None` for a policy that is known to screen nothing.
    screen: Option<Arc<dyn Screen<T>>>,
}

impl<T> Feed<T> {
    pub(super) fn new(sender: FeedSender<T>, screen: Option<Arc<dyn Screen<T>>>) -> Self {
        Self { sender, screen }
    }

    /// Submits a task, and returns it if the feed is full.
    #[inline(always)]
    pub fn try_submit(&mut self, task: T) -> Result<(), Rejected<T>> {
        (self.sender.try_offer(task)).or_else(|task| self.screen_and_offer(task, None))
    }

    /// Like [`try_submit`](Self::try_submit), but blocks for up to `timeout` until there is room.
    ///
    /// It spins, and then polls with sleeps of up to 2 ms. A shutdown ends the wait, and the pool's
    /// own worker is refused at once.
    #[inline]
    pub fn submit_timeout(&mut self, task: T, timeout: Duration) -> Result<(), Rejected<T>> {
        (self.sender.try_offer(task)).or_else(|task| self.screen_and_offer(task, Some(timeout)))
    }

    /// Moves tasks from the front of `tasks` until one is refused. That one, which counts as
    /// `rejected`, and the rest stay in the vector.
    #[inline]
    pub fn submit_from(&mut self, tasks: &mut Vec<T>) -> Result<(), Reason> {
        if self.sender.try_offer_all(tasks) {
            return Ok(());
        }
        self.screen_and_offer_from(tasks)
    }

    // These two keep the callers above small enough to be inlined into a producer's loop.
    #[cold]
    #[inline(never)]
    fn screen_and_offer_from(&mut self, tasks: &mut Vec<T>) -> Result<(), Reason> {
        let screen = self.screen.as_ref();
        let (passed, barred) = screen.map_or((tasks.len(), None), |s| s.screen_all(tasks));
        (self.sender.offer_many(tasks, passed)).inspect_err(|&why| self.count_refusal(why))?;
        barred.map_or(Ok(()), |reason| Err(self.bar(reason)))
    }

    #[cold]
    #[inline(never)]
    fn screen_and_offer(&mut self, task: T, wait: Option<Duration>) -> Result<(), Rejected<T>> {
        let task = self.screen(task)?;
        match (self.sender.offer(task), wait) {
            (Err(refused), Some(wait)) => self.wait_and_offer(refused, wait),
            (outcome, _) => outcome.inspect_err(|refused| self.count_refusal(refused.reason())),
        }
    }

    fn screen(&self, task: T) -> Result<T, Rejected<T>> {
        match &self.screen {
            None => Ok(task),
            Some(screen) => match screen.screen_all(std::slice::from_ref(&task)) {
                (_, None) => Ok(task),
                (_, Some(reason)) => Err(Rejected::new(task, self.bar(reason))),
            },
        }
    }

    #[cold]
    fn bar(&self, reason: Reason) -> Reason {
        let engine = self.sender.engine();
        let reason = engine.unless_closing(reason);
        engine.ledger.count_rejection(reason);
        reason
    }

    #[cold]
    fn count_refusal(&self, reason: Reason) {
        if reason == Reason::Saturated {
            self.sender.count_saturation();
        }
        self.sender.engine().ledger.count_rejection(reason);
    }

    #[cold]
    fn wait_and_offer(&mut self, refused: Rejected<T>, wait: Duration) -> Result<(), Rejected<T>> {
        let outcome = if refused.reason() == Reason::Saturated {
            self.sender.count_saturation();
            self.sender.await_room(wait);
            self.sender.offer(refused.into_inner())
        } else {
            Err(refused)
        };
        outcome.inspect_err(|refused| {
            self.sender
                .engine()
                .ledger
                .count_rejection(refused.reason())
        })
    }
}

// A panic in a screen leaves the ring and the ledger whole.
impl<T> UnwindSafe for Feed<T> {}
impl<T> RefUnwindSafe for Feed<T> {}

impl<T> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed")
            .field("pool", &self.sender.engine().settings.name)
            .field("capacity", &self.sender.capacity())
            .finish()
    }
}
