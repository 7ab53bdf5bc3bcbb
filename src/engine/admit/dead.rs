//! Making room in a full queue, by ending the tasks in it that could never begin.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Permit;
use crate::engine::Engine;
use crate::engine::hooks::is_nested_too_deep;
use crate::engine::lifecycle::shutdown::TerminationGuard;
use crate::engine::queue::{Entry, Queue, Victims};
use crate::sys::sync::cancellations;
use crate::task::{Job, Loss};

/// A purge goes through the whole queue, so it waits for one cancellation to this many tasks.
const TASKS_TO_A_CANCELLATION: usize = 256;

impl<T> Engine<T> {
    fn is_cancelled(&self, entry: &Entry<T>) -> bool {
        self.hooks
            .as_job(&entry.task)
            .is_some_and(Job::is_cancelled)
    }

    fn end_dead(&self, dead: Entry<T>) {
        self.lose(dead, Loss::Expired);
    }

    /// Ends up to `left` expired and cancelled tasks at the head of the queue. If there are none, it
    /// gives the permit back.
    pub(super) fn clear_head<'a>(
        &'a self,
        permit: Permit<'a>,
        left: &mut Option<usize>,
    ) -> Result<(), Permit<'a>> {
        if !self.settings.takes_deadlines() || is_nested_too_deep() {
            return Err(permit);
        }
        let left = left.get_or_insert_with(|| self.queue.len().max(1));
        let now = self.settings.runtime.now();
        let mut is_dead = |entry: &Entry<T>| {
            self.staleness.has_expired(&entry.meta, now) || self.is_cancelled(entry)
        };
        let wait_for_workers = || self.workers.wait_for_taking();
        let mut remove = |permit: &Permit<'_>| {
            *left = left.checked_sub(1)?;
            let dead = self.queue.remove_dead(&mut is_dead, &wait_for_workers);
            dead.inspect(|dead| permit.note_removal(&dead.meta))
        };
        let Some(first) = remove(&permit) else {
            return Err(permit);
        };
        let next = || {
            let permit = self.lifecycle.gate().enter();
            let ctl = self.lifecycle.ctl().load();
            (ctl.is_running() && !ctl.is_purging()).then(|| remove(&permit))?
        };
        self.report_outside(permit, || {
            for dead in std::iter::once(first).chain(std::iter::from_fn(next)) {
                self.end_dead(dead);
                self.announce_room_lightly();
            }
        });
        Ok(())
    }

    /// Whether a [`purge`](Self::purge) is worth its cost.
    #[inline(always)]
    pub(super) fn may_hold_cancelled_jobs(&self) -> bool {
        size_of::<T>() == size_of::<Job>() && self.settings.purges && {
            let new = cancellations()
                .load(Acquire)
                .wrapping_sub(self.purged_at.load(Relaxed));
            new > 0 && new >= (self.queue.len() / TASKS_TO_A_CANCELLATION) as u64
        }
    }

    /// Ends every cancelled job in the queue. A ring cannot give up a task from its middle, so this
    /// keeps all other threads out while it takes each task out, and puts the live ones back.
    pub(super) fn purge(&self) {
        let Self { lifecycle, .. } = self;
        let Some(guard) = TerminationGuard::new(self) else {
            return;
        };
        let control = lifecycle.spin_for_control();
        if !self.may_hold_cancelled_jobs() {
            return;
        }
        self.purged_at.store(cancellations().load(Acquire), Relaxed);
        _ = lifecycle.ctl().update(|ctl| ctl.purging(true));
        lifecycle.gate().wait_clear();
        self.workers.wait_for_taking();
        // So that a worker that is retiring does not find the queue empty.
        let permit = lifecycle.gate().enter();
        let (mut freed, mut with_user_code) = (0, Victims::new());
        self.queue.sift(&mut |entry| {
            if !self.is_cancelled(&entry) {
                return Some(entry);
            }
            freed += 1;
            // Its closure has gone already, so only a span or a receipt can run user code.
            match entry.meta.extra {
                Some(_) => with_user_code.push(entry),
                None => self.end_dead(entry),
            }
            None
        });
        drop(permit);
        _ = lifecycle.ctl().update(|ctl| ctl.purging(false));
        drop(control);
        guard.during(|| {
            // One may have found the queue empty, and gone to sleep.
            self.wake_one_worker();
            with_user_code
                .into_iter()
                .for_each(|dead| self.end_dead(dead));
            (0..freed).for_each(|_| self.announce_room_lightly());
        });
    }
}
