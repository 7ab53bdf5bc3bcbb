//! A policy's way back into its pool.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Holder, Receipt};
use crate::engine::admit::Attempt;
use crate::engine::ledger::{Event, Fate};
use crate::engine::lifecycle::shutdown::OwnedGuard;
use crate::engine::queue::{Entry, Extra};
use crate::{Loss, Options, Reason, Rejected, Remote};

/// Lets a policy end the tasks that it deferred: by replaying them, or by reporting them lost.
///
/// The pool does not terminate while a link exists. Drop every clone soon after
/// [`on_close`](super::Policy::on_close).
///
/// ```
/// use std::sync::mpsc::{SyncSender, sync_channel};
/// use std::{sync::Mutex, thread, time::Duration};
/// use ringpool::policy::{Link, Pending, Policy, Verdict};
/// use ringpool::{BuildError, Loss, Options, Pool, Reason};
///
/// /// Has a thread wait for room in the submitter's stead.
/// #[derive(Default)]
/// struct Porter(Mutex<Option<SyncSender<u64>>>);
///
/// impl Policy<u64> for Porter {
///     fn attach(&mut self, link: &Link<u64>) -> Result<(), BuildError> {
///         let ((sender, held), link) = (sync_channel(100), link.clone());
///         *self.0.lock().unwrap() = Some(sender);
///         thread::spawn(move || {
///             for task in held {
///                 if let Err(refused) = link.replay(task, Options::new(), None, Duration::MAX) {
///                     link.lose(refused.into_inner(), Loss::Closing);
///                 }
///             }
///         });
///         Ok(())
///     }
///
///     fn on_full<'a>(&self, task: Pending<'a, u64>) -> Verdict<'a, u64> {
///         task.defer(|task| match &*self.0.lock().unwrap() {
///             Some(sender) if sender.try_send(task).is_ok() => Ok(()),
///             _ => Err((task, Reason::Saturated)),
///         })
///     }
///
///     fn on_close(&self) {
///         // The thread then runs out of tasks, and drops its link.
///         self.0.lock().unwrap().take();
///     }
/// }
///
/// let pool = Pool::single("ids", 1).policy(Porter::default()).build_with(|_| drop)?;
/// (0..50).try_for_each(|id| pool.submit(id).map(drop))?;
/// let remote = pool.remote();
/// drop(pool);
/// let stats = remote.stats();
/// assert_eq!(stats.completed + stats.deferred_lost, 50);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Link<T>(pub(crate) OwnedGuard<T>, Option<Arc<Replayer<T>>>);

/// Keeps the workers of a closing pool until it is dropped.
struct Replayer<T>(OwnedGuard<T>);

impl<T> Drop for Replayer<T> {
    fn drop(&mut self) {
        self.0.remove_replayer();
    }
}

impl<T> Link<T> {
    pub(crate) fn new(guard: OwnedGuard<T>) -> Self {
        Self(guard, None)
    }

    /// Has `flush`, `drain`, `close_level` and `shutdown_now` reach the tasks in `holder`, for as
    /// long as that exists. Call it in [`attach`](super::Policy::attach).
    ///
    /// The link that it returns can go on replaying during a graceful shutdown: the workers stay
    /// until every clone of it has been dropped.
    #[must_use = "drop this link if the policy replays nothing during a shutdown"]
    pub fn hold(&self, holder: &Arc<impl Holder<T> + 'static>) -> Self {
        self.0
            .hooks
            .holders
            .lock()
            .push(Arc::downgrade(holder) as _);
        self.0.lifecycle.add_replayer();
        Self(self.0.clone(), Some(Arc::new(Replayer(self.0.clone()))))
    }

    /// Puts a deferred task into the pool, waiting up to `wait` for room. It is not screened.
    ///
    /// A `receipt` needs [`wants_receipts`](super::Policy::wants_receipts). If the task is refused,
    /// the receipt is called here as [`Unfinished`](super::Ending::Unfinished).
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringpool::policy::{Ending, Link, Receipt};
    /// use ringpool::{Options, Rejected};
    ///
    /// fn replay(link: &Link<u64>, record: u64) -> Result<(), Rejected<u64>> {
    ///     let receipt = Receipt::new(move |ending| {
    ///         if ending == Ending::Completed {
    ///             println!("record {record} can be deleted");
    ///         }
    ///     });
    ///     link.replay(record, Options::new(), Some(receipt), Duration::from_secs(1))
    /// }
    /// ```
    pub fn replay(
        &self,
        task: T,
        options: Options,
        receipt: Option<Receipt>,
        wait: Duration,
    ) -> Result<(), Rejected<T>> {
        if receipt.is_some() && !self.0.settings.receipts {
            return Err(Rejected::new(
                task,
                self.0.unless_closing(Reason::Unsupported),
            ));
        }
        let extra = receipt.map(|receipt| Extra {
            receipt: Some(receipt),
            ..Extra::default()
        });
        let attempt = if self.1.is_some() {
            Attempt::LateReplay
        } else {
            Attempt::Replay
        };
        self.0
            .wait_to_admit(self.0.entry_of(task, &options, extra)?, attempt, wait)
    }

    /// The most tasks in one batch, if the pool is [batched](crate::Builder::build_batched).
    pub fn batch_size(&self) -> Option<usize> {
        Some(self.0.hooks.batch.as_ref()?.most)
    }

    /// Has `hook` called whenever any policy of this pool defers a task that is not
    /// [`stored`](super::Settled::stored), on the submitting thread and before the submit returns.
    /// A policy that promises durability for every deferred task then knows that it no longer can.
    ///
    /// The pool keeps `hook` for good, so it must not own a link.
    pub fn on_deferred_in_memory(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.0.hooks.deferred_in_memory.push(Box::new(hook));
    }

    /// Gives up on a deferred task: resolves its handle and passes it to `on_loss`. One that has
    /// expired, was drained or was cancelled counts as that, and as `replayed`; any other in
    /// `deferred_lost`.
    pub fn lose(&self, task: T, why: Loss) {
        let ledger = &self.0.ledger;
        let fate = self.0.hooks.lose(Entry::bare(task), why);
        if let Fate::Ended(Event::Expired | Event::Drained | Event::Cancelled, _) = fate {
            ledger.count_fate(fate);
            ledger.count(Event::Recalled);
        } else {
            ledger.count_fate(Fate::Ended(Event::DeferredLost, Some(why)));
        }
    }
}

impl<T: Send + 'static> Link<T> {
    /// The pool's name, state and figures. Unlike a link, it does not hold up termination.
    pub fn remote(&self) -> Remote {
        Remote::new(Arc::clone(&self.0))
    }
}

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<T> fmt::Debug for Link<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Link").field(&self.0.settings.name).finish()
    }
}
