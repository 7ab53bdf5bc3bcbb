//! The way from redb to the file, which a test can replace with a disk that fails.

use std::fs::File;
use std::io;
use std::path::Path;

use redb::{Builder, Database, DatabaseError};

pub(super) trait Disk: Send + Sync {
    /// Has the next reads of the file come from the disk.
    ///
    /// When a sync fails, Linux keeps the pages that it could not write in its cache, marked clean.
    /// They can be read, and no later sync writes them. A repair that found a commit there would
    /// keep it, and later commits would build on pages that a restart does not find.
    fn drop_cache(&self, path: &Path) -> io::Result<()>;

    fn open(&self, builder: &Builder, path: &Path) -> Result<Database, DatabaseError>;
}

pub(super) struct Real;

impl Disk for Real {
    fn drop_cache(&self, path: &Path) -> io::Result<()> {
        let file = File::options().write(true).open(path)?;
        // Only clean pages are dropped. If this fails, those that it could not write are clean too.
        let synced = file.sync_data();
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
        synced
    }

    fn open(&self, builder: &Builder, path: &Path) -> Result<Database, DatabaseError> {
        builder.open(path)
    }
}

#[cfg(test)]
mod tests;
