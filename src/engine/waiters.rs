//! Submitters that wait for room, threads and futures in one line.
//!
//! A waiter joins the line, then offers its task again. A worker makes room, then looks at the
//! line. Both steps are `SeqCst`, so one side sees the other.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::sync::thread::Thread;
use super::sync::{AtomicUsize, Mutex};

/// How to wake a waiter.
#[derive(Debug)]
pub(crate) enum Wake {
    Thread(Thread),
    Task(Waker),
}

impl Wake {
    pub(crate) fn wake(self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Task(waker) => waker.wake(),
        }
    }
}

/// A place in the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
struct Line {
    issued: u64,
    /// Sorted by ticket.
    waiting: VecDeque<(Ticket, Wake)>,
}

#[derive(Default)]
pub(crate) struct Waiters {
    len: CachePadded<AtomicUsize>,
    line: Mutex<Line>,
}

impl Waiters {
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.len.load(SeqCst) != 0
    }

    /// Joins the line. A waiter that was woken in vain passes its old ticket, and keeps its place.
    ///
    /// Wakers are returned rather than dropped or woken here: their code must not run in the lock.
    pub(crate) fn join(&self, ticket: &mut Option<Ticket>, wake: Wake) -> Option<Wake> {
        self.edit(|line| {
            let ticket = *ticket.get_or_insert_with(|| {
                line.issued += 1;
                Ticket(line.issued)
            });
            match line.waiting.binary_search_by_key(&ticket, |w| w.0) {
                Ok(at) => Some(std::mem::replace(&mut line.waiting[at].1, wake)),
                Err(at) => {
                    line.waiting.insert(at, (ticket, wake));
                    None
                }
            }
        })
    }

    /// Leaves the line. `None` means that the waiter has been woken since it last joined.
    pub(crate) fn leave(&self, ticket: Ticket) -> Option<Wake> {
        self.edit(|line| {
            let at = line.waiting.binary_search_by_key(&ticket, |w| w.0).ok()?;
            line.waiting.remove(at).map(|(_, wake)| wake)
        })
    }

    pub(crate) fn take_first(&self) -> Option<Wake> {
        self.edit(|line| line.waiting.pop_front().map(|(_, wake)| wake))
    }

    pub(crate) fn take_all(&self) -> impl Iterator<Item = Wake> {
        let all = self.edit(|line| std::mem::take(&mut line.waiting));
        all.into_iter().map(|(_, wake)| wake)
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Line) -> R) -> R {
        let mut line = self.line.lock();
        let result = change(&mut line);
        // SeqCst: pairs with the load in `any`.
        self.len.store(line.waiting.len(), SeqCst);
        result
    }
}
