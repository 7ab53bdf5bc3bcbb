//! The ways to submit a task, and to take waiting ones back.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::feed::Screen;
use super::periodic::{self, Schedule};
use super::{Feed, Periodic, Remote, SubmitFuture};
use crate::engine::Engine;
use crate::engine::admit::Attempt;
use crate::engine::admit::batch::LONGEST_PASS;
use crate::engine::admit::feed::FeedSender;
use crate::engine::holder::Removal;
use crate::engine::lifecycle::Attached;
use crate::engine::worker::OnFailure;
use crate::policy::{Abort, Ending, Figure, Pending, Policy};
use crate::{Admission, BuildError, Job, JoinHandle, Options, Reason, Rejected};

/// Submits to a pool from any thread. From [`Pool::submitter`](crate::Pool::submitter).
///
/// It also has the methods of [`Remote`], so a clone can serve as a kill switch.
///
/// It does not keep the pool open: once that is shut down or dropped, every submit returns its task
/// with [`Reason::Closing`].
pub struct Submitter<T, P = Abort> {
    /// The same engine, without its type.
    remote: Remote,
    pub(super) engine: Arc<Engine<T>>,
    policy: Arc<Installed<T, P>>,
}

/// What submitters share, above the engine: the policy, and the periodic tasks.
struct Installed<T, P>(P, Schedule<T>);

impl<T, P: Policy<T>> Attached for Installed<T, P> {
    fn on_close(&self) {
        self.0.on_close();
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        self.0.report(figures);
    }
}

impl<T, P: Policy<T>> OnFailure<T> for Installed<T, P> {
    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T> {
        self.0.on_failure(task, options, ending)
    }
}

impl<T, P: Policy<T>> Screen<T> for Installed<T, P> {
    #[inline]
    fn screen_all(&self, tasks: &[T]) -> (usize, Option<Reason>) {
        let barred = |(at, task)| Some((at, Some(self.0.screen(task).err()?)));
        (tasks.iter().enumerate().find_map(barred)).unwrap_or((tasks.len(), None))
    }
}

/// Who refused a task.
enum Refusal<T> {
    Screened(Rejected<T>),
    ByPool(Rejected<T>),
}

/// A vector's tasks, which can be taken from the front. What is left goes back, in a panic too.
struct Lent<'a, T> {
    tasks: VecDeque<T>,
    owner: &'a mut Vec<T>,
}

impl<T> Drop for Lent<'_, T> {
    fn drop(&mut self) {
        *self.owner = std::mem::take(&mut self.tasks).into();
    }
}

impl<T: Send + 'static, P: Policy<T>> Submitter<T, P> {
    pub(super) fn new(engine: Arc<Engine<T>>, policy: P) -> Self {
        let policy = Arc::new(Installed(policy, Schedule::default()));
        if let Some(rules) = &engine.hooks.batch {
            rules.policy.get_or_init(|| Arc::downgrade(&policy) as _);
        }
        engine.set_policy(&policy);
        Self {
            remote: Remote::new(Arc::clone(&engine)),
            engine,
            policy,
        }
    }
}

impl<T, P> Submitter<T, P> {
    /// A handle without type parameters that watches and controls the pool.
    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Takes out every task that has not begun, and leaves the pool open. They come in running order,
    /// then the delayed ones, then those that the policy held. They count in `drained`. One that a
    /// spill had stored also stays there, as a dead letter.
    ///
    /// A submit that is waiting for room still has its task, and gets in afterwards.
    #[must_use = "these tasks have not run; `Remote::drain` reports them as lost"]
    pub fn drain(&self) -> Vec<T> {
        self.engine.hand_back(Removal::Drain)
    }

    /// Refuses new tasks and returns the waiting ones, as [`drain`](Self::drain) does.
    /// Running tasks finish, and can learn of it from [`cancelled`](crate::cancelled).
    #[must_use = "these tasks have not run; `shutdown` lets them finish"]
    pub fn shutdown_now(&self) -> Vec<T> {
        self.engine.hand_back(Removal::Stop)
    }

