//! What a store must do. Needed only to write one of your own.

use std::time::Duration;

use super::Error;

/// Durable storage for spilled tasks.
///
/// A store holds opaque bodies under unique keys. A key is *pending* from [`append`] until it is
/// [`settle`]d as done or dead. Each call is atomic, and is durable when it returns `Ok`. A call
/// that returns `Err` may or may not have taken effect, and is made again, so a store must be able
/// to recover from an error and must tolerate a repeat. No call may wait without a time limit.
///
/// [`append`]: Store::append
/// [`settle`]: Store::settle
pub trait Store: Send + 'static {
    /// Adds the records at the back, in order, and says for each whether it was added. One whose
    /// key has any state but [`KeyState::Unknown`] is not.
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error>;

    /// Hands out up to `max` pending records that are due and that nobody holds, oldest first.
    /// They are held until they are settled or the holder dies. `max` may be 0.
    fn claim(&mut self, max: usize) -> Result<Claim, Error>;

    /// Records what became of claimed records. Each affects only itself, and one that was settled
    /// already is ignored.
    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error>;

    /// The state of a key.
    fn state(&mut self, key: &str) -> Result<KeyState, Error>;

    /// How much the store holds, from every process that has used it.
    fn usage(&mut self) -> Result<Usage, Error>;

    /// Up to `limit` dead letters in the byte order of their keys, starting past `after`.
    fn dead_letters(&mut self, after: Option<&str>, limit: usize)
    -> Result<Vec<DeadLetter>, Error>;

    /// Makes a dead letter pending again, at the back and with no attempts. `false` if there is
    /// none with this key.
    fn requeue(&mut self, key: &str) -> Result<bool, Error>;

    /// Deletes a dead letter and forgets its key. `false` if there is none with this key.
    fn remove_dead_letter(&mut self, key: &str) -> Result<bool, Error>;
}

/// A task on its way into a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The idempotency key.
    pub key: String,
    /// The encoded task.
    pub body: Vec<u8>,
}

/// The result of [`Store::claim`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// The records now held by the caller.
    pub deliveries: Vec<Delivery>,
    /// When to call `claim` again even if nothing else happens: a retry falls due, a lease needs
    /// renewing, or another host may have added work.
    pub again_in: Option<Duration>,
}

/// A claimed record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The store's own name for this claim, to be passed back in a [`Settlement`].
    pub id: u128,
    /// The record as it was appended.
    pub record: Record,
    /// How many attempts have failed.
    pub attempts: u32,
    /// Whether the record has been a dead letter.
    pub requeued: bool,
}

/// What became of a [`Delivery`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    /// The delivery's id.
    pub id: u128,
    /// The delivery's key.
    pub key: String,
    /// What to do with the record.
    pub outcome: Outcome,
}

/// What a store does with a settled record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Delete it.
    Done {
        /// How long its key stays [`KeyState::Done`].
        remember: Duration,
    },
    /// Keep it pending, and hand it out again later.
    Retry {
        /// How many attempts have now failed.
        attempts: u32,
        /// The least time before it is handed out.
        after: Duration,
    },
    /// Move it to the dead letters.
    Dead {
        /// How many attempts failed.
        attempts: u32,
        /// The last error.
        error: String,
    },
    /// Give up the claim. The record keeps its place.
    Release,
}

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
    /// Makes a dead letter, for a [`Store`] of your own.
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
pub struct Usage {
    /// Records that are waiting, running or backing off.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
    /// The total length of the bodies of both.
    pub bytes: u64,
}
