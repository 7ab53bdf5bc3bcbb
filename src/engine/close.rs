//! Shutdown and termination.
//!
//! A pool terminates when its last hold is released. Being open is a hold, and so is each worker's
//! thread, each policy's link, and a shutdown while it is at work.

use std::iter;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::Engine;
use super::counters::Event;
use super::ctl::State;
use super::stats::Figure;
use super::sync::{AtomicUsize, Condvar, Mutex};
use super::task::{JoinError, Loss};

/// The part of a policy that the engine itself calls.
pub(crate) trait Attached: Send + Sync {
    fn on_close(&self);
    fn report(&self, figures: &mut Vec<Figure>);
}

pub(super) struct Life {
    holds: AtomicUsize,
    /// Taken between a change of state and the signal, so that no waiter misses it.
    watch: Mutex<()>,
    changed: Condvar,
    /// Weak, since a policy's link owns the engine.
    policy: OnceLock<Weak<dyn Attached>>,
}

impl Life {
    pub(super) fn new() -> Self {
        Self {
            holds: AtomicUsize::new(1),
            watch: Mutex::new(()),
            changed: Condvar::default(),
            policy: OnceLock::new(),
        }
    }

    /// Fails once the last hold has gone.
    fn add_hold(&self) -> bool {
        let one_more = |holds| (holds > 0).then_some(holds + 1);
        self.holds.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    fn signal(&self) {
        drop(self.watch.lock());
        self.changed.notify_all();
    }
}

/// Keeps a pool from terminating.
pub(crate) struct Hold<T>(Arc<Engine<T>>);

impl<T> Hold<T> {
    pub(crate) fn take(engine: &Arc<Engine<T>>) -> Option<Self> {
        engine.life.add_hold().then(|| Self(Arc::clone(engine)))
    }
}

impl<T> Clone for Hold<T> {
    fn clone(&self) -> Self {
        self.life.holds.fetch_add(1, Relaxed);
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Hold<T> {
    type Target = Arc<Engine<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> Drop for Hold<T> {
    fn drop(&mut self) {
        self.release_hold();
    }
}

/// A [`Hold`] for the length of a call.
pub(super) struct BorrowedHold<'a, T>(&'a Engine<T>);

impl<T> Drop for BorrowedHold<'_, T> {
    fn drop(&mut self) {
        self.0.release_hold();
    }
}

impl<T> Engine<T> {
    pub(super) fn borrow_hold(&self) -> Option<BorrowedHold<'_, T>> {
        self.life.add_hold().then(|| BorrowedHold(self))
    }

    fn release_hold(&self) {
        // AcqRel: the last to release sees all that the others did, and passes it on through ctl.
        if self.life.holds.fetch_sub(1, AcqRel) == 1 {
            let launcher = self.launcher.lock().take();
            self.call(|| drop(launcher));
            self.ctl.advance(State::Terminated);
            self.life.signal();
        }
    }

    pub(crate) fn set_policy(&self, policy: Weak<dyn Attached>) {
        self.life.policy.get_or_init(|| policy);
    }

    pub(super) fn policy(&self) -> Option<Arc<dyn Attached>> {
        self.life.policy.get()?.upgrade()
    }

    pub(crate) fn shutdown(&self) {
        if self.ctl.advance(State::Shutdown) != State::Running {
            return;
        }
        self.announce_closing();
        if self.settings.delays {
            self.gate.wait_clear();
            self.queue.release_due();
            // Workers wait for the timers to empty, so they are not kept waiting for `on_loss`.
            for entry in Vec::from_iter(iter::from_fn(|| self.queue.pop_delayed())) {
                self.tally.count(Event::Abandoned);
                self.lose(entry, Loss::Closing);
            }
        }
        self.finish_closing();
    }

    pub(crate) fn shutdown_now(&self) -> Vec<T> {
        let Some(_hold) = self.borrow_hold() else {
            return Vec::new();
        };
        let before = self.ctl.advance(State::Stop);
        if before >= State::Stop {
            return Vec::new();
        }
        self.announce_closing();
        self.gate.wait_clear();
        for seat in self.seats.iter() {
            seat.desk.wait_for_reach();
        }
        let queued = iter::from_fn(|| self.queue.pop().or_else(|| self.queue.pop_delayed()));
        let drained = queued.map(|entry| {
            self.tally.count(Event::Drained);
            self.give_up(entry, JoinError::Drained)
        });
        let drained = drained.collect();
        if before == State::Running {
            self.finish_closing();
        }
        drained
    }

    fn announce_closing(&self) {
        self.wake_all();
        self.wake_waiters();
        self.life.signal();
    }

    /// Owed, once, by whoever moved the pool out of `Running`.
    fn finish_closing(&self) {
        self.deferrals.wait_clear();
        if let Some(policy) = self.policy() {
            self.call(move || policy.on_close());
        }
        self.release_hold();
    }

    /// Waits until the pool has reached `state`, and says whether it has.
    pub(crate) fn await_state(&self, state: State, timeout: Duration) -> bool {
        let reached = |_: &()| self.ctl.load().state() >= state;
        self.life
            .changed
            .wait_until(self.life.watch.lock(), timeout, reached)
    }

    /// What dropping the pool does: shuts down and, where it safely can, outlasts every thread.
    pub(crate) fn close(&self) {
        self.shutdown();
        if self.is_own_worker() || self.is_losing() || std::thread::panicking() {
            return;
        }
        self.await_state(State::Terminated, Duration::MAX);
        for seat in self.seats.iter() {
            let last = seat.threads.lock().current.take();
            if let Some(Err(payload)) = last.map(|thread| thread.join()) {
                self.report_panic(payload, false);
            }
        }
    }
}
