//! How a model's own threads wait for each other.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::task::Wake;

use crate::AtomicBool;

/// A flag to wait for. It tells the setter nothing and leaves no park token, so it cannot make up
/// for an ordering or a wake-up that the pool lacks.
#[derive(Debug, Default)]
pub struct Signal {
    is_set: AtomicBool,
    waiters: Mutex<Vec<loom::thread::Thread>>,
}

impl Signal {
    pub fn shared() -> Arc<Self> {
        Arc::default()
    }

    pub fn set(&self) {
        self.is_set.store(true, Release);
        for waiter in self.waiters.lock().unwrap().drain(..) {
            waiter.unpark();
        }
    }

    pub fn wait(&self) {
        if !self.is_set.newest(Acquire) {
            self.waiters.lock().unwrap().push(loom::thread::current());
            loom::thread::park();
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.set();
    }
}
