//! The Redis Streams store.

mod session;

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};

use self::session::Session;
use super::store::{Claim, Delivery, Outcome, Record, Settlement};
use super::{DeadLetter, Error, ErrorKind, KeyState, Store, Usage, time};

/// How often an idle host looks for tasks that others have added or left.
const POLL: Duration = Duration::from_millis(50);
const SHORTEST_LEASE: Duration = Duration::from_millis(200);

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
}

impl RedisStore {
    /// Opens the store called `name` on the server at `url`, creating it if need be.
    ///
    /// The URL is `redis://[user:password@]host[:port][/db]` or `redis+unix:///path`.
    ///
    /// # Errors
    ///
    /// If the URL is bad, the server cannot be reached, or the store has a newer format.
    pub fn open(url: &str, name: &str) -> Result<Self, Error> {
        let mut store = Self {
            session: Session::new(url, name)?,
            lease: Duration::from_secs(30),
            renewed: None,
            held: HashSet::new(),
        };
        store.usage()?;
        Ok(store)
    }

    /// How long another host must be silent before this one takes over its tasks. Use the same
    /// value on every host. The default is 30 s, and anything under 200 ms counts as 200 ms.
    ///
    /// A handler may run for longer than this: claims are renewed by another thread.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        // A released entry looks idle since 1970, so a lease must stay well short of that.
        self.lease = lease.clamp(SHORTEST_LEASE, Duration::from_secs(1 << 30));
        self
    }

    fn renew_if_due(&mut self) -> Result<(), Error> {
        if self.renewed.is_none_or(|at| at.elapsed() >= self.lease / 4) {
            self.session.call::<()>("renew", |call| {
                call.arg(time::millis(self.lease));
                for &id in &self.held {
                    call.arg(entry_id(id));
                }
            })?;
            self.renewed = Some(Instant::now());
        }
        Ok(())
    }

    fn take(&mut self, max: usize) -> Result<Vec<Delivery>, Error> {
        let reply = self.session.call("claim", |call| {
            call.arg(count(max)).arg(time::millis(self.lease));
        });
        let rows: Vec<(String, String, Vec<u8>, u32, bool)> =
            reply.inspect_err(|_| self.renewed = None)?;
        let mut deliveries = Vec::with_capacity(rows.len());
        for (entry, key, body, attempts, requeued) in rows {
            let id = parse_entry_id(&entry).ok_or_else(|| {
                Error::new(
                    ErrorKind::Invalid,
                    format!("{entry:?} is not a stream entry id"),
                )
                .in_store(self.session.place())
            })?;
            // A lease that lapsed can bring back a task that is still running here.
            if self.held.insert(id) {
                deliveries.push(Delivery {
                    id,
                    record: Record { key, body },
                    attempts,
                    requeued,
                });
            }
        }
        Ok(deliveries)
    }

    fn on_key<R: redis::FromRedisValue>(&mut self, operation: &str, key: &str) -> Result<R, Error> {
        self.session.call(operation, |call| {
            call.arg(key);
        })
    }
}

fn entry_id(id: u128) -> String {
    format!("{}-{}", id >> 64, id as u64)
}

fn parse_entry_id(text: &str) -> Option<u128> {
    let (time, sequence) = text.split_once('-')?;
    Some((time.parse::<u128>().ok()? << 64) | sequence.parse::<u128>().ok()?)
}

/// A count that both Redis and Lua hold exactly.
fn count(n: usize) -> u32 {
    n.try_into().unwrap_or(u32::MAX)
}

impl Store for RedisStore {
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error> {
        self.session.call("append", |call| {
            for record in records {
                call.arg(&record.key).arg(&record.body);
            }
        })
    }

    fn claim(&mut self, max: usize) -> Result<Claim, Error> {
        self.renew_if_due()?;
        let deliveries = if max == 0 {
            Vec::new()
        } else {
            self.take(max)?
        };
        Ok(Claim {
            deliveries,
            again_in: Some(POLL),
        })
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        self.session.call::<()>("settle", |call| {
            for Settlement { id, key, outcome } in settlements {
                call.arg(entry_id(*id)).arg(key);
                match outcome {
                    Outcome::Done { remember } => {
                        call.arg("done").arg(0).arg(time::millis(*remember))
                    }
                    Outcome::Retry { attempts, after } => {
                        call.arg("retry").arg(attempts).arg(time::millis(*after))
                    }
                    Outcome::Dead { attempts, error } => call.arg("dead").arg(attempts).arg(error),
                    Outcome::Release => call.arg("release").arg(0).arg(0),
                };
            }
        })?;
        for settlement in settlements {
            self.held.remove(&settlement.id);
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
        let (pending, dead, bytes) = self.session.call("usage", |_| {})?;
        Ok(Usage {
            pending,
            dead,
            bytes,
        })
    }

    fn dead_letters(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        let start = after.map_or_else(|| "-".to_owned(), |key| format!("({key}"));
        let rows: Vec<(String, u32, String)> = self.session.call("dead_letters", |call| {
            call.arg(start).arg(count(limit));
        })?;
        Ok(rows
            .into_iter()
            .map(|(key, attempts, error)| DeadLetter::new(key, attempts, error))
            .collect())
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
