//! The only publisher of a pipeline.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::inlet::Commit;
use super::ring::{Event, Records};
use super::room::{Room, wait_for};
use super::shared::Shared;
use crate::Reason;

/// Writes events into a [`Pipeline`](crate::Pipeline), in place.
///
/// A closure is lent memory that still holds an earlier event, and is not called unless there is
/// room. If it panics, nothing is published. A call is refused as:
///
/// - [`Saturated`](Reason::Saturated), if the ring has too little room;
/// - [`TooLarge`](Reason::TooLarge), if even an empty ring would have too little;
/// - [`Closing`](Reason::Closing), if the pipeline was shut down, dropped or stopped, even while
///   the closure ran.
///
/// No stage sees a refused event. A publisher does not keep its pipeline open, and dropping it does
/// not close it. For several threads, see [`SharedPublisher`](crate::SharedPublisher).
///
/// A closure cannot keep what it is lent:
///
/// ```compile_fail,E0521
/// fn keep(publisher: &mut ringpool::Publisher<u64>) {
///     let mut kept = None;
///     publisher.try_publish(|slot| kept = Some(slot));
/// }
/// ```
pub struct Publisher<T: ?Sized + Event> {
    ring: Arc<T::Ring>,
    shared: Arc<Shared>,
    /// Where the next event goes.
    position: u64,
    /// Where the lap of the last reservation began.
    lap: u64,
    /// The units from `position` up to here are free, and in that lap. It may be before `position`.
    clear_until: u64,
    room: Room,
    /// For [`Inlet::commit_slowly`](super::inlet::Inlet::commit_slowly).
    calm: u64,
}

impl<T: ?Sized + Event> Publisher<T> {
    pub(super) fn new(ring: Arc<T::Ring>, shared: Arc<Shared>) -> Self {
        Self {
            ring,
            shared,
            position: 0,
            lap: 0,
            clear_until: 0,
            room: Room::default(),
            calm: 0,
        }
    }

    /// Makes sure that `units` from `self.position` are free, and returns the index of the first.
    /// No stage touches them until a commit.
    #[inline(always)]
    fn reserve(&mut self, units: usize, timeout: Duration) -> Result<usize, Reason> {
        let is_clear = self.position.saturating_add(units as u64) <= self.clear_until;
        if !is_clear || self.shared.inlet.is_closed() {
            self.reserve_slowly(units, timeout)?;
        }
        Ok((self.position - self.lap) as usize)
    }

    #[cold]
    #[inline(never)]
    fn reserve_slowly(&mut self, units: usize, timeout: Duration) -> Result<(), Reason> {
        let (shared, position) = (&*self.shared, self.position);
        let attempt = || self.room.finds(shared, position, units).then_some(());
        wait_for(shared, units, timeout, attempt)?;
        self.lap = position - position % shared.units as u64;
        self.clear_until = self.room.free_until().min(self.lap + shared.units as u64);
        Ok(())
    }

    /// Publishes the events `from..to`, which end at `position`.
    #[inline(always)]
    fn commit(&mut self, from: u64, to: u64, position: u64) -> Result<(), Reason> {
        // After a refusal the pipeline is closed, and the position no longer matters.
        self.position = position;
        self.room.stamp(&self.shared, from, to);
        if self.shared.inlet.try_commit(to) {
            return Ok(());
        }
        self.commit_slowly(to)
    }

    #[cold]
    #[inline(never)]
    fn commit_slowly(&mut self, to: u64) -> Result<(), Reason> {
        match self.shared.inlet.commit_slowly(to, &mut self.calm) {
            Commit::Done => {}
            Commit::WakeSleepers => self.shared.wake_first_threads(),
            Commit::Refused => return Err(self.shared.refusals.count(Reason::Closing)),
        }
        Ok(())
    }
}

