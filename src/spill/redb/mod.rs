//! The embedded store.

mod claims;
mod fault;
mod file;
mod file_check;
mod layout;
mod read;
mod write;

use std::fmt;
use std::path::{Path, PathBuf};

use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable};

use self::claims::Claims;
use self::fault::Fault;
use self::file_check::FileCheck;
use self::write::Tables;
use super::store::{Claim, Record, Settlement};
use super::{DeadLetter, Entry, Error, KeyState, Status, Store, Usage};

/// How many expired keys one commit forgets while the store is being opened.
const SWEEP: usize = 1 << 16;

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
    two_phase_commit: bool,
    file_check: FileCheck,
    /// Last, so that its lock is released after the database has closed.
    claims: Claims,
}

impl RedbStore {
    /// Opens the store at `path`, or creates it, for its owner alone, if the file is missing or
    /// empty.
    ///
    /// This reads the whole file, to verify its checksums and to recover from a crash. It upgrades
    /// an older format, and gives free space back to the disk. It also locks a small file beside
    /// it, whose name adds `.lock`.
    ///
    /// # Errors
    ///
    /// If the file is in use, is damaged, is not a spill store, has a newer format, or cannot be
    /// read and written. Its directory must exist.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut store = Self::start(path.as_ref(), file::acquire)?;
        // A store on a full disk still opens. Its first write upgrades it, or reports the cause.
        if store.tidy().is_err() {
            store.read(|_| Ok(()))?;
        }
        Ok(store)
    }

    /// Opens a store to inspect or mend it. It is never created, and it keeps an older format until
    /// tasks are stored or settled through it.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open), and [`NotFound`](super::ErrorKind::NotFound).
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::start(path.as_ref(), file::acquire_existing)
    }

    /// Syncs twice for each commit of new tasks, which makes a lone `wait_durable` slower. The
    /// default is `false`.
    ///
    /// With one sync, a last commit that is damaged after a crash looks like one that the crash cut
    /// short, and the store opens without its tasks. With two, the open fails.
    #[must_use]
    pub fn two_phase_commit(mut self, on: bool) -> Self {
        self.two_phase_commit = on;
        self
    }

    /// [Requeues](Store::requeue) the letters in one commit, and counts those that were there.
    pub(super) fn requeue_many(&mut self, letters: &[DeadLetter]) -> Result<u64, Error> {
        self.change_many(letters, |tables, key| tables.requeue(key))
    }

    /// Likewise for [`Store::remove_dead_letter`].
    pub(super) fn remove_many(&mut self, letters: &[DeadLetter]) -> Result<u64, Error> {
        self.change_many(letters, |tables, key| tables.remove_dead_letter(key))
    }

    fn change_many(
        &mut self,
        letters: &[DeadLetter],
        change: fn(&mut Tables, &str) -> Result<bool, Fault>,
    ) -> Result<u64, Error> {
        self.write(false, |tables| {
            let found = |letter: &DeadLetter| change(tables, &letter.key).map(u64::from);
            letters.iter().map(found).sum()
        })
    }

    fn start(
        given: &Path,
        acquire: fn(&Path) -> Result<(PathBuf, file::Lock), Fault>,
    ) -> Result<Self, Error> {
        let start = || -> Result<Self, Fault> {
            let (path, lock) = acquire(given)?;
            let (mut claims, mut file_check) = (Claims::read(lock)?, FileCheck::new(&path)?);
            let database = file::open(&path)?;
            let pending = database.begin_read()?.open_table(layout::PENDING)?;
            claims.retain(|id| pending.get(id).map(|row| row.is_some()))?;
            file_check.note_contents();
            Ok(Self {
                path,
                database: Some(database),
                two_phase_commit: false,
                file_check,
                claims,
            })
        };
        start().map_err(|fault| fault.at(given))
    }

    fn tidy(&mut self) -> Result<(), Error> {
        let sweep =
            |tables: &mut Tables| tables.upgrade().and_then(|()| tables.forget_expired(SWEEP));
        while self.write(false, sweep)? == SWEEP {}
        let path = self.path.clone();
        self.with(|database, _| file::compact_if_sparse(database, &path))
    }

    fn with<R>(
        &mut self,
        work: impl FnOnce(&mut Database, &mut Claims) -> Result<R, Fault>,
    ) -> Result<R, Error> {
        let result = self.file_check.check_contents().and_then(|()| {
            self.file_check.forget_contents();
            let mut database = match self.database.take() {
                Some(database) => database,
                None => {
                    self.file_check.check_path(&self.path)?;
                    file::open(&self.path)?
                }
            };
            let result = work(&mut database, &mut self.claims)?;
            self.database = Some(database);
            self.file_check.note_contents();
            Ok(result)
        });
        result.map_err(|fault| fault.at(&self.path))
    }

    /// Like `with`, for work that writes nothing. The file is then still judged by what the last
    /// write left, so one that is overwritten during a read is not taken for the store's own.
    fn look<R>(
        &mut self,
        work: impl FnOnce(&ReadTransaction, &mut Claims) -> Result<R, Fault>,
    ) -> Result<R, Error> {
        let Some(database) = &self.database else {
            return self.with(|database, claims| work(&database.begin_read()?, claims));
        };
        let unchanged =
            |file_check: &FileCheck| file_check.check_contents().map_err(|f| f.at(&self.path));
        unchanged(&self.file_check)?;
        let read = database.begin_read().map_err(Fault::from);
        let result = read.and_then(|read| work(&read, &mut self.claims));
        if result.is_err() {
            unchanged(&self.file_check)?;
            // As in `with`, the next call opens the file again.
            self.file_check.forget_contents();
            self.database = None;
        }
        result.map_err(|fault| fault.at(&self.path))
    }

    fn read<R>(
        &mut self,
        work: impl FnOnce(&ReadTransaction) -> Result<R, Fault>,
    ) -> Result<R, Error> {
        self.look(|read, _| work(read))
    }

    fn write<R>(
        &mut self,
        two_phase: bool,
        work: impl FnOnce(&mut Tables) -> Result<R, Fault>,
    ) -> Result<R, Error> {
        self.with(|database, _| {
            let mut transaction = database.begin_write()?;
            transaction.set_two_phase_commit(two_phase);
            let mut tables = Tables::open(&transaction)?;
            let result = work(&mut tables)?;
            tables.close()?;
            transaction.commit()?;
            Ok(result)
        })
    }

    fn check_path(&self) -> Result<(), Error> {
        let found = self.file_check.check_path(&self.path);
        found.map_err(|fault| fault.at(&self.path))
    }
}

