//! What is particular to the embedded store's file.

use std::fs;
use std::path::Path;
use std::time::Duration;

use redb::{Database, ReadableDatabase, ReadableTableMetadata, TableDefinition};
use ringpool::Reason;
use ringpool::spill::store::{Outcome, Record, Remedy, Settlement, Store};
use ringpool::spill::{ErrorKind, KeyState, Mode, RedbStore};

use crate::backend::{Backend, DONE, File, Shortcuts, append, claim, dead, settle};
use crate::common::wait_until;
use crate::rig::{Rig, order, spill};

#[track_caller]
fn assert_refused(file: &File, kind: ErrorKind, words: &str) {
    let error = RedbStore::open(file.path()).unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), kind, "{text}");
    assert!(
        text.contains(words) && text.contains("spill.redb"),
        "{text}"
    );
}

fn set_version(file: &File, table: &str, version: u64) {
    let database = Database::create(file.path()).unwrap();
    let write = database.begin_write().unwrap();
    let table = TableDefinition::<&str, u64>::new(table);
    write
        .open_table(table)
        .unwrap()
        .insert("version", version)
        .unwrap();
    write.commit().unwrap();
}

#[test]
fn a_newer_format_is_refused() {
    let file = File::new();
    drop(file.open());
    set_version(&file, "ringpool-meta", 4);
    assert_refused(&file, ErrorKind::NewerFormat, "version 4");
}

#[test]
fn another_programs_database_is_refused() {
    let file = File::new();
    set_version(&file, "accounts", 1);
    assert_refused(&file, ErrorKind::Invalid, "not a spill store");
}

#[test]
fn another_kind_of_file_is_refused_and_left_alone() {
    let file = File::new();
    fs::write(file.path(), "id,amount\n1,20\n").unwrap();
    assert_refused(&file, ErrorKind::Invalid, "not a spill store");
    assert_eq!(
        fs::read_to_string(file.path()).unwrap(),
        "id,amount\n1,20\n"
    );
}

#[test]
fn a_damaged_file_is_refused() {
    let file = File::new();
    append(&mut file.open(), &["a-key-to-find"]);
    let whole = fs::read(file.path()).unwrap();

    for length in [20, 400, whole.len() / 2] {
        fs::write(file.path(), &whole[..length]).unwrap();
        assert_refused(&file, ErrorKind::Invalid, "damaged");
    }
    let mut flipped = whole.clone();
    for at in (0..whole.len()).filter(|&at| whole[at..].starts_with(b"a-key-to-find")) {
        flipped[at] ^= 1;
    }
    fs::write(file.path(), flipped).unwrap();
    assert_refused(&file, ErrorKind::Invalid, "damaged");
}

/// The store closes its database after any error, and opens it again at the next call.
#[test]
fn the_file_stays_locked_after_an_error() {
    let file = File::new();
    drop(file.open());
    let database = Database::open(file.path()).unwrap();
    let write = database.begin_write().unwrap();
    let keys = TableDefinition::<&[u8], &[u8]>::new("keys");
    write
        .open_table(keys)
        .unwrap()
        .insert(&b"bad"[..], &[9][..])
        .unwrap();
    write.commit().unwrap();
    drop(database);

    let mut store = file.open();
    assert_eq!(store.state("bad").unwrap_err().kind(), ErrorKind::Invalid);
    assert_refused(&file, ErrorKind::InUse, "already open");
    assert_eq!(append(&mut store, &["good"]), [true]);
}

#[test]
fn a_missing_directory_is_named() {
    let file = File::new();
    let error = RedbStore::open(file.path().join("spill.redb")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("spill.redb"), "{error}");
}

#[test]
fn a_crash_while_creating_the_store_does_no_harm() {
    let file = File::new();
    let unfinished = [
        &b"ringpool: a new spill store, not finished"[..],
        &[7; 4096],
    ]
    .concat();
    for left in [&[][..], &[0; 41], &unfinished] {
        fs::write(file.path(), left).unwrap();
        assert_eq!(append(&mut file.open(), &["a"]), [true]);
    }
}

#[test]
fn expired_keys_leave_the_file() {
    let file = File::new();
    let mut store = file.open();
    append(&mut store, &["a", "b"]);
    for delivery in claim(&mut store, ["a", "b"]) {
        settle(
            &mut store,
            &delivery,
            Outcome::Done {
                remember: Default::default(),
            },
        );
    }
    drop(store);

    let database = Database::open(file.path()).unwrap();
    let read = database.begin_read().unwrap();
    let rows = read
        .list_tables()
        .unwrap()
        .map(|table| read.open_untyped_table(table).unwrap().len().unwrap());
    assert_eq!(
        rows.sum::<u64>(),
        3,
        "only the three numbers of ringpool-meta remain"
    );
}

