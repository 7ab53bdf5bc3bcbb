//! The primitives of a real build.

use std::sync::{PoisonError, TryLockError};
use std::time::{Duration, Instant};

pub(crate) use crossbeam_queue::{ArrayQueue, SegQueue};
pub(crate) use crossbeam_utils::Backoff;
use crossbeam_utils::CachePadded;
pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
pub(crate) use std::sync::{MutexGuard, OnceLock};
pub(crate) use std::{thread, thread_local};

/// How many submitters can be inside a gate at once.
pub(crate) const STRIPES: usize = 32;

/// How many times a spinning worker looks for a task before it looks at ctl and the clock.
pub(crate) const POLLS: u32 = 128;

/// How many of a feed's tasks a worker runs without a sleep before the feed drops its fence. The
/// next sleep then costs a heavy barrier, which a trickle should not pay for.
pub(crate) const FENCED_TASKS: u64 = 256;

/// A worker with no more feeds than this polls them all, however idle they are.
pub(crate) const FEW_FEEDS: usize = 8;

/// How many workers may be on their way out of a sleep before no more are woken.
pub(crate) fn most_waking(cpus: usize) -> usize {
    cpus.max(2)
}

/// How many jobs this process has cancelled. A handle does not know its pool, so this is a full
/// pool's hint to look for some.
pub(crate) fn cancellations() -> &'static AtomicU64 {
    static COUNT: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));
    &COUNT
}

/// Lets `span` pass without touching shared memory or entering the kernel.
pub(crate) fn spin_for(span: Duration) {
    if !span.is_zero() {
        let start = Instant::now();
        while start.elapsed() < span {
            spin_loop();
        }
    }
}

/// A yield that no progress depends on.
pub(crate) fn offer_cpu() {
    thread::yield_now();
}

/// A mutex without poisoning: no critical section here leaves its data half-changed.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// `std::cell::UnsafeCell` with loom's interface.
#[repr(transparent)]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, f: impl FnOnce(*const T) -> R) -> R {
        f(self.0.get())
    }

    #[inline(always)]
    pub(crate) fn with_mut<R>(&self, f: impl FnOnce(*mut T) -> R) -> R {
        f(self.0.get())
    }
}

/// Overwrites `cells` with as many values from `source`, in one copy.
///
/// # Safety
///
/// The caller must own the cells, and `source` must have that many values elsewhere.
#[allow(unsafe_code)]
#[inline(always)]
pub(crate) unsafe fn copy_into<T>(cells: &[UnsafeCell<T>], source: *const T) {
    let target = std::cell::UnsafeCell::raw_get(cells.as_ptr().cast());
    // SAFETY: the caller's promise. The cells are transparent, so they lie as an array of `T`.
    unsafe { source.copy_to_nonoverlapping(target, cells.len()) };
}
