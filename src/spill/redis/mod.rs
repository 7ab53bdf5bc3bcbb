//! The Redis Streams store.

mod advice;
mod connection;
mod listing;
mod safety;
mod session;
#[cfg(feature = "spill-redis-tls")]
mod tls;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::{Duration, Instant};

use self::session::Session;
use super::store::{Arrival, Claim, Delivery, Outcome, Record, Remedy, Settlement};
use super::{
    DeadLetter, Entry, Error, ErrorKind, KeyState, PAGE_BYTES, Status, Store, Usage, time,
};

/// How often an idle host looks for tasks that others have added or left.
const POLL: Duration = Duration::from_millis(50);
const SHORTEST_LEASE: Duration = Duration::from_millis(200);
/// The longest time between renewals, which also find the claims that were revoked.
const RENEW_WITHIN: Duration = Duration::from_secs(1);
/// The most records that one script claims, renews, settles or lists.
const PAGE: usize = 1024;

/// A [`Store`] on a Redis stream with a consumer group, which several hosts can share.
///
/// Each stored task goes to one host. A host renews its claims while it lives, and the others take
/// them over once the [`lease`](Self::lease) has run out. After an error the store reconnects. Each
/// read or write waits two seconds at most.
///
/// The server must be Redis 7.0 or later. Set `appendonly yes`, `appendfsync always` and
/// `maxmemory-policy noeviction`.
///
/// ```no_run
/// use std::time::Duration;
/// use ringpool::spill::RedisStore;
///
/// let store = RedisStore::open("redis://127.0.0.1:6379", "orders")?.lease(Duration::from_secs(10));
/// # Ok::<(), ringpool::spill::Error>(())
/// ```
pub struct RedisStore {
    session: Session,
    lease: Duration,
    /// `None` when the server may disagree with `held`, because a reply was lost.
    renewed: Option<Instant>,
    /// The ids that were handed out and are not settled, and whether each can still be revoked.
    held: HashMap<u128, bool>,
    revoked: Vec<u128>,
    /// A claim is split evenly between retries and first attempts. This says whether retries get
    /// the extra record of the next one whose size is odd.
    retries_first: bool,
    accepts_loss: bool,
}

impl RedisStore {
    /// Opens the store called `name` on the server at `url`, creating or upgrading it if need be.
    ///
    /// The URL is `redis://[user:password@]host[:port][/db]` or `redis+unix:///path`. With the
    /// feature `spill-redis-tls` it can start with `rediss://`.
    ///
    /// # Errors
    ///
    /// If the URL is bad, the server cannot be reached, or the store has a newer format. It is
    /// [`Unsafe`](ErrorKind::Unsafe) if the server has no append-only file or evicts keys, and so
    /// is each later commit for as long as that is so.
    pub fn open(url: &str, name: &str) -> Result<Self, Error> {
        let mut store = Self::new(Session::new(url, name, true)?);
        store.check_safety()?;
        store.sweep()?;
        Ok(store)
    }

    /// Like [`open`](Self::open), but takes a server that loses confirmed tasks when it is killed
    /// or full. The status then has a warning, and the `store_unsafe` gauge is 1.
    pub fn open_accepting_loss(url: &str, name: &str) -> Result<Self, Error> {
        let mut store = Self::new(Session::new(url, name, true)?);
        store.accepts_loss = true;
        store.sweep()?;
        Ok(store)
    }

    /// Opens a store to inspect or mend it. It is never created, and it keeps an older format until
    /// tasks are stored or claimed through it.
    ///
    /// # Errors
    ///
    /// If the URL is bad, the server cannot be reached, or the store is missing or has a newer format.
    pub fn open_existing(url: &str, name: &str) -> Result<Self, Error> {
        let mut store = Self::new(Session::new(url, name, false)?);
        store.status()?;
        Ok(store)
    }

    fn new(session: Session) -> Self {
        Self {
            session,
            lease: Duration::from_secs(30),
            renewed: None,
            held: HashMap::new(),
            revoked: Vec::new(),
            retries_first: true,
            accepts_loss: false,
        }
    }

