//! The ready tasks of one priority, in slots no larger than the pool's settings need.

use super::spin_cell::SpinCell;
use super::{Entry, Meta, check_memory};
use crate::engine::settings::Settings;
use crate::error::BuildError;
use crate::sys::sync::{ArrayQueue, SegQueue};

enum Fifo<S> {
    Bounded(ArrayQueue<S>),
    Unbounded(SegQueue<S>),
}

impl<S> Fifo<S> {
    fn new(settings: &Settings) -> Result<Self, BuildError> {
        let (setting, slots) = match (settings.max_capacity, settings.capacity) {
            (Some(ceiling), _) => ("max_capacity", ceiling),
            (None, Some(capacity)) => ("capacity", capacity),
            (None, None) => return Ok(Self::Unbounded(SegQueue::new())),
        };
        check_memory::<(u64, S)>(setting, slots, settings.levels)?;
        Ok(Self::Bounded(ArrayQueue::new(slots)))
    }

    /// The task has taken its room from the queue's `Limits`, so a ring as large as the whole queue
    /// has a slot for it.
    #[inline(always)]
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

    #[inline(always)]
    fn pop(&self) -> Option<S> {
        match self {
            Self::Bounded(ring) => ring.pop(),
            Self::Unbounded(list) => list.pop(),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Bounded(ring) => ring.len(),
            Self::Unbounded(list) => list.len(),
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        match self {
            Self::Bounded(ring) => ring.is_empty(),
            Self::Unbounded(list) => list.is_empty(),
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
    Narrow(Fifo<(T, u64)>, Field),
    Wide(Fifo<Entry<T>>),
}

impl<T> Slots<T> {
    fn new(settings: &Settings) -> Result<Self, BuildError> {
        let field = match (
            settings.uses_stamps(),
            settings.takes_deadlines(),
            settings.max_bytes.is_some(),
            settings.receipts || settings.spans,
        ) {
            (_, false, false, false) => Field::Stamp,
            (false, true, false, false) => Field::Deadline,
            (false, false, true, false) => Field::Bytes,
            _ => return Fifo::new(settings).map(Self::Wide),
        };
        Ok(Self::Narrow(Fifo::new(settings)?, field))
    }
}

/// A ring has no peek. To see whether the first task is dead, a submitter pops it, and leaves a live
/// one in `front`, where workers look first.
///
/// It locks `front`, and then waits for each worker that may have seen it vacant and not yet
/// popped. So no worker takes the second task while the first is on its way to `front`.
pub(super) struct Level<T> {
    slots: Slots<T>,
    front: SpinCell<Entry<T>>,
    priority: u8,
    uses_front: bool,
}

/// Another thread is looking at the level's first task.
pub(super) struct Contended;

impl<T> Level<T> {
    pub(super) fn new(settings: &Settings, level: usize) -> Result<Self, BuildError> {
        Ok(Self {
            slots: Slots::new(settings)?,
            front: SpinCell::new(),
            priority: level as u8,
            uses_front: settings.takes_deadlines(),
        })
    }

    #[inline(always)]
    pub(super) fn push(&self, task: T, meta: &mut Meta) {
        match &self.slots {
            Slots::Narrow(fifo, field) => {
                let word = match field {
                    Field::Stamp => meta.stamp(),
                    Field::Deadline => meta.deadline,
                    Field::Bytes => meta.bytes,
                };
                fifo.push((task, word));
            }
            Slots::Wide(fifo) => {
                let meta = meta.take();
                fifo.push(Entry { task, meta });
            }
        }
    }

    #[inline(always)]
    fn pop_ring(&self) -> Option<Entry<T>> {
        match &self.slots {
            Slots::Narrow(fifo, field) => {
                let (task, word) = fifo.pop()?;
                let mut meta = Meta::NONE;
                match field {
                    Field::Stamp => meta = Meta::from_stamp(word),
                    Field::Deadline => meta.deadline = word,
                    Field::Bytes => meta.bytes = word,
                }
                meta.set_priority(self.priority);
                Some(Entry { task, meta })
            }
            Slots::Wide(fifo) => fifo.pop(),
        }
    }

    /// For a worker, which must not wait for `front`: its holder may be waiting for the worker.
    #[inline(always)]
    pub(super) fn pop(&self) -> Result<Option<Entry<T>>, Contended> {
        if self.uses_front && !self.front.is_vacant() {
            let mut front = self.front.try_lock().ok_or(Contended)?;
            if let Some(first) = front.with(Option::take) {
                return Ok(Some(first));
            }
        }
        Ok(self.pop_ring())
    }

    pub(super) fn remove(&self) -> Option<Entry<T>> {
        if !self.uses_front {
            return self.pop_ring();
        }
        let mut front = self.front.lock();
        front.with(Option::take).or_else(|| self.pop_ring())
    }

    pub(super) fn remove_dead(
        &self,
        is_dead: &mut dyn FnMut(&T, &Meta) -> bool,
        wait_for_workers: &dyn Fn(),
    ) -> Option<Entry<T>> {
        if !self.uses_front || self.is_empty() {
            return None;
        }
        self.front.lock().with(|front| {
            if front.is_none() {
                wait_for_workers();
                *front = self.pop_ring();
            }
            front.take_if(|first| is_dead(&first.task, &first.meta))
        })
    }

    /// It reads the ring first: a task moves from there to `front`, never back.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        let ring_is_empty = match &self.slots {
            Slots::Narrow(fifo, _) => fifo.is_empty(),
            Slots::Wide(fifo) => fifo.is_empty(),
        };
        ring_is_empty && !self.has_front()
    }

    pub(super) fn len(&self) -> usize {
        let in_ring = match &self.slots {
            Slots::Narrow(fifo, _) => fifo.len(),
            Slots::Wide(fifo) => fifo.len(),
        };
        in_ring + usize::from(self.has_front())
    }

    #[inline(always)]
    fn has_front(&self) -> bool {
        self.uses_front && !self.front.is_vacant()
    }
}
