//! Starting workers, waking them, and making sure that queued tasks have one.

use std::io;
use std::sync::Arc;

use super::slots::{Threads, WorkerSlot};
use super::{Consumer, WorkerInfo};
use crate::engine::Engine;
use crate::engine::holder::Removal;
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::lifecycle::shutdown::TerminationGuard;
use crate::engine::queue::Queue;
use crate::engine::sleep::{Claim, Reservation};
use crate::error::{BoxError, BuildError};
use crate::sys::fork::Registration;
use crate::sys::runtime::{Launch, Spawned};
use crate::sys::sync::{Backoff, Mutex, MutexGuard};
use crate::sys::time::NEVER;
use crate::task::Loss;

/// Makes the body of a worker. It hides the types of the factory and its handler.
pub(crate) type Launcher = Box<dyn Fn(usize, Option<Arc<StartupBarrier>>) -> Option<Launch> + Send>;

/// Where the workers that a build starts say whether they are set up.
pub(crate) type StartupBarrier = Mutex<Vec<Result<(), BuildError>>>;

/// A worker whose thread exists, and waits to begin until its mailbox has been filled or opened.
#[must_use]
pub(crate) struct Starting<'a, T> {
    mailbox: Reservation<'a, T>,
    threads: MutexGuard<'a, Threads>,
}

impl<'a, T> Starting<'a, T> {
    pub(crate) fn with_task(self, fill: impl FnOnce(Claim<'a, T>)) {
        fill(self.mailbox.into_claim());
        drop(self.threads);
    }

    pub(crate) fn without_task(self) {
        self.mailbox.leave_open();
        drop(self.threads);
    }
}

#[must_use]
pub(crate) enum NotStarted<'a, T> {
    /// ctl changed, so the caller must decide again.
    Raced,
    Failed(FailedStart<'a, T>),
}

/// The system refused a thread, for which tasks may have been queued already.
#[must_use]
pub(crate) struct FailedStart<'a, T> {
    error: io::Error,
    guard: TerminationGuard<T, &'a Engine<T>>,
}

impl<T> FailedStart<'_, T> {
    pub(crate) fn rescue(self) {
        self.guard.rescue();
    }
}

impl<T: Send + 'static> Engine<T> {
    /// Gives the engine its handler factory and, unless they start lazily, its core workers.
    pub(crate) fn open<F, H>(self: &Arc<Self>, factory: F) -> Result<(), BuildError>
    where
        F: Fn(&WorkerInfo) -> Result<H, BoxError> + Send + Sync + 'static,
        H: Consumer<T>,
    {
        let (engine, factory) = (Arc::downgrade(self), Arc::new(factory));
        // A driver's workers have no threads to lose.
        let fork = (!self.settings.runtime.is_driven()).then(|| Registration::new(self));
        *self.workers.launcher() = Some(Box::new(move |index, barrier| {
            let _until_termination = &fork;
            let guard = TerminationGuard::new(engine.upgrade()?)?;
            let factory = Arc::clone(&factory);
            Some(Box::new(move |stepper| {
                Box::pin(async move {
                    super::main(&guard, index, &*factory, barrier, stepper).await;
                    // The launcher keeps the factory until the last guard goes, so dropping this
                    // clone first never runs the factory's destructor.
                    drop(factory);
                    drop(guard);
                })
            }))
        }));
        if self.settings.lazy_start {
            return Ok(());
        }
        // A driver on the system's clock sets its workers up on whichever thread comes to step it.
        let runtime = &self.settings.runtime;
        let barrier = (runtime.is_virtual() || !runtime.is_driven()).then(Arc::default);
        let mut started = 0;
        // A worker's panic can stop the pool already, and then each new worker retires at once.
        while let ctl = self.lifecycle.ctl().load()
            && ctl.is_running()
            && ctl.workers() < ctl.core()
        {
            match self.start(ctl, barrier.clone()) {
                Ok(starting) => {
                    starting.without_task();
                    started += 1;
                }
                Err(NotStarted::Raced) => {}
                Err(NotStarted::Failed(failed)) => return Err(self.blame(ctl, &failed.error)),
            }
        }
        barrier.map_or(Ok(()), |barrier: Arc<StartupBarrier>| {
            self.watch_until(NEVER, || barrier.lock().len() == started);
            barrier.lock().drain(..).collect()
        })
    }

    fn blame(&self, ctl: Snapshot, error: &io::Error) -> BuildError {
        let problem = format!("the system refused a worker thread: {error}");
        match self.settings.stack_size {
            Some(size) => BuildError::new("stack_size", size, problem),
            None => BuildError::new("core", ctl.core(), problem),
        }
    }
}

