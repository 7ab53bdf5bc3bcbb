//! One stage at work: what is ready for it, one batch, and its end.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::marks::Marks;
use super::reader::Reader;
use super::ring::{Place, Span};
use super::shared::{Shared, StageState};
use crate::sys::panic::{Payload, catch, dispose, message_of};
use crate::sys::runtime::{DESERTED, Step, Stepper};
use crate::sys::sync::AtomicU64;

/// The longest batch of a stage that is not told of batches. It is short enough that the next stage
/// on the thread finds the events in the nearest cache.
pub(super) const LONGEST_RUN: u64 = 256;

pub(super) struct Runner<'a> {
    shared: &'a Shared,
    index: usize,
    state: &'a StageState,
    /// The cursors of the stages that it comes directly after.
    earlier: Box<[&'a AtomicU64]>,
    marks: Option<&'a Marks>,
    reader: Box<dyn Reader>,
    sees_batches: bool,
    is_driven: bool,
    /// The units at which a batch ends, so that publishers get room while it has more to do.
    batch_units: u64,
    batch_events: u64,
    /// Its next event, and where that lies.
    sequence: u64,
    place: Place,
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
        is_driven: bool,
    ) -> Self {
        let (state, batch_units) = (&shared.stages[index], shared.units.div_ceil(4) as u64);
        let cursor = |&stage: &usize| &shared.stages[stage].cursor.sequence;
        Self {
            shared,
            index,
            state,
            earlier: state.after.iter().map(cursor).collect(),
            marks: shared.marks.as_ref(),
            reader,
            sees_batches,
            is_driven,
            batch_units,
            batch_events: batch_units.min(if sees_batches { u64::MAX } else { LONGEST_RUN }),
            sequence: 0,
            place: Place::default(),
            next_sample: shared.stamps.as_ref().map_or(u64::MAX, |it| it.next(0)),
            has_ended: false,
        }
    }

    /// Whether it takes its events straight from the publishers.
    #[inline]
    pub(super) fn is_first(&self) -> bool {
        self.earlier.is_empty()
    }

    #[inline]
    pub(super) fn sequence(&self) -> u64 {
        self.sequence
    }

    #[inline]
    pub(super) fn batch_events(&self) -> u64 {
        self.batch_events
    }

    /// How many events are ready for it, if the publishers are known to have `committed` so many.
    #[inline(always)]
    pub(super) fn ready(&self, committed: u64) -> u64 {
        // SeqCst: pairs with the store in `pass_on`.
        let load = |cursor: &AtomicU64| cursor.load(SeqCst);
        let until = match *self.earlier {
            [] => committed,
            [only] => load(only),
            [first, second] => load(first).min(load(second)),
            ref many => many.iter().fold(u64::MAX, |least, it| least.min(load(it))),
        };
        until - self.sequence
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.reader.prefetch(self.place);
    }

    /// Handles a batch of the events that are `ready`, of which there are some, and passes it on.
    /// It declines, with `false`, a batch that needs [`Runner::run_in_pieces`].
    #[inline(always)]
    pub(super) fn try_run(&mut self, ready: u64) -> bool {
        let events = ready.min(self.batch_events);
        let has_holes = self
            .marks
            .is_some_and(|it| it.has_holes_from(self.sequence));
        if self.is_driven || has_holes || self.sequence + events > self.next_sample {
            return false;
        }
        let progress = &self.state.progress;
        progress.is_busy.store(true, Relaxed);
        self.read(Span {
            events: events as usize,
            stop_at: self.place.position + self.batch_units,
            ends_batch: true,
        });
        self.end_batch();
        true
    }

    /// The same, but it stops at a hole, times each sample alone, and on a virtual clock lets time
    /// pass after each event.
    pub(super) async fn run_in_pieces(&mut self, ready: u64, stepper: &Stepper) {
        let (shared, is_virtual) = (self.shared, self.shared.runtime.is_virtual());
        let stop_at = self.place.position + self.batch_units;
        let most = if is_virtual && !self.sees_batches {
            1
        } else {
            self.batch_events
        };
        let mut to = self.sequence + ready.min(most);
        if let Some(marks) = self.marks {
            to = marks.first_hole(self.place, to);
            if to == self.sequence {
                self.sequence += 1;
                self.place.advance(1, shared.units);
                return self.pass_on();
            }
        }
        self.state.progress.is_busy.store(true, Relaxed);
        while self.sequence < to && self.place.position < stop_at && !self.has_ended {
            let began = self.begin_sample();
            let until = match began.is_some() || is_virtual {
                true => self.sequence + 1,
                false => to.min(self.next_sample),
            };
            // A driver's thread is inside the pipeline only for this long.
            let inside = shared.enter();
            self.read(Span {
                events: (until - self.sequence) as usize,
                stop_at,
                ends_batch: until == to,
            });
            drop(inside);
            if is_virtual && !self.has_ended {
                // The time that the handler has spent passes here, and only then does the event count.
                let handled = &self.state.progress.handled;
                handled.fetch_sub(1, Relaxed);
                stepper.suspend(Step::Again).await;
                handled.fetch_add(1, Relaxed);
            }
            if let Some((began, recorder)) = began.zip(self.state.recorder.as_ref()) {
                recorder.record_run(shared.runtime.now().saturating_sub(began));
            }
        }
        self.end_batch();
    }

    #[inline(always)]
    fn end_batch(&self) {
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

    #[inline(always)]
    #[allow(unsafe_code)]
    fn read(&mut self, span: Span) {
        let handled = &self.state.progress.handled;
        let before = handled.load(Relaxed);
        // SAFETY: the span begins at its next event, is ready, and has no hole. The cursor is at
        // most `sequence`. A stage that has panicked never reads again.
        let outcome = catch(|| unsafe { self.reader.read(&mut self.place, span, handled) });
        self.sequence += handled.load(Relaxed) - before;
        if let Err(payload) = outcome {
            self.fail(payload);
        }
    }

    #[cold]
    #[inline(never)]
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
    #[inline(always)]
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

    /// Ends it where it stands, which is a failure if more events could have come.
    #[cold]
    pub(super) fn abandon(mut self) {
        if !self.has_ended && !self.is_exhausted() {
            self.shared.fail(self.index, DESERTED);
        }
        self.state.progress.is_busy.store(false, Relaxed);
        self.end();
        self.dismiss();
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