    /// Takes out the waiting tasks of one priority, as [`drain`](Self::drain) would, and refuses new
    /// ones as [`LevelClosed`](Reason::LevelClosed) until [`open_level`](Remote::open_level). The
    /// other levels go on. A level that does not exist has no tasks.
    ///
    /// ```
    /// use ringpool::{Options, Pool};
    ///
    /// let orders = Pool::single("orders", 64).priorities(2).start_paused(true).build_with(|_| drop)?;
    /// orders.submit("buy 100")?;
    /// assert_eq!(orders.close_level(0), ["buy 100"]);
    /// assert!(orders.submit("buy 200").is_err());
    /// orders.submit_with("cancel 17", Options::new().priority(1))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use = "these tasks have not run; `Remote::close_level` reports them as lost"]
    pub fn close_level(&self, level: u8) -> Vec<T> {
        self.engine.hand_back(Removal::Level(level))
    }
}

impl<T, P: Policy<T>> Submitter<T, P> {
    /// Why the policy bars the task from the pool, if it does.
    #[inline(always)]
    fn bars(&self, task: &T) -> Option<Reason> {
        let reason = self.policy.0.screen(task).err()?;
        Some(self.engine.unless_closing(reason))
    }

    /// Out of line, so that an accepted submit is the same code under every policy.
    #[inline(never)]
    fn ask(
        &self,
        refused: Rejected<T>,
        options: &Options,
        screened: bool,
        policy: &impl Policy<T>,
    ) -> Result<Admission, Rejected<T>> {
        Pending::resolve(&self.engine, policy, refused, options, screened)
    }

    /// The pool has not seen a screened task, and a policy must not keep one that it could never
    /// put in.
    #[inline(never)]
    fn ask_about_screened(
        &self,
        refused: Rejected<T>,
        options: &Options,
        policy: &impl Policy<T>,
    ) -> Result<Admission, Rejected<T>> {
        let (reason, task) = (refused.reason(), refused.into_inner());
        match self.engine.check_fits(&task, options) {
            Ok(()) => self.ask(Rejected::new(task, reason), options, true, policy),
            Err(reason) => Err(self.hand_back(Rejected::new(task, reason))),
        }
    }

    #[inline(always)]
    fn hand_back(&self, refused: Rejected<T>) -> Rejected<T> {
        self.engine.ledger.count_rejection(refused.reason());
        refused
    }

    /// A first attempt that does not ask the policy. The caller counts a refusal.
    #[inline(always)]
    fn screen_and_offer(&self, task: T, options: Option<&Options>) -> Result<(), Refusal<T>> {
        if options.is_none_or(|options| self.engine.settings.supports(options))
            && let Some(reason) = self.bars(&task)
        {
            return Err(Refusal::Screened(Rejected::new(task, reason)));
        }
        let offered = match options {
            Some(options) => self.engine.offer_with(task, options, Attempt::First),
            None => self.engine.offer(task),
        };
        offered.map_err(Refusal::ByPool)
    }

    #[inline(always)]
    fn submit_or_ask(
        &self,
        task: T,
        options: Option<&Options>,
        policy: &impl Policy<T>,
    ) -> Result<Admission, Rejected<T>> {
        let outcome = self.screen_and_offer(task, options);
        let options = options.unwrap_or(&const { Options::new() });
        match outcome {
            Ok(()) => Ok(Admission::Accepted),
            Err(Refusal::Screened(refused)) => self.ask_about_screened(refused, options, policy),
            Err(Refusal::ByPool(refused)) => self.ask(refused, options, false, policy),
        }
    }

