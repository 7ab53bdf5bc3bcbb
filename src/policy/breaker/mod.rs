//! Refusing early while the pool stays overloaded.

mod circuit;

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use self::circuit::{Circuit, Event, Load, Rules};
use super::backoff::nanos;
use super::count::{Count, merge};
use super::{Compose, Figure, KeepsOrder, Link, Pending, Policy, Verdict};
use crate::{BuildError, Reason, Remote};

/// A circuit breaker: under lasting overload it refuses every task for a while, with
/// [`Reason::BreakerOpen`], so that the queue drains and callers fail fast.
///
/// - **Closed.** It hands back what finds the pool full. Such a task begins a window, and the first
///   one after the window has it judged: if enough of the pool's submits were saturated, it opens.
/// - **Open.** Every submit method is refused, even if there is room, until the cool-down is over.
/// - **Half-open.** Tasks pass as probes. If one finds the pool full, it opens again. Otherwise it
///   closes after the last probe, or one window after the first. It never waits for one to finish.
///
/// Put it first in a chain, where it hears of every full pool. While it is open, later policies can
/// forward, defer, run or drop the task, but none can offer it to this pool or wait for room. A
/// deferred task is replayed whatever the breaker's state.
///
/// A spill in `Mode::Always` takes the queue's place: the pool is full when the spill is, and an
/// open breaker keeps tasks out of it.
///
/// Only a submit that asks the policy, or finds such a spill full, can open it. The others, such as
/// `try_submit`, count towards the share.
///
/// While it is closed, an accepted submit pays for one atomic load.
///
/// ```
/// use std::time::Duration;
/// use ringpool::Pool;
/// use ringpool::policy::{Block, Breaker, Compose};
///
/// // Wait out a burst, but stop for 5 s once half of a second's submits find the pool full.
/// let breaker = Breaker::new(0.5, Duration::from_secs(1), Duration::from_secs(5));
/// let policy = breaker.or(Block::up_to(Duration::from_millis(20)));
/// let pool = Pool::fixed("search", 4, 64).policy(policy).build()?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[derive(Debug)]
pub struct Breaker {
    rules: Rules,
    /// A [`Summary`] of `circuit`. It guards no other data, so every access is relaxed.
    summary: CachePadded<AtomicU64>,
    /// Only ever tried: whoever finds it taken goes by the summary.
    circuit: Mutex<Circuit>,
    /// `None` until it is attached.
    pool: Option<Remote>,
    opened: Count,
    refused: Count,
}

/// In one word: the state as its gauge gives it, and the time before which no event changes it.
#[derive(Clone, Copy)]
struct Summary(u64);

impl Summary {
    const CLOSED: u64 = 0;
    const HALF_OPEN: u64 = 1;
    const OPEN: u64 = 2;

    fn of(circuit: Circuit) -> Self {
        Self(match circuit {
            Circuit::Calm => Self::CLOSED,
            Circuit::Watching { until, .. } => until << 2 | Self::CLOSED,
            Circuit::HalfOpen { .. } => Self::HALF_OPEN,
            Circuit::Open { until } => until << 2 | Self::OPEN,
        })
    }

    #[inline]
    fn state(self) -> u64 {
        self.0 & 0b11
    }

    fn settled_until(self) -> u64 {
        self.0 >> 2
    }

    /// A breaker whose cool-down is over is half-open, though no probe has come yet.
    fn state_at(self, now: u64) -> u64 {
        match self.state() {
            Self::OPEN if now >= self.settled_until() => Self::HALF_OPEN,
            state => state,
        }
    }
}

impl Breaker {
    /// Opens for `cool_down` when, over a `window`, the share of submits that find the pool full
    /// reaches `threshold`. That must be above 0, and at most 1.
    pub fn new(threshold: f64, window: Duration, cool_down: Duration) -> Self {
        Self::with(Rules {
            threshold,
            window: nanos(window),
            cool_down: nanos(cool_down),
            min_submits: 20,
            probes: 10,
        })
    }

    /// How many submits a window needs before it is judged. The default is 20.
    #[must_use]
    pub fn min_submits(mut self, submits: u64) -> Self {
        self.rules.min_submits = submits;
        self
    }

    /// How many tasks in a row must find room for it to close; at least one. The default is 10.
    ///
    /// A drained queue has room for its whole capacity. To learn that the workers keep up, use more.
    #[must_use]
    pub fn probes(mut self, tasks: u32) -> Self {
        self.rules.probes = tasks;
        self
    }

    fn with(rules: Rules) -> Self {
        Self {
            rules,
            summary: AtomicU64::new(Summary::of(Circuit::Calm).0).into(),
            circuit: Mutex::default(),
            pool: None,
            opened: Count::default(),
            refused: Count::default(),
        }
    }

    #[inline]
    fn summary(&self) -> Summary {
        Summary(self.summary.load(Relaxed))
    }

    /// Applies an event, and returns the state after it.
    fn advance(&self, event: Event) -> u64 {
        let now = self.pool.as_ref().map_or(0, |pool| pool.runtime().now());
        if now >= self.summary().settled_until()
            && let Some(pool) = &self.pool
            && let Ok(mut circuit) = self.circuit.try_lock()
        {
            let next = circuit.after(event, now, &self.rules, || {
                let stats = pool.stats();
                Load {
                    submitted: stats.submitted,
                    saturated: stats.saturated,
                }
            });
            if next != *circuit && matches!(next, Circuit::Open { .. }) {
                self.opened.bump();
            }
            *circuit = next;
            self.summary.store(Summary::of(next).0, Relaxed);
        }
        self.summary().state_at(now)
    }

    #[cold]
    fn screen_tripped(&self) -> Result<(), Reason> {
        if self.advance(Event::Submit) == Summary::OPEN {
            self.refused.bump();
            return Err(Reason::BreakerOpen);
        }
        Ok(())
    }
}

impl<T: Send + 'static> Policy<T> for Breaker {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        match (task.is_screened(), task.reason()) {
            (false, _) | (true, Reason::SpillFull) => self.advance(Event::Full),
            (true, Reason::Backlog) => self.advance(Event::Backlog),
            // Any other screen says nothing about the load.
            (true, _) => return Err(task),
        };
        Err(task)
    }

    #[inline]
    fn screen(&self, _: &T) -> Result<(), Reason> {
        if self.summary().state() == Summary::CLOSED {
            return Ok(());
        }
        self.screen_tripped()
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        let threshold = self.rules.threshold;
        if !(threshold > 0.0 && threshold <= 1.0) {
            let problem = "it is a share of submits: use more than 0 and at most 1";
            return Err(BuildError::new("breaker.threshold", threshold, problem));
        }
        if self.rules.probes == 0 {
            let problem = "it needs at least 1 to learn that there is room";
            return Err(BuildError::new("breaker.probes", 0, problem));
        }
        self.pool = Some(link.remote());
        Ok(())
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let help = "The breaker's state: 0 closed, 1 half-open, 2 open.";
        let state = Figure::gauge("breaker", "state", help, self.advance(Event::Look));
        merge(figures, state, u64::max);
        let help = "Times that the breaker opened.";
        self.opened.report(figures, "breaker", "opened", help);
        let help = "Tasks kept out of the pool by the open breaker.";
        self.refused.report(figures, "breaker", "refused", help);
    }
}

impl Compose for Breaker {}
impl KeepsOrder for Breaker {}

/// The clone has the same settings, and is closed.
impl Clone for Breaker {
    fn clone(&self) -> Self {
        Self::with(self.rules)
    }
}
