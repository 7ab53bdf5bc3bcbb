//! The primitives of a real build.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

pub(crate) use crossbeam_queue::{ArrayQueue, SegQueue};
pub(crate) use crossbeam_utils::Backoff;
pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
pub(crate) use std::sync::{MutexGuard, OnceLock};
pub(crate) use std::{thread, thread_local};

/// How many submitters can be inside a gate at once.
pub(crate) const STRIPES: usize = 32;

/// How many times a spinning worker looks for a task before it looks at ctl and the clock.
pub(crate) const POLLS: u32 = 128;

/// How many tasks a worker runs without a sleep before its feeds drop their fence. Its next sleep
/// then costs a heavy barrier, which a trickle should not pay for.
pub(crate) const FENCED_TASKS: u64 = 256;

/// Lets `span` pass without touching shared memory or entering the kernel.
pub(crate) fn spin_for(span: Duration) {
    if !span.is_zero() {
        let start = now();
        while start.elapsed() < span {
            spin_loop();
        }
    }
}

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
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
