//! Capacity 0: tasks reach workers only through their mailboxes.

use super::{Aside, Entry, Meta, Placed, Queue};

/// A queue that is always empty and always full.
pub(crate) struct Direct;

impl<T> Queue<T> for Direct {
    fn push(&self, task: T, _: &mut Meta, _: Aside) -> Result<Placed<T>, T> {
        Err(task)
    }

    fn is_direct(&self) -> bool {
        true
    }

    fn pop(&self) -> Option<Entry<T>> {
        None
    }

    fn has_ready(&self) -> bool {
        false
    }

    fn ready_len(&self) -> usize {
        0
    }
}
