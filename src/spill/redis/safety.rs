//! Whether the server keeps what it has confirmed.

use redis::{Cmd, FromRedisValue, InfoDict, RedisResult, cmd};

use super::connection::Connection;

/// A wait for the server's sync is made in steps, each within the socket's time limit.
const SYNC_STEP_MS: u64 = 1500;
const SYNC_STEPS: usize = 3;

pub(super) struct Safety {
    /// A setting under which a restart, or a full memory, loses confirmed tasks.
    pub(super) hazard: Option<String>,
    /// One under which only a power cut does.
    pub(super) weakness: Option<String>,
    /// Whether `WAITAOF` says when a write is on the disk.
    pub(super) can_await_sync: bool,
}

impl Safety {
    pub(super) fn read(connection: &mut Connection) -> RedisResult<Self> {
        let info: Option<InfoDict> = ask(connection, cmd("INFO").arg("memory").arg("persistence"))?;
        let field = |name| info.as_ref()?.get::<String>(name);
        // The store's keys never expire, so only the `allkeys` policies can evict them.
        let evicts = field("maxmemory_policy").filter(|policy| policy.starts_with("allkeys"));
        let hazard = match (field("aof_enabled").as_deref(), evicts) {
            (_, Some(policy)) => Some(format!(
                "Redis has `maxmemory-policy {policy}`, so it deletes confirmed tasks when its \
                 memory is full; set `noeviction`"
            )),
            (Some("1"), None) => None,
            (Some(_), None) => Some(
                "Redis has no append-only file, so it loses confirmed tasks when it is killed; set \
                 `appendonly yes` and `appendfsync always`"
                    .to_owned(),
            ),
            (None, None) => Some(
                "Redis does not say whether it keeps confirmed tasks; let this user run INFO"
                    .to_owned(),
            ),
        };
        let syncs: Option<(String, String)> =
            ask(connection, cmd("CONFIG").arg("GET").arg("appendfsync"))?;
        let syncs = syncs.map(|(_, value)| value);
        let can_await_sync = hazard.is_none()
            && syncs.as_deref() != Some("no")
            && ask::<(u64, u64)>(connection, cmd("WAITAOF").arg(0).arg(0).arg(1))?.is_some();
        let weakness = syncs.filter(|syncs| syncs != "always" && !can_await_sync).map(|syncs| {
            format!(
                "Redis has `appendfsync {syncs}`, so a power cut loses the tasks that it confirmed \
                 last; set `always`"
            )
        });
        Ok(Self {
            hazard,
            weakness,
            can_await_sync,
        })
    }
}

/// `None` if the server lacks the command, or this user may not run it.
fn ask<R: FromRedisValue>(connection: &mut Connection, command: &Cmd) -> RedisResult<Option<R>> {
    match connection.request(command) {
        Ok(reply) => Ok(R::from_redis_value(reply).ok()),
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Waits until this connection's writes are on the server's disk, and says whether they are.
pub(super) fn await_sync(connection: &mut Connection) -> RedisResult<bool> {
    for _ in 0..SYNC_STEPS {
        let reply = connection.request(cmd("WAITAOF").arg(1).arg(0).arg(SYNC_STEP_MS))?;
        if <(u64, u64)>::from_redis_value(reply)?.0 > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