    #[inline(always)]
    fn submit_or_wait(
        &self,
        task: T,
        options: Option<&Options>,
        wait: Option<Duration>,
    ) -> Result<(), Rejected<T>> {
        let outcome = match (self.screen_and_offer(task, options), wait) {
            (Ok(()), _) => return Ok(()),
            (Err(Refusal::ByPool(full)), Some(wait)) if full.reason() == Reason::Saturated => {
                let options = options.unwrap_or(&const { Options::new() });
                self.engine.wait_to_offer(full.into_inner(), options, wait)
            }
            (Err(Refusal::Screened(refused)), _) => self.store(refused, options, wait),
            (Err(Refusal::ByPool(refused)), _) => Err(refused),
        };
        outcome.map_err(|refused| self.hand_back(refused))
    }

    /// Gives a screened task to the spill, if every task goes through one.
    #[inline(never)]
    fn store(
        &self,
        refused: Rejected<T>,
        options: Option<&Options>,
        wait: Option<Duration>,
    ) -> Result<(), Rejected<T>> {
        let (engine, options) = (&*self.engine, options.unwrap_or(&const { Options::new() }));
        let (policy, first) = (&self.policy.0, Attempt::First);
        Pending::resolve_by_store(engine, policy, refused, options, first, |task, room| {
            // A worker may be what has to make that room.
            match wait.filter(|_| !engine.is_own_worker()) {
                Some(wait) => room.wait(task, wait),
                None => Err(task),
            }
        })
    }

    fn submit_many(&self, tasks: &mut VecDeque<T>) -> Result<(), Reason> {
        while !tasks.is_empty() {
            let next = &tasks.make_contiguous()[..];
            let (mut passed, barred) =
                (self.policy).screen_all(&next[..next.len().min(LONGEST_PASS)]);
            loop {
                passed -= self.engine.offer_many(tasks, passed);
                let Some(task) = (passed > 0).then(|| tasks.pop_front()).flatten() else {
                    break;
                };
                if let Err(refused) = self.engine.offer(task) {
                    let reason = refused.reason();
                    tasks.push_front(refused.into_inner());
                    return Err(reason);
                }
                passed -= 1;
            }
            if let Some(reason) = barred
                && let Some(task) = tasks.pop_front()
                && let refused = Rejected::new(task, self.engine.unless_closing(reason))
                && let Err(refused) = self.store(refused, None, None)
            {
                let reason = refused.reason();
                tasks.push_front(refused.into_inner());
                return Err(reason);
            }
        }
        Ok(())
    }

    /// Takes a task from another pool's policy.
    pub(crate) fn take_forwarded(&self, task: T, mut options: Options) -> Result<(), Rejected<T>> {
        let highest = u8::try_from(self.engine.settings.levels - 1).unwrap_or(u8::MAX);
        options.priority = options.priority.min(highest);
        self.submit_or_wait(task, Some(&options), None)
    }
}

/// What the log writer needs.
#[cfg(feature = "tracing")]
impl<T, P: Policy<T>> Submitter<T, P> {
    pub(crate) fn policy(&self) -> &P {
        &self.policy.0
    }

    /// Like `submit`, but a task that does not get in goes to `policy` in place of the pool's own.
    #[inline]
    pub(crate) fn submit_asking(
        &self,
        task: T,
        policy: &impl Policy<T>,
    ) -> Result<Admission, Rejected<T>> {
        self.submit_or_ask(task, None, policy)
    }

    /// Whether this thread is one of the pool's workers, or in its `on_loss`.
    #[inline]
    pub(crate) fn is_called_from_within(&self) -> bool {
        self.engine.is_own_worker() || self.engine.hooks.is_reporting()
    }
}

impl<T, P: Policy<T>> Submitter<T, P> {
    /// Submits a task, and asks the policy if the pool is full.
    ///
    /// Unless it starts a worker or the policy does otherwise, it takes no lock and
    /// allocates nothing.
    #[inline]
    pub fn submit(&self, task: T) -> Result<Admission, Rejected<T>> {
        self.submit_or_ask(task, None, &self.policy.0)
    }

