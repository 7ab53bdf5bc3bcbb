//! The task that a policy is asked about, and all that it can do with it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::Policy;
use crate::engine::Engine;
use crate::engine::admit::Attempt;
use crate::engine::hooks::is_nested_too_deep;
use crate::engine::ledger::Event;
use crate::sys::runtime::Runtime;
use crate::{Admission, Loss, Options, Reason, Rejected, Submitter};

/// A policy's answer: the task is settled, or it is handed back, to the next policy or the caller.
///
/// ```
/// use ringpool::policy::{Pending, Verdict};
///
/// fn offer_or_drop<T>(task: Pending<'_, T>) -> Verdict<'_, T> {
///     task.offer().or_else(Pending::discard)
/// }
/// ```
pub type Verdict<'a, T> = Result<Settled<'a>, Pending<'a, T>>;

/// Proof that a [`Pending`] task was consumed. Only its methods make one.
///
/// ```
/// use ringpool::Admission;
/// use ringpool::policy::{Pending, Policy, Verdict};
///
/// fn noting_drops<'a, T>(inner: &impl Policy<T>, task: Pending<'a, T>) -> Verdict<'a, T> {
///     let settled = inner.on_full(task)?;
///     if settled.admission() == Admission::Discarded {
///         eprintln!("dropped a task");
///     }
///     Ok(settled)
/// }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Settled<'a> {
    admission: Admission,
    stored: bool,
    /// Ties it to one call of `on_full`, so that it cannot be kept to answer another.
    call: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Settled<'_> {
    #[inline]
    fn new(admission: Admission) -> Self {
        Self {
            admission,
            stored: false,
            call: PhantomData,
        }
    }

    /// What the submit will return.
    #[inline]
    pub fn admission(&self) -> Admission {
        self.admission
    }

    /// Says that a deferred task is on its way to a store that outlives the process, so that it is
    /// not reported to [`Link::on_deferred_in_memory`](super::Link::on_deferred_in_memory).
    #[inline]
    pub fn stored(mut self) -> Self {
        self.stored = true;
        self
    }
}

/// Space for deferred tasks in a policy's own store or buffer, which a later policy in the chain can
/// wait for. It is how `spill.or(Block)` waits for a full spill. See [`Pending::waits_for`].
pub trait Room<T>: Send + Sync {
    /// Defers the task as soon as there is room. Hands it back after `timeout`, or at a shutdown.
    fn wait<'a>(&self, task: Pending<'a, T>, timeout: Duration) -> Verdict<'a, T>;

    /// Has `waker` woken when there may be room for `task`. `false` if it cannot.
    fn wake_on_room(&self, task: &T, waker: &Waker) -> bool {
        let _ = (task, waker);
        false
    }
}

/// A task that the pool has not taken.
///
/// Each method that could settle it gives it back as `Err` if it cannot, and always does once its
/// [`reason`](Self::reason) is [`Closing`](Reason::Closing). If it is dropped, as in a panic, it is
/// reported as [`Loss::Discarded`](crate::Loss::Discarded).
///
/// ```
/// use std::time::Duration;
/// use ringpool::policy::{Pending, Policy, Verdict};
///
/// /// Makes room for an urgent task, and has any other wait for it.
/// struct ByUrgency;
///
/// impl<T> Policy<T> for ByUrgency {
///     fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
///         match task.options().get_priority() {
///             0 => task.wait(Duration::from_millis(5)),
///             _ => task.evict_oldest(),
///         }
///     }
/// }
/// ```
#[must_use]
pub struct Pending<'a, T> {
    engine: &'a Engine<T>,
    /// `None` only on the way out of a method that consumes it.
    task: Option<T>,
    options: &'a Options,
    reason: Reason,
    /// Whether a screen has barred it from the pool.
    screened: bool,
    /// Whether its submit asks no policy, so that only a store may take it.
    is_for_store: bool,
    /// Whether its submit has been counted as saturated.
    #[cfg_attr(not(feature = "spill"), expect(dead_code))]
    is_counted: bool,
    room: Option<Arc<dyn Room<T>>>,
}

