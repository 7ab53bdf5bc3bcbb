//! Waking a thread or a future.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;
use std::time::Duration;

use super::sync::thread::{self, Thread};
use super::sync::{AtomicU64, thread_local};

/// How often a thread has been woken.
pub(super) type WakeCount = Arc<AtomicU64>;

thread_local! {
    static OWN_COUNT: OnceCell<WakeCount> = const { OnceCell::new() };
}

/// How to wake whoever waits. A future's waker is user code, so never use one under a lock.
#[derive(Clone, Debug)]
pub(crate) enum Wake {
    Thread(Thread, Option<WakeCount>),
    Future(Waker),
}

impl Wake {
    pub(crate) fn is_future(&self) -> bool {
        matches!(self, Self::Future(_))
    }

    pub(crate) fn wake(&self) {
        match self {
            Self::Thread(thread, count) => {
                // Release: pairs with the loads in `Parker::park`.
                count
                    .iter()
                    .for_each(|count| _ = count.fetch_add(1, Release));
                thread.unpark();
            }
            Self::Future(waker) => waker.wake_by_ref(),
        }
    }
}

/// One wait of the calling thread.
///
/// User code may park between a wait's last look and its sleep, and so use up the thread's token.
/// A wake-up is therefore also counted, and each wait remembers how many it has seen.
pub(crate) struct Parker {
    count: Option<WakeCount>,
    seen: Cell<u64>,
}

impl Parker {
    pub(crate) fn new() -> Self {
        // A thread-local's destructor may wait, after this one's has run.
        let own = OWN_COUNT.try_with(|own| Arc::clone(own.get_or_init(Arc::default)));
        Self::counting(own.unwrap_or_default())
    }

    pub(super) fn counting(count: WakeCount) -> Self {
        let seen = Cell::new(count.load(Acquire));
        Self {
            count: Some(count),
            seen,
        }
    }

    /// For a wait that runs no user code between its last look and its sleep. It never allocates.
    pub(crate) fn bare() -> Self {
        Self {
            count: None,
            seen: Cell::new(0),
        }
    }

    pub(crate) fn wake(&self) -> Wake {
        Wake::Thread(thread::current(), self.count.clone())
    }

    /// Sleeps, unless there has been a wake-up since the last call. It may return early.
    pub(super) fn park(&self, timeout: Option<Duration>) {
        let wakes = || self.count.as_ref().map_or(0, |count| count.load(Acquire));
        if wakes() == self.seen.get() {
            timeout.map_or_else(thread::park, thread::park_timeout);
        }
        self.seen.set(wakes());
    }
}