    /// How long another host must be silent before this one takes over its tasks. Use the same
    /// value on every host. The default is 30 s, and anything under 200 ms counts as 200 ms.
    ///
    /// A handler may run for longer than this: claims are renewed by another thread.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        // An entry that format 1 released looks idle since 1970, so a lease stays short of that.
        self.lease = lease.clamp(SHORTEST_LEASE, Duration::from_secs(1 << 30));
        self
    }

    /// Says whether a commit must wait for the server's sync.
    fn check_safety(&mut self) -> Result<bool, Error> {
        if self.accepts_loss {
            return Ok(false);
        }
        let safety = self.session.safety()?;
        let Some(hazard) = &safety.hazard else {
            return Ok(safety.can_await_sync);
        };
        let message = format!("{hazard}, or open the store with `RedisStore::open_accepting_loss`");
        Err(Error::new(ErrorKind::Unsafe, message).in_store(self.session.place()))
    }

    fn sweep(&mut self) -> Result<(), Error> {
        self.session.call("sweep", |_| {})
    }

    fn renew_if_due(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.session.has_lost_records) {
            // The copies that are in memory are the only ones left, so they must run.
            self.held
                .values_mut()
                .for_each(|revocable| *revocable = false);
        }
        let period = RENEW_WITHIN.min(self.lease / 4);
        if self.renewed.is_some_and(|at| at.elapsed() < period) {
            return Ok(());
        }
        let began = Instant::now();
        let levels: Vec<u8> = self.session.call("drop_silent_hosts", |call| {
            call.arg(time::millis(self.lease));
        })?;
        let mut ours = HashSet::new();
        (levels.into_iter()).try_for_each(|level| self.renew(level, &mut ours))?;
        for (id, revocable) in &mut self.held {
            if !ours.contains(id) && std::mem::take(revocable) {
                self.revoked.push(*id);
            }
        }
        self.renewed = Some(began);
        Ok(())
    }

    /// Renews this host's claims in one stream, and gives back those whose reply was lost.
    fn renew(&mut self, level: u8, ours: &mut HashSet<u128>) -> Result<(), Error> {
        let mut start = "-".to_owned();
        loop {
            let ids: Vec<String> = self.session.call("renew", |call| {
                call.arg(level).arg(&start).arg(PAGE);
            })?;
            let mut unknown = Vec::new();
            for id in &ids {
                let EntryId(id) = EntryId::parse(level, id, &self.session)?;
                ours.insert(id);
                if !self.held.contains_key(&id) {
                    unknown.push(Settlement {
                        id,
                        key: String::new(),
                        outcome: Outcome::Release,
                        error: None,
                    });
                }
            }
            self.send(&unknown)?;
            match ids.get(PAGE - 1) {
                Some(last) => start = format!("({last}"),
                None => return Ok(()),
            }
        }
    }

    /// `last` is the operation's own argument.
    fn take(
        &mut self,
        operation: &str,
        (max, bytes): (usize, usize),
        last: usize,
    ) -> Result<Vec<Delivery>, Error> {
        if max == 0 {
            return Ok(Vec::new());
        }
        let reply = self.session.call(operation, |call| {
            let lease = time::millis(self.lease);
            call.arg(max)
                .arg(bytes.min(PAGE_BYTES))
                .arg(lease)
                .arg(last);
        });
        type Row = (u8, String, String, Vec<u8>, u32, bool, bool, u64);
        let rows: Vec<Row> = reply.inspect_err(|_| self.renewed = None)?;
        let mut deliveries = Vec::with_capacity(rows.len());
        for (priority, id, key, body, attempts, requeued, interrupted, age) in rows {
            let EntryId(id) = EntryId::parse(priority, &id, &self.session)?;
            // A lease that lapsed can bring back a task that is still running here.
            if self.held.insert(id, true).is_none() {
                let record = Record {
                    priority,
                    ..Record::new(key, body)
                };
                deliveries.push(Delivery {
                    id,
                    record,
                    attempts,
                    requeued,
                    interrupted,
                    age: Some(Duration::from_millis(age)),
                });
            }
        }
        Ok(deliveries)
    }

    fn send(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        settlements.chunks(PAGE).try_for_each(|page| {
            self.session.call("settle", |call| {
                for settlement in page {
                    let cause = settlement.error.as_deref().unwrap_or_default();
                    let (outcome, attempts, wait, error) = match settlement.outcome {
                        Outcome::Done { remember } => ("done", 0, remember, ""),
                        Outcome::Retry { attempts, after } => ("retry", attempts, after, cause),
                        Outcome::Dead {
                            attempts,
                            ref error,
                        } => ("dead", attempts, Duration::ZERO, &**error),
                        Outcome::Started { attempts } => ("started", attempts, Duration::ZERO, ""),
                        Outcome::Release => ("release", 0, Duration::ZERO, ""),
                    };
                    let id = EntryId(settlement.id);
                    call.arg(id.level())
                        .arg(id.to_string())
                        .arg(&settlement.key);
                    call.arg(outcome)
                        .arg(attempts)
                        .arg(time::millis(wait))
                        .arg(error);
                }
            })
        })
    }

    fn bury(&mut self, key: &str, error: &str) -> Result<bool, Error> {
        // If this host holds it, its next claim finds that out.
        self.renewed = None;
        let mut from = (u8::MAX, "-".to_owned());
        loop {
            let (found, next) = self.session.call("bury", |call| {
                call.arg(key).arg(error).arg(&from);
            })?;
            match next {
                Some(next) => from = next,
                None => return Ok(found),
            }
        }
    }
}