impl<T: Send + Sync + 'static> Publisher<T> {
    /// Publishes the event that `fill` writes into the next slot.
    #[inline(always)]
    pub fn try_publish(&mut self, fill: impl FnOnce(&mut T)) -> Result<(), Reason> {
        self.publish_timeout(Duration::ZERO, fill)
    }

    /// Publishes `count` events, or none. `fill` is given each slot with its number, from 0.
    #[inline(always)]
    pub fn try_publish_many(
        &mut self,
        count: usize,
        fill: impl FnMut(usize, &mut T),
    ) -> Result<(), Reason> {
        self.publish_many_timeout(count, Duration::ZERO, fill)
    }

    /// Like [`try_publish`](Self::try_publish), but blocks for up to `timeout` until there is room.
    ///
    /// It spins, and then polls with sleeps of up to 2 ms. A shutdown or a stage's panic ends the
    /// wait, and the pipeline's own stages never wait.
    #[inline(always)]
    pub fn publish_timeout(
        &mut self,
        timeout: Duration,
        fill: impl FnOnce(&mut T),
    ) -> Result<(), Reason> {
        let (index, from) = (self.reserve(1, timeout)?, self.position);
        // SAFETY: the slot is reserved.
        unsafe { self.ring.write(index, fill) };
        self.commit(from, from + 1, from + 1)
    }

    /// Like [`try_publish_many`](Self::try_publish_many), but waits as
    /// [`publish_timeout`](Self::publish_timeout) does.
    #[inline(always)]
    pub fn publish_many_timeout(
        &mut self,
        count: usize,
        timeout: Duration,
        fill: impl FnMut(usize, &mut T),
    ) -> Result<(), Reason> {
        let (index, from) = (self.reserve(count, timeout)?, self.position);
        // SAFETY: the slots are reserved.
        unsafe { self.ring.write_many(index, count, fill) };
        self.commit(from, from + count as u64, from + count as u64)
    }
}

impl Publisher<[u8]> {
    /// Lends `most` bytes to `fill`, and publishes a record of as many as it returns, even 0.
    ///
    /// A result above `most` is refused as [`TooLarge`](Reason::TooLarge).
    #[inline(always)]
    pub fn try_write(
        &mut self,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Reason> {
        self.write_timeout(most, Duration::ZERO, fill)
    }

    /// Like [`try_write`](Self::try_write), but waits as
    /// [`publish_timeout`](Publisher::publish_timeout) does.
    #[inline(always)]
    pub fn write_timeout(
        &mut self,
        most: usize,
        timeout: Duration,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Reason> {
        let fill = |bytes: &mut [u8]| Ok::<_, Infallible>(fill(bytes));
        self.receive(most, timeout, fill).map(drop)
    }

    /// Like [`write_timeout`](Self::write_timeout), for a `fill` that can fail, such as a socket's
    /// `recv`. It returns the result of `fill`, and publishes nothing if that is an error.
    #[inline(always)]
    pub fn receive<E>(
        &mut self,
        most: usize,
        timeout: Duration,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<Result<usize, E>, Reason> {
        let index = self.reserve(Records::units_for(most), timeout)?;
        // SAFETY: the units for `most` bytes are reserved.
        let len = match unsafe { self.ring.write(index, most, fill) } {
            Ok(len) if len <= most => len,
            Ok(_) => return Err(self.shared.refusals.count(Reason::TooLarge)),
            Err(error) => return Ok(Err(error)),
        };
        // An idle stage may have taken the header's line back by now, so a needless write costs a miss.
        if len < most {
            // SAFETY: fewer units are reserved too.
            unsafe { self.ring.write(index, len, |_| {}) };
        }
        let (from, units) = (self.shared.inlet.next_claim(), Records::units_for(len));
        self.commit(from, from + 1, self.position + units as u64)?;
        self.ring.prefetch_ahead(index, units);
        if let Some(written) = &self.shared.written {
            written.store(self.position, Relaxed);
        }
        Ok(Ok(len))
    }
}

impl<T: ?Sized + Event> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher")
            .field("pipeline", &self.shared.name)
            .finish_non_exhaustive()
    }
}
