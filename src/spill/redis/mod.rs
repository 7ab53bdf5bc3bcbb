//! The Redis Streams store.

mod advice;
mod connection;
mod listing;
mod session;
#[cfg(feature = "spill-redis-tls")]
mod tls;

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};

use self::session::Session;
use super::store::{Arrival, Claim, Delivery, Outcome, Record, Settlement};
use super::{
    DeadLetter, Entry, Error, ErrorKind, KeyState, PAGE_BYTES, Status, Store, Usage, time,
};

/// How often an idle host looks for tasks that others have added or left.
const POLL: Duration = Duration::from_millis(50);
const SHORTEST_LEASE: Duration = Duration::from_millis(200);
/// How often the server's eviction policy is looked at.
const POLICY_CHECK: Duration = Duration::from_secs(1);
/// The most records that one script claims, renews, settles or lists.
const PAGE: usize = 1024;

/// A [`Store`] on a Redis stream with a consumer group, which several hosts can share.
///
/// Each stored task goes to one host. A host renews its claims while it lives, and the others take
/// them over once the [`lease`](Self::lease) has run out. After an error the store reconnects. Each
/// read or write waits two seconds at most.
///
/// The server must be Redis 7.0 or later. A commit is as durable as the server makes it: set
/// `appendonly yes`, `appendfsync always` and `maxmemory-policy noeviction`.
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
    held: HashSet<u128>,
    /// A claim is split evenly between retries and first attempts. This says whether retries get
    /// the extra record of the next one whose size is odd.
    retries_first: bool,
    /// The server's `maxmemory-policy`, and when it was read.
    policy: Option<(Instant, String)>,
}

impl RedisStore {
    /// Opens the store called `name` on the server at `url`, creating or upgrading it if need be.
    ///
    /// The URL is `redis://[user:password@]host[:port][/db]` or `redis+unix:///path`. With the
    /// feature `spill-redis-tls` it can start with `rediss://`.
    ///
    /// # Errors
    ///
    /// If the URL is bad, the server cannot be reached, or the store has a newer format.
    pub fn open(url: &str, name: &str) -> Result<Self, Error> {
        let mut store = Self::new(Session::new(url, name, true)?);
        store.sweep()?;
        Ok(store)
    }

    /// Opens a store to inspect or mend it. It is never created, and it keeps an older format until
    /// tasks are stored or claimed through it.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open), and [`NotFound`](ErrorKind::NotFound).
    pub fn open_existing(url: &str, name: &str) -> Result<Self, Error> {
        let mut store = Self::new(Session::new(url, name, false)?);
        store.usage()?;
        Ok(store)
    }

