//! A worker: a loop of single steps, which a thread or a driver takes.
//!
//! A step goes through the duty [`cycle`], polls while the worker is [`idle`], deals with what is
//! [`rare`], or sends a [`batch`]. No step blocks, except in user code: it says how to wait, and its
//! caller waits.

mod batch;
mod consumer;
mod cycle;
mod feeds;
mod handler;
mod idle;
mod rare;
mod runner;
mod slots;
mod sources;
mod start;

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::batch::Sender;
pub(crate) use self::batch::{BatchRules, OnFailure, Scales};
pub(crate) use self::consumer::{Consumer, in_batches, one_by_one};
use self::cycle::Ended;
pub use self::handler::{Exit, Handler, Idle, WorkerInfo};
use self::runner::Runner;
use self::slots::WorkerSlot;
pub(crate) use self::slots::Workers;
pub(crate) use self::start::NotStarted;
use self::start::StartupBarrier;
use super::Engine;
use super::lifecycle::WatchKey;
use super::lifecycle::ctl::Snapshot;
use super::lifecycle::gate::move_to_worker_stripe;
use super::queue::feed::Turns;
use super::queue::pacing::Stream;
use super::sleep::{Asleep, Receiver};
use super::throttle::Throttled;
use crate::error::BoxError;
use crate::sys::runtime::{Step, Stepper};
use crate::sys::sync::thread_local;
use crate::sys::time::NEVER;
use crate::sys::wake::Wake;

thread_local! {
    /// The address of the engine whose worker this thread is.
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

impl<T> Engine<T> {
    pub(crate) fn is_own_worker(&self) -> bool {
        CURRENT.with(Cell::get) == ptr::from_ref(self).addr()
    }

    /// Runs `code` as one of this pool's workers. A thread stays one, for the sake of its
    /// thread-local destructors; a driver goes on to other work.
    #[inline]
    fn as_worker<R>(&self, code: impl FnOnce() -> R) -> R {
        let outer = CURRENT.with(|current| current.replace(ptr::from_ref(self).addr()));
        let result = self.lifecycle.host.enter(true, code);
        if self.settings.runtime.is_driven() {
            CURRENT.with(|current| current.set(outer));
        }
        result
    }
}

/// Makes a worker's handler.
trait Factory<H>: Fn(&WorkerInfo) -> Result<H, BoxError> {}

impl<H, F: Fn(&WorkerInfo) -> Result<H, BoxError>> Factory<H> for F {}

/// A worker's whole life.
async fn main<T: 'static, H: Consumer<T>>(
    engine: &Engine<T>,
    index: usize,
    factory: &dyn Factory<H>,
    barrier: Option<Arc<StartupBarrier>>,
    stepper: Stepper,
) {
    let mut slots = engine.workers.slots();
    let slot = slots.nth(index).expect("the starter made this slot");
    // The starter holds this lock until it has filled or opened the mailbox.
    let previous = slot.lock_threads().previous.take();
    engine.join(previous);

    let mut runner = Runner::new(engine, slot, factory);
    engine.as_worker(|| match barrier {
        Some(barrier) => {
            let set_up = runner.set_up();
            barrier.lock().push(set_up);
            engine.wake_watchers();
        }
        None => runner.set_up_if_due(),
    });
    let runtime = &engine.settings.runtime;
    if !runtime.is_driven() {
        move_to_worker_stripe(index);
    }
    let mut worker = Worker {
        engine,
        slot,
        // SAFETY: `Engine::start` reserved this slot for this worker, and only this line asks.
        #[allow(unsafe_code)]
        mailbox: unsafe { slot.mailbox().receiver() },
        runner,
        sender: Sender::new(),
        feeds: Turns::new(),
        wake: stepper.wake(),
        pending: Pending::Nothing,
        watching: WatchKey::default(),
        was_woken: true,
        stream: Stream::default(),
        flushed: 0,
        skipped: 0,
        longest_lease: 1,
        next_tick: (engine.settings.tick_every).map_or(NEVER, |every| runtime.after(every)),
        last_ended: NEVER,
        idle_since: None,
    };
    loop {
        let step = match engine.as_worker(|| worker.steps()) {
            Ok(step) => step,
            Err(Retire(seen)) => {
                let retire = || engine.lifecycle.ctl().retire_worker(seen);
                match worker.mailbox.vacate(retire) {
                    Ok(()) => break,
                    Err(mailbox) => worker.mailbox = mailbox,
                }
                // Whoever holds the mailbox may be off its CPU.
                worker.give_way()
            }
        };
        stepper.suspend(step).await;
    }
    engine.as_worker(|| {
        engine.lifecycle.unwatch(&mut worker.watching);
        engine.lifecycle.host.add_workers(-1);
        slot.work().is_sink_down.store(false, Relaxed);
        engine.pass_on_wake_up();
        // It may have answered a feed's bell, or seen the end of what the others are waiting for.
        if engine.feeds.touch() || !engine.lifecycle.ctl().load().is_running() {
            engine.wake_everyone();
        }
        engine.wake_all_waiters();
        worker.runner.retire();
        engine.rescue();
    });
}

