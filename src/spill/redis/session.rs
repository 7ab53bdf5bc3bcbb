//! The calling of `store.lua`, through a connection that is made again after each error.

use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, RedisError, RedisResult, Script, Value};

use super::advice::explain;
use super::connection::{Connection, Server};
use super::safety::Safety;
use crate::spill::{Error, ErrorKind, FORMAT_VERSION};

/// How often the server's settings are looked at.
const SAFETY_CHECK: Duration = Duration::from_secs(2);
/// The operations that write nothing.
const READS: [&str; 4] = ["status", "state", "dead_letters", "list_pending"];

/// In the order that `store.lua` unpacks them.
const KEYS: [&str; 14] = [
    "meta",
    "stream",
    "bodies",
    "attempts",
    "requeued",
    "retries",
    "dead",
    "errors",
    "done",
    "levels",
    "priorities",
    "ages",
    "deaths",
    "interrupted",
];

pub(super) struct Session {
    connection: Reconnecting,
    name: String,
    consumer: String,
    may_create: bool,
    /// A server past `maxmemory` refuses this one before it starts.
    growing: Source,
    /// This one still runs then, since it is what drains the store.
    draining: Source,
    /// And this one on a replica, or on a server that cannot write to its disk.
    reading: Source,
    /// When the store was created and how often it has been appended to, by the last reply.
    seen: (u64, u64),
    /// Whether the server has been found to have lost records, until the store has taken that in.
    pub(super) has_lost_records: bool,
    /// What this connection last showed, and when.
    safety: Option<(Instant, Safety)>,
}

struct Source {
    text: String,
    hash: String,
}

impl Source {
    fn new(first_line: &str) -> Self {
        let text = format!("{first_line}\n{}", include_str!("store.lua"));
        let hash = Script::new(&text).get_hash().to_owned();
        Self { text, hash }
    }
}

impl Session {
    pub(super) fn new(url: &str, name: &str, may_create: bool) -> Result<Self, Error> {
        let server =
            Server::parse(url).map_err(|error| error.in_store(format_args!("{name:?}")))?;
        Ok(Self {
            connection: Reconnecting { server, open: None },
            name: name.to_owned(),
            consumer: format!("{}-{}", std::process::id(), crate::spill::unique_name()),
            may_create,
            growing: Source::new("#!lua"),
            draining: Source::new("#!lua flags=allow-oom"),
            reading: Source::new("#!lua flags=no-writes"),
            seen: (0, 0),
            has_lost_records: false,
            safety: None,
        })
    }

    /// Where the store is, without the URL's password.
    pub(super) fn place(&self) -> String {
        format!(
            "{:?} on Redis at {}",
            self.name,
            self.connection.server.address()
        )
    }

    pub(super) fn call<R: FromRedisValue>(
        &mut self,
        operation: &str,
        arguments: impl FnOnce(&mut Cmd),
    ) -> Result<R, Error> {
        let source = match operation {
            "append" => &self.growing,
            _ if READS.contains(&operation) => &self.reading,
            _ => &self.draining,
        };
        let mut call = redis::cmd("EVALSHA");
        call.arg(&source.hash).arg(KEYS.len());
        for key in KEYS {
            call.arg(format!("ringpool:{{{}}}:{key}", self.name));
        }
        call.arg(FORMAT_VERSION).arg(&self.consumer);
        arguments(call.arg(self.may_create).arg(self.seen).arg(operation));

        let reply = self.connection.with(|connection| {
            Ok(FromRedisValue::from_redis_value(evaluate(
                connection, &call, source,
            )?)?)
        });
        match reply.map_err(|error| self.explain(&error)) {
            Ok((born, appends, result)) => {
                self.seen = (born, appends);
                Ok(result)
            }
            Err(error) => {
                if error.kind() == ErrorKind::Lost {
                    (self.seen, self.has_lost_records) = ((0, 0), true);
                }
                Err(error)
            }
        }
    }

    pub(super) fn safety(&mut self) -> Result<&Safety, Error> {
        let safety = match self.safety.take() {
            Some(known) if known.0.elapsed() < SAFETY_CHECK => known,
            _ => (Instant::now(), self.request(Safety::read)?),
        };
        Ok(&self.safety.insert(safety).1)
    }

    pub(super) fn request<R>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> RedisResult<R>,
    ) -> Result<R, Error> {
        let reply = self.connection.with(work);
        reply.map_err(|error| self.explain(&error))
    }

    fn explain(&mut self, error: &RedisError) -> Error {
        // The next connection may lead to a server that is set up otherwise.
        self.safety = None;
        explain(error).in_store(self.place())
    }
}

struct Reconnecting {
    server: Server,
    open: Option<Connection>,
}

impl Reconnecting {
    /// A connection is not kept after an error: it may be broken, or lead to a demoted primary.
    fn with<R>(&mut self, work: impl FnOnce(&mut Connection) -> RedisResult<R>) -> RedisResult<R> {
        let mut connection = self.open.take().map_or_else(|| self.server.connect(), Ok)?;
        let reply = work(&mut connection)?;
        self.open = Some(connection);
        Ok(reply)
    }
}

fn evaluate(connection: &mut Connection, call: &Cmd, source: &Source) -> RedisResult<Value> {
    match connection.request(call) {
        Err(error) if error.code() == Some("NOSCRIPT") => {
            connection.request(redis::cmd("SCRIPT").arg("LOAD").arg(&source.text))?;
            connection.request(call)
        }
        reply => reply,
    }
}
