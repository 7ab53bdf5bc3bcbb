//! Offering a task again, from a timer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use super::backoff::check_attempts;
use super::count::{Count, merge};
use super::{Backoff, Compose, Figure, Holder, Link, Pending, Policy, Removal, Verdict};
use crate::engine::admit::Attempt;
use crate::engine::admit::wait::{Offered, Waiter};
use crate::engine::queue::check_memory;
use crate::sys::runtime::{Runtime, Step, Stepper};
use crate::sys::time::NEVER;
use crate::sys::wake::Wake;
use crate::{BuildError, Loss, Options, Reason, Rejected};

const NAME: &str = "retry_later";
const MAX_BYTES: u64 = 4 << 30;

/// Holds the task and offers it again from a timer thread. The submit returns at once, with
/// [`Deferred`](crate::Admission::Deferred).
///
/// A task that is refused at every attempt is reported as [`Loss::RetriesExhausted`], and one that
/// is past its deadline or `max_wait` at an attempt as [`Loss::Expired`]; `on_loss` then runs on the
/// timer's thread. When the timer is full, the task is handed back. At a shutdown the held tasks get
/// in as room appears.
///
/// A back-off is a delay: the task steps aside, and newer ones use any room meanwhile. So a pool that
/// conflates refuses this policy. To keep order, use [`Block`](super::Block) or a spill.
///
/// ```
/// use std::time::Duration;
/// use ringpool::Pool;
/// use ringpool::policy::{Backoff, RetryLater};
///
/// let backoff = Backoff::exponential(Duration::from_millis(10), Duration::from_secs(1));
/// let hooks = Pool::fixed("webhooks", 4, 256)
///     .policy(RetryLater::new(8, backoff, 10_000))
///     .on_loss(|url: String, why| eprintln!("gave up on {url}: {why}"))
///     .build_with(|_| |url: String| println!("POST {url}"))?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
pub struct RetryLater<T> {
    plan: Plan,
    /// `None` until it is attached.
    timer: Option<(Arc<Shared<T>>, Wake)>,
    overflowed: Count,
}

#[derive(Clone, Copy, Debug)]
struct Plan {
    attempts: u32,
    backoff: Backoff,
    capacity: usize,
}

impl Plan {
    /// When a task that has had `offers` gets its next.
    fn due(&self, runtime: &Runtime, offers: u32) -> u64 {
        runtime.after(self.backoff.pause_by(offers, runtime.random()))
    }
}

struct Held<T> {
    task: T,
    options: Options,
    due: u64,
    offers: u32,
}

/// The tasks that have left the inbox. Each has a serial number, in order of arrival.
struct Waiting<T> {
    backing_off: BTreeMap<(u64, u64), Held<T>>,
    due: BTreeMap<(Reverse<u8>, u64), Held<T>>,
    /// Those of all the tasks above, and of one that is being offered.
    serials: BTreeSet<u64>,
    arrived: u64,
    /// The thread that is offering a task to the pool, if one is.
    offering: Option<ThreadId>,
}

struct Shared<T> {
    /// Tasks on their way to the timer. It has room for all that `held` lets in.
    inbox: ArrayQueue<Held<T>>,
    waiting: Mutex<Waiting<T>>,
    /// Tasks in the inbox or with the timer.
    held: AtomicUsize,
    closed: AtomicBool,
    offers: Count,
    admitted: Count,
    exhausted: Count,
}

impl<T> RetryLater<T> {
    /// Makes up to `attempts` offers for each task, and holds up to `capacity` tasks. Both must be
    /// at least one. The room is allocated with the pool, and may take at most 4 GiB.
    pub fn new(attempts: u32, backoff: Backoff, capacity: usize) -> Self {
        Self {
            plan: Plan {
                attempts,
                backoff,
                capacity,
            },
            timer: None,
            overflowed: Count::default(),
        }
    }

    fn check(&self) -> Result<(), BuildError> {
        check_attempts("retry_later.attempts", self.plan.attempts)?;
        let most = MAX_BYTES.min(isize::MAX as u64) as usize / size_of::<(usize, Held<T>)>();
        if !(1..=most).contains(&self.plan.capacity) {
            return Err(BuildError::new(
                "retry_later.capacity",
                self.plan.capacity,
                format!("hold from 1 to {most} tasks, the most that fit in 4 GiB"),
            ));
        }
        check_memory::<(u64, Held<T>)>("retry_later.capacity", self.plan.capacity, 1)
    }
}

