//! Creating and opening the file.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::backends::InMemoryBackend;
use redb::{BackendError, CompactionMode, Database, ReadableDatabase, StorageBackend};

use super::disk::Disk;
use super::fault::Fault;
use super::keys::Shards;
use super::read;
use super::write::Tables;
use crate::spill::{Error, ErrorKind, beside};

/// redb's default is 1 GiB, which would make memory grow with the backlog.
const CACHE_BYTES: usize = 16 << 20;
/// Less free space than this is not worth a compaction.
const SLACK_BYTES: u64 = 1 << 20;
/// How a file begins until a whole store is in it.
const UNFINISHED: &[u8] = b"ringpool: a new spill store, not finished";

/// Keeps every other `RedbStore` away from a file.
///
/// redb's own lock is not enough: it goes whenever the database is closed after an error.
pub(super) struct Lock(File);

impl Lock {
    fn take(store: &Path) -> Result<Self, Fault> {
        let path = beside(store, ".lock");
        let file = match private().create_new(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => private().open(&path)?,
            created => share_like(created?, store)?,
        };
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

/// Opens `file` to the users of the store, so that a tool which root runs does not lock them out.
/// Only root may give a file away, and some file systems have no owners, so each step may fail.
fn share_like(file: File, store: &Path) -> io::Result<File> {
    let store = fs::metadata(store)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};

        drop(fchown(&file, None, Some(store.gid())));
        drop(fchown(&file, Some(store.uid()), None));
    }
    drop(file.set_permissions(store.permissions()));
    Ok(file)
}

/// A file that this creates is for its owner alone: tasks are users' data.
fn private() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn first_bytes(file: &File, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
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
    if first_bytes(&private().open(&path)?, 4)? != b"redb" {
        return Err(Fault::invalid("it does not start as a redb file does"));
    }
    let lock = Lock::take(&path)?;
    Ok((path, lock))
}

/// Locks `path`, makes a new store there unless something is there, and returns its real path.
pub(super) fn acquire(path: &Path) -> Result<(PathBuf, Lock), Fault> {
    let file = private().create(true).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(Fault::invalid("not a regular file"));
    }
    let path = path.canonicalize()?;
    let lock = Lock::take(&path)?;
    let head = first_bytes(&file, UNFINISHED.len() + 1)?;
    // A power cut can keep the length of the first write, and not its bytes.
    let is_blank = head.len() <= UNFINISHED.len() && head.iter().all(|&byte| byte == 0);
    if is_blank || head.starts_with(UNFINISHED) {
        create(&file)?;
    }
    // redb syncs the file, but not the directory entry that names it. Whoever created it may have
    // died before this line, so every open does it.
    #[cfg(unix)]
    if let Some(directory) = path.parent() {
        File::open(directory)?.sync_all()?;
    }
    Ok((path, lock))
}

/// Writes an empty store into the file itself, which so keeps its owner, its ACL and any mount on
/// it. redb never opens a file that it was stopped in creating, so the store is built in memory.
fn create(mut file: &File) -> Result<(), Fault> {
    let memory = Memory::default();
    let database = Database::builder().create_with_backend(memory.clone())?;
    let transaction = database.begin_write()?;
    let mut shards = Shards::default();
    let mut tables = Tables::open(&transaction, &mut shards)?;
    tables.upgrade()?;
    tables.close()?;
    transaction.commit()?;
    database.close()?;

    let mut image = vec![0; memory.len().map_err(io::Error::other)? as usize];
    memory.read(0, &mut image).map_err(io::Error::other)?;
    let (head, rest) = image.split_at(UNFINISHED.len());
    file.set_len(0)?;
    for (offset, bytes) in [(0, UNFINISHED), (head.len(), rest), (0, head)] {
        file.seek(SeekFrom::Start(offset as u64))?;
        file.write_all(bytes)?;
        file.sync_data()?;
    }
    Ok(())
}

/// Memory that outlives the database in it.
#[derive(Clone, Debug, Default)]
struct Memory(Arc<InMemoryBackend>);

impl StorageBackend for Memory {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.0.set_len(length)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }
}

pub(super) fn open(disk: &dyn Disk, path: &Path) -> Result<Database, Fault> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    // Without this, redb trusts a cleanly closed file and may panic on a damaged one.
    builder.set_check_integrity_on_open(true);
    // At every open, since the sync that failed may have been an earlier process's.
    disk.drop_cache(path)?;
    let database = disk.open(&builder, path)?;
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
