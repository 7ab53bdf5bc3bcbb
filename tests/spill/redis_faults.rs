//! A Redis that is full, overloaded, restricted, set up badly or behind TLS.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use ringpool::spill::store::{Outcome, Record, Settlement, Store};
use ringpool::spill::{ErrorKind, KeyState, Mode, RedisStore, Usage};
use ringpool::{Options, Pool};

use crate::backend::{Backend, DONE, Shortcuts, append, assert_nothing_to_claim, claim, settle};
use crate::common::{Latch, PATIENCE, wait_until};
use crate::rig::{Order, Rig, order, spill, wait_until_done};
use crate::server::{LEASE, Server};

fn claim_all(store: &mut RedisStore, count: usize) -> Vec<ringpool::spill::store::Delivery> {
    let mut claimed = Vec::new();
    wait_until("all are claimed", || {
        let claim = store.claim(usize::MAX, usize::MAX).unwrap().deliveries;
        let bytes: usize = claim.iter().map(|taken| taken.record.body.len()).sum();
        assert!(
            claim.len() <= 1024 && bytes <= 12_000_000,
            "{} of {bytes} bytes",
            claim.len()
        );
        claimed.extend(claim);
        claimed.len() == count
    });
    claimed
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_full_of_expired_keys_recovers() {
    let server = Server::start();
    let mut store = server.open();
    let keys = (0..3000).map(|n| Record::new(format!("{n:02000}"), []));
    store.append(&Vec::from_iter(keys)).unwrap();
    let remember = Duration::from_secs(2);
    let claimed = claim_all(&mut store, 3000);
    let done = claimed
        .iter()
        .map(|taken| Settlement::new(taken, Outcome::Done { remember }));
    store.settle(&Vec::from_iter(done)).unwrap();

    server.run::<()>(&["CONFIG", "SET", "maxmemory", "4mb"]);
    let new = [Record::new("new", [])];
    assert_eq!(store.append(&new).unwrap_err().kind(), ErrorKind::Full);
    wait_until("there is room again", || store.append(&new).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn large_tasks_are_claimed_a_few_at_a_time() {
    let server = Server::start();
    let mut store = server.open().lease(PATIENCE);
    for key in 0..10 {
        store
            .append(&[Record::new(key.to_string(), vec![7; 4_000_000])])
            .unwrap();
    }
    let keys = claim_all(&mut store, 10)
        .into_iter()
        .map(|taken| taken.record.key);
    assert_eq!(String::from_iter(keys), "0123456789");
}

#[test]
#[ignore = "needs redis-server"]
fn many_claims_are_taken_renewed_and_settled_in_pages() {
    let server = Server::start();
    let (mut store, mut other) = (server.open(), server.open().lease(2 * LEASE));
    store
        .append(&Vec::from_iter(
            (0..2500).map(|n| Record::new(n.to_string(), [])),
        ))
        .unwrap();
    let claimed = claim_all(&mut store, 2500);
    let start = Instant::now();
    wait_until("the lease would have run out", || {
        assert_nothing_to_claim(&mut store);
        assert_nothing_to_claim(&mut other);
        start.elapsed() > 3 * LEASE
    });
    let stream = "ringpool:{test}:stream";
    let idle: Vec<redis::Value> = server.run(&[
        "XPENDING", stream, "ringpool", "IDLE", "2500", "-", "+", "1",
    ]);
    assert_eq!(idle, []);
    store
        .settle(&Vec::from_iter(
            claimed.iter().map(|taken| Settlement::new(taken, DONE)),
        ))
        .unwrap();
    assert_eq!(store.usage().unwrap(), Usage::default());
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_loses_tasks_is_refused_unless_that_is_accepted() {
    for (setting, bad, good) in [
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
        ("appendonly", "no", "yes"),
    ] {
        let server = Server::start_with(&[&format!("--{setting}"), bad]);
        let error = RedisStore::open(&server.url(), "test").unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Unsafe);
        assert!(
            text.contains(good) && text.contains("open_accepting_loss"),
            "{text}"
        );
        assert_eq!(server.run::<u64>(&["DBSIZE"]), 0);

        let store = RedisStore::open_accepting_loss(&server.url(), "test").unwrap();
        let rig = Rig::new(spill(store).mode(Mode::Always));
        rig.store([1]);
        assert!(rig.handle.status().unwrap().warning.unwrap().contains(good));
        assert_eq!(
            ["store_unsafe", "store_shared"].map(|name| rig.figure(name)),
            [1, 1]
        );
        server.run::<()>(&["CONFIG", "SET", setting, good]);
        wait_until("the gauge clears", || rig.figure("store_unsafe") == 0);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_becomes_unsafe_confirms_nothing_more() {
    let server = Server::start();
    let mut store = server.open();
    server.run::<()>(&["CONFIG", "SET", "appendonly", "no"]);
    wait_until("it is noticed", || {
        store.status().unwrap().warning.is_some()
    });
    let refused = store.append(&[Record::new("a", [])]).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsafe);
}

/// `WAITAOF` came with Redis 7.2.
#[test]
#[ignore = "needs redis-server"]
fn a_lazy_sync_is_waited_for_or_else_reported() {
    let server = Server::start_with(&["--appendfsync", "everysec"]);
    let mut store = server.open();
    let warning = store.status().unwrap().warning;
    server.run::<()>(&["CONFIG", "RESETSTAT"]);
    append(&mut store, &["a"]);
    let has_waited = server
        .run::<String>(&["INFO", "commandstats"])
        .contains("cmdstat_waitaof");
    let can_wait =
        server.run::<[redis::Value; 1]>(&["COMMAND", "INFO", "WAITAOF"]) != [redis::Value::Nil];
    assert_eq!(
        (has_waited, warning.is_none()),
        (can_wait, can_wait),
        "{warning:?}"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_comes_back_empty_is_reported_once_and_takes_tasks_again() {
    let (server, latch) = (Server::start(), Latch::default());
    let spill = spill(server.open()).mode(Mode::Always);
    let (handle, held) = (spill.handle(), latch.clone());
    let builder = Pool::single("orders", 8).priorities(2).policy(spill);
    let pool = builder.build_with(move |_| {
        let held = held.clone();
        move |_: Order| held.wait()
    });
    let (pool, urgent) = (pool.unwrap(), Options::new().priority(1));
    (0..2).for_each(|id| _ = pool.submit_with(order(id), urgent).unwrap());
    wait_until("both are in flight", || pool.stats().replayed == 2);
    server.run::<()>(&["FLUSHALL"]);

    pool.submit(order(2)).unwrap();
    let error = handle.wait_durable(PATIENCE).unwrap_err();
    assert!(error.to_string().contains("has lost tasks"), "{error}");
    assert_eq!(
        handle.store_error().map(|error| error.kind()),
        Some(ErrorKind::Lost)
    );
    latch.open();
    wait_until("what was in memory has run", || pool.stats().completed == 3);
    pool.submit_with(order(3), urgent).unwrap();
    handle.wait_durable(PATIENCE).unwrap();
    wait_until_done(&handle, "3");
    assert!(handle.store_error().is_none());
    let figures = pool.remote().figures();
    let losses = figures.iter().find(|figure| figure.name == "store_losses");
    assert_eq!(losses.unwrap().value, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_comes_back_from_an_old_snapshot_is_reported() {
    let mut server = Server::start_with(&["--appendonly", "no"]);
    let store = &mut RedisStore::open_accepting_loss(&server.url(), "test").unwrap();
    append(store, &["saved"]);
    server.run::<()>(&["SAVE"]);
    append(store, &["lost"]);
    server.restart();
    wait_until("it reconnects", || {
        store.status().unwrap_err().kind() == ErrorKind::Lost
    });
    assert_eq!(store.usage().unwrap().pending, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_takes_no_writes_can_be_read() {
    let breakages: [fn(&Server); 2] = [
        |server| {
            server.run(&[
                "REPLICAOF",
                "127.0.0.1",
                server.url().rsplit(':').next().unwrap(),
            ])
        },
        |server| {
            // A snapshot cannot be renamed onto a directory.
            let (_, directory): (String, String) = server.run(&["CONFIG", "GET", "dir"]);
            std::fs::create_dir(format!("{directory}/dump.rdb")).unwrap();
            server.run::<()>(&["CONFIG", "SET", "save", "3600 1"]);
            server.run(&["BGSAVE"])
        },
    ];
    for (breakage, answer) in breakages.into_iter().zip(["replica", "MISCONF"]) {
        let server = Server::start();
        let mut store = server.open();
        append(&mut store, &["a"]);
        breakage(&server);
        wait_until("writes fail", || {
            let written = store.append(&[Record::new("a", "a")]);
            written.is_err_and(|error| error.to_string().contains(answer))
        });
        let mut store = RedisStore::open_existing(&server.url(), "test").unwrap();
        assert_eq!(store.list_pending(None, 9).unwrap().len(), 1);
        assert_eq!(store.list_dead(None, 9).unwrap(), []);
        assert_eq!(store.state("a").unwrap(), KeyState::Pending { attempts: 0 });
    }
}

/// The rule that the manual gives for the store's user.
fn documented_rule() -> Vec<&'static str> {
    let page = include_str!("../../docs/spill.md");
    let (_, rule) = page
        .split_once("ACL SETUSER ringpool on >PASSWORD")
        .unwrap();
    rule.split_once("```")
        .unwrap()
        .0
        .split_whitespace()
        .filter(|&word| word != "\\")
        .collect()
}

#[test]
#[ignore = "needs redis-server"]
fn a_command_that_is_denied_for_a_while_strands_nothing() {
    let server = Server::start();
    let set = |rules: &[&str]| server.run::<()>(&[&["ACL", "SETUSER", "app"], rules].concat());
    set(&["on", ">secret"]);
    set(&documented_rule());
    let url = server.url().replace("//", "//app:secret@") + "/3";
    let store = &mut RedisStore::open(&url, "test").unwrap();

    for command in documented_rule()
        .into_iter()
        .filter(|word| word.starts_with('+'))
    {
        // Each step is tried without the command, and repeated with it.
        let mut step =
            |act: &mut dyn FnMut(&mut RedisStore) -> Result<(), ringpool::spill::Error>| {
                set(&[&command.replace('+', "-")]);
                let denied = act(store);
                set(&[command]);
                if let Err(error) = denied {
                    assert!(error.to_string().contains("let this user run"), "{error}");
                    wait_until("it works again", || act(store).is_ok());
                }
            };
        let mut record = Record::new(command, "body");
        record.priority = 1;
        step(&mut |store| store.append(std::slice::from_ref(&record)).map(drop));
        let (attempts, after) = (1, Duration::ZERO);
        let error = "no".to_owned();
        for outcome in [
            Outcome::Retry { attempts, after },
            Outcome::Release,
            Outcome::Dead { attempts, error },
            DONE,
        ] {
            let mut claimed = Vec::new();
            step(&mut |store| {
                store
                    .claim(1, usize::MAX)
                    .map(|claim| claimed = claim.deliveries)
            });
            assert_eq!(claimed.len(), 1, "{command} {outcome:?}");
            step(&mut |store| store.settle(&[Settlement::new(&claimed[0], outcome.clone())]));
            step(&mut |store| store.list_pending(None, 1).map(drop));
            step(&mut |store| store.requeue(command).map(drop));
        }
        assert_eq!(store.state(command).unwrap(), KeyState::Done);
        assert_eq!(store.status().unwrap().usage, Usage::default());
    }
    assert_eq!(
        server.run::<u64>(&["DBSIZE"]),
        0,
        "the URL names database 3"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_pool_on_a_frozen_server_drops_within_seconds() {
    let server = Server::start();
    let rig = Rig::paused(spill(server.open()).mode(Mode::Always));
    rig.store(0..10);
    wait_until("some are held", || rig.started() == [0]);
    server.run::<()>(&["CLIENT", "PAUSE", "600000", "ALL"]);
    rig.pool.submit(order(10)).unwrap();
    rig.pool.shutdown();
    rig.resume();
    // Two calls of 2 s each, and room for a busy machine.
    assert!(rig.pool.await_termination(Duration::from_secs(8)));
}

/// Stopping and continuing a process interrupts its reads, as a signal with a handler does.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs redis-server"]
fn a_read_that_a_signal_interrupts_is_repeated() {
    use rustix::process::{Pid, Signal, kill_process};

    use crate::child::{Child, inherited_store, this_binary};

    if let Some(mut store) = inherited_store() {
        for round in 0..30 {
            let records =
                Vec::from_iter((0..1000).map(|n| Record::new(format!("{round}-{n}"), [])));
            assert_eq!(store.append(&records).unwrap(), [true; 1000]);
        }
        return;
    }
    let server = Server::start();
    let mut child = Child::spawn(this_binary(), server.url(), &std::env::temp_dir());
    wait_until("the child ends", || {
        for signal in [Signal::STOP, Signal::CONT] {
            kill_process(Pid::from_child(&child.0), signal).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
        child.0.try_wait().unwrap().is_some()
    });
    child.assert_succeeds();
}

#[test]
fn the_advice_fits_the_answer() {
    for (answer, advice) in [
        (
            "LOADING Redis is loading the dataset in memory",
            "has loaded its data",
        ),
        (
            "READONLY You can't write against a read only replica.",
            "use the primary",
        ),
        (
            "NOPERM this user has no permissions to run the 'evalsha' command",
            "let this user run",
        ),
        ("NOAUTH Authentication required.", "password"),
        ("BUSY Redis is busy running a script.", "finished a script"),
        ("MOVED 3999 127.0.0.1:1", "Cluster"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let server = thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            write!(client, "-{answer}\r\n").unwrap();
            drop(client.read_to_end(&mut Vec::new()));
        });
        let error = RedisStore::open_accepting_loss(&url, "test")
            .unwrap_err()
            .to_string();
        assert!(error.contains(advice) && !error.contains("URL"), "{error}");
        server.join().unwrap();
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs redis-server"]
fn a_unix_socket_works() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("redis.sock").display().to_string();
    let _server = Server::start_with(&["--unixsocket", &socket]);
    let store = &mut RedisStore::open(&format!("redis+unix://{socket}"), "test").unwrap();
    append(store, &["a"]);
    let [a] = claim(store, ["a"]);
    settle(store, &a, DONE);
}

#[cfg(not(feature = "spill-redis-tls"))]
#[test]
fn a_tls_url_names_the_feature() {
    let error = RedisStore::open("rediss://:hunter2@127.0.0.1:1", "test").unwrap_err();
    let text = error.to_string();
    assert!(
        text.contains("spill-redis-tls") && !text.contains("hunter2"),
        "{text}"
    );
}

#[cfg(feature = "spill-redis-tls")]
#[test]
#[ignore = "needs redis-server"]
fn tls_works_and_checks_the_certificate() {
    use std::process::Command;

    use crate::child::{Child, inherited_store, this_binary};

    if let Some(mut store) = inherited_store() {
        let record = Record::new("a", vec![7; 1 << 20]);
        store.append(std::slice::from_ref(&record)).unwrap();
        return assert_eq!(claim(&mut *store, ["a"])[0].record, record);
    }
    let directory = tempfile::tempdir().unwrap();
    let [certificate, key] =
        ["crt", "key"].map(|name| directory.path().join(name).display().to_string());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let mut openssl = Command::new("openssl");
    openssl
        .args(request.split_whitespace())
        .args(["-out", &certificate, "-keyout", &key]);
    assert!(openssl.output().unwrap().status.success());
    let port = crate::redis_server::free_port().to_string();
    let server = Server::start_with(&[
        "--tls-port",
        &port,
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ]);
    let url = format!("rediss://127.0.0.1:{port}");

    let error = RedisStore::open(&url, "test").unwrap_err();
    assert!(error.to_string().contains("SSL_CERT_FILE"), "{error}");
    let mut trusting = this_binary();
    trusting.env("SSL_CERT_FILE", &certificate);
    Child::spawn(trusting, url, directory.path()).assert_succeeds();
    assert_eq!(server.open().usage().unwrap().pending, 1);
}
