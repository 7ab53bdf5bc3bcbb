//! Admitting and evicting tasks for a store.

use std::time::Duration;

use super::{Attempt, Permit};
use crate::engine::Engine;
use crate::engine::ledger::Event;
use crate::engine::queue::{Entry, Meta};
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
        // No stamp is earlier than the clock's epoch, so for an older task the limit is a deadline.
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

    /// The lowest priority that has a stored task in the queue.
    pub(crate) fn lowest_stored(&self) -> Option<u8> {
        let (queue, _permit) = (self.queue.ranked()?, self.enter_queue()?);
        let has_stored =
            |&level: &usize| queue.has_stored(level, &|| self.workers.wait_for_taking());
        Some((0..self.settings.levels).find(has_stored)? as u8)
    }

    /// Takes the first stored task of a level out of the queue.
    pub(crate) fn take_stored(&self, level: u8) -> Option<Entry<T>> {
        let (queue, permit) = (self.queue.ranked()?, self.enter_queue()?);
        let (entry, ahead) =
            queue.remove_stored(level.into(), &|| self.workers.wait_for_taking())?;
        // A flush goes by how many have left a level's head.
        if ahead == 0 {
            permit.note_removal(&entry.meta);
        }
        drop(permit);
        self.announce_room();
        Some(entry)
    }

    /// Passes the gate, as an evicting submitter does.
    fn enter_queue(&self) -> Option<Permit<'_>> {
        let permit = self.lifecycle.gate().enter();
        (!self.lifecycle.ctl().load().is_purging()).then_some(permit)
    }
}
