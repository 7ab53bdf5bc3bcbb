use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::shared::{Shared, SharedStore};
#[cfg(unix)]
use super::socket;
use super::store::{AHEAD, Remedy};
use super::{DeadLetter, Entry, Error, ErrorKind, KeyState, RedbStore, Status, Store, Usage};

/// How many dead letters one commit requeues or removes.
const PAGE: usize = 256;

/// Waits for durability, and inspects and manages the store of a [`Spill`](super::Spill).
///
/// Get one from [`Spill::handle`](super::Spill::handle) before the pool is built. It keeps the
/// store open, and still works after the pool has terminated. Its methods block.
#[derive(Clone)]
pub struct Handle {
    /// First, so that its thread has let go of the store before the last handle does.
    #[cfg(unix)]
    _server: Option<Arc<socket::Server>>,
    pub(super) shared: Arc<Shared>,
    store: Arc<SharedStore>,
}

impl Handle {
    /// A handle to a store that no pool uses, for a tool that inspects or mends it.
    pub fn new(store: impl Into<Box<dyn Store>>) -> Self {
        let store = store.into();
        #[cfg(unix)]
        let file = store.file().map(Path::to_owned);
        let handle = Self {
            #[cfg(unix)]
            _server: None,
            shared: Arc::default(),
            store: Arc::new(SharedStore::new(store)),
        };
        // The spill works without its socket, and whoever misses it is told by `open`.
        #[cfg(unix)]
        let handle = Self {
            _server: file.and_then(|file| Some(socket::Server::start(&file, &handle).ok()?.into())),
            ..handle
        };
        handle
    }

