//! Shutting down, pausing and terminating.
//!
//! A pool terminates when its last [`TerminationGuard`] is dropped. Being open counts as one, and
//! each worker, each policy's link and a shutdown at work has one.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::ctl::{Snapshot, State, Transition};
use super::{Attached, WatchKey};
use crate::engine::Engine;
use crate::engine::holder::Removal;
use crate::engine::queue::Entry;
use crate::sys::fork::Orphan;
use crate::sys::runtime::{Client, DESERTED, Spawned};
use crate::sys::time::NEVER;
use crate::sys::wake::Parker;
use crate::task::Loss;

/// How long a shutdown waits for a delayed task, or by default for a sink that is down.
pub(in crate::engine) const GRACE: Duration = Duration::from_secs(30);
/// How long a pool that is dropped in a panic has to finish its queue. The panic may be what keeps
/// a task from ending, so the wait must end.
const PANIC_GRACE: Duration = Duration::from_secs(2);
/// How long a dropped pool waits for a thread to begin stepping its driver. The program may have
/// failed before it reached its loop.
const FIRST_STEP: Duration = Duration::from_secs(2);

/// Keeps a pool from terminating. `E` is a reference to its engine, or an `Arc`.
pub(crate) struct TerminationGuard<T, E: Deref<Target = Engine<T>>>(E);

pub(crate) type OwnedGuard<T> = TerminationGuard<T, Arc<Engine<T>>>;

impl<T, E: Deref<Target = Engine<T>>> TerminationGuard<T, E> {
    /// `None` once the pool has terminated.
    #[must_use]
    pub(crate) fn new(engine: E) -> Option<Self> {
        engine.lifecycle.add_guard().then(|| Self(engine))
    }

    /// Runs `code`, and only then lets the pool terminate.
    pub(crate) fn during<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }
}

impl<T> Clone for OwnedGuard<T> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.0)).expect("this guard keeps the pool from terminating")
    }
}

impl<T, E: Deref<Target = Engine<T>>> Deref for TerminationGuard<T, E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.0
    }
}

impl<T, E: Deref<Target = Engine<T>>> Drop for TerminationGuard<T, E> {
    fn drop(&mut self) {
        self.0.remove_guard();
    }
}

impl<T: Send> Orphan for Engine<T> {
    fn orphan(&self) {
        _ = self.lifecycle.ctl.update(Snapshot::orphaned);
    }
}

impl<T: Send> Client for Engine<T> {
    fn desert(&self) {
        if let Some(guard) = TerminationGuard::new(self) {
            guard.during(|| self.stop(DESERTED));
        }
    }
}

impl<T> Engine<T> {
    fn remove_guard(&self) {
        if self.lifecycle.remove_guard() {
            let launcher = self.workers.take_launcher();
            self.hooks.call(|| drop(launcher));
            _ = self
                .lifecycle
                .ctl
                .update(|ctl| ctl.at_least(State::Terminated));
            self.wake_watchers();
        }
    }

    pub(crate) fn shutdown(&self) {
        if std::thread::panicking() {
            let ends = || self.settings.runtime.after(PANIC_GRACE);
            self.lifecycle.grace_ends.get_or_init(ends);
        }
        self.transition(|ctl| ctl.at_least(State::Shutdown), |e| self.abandon(e));
    }

    pub(crate) fn pause(&self) {
        self.transition(|ctl| ctl.paused(true), |entry| self.abandon(entry));
    }

    pub(crate) fn resume(&self) {
        self.transition(|ctl| ctl.paused(false), |entry| self.abandon(entry));
    }

    /// Ends the pool because of a handler's panic. No other task begins.
    pub(in crate::engine) fn stop(&self, cause: &str) {
        self.lifecycle.stop_cause.get_or_init(|| cause.to_owned());
        let stop = |ctl: Snapshot| ctl.paused(true).at_least(State::Stop);
        self.transition(stop, |entry| self.abandon(entry));
    }

    /// Changes ctl and does all that the change calls for. Tasks that will not run go to `dispose`.
    pub(super) fn transition(
        &self,
        change: impl Fn(Snapshot) -> Snapshot,
        dispose: impl FnMut(Entry<T>),
    ) {
        let Some(guard) = TerminationGuard::new(self) else {
            return;
        };
        let stops = change(self.lifecycle.ctl.load()).state() >= State::Stop;
        let scales = stops.then(|| self.stop_weighing());
        let control = (scales, self.lifecycle.lock_control());
        let transition = self.lifecycle.ctl.update(change);
        let unwanted = self.settle(transition);
        drop(control);
        guard.during(|| {
            if transition.changes_anything() {
                self.wake_everyone();
            }
            unwanted.into_iter().for_each(dispose);
            if transition.closes() {
                self.close_policy();
            }
        });
    }

