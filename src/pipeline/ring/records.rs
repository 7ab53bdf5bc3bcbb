//! A ring of records. Each is a word that has its length, and then its bytes, padded to a word.
//!
//! A record is never split. One that passes the ring's end runs on into a spare area, and the words
//! that it would have wrapped onto count as used. So no room goes to padding, and a record as large
//! as the ring fits wherever it begins. Two records in the spare area would be over a lap apart, so
//! they are never there at once. The system maps the area only as far as it is touched.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::UnsafeCell;
use std::ptr;

use super::{Place, Ring, Span, check_size, no_memory};
use crate::error::BuildError;
use crate::sys::{prefetch, prefetch_for_write};

const WORD: usize = size_of::<u64>();
const WORDS_IN_LINE: usize = 64 / WORD;
const WORDS_IN_PAGE: usize = 4096 / WORD;
/// How many words ahead of its writes a publisher asks for cache lines.
const WRITE_AHEAD: usize = 1024 / WORD;
/// How many cache lines of the next record an idle stage keeps asking for.
const POLLED_LINES: usize = 5;

pub(crate) struct Records {
    /// The ring, and then the spare area, which is as long.
    words: Box<[UnsafeCell<u64>]>,
}

// SAFETY: the methods that touch the words are unsafe, and their callers rule out races.
unsafe impl Sync for Records {}

impl Records {
    pub(crate) fn new(bytes: usize) -> Result<Self, BuildError> {
        check_size("bytes", bytes, 2 * WORD)?;
        let len = 2 * (bytes / WORD);
        let no_memory = || no_memory("bytes", bytes);
        let layout = Layout::array::<UnsafeCell<u64>>(len).map_err(|_| no_memory())?;
        // SAFETY: the layout's size is not zero.
        let block = unsafe { alloc::alloc_zeroed(layout) };
        if block.is_null() {
            return Err(no_memory());
        }
        // SAFETY: the block has the layout of such a slice, and zeroes are valid words.
        let words: Box<[UnsafeCell<u64>]> =
            unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(block.cast(), len)) };
        for word in words[..len / 2].iter().step_by(WORDS_IN_PAGE) {
            // SAFETY: nobody else has the ring yet. This spares the first lap its page faults.
            unsafe { word.get().write_volatile(0) };
        }
        Ok(Self { words })
    }

    /// The units of a record of `len` bytes.
    #[inline(always)]
    pub(crate) fn units_for(len: usize) -> usize {
        1 + len.div_ceil(WORD)
    }

    /// A pointer to the word at `index`, through which all later words can be reached too.
    #[inline(always)]
    fn header(&self, index: usize) -> *mut u64 {
        UnsafeCell::raw_get(self.words.as_ptr().wrapping_add(index))
    }

    /// Makes the record at `index` `len` bytes long, and lends them to `fill`.
    ///
    /// # Safety
    ///
    /// `index` must be in the ring, and the units for `len` bytes from there must be the caller's.
    #[inline(always)]
    pub(crate) unsafe fn write<R>(
        &self,
        index: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        let header = self.header(index);
        // SAFETY: the caller has at most a lap, so these bytes end within the spare area. Every
        // byte has had a value since the build.
        fill(unsafe {
            header.write(len as u64);
            std::slice::from_raw_parts_mut(header.add(1).cast(), len)
        })
    }

    /// Hints that `units` will soon be written, some way after `index`. A stage had those lines
    /// last, and a store that waits for one holds up all behind it.
    #[inline(always)]
    pub(crate) fn prefetch_ahead(&self, index: usize, units: usize) {
        for line in (0..units.min(WRITE_AHEAD)).step_by(WORDS_IN_LINE) {
            prefetch_for_write(self.header(index + WRITE_AHEAD + line));
        }
    }
}

impl Ring for Records {
    type Event = [u8];

    const USUAL_UNITS: usize = 128 / WORD;

    #[inline(always)]
    fn units(&self) -> usize {
        self.words.len() / 2
    }

    fn prefetch(&self, place: Place) {
        let lines = self.words[place.index..].iter().step_by(WORDS_IN_LINE);
        lines.take(POLLED_LINES).for_each(prefetch);
    }

    #[inline(always)]
    unsafe fn visit<const EDITS: bool>(
        &self,
        place: &mut Place,
        span: Span,
        mut each: impl FnMut(*mut [u8], bool),
    ) {
        let (mut at, first, lap) = (*place, self.header(0), self.units());
        for left in (0..span.events).rev() {
            // SAFETY: a committed record begins here, and no stage is lent its header.
            let (len, bytes) = unsafe {
                let header = first.add(at.index);
                (header.read() as usize, header.add(1).cast())
            };
            at.advance(Self::units_for(len), lap);
            let stops = at.position >= span.stop_at;
            let ends_batch = stops || left == 0 && span.ends_batch;
            each(ptr::slice_from_raw_parts_mut(bytes, len), ends_batch);
            if stops {
                break;
            }
        }
        *place = at;
    }
}
