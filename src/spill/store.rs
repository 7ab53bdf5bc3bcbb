//! What a store must do. Needed only to write one of your own.

use std::path::Path;
use std::time::Duration;

use super::{Entry, Error, ErrorKind, KeyState, Status};

/// Added to a task's level in its [`Record::priority`], to have it claimed before the backlog. A
/// store can add records only at the back of a priority.
pub(super) const AHEAD: u8 = 128;

/// Durable storage for spilled tasks.
///
/// A store holds opaque bodies under unique keys. A key is *pending* from [`append`] until it is
/// [`settle`]d as done or dead. Each call is atomic, and is durable when it returns `Ok`. A call
/// that returns `Err` may or may not have taken effect, and is made again, so a store must be able
/// to recover from an error and must tolerate a repeat. No call may wait without a time limit.
///
/// A store that finds records gone fails one call with [`ErrorKind::Lost`].
///
/// A store that has only the required methods, and ignores [`Record::priority`],
/// [`Record::arrival`], [`Record::serial`], [`Claim::revoked`], [`Delivery::interrupted`], [`Delivery::age`] and
/// [`Settlement::error`], loses no task. Each of those says what it adds.
///
/// [`append`]: Store::append
/// [`settle`]: Store::settle
pub trait Store: Send + 'static {
    /// Adds the records at the back, in order, and says for each whether it was added. One whose
    /// key has any state but [`KeyState::Unknown`] is not.
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error>;

    /// Hands out up to `max` pending records that are due and that nobody holds, oldest first, and
    /// stops after the one that brings their bodies to `bytes`. They are held until they are
    /// settled or the holder dies. `max` may be 0.
    ///
    /// Higher priorities should come first, and retries should not keep first attempts out.
    fn claim(&mut self, max: usize, bytes: usize) -> Result<Claim, Error>;

    /// Records what became of claimed records. Each affects only itself, and one that was settled
    /// already is ignored.
    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error>;

    /// The state of a key.
    fn state(&mut self, key: &str) -> Result<KeyState, Error>;

    /// How much the store holds, from every process that has used it. It is called before every
    /// claim.
    fn status(&mut self) -> Result<Status, Error>;

    /// Up to `limit` dead letters in the byte order of their keys, starting past `after`. Only an
    /// empty page means that there are no more.
    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error>;

    /// Applies the remedy to each key, and says for each whether it had a record that it applies to.
    fn mend(&mut self, remedy: Remedy<'_>, keys: &[String]) -> Result<Vec<bool>, Error>;

    /// Like [`list_dead`](Self::list_dead), for pending records, in an order of the store's own.
    fn list_pending(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        let _ = (after, limit);
        let message = "this spill store cannot list its records; implement `Store::list_pending`";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Claims records that are to be given up: those of the lowest priority from `level` up,
    /// oldest first, whether or not they are due. By default it finds only what `claim` does.
    fn seize(&mut self, level: u8, max: usize, bytes: usize) -> Result<Vec<Delivery>, Error> {
        let _ = level;
        Ok(self.claim(max, bytes)?.deliveries)
    }

    /// The file that the store is in, if only one process can open it. Other processes then reach
    /// it through this one, by [`Handle::open`](super::Handle::open).
    fn file(&self) -> Option<&Path> {
        None
    }
}

/// Lets a function take either a store or one that is chosen at run time.
impl<S: Store> From<S> for Box<dyn Store> {
    fn from(store: S) -> Self {
        Box::new(store)
    }
}

/// What whoever is on call does to a record, by [`Store::mend`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy<'a> {
    /// Make a dead letter pending again, at the back and with no attempts.
    Requeue,
    /// Delete a dead letter, and forget its key.
    Remove,
    /// Make a dead letter of a pending record, with this error. If it is held, its holder's claim
    /// is [revoked](Claim::revoked).
    Bury(&'a str),
}

/// A task on its way into a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The idempotency key.
    pub key: String,
    /// The encoded task.
    pub body: Vec<u8>,
    /// Higher numbers are claimed first. It is the task's level, plus 128 for one that must go
    /// before the backlog. It is 0 again after a [requeue](Remedy::Requeue).
    pub priority: u8,
    /// The state in which [`append`](Store::append) adds it.
    pub arrival: Arrival,
    /// Whether the key sorts after every earlier one with its prefix, is given to no other task, and
    /// will not be remembered. A store then need not look it up, except to know a repeated call.
    pub serial: bool,
}

