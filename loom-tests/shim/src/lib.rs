//! What `src/sys/sync` provides, on top of loom.
//!
//! Loom runs all of a model's threads on one real thread, and switches only at the start of one of
//! its own operations. So the bookkeeping here, kept in `std` types, is one step with the operation
//! before it, and orders nothing in the model.

mod atomic;
pub mod barrier;
mod lock;
pub mod model;
mod queue;
mod signal;
pub mod thread;
pub mod time;

pub use loom::cell::UnsafeCell;
pub use loom::sync::MutexGuard;

pub use self::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
pub use self::lock::{Mutex, OnceLock};
pub use self::queue::{ArrayQueue, SegQueue};
pub use self::signal::Signal;
pub use self::thread::{Backoff, offer_cpu, spin_for, spin_loop};
pub use self::time::{epoch, now, rough_nanos};

/// The fewest that let two submitters be inside a gate at once.
pub const STRIPES: usize = 2;

/// A second poll could see nothing that a later first one could not.
pub const POLLS: u32 = 1;

/// The fewest that let a model meet a feed both with its fence and without.
pub const FENCED_TASKS: u64 = 1;

/// The fewest that let a model meet both a feed that is always polled and one that goes dormant.
pub const FEW_FEEDS: usize = 1;

/// The fewest, so that a model of two workers reaches the limit.
pub fn most_waking(_cpus: usize) -> usize {
    1
}

/// A count for each model, since they run side by side. It is only a hint, so loom does not see it.
pub fn cancellations() -> &'static std::sync::atomic::AtomicU64 {
    std::thread_local!(static COUNT: &'static std::sync::atomic::AtomicU64 = Box::leak(Box::default()));
    COUNT.with(|count| *count)
}

/// Overwrites `cells` with as many values from `source`.
///
/// # Safety
///
/// The caller must own the cells, and `source` must have that many values elsewhere.
pub unsafe fn copy_into<T>(cells: &[UnsafeCell<T>], source: *const T) {
    for (index, cell) in cells.iter().enumerate() {
        // SAFETY: the caller's promise.
        cell.with_mut(|target| unsafe { source.add(index).copy_to_nonoverlapping(target, 1) });
    }
}

#[doc(hidden)]
pub use loom;

/// Loom's macro, for the `const` form.
#[macro_export]
macro_rules! thread_local {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = const $init:block;) => {
        $crate::loom::thread_local!($(#[$attribute])* static $name: $type = $init;);
    };
}
