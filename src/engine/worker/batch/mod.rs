//! A worker of a batched pool.
//!
//! It takes tasks as any worker does, but keeps them in [`held`] instead of running them, and idles
//! as usual while a batch lingers. While it has such tasks, each step begins here. It closes the batch,
//! backs off during an [`outage`], calls the sink, or has [`settle`] act on the sink's answer.
//!
//! The mailbox is closed for as long as there is a closed batch, so that tasks go to other workers.
//! A flush is acknowledged only while nothing is held, and a worker that holds tasks never retires.

mod held;
mod outage;
mod rules;
mod settle;

pub(super) use self::held::Held;
use self::held::Taken;
pub(crate) use self::rules::{BatchRules, OnFailure};
use super::{Consumer, Worker};
use crate::engine::ledger::counters::Fate;
use crate::engine::lifecycle::ctl::State;
use crate::engine::queue::Entry;
use crate::sys::runtime::Step;
use crate::sys::time::NEVER;

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Adds a task to the open batch.
    #[inline]
    pub(super) fn gather(&mut self, entry: Entry<T>, began: u64) -> Fate {
        let (engine, held) = (self.engine, self.runner.held());
        let rules = held.rules;
        let bytes = rules.weigh.as_ref().map_or(0, |weigh| {
            let weighed = engine.hooks.contain(|| weigh(&entry.task));
            weighed.unwrap_or(rules.max_bytes)
        });
        held.add(Taken { entry, began }, bytes, &engine.settings.runtime);
        Fate::Batched
    }

    /// The next step of a worker that holds tasks, or `None` if it should look for more.
    pub(super) fn step_batch(&mut self) -> Option<Step> {
        if let Some(answer) = self.runner.held().answer.take() {
            self.settle(&answer);
            return Some(Step::Again);
        }
        let runtime = &self.engine.settings.runtime;
        let ctl = self.engine.lifecycle.ctl().load();
        if ctl.is_paused() && ctl.state() >= State::Stop {
            self.abandon_held();
            return Some(Step::Again);
        }
        if ctl.is_held() {
            self.leave_idle();
            return Some(self.watch(ctl, NEVER));
        }
        if !self.runner.held().has_closed() {
            if !(ctl.dismisses() || self.is_batch_due()) {
                return None;
            }
            if !self.mailbox.close() {
                self.runner.held().expect_one_more();
                return None;
            }
            self.runner.held().close();
        }
        self.leave_idle();
        let outage = &self.runner.held().outage;
        let (is_retrying, next_call) = (outage.is_retrying(), outage.next_call());
        if is_retrying && ctl.state() >= State::Stop {
            self.abandon_held();
        } else if (is_retrying || ctl.is_running()) && !runtime.has_come(next_call) {
            return Some(self.watch(ctl, next_call));
        } else {
            self.send();
        }
        Some(Step::Again)
    }

    fn is_batch_due(&mut self) -> bool {
        let engine = self.engine;
        if !self.runner.is_ready() || engine.workers.flush_request() != self.flushed {
            return true;
        }
        (engine.settings.runtime).has_come(self.runner.linger_ends()) && {
            let ready = self.ready_len();
            self.runner.held().has_caught_up(ready)
        }
    }

    /// Calls the sink with the first closed batch. The answer is left for the next step, before
    /// which a driver may let time pass.
    fn send(&mut self) {
        self.runner.set_up_if_missing();
        // A pause waits for this, as it does for a worker that is taking a task.
        let taking = self.slot.work().begin_taking();
        if !self.engine.lifecycle.ctl().load().is_held() {
            let answer = self.runner.call_sink(taking);
            self.runner.held().answer = Some(answer);
        }
    }
}
