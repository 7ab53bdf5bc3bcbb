//! What is particular to the Redis store: several hosts, and a server that misbehaves.

use std::time::{Duration, Instant};

use ringpool::spill::store::{Outcome, Record, Store};
use ringpool::spill::{ErrorKind, KeyState, RedisStore, Usage};

use crate::backend::{
    Backend, DONE, Shortcuts, append, assert_nothing_to_claim, claim, dead, settle,
};
use crate::common::wait_until;
use crate::server::{LEASE, Server};

const STREAM: &str = "ringpool:{test}:stream";

#[test]
fn a_bad_url_is_refused_without_its_password() {
    let error = RedisStore::open("mysql://user:hunter2@127.0.0.1", "test").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_is_used_and_never_shown() {
    let server = Server::start();
    server.run::<()>(&["CONFIG", "SET", "requirepass", "hunter2"]);
    let open = |password| {
        RedisStore::open(
            &server.url().replace("//", &format!("//:{password}@")),
            "test",
        )
    };
    let shown = format!(
        "{:?} {}",
        open("hunter2").unwrap(),
        open("hunter3").unwrap_err()
    );
    assert!(
        shown.contains("127.0.0.1") && !shown.contains("hunter"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_newer_format_is_refused() {
    let server = Server::start();
    let mut store = server.open();
    server.run::<()>(&["HSET", "ringpool:{test}:meta", "version", "4"]);
    for error in [
        store.claim(1, usize::MAX).unwrap_err(),
        RedisStore::open(&server.url(), "test").unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::NewerFormat, "{error}");
        assert!(error.to_string().contains("version 4"), "{error}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_live_host_keeps_its_claims_past_the_lease() {
    let server = Server::start();
    let (mut first, mut second) = (server.open(), server.open());
    append(&mut first, &["a", "b"]);
    claim(&mut first, ["a"]);
    claim(&mut second, ["b"]);
    let start = Instant::now();
    wait_until("two leases have passed", || {
        assert_nothing_to_claim(&mut first);
        assert_nothing_to_claim(&mut second);
        start.elapsed() > 2 * LEASE
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_host_that_was_taken_over_can_only_report_success() {
    let server = Server::start();
    let (mut silent, mut live) = (server.open(), server.open());
    append(&mut silent, &["a", "b"]);
    let [a, b] = claim(&mut silent, ["a", "b"]);
    claim(&mut live, ["a", "b"]);

    assert_nothing_to_claim(&mut silent);
    settle(&mut silent, &a, dead(1, "too late"));
    settle(&mut silent, &b, DONE);
    assert_eq!(live.state("a").unwrap(), KeyState::Pending { attempts: 0 });
    assert_eq!(live.state("b").unwrap(), KeyState::Done);
}

#[test]
#[ignore = "needs redis-server"]
fn a_claim_whose_reply_was_lost_is_handed_out_again() {
    let server = Server::start();
    let mut store = server.open().lease(Duration::MAX);
    append(&mut store, &["a", "b"]);
    claim(&mut store, ["a"]);
    // The server delivers "b" to this host's name, and the host sees only a broken connection.
    let pending: Vec<(String, String, u64, u64)> =
        server.run(&["XPENDING", STREAM, "ringpool", "-", "+", "1"]);
    server.run::<()>(&[
        "XREADGROUP",
        "GROUP",
        "ringpool",
        &pending[0].1,
        "STREAMS",
        STREAM,
        ">",
    ]);
    server.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(
        store.claim(1, usize::MAX).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    claim(&mut store, ["b"]);
}

#[test]
#[ignore = "needs redis-server"]
fn claims_and_records_survive_a_restart() {
    let mut server = Server::start();
    let mut store = server.open();
    append(&mut store, &["a", "b", "c"]);
    let [a, _] = claim(&mut store, ["a", "b"]);
    server.restart();
    wait_until("the store reconnects", || store.usage().is_ok());
    settle(&mut store, &a, DONE);
    claim(&mut store, ["c"]);
    claim(&mut server.open(), ["b", "c"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_lost_its_data_is_set_up_again() {
    let server = Server::start();
    let mut store = server.open();
    server.run::<()>(&["FLUSHALL"]);
    assert_eq!(store.status().unwrap_err().kind(), ErrorKind::Lost);
    append(&mut store, &["a"]);
    claim(&mut store, ["a"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_out_of_memory_refuses_records_but_still_drains() {
    let server = Server::start();
    let mut store = server.open();
    append(&mut store, &["a"]);
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let error = store.append(&[Record::new("b", Vec::new())]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Full, "{error}");

    let mut store = server.open();
    let [a] = claim(&mut store, ["a"]);
    settle(&mut store, &a, DONE);
    assert_eq!(store.usage().unwrap(), Usage::default());
}

#[test]
#[ignore = "needs redis-server"]
fn finished_work_and_dead_hosts_leave_nothing_behind() {
    let server = Server::start();
    let (mut dead_host, mut store) = (server.open(), server.open());
    append(&mut dead_host, &["a"]);
    claim(&mut dead_host, ["a"]);
    let [a] = claim(&mut store, ["a"]);
    settle(
        &mut store,
        &a,
        Outcome::Done {
            remember: Duration::ZERO,
        },
    );

    wait_until("the dead host's consumer is deleted", || {
        assert_nothing_to_claim(&mut store);
        server
            .run::<Vec<redis::Value>>(&["XINFO", "CONSUMERS", STREAM, "ringpool"])
            .len()
            == 1
    });
    assert_eq!(server.run::<u64>(&["XLEN", STREAM]), 0);
    assert_eq!(
        server.run::<u64>(&["DBSIZE"]),
        2,
        "only the stream and its meta remain"
    );
}
