//! Where accepted tasks wait: one interface, a file to each kind of queue, and one to each rule.
//!
//! | Kind | For a pool with |
//! |---|---|
//! | [`direct`] | Capacity 0 |
//! | [`ring`] | No setting but, at most, timestamps |
//! | [`priority`] | Priorities, delays, deadlines, limits, receipts, spans or no bound |
//! | [`conflate`] | Keys |
//!
//! [`feed`]s stand beside the shared queue, whatever its kind.

mod codel;
mod conflate;
mod direct;
mod entry;
pub(crate) mod feed;
mod level;
mod limits;
pub(crate) mod pacing;
mod priority;
mod ring;
mod spin_lock;
mod staleness;
mod timers;

use smallvec::SmallVec;

use self::conflate::Conflating;
use self::direct::Direct;
use self::entry::Stamped;
pub(crate) use self::entry::{Entry, Extra, Meta};
use self::limits::Size;
pub(crate) use self::limits::{Aside, Limits};
use self::priority::Priority;
use self::ring::Ring;
pub(crate) use self::staleness::Staleness;
use self::timers::Timers;
use super::settings::Settings;
use crate::error::BuildError;
use crate::sys::time::NEVER;

/// The tasks that an eviction has taken out. There is seldom more than one.
pub(crate) type Victims<T> = SmallVec<[Entry<T>; 1]>;
pub(crate) type IsDead<'a, T> = &'a mut dyn FnMut(&Entry<T>) -> bool;
/// Takes a task, or gives it back to stay where it was.
pub(crate) type Sieve<'a, T> = &'a mut dyn FnMut(Entry<T>) -> Option<Entry<T>>;

/// The most memory that a pool's rings may take.
const MAX_RING_BYTES: u64 = 4 << 30;

/// Where a push put its task, which decides what the submitter must do next.
#[must_use]
pub(crate) enum Placed<T> {
    /// In a ring: wake a worker.
    Ready,
    /// The same, but the submitter is close behind the workers, and should let them pull ahead.
    NearlyFull,
    /// With the timers: if it is now the `soonest`, wake the worker that watches them.
    Delayed { soonest: bool },
    /// In the place of this task: report it.
    Replacing(Entry<T>),
}

/// What the engine asks of a queue. Every load that says "empty" or "full" is `SeqCst`, and so is
/// the write that ends that state, which the sleep and waiting protocols rely on.
pub(crate) trait Queue<T> {
    /// Whether it stores no [`Meta`], so that code compiled for it can leave all of that out.
    const BARE: bool = false;
    /// Whether it is one ring, which knows how full it is only by a look at the workers' end.
    const RING: bool = false;
    /// Whether it conflates, and so needs each task's key.
    const KEYED: bool = false;

    /// Queues the task if that leaves `aside` free. It takes from `meta` only if it succeeds.
    fn push(&self, task: T, meta: &mut Meta, aside: Aside) -> Result<Placed<T>, T>;

    /// Like `push`, but makes room by moving to `victims` the oldest tasks of the lowest priority,
    /// among the lowest `levels` levels.
    fn push_evicting(
        &self,
        task: T,
        meta: &mut Meta,
        aside: Aside,
        _levels: usize,
        _victims: &mut Victims<T>,
    ) -> Result<Placed<T>, T> {
        self.push(task, meta, aside)
    }

    /// The next task, for a worker that has announced that it is taking one. It never waits for a
    /// submitter that is in [`remove_dead`](Self::remove_dead), and finds nothing instead.
    fn pop(&self) -> Option<Entry<T>>;

    /// The first task of a level, for any other thread.
    fn remove(&self, _level: usize) -> Option<Entry<T>> {
        self.pop()
    }

    /// Removes a task that is first in its level and `is_dead`. It calls `wait_for_workers` before
    /// it looks into a ring.
    fn remove_dead(
        &self,
        _is_dead: IsDead<'_, T>,
        _wait_for_workers: &dyn Fn(),
    ) -> Option<Entry<T>> {
        None
    }

