//! A worker's handler over its life: made, called, told of batches and ticks, and replaced.

use super::slots::WorkerSlot;
use super::{Exit, Factory, Handler, Idle, WorkerInfo};
use crate::engine::Engine;
use crate::engine::ledger::counters::{Fate, Work};
use crate::engine::queue::Extra;
use crate::engine::settings::AfterPanic;
use crate::error::BuildError;
use crate::sys::affinity;
use crate::sys::panic::{Payload, catch, message_of};
use crate::task::{Ending, Receipt};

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

impl<'a, T, H: Handler<T>> Runner<'a, T, H> {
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
        (self.handler, self.has_idle_hook) = (Some(made?), true);
        Ok(())
    }

    /// [`Runner::set_up`], unless the factory has failed too recently.
    #[cold]
    pub(super) fn set_up_if_due(&mut self) {
        if (self.engine.settings.runtime).has_come(self.engine.workers.set_up_at()) {
            drop(self.set_up());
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

    /// Runs a task. The runner must be ready.
    #[inline(always)]
    pub(super) fn handle(&mut self, task: T, extra: Option<Box<Extra>>) -> Fate {
        let Some(extra) = extra else {
            return self.call(|handler| handler.try_handle(task), None);
        };
        #[cfg(feature = "tracing")]
        if let Some(span) = extra.span {
            let in_span = move |handler: &mut H| span.in_scope(|| handler.try_handle(task));
            return self.call(in_span, extra.receipt);
        }
        self.call(|handler| handler.try_handle(task), extra.receipt)
    }

    #[inline(always)]
    fn call(
        &mut self,
        handle: impl FnOnce(&mut H) -> Result<(), String>,
        receipt: Option<Receipt>,
    ) -> Fate {
        let handler = self.handler.as_mut().expect("the runner is ready");
        match catch(|| handle(handler)) {
            Ok(Ok(())) => {
                self.batch += 1;
                if let Some(receipt) = receipt {
                    self.keep(receipt);
                }
                return Fate::Completed;
            }
            Ok(Err(message)) => {
                self.batch += 1;
                let message = self.engine.hooks.report_panic(Box::new(message), true);
                self.sign(receipt, &Ending::Panicked(message));
            }
            Err(payload) => {
                let message = self.report(payload, true);
                self.sign(receipt, &Ending::Panicked(message));
                self.replace(&Ending::Unfinished);
            }
        }
        Fate::Panicked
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
        let buffers = || self.handler.as_ref().is_some_and(H::buffers);
        if self.engine.hooks.contain(buffers) == Ok(false) {
            self.sign([receipt], &Ending::Completed);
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
        match self.tell(H::end_of_batch) {
            Ok(_) if self.receipts.is_empty() => {}
            Ok(_) => self.sign_batch(&Ending::Completed),
            Err(message) => self.replace(&Ending::Panicked(message)),
        }
    }

    pub(super) fn tick(&mut self) {
        if self.tell(H::tick).is_err() {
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
        match self.tell(H::idle) {
            Ok(Some(Idle::StayAwake)) => return true,
            Ok(Some(Idle::MaySleep)) => {}
            Ok(Some(Idle::Unused) | None) => self.has_idle_hook = false,
            Err(_) => self.replace(&Ending::Unfinished),
        }
        false
    }

    #[inline(always)]
    fn tell<R>(&mut self, method: impl FnOnce(&mut H) -> R) -> Result<Option<R>, String> {
        let handler = self.handler.as_mut();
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
                hooks.call(|| handler.on_exit(why));
                hooks.call(|| drop(handler));
            });
        }
    }

    fn sign_batch(&mut self, ending: &Ending) {
        let receipts = std::mem::take(&mut self.receipts);
        self.sign(receipts, ending);
    }

    fn sign(&self, receipts: impl IntoIterator<Item = Receipt>, ending: &Ending) {
        for receipt in receipts {
            self.engine.hooks.call(|| receipt.sign(ending.clone()));
        }
    }
}
