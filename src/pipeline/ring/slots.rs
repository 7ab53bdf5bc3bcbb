//! A ring of values that are made once and written in place.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

use super::{Place, Ring, Span, check_size, no_memory};
use crate::error::BuildError;
use crate::sys::sync::UnsafeCell;
use crate::sys::{prefetch, prefetch_for_write};

/// So that an event of one cache line lies in one, and no other data shares a line with the ring.
const ALIGN: usize = 128;
/// How many bytes ahead of its writes a publisher asks for cache lines.
const WRITE_AHEAD: usize = 1024;

pub(crate) struct Slots<T> {
    first: NonNull<UnsafeCell<T>>,
    /// How many slots have a value.
    len: usize,
    layout: Layout,
}

// SAFETY: it owns its values, as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Slots<T> {}
// SAFETY: threads take turns to write to a value, and several may read it at once, as in a `RwLock`.
unsafe impl<T: Send + Sync> Sync for Slots<T> {}

impl<T> Slots<T> {
    const AHEAD: usize = WRITE_AHEAD / (size_of::<T>() | 1) + 1;

    pub(crate) fn new(capacity: usize, mut init: impl FnMut() -> T) -> Result<Self, BuildError> {
        check_size("capacity", capacity, 1)?;
        let no_memory = || no_memory("capacity", capacity);
        let layout = Layout::array::<UnsafeCell<T>>(capacity)
            .and_then(|all| Layout::from_size_align(all.size().max(1), all.align().max(ALIGN)))
            .map_err(|_| no_memory())?
            .pad_to_align();
        // SAFETY: the layout's size is not zero.
        let block = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(no_memory)?;
        let mut slots = Self {
            first: block.cast(),
            len: 0,
            layout,
        };
        while slots.len < capacity {
            // SAFETY: the block has room for `capacity` cells. If `init` panics, `len` have values.
            unsafe { slots.first.add(slots.len).write(UnsafeCell::new(init())) };
            slots.len += 1;
        }
        Ok(slots)
    }

    #[inline(always)]
    fn cells(&self) -> &[UnsafeCell<T>] {
        // SAFETY: the first `len` cells have values.
        unsafe { std::slice::from_raw_parts(self.first.as_ptr(), self.len) }
    }

    /// Lends the slot at `index` to `fill`.
    ///
    /// # Safety
    ///
    /// Nobody else may touch that slot meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, index: usize, fill: impl FnOnce(&mut T)) {
        // SAFETY: the caller's promise.
        unsafe { Self::lend(&self.cells()[index], fill) };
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
        let (mut onward, mut nth) = (&self.cells()[index..], 0);
        while nth < count {
            for cell in &onward[..onward.len().min(count - nth)] {
                // SAFETY: the caller's promise.
                unsafe { Self::lend(cell, |slot| fill(nth, slot)) };
                nth += 1;
            }
            onward = self.cells();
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
        self.len
    }

    fn prefetch(&self, place: Place) {
        prefetch(&self.cells()[place.index]);
    }

    #[inline(always)]
    unsafe fn visit<const EDITS: bool>(
        &self,
        place: &mut Place,
        span: Span,
        mut each: impl FnMut(*mut T, bool),
    ) {
        let onward = &self.cells()[place.index..];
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
        place.advance(cells.len(), self.len);
    }
}

impl<T> Drop for Slots<T> {
    fn drop(&mut self) {
        // SAFETY: the first `len` cells have values, and the block was allocated with this layout.
        unsafe {
            ptr::slice_from_raw_parts_mut(self.first.as_ptr(), self.len).drop_in_place();
            alloc::dealloc(self.first.as_ptr().cast(), self.layout);
        }
    }
}
