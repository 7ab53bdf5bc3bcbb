//! The ways to submit a task, which [`Pool`] and [`Submitter`] share.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Pool, Remote, SubmitFuture};
use crate::engine::admit::Attempt;
use crate::engine::close::Attached;
use crate::engine::counters::Event;
use crate::engine::{Engine, clock};
use crate::policy::{Abort, Figure, Pending, Policy};
use crate::{Admission, Job, JoinHandle, Options, Reason, Rejected, Stats};

/// Submits to a pool from any thread. From [`Pool::submitter`].
///
/// It does not keep the pool open: once that is shut down or dropped, every submit returns its task
/// with [`Reason::Closing`].
pub struct Submitter<T, P = Abort> {
    pub(super) engine: Arc<Engine<T>>,
    policy: Arc<Installed<T, P>>,
}

/// A policy together with its task type, which the engine's view of it does not name.
struct Installed<T, P>(P, PhantomData<fn(T)>);

impl<T, P: Policy<T>> Attached for Installed<T, P> {
    fn on_close(&self) {
        self.0.on_close();
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        self.0.report(figures);
    }
}

impl<T: 'static, P: Policy<T>> Submitter<T, P> {
    pub(super) fn new(engine: Arc<Engine<T>>, policy: P) -> Self {
        let policy = Arc::new(Installed(policy, PhantomData));
        engine.set_policy(Arc::<Installed<T, P>>::downgrade(&policy));
        Self { engine, policy }
    }
}

impl<T: Send + 'static, P> Submitter<T, P> {
    /// A handle without type parameters that watches and resizes the pool.
    pub fn remote(&self) -> Remote {
        Remote::new(Arc::clone(&self.engine))
    }
}

impl<T, P> Submitter<T, P> {
    #[inline(always)]
    fn front(&self) -> &Self {
        self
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
    ) -> Result<Admission, Rejected<T>> {
        Pending::resolve(&self.engine, &self.policy.0, refused, options, screened)
    }

    #[inline(always)]
    fn hand_back(&self, refused: Rejected<T>) -> Rejected<T> {
        self.engine.tally.count(Event::Rejected);
        refused
    }

    /// Takes a task from another pool's policy.
    pub(crate) fn take_forwarded(&self, task: T, mut options: Options) -> Result<(), Rejected<T>> {
        let highest = u8::try_from(self.engine.settings.levels - 1).unwrap_or(u8::MAX);
        options.priority = options.priority.min(highest);
        if let Some(reason) = self.bars(&task) {
            return Err(self.hand_back(Rejected::new(task, reason)));
        }
        let offered = self.engine.offer_with(task, &options, Attempt::First);
        offered.map_err(|refused| self.hand_back(refused))
    }
}

macro_rules! submit_methods {
    ($handle:ident) => {
        impl<T, P> $handle<T, P> {
            /// The pool's gauges and ledger.
            pub fn stats(&self) -> Stats {
                self.front().engine.stats()
            }
        }

        impl<T, P: Policy<T>> $handle<T, P> {
            /// Submits a task, and asks the policy if the pool is full.
            ///
            /// Unless it starts a worker or the policy does otherwise, it takes no lock and
            /// allocates nothing.
            #[inline]
            pub fn submit(&self, task: T) -> Result<Admission, Rejected<T>> {
                let front = self.front();
                let options = &const { Options::new() };
                if let Some(reason) = front.bars(&task) {
                    return front.ask(Rejected::new(task, reason), options, true);
                }
                match front.engine.offer(task) {
                    Ok(()) => Ok(Admission::Accepted),
                    Err(refused) => front.ask(refused, options, false),
                }
            }

            /// Like [`submit`](Self::submit), with a priority, a deadline or a start time.
            pub fn submit_with(&self, task: T, options: Options) -> Result<Admission, Rejected<T>> {
                let front = self.front();
                if front.engine.settings.supports(&options)
                    && let Some(reason) = front.bars(&task)
                {
                    return front.ask(Rejected::new(task, reason), &options, true);
                }
                match front.engine.offer_with(task, &options, Attempt::First) {
                    Ok(()) => Ok(Admission::Accepted),
                    Err(refused) => front.ask(refused, &options, false),
                }
            }

            /// Submits a task that does not start before `time`. Needs
            /// [`delays`](crate::Builder::delays).
            pub fn submit_at(&self, task: T, time: Instant) -> Result<Admission, Rejected<T>> {
                self.submit_with(task, Options::new().at(time))
            }

            /// Submits a task that does not start until `delay` has passed. Needs
            /// [`delays`](crate::Builder::delays).
            pub fn submit_after(&self, task: T, delay: Duration) -> Result<Admission, Rejected<T>> {
                self.submit_at(task, clock::after(delay))
            }

            /// Submits a task, and returns it if the pool is full, whatever the policy.
            #[inline]
            pub fn try_submit(&self, task: T) -> Result<(), Rejected<T>> {
                let front = self.front();
                if let Some(reason) = front.bars(&task) {
                    return Err(front.hand_back(Rejected::new(task, reason)));
                }
                let offered = front.engine.offer(task);
                offered.map_err(|refused| front.hand_back(refused))
            }

            /// Like [`try_submit`](Self::try_submit), but blocks for up to `timeout` until there
            /// is room.
            ///
            /// A shutdown ends the wait. One of the pool's own workers is refused at once if no
            /// other is free to make room.
            pub fn submit_timeout(&self, task: T, timeout: Duration) -> Result<(), Rejected<T>> {
                let front = self.front();
                if let Some(reason) = front.bars(&task) {
                    return Err(front.hand_back(Rejected::new(task, reason)));
                }
                let offered = match front.engine.offer(task) {
                    Err(full) if full.reason() == Reason::Saturated => {
                        let task = full.into_inner();
                        front.engine.wait_to_offer(task, &Options::new(), timeout)
                    }
                    outcome => outcome,
                };
                offered.map_err(|refused| front.hand_back(refused))
            }

            /// Like [`try_submit`](Self::try_submit), but waits for room without blocking the
            /// thread. It needs no particular runtime.
            pub fn submit_async(&self, task: T) -> SubmitFuture<'_, T> {
                let front = self.front();
                SubmitFuture::new(&front.engine, &front.policy.0, task)
            }

            /// Takes tasks from `tasks`, in order, until one is refused. Returns how many were
            /// accepted, and the refused one; the rest stay in the iterator. It never asks the
            /// policy.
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

        impl<P: Policy<Job>> $handle<Job, P> {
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
                self.submit(job).map(|_| handle)
            }
        }
    };
}

submit_methods!(Pool);
submit_methods!(Submitter);

// A panic that reaches a submitter, from a policy or a task run in the caller, leaves the queue and
// the ledger whole. `Pool` and `Lanes` get these through their fields.
impl<T, P> UnwindSafe for Submitter<T, P> {}
impl<T, P> RefUnwindSafe for Submitter<T, P> {}

impl<T, P> Clone for Submitter<T, P> {
    fn clone(&self) -> Self {
        Self {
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
