//! A ring of values that are made once and written in place.

#![allow(unsafe_code)]

use std::ptr;

use super::{Place, Ring, Span, check_size, no_memory};
use crate::error::BuildError;
use crate::sys::aligned::Aligned;
use crate::sys::sync::UnsafeCell;
use crate::sys::{prefetch, prefetch_for_write};

/// How many bytes ahead of its writes a publisher asks for cache lines.
const WRITE_AHEAD: usize = 1024;

pub(crate) struct Slots<T> {
    cells: Aligned<UnsafeCell<T>>,
}

// SAFETY: threads take turns to write to a value, and several may read it at once, as in a `RwLock`.
unsafe impl<T: Send + Sync> Sync for Slots<T> {}

impl<T> Slots<T> {
    const AHEAD: usize = WRITE_AHEAD / (size_of::<T>() | 1) + 1;

    pub(crate) fn new(capacity: usize, mut init: impl FnMut() -> T) -> Result<Self, BuildError> {
        check_size("capacity", capacity, 1)?;
        let cells = Aligned::new(capacity, || UnsafeCell::new(init()));
        let cells = cells.ok_or_else(|| no_memory("capacity", capacity))?;
        Ok(Self { cells })
    }

    /// Lends the slot at `index` to `fill`.
    ///
    /// # Safety
    ///
    /// Nobody else may touch that slot meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, index: usize, fill: impl FnOnce(&mut T)) {
        // SAFETY: the caller's promise.
        unsafe { Self::lend(&self.cells[index], fill) };
    }

    /// Lends `count` slots from `index` to `fill`, one after another.
    ///
    /// # Safety
    ///
    /// Nobody else may touch those slots meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn write_many(
        &self,
        index: usize,
        count: usize,
        mut fill: impl FnMut(usize, &mut T),
    ) {
        let (mut onward, mut nth) = (&self.cells[index..], 0);
        while nth < count {
            for cell in &onward[..onward.len().min(count - nth)] {
                // SAFETY: the caller's promise.
                unsafe { Self::lend(cell, |slot| fill(nth, slot)) };
                nth += 1;
            }
            onward = &self.cells;
        }
    }

    /// # Safety
    ///
    /// Nobody else may touch the cell meanwhile.
    #[inline(always)]
    unsafe fn lend(cell: &UnsafeCell<T>, fill: impl FnOnce(&mut T)) {
        // A stage had these lines last, and a store that waits for one holds up all behind it.
        prefetch_for_write(ptr::from_ref(cell).wrapping_add(Self::AHEAD));
        // SAFETY: the caller's promise.
        cell.with_mut(|slot| fill(unsafe { &mut *slot }));
    }
}

impl<T: Send + Sync + 'static> Ring for Slots<T> {
    type Event = T;

    const USUAL_UNITS: usize = 1;

    #[inline(always)]
    fn units(&self) -> usize {
        self.cells.len()
    }

    fn prefetch(&self, place: Place) {
        prefetch(&self.cells[place.index]);
    }

    #[inline(always)]
    unsafe fn visit<const EDITS: bool>(
        &self,
        place: &mut Place,
        span: Span,
        mut each: impl FnMut(*mut T, bool),
    ) {
        let onward = &self.cells[place.index..];
        // A batch ends with the ring, which leaves one plain loop.
        let ends_batch = span.ends_batch || onward.len() < span.events;
        let cells = &onward[..span.events.min(onward.len())];
        for (nth, cell) in cells.iter().enumerate() {
            let ends_batch = ends_batch && nth + 1 == cells.len();
            if EDITS {
                cell.with_mut(|slot| each(slot, ends_batch));
            } else {
                cell.with(|slot| each(slot.cast_mut(), ends_batch));
            }
        }
        place.advance(cells.len(), self.cells.len());
    }
}
