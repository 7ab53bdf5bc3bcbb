//! What the policy, its two threads and its handles have in common.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Instant;

use crossbeam_queue::SegQueue;

use super::backlog::Backlog;
use super::contain::contain;
use super::flight::News;
use super::inbox::{Inbox, Slot};
use super::parker::Parker;
use super::progress::Progress;
use super::{DeadLetter, Error, ErrorKind, Store};

#[derive(Debug, Default)]
pub(super) struct Shared {
    pub(super) backlog: Backlog,
    pub(super) progress: Progress,
    pub(super) counts: Counts,
    pub(super) inbox: Inbox,
    /// What has become of claimed records, and whether each was running. `in_flight` bounds it.
    pub(super) news: SegQueue<(Slot, News, bool)>,
    /// The tickets of the newest flush, and of the newest that is over.
    pub(super) flush_asked: AtomicU64,
    pub(super) flushed: AtomicU64,
    /// Dead letters that are in the store, until the writer has reported them.
    pub(super) dead: SegQueue<DeadLetter>,
    pub(super) parker: Parker,
    /// The writer has work that is in neither of its queues.
    pub(super) wake_requested: AtomicBool,
    /// A commit may have taken the store past its quota, and the oldest tasks are yet to go.
    pub(super) is_evicting: AtomicBool,
    pub(super) closed_at: OnceLock<Instant>,
    pub(super) replay_thread: OnceLock<ThreadId>,
}

impl Shared {
    pub(super) fn wake_writer(&self) {
        self.wake_requested.store(true, SeqCst);
        self.parker.unpark();
    }

    /// Whether the caller is the writer or the replayer, without which no room is made.
    pub(super) fn is_own_thread(&self) -> bool {
        self.parker.wakes_this_thread() || self.replay_thread.get() == Some(&thread::current().id())
    }

    pub(super) fn tell(&self, slot: Slot, news: News, was_running: bool) {
        self.news.push((slot, news, was_running));
        self.parker.unpark();
    }

    /// Runs user code that has no caller to report to, and counts its panic.
    pub(super) fn guard<R>(&self, user_code: impl FnOnce() -> R) -> Option<R> {
        contain(user_code)
            .inspect_err(|_| self.counts.hook_panics.add(1))
            .ok()
    }
}

#[derive(Debug, Default)]
pub(super) struct Counts {
    pub(super) refused: Counter,
    pub(super) stored: Counter,
    pub(super) duplicates: Counter,
    pub(super) completed: Counter,
    pub(super) retries: Counter,
    pub(super) dead_lettered: Counter,
    pub(super) store_errors: Counter,
    pub(super) hook_panics: Counter,
    pub(super) newer_schema: Counter,
    pub(super) dropped: Counter,
    pub(super) store_losses: Counter,
}

#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(super) fn add(&self, n: u64) {
        self.0.fetch_add(n, Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The store, used in turn by the writer and the handles.
pub(super) struct SharedStore {
    /// Held while waiting for `store`, so that a busy writer cannot starve a handle.
    turn: Mutex<()>,
    store: Mutex<Box<dyn Store>>,
}

impl SharedStore {
    pub(super) fn new(store: Box<dyn Store>) -> Self {
        Self {
            turn: Mutex::new(()),
            store: Mutex::new(store),
        }
    }

    pub(super) fn with<R>(
        &self,
        call: impl FnOnce(&mut dyn Store) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let mut store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        drop(turn);
        contain(|| call(&mut **store)).map_err(|panic| {
            Error::new(ErrorKind::Unavailable, format!("the spill store {panic}"))
        })?
    }
}
