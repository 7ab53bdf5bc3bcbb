//! Admitting and evicting tasks for a store.

use std::time::Duration;

use super::Attempt;
use crate::engine::Engine;
use crate::engine::ledger::Event;
use crate::engine::queue::{Entry, Meta, Queue};
use crate::sys::time::{NEVER, nanos};
use crate::task::Rejected;

impl<T> Engine<T> {
    /// Makes a task that was just described as old as it is.
    pub(crate) fn backdate(&self, meta: &mut Meta, age: Duration) {
        if meta.ready == NEVER {
            return;
        }
        let (now, age) = (meta.ready, nanos(age));
        meta.ready = now.saturating_sub(age);
        // The pool's clock starts with the pool, so for an older task the limit is a deadline.
        let limit = self.staleness.limit(meta.level());
        if limit != NEVER && age > now {
            meta.deadline = (meta.deadline).min(now.saturating_add(limit).saturating_sub(age));
        }
    }

    /// One attempt. After a refusal, `meta` is as it was.
    pub(crate) fn admit_stored(&self, task: T, meta: &mut Meta) -> Result<(), Rejected<T>> {
        self.admit_slowly(task, meta, Attempt::LateReplay, false)
    }

    pub(crate) fn count_full_store(&self) {
        let earlier = self.ledger.count(Event::SaturatedElsewhere);
        if self.ledger.wants_saturation(earlier) {
            self.note_saturation();
        }
    }

    /// The lowest priority that has a task in the queue.
    pub(crate) fn lowest_queued(&self) -> Option<u8> {
        let level = (0..self.settings.levels).find(|&level| self.queue.len_at(level) > 0)?;
        Some(level as u8)
    }

    /// Takes the first task of a level out of the queue, as an evicting submitter does.
    pub(crate) fn take_first(&self, level: u8) -> Option<Entry<T>> {
        let permit = self.lifecycle.gate().enter();
        if self.lifecycle.ctl().load().is_purging() {
            return None;
        }
        let entry = self.queue.remove(level.into())?;
        permit.note_removal(&entry.meta);
        drop(permit);
        self.announce_room();
        Some(entry)
    }
}
