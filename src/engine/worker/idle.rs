//! A worker with no task: it polls, sleeps, and decides when to retire.

use super::{Consumer, Interrupt, Pending, Worker};
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::queue::{Entry, Queue};
use crate::engine::settings::Wait;
use crate::sys::runtime::Step;
use crate::sys::sync::{POLLS, spin_loop};
use crate::sys::time::{NEVER, nanos};

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Looks for a task a number of times, with the mailbox open.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(super) fn poll(&mut self) -> Result<Step, Interrupt> {
        let engine = self.engine;
        // Announced once for all the polls, so that a hand-off does not wait for it.
        let taking = self.slot.work().begin_taking();
        let ctl = engine.lifecycle.ctl().load();
        if ctl.is_held() {
            return Err(Interrupt::Ctl(ctl));
        }
        if engine.queue.next_due() != NEVER && !ctl.interrupts() {
            self.release_due(1);
        }
        let (polls, yields) = self.polling(ctl);
        for _ in 0..polls {
            // SAFETY: only a paused pool's mailboxes are stolen from, and a pause waits for `taking`.
            if let Some(Entry { task, meta }) = unsafe { self.mailbox.take() } {
                taking.took();
                self.leave_idle();
                self.pass_on_room();
                let ended = self.run(task, meta);
                self.count_last(ended);
                return Ok(Step::Again);
            }
            let fed = self.feeds.poll();
            if (fed.is_some() || engine.queue.has_ready()) && self.mailbox.close() {
                if let Some(index) = fed.filter(|_| !ctl.interrupts())
                    // SAFETY: the list has not changed since ctl was read, after `taking` began.
                    && let Some(entry) = unsafe { self.pop_feed(&self.feeds.rings()[index]) }
                {
                    taking.took();
                    self.leave_idle();
                    let ended = self.run(entry.task, entry.meta);
                    self.count_last(ended);
                    return Ok(Step::Again);
                }
                drop(taking);
                if self.was_woken && engine.queue.next_due() != NEVER {
                    self.leave_idle();
                }
                return Ok(Step::Again);
            }
            spin_loop();
        }
        drop(taking);
        self.between_polls(yields)
    }

    /// How many times to poll in one step, and whether to yield after it.
    #[inline(always)]
    fn polling(&self, ctl: Snapshot) -> (u32, bool) {
        let settings = &self.engine.settings;
        let (polls, yields) = match settings.wait {
            _ if settings.runtime.is_driven() => (1, true),
            // A long spin would keep the CPU from the very thread that has the next task.
            Wait::SpinThenPark(_) if settings.is_crowded(ctl.workers()) => {
                (POLLS.div_ceil(4), true)
            }
            Wait::Spin | Wait::SpinThenPark(_) => (POLLS, false),
            Wait::Yield => (1, true),
            Wait::Park => (1, false),
        };
        (
            if self.runner.has_idle_hook() {
                1
            } else {
                polls
            },
            yields,
        )
    }

    #[inline(always)]
    fn has_ready(&self) -> bool {
        self.feeds.queued() > 0 || self.engine.queue.has_ready()
    }

    /// The worker is about to be busy, so another must do what it may have been woken for.
    #[inline(always)]
    pub(super) fn leave_idle(&mut self) {
        self.idle_since = None;
        if std::mem::take(&mut self.was_woken) {
            self.engine.pass_on_wake_up();
        }
    }

    /// Wakes the next waiter. A task in the mailbox may have come from a waiter that was woken for
    /// room in the queue, and that room is then still free.
    #[inline(always)]
    pub(super) fn pass_on_room(&self) {
        if self.engine.waiters.any() && !self.engine.queue.is_direct() {
            self.engine.announce_room();
        }
    }

    #[inline(never)]
    pub(super) fn between_polls(&mut self, yields: bool) -> Result<Step, Interrupt> {
        let engine = self.engine;
        let (settings, runtime) = (&engine.settings, &engine.settings.runtime);
        let ctl = engine.lifecycle.ctl().load();
        self.refresh_feeds();
        let is_kept_awake = !ctl.interrupts() && self.runner.idle();
        if is_kept_awake {
            self.idle_since = None;
        }
        if !(is_kept_awake && ctl.is_running()) && self.should_retire(ctl) {
            return Err(Interrupt::Retire(ctl));
        }
        engine.wake_overdue_waiters();
        let has_ticked = runtime.has_come(self.next_tick);
        // A tick may be slow. Unless submitters count on this worker, let others take tasks.
        if has_ticked && (settings.seeks_idle_worker() || self.mailbox.close()) {
            engine.pass_on_wake_up();
            self.tick_if_due();
            if !self.mailbox.is_open() {
                self.open_mailbox();
            }
        }
        let is_tired = match settings.wait {
            _ if is_kept_awake || runtime.has_come(self.next_tick) => false,
            _ if runtime.is_driven() => true,
            Wait::Spin | Wait::Yield => false,
            Wait::Park => true,
            Wait::SpinThenPark(spin) => {
                runtime.has_come(self.idle_since().saturating_add(nanos(spin)))
            }
        };
        Ok(if is_tired {
            self.sleep()
        } else if yields {
            Step::Yield(self.next_tick.min(engine.queue.next_due()))
        } else {
            Step::Again
        })
    }

    fn should_retire(&mut self, ctl: Snapshot) -> bool {
        let engine = self.engine;
        if ctl.dismisses() {
            true
        } else if ctl.state() == State::Shutdown {
            engine.wait_for_submitters();
            self.refresh_feeds();
            engine.queue.is_empty() && self.feeds.queued() == 0
        } else {
            engine.settings.runtime.has_come(self.retires_at(ctl))
        }
    }

    /// When the keep-alive ends. The last worker stays for as long as anything is queued.
    fn retires_at(&mut self, ctl: Snapshot) -> u64 {
        let engine = self.engine;
        if !ctl.is_above_core() || ctl.workers() == 1 && !engine.queue.is_empty() {
            return NEVER;
        }
        (self.idle_since()).saturating_add(engine.workers.keep_alive())
    }

    /// Announces the sleep, looks again at all that could end it, and only then parks.
    fn sleep(&mut self) -> Step {
        let engine = self.engine;
        // A thread that cannot sleep yet yields to whichever thread it is waiting for. Under a
        // driver there is no such thread.
        let give_way = match engine.settings.runtime.is_driven() {
            true => Step::Again,
            false => Step::Yield(NEVER),
        };
        let Some(mut asleep) = engine.sleepers.announce(&mut self.mailbox, &self.wake) else {
            return give_way;
        };
        self.refresh_feeds();
        if !self.feeds.rings().is_empty() {
            self.fence_feeds();
        }
        let ctl = engine.lifecycle.ctl().load();
        let keeps_time = engine.queue.next_due() != NEVER
            && engine.sleepers.keep_time(&mut asleep, self.slot.index());
        let next_due = if keeps_time {
            engine.queue.next_due()
        } else {
            NEVER
        };
        self.pending = Pending::Sleep(asleep);
        // Claims are read before tails, or a send that ended between the two would be missed.
        if !ctl.is_running() || ctl.interrupts() || self.feeds.any_is_sending() {
            give_way
        } else if self.has_ready() {
            Step::Again
        } else {
            let next_due = next_due.min(self.runner.linger_ends());
            let alarms = [next_due, self.next_tick, engine.waiters.overdue_at()];
            Step::Park(alarms.into_iter().fold(self.retires_at(ctl), u64::min))
        }
    }

    fn idle_since(&mut self) -> u64 {
        let runtime = &self.engine.settings.runtime;
        *self.idle_since.get_or_insert_with(|| runtime.now())
    }
}
