//! One `ArrayQueue`, which keeps the order and the bound by itself.

use super::entry::Slot;
use super::{Aside, Entry, Meta, Placed, Queue, Sieve, Victims, check_memory};
use crate::error::BuildError;
use crate::sys::sync::ArrayQueue;

pub(crate) struct Ring<S>(ArrayQueue<S>);

impl<S> Ring<S> {
    pub(super) fn new(capacity: usize) -> Result<Self, BuildError> {
        check_memory::<(u64, S)>("capacity", capacity, 1)?;
        Ok(Self(ArrayQueue::new(capacity)))
    }

    /// Whether a push would leave `aside` free. Two submitters can both find this true of the same
    /// free slot. That only overtakes a waiter once more: the ring still keeps its own bound.
    #[inline(always)]
    fn would_leave(&self, aside: Aside) -> bool {
        aside == Aside::NONE || self.0.len() + 1 < self.0.capacity()
    }
}

impl<T, S: Slot<T>> Queue<T> for Ring<S> {
    const BARE: bool = S::BARE;
    const RING: bool = true;

    #[inline(always)]
    fn push(&self, task: T, meta: &mut Meta, aside: Aside) -> Result<Placed<T>, T> {
        if !self.would_leave(aside) {
            return Err(task);
        }
        match self.0.push(S::pack(task, meta)) {
            Ok(()) => Ok(Placed::Ready),
            Err(slot) => Err(slot.unpack().task),
        }
    }

    fn push_evicting(
        &self,
        task: T,
        meta: &mut Meta,
        aside: Aside,
        levels: usize,
        victims: &mut Victims<T>,
    ) -> Result<Placed<T>, T> {
        if levels == 0 {
            return self.push(task, meta, aside);
        }
        if !self.would_leave(aside) {
            match self.0.pop() {
                Some(oldest) => victims.push(oldest.unpack()),
                None => return Err(task),
            }
        }
        if let Some(oldest) = self.0.force_push(S::pack(task, meta)) {
            victims.push(oldest.unpack());
        }
        Ok(Placed::Ready)
    }

    #[inline(always)]
    fn pop(&self) -> Option<Entry<T>> {
        self.0.pop().map(S::unpack)
    }

    fn sift(&self, sieve: Sieve<'_, T>) {
        let entries = (0..self.0.len()).map_while(|_| self.pop());
        for Entry { task, mut meta } in entries.filter_map(sieve) {
            let pushed = self.0.push(S::pack(task, &mut meta));
            assert!(pushed.is_ok(), "its own slot is free");
        }
    }

    #[inline(always)]
    fn has_ready(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline]
    fn ready_len(&self) -> usize {
        self.0.len()
    }
}