struct Worker<'e, T, H> {
    engine: &'e Engine<T>,
    slot: &'e WorkerSlot<T>,
    mailbox: Receiver<'e, T>,
    runner: Runner<'e, T, H>,
    sender: Sender<T>,
    feeds: Turns<T>,
    wake: Wake,
    pending: Pending,
    watching: WatchKey,
    /// Whether it has started, slept or released timers since it last passed a wake-up on.
    was_woken: bool,
    stream: Stream,
    /// The last flush request that this worker answered.
    flushed: u64,
    /// How many of the tasks that it took were dead, and so used none of the rate limit.
    skipped: u64,
    /// How much of that limit it may take at once, going by its last tasks.
    longest_lease: usize,
    next_tick: u64,
    /// When the last task ended, if that was read and nothing has happened since; else `NEVER`.
    last_ended: u64,
    /// When the worker first looked at the clock after its last task.
    idle_since: Option<u64>,
}

/// What the last step left for the next one to finish.
enum Pending {
    Nothing,
    /// It announced a sleep.
    Sleep(Asleep),
    /// It ran a task, and has not counted it.
    Count(Ended),
}

/// The worker should retire, if ctl is still as it saw it.
struct Retire(Snapshot);

/// Why a worker stopped short of taking a task.
enum Interrupt {
    /// This reading of ctl forbids it.
    Ctl(Snapshot),
    Throttled,
    Retire(Snapshot),
}

impl From<Throttled> for Interrupt {
    fn from(_: Throttled) -> Self {
        Self::Throttled
    }
}

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Takes steps until one has to wait. A driver gets each step by itself.
    fn steps(&mut self) -> Result<Step, Retire> {
        let is_driven = self.engine.settings.runtime.is_driven();
        loop {
            match self.step() {
                Ok(Step::Again) if !is_driven => {}
                Ok(Step::Again)
                    if matches!(self.pending, Pending::Count(_)) && self.may_idle_at_once() =>
                {
                    self.finish_pending();
                    return Ok(Step::Again);
                }
                Ok(step) => return Ok(step),
                Err(interrupt) => return self.interrupted(interrupt),
            }
        }
    }

    #[inline(always)]
    fn step(&mut self) -> Result<Step, Interrupt> {
        if !matches!(self.pending, Pending::Nothing) {
            self.finish_pending();
        }
        if H::BATCHES
            && let Some(step) = self.step_batch()?
        {
            return Ok(step);
        }
        if !self.runner.is_ready() {
            self.step_without_handler()
        } else if self.mailbox.is_open() {
            self.poll()
        } else {
            self.work()
        }
    }

    #[inline(never)]
    fn finish_pending(&mut self) {
        match std::mem::replace(&mut self.pending, Pending::Nothing) {
            Pending::Nothing => {}
            Pending::Sleep(asleep) => {
                self.engine.sleepers.wake_up(&mut self.mailbox, asleep);
                self.was_woken = true;
            }
            Pending::Count(ended) => self.count_late(true, |this| this.count(ended)),
        }
    }
}
