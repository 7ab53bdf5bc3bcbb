use std::fmt;

use super::FORMAT_VERSION;

/// Why a store could not be opened or used, or why tasks are not known to be durable.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The store is already open, in this process or another.
    InUse,
    /// The store was written in a newer format than this release reads.
    NewerFormat,
    /// The data is damaged, or is not a spill store.
    Invalid,
    /// The disk, or the server's memory, is full.
    Full,
    /// The store could not be reached, read or written.
    Unavailable,
    /// The time ran out first.
    TimedOut,
    /// A deferred task never reached the store: it went to the pool's `on_loss`, or another policy
    /// took it. Or the store has lost tasks that it had confirmed.
    Lost,
    /// There is no store there, and none was to be created.
    NotFound,
    /// The store, or this build of ringpool, cannot do that.
    Unsupported,
    /// The server is set up so that it can lose confirmed tasks.
    Unsafe,
}

impl Error {
    /// Makes an error, for a [`Store`](super::store::Store) of your own.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn newer_format(found: u64) -> Self {
        Self::new(
            ErrorKind::NewerFormat,
            format!(
                "it has format version {found}, and this release reads up to {FORMAT_VERSION}; \
                 upgrade ringpool"
            ),
        )
    }

    /// Names the store that the error came from.
    pub(super) fn in_store(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("spill store {place}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// As much of a task's error as a store keeps.
pub(super) fn shorten(mut error: String) -> String {
    const LONGEST: usize = 4096;
    let end = (0..=LONGEST).rfind(|&at| error.is_char_boundary(at));
    error.truncate(end.unwrap_or(0));
    error
}
