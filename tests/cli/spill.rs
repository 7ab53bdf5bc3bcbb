//! `ringpool spill`.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use ringpool::Pool;
use ringpool::policy::Backoff;
use ringpool::spill::store::{Arrival, Record, Store};
use ringpool::spill::{Encoding, Mode, RedbStore, RedisStore, Spill, fallible};
use serde_json::{Value, json};

use crate::Dir;
use common::wait_until;

#[allow(dead_code, reason = "the spill's own tests use the rest")]
#[path = "../spill/redis_server.rs"]
mod redis_server;

/// Leaves the dead letters 1 to 3, and 4 backing off for an hour.
fn fill(store: impl Store) {
    let spill = Spill::new(store, |order: &Value| order["id"].clone())
        .mode(Mode::Always)
        .encoding(Encoding::MessagePack)
        .schema(7)
        .max_attempts(1)
        .backoff(Backoff::fixed(Duration::ZERO));
    let handle = spill.handle();
    let pool = Pool::single("orders", 8).delays(true).policy(spill);
    let pool = pool.build_with(|_| fallible(|_: Value| Err("card declined")));
    let pool = pool.unwrap();
    for id in 1..=3 {
        pool.submit(json!({ "id": id, "item": "tea" })).unwrap();
    }
    pool.submit_after(json!({ "id": 4 }), Duration::from_secs(3600))
        .unwrap();
    wait_until("three have died", || handle.usage().unwrap().dead == 3);
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

/// `store` is the arguments that name a store which was filled after `start`.
fn be_on_call(dir: &Dir, store: &str, start: Timestamp) {
    let run = |action: &str| dir.json(&format!("spill {store} {action}"));
    let counts = || ["pending", "dead"].map(|key| run("")[key].as_u64().unwrap());
    assert_eq!(counts(), [1, 3]);
    assert!(run("status")["oldest_ms"].is_number());
    let text = dir.run(&format!("spill {store}")).stdout;
    assert!(text.contains("dead letters  3"), "{text}");

    let dead = run("dead --limit 2");
    assert_eq!(
        (&dead["total"], dead["records"].as_array().unwrap().len()),
        (&json!(3), 2)
    );
    let first = &dead["records"][0];
    assert_eq!(first["key"], "1");
    assert_eq!(first["error"], "card declined");
    assert_eq!(
        (&first["attempts"], &first["schema"]),
        (&json!(1), &json!(7))
    );
    assert_eq!(first["task"], json!({ "id": 1, "item": "tea" }));
    let second = Duration::from_secs(1);
    let times = [
        start - second,
        time(&first["stored_at"]),
        time(&first["dead_at"]),
        Timestamp::now() + second,
    ];
    assert!(times.is_sorted(), "{times:?}");

    let waiting = &run("pending")["records"][0];
    let delay = time(&waiting["due_at"]).duration_since(time(&waiting["stored_at"]));
    assert!((3500..=3600).contains(&delay.as_secs()), "{waiting}");
    let text = dir.run(&format!("spill {store} dead")).stdout;
    for line in [
        "error     card declined",
        r#"payload   {"id":3,"item":"tea"}"#,
        "3 of 3",
    ] {
        assert!(text.lines().any(|printed| printed == line), "{text}");
    }

    assert_eq!(run("requeue 1"), json!({ "requeued": 1 }));
    dir.fails(
        &format!("spill {store} remove 1"),
        2,
        "no dead letter has the key \"1\"",
    );
    dir.fails(&format!("spill {store} remove"), 2, "--all");
    dir.fails(&format!("spill {store} remove 2 --all"), 2, "--all");
    assert_eq!(run("remove 2"), json!({ "removed": 1 }));
    assert_eq!(counts(), [2, 1]);
    assert_eq!(run("requeue --all"), json!({ "requeued": 1 }));
    assert_eq!(run("remove --all"), json!({ "removed": 0 }));
    assert_eq!(counts(), [3, 0]);

    dir.fails(
        &format!("spill {store} bury 1 2"),
        2,
        "no pending task has the key \"2\"",
    );
    assert_eq!(run("bury 1 3 4"), json!({ "buried": 3 }));
    dir.fails(&format!("spill {store} requeue 1 9"), 2, "\"9\"");
    assert_eq!(run("requeue 1 3"), json!({ "requeued": 2 }));
    assert_eq!(run("remove --error declined"), json!({ "removed": 0 }));
    assert_eq!(run("requeue --error operator"), json!({ "requeued": 1 }));
    assert_eq!(counts(), [3, 0]);
}

#[test]
fn a_file_is_shown_and_mended() {
    let (dir, start) = (Dir::new(), Timestamp::now());
    let path = dir.0.path().join("orders.redb");
    fill(RedbStore::open(&path).unwrap());
    be_on_call(&dir, "orders.redb", start);

    let _open = RedbStore::open(&path).unwrap();
    dir.fails("spill orders.redb", 2, "open");
}

#[cfg(unix)]
#[test]
fn a_file_is_shown_and_mended_while_its_program_runs() {
    let (dir, start) = (Dir::new(), Timestamp::now());
    let open = || RedbStore::open(dir.0.path().join("orders.redb")).unwrap();
    fill(open());
    let _program = Spill::<Value>::keyless(open());
    be_on_call(&dir, "orders.redb", start);
}

#[test]
fn a_postcard_payload_is_legible() {
    let dir = Dir::new();
    let spill = Spill::keyless(RedbStore::open(dir.0.path().join("s")).unwrap());
    let handle = spill.handle();
    let pool = Pool::single("lines", 8)
        .policy(spill)
        .build_with(|_| drop)
        .unwrap();
    pool.pause();
    let line = format!("GET /{}\n", "a".repeat(130));
    pool.submit((7_u8, line.clone(), true)).unwrap();
    handle.wait_durable(common::PATIENCE).unwrap();
    drop((pool.shutdown_now(), pool, handle));
    let text = dir.run("spill s pending").stdout;
    assert!(
        text.contains(&format!("encoding  postcard\npayload   07 {line:?} 01\n")),
        "{text}"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_store_on_redis_is_shown_and_mended() {
    let (dir, start, server) = (Dir::new(), Timestamp::now(), redis_server::Server::start());
    let url = server.url();
    dir.fails(&format!("spill {url}"), 2, "needs --name");
    dir.fails(&format!("spill {url} --name orders"), 2, "no such store");
    assert_eq!(server.run::<u64>(&["DBSIZE"]), 0);

    fill(RedisStore::open(&url, "orders").unwrap());
    be_on_call(&dir, &format!("{url} --name orders"), start);
}

#[test]
fn a_mistyped_path_creates_nothing() {
    let dir = Dir::new().with("empty", "").with("notes.txt", "to do");
    dir.fails("spill order.redb", 2, "order.redb: there is no such file");
    dir.fails("spill order.redb requeue --all", 2, "no such file");
    dir.fails(
        "spill order.redb --name orders",
        2,
        "--name is for a Redis URL",
    );
    for other in ["empty", "notes.txt", "."] {
        dir.fails(&format!("spill {other}"), 2, "not a spill store");
    }
    assert_eq!(fs::read_dir(&dir.0).unwrap().count(), 2);
    assert_eq!(dir.read("empty"), "");
}

#[test]
fn stored_text_cannot_drive_the_terminal() {
    let dir = Dir::new();
    let nasty = "\x1b[2J\r\n\u{9b}\u{202e}\x7f订单";
    let mut record = Record::new(nasty, [nasty.as_bytes(), &[0xff; 300]].concat());
    record.arrival = Arrival::Dead {
        attempts: 1,
        error: nasty.to_owned(),
    };
    let store = RedbStore::open(dir.0.path().join("s"));
    store.unwrap().append(&[record]).unwrap();

    let escaped = r"\x1b[2J\r\n\u{9b}\u{202e}\x7f订单";
    let [short, full, json] =
        ["", "--full", "--json"].map(|flag| dir.run(&format!("spill s dead {flag}")).stdout);
    assert_eq!(short.matches(escaped).count(), 3, "{short}");
    assert!(short.contains("... (318 bytes)"), "{short}");
    assert_eq!(full.matches(r"\xff").count(), 300);
    for text in [&short, &full, &json] {
        assert!(
            !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}', '\x7f']),
            "{text:?}"
        );
    }
    assert_eq!(dir.json("spill s dead")["records"][0]["key"], nasty);
}