    /// Waits for the threads that acted on the old ctl, and takes out the tasks that will not run.
    fn settle(&self, transition: Transition) -> Vec<Entry<T>> {
        if transition.stops() {
            self.lifecycle.host.stop();
            self.wait_for_submitters();
            self.wait_for_workers();
            self.take_waiting(Removal::Stop, || true)
        } else if transition.pauses() {
            self.lifecycle.gate.wait_clear();
            self.wait_for_workers();
            Vec::new()
        } else if transition.closes() {
            self.bar_feeds();
            if self.settings.delays {
                self.lifecycle.gate.wait_clear();
            }
            let last = self.last_due_at_shutdown();
            self.take_delayed(|entry| entry.meta.ready > last)
        } else {
            Vec::new()
        }
    }

    /// A closing pool runs the delayed tasks that are due by this time. It waits for one only if
    /// nobody would hear of its loss.
    pub(in crate::engine) fn last_due_at_shutdown(&self) -> u64 {
        let is_heard = self.hooks.on_loss.is_some() || self.settings.receipts;
        (self.settings.runtime).after(if is_heard { Duration::ZERO } else { GRACE })
    }

    /// Takes the fast path from the feeds that may no longer send.
    pub(in crate::engine) fn bar_feeds(&self) {
        let is_closed = !self.lifecycle.ctl.load().is_running();
        self.feeds
            .bar(|level| is_closed || self.lifecycle.is_level_closed(level));
    }

    pub(crate) fn set_policy(&self, policy: &Arc<impl Attached + 'static>) {
        if self.lifecycle.set_policy(Arc::downgrade(policy) as _) {
            self.hooks.call(|| policy.on_close());
        }
    }

    /// Says that a policy will replay no more, so that the workers of a closing pool may go.
    pub(crate) fn remove_replayer(&self) {
        self.lifecycle.replayers.fetch_sub(1, SeqCst);
        self.wake_all_workers();
    }

    /// Done once, by whoever moved the pool out of `Running`.
    fn close_policy(&self) {
        self.lifecycle.deferrals.wait_clear();
        if let Some(policy) = self.lifecycle.close_policy() {
            self.hooks.call(move || policy.on_close());
        }
        self.remove_guard();
    }

    /// Waits for each submitter that may have read ctl before the caller changed it.
    pub(in crate::engine) fn wait_for_submitters(&self) {
        self.lifecycle.gate.wait_clear();
        self.bar_feeds();
        self.feeds.wait_for_senders();
    }

    /// Ends a waiting task that will never begin.
    pub(crate) fn lose(&self, entry: Entry<T>, why: Loss) {
        self.ledger.count_fate(self.hooks.lose(entry, why));
    }

    fn abandon(&self, entry: Entry<T>) {
        self.lose(entry, Loss::Closing);
    }

    /// Has all who sleep or wait look again at ctl.
    pub(in crate::engine) fn wake_everyone(&self) {
        if let Some(throttle) = &self.throttle {
            throttle.end_hold();
        }
        self.wake_all_workers();
        self.wake_all_waiters();
        self.wake_watchers();
    }

    pub(in crate::engine) fn wake_watchers(&self) {
        for watcher in self.lifecycle.take_watchers() {
            self.hooks.call(|| watcher.wake());
        }
    }

    /// Blocks until `done` holds, and says whether it does. Whatever makes it true must then wake
    /// the watchers.
    pub(in crate::engine) fn watch_until(&self, deadline: u64, done: impl Fn() -> bool) -> bool {
        let (mut key, parker) = (WatchKey::default(), Parker::new());
        let reached = loop {
            self.lifecycle.watch(&mut key, parker.wake());
            if done() {
                break true;
            }
            if !self.settings.runtime.park(&parker, deadline) {
                break false;
            }
        };
        self.lifecycle.unwatch(&mut key);
        reached
    }

    /// Waits until the pool has reached `state`, and says whether it has.
    pub(crate) fn await_state(&self, state: State, deadline: u64) -> bool {
        self.watch_until(deadline, || self.lifecycle.ctl.load().state() >= state)
    }

    /// What dropping the pool does: shuts down and, where it safely can, joins every worker's
    /// thread.
    pub(crate) fn close(&self) {
        self.shutdown();
        if self.is_own_worker()
            || self.hooks.is_reporting()
            || self.lifecycle.ctl.load().is_orphaned()
        {
            return;
        }
        if std::thread::panicking() {
            let ends = self.lifecycle.grace_ends.get();
            self.await_state(State::Terminated, ends.copied().unwrap_or(0));
            return;
        }
        let runtime = &self.settings.runtime;
        if runtime.is_driven() && !self.await_state(State::Terminated, runtime.after(FIRST_STEP)) {
            runtime.adopt();
        }
        self.await_state(State::Terminated, NEVER);
        for slot in self.workers.slots() {
            let last = slot.lock_threads().current.take();
            self.join(last);
        }
    }

    pub(in crate::engine) fn join(&self, worker: Option<Spawned>) {
        if let Some(Spawned::Thread(thread, _)) = worker
            && let Err(payload) = thread.join()
        {
            self.hooks.report_panic(payload, false);
        }
    }
}
