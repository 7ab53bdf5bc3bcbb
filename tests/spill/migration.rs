//! From the older formats. `fixture.rs` checks what a migrated store holds.

use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use ringpool::spill::store::Store;
use ringpool::spill::{Handle, KeyState, RedbStore, Usage};

use crate::backend::{Backend, DONE, File, Shortcuts, claim, settle};
use crate::child::{Child, STORE, this_binary};
use crate::common::wait_until;

const FORMAT_1: &[u8] = include_bytes!("fixtures/v1.redb");

const FORMAT_2: &[u8] = include_bytes!("fixtures/v2.redb");

fn version(path: &Path) -> u64 {
    let read = Database::open(path).unwrap();
    let meta = TableDefinition::<&str, u64>::new("ringpool-meta");
    let meta = read.begin_read().unwrap().open_table(meta).unwrap();
    meta.get("version").unwrap().unwrap().value()
}

#[test]
fn a_kill_during_the_migration_leaves_a_whole_file() {
    let files = || (0..4).map(|number| format!("{number}.redb"));
    if env::var(STORE).is_ok() {
        fs::write("started", "").unwrap();
        return files().for_each(|name| drop(RedbStore::open(name).unwrap()));
    }
    let (mut random, mut versions) = (fastrand::Rng::with_seed(2), Vec::new());
    for round in 0..30 {
        let directory = tempfile::tempdir().unwrap();
        let paths = || files().map(|name| directory.path().join(name));
        let (old, usage) = match round % 2 {
            0 => (FORMAT_1, Usage::new(2, 1, 81)),
            _ => (FORMAT_2, crate::fixture::second_usage()),
        };
        paths().for_each(|path| fs::write(path, old).unwrap());
        let child = Child::spawn(this_binary(), "", directory.path());
        wait_until("it starts", || directory.path().join("started").exists());
        if round == 0 {
            child.assert_succeeds();
        } else {
            thread::sleep(Duration::from_micros(random.u64(..30_000)));
            drop(child);
        }
        for path in paths() {
            let mut store = RedbStore::open_existing(&path).unwrap();
            assert_eq!(store.usage().unwrap(), usage);
            drop(store);
            versions.push(version(&path));

            let store = &mut RedbStore::open(&path).unwrap();
            assert_eq!(store.state("1").unwrap(), KeyState::Done);
            assert!(store.status().unwrap().oldest.is_some());
            for _ in 0..usage.pending {
                let [oldest] = &store.seize(0, 1, 1).unwrap()[..] else {
                    panic!("a record is missing");
                };
                settle(store, oldest, DONE);
            }
            assert_eq!(store.status().unwrap().oldest, None);
        }
    }
    assert!(
        [1, 2, 3].iter().all(|version| versions.contains(version)),
        "{versions:?}"
    );
}

#[test]
fn looking_into_a_file_and_mending_it_leave_its_format() {
    let file = File::new();
    fs::write(file.path(), FORMAT_1).unwrap();
    let store = Handle::new(RedbStore::open_existing(file.path()).unwrap());
    assert_eq!(store.list_pending(None, 9).unwrap().len(), 2);
    assert_eq!(store.list_dead(None, 9).unwrap()[0].dead_at, None);
    assert_eq!(store.requeue_all().unwrap(), 1);
    drop(store);
    assert_eq!(version(&file.path()), 1);

    assert!(claim(&mut file.open(), ["3", "4", "2"])[2].requeued);
    assert_eq!(version(&file.path()), 3);
}

#[cfg(feature = "spill-redis")]
mod mixed_fleet {
    use redis::{Client, FromRedisValue, RedisResult, Script};
    use ringpool::spill::RedisStore;

    use super::*;
    use crate::rig::{Rig, spill};
    use crate::server::Server;

    /// Calls the first release's own script, as one of its hosts does.
    fn old_host<R: FromRedisValue>(server: &Server, arguments: &[&str]) -> RedisResult<R> {
        let script = Script::new(concat!("#!lua\n", include_str!("fixtures/v1.lua")));
        let mut call = script.prepare_invoke();
        for key in "meta stream bodies attempts requeued retries dead errors done".split(' ') {
            call.key(format!("ringpool:{{test}}:{key}"));
        }
        call.arg(1).arg("old-host").arg(arguments);
        call.invoke(&mut Client::open(server.url())?.get_connection()?)
    }

    type Claimed = Vec<(String, String, Vec<u8>, u32, bool)>;

    /// Order 1 is done, 2 dead, 3 to be retried, 4 given back, 5 held and 6 untouched.
    fn fill(server: &Server) {
        for id in 1..=6_u8 {
            let body = format!("\x01{}{}\0", "\0".repeat(17), char::from(id));
            old_host::<()>(server, &["append", &id.to_string(), &body]).unwrap();
        }
        let claimed: Claimed = old_host(server, &["claim", "5", "1000"]).unwrap();
        let endings = [
            ("done", "600000"),
            ("dead", "no"),
            ("retry", "0"),
            ("release", "0"),
        ];
        for ((id, key, ..), (outcome, detail)) in claimed.iter().zip(endings) {
            old_host::<()>(server, &["settle", id, key, outcome, "1", detail]).unwrap();
        }
    }

    #[test]
    #[ignore = "needs redis-server"]
    fn the_first_new_host_stops_the_old_ones_and_takes_over_their_tasks() {
        let mut server = Server::start();
        fill(&server);
        drop(server.open());
        server.restart();
        for call in [
            &["append", "7", ""][..],
            &["claim", "1", "1000"],
            &["renew", "1000"],
        ] {
            let error = old_host::<()>(&server, call).unwrap_err();
            assert_eq!(
                (error.code(), error.detail()),
                (Some("NEWERFORMAT"), Some("3"))
            );
        }

        let rig = Rig::new(spill(server.open()));
        assert_eq!(rig.state(1), KeyState::Done);
        assert!(rig.handle.requeue("2").unwrap());
        rig.await_drained();
        let mut ran = rig.started();
        ran.sort_unstable();
        assert_eq!(ran, [2, 3, 4, 5, 6]);
        assert_eq!(rig.handle.usage().unwrap(), Usage::default());
    }

    #[test]
    #[ignore = "needs redis-server"]
    fn looking_into_a_store_and_mending_it_leave_old_hosts_running() {
        let server = Server::start();
        fill(&server);
        let store = Handle::new(RedisStore::open_existing(&server.url(), "test").unwrap());
        assert_eq!(store.status().unwrap().usage.pending, 4);
        assert_eq!(store.list_pending(None, 9).unwrap().len(), 4);
        assert_eq!(store.list_dead(None, 9).unwrap().len(), 1);
        assert_eq!(store.requeue_all().unwrap(), 1);

        let claimed: Claimed = old_host(&server, &["claim", "9", "600000"]).unwrap();
        assert_eq!(
            Vec::from_iter(claimed.iter().map(|row| &row.1)),
            ["4", "6", "2", "3"]
        );
    }
}