/// A stream entry: 8 bits of priority, 56 of time and 64 of sequence number.
#[derive(Clone, Copy)]
struct EntryId(u128);

impl EntryId {
    fn parse(level: u8, text: &str, session: &Session) -> Result<Self, Error> {
        let parts = text.split_once('-').and_then(|(time, sequence)| {
            let time = time.parse::<u128>().ok().filter(|time| time >> 56 == 0)?;
            Some((time << 64) | u128::from(sequence.parse::<u64>().ok()?))
        });
        let invalid = || {
            let message = format!("{text:?} is not a stream entry id");
            Error::new(ErrorKind::Invalid, message).in_store(session.place())
        };
        Ok(Self(
            (u128::from(level) << 120) | parts.ok_or_else(invalid)?,
        ))
    }

    fn level(self) -> u8 {
        (self.0 >> 120) as u8
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", (self.0 << 8) >> 72, self.0 as u64)
    }
}

/// As `store.lua` reads it.
fn arrival_of(record: &Record) -> String {
    match (record.priority, &record.arrival) {
        (0, Arrival::Ready) => String::new(),
        (level, Arrival::Ready) => format!("{level} ready 0 "),
        (level, Arrival::After(delay)) => format!("{level} after {} ", time::millis(*delay)),
        (level, Arrival::Dead { attempts, error }) => format!("{level} dead {attempts} {error}"),
    }
}

impl Store for RedisStore {
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error> {
        let awaits_sync = self.check_safety()?;
        let added = self.session.call("append", |call| {
            for record in records {
                call.arg(&record.key)
                    .arg(&record.body)
                    .arg(arrival_of(record));
            }
        });
        let added = added.inspect_err(|error| {
            // The memory may be full of expired keys, which a script that is refused cannot delete.
            if error.kind() == ErrorKind::Full {
                drop(self.sweep());
            }
        })?;
        if awaits_sync && !self.session.request(safety::await_sync)? {
            let message = "the server did not sync its append-only file in time; set `appendfsync \
                           always`, or mend its disk";
            return Err(Error::new(ErrorKind::Unavailable, message).in_store(self.session.place()));
        }
        Ok(added)
    }

    fn claim(&mut self, max: usize, bytes: usize) -> Result<Claim, Error> {
        self.renew_if_due()?;
        let max = max.min(PAGE);
        let retries = (max + usize::from(self.retries_first)) / 2;
        self.retries_first ^= max % 2 == 1;
        let deliveries = self.take("claim", (max, bytes), retries)?;
        let taken: usize = deliveries.iter().map(|taken| taken.record.body.len()).sum();
        let cut_short = deliveries.len() == PAGE || taken >= PAGE_BYTES;
        Ok(Claim {
            deliveries,
            again_in: Some(if cut_short { Duration::ZERO } else { POLL }),
            revoked: std::mem::take(&mut self.revoked),
        })
    }

    fn seize(&mut self, level: u8, max: usize, bytes: usize) -> Result<Vec<Delivery>, Error> {
        self.renew_if_due()?;
        self.take("seize", (max.min(PAGE), bytes), level.into())
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        self.send(settlements)?;
        for settlement in settlements {
            if !matches!(settlement.outcome, Outcome::Started { .. }) {
                self.held.remove(&settlement.id);
            }
        }
        Ok(())
    }

    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        let (state, attempts, error): (String, u32, String) =
            self.session.call("state", |call| _ = call.arg(key))?;
        Ok(match state.as_str() {
            "pending" => KeyState::Pending { attempts },
            "done" => KeyState::Done,
            "dead" => KeyState::Dead(DeadLetter::new(key, attempts, error)),
            _ => KeyState::Unknown,
        })
    }

    fn status(&mut self) -> Result<Status, Error> {
        let safety = self.session.safety()?;
        let warning = safety.hazard.clone().or_else(|| safety.weakness.clone());
        let (pending, dead, bytes, oldest): (_, _, _, Option<u64>) =
            self.session.call("status", |_| {})?;
        Ok(Status {
            usage: Usage::new(pending, dead, bytes),
            oldest: oldest.map(Duration::from_millis),
            warning,
            shared: true,
        })
    }

    fn list_pending(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        listing::pending(&mut self.session, after, limit)
    }

    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        let after = after.map(|entry| &*entry.record.key);
        listing::dead(&mut self.session, after, limit)
    }

    fn mend(&mut self, remedy: Remedy<'_>, keys: &[String]) -> Result<Vec<bool>, Error> {
        let operation = match remedy {
            Remedy::Requeue => "requeue",
            Remedy::Remove => "remove",
            Remedy::Bury(error) => return keys.iter().map(|key| self.bury(key, error)).collect(),
        };
        self.session.call(operation, |call| _ = call.arg(keys))
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("place", &self.session.place())
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