impl<T: Send + 'static> Policy<T> for RetryLater<T> {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        let Some((shared, timer)) = &self.timer else {
            return Err(task);
        };
        let (options, reason) = (task.options(), task.reason());
        let due = self.plan.due(task.runtime(), 0);
        let verdict = task.defer(|task| {
            let one_more = |held| (held < self.plan.capacity).then_some(held + 1);
            // Acquire: pairs with `Shared::release`, so that the inbox has the slot free.
            if shared
                .held
                .fetch_update(Acquire, Relaxed, one_more)
                .is_err()
            {
                self.overflowed.bump();
                return Err((task, reason));
            }
            let pushed = shared.inbox.push(Held {
                task,
                options,
                due,
                offers: 0,
            });
            assert!(pushed.is_ok(), "the inbox has room for every held task");
            Ok(())
        });
        verdict.inspect(|_| timer.wake())
    }

    fn screens(&self) -> bool {
        false
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        self.check()?;
        if link.0.settings.keys.is_some() {
            let problem = "under `conflate`, a task that came back late would replace a newer one";
            return Err(BuildError::new("policy", "RetryLater", problem));
        }
        let shared = Arc::new(Shared {
            inbox: ArrayQueue::new(self.plan.capacity),
            waiting: Mutex::new(Waiting {
                backing_off: BTreeMap::new(),
                due: BTreeMap::new(),
                serials: BTreeSet::new(),
                arrived: 0,
                offering: None,
            }),
            held: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            offers: Count::default(),
            admitted: Count::default(),
            exhausted: Count::default(),
        });
        let pool = link.remote();
        let timer = Timer {
            plan: self.plan,
            shared: Arc::clone(&shared),
            link: link.hold(&shared),
        };
        let launch = Box::new(move |stepper| Box::pin(timer.run(stepper)) as _);
        let spawned = (pool.runtime()).spawn(format!("{}-retry", pool.name()), None, launch);
        let spawned = spawned.map_err(|error| {
            let problem = format!("the system refused its timer thread: {error}");
            BuildError::new("policy", NAME, problem)
        })?;
        self.timer = Some((shared, spawned.wake()));
        Ok(())
    }

    fn on_close(&self) {
        if let Some((shared, timer)) = &self.timer {
            // Release: pairs with the load in `Timer::run`, which then finds every deferred task.
            shared.closed.store(true, Release);
            timer.wake();
        }
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let Some((shared, _)) = &self.timer else {
            return;
        };
        let held = shared.held.load(Relaxed) as u64;
        let held = Figure::gauge(NAME, "held", "Tasks waiting for a retry.", held);
        merge(figures, held, u64::saturating_add);
        let help = "Times that a task was offered again.";
        shared.offers.report(figures, NAME, "offers", help);
        let help = "Tasks that a retry got into the pool.";
        shared.admitted.report(figures, NAME, "admitted", help);
        let help = "Tasks lost after their last attempt.";
        shared.exhausted.report(figures, NAME, "exhausted", help);
        let help = "Tasks handed back because the timer was full.";
        self.overflowed.report(figures, NAME, "overflowed", help);
    }
}

impl<T> Shared<T> {
    /// The waiting tasks, with those of the inbox among them.
    fn lock(&self) -> MutexGuard<'_, Waiting<T>> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(held) = self.inbox.pop() {
            let serial = waiting.arrived;
            waiting.arrived += 1;
            waiting.serials.insert(serial);
            waiting.backing_off.insert((held.due, serial), held);
        }
        waiting
    }

    fn release(&self, tasks: usize) {
        // Release: pairs with the update in `on_full`.
        self.held.fetch_sub(tasks, Release);
    }
}

impl<T> Waiting<T> {
    /// Ends the back-offs that end by `time`.
    fn advance(&mut self, time: u64) {
        while let Some(next) = self
            .backing_off
            .first_entry()
            .filter(|next| next.key().0 <= time)
        {
            let ((_, serial), held) = next.remove_entry();
            self.due
                .insert((Reverse(held.options.priority), serial), held);
        }
    }
}

impl<T: Send> Holder<T> for Shared<T> {
    fn mark(&self) -> u64 {
        self.lock().arrived
    }

    fn has_released(&self, mark: u64) -> bool {
        self.lock().serials.range(..mark).next().is_none()
    }

