//! A worker with no task: it polls, sleeps, and decides when to retire.

use super::sources::Place;
use super::{Consumer, Interrupt, Pending, Worker};
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::queue::Queue;
use crate::engine::settings::Wait;
use crate::sys::runtime::Step;
use crate::sys::sync::{POLLS, spin_loop};
use crate::sys::time::{NEVER, nanos};

/// On a virtual clock, the nanoseconds between the calls of an idle hook that stays awake.
const VIRTUAL_POLL: u64 = 1_000_000;

/// Where a poll has found a task.
enum Found {
    Mailbox,
    Feed(usize),
    Elsewhere,
}

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Looks for a task a number of times, with the mailbox open.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(super) fn poll(&mut self) -> Result<Step, Interrupt> {
        let engine = self.engine;
        let ctl = engine.lifecycle.ctl().load();
        let (polls, yields) = self.polling(ctl);
        if !H::BATCHES && engine.settings.levels == 1 && engine.throttle.is_none() {
            // The first task found may begin, so a hand-off need not wait for the rules.
            let ran = self.cycle(
                Place::Any,
                1,
                #[inline(always)]
                |this, ctl| match this.look(polls)? {
                    Found::Mailbox => this.pop_mailbox(),
                    // SAFETY: the list has not changed since ctl was read, after the taking began.
                    Found::Feed(index) if !ctl.interrupts() => unsafe {
                        this.pop_feed(this.feeds.ring(index))
                    },
                    _ => None,
                },
            )?;
            if ran > 0 {
                self.idle_since = None;
                return Ok(Step::Again);
            }
        } else if ctl.is_held() {
            return Err(Interrupt::Ctl(ctl));
        } else if let Some(Found::Mailbox) = self.look(polls) {
            return self.run_ready(1);
        } else if let Some(throttle) = &engine.throttle
            && engine.settings.runtime.is_driven()
            && !(self.mailbox.is_open() || ctl.interrupts())
        {
            // A driver takes each `Again` for progress, and would never move its clock.
            throttle.budget()?;
        }
        match self.mailbox.is_open() {
            true => self.between_polls(yields),
            false => Ok(Step::Again),
        }
    }

    /// It closes the mailbox if it finds a task anywhere else.
    #[inline(always)]
    fn look(&mut self, polls: u32) -> Option<Found> {
        let engine = self.engine;
        let is_due = engine.settings.runtime.has_come(engine.queue.next_due());
        // A pause takes tens of nanoseconds, and a task that comes meanwhile waits it out.
        let pauses = !matches!(engine.settings.wait, Wait::Spin);
        for left in (0..polls).rev() {
            if self.slot.mailbox().is_full() {
                return Some(Found::Mailbox);
            }
            let fed = self.feeds.poll();
            let is_elsewhere =
                || is_due || engine.queue.has_ready() || self.feeds.has_rung(&engine.feeds);
            if (fed.is_some() || is_elsewhere()) && self.mailbox.close() {
                return Some(fed.map_or(Found::Elsewhere, Found::Feed));
            }
            if pauses || left == 0 {
                spin_loop();
            }
        }
        None
    }

    /// How many times to poll in one step, and whether to yield after it.
    #[inline(always)]
    fn polling(&self, ctl: Snapshot) -> (u32, bool) {
        let settings = &self.engine.settings;
        let (polls, yields) = match settings.wait {
            // About as long as the driver takes between two steps.
            _ if settings.runtime.is_event_loop() => (POLLS.div_ceil(32), true),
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

    /// The worker is about to be busy, so another must do what it may have been woken for.
    #[inline(always)]
    pub(super) fn leave_idle(&mut self) {
        self.idle_since = None;
        if std::mem::take(&mut self.was_woken) {
            self.engine.pass_on_wake_up();
        }
    }

    #[inline(never)]
    pub(super) fn between_polls(&mut self, yields: bool) -> Result<Step, Interrupt> {
        let engine = self.engine;
        let (settings, runtime) = (&engine.settings, &engine.settings.runtime);
        let ctl = engine.lifecycle.ctl().load();
        self.refresh_feeds();
        self.feeds.tidy(false);
        self.unfence_feeds(ctl);
        let is_kept_awake = !ctl.interrupts() && self.runner.idle();
        if is_kept_awake {
            self.idle_since = None;
        }
        if !(is_kept_awake && ctl.is_running()) && self.should_retire(ctl) {
            return Err(Interrupt::Retire(ctl));
        }
        engine.wake_overdue_waiters();
        let has_ticked = runtime.has_come(self.next_tick);
        // A tick may be slow. Unless submitters count on this worker, it takes no task meanwhile.
        if has_ticked && (settings.seeks_idle_worker() || self.mailbox.close()) {
            self.tick_if_due();
            if !self.mailbox.is_open() {
                self.open_mailbox();
            }
        }
        let is_tired = match settings.wait {
            _ if is_kept_awake || runtime.has_come(self.next_tick) => false,
            _ if runtime.is_virtual() => true,
            Wait::Spin | Wait::Yield => false,
            Wait::Park => true,
            Wait::SpinThenPark(spin) => {
                runtime.has_come(self.idle_since().saturating_add(nanos(spin)))
            }
        };
        Ok(if is_tired {
            self.sleep()
        } else if yields {
            Step::Yield(
                self.next_poll(is_kept_awake)
                    .min(self.next_tick)
                    .min(engine.queue.next_due()),
            )
        } else {
            Step::Again
        })
    }

    /// The time by which a worker that stays awake must look again, whatever its alarms.
    pub(super) fn next_poll(&self, is_kept_awake: bool) -> u64 {
        let runtime = &self.engine.settings.runtime;
        if is_kept_awake && runtime.is_virtual() {
            runtime.now() + VIRTUAL_POLL
        } else {
            NEVER
        }
    }

    fn should_retire(&mut self, ctl: Snapshot) -> bool {
        if ctl.dismisses() {
            true
        } else if ctl.state() == State::Shutdown && self.has_run_out() {
            self.engine.wait_for_submitters();
            self.refresh_feeds();
            self.has_run_out()
        } else {
            self.engine.settings.runtime.has_come(self.retires_at(ctl))
        }
    }

    /// Whether no task waits, and the policy will bring none.
    fn has_run_out(&self) -> bool {
        !self.engine.lifecycle.has_replayers()
            && self.engine.queue.is_empty()
            && self.feeds.queued() == 0
    }

    /// When the keep-alive ends. The last worker stays for as long as anything is queued.
    fn retires_at(&mut self, ctl: Snapshot) -> u64 {
        let engine = self.engine;
        if !ctl.is_above_core()
            || !ctl.is_running()
            || ctl.workers() == 1 && !engine.queue.is_empty()
        {
            return NEVER;
        }
        (self.idle_since()).saturating_add(engine.workers.keep_alive())
    }

    /// Announces the sleep, looks again at all that could end it, and only then parks.
    fn sleep(&mut self) -> Step {
        let engine = self.engine;
        let give_way = self.give_way();
        let Some(mut asleep) = engine.sleepers.announce(&mut self.mailbox, &self.wake) else {
            return give_way;
        };
        self.refresh_feeds();
        self.feeds.fence();
        self.feeds.tidy(true);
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
        if !ctl.is_running() && self.has_run_out()
            || ctl.interrupts()
            || self.feeds.any_is_sending()
        {
            give_way
        } else if self.feeds.queued() > 0 || engine.queue.has_ready() {
            Step::Again
        } else {
            let next_due = next_due.min(self.sender.linger_ends());
            let alarms = [next_due, self.next_tick, engine.waiters.overdue_at()];
            Step::Park(alarms.into_iter().fold(self.retires_at(ctl), u64::min))
        }
    }

    fn idle_since(&mut self) -> u64 {
        let runtime = &self.engine.settings.runtime;
        *self.idle_since.get_or_insert_with(|| runtime.now())
    }
}
