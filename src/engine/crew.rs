//! Starting workers, waking them, and making sure that queued tasks have one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::close::{BorrowedHold, Hold};
use super::counters::Event;
use super::ctl::{Snapshot, State};
use super::error::BuildError;
use super::mailbox::Claim;
use super::seat::{Seat, Threads};
use super::settings::check_sizes;
use super::sync::{Backoff, Condvar, Mutex, MutexGuard, thread};
use super::task::Loss;
use super::worker::{self, Handler, WorkerInfo};
use super::{Engine, clock};

/// Makes the body of a worker's thread. It hides the types of the factory and its handler.
pub(super) type Launcher = Box<dyn Fn(usize, Option<Arc<Roll>>) -> Option<Body> + Send>;
type Body = Box<dyn FnOnce() + Send>;

/// Where the workers that `build` starts say whether they are set up.
#[derive(Default)]
pub(super) struct Roll {
    answers: Mutex<Vec<Result<(), BuildError>>>,
    answered: Condvar,
}

impl Roll {
    pub(super) fn answer(&self, setup: Result<(), BuildError>) {
        self.answers.lock().push(setup);
        self.answered.notify_all();
    }

    fn call(&self, workers: usize) -> Result<(), BuildError> {
        let all_in = |answers: &Vec<_>| answers.len() == workers;
        self.answered
            .wait_until(self.answers.lock(), Duration::MAX, all_in);
        self.answers.lock().drain(..).collect()
    }
}

/// A worker whose thread exists, and waits to begin until this is dropped.
pub(super) struct Starting<'a, T> {
    pub(super) claim: Claim<'a, T>,
    _threads: MutexGuard<'a, Threads>,
}

pub(super) enum NotStarted<'a, T> {
    /// ctl changed, so the caller must decide again.
    Raced,
    /// The system refused a thread. Tasks may have been queued for it, so the caller must keep
    /// the hold until it has called [`Engine::rescue`].
    Failed(io::Error, BorrowedHold<'a, T>),
}

impl<T: Send + 'static> Engine<T> {
    /// Gives the engine its handler factory and, unless they start lazily, its core workers.
    pub(crate) fn open<F, H>(self: &Arc<Self>, factory: F) -> Result<(), BuildError>
    where
        F: Fn(&WorkerInfo) -> H + Send + Sync + 'static,
        H: Handler<T>,
    {
        let (engine, factory) = (Arc::downgrade(self), Arc::new(factory));
        *self.launcher.lock() = Some(Box::new(move |index, roll| {
            let hold = Hold::take(&engine.upgrade()?)?;
            let factory = Arc::clone(&factory);
            Some(Box::new(move || worker::main(hold, index, factory, roll)))
        }));
        if self.settings.lazy_start {
            return Ok(());
        }
        let roll = Arc::new(Roll::default());
        let mut started = 0;
        while let ctl = self.ctl.load()
            && ctl.workers() < ctl.core()
        {
            match self.start(ctl, Some(Arc::clone(&roll))) {
                Ok(starting) => {
                    starting.claim.leave_open();
                    started += 1;
                }
                Err(NotStarted::Raced) => {}
                Err(NotStarted::Failed(error, _)) => return Err(self.blame(ctl.core(), &error)),
            }
        }
        roll.call(started)
    }

    fn blame(&self, core: usize, error: &io::Error) -> BuildError {
        let problem = format!("the system refused a worker thread: {error}");
        match self.settings.stack_size {
            Some(size) => BuildError::new("stack_size", size, problem),
            None => BuildError::new("core", core, problem),
        }
    }
}

impl<T> Engine<T> {
    /// Adds a worker if ctl is still as `seen`.
    #[cold]
    pub(super) fn start(
        &self,
        seen: Snapshot,
        roll: Option<Arc<Roll>>,
    ) -> Result<Starting<'_, T>, NotStarted<'_, T>> {
        // Termination must wait for a worker that is counted and has no thread yet.
        let hold = self.borrow_hold().ok_or(NotStarted::Raced)?;
        if !self.ctl.add_worker(seen) {
            return Err(NotStarted::Raced);
        }
        let (seat, claim) = self.reserve_seat();
        let mut threads = seat.threads.lock();
        match self.spawn(seat.index, roll) {
            Ok(thread) => {
                threads.previous = threads.current.replace(thread);
                self.largest_workers.fetch_max(seen.workers() + 1, Relaxed);
                Ok(Starting {
                    claim,
                    _threads: threads,
                })
            }
            Err(error) => {
                drop(threads);
                self.ctl.undo_worker();
                claim.leave_vacant();
                Err(NotStarted::Failed(error, hold))
            }
        }
    }

