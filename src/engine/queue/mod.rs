//! Where accepted tasks wait. The rest of the engine sees one queue, whatever its kind.

mod codel;
mod ranked;
mod timers;

use self::ranked::Ranked;
use super::clock::{Clock, NEVER};
use super::error::BuildError;
use super::settings::Settings;
use super::sync::ArrayQueue;
use super::task::Receipt;

pub(crate) use self::codel::Codel;

/// The most memory that a pool's rings may take.
const MAX_RING_BYTES: u64 = 4 << 30;

/// A task on its way to a worker.
pub(crate) struct Entry<T> {
    pub(crate) task: T,
    /// `None` in a pool that uses nothing but plain FIFO order.
    pub(crate) meta: Option<Meta>,
}

impl<T> Entry<T> {
    #[inline]
    pub(crate) fn bare(task: T) -> Self {
        Self { task, meta: None }
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.meta.as_ref().is_some_and(|meta| meta.delayed)
    }

    fn level(&self) -> usize {
        self.meta.as_ref().map_or(0, |meta| meta.priority.into())
    }
}

pub(crate) struct Meta {
    /// When the task could first run: its submit, or the end of its delay.
    pub(crate) ready: u64,
    pub(crate) deadline: u64,
    pub(crate) priority: u8,
    /// Whether `ready` was still to come at the submit.
    pub(crate) delayed: bool,
    pub(crate) receipt: Option<Receipt>,
}

pub(crate) enum Queue<T> {
    /// Bare tasks in one ring: the fast path.
    Plain(ArrayQueue<T>),
    /// Capacity 0.
    Direct,
    /// Tasks with their [`Meta`], in a ring for each priority.
    Ranked(Ranked<T>),
}

impl<T> Queue<T> {
    pub(crate) fn new(settings: &Settings, clock: Clock) -> Result<Self, BuildError> {
        Ok(match settings.capacity {
            Some(0) => Self::Direct,
            Some(capacity) if !settings.needs_meta() => {
                check_ring_size::<T>(capacity, 1)?;
                Self::Plain(ArrayQueue::new(capacity))
            }
            capacity => {
                check_ring_size::<Entry<T>>(capacity.unwrap_or(0), settings.levels)?;
                Self::Ranked(Ranked::new(settings, clock))
            }
        })
    }

    pub(crate) fn push(&self, entry: Entry<T>) -> Result<(), Entry<T>> {
        match self {
            Self::Plain(ring) => ring.push(entry.task).map_err(Entry::bare),
            Self::Direct => Err(entry),
            Self::Ranked(ranked) => ranked.push(entry),
        }
    }

    /// Pushes, and if there is no room returns the oldest of the least important tasks instead. It
    /// fails if every queued task is more important than `entry`.
    pub(crate) fn push_evicting(&self, entry: Entry<T>) -> Result<Option<Entry<T>>, Entry<T>> {
        match self {
            Self::Plain(ring) => Ok(ring.force_push(entry.task).map(Entry::bare)),
            Self::Direct => Err(entry),
            Self::Ranked(ranked) => ranked.push_evicting(entry),
        }
    }

    /// The next task that may run now.
    pub(crate) fn pop(&self) -> Option<Entry<T>> {
        match self {
            Self::Plain(ring) => ring.pop().map(Entry::bare),
            Self::Direct => None,
            Self::Ranked(ranked) => ranked.pop(),
        }
    }

    /// The delayed task that is due soonest, whether or not its time has come.
    pub(crate) fn pop_delayed(&self) -> Option<Entry<T>> {
        self.ranked()?.pop_delayed()
    }

    /// Moves each delayed task whose time has come into its ring.
    pub(crate) fn release_due(&self) {
        if let Some(ranked) = self.ranked() {
            ranked.release_due();
        }
    }

    /// Whether a ring holds a task. Its loads are `SeqCst`, as is the claim of a slot in a push.
    #[inline]
    pub(crate) fn has_ready(&self) -> bool {
        match self {
            Self::Plain(ring) => !ring.is_empty(),
            Self::Direct => false,
            Self::Ranked(ranked) => ranked.has_ready(),
        }
    }

    /// When the next delayed task is due. Read it before [`Queue::has_ready`]: a task moves from
    /// the timers to a ring, never back.
    pub(crate) fn next_due(&self) -> u64 {
        self.ranked().map_or(NEVER, Ranked::next_due)
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.ranked().is_some_and(Ranked::has_delayed) && !self.has_ready()
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Plain(ring) => ring.len(),
            Self::Direct => 0,
            Self::Ranked(ranked) => ranked.len(),
        }
    }

    /// How many tasks may run now.
    #[inline]
    pub(crate) fn ready_len(&self) -> usize {
        self.ranked()
            .map_or_else(|| self.len(), |ranked| ranked.ready_from(0))
    }

    pub(crate) fn ranked(&self) -> Option<&Ranked<T>> {
        match self {
            Self::Ranked(ranked) => Some(ranked),
            Self::Plain(_) | Self::Direct => None,
        }
    }
}

/// Refuses rings that `ArrayQueue::new` would abort on.
fn check_ring_size<Slot>(capacity: usize, rings: usize) -> Result<(), BuildError> {
    let slot = size_of::<(usize, Slot)>() * rings;
    let most = MAX_RING_BYTES / slot as u64;
    let problem = if capacity as u64 > most {
        format!("at {slot} bytes a task the ring would pass 4 GiB; use at most {most}")
    } else if Vec::<(usize, Slot)>::new()
        .try_reserve_exact(capacity.saturating_mul(rings))
        .is_err()
    {
        format!("there is no memory for a ring of that many {slot}-byte slots")
    } else {
        return Ok(());
    };
    Err(BuildError::new("capacity", capacity, problem))
}
