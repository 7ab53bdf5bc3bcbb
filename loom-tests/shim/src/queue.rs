//! Stand-ins for crossbeam's queues, whose atomics loom cannot see.
//!
//! They take the same steps with the same orderings: a `SeqCst` exchange claims a position, and a
//! `Release` store of the slot's stamp finishes with it. Where crossbeam has a fence and a relaxed
//! load, these read the newest value and order nothing else.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::AtomicUsize;
use crate::thread::yield_now;

struct Slot<T> {
    stamp: AtomicUsize,
    value: Mutex<Option<T>>,
}

/// The stamp of a slot that awaits the push at `position`.
fn empty(position: usize) -> usize {
    2 * position
}

/// The stamp of a slot that awaits the pop at `position`.
fn full(position: usize) -> usize {
    2 * position + 1
}

impl<T> Slot<T> {
    fn swap(&self, value: Option<T>, stamp: usize) -> Option<T> {
        let before = std::mem::replace(&mut *self.value.lock().unwrap(), value);
        self.stamp.store(stamp, Release);
        before
    }
}

fn claim(end: &AtomicUsize, position: usize) -> bool {
    end.compare_exchange(position, position + 1, SeqCst, Relaxed)
        .is_ok()
}

pub struct ArrayQueue<T> {
    head: AtomicUsize,
    tail: AtomicUsize,
    slots: Vec<Slot<T>>,
}

impl<T> ArrayQueue<T> {
    pub fn new(capacity: usize) -> Self {
        let slot = |position| Slot {
            stamp: AtomicUsize::new(empty(position)),
            value: Mutex::new(None),
        };
        Self {
            head: AtomicUsize::new(0),
            tail: AtomicUsize::new(0),
            slots: (0..capacity).map(slot).collect(),
        }
    }

    fn slot(&self, position: usize) -> &Slot<T> {
        &self.slots[position % self.slots.len()]
    }

    /// Claims the tail. Where its slot still holds the value from `oldest`, `settles` may end that.
    fn claim_tail(&self, settles: impl Fn(usize) -> bool) -> Result<usize, usize> {
        loop {
            let tail = self.tail.newest(Relaxed);
            let stamp = self.slot(tail).stamp.newest(Acquire);
            if stamp == empty(tail) {
                if claim(&self.tail, tail) {
                    return Ok(tail);
                }
            } else if let Some(oldest) = tail.checked_sub(self.slots.len())
                && stamp == full(oldest)
                && settles(oldest)
            {
                return Err(tail);
            } else {
                yield_now();
            }
        }
    }

    pub fn push(&self, value: T) -> Result<(), T> {
        let Ok(tail) = self.claim_tail(|oldest| self.head.newest(Relaxed) == oldest) else {
            return Err(value);
        };
        self.slot(tail).swap(Some(value), full(tail));
        Ok(())
    }

    /// The head moves before the tail, so the queue can look empty in between.
    pub fn force_push(&self, value: T) -> Option<T> {
        let claimed = self.claim_tail(|oldest| claim(&self.head, oldest));
        let tail = claimed.unwrap_or_else(|tail| {
            self.tail.store(tail + 1, SeqCst);
            tail
        });
        self.slot(tail).swap(Some(value), full(tail))
    }

    pub fn pop(&self) -> Option<T> {
        loop {
            let head = self.head.newest(Relaxed);
            let stamp = self.slot(head).stamp.newest(Acquire);
            if stamp == full(head) {
                if claim(&self.head, head) {
                    return self.slot(head).swap(None, empty(head + self.slots.len()));
                }
            } else if stamp == empty(head) && self.tail.newest(Relaxed) == head {
                return None;
            } else {
                yield_now();
            }
        }
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.head.load(SeqCst) == self.tail.load(SeqCst)
    }

    pub fn len(&self) -> usize {
        loop {
            let (tail, head) = (self.tail.load(SeqCst), self.head.load(SeqCst));
            if self.tail.load(SeqCst) == tail {
                return tail - head;
            }
        }
    }
}

/// Within one block, `SegQueue` is a ring that never wraps.
pub struct SegQueue<T>(ArrayQueue<T>);

impl<T> Default for SegQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> SegQueue<T> {
    pub fn new() -> Self {
        Self(ArrayQueue::new(4))
    }

    pub fn push(&self, value: T) {
        assert!(self.0.push(value).is_ok(), "a model may queue 4 tasks");
    }

    pub fn pop(&self) -> Option<T> {
        self.0.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
