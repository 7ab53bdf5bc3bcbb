//! The ready tasks of one priority, in slots no larger than the pool's settings need.

use std::collections::VecDeque;

use super::spin_lock::SpinLock;
use super::{Entry, Extra, IsDead, Meta, Sieve, check_memory};
use crate::engine::settings::Settings;
use crate::error::BuildError;
use crate::sys::sync::{ArrayQueue, SegQueue};

enum Fifo<S> {
    Bounded(ArrayQueue<S>),
    Unbounded(SegQueue<S>),
}

impl<S> Fifo<S> {
    fn new(settings: &Settings, level: u8) -> Result<Self, BuildError> {
        let own = settings
            .level_ceiling(level)
            .map(|slots| ("capacity_for", slots));
        let bounds = settings.ceiling().into_iter().chain(own);
        let Some((setting, slots)) = bounds.min_by_key(|bound| bound.1) else {
            return Ok(Self::Unbounded(SegQueue::new()));
        };
        check_memory::<(u64, S)>(setting, slots, settings.levels)?;
        Ok(Self::Bounded(ArrayQueue::new(slots)))
    }

    fn is_full(&self) -> bool {
        matches!(self, Self::Bounded(ring) if ring.len() == ring.capacity())
    }

    /// The task has taken its room from the queue's `Limits`, so the ring has a slot for it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn push(&self, mut slot: S) {
        match self {
            // Only a stale view of the ring's head can refuse it.
            Self::Bounded(ring) => {
                while let Err(back) = ring.push(slot) {
                    slot = back;
                }
            }
            Self::Unbounded(list) => list.push(slot),
        }
    }
}

/// The one field of [`Meta`] that a pool needs.
#[derive(Clone, Copy)]
enum Field {
    Stamp,
    Deadline,
    Bytes,
}

enum Slots<T> {
    Bare(Fifo<T>),
    Word(Fifo<(T, u64)>, Field),
    Extra(Fifo<(T, Option<Box<Extra>>)>),
    Whole(Fifo<Entry<T>>),
}

/// Calls a method that both kinds of [`Fifo`] have.
macro_rules! either {
    ($fifo:expr, $method:ident) => {
        match $fifo {
            Fifo::Bounded(ring) => ring.$method(),
            Fifo::Unbounded(list) => list.$method(),
        }
    };
}

/// Evaluates `$body` for the [`Fifo`], whatever its slots hold.
macro_rules! any_fifo {
    ($slots:expr, $fifo:ident => $body:expr) => {
        match $slots {
            Slots::Bare($fifo) => $body,
            Slots::Word($fifo, _) => $body,
            Slots::Extra($fifo) => $body,
            Slots::Whole($fifo) => $body,
        }
    };
}

/// A ring has no peek, and no way back in at its head. So workers look first in `front`.
///
/// To see whether the first task is dead, a submitter locks `front`, waits for each worker that may
/// have seen it empty and not yet popped, and then pops. It leaves a live task there. So no worker
/// takes the second task while the first is on its way.
pub(super) struct Level<T> {
    slots: Slots<T>,
    front: SpinLock<VecDeque<Entry<T>>>,
    priority: u8,
    /// Whether submitters look for dead tasks here, or a store for its own.
    is_swept: bool,
}

/// Another thread is looking at the level's first task.
pub(super) struct Contended;

