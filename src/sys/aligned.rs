//! A slice that has its cache lines to itself.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc};
use std::ops::Deref;
use std::ptr::NonNull;

/// A pair of lines, since CPUs fetch them in pairs.
const ALIGN: usize = 128;

/// Like a `Box<[T]>`. An element of 64 bytes then lies in one line, where it would span two.
pub(crate) struct Aligned<T> {
    /// The elements that have been made.
    elements: NonNull<[T]>,
    layout: Layout,
}

// SAFETY: it owns its elements.
unsafe impl<T: Send> Send for Aligned<T> {}

impl<T> Aligned<T> {
    /// `None` if there is no memory for it. If `make` panics, the earlier elements are dropped.
    pub(crate) fn new(len: usize, mut make: impl FnMut() -> T) -> Option<Self> {
        let size = size_of::<T>().checked_mul(len)?.max(1);
        let layout = Layout::from_size_align(size, align_of::<T>().max(ALIGN)).ok()?;
        let layout = layout.pad_to_align();
        // SAFETY: the layout's size is not 0.
        let first = NonNull::new(unsafe { alloc(layout) })?.cast::<T>();
        let up_to = |made| NonNull::slice_from_raw_parts(first, made);
        let mut slice = Self {
            elements: up_to(0),
            layout,
        };
        for index in 0..len {
            // SAFETY: the allocation has room for `len` elements.
            unsafe { first.add(index).write(make()) };
            slice.elements = up_to(index + 1);
        }
        Some(slice)
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `new` wrote these elements.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Drop for Aligned<T> {
    fn drop(&mut self) {
        // SAFETY: these are the elements and the allocation that `new` made.
        unsafe {
            self.elements.drop_in_place();
            dealloc(self.elements.as_ptr().cast(), self.layout);
        }
    }
}
