//! A worker's handler over its life: made, fed, told of batches and ticks, and replaced.

use super::{Handler, WorkerInfo};
use crate::engine::counters::Fate;
use crate::engine::error::BuildError;
use crate::engine::hooks::{Payload, catch};
use crate::engine::task::{Ending, Receipt};
use crate::engine::{Engine, affinity};

pub(super) struct Station<'a, T, F, H> {
    engine: &'a Engine<T>,
    factory: &'a F,
    info: WorkerInfo,
    /// `None` while the factory keeps failing.
    handler: Option<H>,
    /// Tasks handled since the last `end_of_batch`.
    batch: usize,
    /// The receipts of those tasks.
    receipts: Vec<Receipt>,
}

impl<'a, T, F: Fn(&WorkerInfo) -> H, H: Handler<T>> Station<'a, T, F, H> {
    pub(super) fn new(engine: &'a Engine<T>, factory: &'a F, index: usize) -> Self {
        Self {
            engine,
            factory,
            info: WorkerInfo {
                index: engine.settings.lane.unwrap_or(index),
                cpu: engine.settings.pin_of(index),
            },
            handler: None,
            batch: 0,
            receipts: Vec::new(),
        }
    }

    /// Puts the thread on its CPUs and makes a handler.
    #[cold]
    pub(super) fn set_up(&mut self) -> Result<(), BuildError> {
        match self.info.cpu {
            Some(cpu) => affinity::pin(cpu)?,
            None => self.engine.mask.apply(),
        }
        let made = self.engine.contain(|| (self.factory)(&self.info));
        self.handler = Some(made.map_err(|message| {
            let worker = match self.engine.settings.lane {
                Some(lane) => format!("for lane {lane}"),
                None => format!("for worker {}", self.info.index),
            };
            BuildError::new("factory", worker, format!("it panicked: {message}"))
        })?);
        Ok(())
    }

    /// Whether there is a handler, after one more try at making one if need be.
    #[inline]
    pub(super) fn is_ready(&mut self) -> bool {
        self.handler.is_some() || self.set_up().is_ok()
    }

    /// Runs a task. The station must be ready.
    #[inline(always)]
    pub(super) fn handle(&mut self, task: T, receipt: Option<Receipt>) -> Fate {
        let handler = self.handler.as_mut().expect("the station is ready");
        match catch(|| handler.try_handle(task)) {
            Ok(Ok(())) => {
                self.batch += 1;
                if let Some(receipt) = receipt {
                    self.keep(receipt);
                }
                return Fate::Completed;
            }
            Ok(Err(message)) => {
                self.batch += 1;
                self.fail(Box::new(message), receipt);
            }
            Err(payload) => {
                self.fail(payload, receipt);
                self.replace(&Ending::Unfinished);
            }
        }
        Fate::Panicked
    }

    #[cold]
    fn fail(&self, payload: Payload, receipt: Option<Receipt>) {
        let message = self.engine.report_panic(payload, true);
        self.sign(receipt, &Ending::Panicked(message));
    }

    fn keep(&mut self, receipt: Receipt) {
        let buffers = || self.handler.as_ref().is_some_and(H::buffers);
        if self.engine.contain(buffers) == Ok(false) {
            self.sign([receipt], &Ending::Completed);
        } else {
            self.receipts.push(receipt);
        }
    }

    #[inline]
    pub(super) fn batch(&self) -> usize {
        self.batch
    }

    #[inline]
    pub(super) fn end_batch(&mut self) {
        if std::mem::take(&mut self.batch) == 0 {
            return;
        }
        match self.tell(H::end_of_batch) {
            Ok(()) if self.receipts.is_empty() => {}
            Ok(()) => self.sign_batch(&Ending::Completed),
            Err(message) => self.replace(&Ending::Panicked(message)),
        }
    }

    pub(super) fn tick(&mut self) {
        if self.tell(H::tick).is_err() {
            self.replace(&Ending::Unfinished);
        }
    }

    #[inline]
    fn tell(&mut self, method: impl FnOnce(&mut H)) -> Result<(), String> {
        let handler = self.handler.as_mut();
        handler.map_or(Ok(()), |handler| self.engine.contain(|| method(handler)))
    }

    /// Drops a handler that panicked, ends its batch as `ending`, and tries to make another.
    #[cold]
    fn replace(&mut self, ending: &Ending) {
        self.drop_handler();
        self.batch = 0;
        self.sign_batch(ending);
        self.is_ready();
    }

    pub(super) fn drop_handler(&mut self) {
        let handler = self.handler.take();
        self.engine.call(|| drop(handler));
    }

    fn sign_batch(&mut self, ending: &Ending) {
        let receipts = std::mem::take(&mut self.receipts);
        self.sign(receipts, ending);
    }

    fn sign(&self, receipts: impl IntoIterator<Item = Receipt>, ending: &Ending) {
        for receipt in receipts {
            self.engine.call(|| receipt.sign(ending.clone()));
        }
    }
}
