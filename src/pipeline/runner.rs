//! One stage at work: what is ready for it, one batch, and its end.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::reader::Reader;
use super::ring::{Place, Span};
use super::shared::{Shared, StageState};
use crate::sys::panic::{Payload, catch, dispose, message_of};
use crate::sys::runtime::{Step, Stepper};

/// The longest batch of a stage that is not told of batches. It is short enough that the next stage
/// on the thread finds the events in the nearest cache.
pub(super) const LONGEST_RUN: u64 = 256;

pub(super) struct Runner<'a> {
    shared: &'a Shared,
    index: usize,
    state: &'a StageState,
    reader: Box<dyn Reader>,
    sees_batches: bool,
    /// Whether time passes between its steps, so that each may handle only one event.
    is_virtual: bool,
    /// The units at which a batch ends, so that publishers get room while it has more to do.
    batch_units: u64,
    batch_events: u64,
    /// Its next event, and where that lies.
    sequence: u64,
    place: Place,
    /// The events before this one are known to be ready for it.
    ready_until: u64,
    /// No event before this one is sampled.
    next_sample: u64,
    has_ended: bool,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        index: usize,
        reader: Box<dyn Reader>,
        sees_batches: bool,
    ) -> Self {
        let batch_units = shared.units.div_ceil(4) as u64;
        Self {
            shared,
            index,
            state: &shared.stages[index],
            reader,
            sees_batches,
            is_virtual: shared.runtime.is_virtual(),
            batch_units,
            batch_events: batch_units.min(if sees_batches { u64::MAX } else { LONGEST_RUN }),
            sequence: 0,
            place: Place::default(),
            ready_until: 0,
            next_sample: shared.stamps.as_ref().map_or(u64::MAX, |it| it.next(0)),
            has_ended: false,
        }
    }

    /// Whether it takes its events straight from the publishers.
    #[inline]
    pub(super) fn is_first(&self) -> bool {
        self.state.after.is_empty()
    }

    #[inline]
    pub(super) fn ready(&self) -> u64 {
        self.ready_until - self.sequence
    }

    /// Learns what is ready, unless it knows of a whole batch. `committed` is given how far it
    /// would like the publishers to have come, and says how far they have.
    #[inline]
    pub(super) fn look(&mut self, committed: impl FnOnce(u64) -> u64) {
        if self.ready() < self.batch_events {
            // SeqCst: pairs with the store in `pass_on`.
            let cursor = |&stage: &usize| self.shared.stages[stage].cursor.sequence.load(SeqCst);
            let slowest = self.state.after.iter().map(cursor).min();
            let enough = self.sequence + self.batch_events.max(2 * LONGEST_RUN);
            self.ready_until = slowest.unwrap_or_else(|| committed(enough));
        }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.reader.prefetch(self.place);
    }

    /// Handles one batch of the events that are ready, of which there must be some, and passes it on.
    #[inline]
    pub(super) async fn run_batch(&mut self, stepper: &Stepper) {
        let stop_at = self.place.position + self.batch_units;
        let mut to = self.ready_until.min(self.sequence + self.batch_events);
        if let Some(marks) = &self.shared.marks {
            to = self.sequence + marks.before_hole(self.place, to);
            if to == self.sequence {
                self.sequence += 1;
                self.place.advance(1, self.shared.units);
                return self.pass_on();
            }
        }
        self.state.progress.is_busy.store(true, Relaxed);
        while self.sequence < to && self.place.position < stop_at && !self.has_ended {
            let began = self.begin_sample();
            let until = match began.is_some() || self.is_virtual {
                true => self.sequence + 1,
                false => to.min(self.next_sample),
            };
            self.read(Span {
                events: (until - self.sequence) as usize,
                stop_at,
                ends_batch: until == to,
            });
            if self.is_virtual {
                // The time that the handler has spent passes here.
                stepper.suspend(Step::Again).await;
            }
            if let Some((began, recorder)) = began.zip(self.state.recorder.as_ref()) {
                recorder.record_run(self.shared.runtime.now().saturating_sub(began));
            }
            if self.is_virtual && !self.sees_batches {
                break;
            }
        }
        self.state.progress.is_busy.store(false, Relaxed);
        if !self.has_ended {
            self.pass_on();
        }
    }

    /// If the next event is sampled, records its wait and returns the time.
    #[inline]
    fn begin_sample(&mut self) -> Option<u64> {
        if self.sequence < self.next_sample {
            return None;
        }
        let stamps = self.shared.stamps.as_ref()?;
        // The sample that it expected may have been a hole.
        let is_sampled = stamps.next(self.sequence) == self.sequence;
        self.next_sample = stamps.next(self.sequence + 1);
        let recorder = self.state.recorder.as_ref().filter(|_| is_sampled)?;
        let now = self.shared.runtime.now();
        recorder.record_wait(now.saturating_sub(stamps.time_of(self.sequence)));
        Some(now)
    }

    #[inline]
    #[allow(unsafe_code)]
    fn read(&mut self, span: Span) {
        let handled = &self.state.progress.handled;
        let before = handled.load(Relaxed);
        let _inside = self.shared.enter();
        // SAFETY: the span begins at its next event and ends by `ready_until`, and has no hole. The
        // cursor is at most `sequence`. A stage that has panicked never reads again.
        let outcome = catch(|| unsafe { self.reader.read(&mut self.place, span, handled) });
        self.sequence += handled.load(Relaxed) - before;
        if let Err(payload) = outcome {
            self.fail(payload);
        }
    }

    #[cold]
    fn fail(&mut self, payload: Payload) {
        self.shared.fail(self.index, message_of(&payload));
        // A stage that is told of batches may have buffered this one, so none of it goes on.
        if !self.sees_batches {
            self.pass_on();
        }
        self.end();
        dispose(payload, || ());
    }

    /// Lets the later stages, or the publishers, have the events that it is done with.
    #[inline]
    fn pass_on(&self) {
        let cursor = &self.state.cursor;
        // Release: pairs with `Shared::free_until`.
        cursor.position.store(self.place.position, Release);
        if self.state.wakes.is_empty() {
            cursor.sequence.store(self.sequence, Release);
        } else {
            // SeqCst: with the load in `wake`, it pairs with `Worker::sleep`.
            cursor.sequence.store(self.sequence, SeqCst);
            self.shared.wake(self.state.wakes.iter().copied());
        }
    }

    /// Whether no event will ever be ready for it again.
    pub(super) fn is_exhausted(&self) -> bool {
        let has_ended_here = |&stage: &usize| {
            let cursor = &self.shared.stages[stage].cursor;
            // SeqCst: pairs with `end`.
            cursor.has_ended.load(SeqCst) && cursor.sequence.load(Relaxed) == self.sequence
        };
        self.sequence == self.shared.inlet.end() || self.state.after.iter().any(has_ended_here)
    }

    pub(super) fn end(&mut self) {
        self.has_ended = true;
        self.shared.end_stage(self.index);
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Drops the handler, which is the user's code too.
    pub(super) fn dismiss(self) {
        let _inside = self.shared.enter();
        if let Err(payload) = catch(|| drop(self.reader)) {
            self.shared.fail(self.index, message_of(&payload));
            dispose(payload, || ());
        }
    }
}
