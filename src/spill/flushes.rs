//! Finds when every record that was stored before a flush has ended.
//!
//! The store may be shared, and its backlog is too large to follow in memory. So a flush is over once
//! this host holds no earlier record, and the store shows that it has none: its oldest record is
//! later, or a claim has left nothing that was ready after the last earlier one fell due.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use super::outflow::{Glance, Outflow};
use super::shared::Shared;
use super::time;

/// Stored times are rounded, so a record within this many milliseconds of a flush counts as earlier.
const ROUNDING: u64 = 2;
/// Past this many flushes, the last waits for what a new one does.
const MOST: usize = 16;

/// All times are on the wall clock.
#[derive(Default)]
pub(super) struct Flushes {
    waiting: VecDeque<Flush>,
    /// The ticket of a flush whose tasks are not all in the store yet.
    staged: Option<u64>,
    /// The newest ticket that has been seen.
    seen: u64,
    /// When the last record that this host has delayed or put back falls due.
    last_due: u64,
}

struct Flush {
    ticket: u64,
    stored_by: u64,
    due_by: u64,
}

impl Flushes {
    /// Notes a record that the store has just made to wait for this many milliseconds.
    pub(super) fn postpone(&mut self, wait: u64, stored_at: u64) {
        let due = time::now() + wait + ROUNDING;
        self.last_due = self.last_due.max(due);
        for flush in self
            .waiting
            .iter_mut()
            .filter(|flush| stored_at <= flush.stored_by)
        {
            flush.due_by = flush.due_by.max(due);
        }
    }

    /// Takes in the flushes whose tasks are all in the store. Call it before a claim.
    pub(super) fn admit(&mut self, shared: &Shared) {
        let newest = shared.flush_asked.load(SeqCst);
        if self.staged.is_none() && newest > self.seen {
            (self.staged, self.seen) = (Some(newest), newest);
        }
        if let Some(ticket) = self
            .staged
            .take_if(|ticket| shared.progress.has_reached(*ticket))
        {
            self.waiting.truncate(MOST - 1);
            self.waiting.push_back(Flush {
                ticket,
                stored_by: time::now() + ROUNDING,
                due_by: self.last_due,
            });
            if newest > ticket {
                shared.wake_writer();
            }
        }
    }

    /// Ends the flushes that are over.
    pub(super) fn check(&mut self, glance: &Glance, outflow: &Outflow, shared: &Shared) {
        let oldest =
            (glance.status.oldest).map(|age| glance.time.saturating_sub(time::millis(age)));
        let is_over = |flush: &Flush| {
            let is_gone = glance.status.usage.pending == 0
                || oldest.is_some_and(|stored_at| stored_at > flush.stored_by)
                || glance.is_exhaustive && glance.time >= flush.due_by;
            is_gone && !outflow.holds_any_stored_by(flush.stored_by)
        };
        if let Some(last) = self.waiting.iter().rposition(is_over) {
            shared.flushed.store(self.waiting[last].ticket, SeqCst);
            self.waiting.drain(..=last);
        }
    }

    /// How many milliseconds until a flush may be over though nothing has happened.
    pub(super) fn next_check(&self) -> Option<u64> {
        let waits = self
            .waiting
            .iter()
            .map(|flush| flush.due_by.saturating_sub(time::now()));
        waits.filter(|&wait| wait > 0).min()
    }
}
