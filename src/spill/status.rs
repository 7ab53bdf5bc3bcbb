//! What a store reports about its contents.

use std::time::Duration;

/// What a store knows of an idempotency key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyState {
    /// Never stored, or done longer ago than the store remembers.
    Unknown,
    /// Stored, and waiting, running or backing off.
    Pending {
        /// How many attempts have failed.
        attempts: u32,
    },
    /// Its handler succeeded.
    Done,
    /// In the dead letters.
    Dead(DeadLetter),
}

/// A task that will not be tried again unless it is requeued.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The idempotency key.
    pub key: String,
    /// How many times a handler failed on it.
    pub attempts: u32,
    /// The last failure, or why the task could not be run.
    pub error: String,
}

impl DeadLetter {
    /// Makes a dead letter, for a [`Store`](super::store::Store) of your own.
    pub fn new(key: impl Into<String>, attempts: u32, error: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            attempts,
            error: error.into(),
        }
    }
}

/// How much a store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Records that are waiting, running or backing off.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
    /// The total length of the bodies of both.
    pub bytes: u64,
}

impl Usage {
    /// Makes the figures, for a [`Store`](super::store::Store) of your own.
    pub fn new(pending: u64, dead: u64, bytes: u64) -> Self {
        Self {
            pending,
            dead,
            bytes,
        }
    }
}

/// The state of a store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How much it holds.
    pub usage: Usage,
    /// How long the oldest pending record has been stored. `None` if there is none, or if the store
    /// keeps no times.
    pub oldest: Option<Duration>,
    /// A setting under which it can lose confirmed tasks, such as eviction in Redis.
    pub warning: Option<String>,
    /// Whether other hosts can have it open too, and so report the same usage.
    pub shared: bool,
}

impl Status {
    /// Makes a status, for a [`Store`](super::store::Store) of your own. Set the other fields that
    /// it knows.
    pub fn new(usage: Usage) -> Self {
        Self {
            usage,
            ..Self::default()
        }
    }
}
