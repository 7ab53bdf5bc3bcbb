//! Taking waiting tasks out, from every place where they can be.

use std::cmp::Reverse;
use std::iter;

use super::ctl::State;
use super::shutdown::TerminationGuard;
use crate::engine::Engine;
use crate::engine::holder::Removal;
use crate::engine::ledger::{Event, Fate};
use crate::engine::queue::{Entry, Queue};
use crate::task::{Ending, Loss};

impl<T> Engine<T> {
    /// Takes the tasks out, and returns them.
    pub(crate) fn hand_back(&self, which: Removal) -> Vec<T> {
        let ending = match which {
            Removal::Stop => Ending::Unfinished,
            _ => Ending::Lost(Loss::Drained),
        };
        let mut tasks = Vec::new();
        self.remove(which, |entry| {
            tasks.push(self.hooks.resolve(entry, &ending));
            self.ledger.count_fate(Fate::of(&ending, None));
        });
        tasks
    }

    /// Takes the tasks out, reports them as lost, and says how many there were.
    pub(crate) fn drain_as_lost(&self, which: Removal) -> usize {
        let mut count = 0;
        self.remove(which, |entry| {
            count += 1;
            self.lose(entry, Loss::Drained);
        });
        count
    }

    /// Passes each task to `dispose`, except a cancelled job, which has had its ending.
    fn remove(&self, which: Removal, mut dispose: impl FnMut(Entry<T>)) {
        let mut dispose = |entry: Entry<T>| match self.hooks.was_cancelled(&entry.task) {
            true => self.lose(entry, Loss::Drained),
            false => dispose(entry),
        };
        let exists = (0..self.settings.levels).any(|level| which.covers(level as u8));
        let Some(guard) = TerminationGuard::new(self).filter(|_| exists) else {
            return;
        };
        // First, since a task moves from a policy to the queue.
        let mut deferred = self.take_from_holders(which);
        match which {
            Removal::Stop => self.transition(|ctl| ctl.at_least(State::Stop), &mut dispose),
            _ => self.drain_while(which, || true, &mut dispose),
        }
        if which != Removal::Drain {
            // These were deferred before the door closed, and could never be replayed.
            self.lifecycle.deferrals.wait_clear();
            deferred.extend(self.take_from_holders(which));
        }
        guard.during(|| {
            for entry in deferred {
                self.ledger.count(Event::Recalled);
                dispose(entry);
            }
            for holder in self.holders() {
                self.hooks.call(move || holder.after_removal(which));
            }
        });
    }

    pub(crate) fn open_level(&self, level: u8) {
        if self.lifecycle.is_level_closed(level) && !self.lifecycle.ctl.load().is_orphaned() {
            let _control = self.lifecycle.lock_control();
            self.lifecycle.set_level_closed(level, false);
            if self.lifecycle.ctl.load().is_running() {
                self.feeds.unbar(level);
            }
        }
    }

    /// Stops the workers from taking tasks for as long as it takes to empty the queues.
    pub(in crate::engine) fn drain_while(
        &self,
        which: Removal,
        goes_on: impl Fn() -> bool,
        dispose: impl FnMut(Entry<T>),
    ) {
        let Some(guard) = TerminationGuard::new(self) else {
            return;
        };
        let control = (self.stop_weighing(), self.lifecycle.lock_control());
        _ = self.lifecycle.ctl.update(|ctl| ctl.draining(true));
        // First, since a worker that saw the level closed would end tasks that the caller should get.
        self.wait_for_workers();
        if let Removal::Level(level) = which {
            self.lifecycle.set_level_closed(level, true);
            self.wait_for_submitters();
        }
        let taken = self.take_waiting(which, goes_on);
        _ = self.lifecycle.ctl.update(|ctl| ctl.draining(false));
        drop(control);
        guard.during(|| {
            self.wake_everyone();
            taken.into_iter().for_each(dispose);
        });
    }

    /// The tasks that wait now, in the order in which they would have begun.
    ///
    /// The caller holds the control lock, has seen ctl hold the workers, and has waited for them. So
    /// no worker is taking a task, and none will.
    #[allow(unsafe_code)]
    pub(super) fn take_waiting(&self, which: Removal, goes_on: impl Fn() -> bool) -> Vec<Entry<T>> {
        debug_assert!(self.lifecycle.ctl.load().is_held());
        let mut taken = Vec::new();
        for slot in self.workers.slots() {
            taken.extend(slot.take_held(which));
        }
        // Submitters may be adding tasks, so each source gives no more than it holds at the start.
        let mut take = |level: u8, most: usize, next: &dyn Fn() -> Option<Entry<T>>| {
            let most = if which.covers(level) { most } else { 0 };
            taken.extend(iter::from_fn(|| goes_on().then(next)?).take(most));
        };
        for mailbox in self.workers.slots().map(|slot| slot.mailbox()) {
            // SAFETY: no worker that is held reads its mailbox, and the lock keeps them held and
            // keeps other drains out.
            if let Some(level) = unsafe { mailbox.priority() } {
                // SAFETY: as above.
                take(level, 1, &|| unsafe { mailbox.steal() });
            }
        }
        let ranked = self.queue.ranked();
        ranked.inspect(|queue| _ = queue.release_due(self.settings.runtime.now()));
        for level in 0..self.settings.levels {
            take(level as u8, self.queue.len_at(level), &|| {
                let entry = self.queue.remove(level)?;
                self.lifecycle.gate.enter().note_removal(&entry.meta);
                Some(entry)
            });
        }
        for ring in self.feeds.rings() {
            // SAFETY: the worker has been stopped, and the lock keeps other consumers out.
            take(ring.priority(), ring.len(), &|| unsafe {
                ring.pop(|_| false)
            });
        }
        taken.sort_by_key(|entry| Reverse(entry.meta.priority()));
        taken.extend(self.take_delayed(|entry| which.covers(entry.meta.priority()) && goes_on()));
        taken
    }

    /// The delayed tasks that are `wanted`, the soonest first.
    pub(super) fn take_delayed(&self, wanted: impl Fn(&Entry<T>) -> bool) -> Vec<Entry<T>> {
        let mut taken = Vec::new();
        if let Some(queue) = self.queue.ranked() {
            queue.sift_delayed(&mut |entry| {
                if !wanted(&entry) {
                    return Some(entry);
                }
                taken.push(entry);
                None
            });
        }
        taken
    }
}
