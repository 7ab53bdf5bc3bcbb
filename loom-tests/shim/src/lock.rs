//! Locks, with the engine's interface.

use std::sync::atomic::Ordering::{Acquire, Release};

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

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok().inspect(|_| model::note_progress())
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
