//! Loom's atomics, with four gaps closed.
//!
//! Loom lets a `SeqCst` load read a weaker store from before the last `SeqCst` write, which Rust
//! does not. Such an execution is dropped. No fence is added, so nothing else gets ordered.
//!
//! Loom's failing exchange reads the newest store, where Rust's is a load and may be stale.
//!
//! Loom also tries a write ahead of only the last access to its atomic, so a load by the writer
//! hides every other thread's. Each reader therefore leaves a mark, which a writer touches.
//!
//! Loom does not order a plain store after a racing read-modify-write, so that one's value can
//! outlive the store. The gate has such a race, with a `fetch_or` that changes nothing. So that is
//! only a read here, which orders less than Rust's does.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use loom::sync::Condvar;
use loom::thread::ThreadId;

use crate::model;

pub type AtomicBool = Atomic<bool>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;

/// The number of a write. Loom's atomic holds these in place of the values, so that a load knows
/// which of two equal values it has read.
type Write = usize;

/// An exchange from this fails, and so is a read of the newest write.
const NO_WRITE: Write = usize::MAX;

#[derive(Debug)]
struct Mark {
    reader: ThreadId,
    /// Nobody waits on it. Notifying is the one access in loom that orders no memory.
    spot: Arc<Condvar>,
}

#[derive(Debug, Default)]
struct History {
    /// The value of each write.
    values: Vec<u64>,
    /// What a `SeqCst` load may read: the last `SeqCst` write, and those since.
    fresh: Vec<Write>,
    /// Who has read since the last write, the latest last.
    marks: Vec<Mark>,
}

#[derive(Debug)]
struct Word {
    write: loom::sync::atomic::AtomicUsize,
    history: Mutex<History>,
}

impl Word {
    fn new(first: u64) -> Self {
        let word = Self {
            write: loom::sync::atomic::AtomicUsize::new(0),
            history: Mutex::default(),
        };
        // Loom itself hides one `SeqCst` store behind the next, which saves dropping executions.
        word.store(first, SeqCst);
        word
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    fn value_of(&self, write: Write) -> u64 {
        self.history().values[write]
    }

    fn load(&self, order: Ordering) -> u64 {
        let reader = loom::thread::current().id();
        let spot = Arc::new(Condvar::new());
        spot.notify_one();
        let write = self.write.load(order);
        let mut history = self.history();
        history.marks.retain(|mark| mark.reader != reader);
        history.marks.push(Mark { reader, spot });
        if history.fresh.last() != Some(&write) {
            model::note_stale_load();
        }
        if order != SeqCst || history.fresh.contains(&write) {
            return history.values[write];
        }
        drop(history);
        model::prune();
        self.newest(order)
    }

    fn newest(&self, order: Ordering) -> u64 {
        self.touch_marks();
        let failed = (self.write).compare_exchange(NO_WRITE, NO_WRITE, order, order);
        self.value_of(failed.expect_err("no write has that number"))
    }

    /// Shows loom that the coming write races with the loads that it has lost sight of.
    fn touch_marks(&self) {
        let mut marks = std::mem::take(&mut self.history().marks);
        marks.pop();
        for mark in marks {
            if mark.reader != loom::thread::current().id() {
                mark.spot.notify_one();
            }
        }
    }

    fn prepare(&self, value: u64) -> Write {
        self.touch_marks();
        let values = &mut self.history().values;
        values.push(value);
        values.len() - 1
    }

    fn wrote(&self, write: Write, order: Ordering) {
        let mut history = self.history();
        if order == SeqCst {
            history.fresh.clear();
        }
        history.fresh.push(write);
        model::note_progress();
    }

    fn store(&self, value: u64, order: Ordering) {
        let write = self.prepare(value);
        self.write.store(write, order);
        self.wrote(write, order);
    }

    /// A read-modify-write that cannot fail.
    fn modify(&self, order: Ordering, change: impl FnOnce(u64) -> u64) -> u64 {
        let write = self.prepare(0);
        let before = self.value_of(self.write.swap(write, order));
        self.history().values[write] = change(before);
        self.wrote(write, order);
        before
    }

    fn compare_exchange(
        &self,
        from: u64,
        to: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        let write = self.prepare(to);
        let mut seen = *self.history().fresh.last().expect("`new` has written");
        loop {
            let is_match = self.value_of(seen) == from;
            let expected = if is_match { seen } else { NO_WRITE };
            match (self.write).compare_exchange(expected, write, success, failure) {
                Ok(_) => break,
                Err(newer) if self.value_of(newer) == from => seen = newer,
                Err(newer) => return Err(self.value_of(newer)),
            }
        }
        self.wrote(write, success);
        Ok(from)
    }
}

pub trait Bits: Copy {
    fn pack(self) -> u64;
    fn unpack(bits: u64) -> Self;
}

impl Bits for bool {
    fn pack(self) -> u64 {
        self.into()
    }

    fn unpack(bits: u64) -> Self {
        bits != 0
    }
}

macro_rules! integer_bits {
    ($($type:ty)*) => {$(
        impl Bits for $type {
            fn pack(self) -> u64 {
                self as u64
            }

            fn unpack(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integer_bits!(u32 u64 usize);

#[derive(Debug)]
pub struct Atomic<T>(Word, PhantomData<T>);

impl<T: Bits + Default> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Bits> Atomic<T> {
    pub fn new(value: T) -> Self {
        Self(Word::new(value.pack()), PhantomData)
    }

    pub fn load(&self, order: Ordering) -> T {
        T::unpack(self.0.load(order))
    }

    /// A load that is never stale, for where a stale one would only be retried.
    pub(crate) fn newest(&self, order: Ordering) -> T {
        T::unpack(self.0.newest(order))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.0.store(value.pack(), order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        T::unpack(self.0.modify(order, |_| value.pack()))
    }

    pub fn compare_exchange(
        &self,
        from: T,
        to: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let (from, to) = (from.pack(), to.pack());
        let outcome = match self.0.load(failure) {
            seen if seen == from => self.0.compare_exchange(from, to, success, failure),
            seen => Err(seen),
        };
        outcome.map(T::unpack).map_err(T::unpack)
    }

    pub fn fetch_add(&self, more: T, order: Ordering) -> T {
        T::unpack(
            self.0
                .modify(order, |value| value.wrapping_add(more.pack())),
        )
    }

    pub fn fetch_sub(&self, less: T, order: Ordering) -> T {
        T::unpack(
            self.0
                .modify(order, |value| value.wrapping_sub(less.pack())),
        )
    }

    pub fn fetch_or(&self, bits: T, order: Ordering) -> T {
        let reading = match order {
            Release => Relaxed,
            AcqRel => Acquire,
            order => order,
        };
        let mut seen = self.0.newest(reading);
        while seen | bits.pack() != seen {
            match (self.0).compare_exchange(seen, seen | bits.pack(), order, reading) {
                Ok(_) => break,
                Err(newer) => seen = newer,
            }
        }
        T::unpack(seen)
    }

    pub fn fetch_and(&self, bits: T, order: Ordering) -> T {
        T::unpack(self.0.modify(order, |value| value & bits.pack()))
    }

    pub fn fetch_max(&self, least: T, order: Ordering) -> T {
        T::unpack(self.0.modify(order, |value| value.max(least.pack())))
    }

    pub fn fetch_update(
        &self,
        set: Ordering,
        fetch: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut seen = self.load(fetch);
        while let Some(next) = change(seen) {
            match self.compare_exchange(seen, next, set, fetch) {
                Ok(before) => return Ok(before),
                Err(newer) => seen = newer,
            }
        }
        Err(seen)
    }
}