    /// Like [`submit`](Self::submit), with a priority, a deadline or a start time.
    pub fn submit_with(&self, task: T, options: Options) -> Result<Admission, Rejected<T>> {
        self.submit_or_ask(task, Some(&options), &self.policy.0)
    }

    /// Submits a task that does not start before `time`. Needs
    /// [`delays`](crate::Builder::delays).
    pub fn submit_at(&self, task: T, time: Instant) -> Result<Admission, Rejected<T>> {
        self.submit_with(task, Options::new().at(time))
    }

    /// Submits a task that does not start until `delay` has passed. Needs
    /// [`delays`](crate::Builder::delays).
    pub fn submit_after(&self, task: T, delay: Duration) -> Result<Admission, Rejected<T>> {
        let runtime = &self.engine.settings.runtime;
        self.submit_at(task, runtime.instant_of(runtime.after(delay)))
    }

    /// Submits a task, and returns it if the pool is full, whatever the policy.
    #[inline]
    pub fn try_submit(&self, task: T) -> Result<(), Rejected<T>> {
        self.submit_or_wait(task, None, None)
    }

    /// [`try_submit`](Self::try_submit) with a priority, a deadline or a start time.
    pub fn try_submit_with(&self, task: T, options: Options) -> Result<(), Rejected<T>> {
        self.submit_or_wait(task, Some(&options), None)
    }

    /// Like [`try_submit`](Self::try_submit), but blocks for up to `timeout` until there
    /// is room.
    ///
    /// A shutdown ends the wait. One of the pool's own workers is refused at once if no
    /// other is free to make room.
    pub fn submit_timeout(&self, task: T, timeout: Duration) -> Result<(), Rejected<T>> {
        self.submit_or_wait(task, None, Some(timeout))
    }

    /// [`submit_timeout`](Self::submit_timeout) with a priority, a deadline or a start
    /// time. It waits ahead of submits of a lower priority.
    pub fn submit_timeout_with(
        &self,
        task: T,
        options: Options,
        timeout: Duration,
    ) -> Result<(), Rejected<T>> {
        self.submit_or_wait(task, Some(&options), Some(timeout))
    }

    /// Like [`try_submit`](Self::try_submit), but waits for room without blocking the
    /// thread. It needs no particular runtime.
    pub fn submit_async(&self, task: T) -> SubmitFuture<'_, T> {
        self.submit_async_with(task, Options::new())
    }

    /// [`submit_async`](Self::submit_async) with a priority, a deadline or a start time.
    pub fn submit_async_with(&self, task: T, options: Options) -> SubmitFuture<'_, T> {
        SubmitFuture::new(&self.engine, &self.policy.0, task, options)
    }

    /// Moves tasks from the front of `tasks` until one is refused. That one, which counts as
    /// `rejected`, and the rest stay in the vector. It never asks the policy.
    ///
    /// It checks the pool's state and wakes workers once for up to 1,024 tasks, unless the
    /// pool must weigh each task, find its key or note its span.
    pub fn submit_from(&self, tasks: &mut Vec<T>) -> Result<(), Reason> {
        let mut lent = Lent {
            tasks: std::mem::take(tasks).into(),
            owner: tasks,
        };
        let outcome = self.submit_many(&mut lent.tasks);
        outcome.inspect_err(|&reason| self.engine.ledger.count_rejection(reason))
    }

    /// Takes tasks from `tasks`, in order, until one is refused. Returns how many were
    /// accepted, and the refused one; the rest stay in the iterator. It never asks the
    /// policy. For tasks in a vector, [`submit_from`](Self::submit_from) is faster.
    #[inline]
    #[must_use = "a refused task is in the result, and is dropped with it"]
    pub fn submit_batch<I>(&self, tasks: &mut I) -> (usize, Option<Rejected<T>>)
    where
        I: Iterator<Item = T> + ?Sized,
    {
        let mut accepted = 0;
        for task in tasks {
            match self.try_submit(task) {
                Ok(()) => accepted += 1,
                Err(refused) => return (accepted, Some(refused)),
            }
        }
        (accepted, None)
    }
}

