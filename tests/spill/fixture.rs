//! The released code wrote the stores in `fixtures`. Every later release must open them, so they are
//! never regenerated: a new format adds files.

use std::fs;
use std::sync::mpsc;

use ringpool::Pool;
use ringpool::spill::store::{Record, Store};
use ringpool::spill::{DeadLetter, KeyState, Usage};

use crate::backend::{Backend, File, Shortcuts};
use crate::common::{PATIENCE, wait_until};
use crate::rig::{Order, Rig, spill};

/// Of the keys 1 to 4.
fn first_states() -> [KeyState; 4] {
    [
        KeyState::Done,
        KeyState::Dead(DeadLetter::new("2", 5, "card declined")),
        KeyState::Pending { attempts: 2 },
        KeyState::Pending { attempts: 0 },
    ]
}

#[test]
fn a_store_from_the_first_release_opens_and_runs() {
    let file = File::new();
    fs::write(file.path(), include_bytes!("fixtures/v1.redb")).unwrap();
    let spill = spill(file.open());
    let handle = spill.handle();
    let states = ["1", "2", "3", "4"].map(|key| handle.state(key).unwrap());
    assert_eq!(states, first_states());
    assert_eq!(handle.usage().unwrap(), Usage::new(2, 1, 3 * (18 + 9)));

    let (ran, runs) = mpsc::channel();
    let _pool = Pool::builder("orders")
        .workers(1)
        .capacity(4)
        .policy(spill)
        .build_with(move |_| {
            let ran = ran.clone();
            move |order: Order| ran.send(order).unwrap()
        });
    assert!(handle.requeue("2").unwrap());
    for id in [3, 4, 2] {
        assert_eq!(
            runs.recv_timeout(PATIENCE).unwrap(),
            Order {
                id,
                note: format!("order {id}")
            }
        );
    }
}

#[test]
fn a_header_from_the_first_release_is_read() {
    let file = File::new();
    let mut store = file.open();
    let body = |priority: u8, deadline: u64, start: u64| {
        [
            &[1, priority][..],
            &deadline.to_le_bytes(),
            &start.to_le_bytes(),
            &[7, 0],
        ]
        .concat()
    };
    let far = 1 << 44;
    let records = [
        Record::new("early", body(0, 0, far)),
        Record::new("late", body(0, 1, 0)),
        Record::new("urgent", body(1, 0, 0)),
        Record::new("due", body(0, 0, 1)),
    ];
    store.append(&records).unwrap();

    let rig = Rig::new(spill(store));
    wait_until("one is left", || rig.handle.usage().unwrap().pending == 1);
    let dead = |key, error| KeyState::Dead(DeadLetter::new(key, 0, error));
    let expected = [
        KeyState::Pending { attempts: 0 },
        dead("late", "its deadline passed before it could run"),
        dead(
            "urgent",
            "this pool was not built for its priority or deadline",
        ),
        KeyState::Done,
    ];
    assert_eq!(
        records.map(|record| rig.handle.state(&record.key).unwrap()),
        expected
    );
}

#[cfg(feature = "spill-redis")]
#[test]
#[ignore = "needs redis-server"]
fn keys_from_the_first_release_are_read_on_redis() {
    let server = crate::server::Server::start();
    let body = |id: char| format!("\x01{}{id}\0", "\0".repeat(17));
    let (two, three, four) = (body('\x02'), body('\x03'), body('\x04'));
    let commands: [&[&str]; 9] = [
        &["HSET", "meta", "version", "1", "bytes", "60"],
        &["XGROUP", "CREATE", "stream", "ringpool", "0", "MKSTREAM"],
        &["XADD", "stream", "*", "key", "4"],
        &["HSET", "bodies", "2", &two, "3", &three, "4", &four],
        &["HSET", "attempts", "2", "5", "3", "2"],
        &["HSET", "errors", "2", "card declined"],
        &["ZADD", "retries", "1", "3"],
        &["ZADD", "done", "70368744177664", "1"],
        &["ZADD", "dead", "0", "2"],
    ];
    for command in commands {
        let at = if command[0] == "XGROUP" { 2 } else { 1 };
        let (mut words, key) = (
            command.to_vec(),
            format!("ringpool:{{test}}:{}", command[at]),
        );
        words[at] = &key;
        server.run::<()>(&words);
    }
    let mut store = server.open();
    assert_eq!(
        ["1", "2", "3", "4"].map(|key| store.state(key).unwrap()),
        first_states()
    );
    assert_eq!(store.usage().unwrap(), Usage::new(2, 1, 60));

    let rig = Rig::new(spill(store));
    rig.await_drained();
    assert_eq!(rig.started(), [4, 3]);
}

pub(crate) fn second_usage() -> Usage {
    Usage::new(6, 1, 6 * (31 + 9) + 31 + 18)
}

/// Orders 1 to 4 are as in the first. 5 is in MessagePack, 6 is urgent, and 7 waits for a century.
fn run_the_second_releases(store: impl Store) {
    let spill = spill(store);
    let handle = spill.handle();
    let states = ["1", "2", "3", "4"].map(|key| handle.state(key).unwrap());
    assert_eq!(states, first_states());
    assert_eq!(handle.usage().unwrap(), second_usage());
    let pending = handle.list_pending(None, 9).unwrap();
    let entry = |key| {
        pending
            .iter()
            .find(|entry| entry.record.key == key)
            .unwrap()
    };
    assert_eq!(entry("3").error.as_deref(), Some("the bank is busy"));
    assert_eq!(entry("6").record.priority, 1);
    assert!(handle.list_dead(None, 9).unwrap()[0].dead_at.is_some());

    let (ran, runs) = mpsc::channel();
    let builder = Pool::single("orders", 8).priorities(2).delays(true);
    let _pool = builder.policy(spill).build_with(move |_| {
        let ran = ran.clone();
        move |order: Order| ran.send((order.id, order.note)).unwrap()
    });
    assert!(handle.requeue("2").unwrap());
    let mut ran = [(); 6].map(|()| runs.recv_timeout(PATIENCE).unwrap());
    ran.sort();
    assert_eq!(
        ran,
        [2, 3, 4, 5, 6, 8].map(|id| (id, format!("order {id}")))
    );
    wait_until("one is left", || handle.usage().unwrap().pending == 1);
    assert_eq!(handle.list_pending(None, 9).unwrap()[0].record.key, "7");
}

#[test]
fn a_store_from_the_second_release_opens_and_runs() {
    let file = File::new();
    fs::write(file.path(), include_bytes!("fixtures/v2.redb")).unwrap();
    run_the_second_releases(file.open());
}

#[cfg(feature = "spill-redis")]
#[test]
#[ignore = "needs redis-server"]
fn a_store_from_the_second_release_opens_and_runs_on_redis() {
    let server = crate::server::Server::start();
    let (mut log, mut parser) = (&include_bytes!("fixtures/v2.aof")[..], redis::Parser::new());
    let mut connection = redis::Client::open(server.url())
        .unwrap()
        .get_connection()
        .unwrap();
    while let Ok(command) = parser.parse_value(&mut log) {
        let words: Vec<Vec<u8>> = redis::from_redis_value(command).unwrap();
        redis::Cmd::new().arg(words).exec(&mut connection).unwrap();
    }
    run_the_second_releases(server.open());
}