    fn new(session: Session) -> Self {
        Self {
            session,
            lease: Duration::from_secs(30),
            renewed: None,
            held: HashSet::new(),
            retries_first: true,
            policy: None,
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

    fn sweep(&mut self) -> Result<(), Error> {
        self.session.call("sweep", |_| {})
    }

    fn renew_if_due(&mut self) -> Result<(), Error> {
        if self.renewed.is_some_and(|at| at.elapsed() < self.lease / 4) {
            return Ok(());
        }
        let began = Instant::now();
        let levels: Vec<u8> = self.session.call("drop_silent_hosts", |call| {
            call.arg(time::millis(self.lease));
        })?;
        levels.into_iter().try_for_each(|level| self.renew(level))?;
        self.renewed = Some(began);
        Ok(())
    }

    /// Renews this host's claims in one stream, and gives back those whose reply was lost.
    fn renew(&mut self, level: u8) -> Result<(), Error> {
        let mut start = "-".to_owned();
        loop {
            let ids: Vec<String> = self.session.call("renew", |call| {
                call.arg(level).arg(&start).arg(PAGE);
            })?;
            let mut unknown = Vec::new();
            for id in &ids {
                let EntryId(id) = EntryId::parse(level, id, &self.session)?;
                if !self.held.contains(&id) {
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

    fn take(&mut self, max: usize, bytes: usize) -> Result<Vec<Delivery>, Error> {
        let retries = (max + usize::from(self.retries_first)) / 2;
        self.retries_first ^= max % 2 == 1;
        let reply = self.session.call("claim", |call| {
            let lease = time::millis(self.lease);
            call.arg(max).arg(bytes).arg(lease).arg(retries);
        });
        type Row = (u8, String, String, Vec<u8>, u32, bool, bool);
        let rows: Vec<Row> = reply.inspect_err(|_| self.renewed = None)?;
        let mut deliveries = Vec::with_capacity(rows.len());
        for (priority, id, key, body, attempts, requeued, interrupted) in rows {
            let EntryId(id) = EntryId::parse(priority, &id, &self.session)?;
            // A lease that lapsed can bring back a task that is still running here.
            if self.held.insert(id) {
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

    fn measure(&mut self) -> Result<Status, Error> {
        let (pending, dead, bytes, oldest): (_, _, _, Option<u64>) =
            self.session.call("status", |_| {})?;
        Ok(Status {
            oldest: oldest.map(Duration::from_millis),
            shared: true,
            ..Status::new(Usage::new(pending, dead, bytes))
        })
    }

    /// The store's keys never expire, so only the `allkeys` policies can evict them.
    fn warning(&mut self) -> Result<Option<String>, Error> {
        let (_, policy) = match &mut self.policy {
            Some(known) if known.0.elapsed() < POLICY_CHECK => known,
            stale => stale.insert((Instant::now(), self.session.call("policy", |_| {})?)),
        };
        Ok(policy.starts_with("allkeys").then(|| {
            format!(
                "Redis has `maxmemory-policy {policy}`, so it deletes confirmed tasks when its \
                 memory is full; set `noeviction`"
            )
        }))
    }

    fn on_key<R: redis::FromRedisValue>(&mut self, operation: &str, key: &str) -> Result<R, Error> {
        self.session.call(operation, |call| {
            call.arg(key);
        })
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
        let added = self.session.call("append", |call| {
            for record in records {
                call.arg(&record.key)
                    .arg(&record.body)
                    .arg(arrival_of(record));
            }
        });
        added.inspect_err(|error| {
            // The memory may be full of expired keys, which a script that is refused cannot delete.
            if error.kind() == ErrorKind::Full {
                drop(self.sweep());
            }
        })
    }

    fn claim(&mut self, max: usize) -> Result<Claim, Error> {
        self.claim_within(max, usize::MAX)
    }

    fn claim_within(&mut self, max: usize, bytes: usize) -> Result<Claim, Error> {
        self.renew_if_due()?;
        let deliveries = if max == 0 {
            Vec::new()
        } else {
            self.take(max.min(PAGE), bytes.min(PAGE_BYTES))?
        };
        let taken: usize = deliveries.iter().map(|taken| taken.record.body.len()).sum();
        let cut_short = deliveries.len() == PAGE || taken >= PAGE_BYTES;
        Ok(Claim {
            deliveries,
            again_in: Some(if cut_short { Duration::ZERO } else { POLL }),
        })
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
        let (state, attempts, error): (String, u32, String) = self.on_key("state", key)?;
        Ok(match state.as_str() {
            "pending" => KeyState::Pending { attempts },
            "done" => KeyState::Done,
            "dead" => KeyState::Dead(DeadLetter::new(key, attempts, error)),
            _ => KeyState::Unknown,
        })
    }

    fn usage(&mut self) -> Result<Usage, Error> {
        Ok(self.measure()?.usage)
    }

    fn status(&mut self) -> Result<Status, Error> {
        Ok(Status {
            warning: self.warning()?,
            ..self.measure()?
        })
    }

    fn dead_letters(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        let mut letters: Vec<DeadLetter> = Vec::new();
        loop {
            let after = letters.last().map(|last| &*last.key).or(after);
            let page = listing::dead(&mut self.session, after, limit - letters.len(), 0)?;
            let is_last = page.len() < PAGE;
            letters.extend(page.into_iter().map(|entry| {
                DeadLetter::new(
                    entry.record.key,
                    entry.attempts,
                    entry.error.unwrap_or_default(),
                )
            }));
            if is_last {
                return Ok(letters);
            }
        }
    }

    fn list_pending(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        listing::pending(&mut self.session, after, limit)
    }

    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        let after = after.map(|entry| &*entry.record.key);
        listing::dead(&mut self.session, after, limit, PAGE_BYTES)
    }

    fn requeue(&mut self, key: &str) -> Result<bool, Error> {
        self.on_key("requeue", key)
    }

    fn remove_dead_letter(&mut self, key: &str) -> Result<bool, Error> {
        self.on_key("remove_dead_letter", key)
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