    /// Adds a worker with no first task.
    pub(super) fn start_idle(&self, seen: Snapshot) -> Result<(), NotStarted<'_, T>> {
        self.start(seen, None)?.claim.leave_open();
        Ok(())
    }

    /// The lowest vacant seat. A retiring worker gives up its count just before its seat, so this
    /// may wait a moment; in return an index is always below the worker count at its start.
    fn reserve_seat(&self) -> (&Seat<T>, Claim<'_, T>) {
        let backoff = Backoff::new();
        loop {
            match self.seats.reserve(self.ctl.load().workers()) {
                Some(reserved) => return reserved,
                None => backoff.snooze(),
            }
        }
    }

    fn spawn(&self, index: usize, roll: Option<Arc<Roll>>) -> io::Result<thread::JoinHandle<()>> {
        let body = self
            .launcher
            .lock()
            .as_ref()
            .and_then(|launch| launch(index, roll));
        let body = body.ok_or_else(|| io::Error::other("the pool is not open"))?;
        let mut builder = thread::Builder::new().name(format!("{}-{index}", self.settings.name));
        if let Some(size) = self.settings.stack_size {
            builder = builder.stack_size(size);
        }
        builder.spawn(body)
    }

    /// Owed by whoever lowers the worker count. If that left none, a submitter that saw the old
    /// count may be queueing a task still. So wait for it, then find its task a worker or report it.
    pub(super) fn rescue(&self) {
        let unattended = || {
            let ctl = self.ctl.load();
            (ctl.workers() == 0 && ctl.state() < State::Stop).then_some(ctl)
        };
        if unattended().is_none() {
            return;
        }
        let mut may_start = true;
        loop {
            self.gate.wait_clear();
            let Some(ctl) = unattended().filter(|_| !self.queue.is_empty()) else {
                break;
            };
            if may_start {
                may_start = !matches!(self.start_idle(ctl), Err(NotStarted::Failed(..)));
            } else if let Some(entry) = self.queue.pop().or_else(|| self.queue.pop_delayed()) {
                self.tally.count(Event::Abandoned);
                self.lose(entry, Loss::NoWorker);
            }
        }
        // They may be waiting for a worker that never started.
        self.wake_waiters();
    }

    pub(crate) fn resize(&self, core: usize, max: usize) -> Result<(), BuildError> {
        if self.settings.lane.is_some() {
            let problem = "a lane keeps order by having exactly 1 worker; build more lanes instead";
            return Err(BuildError::new("max", max, problem));
        }
        check_sizes(core, max)?;
        let mut wanted = if self.settings.lazy_start {
            self.queue.len()
        } else {
            core
        };
        self.ctl.resize(core, max);
        self.wake_all();
        while let ctl = self.ctl.load()
            && wanted > 0
            && ctl.is_running()
            && ctl.workers() < ctl.core()
        {
            match self.start_idle(ctl) {
                Ok(()) => wanted -= 1,
                Err(NotStarted::Raced) => {}
                Err(NotStarted::Failed(_, _hold)) => {
                    self.rescue();
                    break;
                }
            }
        }
        self.wake_waiters();
        Ok(())
    }

    pub(crate) fn set_keep_alive(&self, keep_alive: Duration) {
        // SeqCst: pairs with the load in `Worker::retires_at` by a worker that is about to park.
        self.keep_alive.store(clock::nanos(keep_alive), SeqCst);
        self.wake_all();
    }

    /// Wakes the lowest-numbered sleeper, so that the others can time out under a trickle.
    #[inline(never)]
    pub(super) fn wake_one(&self) {
        self.seats
            .iter()
            .any(|seat| seat.mailbox.wake(&self.sleepers));
    }

    /// Owed by a worker that may have been woken for a queued task and will not take it.
    #[inline]
    pub(super) fn pass_on_wake_up(&self) {
        if self.has_sleepers() && self.queue.has_ready() {
            self.wake_one();
        }
    }

    /// Has every sleeper look again at ctl, the keep-alive and the timers.
    pub(super) fn wake_all(&self) {
        for seat in self.seats.iter() {
            seat.mailbox.wake(&self.sleepers);
        }
    }
}
