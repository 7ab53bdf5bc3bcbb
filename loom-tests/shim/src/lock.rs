//! Locks, with the engine's interface.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crate::{AtomicBool, MutexGuard, model};

#[derive(Debug, Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let guard = self.0.lock().unwrap();
        model::note_progress();
        guard
    }
}

#[derive(Debug, Default)]
pub struct Condvar(loom::sync::Condvar);

impl Condvar {
    /// Any timeout but zero is endless, so a missed signal is a deadlock.
    pub fn wait_until<T>(
        &self,
        mut guard: MutexGuard<'_, T>,
        timeout: Duration,
        mut done: impl FnMut(&T) -> bool,
    ) -> bool {
        while !done(&guard) {
            if timeout.is_zero() {
                return false;
            }
            guard = self.0.wait(guard).unwrap();
        }
        true
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// As in `std`, `get` is an `Acquire` load and no more: it may miss a value that has been set.
#[derive(Debug)]
pub struct OnceLock<T> {
    is_set: AtomicBool,
    setting: Mutex<()>,
    value: std::sync::OnceLock<T>,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> OnceLock<T> {
    pub fn new() -> Self {
        Self {
            is_set: AtomicBool::new(false),
            setting: Mutex::default(),
            value: std::sync::OnceLock::new(),
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get())?
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _setting = self.setting.lock();
            self.value.get().unwrap_or_else(|| {
                let value = self.value.get_or_init(make);
                self.is_set.store(true, Release);
                value
            })
        })
    }

    pub fn take(&mut self) -> Option<T> {
        self.value.take()
    }
}
