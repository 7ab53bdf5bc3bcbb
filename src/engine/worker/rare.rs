//! A worker that may not take a task, or has no handler for one.

use super::{Consumer, Interrupt, Retire, Worker};
use crate::engine::ledger::counters::Fate;
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::queue::{Entry, Queue};
use crate::sys::runtime::Step;
use crate::sys::time::NEVER;
use crate::task::Loss;

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    #[cold]
    pub(super) fn interrupted(&mut self, interrupt: Interrupt) -> Result<Step, Retire> {
        if self.runner.holds_tasks() {
            // `step_batch` reads ctl for itself.
            if let Interrupt::Retire(_) = interrupt {
                self.runner.hurry_batch();
                // The batch waits for whoever holds the mailbox, who may be off its CPU.
                if !self.engine.settings.runtime.is_driven() {
                    return Ok(Step::Yield(NEVER));
                }
            }
            return Ok(Step::Again);
        }
        self.runner.end_batch();
        let ctl = match interrupt {
            Interrupt::Retire(ctl) => return Err(Retire(ctl)),
            Interrupt::Ctl(ctl) => ctl,
        };
        if ctl.is_paused() && ctl.state() >= State::Stop {
            self.abandon_mailbox();
        }
        if ctl.dismisses() && !self.slot.mailbox().is_full() {
            return Err(Retire(ctl));
        }
        if !ctl.is_held() {
            // A task has reached the mailbox since the worker looked, and nobody else will take it.
            return Ok(Step::Again);
        }
        self.rest();
        self.idle_since = None;
        if self.engine.settings.runtime.has_come(self.next_tick) {
            return Ok(Step::Yield(self.next_tick));
        }
        Ok(self.watch(ctl, self.next_tick))
    }

    /// Opens the mailbox, which a flush takes to mean that the worker is at rest. It does not
    /// answer the flush: a task that the flush waits for may be in the mailbox.
    fn rest(&mut self) {
        self.tick_if_due();
        if !self.mailbox.is_open() {
            self.open_mailbox();
        }
    }

    /// Ends a first task that reached the mailbox after the pool had stopped and been emptied.
    #[allow(unsafe_code)]
    fn abandon_mailbox(&mut self) {
        let control = self.engine.lifecycle.lock_control();
        // SAFETY: whoever calls `Mailbox::steal` holds this lock too.
        let entry = unsafe { self.mailbox.take() };
        drop(control);
        if let Some(entry) = entry {
            self.engine.abandon(entry);
        }
    }

    /// Sleeps until the pool is no longer as `seen`, or until `time`. Submits do not wake it.
    pub(super) fn watch(&mut self, seen: Snapshot, time: u64) -> Step {
        let lifecycle = &self.engine.lifecycle;
        lifecycle.watch(&mut self.watching, self.wake.clone());
        self.was_woken = true;
        if lifecycle.ctl().load() == seen {
            Step::Park(time)
        } else {
            Step::Again
        }
    }

    /// Tries again to make a handler once there are tasks, and the back-off is over. If that fails,
    /// it fails the tasks that were waiting, and no later one.
    #[cold]
    pub(super) fn step_without_handler(&mut self) -> Result<Step, Interrupt> {
        let engine = self.engine;
        let runtime = &engine.settings.runtime;
        let taking = self.slot.work().begin_taking();
        let ctl = engine.lifecycle.ctl().load();
        let has_mail = self.slot.mailbox().is_full();
        if ctl.is_held() || ctl.dismisses() && !has_mail {
            return Err(Interrupt::Ctl(ctl));
        }
        if !ctl.interrupts() && engine.queue.next_due() != NEVER {
            self.release_due(1);
        }
        drop(taking);
        // While it is open, it may hold a task that the flush waits for.
        if !self.mailbox.is_open() {
            self.acknowledge(engine.workers.flush_request());
        }
        let waiting = self.ready_len() + usize::from(has_mail);
        if waiting == 0 {
            self.rest();
            return self.between_polls(true);
        }
        self.leave_idle();
        let set_up_at = engine.workers.set_up_at();
        let is_due = runtime.has_come(set_up_at) || !ctl.is_running();
        if is_due && self.runner.set_up().is_ok() {
            return Ok(Step::Again);
        }
        if !is_due && ctl.workers() == 1 {
            return Ok(self.watch(ctl, set_up_at));
        }
        for _ in 0..waiting {
            match self.take_any()? {
                Some(entry) => self.pass_on(entry)?,
                None => return Ok(Step::Yield(0)),
            }
        }
        Ok(Step::Again)
    }

    /// The next task, wherever it is.
    #[allow(unsafe_code)]
    fn take_any(&mut self) -> Result<Option<Entry<T>>, Interrupt> {
        let (engine, work) = (self.engine, self.slot.work());
        let taking = work.begin_taking();
        let ctl = engine.lifecycle.ctl().load();
        if ctl.is_held() {
            return Err(Interrupt::Ctl(ctl));
        }
        if !self.mailbox.close() {
            // SAFETY: only a paused pool's mailboxes are stolen from, and a pause waits for `taking`.
            let entry = unsafe { self.mailbox.take() }.inspect(|_| taking.took());
            return Ok(entry.inspect(|_| self.pass_on_room()));
        }
        if ctl.interrupts() {
            return Err(Interrupt::Ctl(ctl));
        }
        if let Some(entry) = engine.queue.pop() {
            taking.took();
            work.popped.at(entry.meta.level()).bump();
            engine.announce_room();
            return Ok(Some(entry));
        }
        drop(taking);
        let mut feeds = self.feeds.rings().iter();
        (feeds.find_map(|ring| self.take_from_feed(ring).transpose())).transpose()
    }

    /// Leaves the task, and the pool, to other workers if there are any. The last one stays, and
    /// reports the task.
    fn pass_on(&mut self, entry: Entry<T>) -> Result<(), Interrupt> {
        let engine = self.engine;
        let ctl = engine.lifecycle.ctl().load();
        let has_company = ctl.workers() > 1;
        let requeued = if has_company {
            engine.requeue(entry, self.slot.work().ended(Fate::Requeued))
        } else {
            Err(entry)
        };
        if let Err(entry) = requeued {
            engine.hooks.lose(entry, Loss::NoWorker);
            if has_company {
                self.count(Fate::Abandoned.into());
            } else {
                self.count_late(Fate::Abandoned.into());
            }
        }
        if has_company {
            Err(Interrupt::Retire(ctl))
        } else {
            Ok(())
        }
    }
}
