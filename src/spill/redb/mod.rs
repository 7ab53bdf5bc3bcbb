//! The embedded store.

mod claims;
mod disk;
mod fault;
mod file;
mod file_check;
mod keys;
mod layout;
mod pack;
mod read;
mod write;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redb::{Database, Durability, ReadTransaction, ReadableDatabase};

use self::claims::Claims;
use self::disk::Disk;
use self::fault::Fault;
use self::file_check::FileCheck;
use self::keys::Shards;
use self::write::{FORGOTTEN, Tables};
use super::store::{Claim, Delivery, Record, Remedy, Settlement};
use super::{Entry, Error, KeyState, Status, Store};

/// How many expired keys one commit forgets while the store is being opened.
const SWEEP: usize = 1 << 16;
/// The longest that a deletion which the lock file notes waits for a sync.
const SYNC_WITHIN: Duration = Duration::from_millis(100);

/// A [`Store`] in one local file, kept by [redb](https://www.redb.org). It needs no set-up.
///
/// New tasks are synced to the disk before they are confirmed. One `RedbStore` at a time can have the file open.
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
    disk: Box<dyn Disk>,
    /// `None` after an error: redb refuses all work from then until it is reopened.
    open: Option<Open>,
    commit: Commit,
    file_check: FileCheck,
    /// Last, so that its lock is released after the database has closed.
    claims: Claims,
}

struct Open {
    database: Database,
    shards: Shards,
}

#[derive(Clone, Copy, PartialEq)]
enum Commit {
    TwoPhases,
    OnePhase,
    Unsynced,
}

impl Open {
    /// Opens the file, and makes again the deletions that it has not synced.
    fn new(disk: &dyn Disk, path: &Path, claims: &mut Claims) -> Result<Self, Fault> {
        let database = file::open(disk, path)?;
        let shards = Shards::load(&database.begin_read()?)?;
        let mut open = Self { database, shards };
        let delete = |tables: &mut Tables| tables.delete(&claims.unsynced);
        if claims.unsynced.is_empty() || open.write(Commit::Unsynced, delete).is_ok() {
            return Ok(open);
        }
        // A store on a full disk must still open.
        drop(open);
        claims.forget_unsynced();
        Self::new(disk, path, claims)
    }

