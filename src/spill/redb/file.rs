//! Creating and opening the file.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use redb::{Database, ReadableDatabase};

use super::fault::Fault;
use super::tables::{self, Tables};

/// redb's default is 1 GiB, which would make memory grow with the backlog.
const CACHE_BYTES: usize = 16 << 20;

/// Makes a new store at `path` unless something is there, and returns the file's real path.
///
/// redb writes its magic number last, and never opens a file that lacks it. So the store is built
/// under another name and then renamed: a crash leaves an empty file or a whole store.
pub(super) fn ensure(path: &Path) -> Result<PathBuf, Fault> {
    let placeholder = File::options().create(true).append(true).open(path)?;
    let path = path.canonicalize()?;
    if placeholder.metadata()?.len() > 0 {
        return Ok(path);
    }
    placeholder.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => redb::Error::DatabaseAlreadyOpen,
        TryLockError::Error(error) => error.into(),
    })?;
    // The lock's last holder may have replaced the placeholder since it was opened.
    let current = fs::metadata(&path)?;
    if !current.is_file() {
        return Err(Fault::invalid("not a regular file"));
    }
    if current.len() == 0 {
        let mut draft = path.clone().into_os_string();
        draft.push(".ringpool-new");
        File::create(&draft)?.set_permissions(current.permissions())?;
        initialise(Database::create(&draft)?)?;
        fs::rename(&draft, &path)?;
        // redb syncs the file, but not the directory entry that names it.
        #[cfg(unix)]
        if let Some(directory) = path.parent() {
            File::open(directory)?.sync_all()?;
        }
    }
    Ok(path)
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
