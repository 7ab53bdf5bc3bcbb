//! One of a pipeline's several publishers.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::marks::Marks;
use super::ring::{Place, Slots};
use super::room::{Room, wait_for};
use super::shared::Shared;
use crate::Reason;

/// A [`Publisher`](crate::Publisher) of slots that can be cloned, once for each thread. It comes
/// from [`build_shared`](crate::PipelineBuilder::build_shared).
///
/// A call claims its slots with one exchange, so a batch stays together, and all stages see the
/// events in one order. Publishers never wait for each other. But stages cannot pass a claim while
/// its closure runs, and a flush or a drop of the pipeline waits for it too, so keep closures short.
///
/// ```
/// use ringpool::{Pipeline, Stage};
///
/// let (pipeline, publisher) = Pipeline::slots("fills", 1024, || 0_u32)
///     .stage(Stage::new("print", |venue: &u32| println!("{venue}")))
///     .build_shared()?;
/// std::thread::scope(|scope| {
///     for venue in 0..3 {
///         let mut publisher = publisher.clone();
///         scope.spawn(move || publisher.try_publish(|slot| *slot = venue));
///     }
/// });
/// assert_eq!(pipeline.stats().published, 3);
/// # Ok::<(), ringpool::BuildError>(())
/// ```
pub struct SharedPublisher<T> {
    ring: Arc<Slots<T>>,
    shared: Arc<Shared>,
    room: Room,
    /// The position at which the lap of its last claim began.
    lap: u64,
}

impl<T> SharedPublisher<T> {
    pub(super) fn new(ring: Arc<Slots<T>>, shared: Arc<Shared>) -> Self {
        Self {
            ring,
            shared,
            room: Room::default(),
            lap: 0,
        }
    }

    /// See [`Publisher::try_publish`](crate::Publisher::try_publish).
    #[inline(always)]
    pub fn try_publish(&mut self, fill: impl FnOnce(&mut T)) -> Result<(), Reason> {
        self.publish_timeout(Duration::ZERO, fill)
    }

    /// See [`Publisher::try_publish_many`](crate::Publisher::try_publish_many).
    #[inline(always)]
    pub fn try_publish_many(
        &mut self,
        count: usize,
        fill: impl FnMut(usize, &mut T),
    ) -> Result<(), Reason> {
        self.publish_many_timeout(count, Duration::ZERO, fill)
    }

    /// See [`Publisher::publish_timeout`](crate::Publisher::publish_timeout).
    #[inline(always)]
    pub fn publish_timeout(
        &mut self,
        timeout: Duration,
        fill: impl FnOnce(&mut T),
    ) -> Result<(), Reason> {
        // SAFETY: the slot is claimed.
        self.publish(1, timeout, |ring, index| unsafe { ring.write(index, fill) })
    }

    /// See [`Publisher::publish_many_timeout`](crate::Publisher::publish_many_timeout).
    #[inline(always)]
    pub fn publish_many_timeout(
        &mut self,
        count: usize,
        timeout: Duration,
        fill: impl FnMut(usize, &mut T),
    ) -> Result<(), Reason> {
        // SAFETY: the slots are claimed.
        self.publish(count, timeout, |ring, index| unsafe {
            ring.write_many(index, count, fill);
        })
    }

    /// Claims `count` slots, gives `write` the index of the first, and commits them.
    #[inline(always)]
    fn publish(
        &mut self,
        count: usize,
        timeout: Duration,
        write: impl FnOnce(&Slots<T>, usize),
    ) -> Result<(), Reason> {
        if count == 0 {
            // An empty claim has no slot, and so no mark of its own.
            return wait_for(&self.shared, 0, timeout, || Some(()));
        }
        let place = self.claim(count, timeout)?;
        let (shared, to) = (&*self.shared, place.position + count as u64);
        let unwritten = Unwritten {
            shared,
            place,
            count,
        };
        let inside = shared.enter();
        write(&self.ring, place.index);
        drop(inside);
        std::mem::forget(unwritten);
        self.room.stamp(shared, place.position, to);
        marks_of(shared).commit(place.index, to);
        if shared.inlet.has_sleepers() {
            shared.wake_first_threads();
        }
        Ok(())
    }

    #[inline(always)]
    fn claim(&mut self, count: usize, timeout: Duration) -> Result<Place, Reason> {
        let inlet = &self.shared.inlet;
        let mut position = inlet.next_claim();
        let is_likely = self.room.has(position, count) && !inlet.is_closed();
        if !(is_likely && inlet.try_claim(position, position + count as u64)) {
            position = self.claim_slowly(count, timeout)?;
        }
        if !self.shared.inlet.accepts(position + count as u64) {
            return Err(self.shared.refusals.count(Reason::Closing));
        }
        let units = self.shared.units as u64;
        if position - self.lap >= units {
            self.lap = position - position % units;
        }
        let index = (position - self.lap) as usize;
        Ok(Place { position, index })
    }

    #[cold]
    #[inline(never)]
    fn claim_slowly(&mut self, count: usize, timeout: Duration) -> Result<u64, Reason> {
        let shared = &*self.shared;
        wait_for(shared, count, timeout, || {
            loop {
                let from = shared.inlet.next_claim();
                if !self.room.finds(shared, from, count) {
                    return None;
                }
                if shared.inlet.try_claim(from, from + count as u64) {
                    return Some(from);
                }
            }
        })
    }
}

#[inline(always)]
fn marks_of(shared: &Shared) -> &Marks {
    shared.marks.as_ref().expect("`build_shared` made them")
}

/// A claim whose closure has not returned. A panic drops it, which turns its slots into holes.
struct Unwritten<'a> {
    shared: &'a Shared,
    place: Place,
    count: usize,
}

impl Drop for Unwritten<'_> {
    #[cold]
    fn drop(&mut self) {
        marks_of(self.shared).abandon(self.place, self.count);
        self.shared.wake_first_threads();
    }
}

impl<T> Clone for SharedPublisher<T> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.ring), Arc::clone(&self.shared))
    }
}

impl<T> fmt::Debug for SharedPublisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPublisher")
            .field("pipeline", &self.shared.name)
            .finish_non_exhaustive()
    }
}
