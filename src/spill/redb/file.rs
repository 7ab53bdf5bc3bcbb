//! Creating and opening the file.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use redb::{Database, ReadableDatabase};

use super::fault::Fault;
use super::tables::{self, Tables};

/// redb's default is 1 GiB, which would make memory grow with the backlog.
const CACHE_BYTES: usize = 16 << 20;

/// Keeps every other `RedbStore` away from a file.
///
/// redb's own lock is not enough: it goes whenever the database is closed after an error.
pub(super) struct Lock(File);

impl Lock {
    fn take(store: &Path) -> Result<Self, Fault> {
        let path = beside(store, ".lock");
        let file = File::options().create(true).append(true).open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => redb::Error::DatabaseAlreadyOpen,
            TryLockError::Error(error) => error.into(),
        })?;
        Ok(Self(file))
    }
}

impl Drop for Lock {
    /// Closing alone would leave the lock with any child process that is being started.
    fn drop(&mut self) {
        drop(self.0.unlock());
    }
}

fn beside(store: &Path, suffix: &str) -> PathBuf {
    let mut name = store.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Locks `path`, makes a new store there unless something is there, and returns its real path.
///
/// redb writes its magic number last, and never opens a file that lacks it. So the store is built
/// under another name and then renamed: a crash leaves an empty file or a whole store.
pub(super) fn acquire(path: &Path) -> Result<(PathBuf, Lock), Fault> {
    let placeholder = File::options().create(true).append(true).open(path)?;
    if !placeholder.metadata()?.is_file() {
        return Err(Fault::invalid("not a regular file"));
    }
    drop(placeholder);
    let path = path.canonicalize()?;
    let lock = Lock::take(&path)?;
    let current = fs::metadata(&path)?;
    if current.len() == 0 {
        let draft = beside(&path, ".ringpool-new");
        File::create(&draft)?.set_permissions(current.permissions())?;
        initialise(Database::create(&draft)?)?;
        fs::rename(&draft, &path)?;
    }
    // redb syncs the file, but not the directory entry that names it. Whoever renamed it may have
    // died before this line, so every open does it.
    #[cfg(unix)]
    if let Some(directory) = path.parent() {
        File::open(directory)?.sync_all()?;
    }
    Ok((path, lock))
}

fn initialise(database: Database) -> Result<(), Fault> {
    let transaction = database.begin_write()?;
    Tables::open(&transaction)?.close()?;
    transaction.commit()?;
    Ok(database.close()?)
}

pub(super) fn open(path: &Path) -> Result<Database, Fault> {
    let database = Database::builder()
        .set_cache_size(CACHE_BYTES)
        // Without this, redb trusts a cleanly closed file and may panic on a damaged one.
        .set_check_integrity_on_open(true)
        .open(path)?;
    tables::check_version(&database.begin_read()?)?;
    Ok(database)
}
