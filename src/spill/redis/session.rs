//! The calling of `store.lua`, through a connection that is made again after each error.

use redis::{Cmd, FromRedisValue, RedisResult, Script, Value};

use super::advice::explain;
use super::connection::{Connection, Server};
use crate::spill::{Error, FORMAT_VERSION};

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
    server: Server,
    connection: Option<Connection>,
    name: String,
    consumer: String,
    may_create: bool,
    /// A server past `maxmemory` refuses this one before it starts.
    growing: Source,
    /// This one still runs then, since it is what drains the store.
    draining: Source,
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
        Ok(Self {
            server: Server::parse(url).map_err(|error| error.in_store(format_args!("{name:?}")))?,
            connection: None,
            name: name.to_owned(),
            consumer: format!("{}-{}", std::process::id(), crate::spill::unique_name()),
            may_create,
            growing: Source::new("#!lua"),
            draining: Source::new("#!lua flags=allow-oom"),
        })
    }

    /// Where the store is, without the URL's password.
    pub(super) fn place(&self) -> String {
        format!("{:?} on Redis at {}", self.name, self.server.address())
    }

    pub(super) fn call<R: FromRedisValue>(
        &mut self,
        operation: &str,
        arguments: impl FnOnce(&mut Cmd),
    ) -> Result<R, Error> {
        let source = if operation == "append" {
            &self.growing
        } else {
            &self.draining
        };
        let mut call = redis::cmd("EVALSHA");
        call.arg(&source.hash).arg(KEYS.len());
        for key in KEYS {
            call.arg(format!("ringpool:{{{}}}:{key}", self.name));
        }
        call.arg(FORMAT_VERSION).arg(&self.consumer);
        arguments(call.arg(self.may_create).arg(operation));

        // A connection is not kept after an error: it may be broken, or lead to a demoted primary.
        let connection = self.connection.take();
        let reply = connection
            .map_or_else(|| self.server.connect(), Ok)
            .and_then(|mut connection| {
                let reply = R::from_redis_value(evaluate(&mut connection, &call, source)?)?;
                self.connection = Some(connection);
                Ok(reply)
            });
        reply.map_err(|error| explain(&error).in_store(self.place()))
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