impl<'a, T> Pending<'a, T> {
    /// Asks `policy` about a refused task, and counts a task that it hands back.
    #[inline]
    pub(crate) fn resolve(
        engine: &'a Engine<T>,
        policy: &impl Policy<T>,
        refused: Rejected<T>,
        options: &'a Options,
        screened: bool,
    ) -> Result<Admission, Rejected<T>> {
        let (reason, dated) = (
            refused.reason(),
            engine.settings.stamps_all().then(|| engine.dated(*options)),
        );
        let pending = Pending {
            engine,
            task: Some(refused.into_inner()),
            options: dated.as_ref().unwrap_or(options),
            reason,
            screened,
            is_for_store: false,
            is_counted: !screened,
            room: None,
        };
        let asks = reason == Reason::Saturated || screened && reason != Reason::Closing;
        match if asks && !is_nested_too_deep() {
            policy.on_full(pending)
        } else {
            Err(pending)
        } {
            Ok(settled) => {
                match (settled.admission, settled.stored) {
                    (Admission::Deferred, true) => _ = engine.ledger.count(Event::Stored),
                    (Admission::Deferred, false) => engine.hooks.report_deferred_in_memory(),
                    _ => {}
                }
                Ok(settled.admission)
            }
            Err(mut pending) => {
                engine.ledger.count_rejection(pending.reason);
                Err(Rejected::new(pending.take(), pending.reason))
            }
        }
    }

