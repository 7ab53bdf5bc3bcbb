//! What an error from the server means, and what to do about it.

use redis::RedisError;

use crate::spill::{Error, ErrorKind};

const PERMIT: &str = "let this user run the commands that the manual lists, on the store's keys";

pub(super) fn explain(error: &RedisError) -> Error {
    use ErrorKind::{Full, Invalid, Lost, NotFound, Unavailable};

    let text = error.to_string();
    let version = error.detail().and_then(|detail| detail.parse().ok());
    let (kind, advice) = match (error.code().unwrap_or_default(), version) {
        ("NEWERFORMAT", Some(found)) => return Error::newer_format(found),
        ("NOSTORE", _) => {
            return Error::new(
                NotFound,
                "there is no such store; check its name and database",
            );
        }
        ("VANISHED", _) => {
            return Error::new(
                Lost,
                "the server has lost tasks that it had confirmed: it was flushed, or came back \
                 without its latest writes. The store takes tasks again",
            );
        }
        ("OOM", _) => (Full, "raise maxmemory or let the store drain"),
        ("MISCONF", _) => (Full, "make room on the server's disk, or mend it"),
        ("WRONGTYPE" | "BUSYGROUP" | "NOGROUP", _) => (
            Invalid,
            "something else has changed its keys; restore them or use another name",
        ),
        ("LOADING", _) => (Unavailable, "wait until the server has loaded its data"),
        ("BUSY", _) => (Unavailable, "wait until the server has finished a script"),
        ("READONLY" | "MASTERDOWN", _) => (Unavailable, "this is a replica; use the primary"),
        ("NOREPLICAS", _) => (
            Unavailable,
            "the server is waiting for its replicas; mend them",
        ),
        ("MOVED" | "ASK" | "CLUSTERDOWN", _) => (
            Unavailable,
            "Cluster redirections are not followed; use the node that has the store's keys",
        ),
        ("NOAUTH" | "WRONGPASS", _) => (Unavailable, "give the right user name and password"),
        ("NOPERM", _) => (Unavailable, PERMIT),
        // How Redis 7.0, and later ones, word a denial inside a script.
        _ if text.contains("The user executing the script") || text.contains("ACL failure") => {
            (Unavailable, PERMIT)
        }
        _ if text.contains("certificate") => (
            Unavailable,
            "use the name in the server's certificate, and set SSL_CERT_FILE for a private CA",
        ),
        _ if error.is_timeout() => (Unavailable, "the server did not answer in time"),
        _ => (
            Unavailable,
            "check the URL, and that Redis 7.0 or later is running there",
        ),
    };
    Error::new(kind, format!("{text}; {advice}"))
}