impl Record {
    /// Makes a record of priority 0 that is ready to be claimed.
    pub fn new(key: impl Into<String>, body: impl Into<Vec<u8>>) -> Self {
        Self {
            key: key.into(),
            body: body.into(),
            priority: 0,
            arrival: Arrival::Ready,
            serial: false,
        }
    }
}

/// The state in which a record enters a store.
///
/// A store may treat any variant as [`Ready`](Self::Ready). The record is then claimed early, and
/// gets to the same state by being settled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arrival {
    /// Pending, and due.
    #[default]
    Ready,
    /// Pending, and not handed out before this time has passed.
    After(Duration),
    /// A dead letter.
    Dead {
        /// How many attempts failed.
        attempts: u32,
        /// The last error.
        error: String,
    },
}

/// The result of [`Store::claim`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The records now held by the caller.
    pub deliveries: Vec<Delivery>,
    /// When to call `claim` again even if nothing else happens: a retry falls due, a lease needs
    /// renewing, or another host may have added work.
    pub again_in: Option<Duration>,
    /// The ids of earlier deliveries that the caller holds no longer. They will not begin, or be
    /// tried again.
    pub revoked: Vec<u128>,
}

impl Claim {
    /// Makes a claim.
    pub fn new(deliveries: Vec<Delivery>, again_in: Option<Duration>) -> Self {
        Self {
            deliveries,
            again_in,
            revoked: Vec::new(),
        }
    }
}

/// A claimed record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The store's own name for this claim, to be passed back in a [`Settlement`].
    pub id: u128,
    /// The record as it was appended, but [`Ready`](Arrival::Ready) and not `serial`.
    pub record: Record,
    /// How many attempts have failed.
    pub attempts: u32,
    /// Whether the record has been a dead letter.
    pub requeued: bool,
    /// Whether a holder died with it, and it has not been retried since. It may be what ended that
    /// process, so its attempt is counted first, by [`Outcome::Started`].
    pub interrupted: bool,
    /// How long ago it was stored or requeued. `max_wait` goes by this for a requeued record, and a
    /// flush need not wait for one that came after it.
    pub age: Option<Duration>,
}

impl Delivery {
    /// Makes a delivery that is not [`interrupted`](Self::interrupted), and has no age.
    pub fn new(id: u128, record: Record, attempts: u32, requeued: bool) -> Self {
        Self {
            id,
            record,
            attempts,
            requeued,
            interrupted: false,
            age: None,
        }
    }
}

/// What became of a [`Delivery`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settlement {
    /// The delivery's id.
    pub id: u128,
    /// The delivery's key.
    pub key: String,
    /// What to do with the record.
    pub outcome: Outcome,
    /// The cause of an [`Outcome::Retry`], to be shown as [`Entry::error`].
    pub error: Option<String>,
}

impl Settlement {
    /// Settles `delivery` with `outcome`.
    pub fn new(delivery: &Delivery, outcome: Outcome) -> Self {
        Self {
            id: delivery.id,
            key: delivery.record.key.clone(),
            outcome,
            error: None,
        }
    }
}

/// What a store does with a settled record.
///
/// Treat a variant that you do not know as [`Release`](Self::Release), which loses nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
    /// Note the attempts, and keep the claim: another settlement follows. Only a delivery that is
    /// [`interrupted`](Delivery::interrupted) gets this.
    Started {
        /// How many attempts will have failed if the holder dies now.
        attempts: u32,
    },
}