impl<T> Level<T> {
    pub(super) fn new(settings: &Settings, priority: u8) -> Result<Self, BuildError> {
        let word = |field| Fifo::new(settings, priority).map(|fifo| Slots::Word(fifo, field));
        let slots = match (
            settings.uses_stamps(),
            settings.takes_deadlines(),
            settings.max_bytes.is_some(),
            settings.receipts || settings.spans || settings.delays,
        ) {
            (false, false, false, false) => Slots::Bare(Fifo::new(settings, priority)?),
            (true, false, false, false) => word(Field::Stamp)?,
            (false, true, false, false) => word(Field::Deadline)?,
            (false, false, true, false) => word(Field::Bytes)?,
            (false, false, false, true) => Slots::Extra(Fifo::new(settings, priority)?),
            _ => Slots::Whole(Fifo::new(settings, priority)?),
        };
        Ok(Self {
            slots,
            front: SpinLock::new(VecDeque::with_capacity(1)),
            priority,
            is_swept: settings.takes_deadlines() || settings.receipts,
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn push(&self, task: T, meta: &mut Meta) {
        match &self.slots {
            Slots::Bare(fifo) => fifo.push(task),
            Slots::Word(fifo, Field::Stamp) => fifo.push((task, meta.stamp())),
            Slots::Word(fifo, Field::Deadline) => fifo.push((task, meta.deadline)),
            Slots::Word(fifo, Field::Bytes) => fifo.push((task, meta.bytes)),
            Slots::Extra(fifo) => fifo.push((task, meta.extra.take())),
            Slots::Whole(fifo) => fifo.push(Entry {
                task,
                meta: meta.take(),
            }),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn pop_ring(&self) -> Option<Entry<T>> {
        let mut meta = Meta::NONE;
        let task = match &self.slots {
            Slots::Bare(fifo) => either!(fifo, pop)?,
            Slots::Word(fifo, field) => {
                let (task, word) = either!(fifo, pop)?;
                match field {
                    Field::Stamp => meta = Meta::from_stamp(word),
                    Field::Deadline => meta.deadline = word,
                    Field::Bytes => meta.bytes = word,
                }
                task
            }
            Slots::Extra(fifo) => {
                let (task, extra) = either!(fifo, pop)?;
                meta.extra = extra;
                task
            }
            Slots::Whole(fifo) => return either!(fifo, pop),
        };
        meta.set_priority(self.priority);
        Some(Entry { task, meta })
    }

    /// For a worker, which must not wait for `front`: its holder may be waiting for the worker.
    #[inline(always)]
    pub(super) fn pop(&self) -> Result<Option<Entry<T>>, Contended> {
        if self.front.len() > 0
            && let Some(first) = self.pop_front()?
        {
            return Ok(Some(first));
        }
        Ok(self.pop_ring())
    }

    #[cold]
    fn pop_front(&self) -> Result<Option<Entry<T>>, Contended> {
        (self.front.try_with(VecDeque::pop_front)).map_err(|_| Contended)
    }

    /// Makes the task that `take` gives the first, unless `front` is locked.
    pub(super) fn put_back(&self, take: impl FnOnce() -> Entry<T>) -> bool {
        (self.front.try_with(|front| front.push_front(take()))).is_ok()
    }

    pub(super) fn remove(&self) -> Option<Entry<T>> {
        if !self.is_swept && self.front.len() == 0 {
            return self.pop_ring();
        }
        (self.front).with(|front| front.pop_front().or_else(|| self.pop_ring()))
    }

    pub(super) fn remove_dead(
        &self,
        is_dead: IsDead<'_, T>,
        wait_for_workers: &dyn Fn(),
    ) -> Option<Entry<T>> {
        if self.is_empty() {
            return None;
        }
        self.front.with(|front| {
            if front.is_empty() {
                wait_for_workers();
                front.extend(self.pop_ring());
            }
            is_dead(front.front()?).then(|| front.pop_front())?
        })
    }

    /// Brings the first stored task to `front`, with those before it, and gives `then` its index.
    #[cfg(feature = "spill")]
    pub(super) fn seek_stored<R>(
        &self,
        wait_for_workers: &dyn Fn(),
        then: impl Fn(&mut VecDeque<Entry<T>>, usize) -> R,
    ) -> Option<R> {
        let is_stored = |entry: &Entry<T>| entry.meta.is_stored();
        let find = |front: &mut VecDeque<_>| Some(then(front, front.iter().position(is_stored)?));
        // One to each hold of the lock, or `len` would be short meanwhile.
        let advance = |front: &mut VecDeque<_>| {
            wait_for_workers();
            front.push_back(self.pop_ring()?);
            front.back().map(is_stored)
        };
        while !self.is_empty() {
            if let found @ Some(_) = self.front.with(find) {
                return found;
            }
            while !self.front.with(advance)? {}
        }
        None
    }

    pub(super) fn sift(&self, sieve: Sieve<'_, T>) {
        self.front.with(|front| {
            for _ in 0..front.len() {
                let kept = front.pop_front().and_then(&mut *sieve);
                front.extend(kept);
            }
        });
        let entries = (0..self.ring_len()).map_while(|_| self.pop_ring());
        (entries.filter_map(sieve)).for_each(|Entry { task, mut meta }| self.push(task, &mut meta));
    }

    /// It reads the ring first: a task moves from there to `front`, never back.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        let ring_is_empty = any_fifo!(&self.slots, fifo => either!(fifo, is_empty));
        ring_is_empty && self.front.len() == 0
    }

    pub(super) fn is_full(&self) -> bool {
        any_fifo!(&self.slots, fifo => fifo.is_full())
    }

    pub(super) fn len(&self) -> usize {
        self.ring_len() + self.front.len()
    }

    fn ring_len(&self) -> usize {
        any_fifo!(&self.slots, fifo => either!(fifo, len))
    }
}
