//! A slice that begins at a cache line.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ops::Deref;
use std::ptr::NonNull;

/// Like a `Box<[T]>`. An element of 64 bytes then lies in one line, where it would span two.
pub(crate) struct Aligned<T>(NonNull<[T]>);

// SAFETY: it owns its elements.
unsafe impl<T: Send> Send for Aligned<T> {}

impl<T> Aligned<T> {
    pub(crate) fn new(len: usize, mut make: impl FnMut() -> T) -> Self {
        let layout = Self::layout(len);
        // SAFETY: the layout's size is not 0.
        let first = NonNull::new(unsafe { alloc(layout) }.cast::<T>());
        let first = first.unwrap_or_else(|| handle_alloc_error(layout));
        // SAFETY: the allocation has room for `len` elements.
        (0..len).for_each(|index| unsafe { first.add(index).write(make()) });
        Self(NonNull::slice_from_raw_parts(first, len))
    }

    fn layout(len: usize) -> Layout {
        let size = size_of::<T>().saturating_mul(len).max(1);
        Layout::from_size_align(size, align_of::<T>().max(128)).expect("the size has been checked")
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `new` wrote every element.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for Aligned<T> {
    fn drop(&mut self) {
        // SAFETY: these are the elements and the layout that `new` made.
        unsafe {
            self.0.drop_in_place();
            dealloc(self.0.as_ptr().cast(), Self::layout(self.0.len()));
        }
    }
}