impl<T: 'static, P: Policy<T>> Submitter<T, P> {
    /// Opens a [`Feed`]: a ring of `capacity` tasks from one producer to the worker.
    ///
    /// The pool must have one permanent worker, and cannot be resized while the feed is open
    /// or holds tasks. It must not have `max_bytes`, `conflate` or
    /// `propagate_spans`.
    pub fn feed(&self, capacity: usize) -> Result<Feed<T>, BuildError> {
        self.feed_at(0, capacity)
    }

    /// Opens a [`Feed`] whose tasks all have this [priority](crate::Builder::priorities). A feed of
    /// the highest level is the fastest, since nothing can outrank its tasks.
    pub fn feed_at(&self, level: u8, capacity: usize) -> Result<Feed<T>, BuildError> {
        if self.engine.hooks.stores_all() {
            let problem =
                "its tasks would pass the spill's store by; give the spill `Mode::Overflow`";
            return Err(BuildError::new("feed", capacity, problem));
        }
        let screen = self.policy.0.screens().then(|| self.policy.clone() as _);
        let sender = FeedSender::open(&self.engine, level, capacity, screen.is_some())?;
        Ok(Feed::new(sender, screen))
    }
}

impl<T: Send + 'static, P> Submitter<T, P> {
    /// Queues a task from `make` each `period`, the first after one, without drift. It needs
    /// [`delays`](crate::Builder::delays), and `options` may give a priority.
    ///
    /// A period is skipped while the last task still waits, or its level is closed. In a full pool
    /// the task waits for room, and the policy is not asked. `make` runs on the pool's timer thread.
    /// Dropping the result ends it, and so does a shutdown.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringpool::{Options, Pool};
    ///
    /// let session = Pool::single("session", 64).delays(true).build_with(|_| |text: &str| println!("{text}"))?;
    /// let _heartbeat = session.every(Duration::from_secs(30), Options::new(), || "heartbeat")?;
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    pub fn every(
        &self,
        period: Duration,
        options: Options,
        make: impl FnMut() -> T + Send + 'static,
    ) -> Result<Periodic, BuildError> {
        periodic::every(
            &self.engine,
            &self.policy.1,
            (period, options),
            Box::new(make),
        )
    }
}

impl<P: Policy<Job>> Submitter<Job, P> {
    /// Submits a closure. One of up to 48 bytes is not boxed.
    #[inline]
    pub fn execute(
        &self,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<Admission, Rejected<Job>> {
        self.submit(Job::new(work))
    }

    /// Submits a closure, and returns a handle to its result. It allocates once.
    pub fn spawn<F, R>(&self, work: F) -> Result<JoinHandle<R>, Rejected<Job>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let (job, handle) = Job::with_handle(work);
        job.set_pool(self.engine.lifecycle.host.id());
        let runtime = &self.engine.settings.runtime;
        self.submit(job).map(|_| handle.on(runtime))
    }
}

impl<T, P> Deref for Submitter<T, P> {
    type Target = Remote;

    fn deref(&self) -> &Remote {
        &self.remote
    }
}

// A panic that reaches a submitter, from a policy or a task run in the caller, leaves the queue and
// the ledger whole. `Pool` and `Lanes` get these through their fields.
impl<T, P> UnwindSafe for Submitter<T, P> {}
impl<T, P> RefUnwindSafe for Submitter<T, P> {}

impl<T, P> Clone for Submitter<T, P> {
    fn clone(&self) -> Self {
        Self {
            remote: self.remote(),
            engine: Arc::clone(&self.engine),
            policy: Arc::clone(&self.policy),
        }
    }
}

impl<T, P> fmt::Debug for Submitter<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Submitter")
            .field(&self.engine.settings.name)
            .finish()
    }
}
