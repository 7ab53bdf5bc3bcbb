//! Real processes. Each test runs this binary again, and the child takes the test's other branch.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use ringpool::spill::store::Store;
use ringpool::spill::{ErrorKind, Mode, RedbStore};
use ringpool::{Admission, Pool};

use crate::backend::{Backend, File, append, claim};
use crate::child::{Child, Journal, STORE, this_binary};
use crate::common::{PATIENCE, wait_until};
use crate::rig::{Order, Rig, order, spill};

/// Submits faster than it handles, until it is killed.
fn confirm_orders_for_ever(store: impl Store) {
    let spill = spill(store).in_flight(16);
    let handle = spill.handle();
    let pool = Pool::builder("child")
        .workers(3)
        .capacity(2)
        .policy(spill)
        .build_with(|_| {
            |order: Order| {
                // Uneven, so that orders finish out of order.
                thread::sleep(Duration::from_millis(u64::from(order.id % 7)));
                Journal("handled".into()).add(order.id);
            }
        });
    let pool = pool.unwrap();
    let first = fs::read_to_string("first").unwrap().parse::<u32>().unwrap();
    for group in (first..).step_by(10) {
        let spills = |&id: &u32| {
            pool.submit(order(id))
                .is_ok_and(|how| how == Admission::Deferred)
        };
        let spilled: Vec<u32> = (group..group + 10).filter(spills).collect();
        handle.wait_durable(PATIENCE).unwrap();
        spilled
            .into_iter()
            .for_each(|id| Journal("confirmed".into()).add(id));
        thread::sleep(Duration::from_millis(2));
    }
}

fn kill_many_times(backend: &impl Backend, store: &str) {
    let directory = tempfile::tempdir().unwrap();
    let [confirmed, handled] =
        ["confirmed", "handled"].map(|name| Journal(directory.path().join(name)));
    let mut random = fastrand::Rng::with_seed(9);
    for life in 0..30 {
        fs::write(
            directory.path().join("first"),
            (life * 10_000_000).to_string(),
        )
        .unwrap();
        let before = confirmed.read().len();
        let mut child = Child::spawn(this_binary(), store, directory.path());
        // Every third one is killed while it is still creating, opening or repairing the store.
        if life % 3 != 0 {
            wait_until("the child confirms an order", || {
                assert!(
                    child.0.try_wait().unwrap().is_none(),
                    "the child ended by itself"
                );
                confirmed.read().len() > before
            });
        }
        thread::sleep(Duration::from_micros(random.u64(..40_000)));
    }

    let owed = &confirmed.read() - &handled.read();
    assert!(!owed.is_empty(), "the kills should have left work undone");
    let rig = Rig::new(spill(backend.open()));
    rig.await_drained();
    assert_eq!(
        &owed - &BTreeSet::from_iter(rig.started()),
        BTreeSet::new(),
        "confirmed and never handled"
    );
}

#[test]
fn kill_9_loses_no_confirmed_task_on_redb() {
    if let Ok(path) = env::var(STORE) {
        return confirm_orders_for_ever(RedbStore::open(path).unwrap());
    }
    let file = File::new();
    kill_many_times(&file, file.path().to_str().unwrap());
}

/// Each child is a host that dies holding claims, which the next ones must take over.
#[cfg(feature = "spill-redis")]
#[test]
#[ignore = "needs redis-server"]
fn kill_9_loses_no_confirmed_task_on_redis() {
    use crate::server::{LEASE, Server};

    if let Ok(url) = env::var(STORE) {
        return confirm_orders_for_ever(
            ringpool::spill::RedisStore::open(&url, "test")
                .unwrap()
                .lease(LEASE),
        );
    }
    let server = Server::start();
    kill_many_times(&server, &server.url());
}

#[test]
fn a_second_process_is_refused_and_damages_nothing() {
    if let Ok(path) = env::var(STORE) {
        let error = RedbStore::open(path).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InUse);
        return assert!(
            error.to_string().contains("spill.redb: it is already open"),
            "{error}"
        );
    }
    let file = File::new();
    let mut store = file.open();
    append(&mut store, &["before"]);
    // The child's failed attempt, and this one, must not release the lock for the next.
    RedbStore::open(file.path()).unwrap_err();
    for _ in 0..2 {
        Child::spawn(this_binary(), file.path(), &env::temp_dir()).assert_succeeds();
    }
    append(&mut store, &["after"]);
    drop(store);
    claim(&mut file.open(), ["before", "after"]);
}

/// A limit on file size stands in for the disk: past it, the kernel fails redb's real writes.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_hands_tasks_back_until_there_is_room() {
    use ringpool::Reason;
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Ok(path) = env::var(STORE) else {
        // The signal that comes with the error must not end the child.
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "trap '' XFSZ; exec \"$0\" \"$@\""])
            .arg(env::current_exe().unwrap());
        let file = File::new();
        return Child::spawn(shell, file.path(), &env::temp_dir()).assert_succeeds();
    };
    let rig = Rig::paused(
        spill(RedbStore::open(&path).unwrap())
            .mode(Mode::Always)
            .staging(8),
    );
    let unlimited = getrlimit(Resource::Fsize);
    setrlimit(
        Resource::Fsize,
        Rlimit {
            current: Some(1 << 20),
            ..unlimited
        },
    )
    .unwrap();
    let big = |id| Order {
        id,
        note: "x".repeat(50_000),
    };
    let mut taken = 0;
    wait_until("the disk is full", || {
        taken += u32::from(rig.pool.submit(big(taken)).is_ok());
        rig.figure("store_errors") >= 3
    });
    assert_eq!(rig.handle.store_error().unwrap().kind(), ErrorKind::Full);
    rig.assert_refuses(big(taken), Reason::SpillFull);
    assert_eq!(
        rig.handle.wait_durable(Duration::ZERO).unwrap_err().kind(),
        ErrorKind::TimedOut
    );

    setrlimit(Resource::Fsize, unlimited).unwrap();
    wait_until("it recovers", || rig.pool.submit(big(taken)).is_ok());
    rig.handle.wait_durable(PATIENCE).unwrap();
    rig.resume();
    rig.await_drained();
    assert_eq!(rig.started(), Vec::from_iter(0..=taken));
}
