use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::shared::{Shared, SharedStore};
use super::{DeadLetter, Entry, Error, ErrorKind, KeyState, RedbStore, Status, Store, Usage};

/// Waits for durability, and inspects and manages the store of a [`Spill`](super::Spill).
///
/// Get one from [`Spill::handle`](super::Spill::handle) before the pool is built. It keeps the
/// store open, and still works after the pool has terminated. Its methods block.
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(super) store: Arc<SharedStore>,
}

impl Handle {
    /// A handle to a store that no pool uses, for a tool that inspects or mends it.
    pub fn new(store: impl Store) -> Self {
        Self {
            shared: Arc::default(),
            store: Arc::new(SharedStore::new(store)),
        }
    }

    /// Waits until every task that this spill deferred before the call is durable.
    ///
    /// A task is durable once the store has committed it, or has found its key already there. Callers
    /// that wait at the same time share a commit. This says nothing of tasks that were
    /// [`Accepted`](crate::Admission::Accepted): they reach the store only if a sink fails on them.
    ///
    /// # Errors
    ///
    /// - [`TimedOut`](super::ErrorKind::TimedOut): the tasks are still staged, and may yet be stored.
    ///   A hook on the writer thread gets this at once, since it could only deadlock.
    /// - [`Lost`](super::ErrorKind::Lost): some deferred task was given up, because the pool closed
    ///   while the store was failing, or because its `Serialize` worked at the submit and failed
    ///   afterwards. Or another policy of the chain, such as `RetryLater`, deferred one in memory.
    ///   Every later call fails too; [`state`](Self::state) still answers for each key.
    pub fn wait_durable(&self, timeout: Duration) -> Result<(), Error> {
        let mut ticket = 0;
        if !self.shared.backlog.nothing_staged() {
            if self.shared.parker.wakes_this_thread() {
                let message = "`wait_durable` was called from a hook on the spill's writer thread, \
                               which cannot wait for itself; call it from another thread";
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            ticket = self.shared.progress.take_ticket();
            self.shared.wake_writer();
        }
        self.shared.progress.wait(ticket, timeout)
    }

    /// The state of an idempotency key. A task that is only staged is still
    /// [`Unknown`](KeyState::Unknown), so call [`wait_durable`](Self::wait_durable) first.
    pub fn state(&self, key: &str) -> Result<KeyState, Error> {
        self.store.with(|store| store.state(key))
    }

    /// How much the store holds, which is a part of its [`status`](Self::status). Staged tasks are
    /// not counted.
    pub fn usage(&self) -> Result<Usage, Error> {
        self.store.with(|store| store.usage())
    }

    /// The usage, the age of the oldest record, and any warning about how the store is set up.
    pub fn status(&self) -> Result<Status, Error> {
        self.store.with(|store| store.status())
    }

    /// Up to `limit` pending records, with their times, errors and payloads. For the next page,
    /// pass the last one as `after`.
    ///
    /// A page of large records is cut short, so only an empty page is the end. A record that moves
    /// between two calls can be missed or listed twice.
    pub fn list_pending(&self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.store.with(|store| store.list_pending(after, limit))
    }

    /// Like [`list_pending`](Self::list_pending), for dead letters, in the byte order of their keys.
    pub fn list_dead(&self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.store.with(|store| store.list_dead(after, limit))
    }

    /// Like [`list_dead`](Self::list_dead), without payloads and times. For the next page, pass the
    /// last key as `after`.
    pub fn dead_letters(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        self.store.with(|store| store.dead_letters(after, limit))
    }

    /// Gives a dead letter a fresh set of attempts, behind the tasks now stored and without any
    /// priority, deadline or delay it had. Returns `false` if no dead letter has this key.
    pub fn requeue(&self, key: &str) -> Result<bool, Error> {
        let found = self.store.with(|store| {
            let found = store.requeue(key)?;
            if found {
                self.shared.backlog.add_pending();
            }
            Ok(found)
        });
        self.shared.wake_writer();
        found
    }

    /// Deletes a dead letter, which frees its key and its share of the quota. Returns `false` if no
    /// dead letter has this key.
    pub fn remove_dead_letter(&self, key: &str) -> Result<bool, Error> {
        let found = self.store.with(|store| {
            let found = store.remove_dead_letter(key)?;
            self.shared.backlog.observe(&store.status()?);
            Ok(found)
        });
        self.shared.wake_writer();
        found
    }

    /// [Requeues](Self::requeue) every dead letter once, and says how many there were.
    ///
    /// A [`RedbStore`] commits 256 at a time. Any other store, a boxed one too, gets a call for each.
    pub fn requeue_all(&self) -> Result<u64, Error> {
        self.change_dead_letters(Self::requeue, RedbStore::requeue_many)
    }

    /// Like [`requeue_all`](Self::requeue_all), but [deletes](Self::remove_dead_letter) them.
    pub fn remove_all_dead_letters(&self) -> Result<u64, Error> {
        self.change_dead_letters(Self::remove_dead_letter, RedbStore::remove_many)
    }

    /// Goes up the keys once, so it ends even while requeued tasks keep dying.
    fn change_dead_letters(
        &self,
        one: fn(&Self, &str) -> Result<bool, Error>,
        many: fn(&mut RedbStore, &[DeadLetter]) -> Result<u64, Error>,
    ) -> Result<u64, Error> {
        let (mut count, mut after) = (0, None);
        loop {
            let page = self.dead_letters(after.as_deref(), 256)?;
            let Some(last) = page.last() else {
                return Ok(count);
            };
            after = Some(last.key.clone());
            let together = self.store.with(|store| {
                let Some(file) = store.as_redb() else {
                    return Ok(None);
                };
                let found = many(file, &page)?;
                self.shared.backlog.observe(&file.status()?);
                Ok(Some(found))
            });
            self.shared.wake_writer();
            let found = |letter: &DeadLetter| one(self, &letter.key).map(u64::from);
            count += together?.map_or_else(|| page.iter().map(found).sum(), Ok)?;
        }
    }

    /// Why the store is failing, if it is. New overflow is handed back until it works again.
    pub fn store_error(&self) -> Option<Error> {
        self.shared.progress.store_error()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("backlog", &self.shared.backlog)
            .finish_non_exhaustive()
    }
}
