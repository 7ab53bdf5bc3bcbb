//! A stage's handler, compiled together with its loop over the ring.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ring::{Place, Ring, Span};
use super::stage::EventInfo;

/// It is called on the stage's own thread.
pub(super) type MakeReader = Box<dyn FnOnce() -> Box<dyn Reader> + Send>;

pub(super) trait Reader {
    /// Hints that the event at `place` will soon be read.
    fn prefetch(&self, place: Place);

    /// Handles the events of `span`, moves `place`, and counts each in `handled` as it returns.
    ///
    /// # Safety
    ///
    /// `place` must be that of the stage's next event. The span's events must be committed, every
    /// stage that this one comes after must be done with them, and this one's cursor must not have
    /// passed them. The graph must have been checked, so that no editing stage runs beside another.
    unsafe fn read(&mut self, place: &mut Place, span: Span, handled: &AtomicU64);
}

struct Bound<R, H, const EDITS: bool> {
    ring: Arc<R>,
    /// It is called only from `read`, with a pointer that is valid as `EDITS` says.
    handle: H,
}

pub(super) fn reading<R: Ring>(
    ring: Arc<R>,
    mut handle: impl FnMut(&R::Event, EventInfo) + 'static,
) -> Box<dyn Reader> {
    // SAFETY: nobody writes to the event during the call, and the reference cannot outlive it.
    let handle = move |event: *mut R::Event, info| handle(unsafe { &*event }, info);
    Box::new(Bound::<_, _, false> { ring, handle })
}

pub(super) fn editing<R: Ring>(
    ring: Arc<R>,
    mut handle: impl FnMut(&mut R::Event, EventInfo) + 'static,
) -> Box<dyn Reader> {
    // SAFETY: nobody else touches the event during the call, and the reference cannot outlive it.
    let handle = move |event: *mut R::Event, info| handle(unsafe { &mut *event }, info);
    Box::new(Bound::<_, _, true> { ring, handle })
}

impl<R: Ring, H: FnMut(*mut R::Event, EventInfo), const EDITS: bool> Reader for Bound<R, H, EDITS> {
    fn prefetch(&self, place: Place) {
        self.ring.prefetch(place);
    }

    unsafe fn read(&mut self, place: &mut Place, span: Span, handled: &AtomicU64) {
        let mut sequence = handled.load(Relaxed);
        let each = |event, ends_batch| {
            let info = EventInfo {
                sequence,
                ends_batch,
            };
            (self.handle)(event, info);
            sequence += 1;
            handled.store(sequence, Relaxed);
        };
        // SAFETY: by the caller's promise, publishers and the earlier stages are done with these
        // events, and the later ones wait. Any other stage only reads, and then so does this one.
        unsafe { self.ring.visit::<EDITS>(place, span, each) };
    }
}
