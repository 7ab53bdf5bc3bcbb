//! What is particular to the embedded store's file.

use std::fs;

use redb::{Database, ReadableDatabase, ReadableTableMetadata, TableDefinition};
use ringpool::spill::store::{Outcome, Store};
use ringpool::spill::{ErrorKind, RedbStore};

use crate::backend::{Backend, File, append, claim, settle};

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
    set_version(&file, "ringpool-meta", 2);
    assert_refused(&file, ErrorKind::NewerFormat, "version 2");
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
    let draft = file.path().with_extension("redb.ringpool-new");
    fs::write(file.path(), "").unwrap();
    fs::write(&draft, [0; 4096]).unwrap();
    assert_eq!(append(&mut file.open(), &["a"]), [true]);
    assert!(!draft.exists());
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
