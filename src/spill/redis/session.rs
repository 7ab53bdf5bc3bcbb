//! The connection to the server, and the calling of `store.lua` through it.

use std::time::Duration;

use redis::{
    Client, Connection, FromRedisValue, RedisError, RedisResult, Script, ScriptInvocation,
};

use crate::spill::{Error, ErrorKind, FORMAT_VERSION};

/// The longest wait for a TCP connection, and for each read or write on any.
const TIMEOUT: Duration = Duration::from_secs(2);

/// In the order that `store.lua` unpacks them.
const KEYS: [&str; 9] = [
    "meta", "stream", "bodies", "attempts", "requeued", "retries", "dead", "errors", "done",
];

pub(super) struct Session {
    client: Client,
    connection: Option<Connection>,
    name: String,
    consumer: String,
    /// A server past `maxmemory` refuses this one before it starts.
    growing: Script,
    /// This one still runs then, since it is what drains the store.
    draining: Script,
}

impl Session {
    pub(super) fn new(url: &str, name: &str) -> Result<Self, Error> {
        let client = Client::open(url).map_err(|error| {
            let message = format!("bad Redis URL ({error}); use the form redis://host:port");
            Error::new(ErrorKind::Invalid, message).in_store(format_args!("{name:?}"))
        })?;
        let source = include_str!("store.lua");
        Ok(Self {
            client,
            connection: None,
            name: name.to_owned(),
            consumer: format!("{}-{}", std::process::id(), crate::spill::unique_name()),
            growing: Script::new(&format!("#!lua\n{source}")),
            draining: Script::new(&format!("#!lua flags=allow-oom\n{source}")),
        })
    }

    /// Where the store is, without the URL's password.
    pub(super) fn place(&self) -> String {
        format!(
            "{:?} on Redis at {}",
            self.name,
            self.client.get_connection_info().addr()
        )
    }

    pub(super) fn call<R: FromRedisValue>(
        &mut self,
        operation: &str,
        arguments: impl FnOnce(&mut ScriptInvocation),
    ) -> Result<R, Error> {
        let script = if operation == "append" {
            &self.growing
        } else {
            &self.draining
        };
        let mut call = script.prepare_invoke();
        for key in KEYS {
            call.key(format!("ringpool:{{{}}}:{key}", self.name));
        }
        arguments(call.arg(FORMAT_VERSION).arg(&self.consumer).arg(operation));

        // A connection is not kept after an error: it may be broken, or lead to a demoted primary.
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let mut connection = connection.map_err(|error| self.explain(&error))?;
        let reply = call
            .invoke(&mut connection)
            .map_err(|error| self.explain(&error))?;
        self.connection = Some(connection);
        Ok(reply)
    }

    fn connect(&self) -> RedisResult<Connection> {
        let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
        // The client clears both timeouts once it has connected.
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    fn explain(&self, error: &RedisError) -> Error {
        let version = error.detail().and_then(|detail| detail.parse().ok());
        let (kind, advice) = match (error.code(), version) {
            (Some("NEWERFORMAT"), Some(found)) => {
                return Error::newer_format(found).in_store(self.place());
            }
            (Some("OOM"), _) => (ErrorKind::Full, "raise maxmemory or let the store drain"),
            (Some("MISCONF"), _) => (
                ErrorKind::Full,
                "make room on the server's disk, or mend it",
            ),
            (Some("WRONGTYPE" | "BUSYGROUP" | "NOGROUP"), _) => (
                ErrorKind::Invalid,
                "something else has changed its keys; restore them or use another name",
            ),
            _ if error.is_timeout() => {
                (ErrorKind::Unavailable, "the server did not answer in time")
            }
            _ => (
                ErrorKind::Unavailable,
                "check the URL, and that Redis 7.0 or later is running there",
            ),
        };
        Error::new(kind, format!("{error}; {advice}")).in_store(self.place())
    }
}
