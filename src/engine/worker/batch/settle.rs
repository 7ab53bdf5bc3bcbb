//! What becomes of a batch's tasks once the sink has answered.

use std::sync::Weak;

use super::held::Taken;
use super::outage::Outage;
use crate::engine::Engine;
use crate::engine::ledger::Event;
use crate::engine::ledger::counters::Tally;
use crate::engine::queue::{Entry, Meta};
use crate::engine::settings::AfterPanic;
use crate::engine::worker::{Consumer, Worker};
use crate::sys::time::NEVER;
use crate::task::{Ending, Loss, Options};

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    pub(super) fn settle(&mut self, answer: &Ending) {
        let engine = self.engine;
        let held = self.runner.held();
        if !matches!(answer, Ending::SinkDown(_)) {
            held.outage = Outage::default();
        }
        let stops = engine.settings.after_panic == AfterPanic::Stop;
        let tally = match answer {
            Ending::SinkDown(error) => self.retry(answer, error),
            Ending::Panicked(error) if stops => self.give_up(answer, error, Loss::Closing),
            Ending::Panicked(_) | Ending::Undeliverable(_) if held.split_first() => return,
            Ending::Panicked(error) | Ending::Undeliverable(error) => {
                self.give_up(answer, error, Loss::Undeliverable)
            }
            Ending::Completed | Ending::Unfinished => self.complete(),
        };
        self.count_batch(tally);
    }

    fn complete(&mut self) -> Tally {
        let (engine, batch) = (self.engine, self.runner.held().remove_first());
        let (completed, now) = (batch.len(), engine.settings.runtime.now());
        for Taken { mut entry, began } in batch {
            if let Some(latency) = self.slot.latency().filter(|_| began != NEVER) {
                latency.record_run(now.saturating_sub(began));
            }
            engine.sign(&mut entry.meta, || Ending::Completed);
            engine.hooks.call(|| drop(entry));
        }
        Tally {
            completed,
            ..Tally::default()
        }
    }

    /// Ends tasks that the sink will never take.
    fn give_up(&mut self, answer: &Ending, error: &str, loss: Loss) -> Tally {
        let panicked = self.runner.held().first().len();
        for taken in self.pass_to_policy(answer, error) {
            self.engine.lose_failed(taken.entry, error, loss);
        }
        Tally {
            panicked,
            ..Tally::default()
        }
    }

    /// Keeps the tasks that the policy does not, for as long as they may be retried.
    fn retry(&mut self, answer: &Ending, error: &str) -> Tally {
        let engine = self.engine;
        let mut tally = Tally {
            panicked: self.runner.held().first().len(),
            ..Tally::default()
        };
        let left = self.pass_to_policy(answer, error);
        let (held, clock) = (self.runner.held(), &engine.settings.runtime);
        let state = engine.lifecycle.ctl().load().state();
        if (held.outage).note_failure(held.rules, clock, state, !left.is_empty()) {
            tally.replayed = left.len();
            held.put_back(left);
        } else {
            for taken in left {
                engine.lose_failed(taken.entry, error, Loss::SinkDown);
            }
        }
        tally
    }

    /// Reports the first batch's failure, and returns those of its tasks that the policy leaves.
    fn pass_to_policy(&mut self, answer: &Ending, error: &str) -> Vec<Taken<T>> {
        let (engine, held) = (self.engine, self.runner.held());
        // A panic was reported as it happened.
        if !matches!(answer, Ending::Panicked(_)) {
            engine.hooks.report_panic(Box::new(error.to_owned()), true);
        }
        let policy = held.rules.policy.get().and_then(Weak::upgrade);
        let offer = |Taken { mut entry, began }: Taken<T>| {
            if entry.meta.is_retained() {
                engine.sign(&mut entry.meta, || answer.clone());
                engine.hooks.call(|| drop(entry));
                return None;
            }
            // One with a receipt has come from the policy, which expects to hear of it only once.
            if let Some(policy) = policy.as_ref().filter(|_| entry.meta.receipt().is_none()) {
                let (task, options) = (entry.task, engine.options_of(&entry.meta));
                let offered = (engine.hooks).contain(|| policy.on_failure(task, options, answer));
                // A panic has dropped the task, so only `on_panic` and the ledger can tell of it.
                let offered = offered.inspect_err(|_| _ = engine.ledger.count(Event::DeferredLost));
                entry.task = offered.ok()?.err()?;
            }
            Some(Taken { entry, began })
        };
        let left = held.remove_first().filter_map(offer).collect();
        // The pool's handles may have gone meanwhile, which leaves this thread to drop the policy.
        engine.hooks.call(|| drop(policy));
        left
    }

    /// Ends every held task without calling the sink.
    pub(super) fn abandon_held(&mut self) {
        let (mut tally, held) = (Tally::default(), self.runner.held());
        held.close();
        while held.has_closed() {
            for taken in held.remove_first() {
                self.engine.hooks.lose(taken.entry, Loss::Closing);
                tally.abandoned += 1;
            }
        }
        self.slot.work().count_batch(tally);
    }

    /// Counts a batch's endings, as its last step. Whoever sees the counts then finds the tasks
    /// reported and, where submitters depend on it, this worker idle.
    fn count_batch(&mut self, tally: Tally) {
        let engine = self.engine;
        // Before the mailbox opens: a later request may cover a task that is then put in it.
        let request = engine.workers.flush_request();
        if engine.settings.seeks_idle_worker()
            && !self.runner.holds_tasks()
            && self.ready_len() == 0
            && !engine.lifecycle.ctl().load().interrupts()
        {
            self.open_mailbox();
        }
        self.slot.work().count_batch(tally);
        self.acknowledge(request);
    }
}

impl<T> Engine<T> {
    fn sign(&self, meta: &mut Meta, ending: impl FnOnce() -> Ending) {
        if let Some(receipt) = meta.extra.as_mut().and_then(|extra| extra.receipt.take()) {
            self.hooks.call(|| receipt.sign(ending()));
        }
    }

    /// Reports a failed task as lost. A receipt that is not retained knows nothing of sinks, so it
    /// gets the ending of a handler's panic.
    fn lose_failed(&self, mut entry: Entry<T>, error: &str, loss: Loss) {
        self.sign(&mut entry.meta, || Ending::Panicked(error.to_owned()));
        self.hooks.lose(entry, loss);
    }

    fn options_of(&self, meta: &Meta) -> Options {
        let instant = |time| self.settings.runtime.instant_of(time);
        Options {
            priority: meta.priority(),
            deadline: (meta.deadline != NEVER).then(|| instant(meta.deadline)),
            at: None,
        }
    }
}