    /// A handle to the store in a file, whether or not a program has it open. It never creates or
    /// upgrades a store.
    ///
    /// On Unix a running program is reached through a socket beside the file, whose name adds
    /// `.sock`. It serves only those who may write the file.
    ///
    /// # Errors
    ///
    /// As for [`RedbStore::open_existing`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        match RedbStore::open_existing(&path) {
            #[cfg(unix)]
            Err(error) if error.kind() == ErrorKind::InUse => {
                socket::Client::connect(path.as_ref()).map(Self::new)
            }
            store => store.map(Self::new),
        }
    }

    /// Calls the store, in turn with the writer and the other handles.
    pub(super) fn with<R>(
        &self,
        call: impl FnOnce(&mut dyn Store) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.store.with(call).inspect_err(|error| {
            if error.kind() == ErrorKind::Lost {
                self.shared.counts.store_losses.add(1);
                self.shared.progress.record_store_loss(error);
            }
        })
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
    ///   while the store was failing, or because it does not read back from its encoding. Or
    ///   another policy of the chain, such as `RetryLater`, deferred one in memory. Every later call
    ///   fails too; [`state`](Self::state) still answers for each key.
    /// - [`Lost`](super::ErrorKind::Lost), once: the store has lost tasks that it had confirmed.
    pub fn wait_durable(&self, timeout: Duration) -> Result<(), Error> {
        let mut ticket = 0;
        if !self.shared.backlog.nothing_staged() || self.shared.is_evicting.load(SeqCst) {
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
        self.with(|store| store.state(key))
    }

    /// How much the store holds, which is a part of its [`status`](Self::status). Staged tasks are
    /// not counted.
    pub fn usage(&self) -> Result<Usage, Error> {
        Ok(self.status()?.usage)
    }

    /// The usage, the age of the oldest record, and any warning about how the store is set up.
    pub fn status(&self) -> Result<Status, Error> {
        self.with(|store| store.status())
    }

    /// Up to `limit` pending records, with their times, errors and payloads. For the next page,
    /// pass the last one as `after`.
    ///
    /// A page of large records is cut short, so only an empty page is the end. A record that moves
    /// between two calls can be missed or listed twice.
    pub fn list_pending(&self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        let mut page = self.with(|store| store.list_pending(after, limit))?;
        (page.iter_mut()).for_each(|entry| entry.record.priority &= !AHEAD);
        Ok(page)
    }

    /// Like [`list_pending`](Self::list_pending), for dead letters, in the byte order of their keys.
    pub fn list_dead(&self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.with(|store| store.list_dead(after, limit))
    }

    /// Like [`list_dead`](Self::list_dead), without payloads and times. For the next page, pass the
    /// last key as `after`.
    pub fn dead_letters(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        let mut last = after.map(|key| Entry::new(super::store::Record::new(key, []), 0));
        let mut letters = Vec::new();
        while letters.len() < limit {
            let mut page = self.list_dead(last.as_ref(), limit - letters.len())?;
            letters.extend(page.iter().map(|entry| {
                let error = entry.error.as_deref().unwrap_or_default();
                DeadLetter::new(&entry.record.key, entry.attempts, error)
            }));
            let Some(end) = page.pop() else { break };
            last = Some(end);
        }
        Ok(letters)
    }

    /// Gives a dead letter a fresh set of attempts, behind the tasks now stored and without any
    /// priority, deadline or delay it had. Returns `false` if no dead letter has this key.
    pub fn requeue(&self, key: &str) -> Result<bool, Error> {
        self.mend_one(Remedy::Requeue, key)
    }

    /// Deletes a dead letter, which frees its key and its share of the quota. Returns `false` if no
    /// dead letter has this key.
    pub fn remove_dead_letter(&self, key: &str) -> Result<bool, Error> {
        self.mend_one(Remedy::Remove, key)
    }

    /// Makes a dead letter of a pending task, such as one that blocks the rest. It leaves the pool
    /// and any batch that is being retried, but a call that has begun is not interrupted. Returns
    /// `false` if no pending task has this key.
    pub fn bury(&self, key: &str) -> Result<bool, Error> {
        self.mend_one(Remedy::Bury("it was buried by an operator"), key)
    }

    /// [Requeues](Self::requeue) every dead letter once, and says how many there were.
    pub fn requeue_all(&self) -> Result<u64, Error> {
        self.requeue_where(|_| true)
    }

    /// Like [`requeue_all`](Self::requeue_all), for the dead letters that are `chosen`.
    pub fn requeue_where(&self, chosen: impl FnMut(&Entry) -> bool) -> Result<u64, Error> {
        self.mend_where(Remedy::Requeue, chosen)
    }

    /// [Deletes](Self::remove_dead_letter) every dead letter, and says how many there were.
    pub fn remove_all_dead_letters(&self) -> Result<u64, Error> {
        self.remove_dead_letters_where(|_| true)
    }

    /// Like [`remove_all_dead_letters`](Self::remove_all_dead_letters), for those that are `chosen`.
    pub fn remove_dead_letters_where(
        &self,
        chosen: impl FnMut(&Entry) -> bool,
    ) -> Result<u64, Error> {
        self.mend_where(Remedy::Remove, chosen)
    }

    fn mend_one(&self, remedy: Remedy<'_>, key: &str) -> Result<bool, Error> {
        Ok(self.mend(remedy, &[key.to_owned()])?.contains(&true))
    }

    /// Goes up the keys once, so it ends even while requeued tasks keep dying.
    fn mend_where(
        &self,
        remedy: Remedy<'_>,
        mut chosen: impl FnMut(&Entry) -> bool,
    ) -> Result<u64, Error> {
        let (mut count, mut last) = (0, None);
        loop {
            let mut page = self.list_dead(last.as_ref(), PAGE)?;
            let keys = page.iter().filter(|entry| chosen(entry));
            let keys = Vec::from_iter(keys.map(|entry| entry.record.key.clone()));
            if !keys.is_empty() {
                count += self
                    .mend(remedy, &keys)?
                    .into_iter()
                    .map(u64::from)
                    .sum::<u64>();
            }
            last = page.pop();
            if last.is_none() {
                return Ok(count);
            }
        }
    }

    pub(super) fn mend(&self, remedy: Remedy<'_>, keys: &[String]) -> Result<Vec<bool>, Error> {
        let found = self.with(|store| {
            let found = store.mend(remedy, keys)?;
            if let Remedy::Bury(_) = remedy {
                for (key, _) in keys.iter().zip(&found).filter(|(_, found)| **found) {
                    if let KeyState::Dead(letter) = store.state(key)? {
                        self.shared.dead.push(letter);
                    }
                }
            }
            self.shared.backlog.observe(&store.status()?);
            Ok(found)
        });
        self.shared.wake_writer();
        found
    }

    /// Why the store is failing, if it is. New tasks are handed back until it works again.
    ///
    /// If the store has lost tasks that it had confirmed, one call says so.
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
