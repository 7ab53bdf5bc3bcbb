//! A worker's handler or sink over its life: made, called, told of batches and ticks, and replaced.

use super::slots::WorkerSlot;
use super::{Consumer, Exit, Factory, Handler, Idle, WorkerInfo};
use crate::engine::Engine;
use crate::engine::ledger::Fate;
use crate::engine::ledger::counters::{Taking, Work};
use crate::engine::queue::Extra;
use crate::engine::settings::AfterPanic;
use crate::error::BuildError;
use crate::sys::affinity;
use crate::sys::panic::{Payload, catch, message_of};
use crate::task::{Ending, Failure, JoinError, Loss, Receipt, context};

/// How a handler failed at a task.
pub(super) enum Fault {
    Returned(String),
    Panicked(Payload),
}

impl Fault {
    #[inline(always)]
    fn of(outcome: Result<Result<(), String>, Payload>) -> Result<(), Self> {
        outcome.map_err(Self::Panicked)?.map_err(Self::Returned)
    }
}

#[inline(always)]
pub(super) fn try_handle<T>(
    handler: &mut (impl Handler<T> + ?Sized),
    task: T,
) -> Result<(), Fault> {
    Fault::of(catch(|| handler.try_handle(task)))
}

pub(super) struct Runner<'a, T, H> {
    engine: &'a Engine<T>,
    work: &'a Work,
    factory: &'a dyn Factory<H>,
    info: WorkerInfo,
    /// `None` while the factory keeps failing, and after a panic has stopped the pool.
    handler: Option<H>,
    /// `false` once the handler has answered [`Idle::Unused`].
    has_idle_hook: bool,
    /// Tasks handled since the last `end_of_batch`.
    batch: usize,
    /// The receipts of those tasks.
    receipts: Vec<Receipt>,
}

impl<'a, T, H: Consumer<T>> Runner<'a, T, H> {
    pub(super) fn new(
        engine: &'a Engine<T>,
        slot: &'a WorkerSlot<T>,
        factory: &'a dyn Factory<H>,
    ) -> Self {
        Self {
            engine,
            work: slot.work(),
            factory,
            info: WorkerInfo {
                index: engine.settings.lane.unwrap_or(slot.index()),
                cpu: engine.settings.pin_of(slot.index()),
            },
            handler: None,
            has_idle_hook: false,
            batch: 0,
            receipts: Vec::new(),
        }
    }

    /// Puts the thread on its CPUs and makes a handler.
    #[cold]
    pub(super) fn set_up(&mut self) -> Result<(), BuildError> {
        let Engine {
            settings, workers, ..
        } = self.engine;
        let made = self.make_handler();
        match made {
            Ok(_) => workers.note_set_up(),
            Err(_) => workers.note_failed_set_up(settings.runtime.now()),
        }
        (self.handler, self.has_idle_hook) = (Some(made?), !H::BATCHES);
        Ok(())
    }

    /// [`Runner::set_up`], unless the factory has failed too recently.
    #[cold]
    pub(super) fn set_up_if_due(&mut self) {
        if (self.engine.settings.runtime).has_come(self.engine.workers.set_up_at()) {
            drop(self.set_up());
        }
    }

    pub(super) fn set_up_if_missing(&mut self) {
        if self.handler.is_none() {
            self.set_up_if_due();
        }
    }

    fn make_handler(&self) -> Result<H, BuildError> {
        let Engine {
            settings, hooks, ..
        } = self.engine;
        match self.info.cpu {
            Some(cpu) => affinity::pin(cpu)?,
            None if settings.runtime.is_driven() => {}
            None => self.engine.workers.mask().apply(),
        }
        let failed = |problem| {
            let kind = settings.lane.map_or("worker", |_| "lane");
            BuildError::new(
                "factory",
                format!("for {kind} {}", self.info.index),
                problem,
            )
        };
        let make = || (self.factory)(&self.info).map_err(|error| (error.to_string(), error));
        match hooks.contain(make) {
            Ok(Ok(handler)) => Ok(handler),
            Ok(Err((text, error))) => {
                let problem = format!("it failed: {text}");
                hooks.report_panic(Box::new(text), false);
                Err(failed(problem).caused_by(error))
            }
            Err(message) => Err(failed(format!("it panicked: {message}"))),
        }
    }

    #[inline(always)]
    pub(super) fn is_ready(&self) -> bool {
        self.handler.is_some()
    }

    /// Lends the sink a batch. `taking` ends once the call can be seen to be under way. The outer
    /// error is the message of a panic.
    pub(super) fn call_sink(
        &mut self,
        taking: Taking<'_>,
        batch: &[T],
    ) -> Result<Result<(), Failure>, String> {
        let Some(sink) = self.handler.as_mut().and_then(H::sink) else {
            return Ok(Err(Failure::retry(
                "the factory could not replace the sink",
            )));
        };
        let answer = self.work.other_call(|| {
            drop(taking);
            catch(|| sink(batch))
        });
        answer.map_err(|payload| {
            let message = self.report(payload, true);
            self.replace(&Ending::Unfinished);
            message
        })
    }

    /// Runs a task. The runner must be ready.
    #[inline(always)]
    pub(super) fn handle(&mut self, task: T, extra: Option<Box<Extra>>) -> Fate {
        let Some(extra) = extra else {
            let outcome = try_handle(self.handler(), task);
            return self.settle(outcome, None);
        };
        drop(extra.waiting);
        #[cfg(feature = "tracing")]
        if let Some(span) = extra.span {
            let handler = self.handler();
            let outcome = catch(move || span.in_scope(|| handler.try_handle(task)));
            return self.settle(Fault::of(outcome), extra.receipt);
        }
        let outcome = try_handle(self.handler(), task);
        self.settle(outcome, extra.receipt)
    }

