//! Notices that the store's file was deleted, replaced or overwritten while open.
//!
//! Commits to it would go on succeeding, and the next start would find none of them.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

use super::fault::Fault;
use crate::spill::{Error, ErrorKind};

/// redb's header names its last commit, and lies within this many bytes of the start.
type Head = [u8; 512];

pub(super) struct FileCheck {
    /// Kept open, so that no other file can get its inode number.
    file: File,
    /// As this process left it. `None` after an error, when redb may have written anything.
    head: Option<Head>,
}

impl FileCheck {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { file, head: None })
    }

    pub(super) fn check_path(&self, path: &Path) -> Result<(), Fault> {
        match fs::metadata(path) {
            Ok(found) if same_file(&found, &self.file.metadata()?) => Ok(()),
            Ok(_) => Err(gone("replaced")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(gone("deleted or moved")),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn check_contents(&self) -> Result<(), Fault> {
        if self.head.is_some() && self.head != read_head(&self.file) {
            return Err(gone("overwritten"));
        }
        Ok(())
    }

    pub(super) fn note_contents(&mut self) {
        self.head = read_head(&self.file);
    }

    pub(super) fn forget_contents(&mut self) {
        self.head = None;
    }
}

fn gone(how: &str) -> Fault {
    let message = format!(
        "the file was {how} while it was open, so a restart would not find new tasks; put it back, \
         or restart the program"
    );
    Fault(Error::new(ErrorKind::Unavailable, message))
}

#[cfg(unix)]
fn same_file(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;

    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

#[cfg(unix)]
fn read_head(file: &File) -> Option<Head> {
    use std::os::unix::fs::FileExt;

    let mut head = [0; _];
    file.read_exact_at(&mut head, 0).ok().map(|()| head)
}

/// The standard library gives files no identity here, so only a deletion is noticed.
#[cfg(not(unix))]
fn same_file(_: &Metadata, _: &Metadata) -> bool {
    true
}

#[cfg(not(unix))]
fn read_head(_: &File) -> Option<Head> {
    None
}