    fn take(&self, which: Removal) -> Vec<T> {
        // An offer can call `on_loss`, and that can call this.
        let mut waiting = loop {
            match self.lock() {
                waiting
                    if waiting
                        .offering
                        .is_none_or(|id| id == thread::current().id()) =>
                {
                    break waiting;
                }
                waiting => drop(waiting),
            }
            thread::yield_now();
        };
        let backing_off = std::mem::take(&mut waiting.backing_off)
            .into_iter()
            .map(|((_, serial), held)| (serial, held));
        let due = std::mem::take(&mut waiting.due)
            .into_iter()
            .map(|((_, serial), held)| (serial, held));
        let mut taken = BTreeMap::new();
        for (serial, held) in due.chain(backing_off) {
            if which.covers(held.options.priority) {
                waiting.serials.remove(&serial);
                taken.insert((Reverse(held.options.priority), serial), held.task);
            } else {
                waiting.backing_off.insert((held.due, serial), held);
            }
        }
        self.release(taken.len());
        taken.into_values().collect()
    }
}

struct Timer<T> {
    plan: Plan,
    shared: Arc<Shared<T>>,
    link: Link<T>,
}

impl<T> Timer<T> {
    async fn run(self, stepper: Stepper) {
        let runtime = &self.link.0.settings.runtime;
        let mut waiter = Waiter::new(&self.link.0);
        loop {
            let is_closed = self.shared.closed.load(Acquire);
            let next = {
                let mut waiting = self.shared.lock();
                waiting.advance(if is_closed { NEVER } else { runtime.now() });
                let next = waiting.due.pop_first();
                waiting.offering = next.as_ref().map(|_| thread::current().id());
                next.ok_or(waiting.backing_off.keys().next().map_or(NEVER, |key| key.0))
            };
            let step = match next {
                Ok(((_, serial), held)) => self.offer(
                    serial,
                    held,
                    is_closed.then(|| (&mut waiter, stepper.wake())),
                ),
                Err(_) if is_closed => return,
                Err(due) => Step::Park(due),
            };
            stepper.suspend(step).await;
        }
    }

    /// Offers a task once. In a closing pool it waits in the line, and has no limit on attempts.
    fn offer(
        &self,
        serial: u64,
        mut held: Held<T>,
        line: Option<(&mut Waiter<'_, T>, Wake)>,
    ) -> Step {
        let (engine, is_closed) = (&self.link.0, line.is_some());
        if engine.has_expired(&held.options) {
            return self.lose(serial, held.task, Loss::Expired);
        }
        self.shared.offers.bump();
        held.offers = held.offers.saturating_add(1);
        let offered =
            engine
                .entry_of(held.task, &held.options, None)
                .and_then(|entry| match line {
                    None => engine.wait_to_admit(entry, Attempt::LateReplay, Duration::ZERO),
                    Some((waiter, wake)) => match waiter.offer(entry, Attempt::LateReplay, wake) {
                        Offered::Done(outcome) => outcome,
                        Offered::Waiting(entry) => {
                            Err(Rejected::new(entry.task, Reason::Saturated))
                        }
                    },
                });
        let Err(refused) = offered else {
            self.shared.release(1);
            self.shared.admitted.bump();
            return self.forget(serial);
        };
        let reason = refused.reason();
        held.task = refused.into_inner();
        match reason {
            Reason::LevelClosed => return self.lose(serial, held.task, Loss::Drained),
            Reason::Saturated if is_closed => {}
            _ if is_closed || reason == Reason::Closing => {
                return self.lose(serial, held.task, Loss::Closing);
            }
            _ if held.offers == self.plan.attempts => {
                self.shared.exhausted.bump();
                return self.lose(serial, held.task, Loss::RetriesExhausted);
            }
            _ => held.due = self.plan.due(&engine.settings.runtime, held.offers),
        }
        let mut waiting = self.shared.lock();
        waiting.offering = None;
        waiting.backing_off.insert((held.due, serial), held);
        if is_closed {
            Step::Park(NEVER)
        } else {
            Step::Again
        }
    }

    fn lose(&self, serial: u64, task: T, why: Loss) -> Step {
        self.shared.release(1);
        self.shared.lock().offering = None;
        self.link.lose(task, why);
        self.forget(serial)
    }

    fn forget(&self, serial: u64) -> Step {
        let mut waiting = self.shared.lock();
        waiting.offering = None;
        waiting.serials.remove(&serial);
        Step::Again
    }
}

impl<T> Compose for RetryLater<T> {}

/// The clone has the same settings, and a timer of its own once it is given to a pool.
impl<T> Clone for RetryLater<T> {
    fn clone(&self) -> Self {
        Self::new(self.plan.attempts, self.plan.backoff, self.plan.capacity)
    }
}

impl<T> fmt::Debug for RetryLater<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RetryLater").field(&self.plan).finish()
    }
}
