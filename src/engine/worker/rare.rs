//! A worker that may not take a task, or has no handler for one.

use super::sources::Place;
use super::{Consumer, Interrupt, Retire, Worker};
use crate::engine::ledger::Fate;
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::queue::Entry;
use crate::engine::settings::Wait;
use crate::engine::throttle::Throttle;
use crate::sys::runtime::Step;
use crate::sys::time::NEVER;
use crate::task::Loss;

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    #[cold]
    pub(super) fn interrupted(&mut self, interrupt: Interrupt) -> Result<Step, Retire> {
        self.runner.end_batch();
        let ctl = match interrupt {
            Interrupt::Throttled => return Ok(self.await_budget()),
            Interrupt::Retire(_) if self.holds_tasks() => {
                self.sender.hurry();
                return Ok(Step::Again);
            }
            Interrupt::Retire(ctl) => return Err(Retire(ctl)),
            Interrupt::Ctl(ctl) => ctl,
        };
        if ctl.dismisses() && !self.holds_tasks() && !self.slot.mailbox().is_full() {
            return Err(Retire(ctl));
        } else if !ctl.is_paused() || ctl.state() >= State::Stop {
            // A drain is brief. Or a task has reached a worker that was about to leave.
            return Ok(self.give_way());
        }
        self.rest();
        Ok(self.watch(ctl, |this| this.next_tick))
    }

    /// A thread that cannot go on yields to whichever thread it is waiting for. Under a driver there
    /// is no such thread.
    pub(super) fn give_way(&self) -> Step {
        match self.engine.settings.runtime.is_driven() {
            true => Step::Again,
            false => Step::Yield(NEVER),
        }
    }

    /// Waits for the rate limit, with the idle hook and ticks going on.
    fn await_budget(&mut self) -> Step {
        let engine = self.engine;
        let ctl = engine.lifecycle.ctl().load();
        self.rest();
        let is_kept_awake = !ctl.interrupts() && self.runner.idle();
        let alarm = |this: &mut Self| {
            // A worker that is dismissed still has to see to its own tasks.
            let has_own = this.holds_tasks() || this.slot.mailbox().is_full();
            let is_wanted = has_own || !ctl.dismisses() && this.ready_len() > 0;
            let throttle = engine
                .throttle
                .as_ref()
                .filter(|_| is_wanted && !ctl.is_held());
            throttle.map_or(0, Throttle::reopens_at).min(this.next_tick)
        };
        let spins = matches!(engine.settings.wait, Wait::Spin | Wait::Yield)
            && !engine.settings.runtime.is_driven();
        match is_kept_awake || spins {
            true => Step::Yield(alarm(self).min(self.next_poll(is_kept_awake))),
            false => self.watch(ctl, alarm),
        }
    }

    /// Opens the mailbox, which a flush takes to mean that the worker is at rest. It does not
    /// answer the flush: a task that the flush waits for may be in the mailbox.
    fn rest(&mut self) {
        self.idle_since = None;
        self.tick_if_due();
        if !self.mailbox.is_open() && !self.holds_tasks() {
            self.open_mailbox();
        }
    }

    /// Sleeps until the pool is no longer as `seen`, or until `alarm`. Submits do not wake it.
    pub(super) fn watch(&mut self, seen: Snapshot, alarm: impl FnOnce(&mut Self) -> u64) -> Step {
        let engine = self.engine;
        engine
            .lifecycle
            .watch(&mut self.watching, self.wake.clone());
        self.was_woken = true;
        match alarm(self) {
            _ if engine.lifecycle.ctl().load() != seen => Step::Again,
            // A driver must not take a tick that is always due for work.
            time if time == self.next_tick && engine.settings.runtime.has_come(time) => {
                Step::Yield(time)
            }
            time => Step::Park(time),
        }
    }

    /// Tries again to make a handler once there are tasks, and the back-off is over. If that fails,
    /// it fails the tasks that were waiting, and no later one.
    #[cold]
    pub(super) fn step_without_handler(&mut self) -> Result<Step, Interrupt> {
        let engine = self.engine;
        let (ctl, has_mail) = (engine.lifecycle.ctl().load(), self.slot.mailbox().is_full());
        if ctl.is_held() || ctl.dismisses() && !has_mail {
            return Err(Interrupt::Ctl(ctl));
        }
        // While it is open, it may hold a task that the flush waits for.
        if !self.mailbox.is_open() {
            self.acknowledge(engine.workers.flush_request());
        }
        let waiting = self.ready_len() + usize::from(has_mail);
        if waiting == 0 {
            self.tick_if_due();
            if !self.mailbox.is_open() {
                self.open_mailbox();
            }
            return self.between_polls(true);
        }
        self.leave_idle();
        let set_up_at = engine.workers.set_up_at();
        let is_due = engine.settings.runtime.has_come(set_up_at) || !ctl.is_running();
        if is_due && self.runner.set_up().is_ok() {
            return Ok(Step::Again);
        } else if !is_due && ctl.workers() == 1 {
            return Ok(self.watch(ctl, |_| set_up_at));
        }
        for _ in 0..waiting {
            let Some(entry) = self.take(Place::Any, &mut |this, _| this.pop_best(None))? else {
                return Ok(self.give_way());
            };
            self.pass_on_wake_ups(Place::Any);
            self.pass_on(entry)?;
        }
        Ok(Step::Again)
    }

    /// Leaves the task, and the pool, to other workers if there are any. The last one stays, and
    /// reports the task.
    fn pass_on(&mut self, entry: Entry<T>) -> Result<(), Interrupt> {
        let engine = self.engine;
        let ctl = engine.lifecycle.ctl().load();
        let is_alone = ctl.workers() == 1;
        let fate = match if is_alone {
            Err(entry)
        } else {
            engine.requeue(entry)
        } {
            Ok(()) => Fate::Moved,
            Err(entry) => engine.hooks.lose(entry, Loss::NoWorker),
        };
        self.count_late(is_alone, |this| this.count(fate.into()));
        is_alone.then_some(()).ok_or(Interrupt::Retire(ctl))
    }
}