impl<T> Engine<T> {
    /// Adds a worker if ctl is still as `seen`.
    #[cold]
    pub(in crate::engine) fn start(
        &self,
        seen: Snapshot,
        barrier: Option<Arc<StartupBarrier>>,
    ) -> Result<Starting<'_, T>, NotStarted<'_, T>> {
        // Termination must wait for a worker that is counted and has no thread yet.
        let guard = TerminationGuard::new(self).ok_or(NotStarted::Raced)?;
        if !self.lifecycle.ctl().add_worker(seen) {
            return Err(NotStarted::Raced);
        }
        let (slot, mailbox) = self.reserve_slot();
        let mut threads = slot.lock_threads();
        match self.spawn(slot.index(), barrier) {
            Ok(thread) => {
                threads.previous = threads.current.replace(thread);
                self.lifecycle.host.add_workers(1);
                self.workers.note_count(seen.workers() + 1);
                Ok(Starting { mailbox, threads })
            }
            Err(error) => {
                drop(threads);
                self.lifecycle.ctl().undo_worker();
                mailbox.leave_vacant();
                Err(NotStarted::Failed(FailedStart { error, guard }))
            }
        }
    }

    /// Adds a worker with no first task.
    #[cold]
    pub(in crate::engine) fn start_idle(&self, seen: Snapshot) -> Result<(), NotStarted<'_, T>> {
        self.start(seen, None).map(Starting::without_task)
    }

    /// The lowest vacant slot. A retiring worker gives up its count just before its slot, so this
    /// may wait a moment; in return an index is always below the worker count at its start.
    fn reserve_slot(&self) -> (&WorkerSlot<T>, Reservation<'_, T>) {
        let backoff = Backoff::new();
        loop {
            match self.workers.reserve(self.lifecycle.ctl().load().workers()) {
                Some(reserved) => return reserved,
                None => backoff.snooze(),
            }
        }
    }

    fn spawn(&self, index: usize, barrier: Option<Arc<StartupBarrier>>) -> io::Result<Spawned> {
        let launch = (self.workers.launcher().as_ref()).and_then(|make| make(index, barrier));
        let launch = launch.ok_or_else(|| io::Error::other("the pool is not open"))?;
        let settings = &self.settings;
        let name = format!("{}-{index}", settings.name);
        settings.runtime.spawn(name, settings.stack_size, launch)
    }

    /// For whoever has lowered the worker count. If that left none, a submitter that saw the old
    /// count may be queueing a task still. So wait for it, then find its task a worker or report it.
    pub(super) fn rescue(&self) {
        let unattended = || {
            let ctl = self.lifecycle.ctl().load();
            (ctl.workers() == 0 && ctl.state() < State::Stop).then_some(ctl)
        };
        if unattended().is_none() {
            return;
        }
        let mut may_start = true;
        loop {
            self.wait_for_submitters();
            let is_empty = || {
                // A purge can empty the queue for a moment, and holds this lock.
                let _control = self.lifecycle.lock_control();
                self.queue.is_empty() && self.feeds.totals().queued == 0
            };
            let Some(ctl) = unattended().filter(|_| !is_empty()) else {
                break;
            };
            if may_start {
                may_start = !matches!(self.start_idle(ctl), Err(NotStarted::Failed(..)));
                continue;
            }
            let lose = |entry| self.lose(entry, Loss::NoWorker);
            self.drain_while(Removal::Drain, || unattended().is_some(), lose);
        }
        // They may be waiting for a worker that never started.
        self.wake_all_waiters();
    }

    /// Waits for each worker that may have read ctl before the caller changed it, and is about to
    /// take a task.
    pub(in crate::engine) fn wait_for_workers(&self) {
        self.feeds.stop_streaks();
        self.workers.wait_for_taking();
    }

    /// Wakes the lowest-numbered sleeper, so that the others can time out under a trickle.
    #[inline(never)]
    pub(in crate::engine) fn wake_one_worker(&self) {
        self.wake_workers(1);
    }

    /// Wakes up to `most` sleepers for tasks that are ready. If enough are waking, those wake the
    /// rest as they take tasks.
    pub(in crate::engine) fn wake_workers(&self, most: usize) {
        if self.sleepers.are_needed() {
            let slots = self
                .workers
                .slots()
                .take_while(|_| self.sleepers.are_needed());
            slots
                .filter(|slot| self.sleepers.wake_at(slot.mailbox()))
                .take(most)
                .for_each(drop);
        }
    }

    /// Has every sleeper look again at ctl and the keep-alive.
    pub(in crate::engine) fn wake_all_workers(&self) {
        if self.sleepers.any() {
            self.workers
                .slots()
                .for_each(|slot| _ = self.sleepers.wake_at(slot.mailbox()));
        }
    }

    /// Has a sleeper look again at the timers.
    #[inline(never)]
    pub(in crate::engine) fn wake_timekeeper(&self) {
        match (self.sleepers.timekeeper()).and_then(|index| self.workers.slots().nth(index)) {
            Some(slot) => _ = self.sleepers.wake_at(slot.mailbox()),
            None => self.wake_one_worker(),
        }
    }

    /// For a worker that may have been woken for a task or a timer, and will not see to it.
    #[inline]
    pub(super) fn pass_on_wake_up(&self) {
        let lacks_timekeeper =
            || self.queue.next_due() != NEVER && self.sleepers.timekeeper().is_none();
        if self.sleepers.any() && (lacks_timekeeper() || self.queue.has_ready()) {
            self.wake_one_worker();
        }
    }
}