    fn write<R>(
        &mut self,
        commit: Commit,
        work: impl FnOnce(&mut Tables) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let mut transaction = self.database.begin_write()?;
        match commit {
            Commit::Unsynced => transaction.set_durability(Durability::None)?,
            _ => transaction.set_two_phase_commit(commit == Commit::TwoPhases),
        }
        let mut tables = Tables::open(&transaction, &mut self.shards)?;
        let result = work(&mut tables)?;
        tables.close()?;
        transaction.commit()?;
        Ok(result)
    }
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
        let mut store = Self::start(path.as_ref(), file::acquire, Box::new(disk::Real))?;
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
        Self::start(path.as_ref(), file::acquire_existing, Box::new(disk::Real))
    }

    /// Whether each commit syncs twice, as it does by default.
    ///
    /// With one sync a lone `wait_durable` is quicker. But a last commit that is damaged after a
    /// crash then looks like one that the crash cut short, and the store opens without its tasks.
    #[must_use]
    pub fn two_phase_commit(mut self, on: bool) -> Self {
        self.commit = if on {
            Commit::TwoPhases
        } else {
            Commit::OnePhase
        };
        self
    }

    fn start(
        given: &Path,
        acquire: fn(&Path) -> Result<(PathBuf, file::Lock), Fault>,
        disk: Box<dyn Disk>,
    ) -> Result<Self, Error> {
        let start = || -> Result<Self, Fault> {
            let (path, lock) = acquire(given)?;
            let (mut claims, mut file_check) = (Claims::read(lock)?, FileCheck::new(&path)?);
            let open = Open::new(&*disk, &path, &mut claims)?;
            let pending = open.database.begin_read()?.open_table(layout::PENDING)?;
            claims.retain(|id| pack::has_record(&pending, id))?;
            file_check.note_contents();
            Ok(Self {
                path,
                disk,
                open: Some(open),
                commit: Commit::TwoPhases,
                file_check,
                claims,
            })
        };
        start().map_err(|fault| fault.at(given))
    }

    fn tidy(&mut self) -> Result<(), Error> {
        let sweep =
            |tables: &mut Tables| tables.upgrade().and_then(|()| tables.forget_expired(SWEEP));
        while self.write(sweep)? == SWEEP {}
        let path = self.path.clone();
        self.with(|open, _| file::compact_if_sparse(&mut open.database, &path))
    }

    fn with<R>(
        &mut self,
        work: impl FnOnce(&mut Open, &mut Claims) -> Result<R, Fault>,
    ) -> Result<R, Error> {
        let result = self.file_check.check_contents().and_then(|()| {
            self.file_check.forget_contents();
            let mut open = match self.open.take() {
                Some(open) => open,
                None => {
                    self.file_check.check_path(&self.path)?;
                    Open::new(&*self.disk, &self.path, &mut self.claims)?
                }
            };
            let result = work(&mut open, &mut self.claims)?;
            self.open = Some(open);
            self.file_check.note_contents();
            Ok(result)
        });
        result.map_err(|fault| fault.at(&self.path))
    }

    /// Like `with`, for work that writes nothing. The file is then still judged by what the last
    /// write left, so one that is overwritten during a read is not taken for the store's own.
    fn look<R>(
        &mut self,
        work: impl FnOnce(&ReadTransaction, &Shards, &mut Claims) -> Result<R, Fault>,
    ) -> Result<R, Error> {
        let work = |open: &Open, claims: &mut Claims| {
            work(&open.database.begin_read()?, &open.shards, claims)
        };
        let Some(open) = &self.open else {
            return self.with(|open, claims| work(open, claims));
        };
        let unchanged =
            |file_check: &FileCheck| file_check.check_contents().map_err(|f| f.at(&self.path));
        unchanged(&self.file_check)?;
        let result = work(open, &mut self.claims);
        if result.is_err() {
            unchanged(&self.file_check)?;
            // As in `with`, the next call opens the file again.
            self.file_check.forget_contents();
            self.open = None;
        }
        result.map_err(|fault| fault.at(&self.path))
    }

    fn read<R>(
        &mut self,
        work: impl FnOnce(&ReadTransaction) -> Result<R, Fault>,
    ) -> Result<R, Error> {
        self.look(|read, _, _| work(read))
    }

    /// Commits and syncs, which also syncs every earlier commit.
    fn write<R>(&mut self, work: impl FnOnce(&mut Tables) -> Result<R, Fault>) -> Result<R, Error> {
        let commit = self.commit;
        let result = self.with(|open, _| open.write(commit, work))?;
        self.claims.unsynced.clear();
        Ok(result)
    }

    /// Syncs the deletions that have waited long enough, or says how much longer they may.
    fn sync_if_due(&mut self) -> Result<Option<Duration>, Error> {
        if self.claims.unsynced.is_empty() {
            return Ok(None);
        }
        match SYNC_WITHIN.checked_sub(self.claims.unsynced_since.elapsed()) {
            None => self.write(|_| Ok(None)),
            left => Ok(left),
        }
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
        let added = self.write(|tables| tables.append(records))?;
        self.check_path()?;
        Ok(added)
    }

    fn claim(&mut self, max: usize, bytes: usize) -> Result<Claim, Error> {
        let sync_in = self.sync_if_due()?;
        self.look(|read, _, claims| {
            let mut claim = read::due(read, claims, max, bytes)?;
            claims.add(&claim.deliveries);
            claim.again_in = claim.again_in.into_iter().chain(sync_in).min();
            claim.revoked = std::mem::take(&mut claims.revoked);
            Ok(claim)
        })
    }

    fn seize(&mut self, level: u8, max: usize, bytes: usize) -> Result<Vec<Delivery>, Error> {
        self.look(|read, _, claims| {
            let deliveries = read::oldest(read, claims, level, max, bytes)?;
            claims.add(&deliveries);
            Ok(deliveries)
        })
    }

    /// Tasks that are done and whose keys are not remembered are noted in the lock file, and synced
    /// within 100 ms. So a kill repeats none of them, and a power cut can.
    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        let is_forgotten = |one: &&Settlement| one.outcome == FORGOTTEN;
        let row = |done: &Settlement| (done.id, keys::hash(done.key.as_bytes()));
        let done = Vec::from_iter(settlements.iter().filter(is_forgotten).map(row));
        let settle = |tables: &mut Tables| {
            tables.upgrade()?;
            tables.delete(&done)?;
            let mut others = settlements.iter().filter(|one| !is_forgotten(one));
            others.try_for_each(|one| tables.settle(one))?;
            // More than were just added, so that expired keys cannot pile up.
            tables.forget_expired(settlements.len() * 2 + 64)
        };
        if done.len() == settlements.len() && self.claims.acknowledge(&done).is_ok() {
            self.with(|open, _| open.write(Commit::Unsynced, settle))?;
        } else {
            self.write(settle)?;
        }
        self.claims.settle(settlements);
        Ok(())
    }

    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        self.look(|read, shards, _| read::state(read, shards, key))
    }

    fn status(&mut self) -> Result<Status, Error> {
        self.read(read::status)
    }

    fn list_pending(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.read(|read| read::list_pending(read, after.map(|entry| entry.position), limit))
    }

    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.read(|read| read::list_dead(read, after.map(|entry| &*entry.record.key), limit))
    }

    fn mend(&mut self, remedy: Remedy<'_>, keys: &[String]) -> Result<Vec<bool>, Error> {
        let mut buried = Vec::new();
        let found = self.write(|tables| {
            let mend = |key: &String| match remedy {
                Remedy::Requeue => tables.requeue(key),
                Remedy::Remove => tables.remove_dead_letter(key),
                Remedy::Bury(error) => {
                    let id = tables.bury(key, error)?;
                    buried.extend(id);
                    Ok(id.is_some())
                }
            };
            keys.iter().map(mend).collect()
        })?;
        buried.into_iter().for_each(|id| self.claims.revoke(id));
        Ok(found)
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

impl Drop for RedbStore {
    fn drop(&mut self) {
        if self.open.is_some() && !self.claims.unsynced.is_empty() {
            // If this fails, the lock file keeps the notes.
            drop(self.write(|_| Ok(())));
        }
    }
}

impl fmt::Debug for RedbStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedbStore")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
