//! Loom's atomics, with three gaps closed.
//!
//! Loom lets a `SeqCst` load read a weaker store from before the last `SeqCst` write, which Rust
//! does not. Such an execution is dropped. No fence is added, so nothing else gets ordered.
//!
//! Loom's failing exchange reads the newest store, where Rust's is a load and may be stale.
//!
//! Loom also tries a write ahead of only the last access to its atomic, so a load by the writer
//! hides every other thread's. Each reader therefore leaves a mark, which a writer touches.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{self, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use loom::sync::Condvar;
use loom::thread::ThreadId;

use crate::model;

pub type AtomicBool = Atomic<bool>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;

/// A value that no atomic holds, so that an exchange from it is a read of the newest store.
const UNUSED: u64 = 0xdead_beef_dead_beef;

#[derive(Debug)]
struct Mark {
    reader: ThreadId,
    /// Nobody waits on it. Notifying is the one access in loom that orders no memory.
    spot: Arc<Condvar>,
}

#[derive(Debug, Default)]
struct History {
    /// The values that a `SeqCst` load may read: the last `SeqCst` write's, and those since.
    fresh: Vec<u64>,
    /// Who has read since the last write, the latest last.
    marks: Vec<Mark>,
}

#[derive(Debug)]
struct Word {
    value: loom::sync::atomic::AtomicU64,
    history: Mutex<History>,
}

impl Word {
    fn new(first: u64) -> Self {
        let word = Self {
            value: loom::sync::atomic::AtomicU64::new(first),
            history: Mutex::default(),
        };
        // Loom itself hides one `SeqCst` store behind the next, which saves dropping executions.
        word.store(first, SeqCst);
        word
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    fn load(&self, order: Ordering) -> u64 {
        let reader = loom::thread::current().id();
        let spot = Arc::new(Condvar::new());
        spot.notify_one();
        let value = self.value.load(order);
        let mut history = self.history();
        history.marks.retain(|mark| mark.reader != reader);
        history.marks.push(Mark { reader, spot });
        if history.fresh.last() != Some(&value) {
            model::note_stale_load();
        }
        if order != SeqCst || history.fresh.contains(&value) {
            return value;
        }
        drop(history);
        model::prune();
        self.newest(order)
    }

    fn newest(&self, order: Ordering) -> u64 {
        self.compare_exchange(UNUSED, UNUSED, order, order)
            .expect_err("no atomic holds this value")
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

    fn wrote(&self, value: u64, order: Ordering) {
        let mut history = self.history();
        if order == SeqCst {
            history.fresh.clear();
        }
        history.fresh.push(value);
        model::note_progress();
    }

    fn store(&self, value: u64, order: Ordering) {
        self.touch_marks();
        self.value.store(value, order);
        self.wrote(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.touch_marks();
        let before = self.value.swap(value, order);
        self.wrote(value, order);
        before
    }

    fn compare_exchange(
        &self,
        from: u64,
        to: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        self.touch_marks();
        let outcome = self.value.compare_exchange(from, to, success, failure);
        outcome.inspect(|_| self.wrote(to, success))
    }

    fn fetch_add(&self, more: u64, order: Ordering) -> u64 {
        self.touch_marks();
        let before = self.value.fetch_add(more, order);
        self.wrote(before.wrapping_add(more), order);
        before
    }

    fn fetch_max(&self, least: u64, order: Ordering) -> u64 {
        self.touch_marks();
        let before = self.value.fetch_max(least, order);
        self.wrote(before.max(least), order);
        before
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
        T::unpack(self.0.swap(value.pack(), order))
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
        T::unpack(self.0.fetch_add(more.pack(), order))
    }

    pub fn fetch_sub(&self, less: T, order: Ordering) -> T {
        T::unpack(self.0.fetch_add(less.pack().wrapping_neg(), order))
    }

    pub fn fetch_or(&self, bits: T, order: Ordering) -> T {
        let or = |value: T| Some(T::unpack(value.pack() | bits.pack()));
        self.fetch_update(order, Ordering::Relaxed, or).unwrap_or_else(|value| value)
    }

    pub fn fetch_max(&self, least: T, order: Ordering) -> T {
        T::unpack(self.0.fetch_max(least.pack(), order))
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
