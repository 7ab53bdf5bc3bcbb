//! Creating and opening the file.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use redb::{CompactionMode, Database, ReadableDatabase};

use super::fault::Fault;
use super::read;
use super::write::Tables;
use crate::spill::{Error, ErrorKind};

/// redb's default is 1 GiB, which would make memory grow with the backlog.
const CACHE_BYTES: usize = 16 << 20;
/// Less free space than this is not worth a compaction.
const SLACK_BYTES: u64 = 1 << 20;

/// Keeps every other `RedbStore` away from a file.
///
/// redb's own lock is not enough: it goes whenever the database is closed after an error.
pub(super) struct Lock(File);

impl Lock {
    fn take(store: &Path) -> Result<Self, Fault> {
        let path = beside(store, ".lock");
        let file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => redb::Error::DatabaseAlreadyOpen,
            TryLockError::Error(error) => error.into(),
        })?;
        Ok(Self(file))
    }

    pub(super) fn file(&self) -> &File {
        &self.0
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

/// Creates a file that only its owner can read: tasks are users' data.
fn private() -> OpenOptions {
    let mut options = File::options();
    options.create(true).append(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Locks the store at `path` and returns its real path. It leaves nothing beside any other file.
pub(super) fn acquire_existing(path: &Path) -> Result<(PathBuf, Lock), Fault> {
    let path = path.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Fault(Error::new(ErrorKind::NotFound, "there is no such file")),
        _ => error.into(),
    })?;
    if !path.is_file() {
        return Err(Fault::invalid("not a regular file"));
    }
    let mut magic = Vec::new();
    File::open(&path)?.take(4).read_to_end(&mut magic)?;
    if magic != b"redb" {
        return Err(Fault::invalid("it does not start as a redb file does"));
    }
    let lock = Lock::take(&path)?;
    Ok((path, lock))
}

/// Locks `path`, makes a new store there unless something is there, and returns its real path.
///
/// redb writes its magic number last, and never opens a file that lacks it. So the store is built
/// under another name and then renamed: a crash leaves an empty file or a whole store.
pub(super) fn acquire(path: &Path) -> Result<(PathBuf, Lock), Fault> {
    let placeholder = private().open(path)?;
    if !placeholder.metadata()?.is_file() {
        return Err(Fault::invalid("not a regular file"));
    }
    drop(placeholder);
    let path = path.canonicalize()?;
    let lock = Lock::take(&path)?;
    let current = fs::metadata(&path)?;
    if current.len() == 0 {
        let draft = beside(&path, ".ringpool-new");
        // Private from the first moment. A crash may have left an earlier draft.
        private().open(&draft)?;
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
    let mut tables = Tables::open(&transaction)?;
    tables.upgrade()?;
    tables.close()?;
    transaction.commit()?;
    Ok(database.close()?)
}

pub(super) fn open(path: &Path) -> Result<Database, Fault> {
    let database = Database::builder()
        .set_cache_size(CACHE_BYTES)
        // Without this, redb trusts a cleanly closed file and may panic on a damaged one.
        .set_check_integrity_on_open(true)
        .open(path)?;
    read::version(&database.begin_read()?)?;
    Ok(database)
}

/// Gives the disk back if over half of the file is free. redb can be killed while it does this.
pub(super) fn compact_if_sparse(database: &mut Database, path: &Path) -> Result<(), Fault> {
    let transaction = database.begin_write()?;
    let stats = transaction.stats()?;
    transaction.abort()?;
    let length = fs::metadata(path)?.len();
    let free = length.saturating_sub(stats.allocated_pages() * stats.page_size() as u64);
    if free > SLACK_BYTES.max(length / 2) {
        database.compact(CompactionMode::Balanced)?;
    }
    Ok(())
}