    /// Passes every task through `sieve`. No other thread may be adding or taking any.
    fn sift(&self, _sieve: Sieve<'_, T>) {}

    /// Whether it has no room at all.
    #[inline(always)]
    fn is_direct(&self) -> bool {
        false
    }

    /// Whether a task may run now.
    fn has_ready(&self) -> bool;

    /// How many tasks may run now.
    fn ready_len(&self) -> usize;

    /// How many of those are of `level`.
    fn len_at(&self, _level: usize) -> usize {
        self.ready_len()
    }

    /// The level of the task that [`pop`](Self::pop) would give.
    fn top_level(&self) -> Option<usize> {
        self.has_ready().then_some(0)
    }

    fn limits(&self) -> Option<&Limits> {
        None
    }

    fn timers(&self) -> Option<&Timers<T>> {
        None
    }

    /// When the next delayed task is due. Read it before [`has_ready`](Self::has_ready): a task
    /// moves from the timers to a ring, never back.
    #[inline]
    fn next_due(&self) -> u64 {
        self.timers().map_or(NEVER, Timers::next_due)
    }

    fn is_empty(&self) -> bool {
        self.next_due() == NEVER && !self.has_ready()
    }

    fn len(&self) -> usize {
        match self.limits() {
            Some(limits) => limits.used().tasks as usize,
            None => self.ready_len() + self.timers().map_or(0, |timers| timers.len_from(0)),
        }
    }
}

/// A pool's shared queue. Hot paths use [`dispatch`] to be compiled for each kind.
pub(crate) enum AnyQueue<T> {
    Plain(Ring<T>),
    Stamped(Ring<Stamped<T>>),
    Priority(Priority<T>),
    Conflating(Conflating<T>),
    ConflatingWithMeta(Conflating<Entry<T>>),
    Direct(Direct),
}

/// Evaluates `$body` with `$queue` bound to the queue's own type. It is the only match that lists
/// every kind.
macro_rules! dispatch {
    ($any:expr, $queue:ident => $body:expr) => {{
        use $crate::engine::queue::AnyQueue;
        match $any {
            AnyQueue::Plain($queue) => $body,
            AnyQueue::Stamped($queue) => $body,
            AnyQueue::Priority($queue) => $body,
            AnyQueue::Conflating($queue) => $body,
            AnyQueue::ConflatingWithMeta($queue) => $body,
            AnyQueue::Direct($queue) => $body,
        }
    }};
}
pub(crate) use dispatch;

impl<T> AnyQueue<T> {
    pub(crate) fn new(settings: &Settings) -> Result<Self, BuildError> {
        Ok(match (settings.capacity, settings.keys) {
            (Some(0), _) => Self::Direct(Direct),
            (_, Some(keys)) if settings.fits_a_ring() && !settings.uses_stamps() => {
                Self::Conflating(Conflating::new(settings, keys)?)
            }
            (_, Some(keys)) => Self::ConflatingWithMeta(Conflating::new(settings, keys)?),
            // A submit to a plain ring is never asked whether it is supported.
            (Some(capacity), _)
                if settings.fits_a_ring() && (settings.uses_stamps() || settings.feeds_only) =>
            {
                Self::Stamped(Ring::new(capacity)?)
            }
            (Some(capacity), _) if settings.fits_a_ring() => Self::Plain(Ring::new(capacity)?),
            _ => Self::Priority(Priority::new(settings)?),
        })
    }

    /// The ring of a pool with no setting, whose submit is inlined into its caller.
    #[inline(always)]
    pub(crate) fn plain(&self) -> Option<&Ring<T>> {
        match self {
            Self::Plain(ring) => Some(ring),
            _ => None,
        }
    }

    /// The only kind that has levels or timers.
    #[inline]
    pub(crate) fn ranked(&self) -> Option<&Priority<T>> {
        match self {
            Self::Priority(queue) => Some(queue),
            _ => None,
        }
    }
}

macro_rules! forward {
    ($(fn $name:ident(&self $(, $arg:ident: $type:ty)*) $(-> $out:ty)?;)*) => {$(
        #[inline]
        fn $name(&self $(, $arg: $type)*) $(-> $out)? {
            dispatch!(self, queue => Queue::<T>::$name(queue $(, $arg)*))
        }
    )*};
}

impl<T> Queue<T> for AnyQueue<T> {
    forward! {
        fn push(&self, task: T, meta: &mut Meta, aside: Aside) -> Result<Placed<T>, T>;
        fn push_evicting(
            &self, task: T, meta: &mut Meta, aside: Aside, levels: usize, victims: &mut Victims<T>
        ) -> Result<Placed<T>, T>;
        fn pop(&self) -> Option<Entry<T>>;
        fn remove(&self, level: usize) -> Option<Entry<T>>;
        fn remove_dead(&self, is_dead: IsDead<'_, T>, wait: &dyn Fn()) -> Option<Entry<T>>;
        fn sift(&self, sieve: Sieve<'_, T>);
        fn is_direct(&self) -> bool;
        fn has_ready(&self) -> bool;
        fn ready_len(&self) -> usize;
        fn len_at(&self, level: usize) -> usize;
        fn top_level(&self) -> Option<usize>;
        fn limits(&self) -> Option<&Limits>;
        fn timers(&self) -> Option<&Timers<T>>;
    }
}

/// Refuses `copies` arrays of `count` slots where allocating them would abort the process.
pub(crate) fn check_memory<Slot>(
    setting: &str,
    count: usize,
    copies: usize,
) -> Result<(), BuildError> {
    let slot = size_of::<Slot>().max(1) * copies;
    let most = MAX_RING_BYTES / slot as u64;
    let problem = if count as u64 > most {
        format!("at {slot} bytes a task the ring would pass 4 GiB; use at most {most}")
    } else if Vec::<Slot>::new()
        .try_reserve_exact(count.saturating_mul(copies))
        .is_err()
    {
        format!("there is no memory for a ring of that many {slot}-byte slots")
    } else {
        return Ok(());
    };
    Err(BuildError::new(setting, count, problem))
}