#[cfg(unix)]
#[test]
fn confirming_stops_when_the_file_is_taken_away() {
    type Damage = fn(&Path, &Path);
    let cases: [(Damage, &str); 3] = [
        (|store, _| fs::remove_file(store).unwrap(), "deleted"),
        (|store, other| fs::rename(other, store).unwrap(), "replaced"),
        (
            |store, other| _ = fs::copy(other, store).unwrap(),
            "overwritten",
        ),
    ];
    let check = |(damage, words): (Damage, &str)| {
        let (file, other) = (File::new(), File::new());
        drop(other.open());
        let rig = Rig::paused(spill(file.open()).mode(Mode::Always));
        rig.store([1]);
        damage(&file.path(), &other.path());

        // It is refused at once if the writer has noticed already.
        if rig.pool.submit(order(2)).is_ok() {
            wait_until("the failure shows", || rig.figure("store_failing") == 1);
            let error = rig
                .handle
                .wait_durable(Duration::from_millis(50))
                .unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
        let error = rig.handle.store_error().unwrap();
        assert!(error.to_string().contains(words), "{error}");
        rig.assert_refuses(order(3), Reason::SpillFailed);
    };
    // Together, since each pool gives its store two seconds to recover.
    std::thread::scope(|scope| _ = cases.map(|case| scope.spawn(move || check(case))));
}

#[cfg(unix)]
#[test]
fn a_file_that_is_put_back_takes_tasks_again() {
    let (file, aside) = (File::new(), File::new());
    let mut store = file.open();
    fs::rename(file.path(), aside.path()).unwrap();
    store.append(&[Record::new("a", "a")]).unwrap_err();
    fs::rename(aside.path(), file.path()).unwrap();
    assert_eq!(append(&mut store, &["a"]), [true]);
}

#[test]
fn a_damaged_last_commit_is_an_error() {
    let (file, crashed) = (File::new(), File::new());
    let mut store = file.open();
    append(&mut store, &["earlier"]);
    store
        .append(&[Record::new("last", "a-body-to-find")])
        .unwrap();
    // A copy of the open file is what a crash leaves.
    let mut bytes = fs::read(file.path()).unwrap();
    fs::write(crashed.path(), &bytes).unwrap();
    assert_eq!(crashed.open().usage().unwrap().pending, 2);

    let at = (0..bytes.len()).find(|&at| bytes[at..].starts_with(b"a-body-to-find"));
    bytes[at.unwrap()] ^= 1;
    fs::write(crashed.path(), bytes).unwrap();
    assert_refused(&crashed, ErrorKind::Invalid, "damaged");
}

#[cfg(unix)]
#[test]
fn a_new_store_is_for_its_owner_unless_its_file_was_prepared() {
    use std::os::unix::fs::PermissionsExt;

    let mode_after_opening = |file: File| {
        drop(file.open());
        fs::metadata(file.path()).unwrap().permissions().mode() & 0o777
    };
    assert_eq!(mode_after_opening(File::new()), 0o600);

    let prepared = File::new();
    fs::write(prepared.path(), "").unwrap();
    fs::set_permissions(prepared.path(), fs::Permissions::from_mode(0o660)).unwrap();
    assert_eq!(mode_after_opening(prepared), 0o660);
}

#[test]
fn the_disk_comes_back_at_the_next_open() {
    let file = File::new();
    let mut store = file.open();
    let record = |n: u32| Record::new(n.to_string(), vec![7; 1 << 16]);
    store.append(&Vec::from_iter((0..512).map(record))).unwrap();
    append(&mut store, &["kept"]);
    let claimed = store.claim(512, usize::MAX).unwrap().deliveries;
    let done = claimed
        .iter()
        .map(|delivery| Settlement::new(delivery, DONE));
    store.settle(&Vec::from_iter(done)).unwrap();
    drop(store);

    let mut store = file.open();
    let length = fs::metadata(file.path()).unwrap().len();
    assert!(length < 2 << 20, "{length}");
    claim(&mut store, ["kept"]);
}

/// The same inode has the same owner, group, ACL and mounts.
#[cfg(unix)]
#[test]
fn a_prepared_file_is_filled_in_place() {
    use std::os::unix::fs::{MetadataExt, chown};

    let file = File::new();
    fs::write(file.path(), "").unwrap();
    // Only root may, and the test holds either way.
    drop(chown(file.path(), Some(4321), Some(4322)));
    let before = fs::metadata(file.path()).unwrap();
    append(&mut file.open(), &["a"]);
    let after = fs::metadata(file.path()).unwrap();
    let lock = fs::metadata(file.path().with_extension("redb.lock")).unwrap();
    assert_eq!(after.ino(), before.ino());
    let users = |file: &fs::Metadata| (file.uid(), file.gid(), file.mode());
    assert_eq!([users(&after), users(&lock)], [users(&before); 2]);
}

#[test]
fn a_kill_repeats_no_task_whose_deletion_was_not_synced() {
    let (file, crashed, other) = (File::new(), File::new(), File::new());
    let lock = |file: &File| file.path().with_extension("redb.lock");
    let mut store = file.open();
    append(&mut store, &["done", "held"]);
    let [done, _] = claim(&mut store, ["done", "held"]);
    fs::copy(file.path(), crashed.path()).unwrap();
    let remember = Duration::ZERO;
    settle(&mut store, &done, Outcome::Done { remember });
    fs::copy(lock(&file), lock(&crashed)).unwrap();
    assert!(claim(&mut crashed.open(), ["held"])[0].interrupted);
    assert_eq!(crashed.open().usage().unwrap().pending, 1);

    // The same notes beside another store, whose rows have the same ids.
    append(&mut other.open(), &["a", "b"]);
    fs::copy(lock(&file), lock(&other)).unwrap();
    claim(&mut other.open(), ["a", "b"]);

    wait_until("the deletion is synced, and needs no note", || {
        store.claim(0, 0).unwrap().again_in.is_none()
    });
    let powerless = File::new();
    fs::copy(file.path(), powerless.path()).unwrap();
    assert_eq!(powerless.open().usage().unwrap().pending, 1);
}

/// Enough of them to fill more than one shard of the index.
#[test]
fn scattered_keys_are_all_found_again() {
    const KEYS: u64 = 75_000;
    let key = |n: u64| format!("{:08x}", n.wrapping_mul(0x9e37_79b9) as u32);
    let records = |keys: &[u64]| Vec::from_iter(keys.iter().map(|&n| Record::new(key(n), [])));
    let (file, all) = (File::new(), Vec::from_iter(0..KEYS));
    let mut store = file.open();
    for group in all.chunks(37_000) {
        assert!(!store.append(&records(group)).unwrap().contains(&false));
    }
    let sample = Vec::from_iter((0..KEYS).step_by(97));
    assert!(!store.append(&records(&sample)).unwrap().contains(&true));
    let first = store.claim(2, usize::MAX).unwrap().deliveries;
    settle(&mut store, &first[0], DONE);
    let remember = Duration::ZERO;
    settle(&mut store, &first[1], Outcome::Done { remember });
    drop(store);

    let mut store = file.open();
    assert!(!store.append(&records(&sample)).unwrap().contains(&true));
    // One at a time, since a group that ascends takes a short cut.
    for (n, is_new) in [
        (0, false),
        (1, true),
        (2, false),
        (KEYS - 1, false),
        (KEYS, true),
    ] {
        assert_eq!(store.append(&records(&[n])).unwrap(), [is_new], "{n}");
    }
    assert_eq!(store.state(&key(0)).unwrap(), KeyState::Done);
    drop(store);
    let database = Database::open(file.path()).unwrap();
    let more = TableDefinition::<&[u8], &[u8]>::new("more-keys");
    let more = database.begin_read().unwrap().open_table(more).unwrap();
    assert!(more.len().unwrap() > 37_000);
}

/// The same seeded calls, on records that are packed and on records that each have a row.
#[test]
fn packed_records_behave_as_any_others() {
    let run = |serial: bool| {
        let (file, mut random) = (File::new(), fastrand::Rng::with_seed(3));
        let (mut store, mut held, mut next, mut seen) = (file.open(), Vec::new(), 0, Vec::new());
        let key = |n: u32| format!("{n:06}");
        for _ in 0..150 {
            match random.u8(..8) {
                0 | 1 => {
                    let record = |n| {
                        let mut record = Record::new(key(n), vec![7; random.usize(..3000)]);
                        (record.serial, record.priority) = (serial, u8::from(n % 40 > 36));
                        record
                    };
                    let records = Vec::from_iter((next..next + 30).map(record));
                    next += 30;
                    assert_eq!(store.append(&records).unwrap(), [true; 30]);
                    assert_eq!(store.append(&records).unwrap(), [false; 30]);
                }
                2 | 3 => held.extend(store.claim(random.usize(..40), 50_000).unwrap().deliveries),
                4..=6 => {
                    let remember = Duration::ZERO;
                    let ended = Vec::from_iter(held.extract_if(.., |_| random.u8(..4) > 0));
                    let end = |delivery| match random.u8(..40) {
                        0 => Settlement::new(delivery, Outcome::Release),
                        1 => Settlement::new(delivery, dead(1, "no")),
                        _ => Settlement::new(delivery, Outcome::Done { remember }),
                    };
                    store
                        .settle(&Vec::from_iter(ended.iter().map(end)))
                        .unwrap();
                }
                _ => drop(store.mend_one(Remedy::Bury("stuck"), &key(random.u32(..=next)))),
            }
            let first = store.list_pending(None, 3).unwrap();
            let rest = store.list_pending(first.last(), 20).unwrap();
            let listed = Vec::from_iter(first.into_iter().chain(rest).map(|entry| entry.record));
            let state = store.state(&key(random.u32(..=next))).unwrap();
            seen.push((store.usage().unwrap(), listed, state, held.len()));
        }
        seen
    };
    assert!(run(true) == run(false));
}