impl Store for RedbStore {
    /// Only this checks the path. What a deleted file still holds can then be replayed.
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error> {
        self.check_path()?;
        let added = self.write(self.two_phase_commit, |tables| tables.append(records))?;
        self.check_path()?;
        Ok(added)
    }

    fn claim(&mut self, max: usize) -> Result<Claim, Error> {
        self.claim_within(max, usize::MAX)
    }

    fn claim_within(&mut self, max: usize, bytes: usize) -> Result<Claim, Error> {
        self.look(|read, claims| {
            let claim = read::due(read, claims, max, bytes)?;
            claims.add(&claim.deliveries);
            Ok(claim)
        })
    }

    /// Never in two phases: if this commit is rolled back, tasks only run again.
    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        self.write(false, |tables| {
            tables.upgrade()?;
            settlements
                .iter()
                .try_for_each(|settlement| tables.settle(settlement))?;
            // More than were just added, so that expired keys cannot pile up.
            tables.forget_expired(settlements.len() * 2 + 64)
        })?;
        self.claims.settle(settlements);
        Ok(())
    }

    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        self.read(|read| read::state(read, key))
    }

    fn usage(&mut self) -> Result<Usage, Error> {
        Ok(self.status()?.usage)
    }

    fn status(&mut self) -> Result<Status, Error> {
        self.read(read::status)
    }

    fn dead_letters(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        self.read(|read| read::dead_letters(read, after, limit))
    }

    fn list_pending(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.read(|read| read::list_pending(read, after.map(|entry| entry.position), limit))
    }

    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.read(|read| read::list_dead(read, after.map(|entry| &*entry.record.key), limit))
    }

    fn requeue(&mut self, key: &str) -> Result<bool, Error> {
        self.write(false, |tables| tables.requeue(key))
    }

    fn remove_dead_letter(&mut self, key: &str) -> Result<bool, Error> {
        self.write(false, |tables| tables.remove_dead_letter(key))
    }
}

impl fmt::Debug for RedbStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedbStore")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
