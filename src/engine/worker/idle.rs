//! A worker with no task: it polls, sleeps, and decides when to retire.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::{Handler, Retire, Worker, WorkerInfo};
use crate::engine::clock::{NEVER, nanos};
use crate::engine::ctl::{Snapshot, State};
use crate::engine::settings::Wait;
use crate::engine::sync::{POLLS, spin_loop, thread};

impl<T: 'static, F: Fn(&WorkerInfo) -> H, H: Handler<T>> Worker<'_, '_, T, F, H> {
    /// Waits, with the mailbox offered, until it has run a task from it or has closed it.
    #[inline]
    pub(super) fn idle(&mut self) -> Result<(), Retire> {
        let engine = self.engine;
        let is_crowded = || engine.settings.is_crowded(engine.ctl.load().workers());
        let (polls, yields) = match engine.settings.wait {
            // A long spin would keep the CPU from the very thread that has the next task.
            Wait::SpinThenPark(_) if is_crowded() => (POLLS.div_ceil(4), true),
            Wait::Spin | Wait::SpinThenPark(_) => (POLLS, false),
            Wait::Yield => (1, true),
            Wait::Park => (1, false),
        };
        loop {
            for _ in 0..polls {
                if let Some(entry) = self.mailbox.take() {
                    self.seat.desk.work.handed.bump();
                    engine.pass_on_wake_up();
                    return self.run(entry);
                }
                if engine.queue.has_ready() && self.mailbox.close() {
                    return Ok(());
                }
                spin_loop();
            }
            self.between_polls(yields)?;
            if !self.mailbox.is_offered() {
                return Ok(());
            }
        }
    }

    #[inline(never)]
    fn between_polls(&mut self, yields: bool) -> Result<(), Retire> {
        let engine = self.engine;
        let ctl = engine.ctl.load();
        if self.should_retire(ctl) {
            return Err(Retire(ctl));
        }
        engine.queue.release_due();
        if self.has_come(self.next_tick) {
            // A tick may be slow. Unless submitters count on this worker, let others take tasks.
            if self.offers_early || self.mailbox.close() {
                self.tick_if_due();
            }
            return Ok(());
        }
        let is_tired = match engine.settings.wait {
            Wait::Spin | Wait::Yield => false,
            Wait::Park => true,
            Wait::SpinThenPark(spin) => {
                let until = self.idle_since().saturating_add(nanos(spin));
                self.has_come(until)
            }
        };
        if is_tired {
            self.sleep();
        } else if yields {
            thread::yield_now();
        }
        Ok(())
    }

    fn should_retire(&mut self, ctl: Snapshot) -> bool {
        let engine = self.engine;
        if ctl.dismisses() {
            true
        } else if ctl.state() == State::Shutdown {
            engine.gate.wait_clear();
            engine.queue.is_empty()
        } else {
            let retires_at = self.retires_at(ctl);
            self.has_come(retires_at)
        }
    }

    /// When the keep-alive ends. The last worker stays for as long as anything is queued.
    fn retires_at(&mut self, ctl: Snapshot) -> u64 {
        let engine = self.engine;
        if !ctl.is_above_core() || ctl.workers() == 1 && !engine.queue.is_empty() {
            return NEVER;
        }
        // SeqCst: pairs with the store in `set_keep_alive`.
        self.idle_since()
            .saturating_add(engine.keep_alive.load(SeqCst))
    }

    /// Announces the sleep, looks again at all that could end it, and only then parks.
    fn sleep(&mut self) {
        let engine = self.engine;
        // SeqCst: pairs with the load in `has_sleepers`.
        engine.sleepers.fetch_add(1, SeqCst);
        let dozing = self.mailbox.doze();
        let ctl = engine.ctl.load();
        let next_due = engine.queue.next_due();
        if !dozing || !ctl.is_running() || ctl.dismisses() {
            // Another thread is about to settle this worker's next step.
            thread::yield_now();
        } else if !engine.queue.has_ready() {
            match next_due.min(self.next_tick).min(self.retires_at(ctl)) {
                NEVER => thread::park(),
                time => thread::park_timeout(Duration::from_nanos(
                    time.saturating_sub(engine.clock.now()),
                )),
            }
        }
        if !dozing || self.mailbox.rouse() {
            engine.sleepers.fetch_sub(1, Relaxed);
        }
    }

    fn idle_since(&mut self) -> u64 {
        *self
            .idle_since
            .get_or_insert_with(|| self.engine.clock.now())
    }

    fn has_come(&self, time: u64) -> bool {
        time != NEVER && self.engine.clock.now() >= time
    }
}
