//! How the rules of a pool reach the tasks that its policy holds.

use std::sync::{Arc, Weak};

use super::Engine;
use super::queue::{Entry, Extra};
use crate::task::Receipt;

/// The place where a policy keeps the tasks that it has deferred. Register it with
/// [`Link::hold`](crate::policy::Link::hold), and `flush`, `drain`, `close_level` and
/// `shutdown_now` reach them.
pub trait Holder<T>: Send + Sync {
    /// Marks the tasks that it holds now, for a flush.
    fn mark(&self) -> u64;

    /// Whether each task that it held at `mark` has since been replayed, or has ended.
    fn has_released(&self, mark: u64) -> bool;

    /// Gives up these tasks, in the order in which they would have run. The pool counts and reports
    /// them. A task that is being replayed must be either in the result, or in the pool by then.
    fn take(&self, which: Removal) -> Vec<T>;

    /// Whether it keeps a copy of each task that it gives up, which then is no loss.
    fn keeps_copies(&self) -> bool {
        false
    }

    /// Called last, when the tasks that were in the pool have been taken out too, and their
    /// [receipts](crate::policy::Receipt) have heard so.
    fn after_removal(&self, which: Removal) {
        let _ = which;
    }
}

/// Which of its tasks a [`Holder`] must give up, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Removal {
    /// All, for a drain.
    Drain,
    /// Those of this priority, which is being closed.
    Level(u8),
    /// All, for `shutdown_now`. A store may keep its tasks for the next start instead.
    Stop,
}

impl Removal {
    /// Whether it is for the tasks of this priority.
    pub fn covers(self, priority: u8) -> bool {
        !matches!(self, Self::Level(level) if level != priority)
    }
}

impl<T> Engine<T> {
    pub(super) fn holders(&self) -> Vec<Arc<dyn Holder<T>>> {
        (self.hooks.holders.lock().iter().filter_map(Weak::upgrade)).collect()
    }

    pub(super) fn take_from_holders(&self, which: Removal) -> Vec<Entry<T>> {
        let take = |holder: Arc<dyn Holder<T>>| {
            let taken = self
                .hooks
                .contain(move || (holder.keeps_copies(), holder.take(which)));
            let (is_retained, tasks) = taken.unwrap_or_default();
            tasks.into_iter().map(move |task| {
                let mut entry = Entry::bare(task);
                if is_retained {
                    let extra = entry.meta.extra.insert(Box::<Extra>::default());
                    extra.receipt = Some(Receipt::new(drop).retained());
                }
                entry
            })
        };
        self.holders().into_iter().flat_map(take).collect()
    }
}