    /// The runner must be ready. Tasks that complete through this go to [`Runner::add_to_batch`],
    /// and a fault to [`Runner::fail`].
    #[inline(always)]
    pub(super) fn handler(&mut self) -> &mut H::Handler {
        let handler = self.handler.as_mut().and_then(H::handler);
        handler.expect("the runner is ready")
    }

    #[inline(always)]
    pub(super) fn add_to_batch(&mut self, tasks: usize) {
        self.batch += tasks;
    }

    #[inline(always)]
    fn settle(&mut self, outcome: Result<(), Fault>, receipt: Option<Receipt>) -> Fate {
        if let Err(fault) = outcome {
            return self.fail(fault, receipt);
        }
        self.batch += 1;
        if let Some(receipt) = receipt {
            self.keep(receipt);
        }
        Fate::Completed
    }

    #[cold]
    pub(super) fn fail(&mut self, fault: Fault, receipt: Option<Receipt>) -> Fate {
        let (message, has_unwound) = match fault {
            Fault::Returned(message) => (
                self.engine.hooks.report_panic(Box::new(message), true),
                false,
            ),
            Fault::Panicked(payload) => (self.report(payload, true), true),
        };
        let ending = Ending::Panicked(message);
        self.engine.hooks.sign(receipt, &ending);
        match has_unwound {
            true => self.replace(&Ending::Unfinished),
            false => self.batch += 1,
        }
        Fate::of(&ending, None)
    }

    /// Deals with a handler's panic, and returns its message.
    #[cold]
    fn report(&self, payload: Payload, in_task: bool) -> String {
        // First, so that no other worker begins a task while `on_panic` runs.
        if self.engine.settings.after_panic == AfterPanic::Stop {
            self.engine.stop(message_of(&payload));
        }
        self.engine.hooks.report_panic(payload, in_task)
    }

    fn keep(&mut self, receipt: Receipt) {
        let handler = self.handler.as_mut().and_then(H::handler);
        let buffers = || handler.is_some_and(|handler| handler.buffers());
        if self.engine.hooks.contain(buffers) == Ok(false) {
            self.engine.hooks.sign(Some(receipt), &Ending::Completed);
        } else {
            self.receipts.push(receipt);
        }
    }

    #[inline(always)]
    pub(super) fn batch(&self) -> usize {
        self.batch
    }

    #[inline]
    pub(super) fn end_batch(&mut self) {
        if std::mem::take(&mut self.batch) == 0 {
            return;
        }
        match self.tell(Handler::end_of_batch) {
            Ok(_) if self.receipts.is_empty() => {}
            Ok(_) => self.sign_batch(&Ending::Completed),
            Err(message) => self.replace(&Ending::BatchPanicked(message)),
        }
    }

    pub(super) fn tick(&mut self) {
        if self.tell(Handler::tick).is_err() {
            self.replace(&Ending::Unfinished);
        }
    }

    #[inline(always)]
    pub(super) fn has_idle_hook(&self) -> bool {
        self.has_idle_hook
    }

    /// Calls the idle hook, and says whether the worker must stay awake.
    #[inline]
    pub(super) fn idle(&mut self) -> bool {
        if !self.has_idle_hook {
            return false;
        }
        match self.tell(Handler::idle) {
            Ok(Some(Idle::StayAwake)) => return true,
            Ok(Some(Idle::MaySleep)) => {}
            Ok(Some(Idle::Unused) | None) => self.has_idle_hook = false,
            Err(_) => self.replace(&Ending::Unfinished),
        }
        false
    }

    #[inline(always)]
    fn tell<R>(&mut self, method: impl FnOnce(&mut H::Handler) -> R) -> Result<Option<R>, String> {
        let handler = self.handler.as_mut().and_then(H::handler);
        let told = self.work.other_call(|| catch(|| handler.map(method)));
        told.map_err(|payload| self.report(payload, false))
    }

    /// Drops a handler that panicked, ends its batch as `ending`, and tries to make another.
    #[cold]
    fn replace(&mut self, ending: &Ending) {
        self.drop_handler(Exit::Panicked);
        self.batch = 0;
        self.sign_batch(ending);
        if self.engine.settings.after_panic == AfterPanic::Replace {
            self.set_up_if_due();
        }
    }

    pub(super) fn retire(&mut self) {
        self.drop_handler(match self.engine.lifecycle.ctl().load().is_running() {
            true => Exit::Retired,
            false => Exit::Shutdown,
        });
    }

    fn drop_handler(&mut self, why: Exit) {
        let hooks = &self.engine.hooks;
        if let Some(mut handler) = self.handler.take() {
            self.work.other_call(|| {
                if let Some(handler) = handler.handler() {
                    hooks.call(|| handler.on_exit(why));
                }
                // It may have kept tasks, whose replies go with it.
                let error = match why {
                    Exit::Panicked => JoinError::Panicked,
                    Exit::Shutdown => JoinError::Lost(Loss::Closing),
                    Exit::Retired => JoinError::Lost(Loss::Discarded),
                };
                context::ending_as(error, || hooks.call(|| drop(handler)));
            });
        }
    }

    fn sign_batch(&mut self, ending: &Ending) {
        (self.receipts.drain(..)).for_each(|receipt| self.engine.hooks.sign(Some(receipt), ending));
    }
}
