//! Waking a thread or a future.

use std::task::Waker;

use super::sync::thread::{self, Thread};

/// How to wake whoever waits. A future's waker is user code, so never use one under a lock.
#[derive(Clone, Debug)]
pub(crate) enum Wake {
    Thread(Thread),
    Future(Waker),
}

impl Wake {
    pub(crate) fn this_thread() -> Self {
        Self::Thread(thread::current())
    }

    pub(crate) fn is_future(&self) -> bool {
        matches!(self, Self::Future(_))
    }

    pub(crate) fn wake_by_ref(&self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Future(waker) => waker.wake_by_ref(),
        }
    }

    pub(crate) fn wake(self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Future(waker) => waker.wake(),
        }
    }
}