    /// For the submits that ask no policy: has a spill that stores every task take one that it has
    /// screened. If that is full, `wait` is given the task and the room to wait for. The caller counts
    /// a refusal.
    #[inline(never)]
    pub(crate) fn resolve_by_store(
        engine: &Engine<T>,
        policy: &(impl Policy<T> + ?Sized),
        refused: Rejected<T>,
        options: &Options,
        attempt: Attempt,
        wait: impl for<'b> FnOnce(Pending<'b, T>, &dyn Room<T>) -> Verdict<'b, T>,
    ) -> Result<(), Rejected<T>> {
        if refused.reason() != Reason::Backlog || !engine.hooks.stores_all() || is_nested_too_deep()
        {
            return Err(refused);
        }
        let (task, options) = (refused.into_inner(), &engine.dated(*options));
        if let Err(reason) = engine.check_fits(&task, options) {
            return Err(Rejected::new(task, reason));
        }
        let pending = Pending {
            engine,
            task: Some(task),
            options,
            reason: Reason::Backlog,
            screened: true,
            is_for_store: true,
            is_counted: attempt != Attempt::First,
            room: None,
        };
        let verdict = policy
            .on_full(pending)
            .or_else(|pending| match pending.room.clone() {
                Some(room) => wait(pending, &*room),
                None => Err(pending),
            });
        match verdict {
            Ok(_) => {
                engine.ledger.count(Event::Stored);
                Ok(())
            }
            Err(mut pending) => Err(Rejected::new(pending.take(), pending.reason)),
        }
    }

    /// Like [`defer`](Self::defer), for a spill. A screened task that finds it full has found the
    /// pool full, since it may wait nowhere else.
    #[cfg(feature = "spill")]
    #[inline]
    pub(crate) fn store(
        mut self,
        keep: impl FnOnce(T) -> Result<(), (T, Reason)>,
    ) -> Verdict<'a, T> {
        let is_for_store = std::mem::take(&mut self.is_for_store);
        self.defer(keep).map(Settled::stored).map_err(|mut task| {
            task.is_for_store = is_for_store;
            if task.reason == Reason::SpillFull && !std::mem::replace(&mut task.is_counted, true) {
                task.engine.count_full_store();
            }
            task
        })
    }

    /// The task.
    #[inline]
    pub fn task(&self) -> &T {
        self.task
            .as_ref()
            .expect("a pending task is there until it is consumed")
    }

    /// Why it was last refused, which is what the caller is told if it is handed back.
    #[inline]
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Whether a [`screen`](Policy::screen) kept it out, so that the pool may well have room.
    #[inline]
    pub fn is_screened(&self) -> bool {
        self.screened
    }

    /// Whether it is here only because every task goes through a store, and none has refused it.
    #[inline]
    pub(super) fn is_bound_for_store(&self) -> bool {
        self.reason == Reason::Backlog && self.engine.hooks.stores_all()
    }

    pub(super) fn runtime(&self) -> &'a Runtime {
        &self.engine.settings.runtime
    }

    /// Its priority, deadline and start time, and when it was submitted. Replay it with these.
    #[inline]
    pub fn options(&self) -> Options {
        *self.options
    }

    /// Changes the reason, unless it is [`Closing`](Reason::Closing).
    #[inline]
    pub fn because(mut self, reason: Reason) -> Self {
        if self.reason != Reason::Closing {
            self.reason = reason;
        }
        self
    }

    /// Has [`wait`](Self::wait) wait for `room` if the task is [screened](Self::is_screened), and
    /// so cannot wait for the pool. For a policy that hands it back because its own room is full.
    pub fn waits_for(mut self, room: Arc<dyn Room<T>>) -> Self {
        self.room = Some(room);
        self
    }

    /// Offers it to the pool again.
    pub fn offer(self) -> Verdict<'a, T> {
        self.admit(|engine, task, options| engine.offer_with(task, options, Attempt::Again))
    }

    /// Blocks for `pause`, then offers it again. A shutdown cuts the pause short, and a worker of
    /// this pool does not pause if no other could make room.
    pub fn offer_after(self, pause: Duration) -> Verdict<'a, T> {
        self.admit(|engine, task, options| engine.offer_after(task, options, pause))
    }

    /// Blocks until there is room, as [`submit_timeout`](crate::Submitter::submit_timeout) does.
    ///
    /// A screened task waits only for what it was given by [`waits_for`](Self::waits_for), and never
    /// on one of the pool's workers, which may be what has to make that room.
    pub fn wait(self, timeout: Duration) -> Verdict<'a, T> {
        if self.screened
            && !self.is_for_store
            && let Some(room) = self.room.clone()
            && !self.engine.is_own_worker()
        {
            return room.wait(self, timeout);
        }
        self.admit(|engine, task, options| engine.wait_to_offer(task, options, timeout))
    }

    /// Queues it in place of the oldest task of the lowest priority, in one step. It never evicts a
    /// task of a higher priority than its own.
    pub fn evict_oldest(self) -> Verdict<'a, T> {
        let levels = usize::from(self.options.priority) + 1;
        self.evict_from(levels)
    }

    /// Like [`evict_oldest`](Self::evict_oldest), but never evicts a task of its own priority.
    pub fn evict_lower(self) -> Verdict<'a, T> {
        let levels = usize::from(self.options.priority);
        self.evict_from(levels)
    }

    fn evict_from(self, levels: usize) -> Verdict<'a, T> {
        let attempt = Attempt::Evicting(levels);
        self.admit(|engine, task, options| engine.offer_with(task, options, attempt))
    }

    /// Passes it to `run` on this thread, and counts it in `ran_in_caller`.
    ///
    /// It is handed back if a worker could not begin it either: the pool is paused or at its rate
    /// limit, or its start time has not come. So is one that is nested in 64 such calls, or that has
    /// a key to conflate by. Past its deadline or `max_wait` it is lost as
    /// [`Expired`](crate::Loss::Expired), and counted in `discarded`.
    #[inline]
    pub fn run(self, run: impl FnOnce(T)) -> Verdict<'a, T> {
        let (reason, mut admission) = (self.reason, Admission::RanInCaller);
        let settled = self.settle(admission, |engine, task, options| {
            let outcome = engine.run_in_caller(task, options, run);
            outcome
                .map(|how| admission = how)
                .map_err(|task| Rejected::new(task, reason))
        });
        settled.map(|_| Settled::new(admission))
    }

    /// Like [`run`](Self::run), for a stand-in that does none of the task's work.
    pub(super) fn answer(self, answer: impl FnOnce(T)) -> Verdict<'a, T> {
        if self.engine.has_expired(self.options) {
            return self.run(answer);
        }
        self.settle(Admission::RanInCaller, |engine, task, _| {
            engine.answer_in_caller(task, answer);
            Ok(())
        })
    }

    /// Offers it to another pool, whose own policy is not asked, so a task cannot go round in a
    /// circle. A priority that `target` lacks is lowered to its highest; a deadline or a delay that
    /// it cannot honour hands the task back.
    pub fn forward<Q: Policy<T>>(self, target: &Submitter<T, Q>) -> Verdict<'a, T> {
        let reason = self.reason;
        self.settle(Admission::Forwarded, |engine, task, options| {
            // It may have closed while an earlier policy held the task.
            if engine.lifecycle.is_level_closed(options.priority) {
                return Err(Rejected::new(task, Reason::LevelClosed));
            }
            engine.hooks.as_job(&task).inspect(|job| job.set_pool(0));
            // The target's reason is not this pool's: it may be closing while this one is not.
            let refused = |refused: Rejected<T>| Rejected::new(refused.into_inner(), reason);
            target.take_forwarded(task, *options).map_err(refused)?;
            engine.ledger.count(Event::Forwarded);
            Ok(())
        })
    }

    /// Drops it, and reports it as [`Loss::Discarded`](crate::Loss::Discarded).
    #[inline]
    pub fn discard(self) -> Verdict<'a, T> {
        self.settle(Admission::Discarded, |engine, task, _| {
            engine.discard(task, Loss::Discarded);
            Ok(())
        })
    }

    /// Passes it to `keep`, which holds it for later or returns it with a reason.
    ///
    /// The policy then owes the task to [`Link::replay`](super::Link::replay) or
    /// [`Link::lose`](super::Link::lose), or to a store that outlives the pool. A shutdown waits
    /// for `keep`, so it must be brief and must not call the pool.
    #[inline]
    pub fn defer(self, keep: impl FnOnce(T) -> Result<(), (T, Reason)>) -> Verdict<'a, T> {
        self.settle(Admission::Deferred, |engine, task, options| {
            let deferred = engine.defer(task, options.priority, keep);
            deferred.map_err(|(task, reason)| Rejected::new(task, reason))
        })
    }

    #[inline]
    fn admit(
        self,
        attempt: impl FnOnce(&Engine<T>, T, &Options) -> Result<(), Rejected<T>>,
    ) -> Verdict<'a, T> {
        if self.screened {
            return Err(self);
        }
        self.settle(Admission::Accepted, attempt)
    }

    #[inline]
    fn settle(
        mut self,
        admission: Admission,
        attempt: impl FnOnce(&Engine<T>, T, &Options) -> Result<(), Rejected<T>>,
    ) -> Verdict<'a, T> {
        // The pool may have closed while an earlier policy held the task.
        self.reason = self.engine.unless_closing(self.reason);
        if self.reason == Reason::Closing || self.is_for_store {
            return Err(self);
        }
        match attempt(self.engine, self.take(), self.options) {
            Ok(()) => Ok(Settled::new(admission)),
            Err(refused) => {
                self.reason = refused.reason();
                self.task = Some(refused.into_inner());
                Err(self)
            }
        }
    }

    #[inline]
    fn take(&mut self) -> T {
        self.task
            .take()
            .expect("a pending task is there until it is consumed")
    }
}

impl<T> Drop for Pending<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            self.engine.discard(task, Loss::Discarded);
        }
    }
}

impl<T> fmt::Debug for Pending<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending")
            .field("reason", &self.reason)
            .field("options", self.options)
            .finish_non_exhaustive()
    }
}
