//! Shutting down, pausing, draining and terminating.
//!
//! A pool terminates when its last [`TerminationGuard`] is dropped. Being open counts as one, and
//! each worker, each policy's link and a shutdown at work has one.

use std::iter;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ctl::{Snapshot, State, Transition};
use super::{Attached, WatchKey};
use crate::engine::Engine;
use crate::engine::ledger::Event;
use crate::engine::queue::{Entry, Queue};
use crate::sys::runtime::Spawned;
use crate::sys::time::NEVER;
use crate::sys::wake::Wake;
use crate::task::{JoinError, Loss};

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

    pub(crate) fn shutdown_now(&self) -> Vec<T> {
        let mut drained = Vec::new();
        let keep = |entry| drained.push(self.hand_back(entry));
        self.transition(|ctl| ctl.at_least(State::Stop), keep);
        drained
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
    fn transition(&self, change: impl Fn(Snapshot) -> Snapshot, dispose: impl FnMut(Entry<T>)) {
        let Some(guard) = TerminationGuard::new(self) else {
            return;
        };
        let control = self.lifecycle.lock_control();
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
            self.lifecycle.stopped.store(true, Relaxed);
            self.wait_for_submitters();
            self.wait_for_workers();
            self.take_queued(transition.after(), || true)
        } else if transition.pauses() {
            self.lifecycle.gate.wait_clear();
            self.wait_for_workers();
            Vec::new()
        } else if transition.closes()
            && let Some(queue) = self.queue.with_timers()
        {
            self.lifecycle.gate.wait_clear();
            queue.release_due(self.settings.runtime.now());
            iter::from_fn(|| queue.remove_delayed()).collect()
        } else {
            Vec::new()
        }
    }

    pub(crate) fn set_policy(&self, policy: &Arc<impl Attached + 'static>) {
        if self.lifecycle.set_policy(Arc::downgrade(policy) as _) {
            self.hooks.call(|| policy.on_close());
        }
    }

    /// Done once, by whoever moved the pool out of `Running`.
    fn close_policy(&self) {
        self.lifecycle.deferrals.wait_clear();
        if let Some(policy) = self.lifecycle.close_policy() {
            self.hooks.call(move || policy.on_close());
        }
        self.remove_guard();
    }

    /// Takes out the queued tasks and leaves the pool open.
    pub(crate) fn drain(&self) -> Vec<T> {
        let mut drained = Vec::new();
        self.drain_while(|| true, |entry| drained.push(self.hand_back(entry)));
        drained
    }

    pub(crate) fn drain_as_lost(&self) -> usize {
        let mut count = 0;
        let lose = |entry| {
            count += 1;
            self.ledger.count(Event::Drained);
            self.hooks.lose_as(entry, Loss::Drained, JoinError::Drained);
        };
        self.drain_while(|| true, lose);
        count
    }

    /// Stops the workers from taking tasks for as long as it takes to empty the queues.
    pub(in crate::engine) fn drain_while(
        &self,
        goes_on: impl Fn() -> bool,
        dispose: impl FnMut(Entry<T>),
    ) {
        let Some(guard) = TerminationGuard::new(self) else {
            return;
        };
        let control = self.lifecycle.lock_control();
        let ctl = self.lifecycle.ctl.update(|ctl| ctl.draining(true)).after();
        self.wait_for_workers();
        let taken = self.take_queued(ctl, goes_on);
        _ = self.lifecycle.ctl.update(|ctl| ctl.draining(false));
        drop(control);
        guard.during(|| {
            self.wake_everyone();
            taken.into_iter().for_each(dispose);
        });
    }

    /// The tasks that are queued now, in the order in which they would have run.
    ///
    /// The caller holds the control lock, has seen `ctl` interrupt the workers, and has waited for
    /// them. So no worker is taking a task, and none will.
    #[allow(unsafe_code)]
    fn take_queued(&self, ctl: Snapshot, goes_on: impl Fn() -> bool) -> Vec<Entry<T>> {
        debug_assert!(ctl.interrupts());
        let mut taken = Vec::new();
        // Submitters may be adding tasks, so each source gives no more than it holds at the start.
        let mut take = |most: usize, next: &dyn Fn() -> Option<Entry<T>>| {
            taken.extend(iter::from_fn(|| goes_on().then(next)?).take(most));
        };
        // Unless the pool is paused, a task in a mailbox is as good as running.
        for slot in self.workers.slots().filter(|_| ctl.is_paused()) {
            // SAFETY: no worker of a paused pool takes from its mailbox, and the lock keeps it
            // paused and keeps other callers of `steal` out.
            take(1, &|| unsafe { slot.mailbox().steal() });
        }
        let timers = self.queue.with_timers();
        if let Some(queue) = timers {
            queue.release_due(self.settings.runtime.now());
        }
        take(self.queue.len(), &|| {
            let entry = self.queue.remove()?;
            self.lifecycle.gate.enter().note_removal(&entry.meta);
            Some(entry)
        });
        for ring in self.feeds.rings() {
            // SAFETY: the worker has been stopped, and the lock keeps other consumers out.
            take(ring.len(), &|| unsafe { ring.pop(|_| false) });
        }
        if let Some(queue) = timers {
            take(self.queue.len(), &|| queue.remove_delayed());
        }
        taken
    }

    /// Waits for each submitter that may have read ctl before the caller changed it.
    pub(in crate::engine) fn wait_for_submitters(&self) {
        self.lifecycle.gate.wait_clear();
        self.feeds.wait_for_senders();
    }

    fn hand_back(&self, entry: Entry<T>) -> T {
        self.ledger.count(Event::Drained);
        self.hooks.give_up(entry, JoinError::Drained)
    }

    pub(in crate::engine) fn abandon(&self, entry: Entry<T>) {
        self.ledger.count(Event::Abandoned);
        self.hooks.lose(entry, Loss::Closing);
    }

    /// Has all who sleep or wait look again at ctl.
    pub(in crate::engine) fn wake_everyone(&self) {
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
        let mut key = WatchKey::default();
        let reached = loop {
            self.lifecycle.watch(&mut key, Wake::this_thread());
            if done() {
                break true;
            }
            if !self.settings.runtime.park(deadline) {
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
        if self.is_own_worker() || self.hooks.is_reporting() {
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
        if let Some(Spawned::Thread(thread)) = worker
            && let Err(payload) = thread.join()
        {
            self.hooks.report_panic(payload, false);
        }
    }
}
