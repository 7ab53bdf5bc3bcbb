//! The embedded store.

mod fault;
mod file;
mod tables;

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use redb::{Database, ReadableDatabase};

use self::fault::Fault;
use self::tables::Tables;
use super::store::{Claim, Record, Settlement};
use super::{DeadLetter, Error, KeyState, Store, Usage};

/// A [`Store`] in one local file, kept by [redb](https://www.redb.org). It needs no set-up.
///
/// Every commit is synced to the disk. One `RedbStore` at a time can have the file open.
///
/// ```
/// use ringpool::spill::{ErrorKind, RedbStore};
///
/// # let dir = tempfile::tempdir()?;
/// let path = dir.path().join("orders.redb");
/// let store = RedbStore::open(&path)?;
/// assert_eq!(RedbStore::open(&path).unwrap_err().kind(), ErrorKind::InUse);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RedbStore {
    path: PathBuf,
    /// `None` after an error: redb refuses all work from then until it is reopened.
    database: Option<Database>,
    /// The ids that are handed out. Claims are not stored, so they end with the process.
    held: HashSet<u128>,
    /// Last, so that it is released after the database has closed.
    _lock: file::Lock,
}

impl RedbStore {
    /// Opens the store at `path`, or creates it if the file is missing or empty.
    ///
    /// This reads the whole file, to verify its checksums and to recover from a crash. It also
    /// locks an empty file beside it, whose name adds `.lock`.
    ///
    /// # Errors
    ///
    /// If the file is in use, is damaged, is not a spill store, has a newer format, or cannot be
    /// read and written. Its directory must exist.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let given = path.as_ref();
        let (path, lock) = file::acquire(given).map_err(|fault| fault.at(given))?;
        let mut store = Self {
            path,
            database: None,
            held: HashSet::new(),
            _lock: lock,
        };
        store.with(|_| Ok(()))?;
        Ok(store)
    }

    fn with<R>(&mut self, work: impl FnOnce(&Database) -> Result<R, Fault>) -> Result<R, Error> {
        let database = self
            .database
            .take()
            .map_or_else(|| file::open(&self.path), Ok);
        let database = database.map_err(|fault| fault.at(&self.path))?;
        let result = work(&database).map_err(|fault| fault.at(&self.path))?;
        self.database = Some(database);
        Ok(result)
    }

    fn write<R>(&mut self, work: impl FnOnce(&mut Tables) -> Result<R, Fault>) -> Result<R, Error> {
        self.with(|database| {
            let transaction = database.begin_write()?;
            let mut tables = Tables::open(&transaction)?;
            let result = work(&mut tables)?;
            tables.close()?;
            transaction.commit()?;
            Ok(result)
        })
    }
}

impl Store for RedbStore {
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error> {
        self.write(|tables| tables.append(records))
    }

    fn claim(&mut self, max: usize) -> Result<Claim, Error> {
        let mut held = std::mem::take(&mut self.held);
        let claim = self.with(|database| tables::due(&database.begin_read()?, &held, max));
        if let Ok(claim) = &claim {
            held.extend(claim.deliveries.iter().map(|delivery| delivery.id));
        }
        self.held = held;
        claim
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        self.write(|tables| {
            settlements
                .iter()
                .try_for_each(|settlement| tables.settle(settlement))?;
            // More than were just added, so that expired keys cannot pile up.
            tables.forget_expired(settlements.len() * 2 + 64)
        })?;
        for settlement in settlements {
            self.held.remove(&settlement.id);
        }
        Ok(())
    }

    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        self.with(|database| tables::state(&database.begin_read()?, key))
    }

    fn usage(&mut self) -> Result<Usage, Error> {
        self.with(|database| tables::usage(&database.begin_read()?))
    }

    fn dead_letters(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        self.with(|database| tables::dead_letters(&database.begin_read()?, after, limit))
    }

    fn requeue(&mut self, key: &str) -> Result<bool, Error> {
        self.write(|tables| tables.requeue(key))
    }

    fn remove_dead_letter(&mut self, key: &str) -> Result<bool, Error> {
        self.write(|tables| tables.remove_dead_letter(key))
    }
}

impl fmt::Debug for RedbStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedbStore")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
