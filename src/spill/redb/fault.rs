use std::io;
use std::path::Path;

use crate::spill::{Error, ErrorKind};

/// Lets `?` convert redb's errors without putting their types in the public API.
pub(super) struct Fault(pub(super) Error);

impl Fault {
    pub(super) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self(Error::new(
            ErrorKind::Invalid,
            format!(
                "the file is damaged or is not a spill store ({cause}); restore it or use another path"
            ),
        ))
    }

    pub(super) fn at(self, path: &Path) -> Error {
        self.0.in_store(path.display())
    }
}

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        use io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};
        use redb::Error::{
            Corrupted, DatabaseAlreadyOpen, Io, TableDoesNotExist, TableTypeMismatch,
        };

        let (kind, message) = match error.into() {
            DatabaseAlreadyOpen => (
                ErrorKind::InUse,
                "it is already open, in this process or another; close it there (a `Handle` \
                 keeps it open) or give each pool its own file"
                    .to_owned(),
            ),
            Io(error) => match error.kind() {
                InvalidData | UnexpectedEof => return Self::invalid(error),
                StorageFull | QuotaExceeded | FileTooLarge => {
                    (ErrorKind::Full, format!("{error}; make room on the disk"))
                }
                _ => (ErrorKind::Unavailable, error.to_string()),
            },
            error @ (Corrupted(_) | TableDoesNotExist(_) | TableTypeMismatch(_)) => {
                return Self::invalid(error);
            }
            error => (ErrorKind::Unavailable, error.to_string()),
        };
        Self(Error::new(kind, message))
    }
}
