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
pub(crate) mod conflate;
pub(crate) mod direct;
mod entry;
pub(crate) mod feed;
mod level;
mod limits;
pub(crate) mod pacing;
pub(crate) mod priority;
pub(crate) mod ring;
mod spin_cell;
mod staleness;
mod timers;

use self::conflate::{Conflating, Token};
use self::direct::Direct;
use self::entry::Stamped;
pub(crate) use self::entry::{Entry, Extra, Meta};
pub(crate) use self::limits::{Limits, Size};
use self::priority::Priority;
use self::ring::Ring;
pub(crate) use self::staleness::Staleness;
use super::settings::Settings;
use crate::error::BuildError;
use crate::sys::few::Few;
use crate::sys::time::NEVER;

/// The most memory that a pool's rings may take.
const MAX_RING_BYTES: u64 = 4 << 30;

/// Where a push put its task, which decides what the submitter must do next.
#[must_use]
pub(crate) enum Placed<T> {
    /// In a ring: wake a worker.
    Ready,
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
    /// Whether it conflates, and so needs each task's key.
    const KEYED: bool = false;

    /// Queues the task if that leaves `aside` free. It takes from `meta` only if it succeeds.
    fn push(&self, task: T, meta: &mut Meta, aside: Size) -> Result<Placed<T>, T>;

    /// Like `push`, but makes room by moving to `victims` the oldest tasks of the lowest priority,
    /// among the lowest `levels` levels.
    fn push_evicting(
        &self,
        task: T,
        meta: &mut Meta,
        aside: Size,
        levels: usize,
        victims: &mut Few<Entry<T>>,
    ) -> Result<Placed<T>, T>;

    /// The next task, for a worker that has announced that it is taking one. It never waits for a
    /// submitter that is in [`remove_dead`](Self::remove_dead), and finds nothing instead.
    fn pop(&self) -> Option<Entry<T>>;

    /// The next task, for any other thread.
    fn remove(&self) -> Option<Entry<T>> {
        self.pop()
    }

    /// Removes a task that is first in its level and `is_dead`. It calls `wait_for_workers` before
    /// it looks into a ring.
    fn remove_dead(
        &self,
        _is_dead: &mut dyn FnMut(&T, &Meta) -> bool,
        _wait_for_workers: &dyn Fn(),
    ) -> Option<Entry<T>> {
        None
    }

    /// Whether it has no room at all.
    #[inline(always)]
    fn is_direct(&self) -> bool {
        false
    }

    /// Whether a task may run now.
    fn has_ready(&self) -> bool;

    /// How many tasks may run now.
    fn ready_len(&self) -> usize;

    fn limits(&self) -> Option<&Limits> {
        None
    }

    /// The queue itself, if it can hold delayed tasks.
    fn with_timers(&self) -> Option<&Priority<T>> {
        None
    }

    /// When the next delayed task is due. Read it before [`has_ready`](Self::has_ready): a task
    /// moves from the timers to a ring, never back.
    #[inline]
    fn next_due(&self) -> u64 {
        self.with_timers().map_or(NEVER, Priority::soonest)
    }

    fn is_empty(&self) -> bool {
        self.next_due() == NEVER && !self.has_ready()
    }

    fn len(&self) -> usize {
        match self.limits() {
            Some(limits) => limits.used().tasks as usize,
            None => self.ready_len() + self.with_timers().map_or(0, Priority::delayed_len),
        }
    }
}

/// A pool's shared queue. Hot paths use [`dispatch`] to be compiled for each kind.
pub(crate) enum AnyQueue<T> {
    Plain(Ring<T>),
    Stamped(Ring<Stamped<T>>),
    Priority(Priority<T>),
    Conflating(Conflating<T, Ring<Token<T>>>),
    ConflatingWithMeta(Conflating<Entry<T>, Priority<Token<T>>>),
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
            (Some(capacity), Some(keys)) if settings.fits_a_ring() && !settings.uses_stamps() => {
                Self::Conflating(Conflating::new(Ring::new(capacity)?, keys)?)
            }
            (_, Some(keys)) => {
                Self::ConflatingWithMeta(Conflating::new(Priority::new(settings)?, keys)?)
            }
            (Some(capacity), _) if settings.fits_a_ring() && settings.uses_stamps() => {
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
}

impl<T> Queue<T> for AnyQueue<T> {
    fn push(&self, task: T, meta: &mut Meta, aside: Size) -> Result<Placed<T>, T> {
        dispatch!(self, queue => queue.push(task, meta, aside))
    }

    fn push_evicting(
        &self,
        task: T,
        meta: &mut Meta,
        aside: Size,
        levels: usize,
        victims: &mut Few<Entry<T>>,
    ) -> Result<Placed<T>, T> {
        dispatch!(self, queue => queue.push_evicting(task, meta, aside, levels, victims))
    }

    fn pop(&self) -> Option<Entry<T>> {
        dispatch!(self, queue => queue.pop())
    }

    fn remove(&self) -> Option<Entry<T>> {
        dispatch!(self, queue => queue.remove())
    }

    fn remove_dead(
        &self,
        is_dead: &mut dyn FnMut(&T, &Meta) -> bool,
        wait_for_workers: &dyn Fn(),
    ) -> Option<Entry<T>> {
        dispatch!(self, queue => queue.remove_dead(is_dead, wait_for_workers))
    }

    #[inline]
    fn is_direct(&self) -> bool {
        matches!(self, Self::Direct(_))
    }

    #[inline]
    fn has_ready(&self) -> bool {
        dispatch!(self, queue => Queue::<T>::has_ready(queue))
    }

    #[inline]
    fn ready_len(&self) -> usize {
        dispatch!(self, queue => Queue::<T>::ready_len(queue))
    }

    #[inline]
    fn limits(&self) -> Option<&Limits> {
        dispatch!(self, queue => Queue::<T>::limits(queue))
    }

    #[inline]
    fn with_timers(&self) -> Option<&Priority<T>> {
        match self {
            Self::Priority(queue) => queue.with_timers(),
            _ => None,
        }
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
