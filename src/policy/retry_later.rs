//! Offering a task again, from a timer.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use super::backoff::check_attempts;
use super::count::{Count, merge};
use super::{Backoff, Compose, Figure, Link, Pending, Policy, Verdict};
use crate::engine::queue::check_memory;
use crate::sys::runtime::{Runtime, Step, Stepper};
use crate::sys::time::NEVER;
use crate::sys::wake::Wake;
use crate::{BuildError, Loss, Options, Reason};

const NAME: &str = "retry_later";
const MAX_BYTES: u64 = 4 << 30;

/// Holds the task and offers it again from a timer thread. The submit returns at once, with
/// [`Deferred`](crate::Admission::Deferred).
///
/// A task that is refused at every attempt is reported as [`Loss::RetriesExhausted`], one that is
/// past its deadline at an attempt as [`Loss::Expired`], and one still held at shutdown as
/// [`Loss::Closing`]; `on_loss` then runs on the timer's thread. When the timer is full, the task is
/// handed back. Newer tasks overtake held ones, and `max_wait` does not count the time held.
/// In a pool that conflates, a held task therefore replaces a newer one of its key.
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

struct Shared<T> {
    /// Tasks on their way to the timer. It has room for all that `held` lets in.
    inbox: ArrayQueue<Held<T>>,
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
            // Acquire: pairs with `Timer::release`, so that the inbox has the slot free.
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
        verdict.inspect(|_| timer.wake_by_ref())
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        self.check()?;
        let shared = Arc::new(Shared {
            inbox: ArrayQueue::new(self.plan.capacity),
            held: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            offers: Count::default(),
            admitted: Count::default(),
            exhausted: Count::default(),
        });
        let pool = link.remote();
        let timer = Timer {
            runtime: pool.runtime().clone(),
            plan: self.plan,
            shared: Arc::clone(&shared),
            waiting: BTreeMap::new(),
            scheduled: 0,
            link: link.clone(),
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
            timer.wake_by_ref();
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

struct Timer<T> {
    runtime: Runtime,
    plan: Plan,
    shared: Arc<Shared<T>>,
    /// By due time, and then in order of arrival.
    waiting: BTreeMap<(u64, u64), Held<T>>,
    scheduled: u64,
    link: Link<T>,
}

impl<T> Timer<T> {
    async fn run(mut self, stepper: Stepper) {
        loop {
            let closed = self.shared.closed.load(Acquire);
            while let Some(held) = self.shared.inbox.pop() {
                self.schedule(held);
            }
            if closed {
                break;
            }
            // `on_loss` may use up an unpark, so there is no parking without a fresh look above.
            let step = match self.waiting.first_entry() {
                None => Step::Park(NEVER),
                Some(next) if !self.runtime.has_come(next.get().due) => Step::Park(next.get().due),
                Some(next) => {
                    let held = next.remove();
                    self.offer(held);
                    Step::Again
                }
            };
            stepper.suspend(step).await;
        }
        while let Some((_, held)) = self.waiting.pop_first() {
            self.lose(held.task, Loss::Closing);
        }
    }

    fn schedule(&mut self, held: Held<T>) {
        self.scheduled += 1;
        self.waiting.insert((held.due, self.scheduled), held);
    }

    fn offer(&mut self, mut held: Held<T>) {
        let deadline = held.options.get_deadline();
        if deadline.is_some_and(|deadline| deadline < self.runtime.instant()) {
            return self.lose(held.task, Loss::Expired);
        }
        self.shared.offers.bump();
        held.offers += 1;
        let replayed = self
            .link
            .replay(held.task, held.options, None, Duration::ZERO);
        let Err(refused) = replayed else {
            self.release();
            self.shared.admitted.bump();
            return;
        };
        if refused.reason() == Reason::Closing {
            self.lose(refused.into_inner(), Loss::Closing);
        } else if held.offers == self.plan.attempts {
            self.shared.exhausted.bump();
            self.lose(refused.into_inner(), Loss::RetriesExhausted);
        } else {
            held.task = refused.into_inner();
            held.due = self.plan.due(&self.runtime, held.offers);
            self.schedule(held);
        }
    }

    fn lose(&self, task: T, why: Loss) {
        self.release();
        self.link.lose(task, why);
    }

    fn release(&self) {
        // Release: pairs with the update in `on_full`.
        self.shared.held.fetch_sub(1, Release);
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
