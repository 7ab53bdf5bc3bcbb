//! A task type that changes while records are stored.
//!
//! Which changes each encoding can bear is tested in `src/spill/codec`, without a pool for each type.

use ringpool::spill::store::{Record, Store};
use ringpool::spill::{Encoding, KeyState, Mode, Spill};
use ringpool::{Pool, Reason};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, File};
use crate::common::wait_until;
use crate::rig::{Rig, drain, order, spill, store_only};

on_both_stores!(
    an_older_schema_is_migrated,
    a_newer_schema_waits_for_its_program,
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u64,
    cents: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Swapped {
    cents: u64,
    id: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Event {
    Place(Order),
    Cancel {
        id: u64,
    },
    Note {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },
}

const ORDER: Order = Order { id: 1, cents: 999 };

/// Stores an order, and runs it in a pool whose spill has the default encoding.
fn reread<New>(encoding: Encoding) -> (Vec<New>, Vec<String>)
where
    New: Serialize + DeserializeOwned + Send + 'static,
{
    let file = File::new();
    store_only(Spill::keyless(file.open()).encoding(encoding), [ORDER]);
    drain(Spill::keyless(file.open()))
}

#[test]
fn a_record_of_another_type_becomes_a_dead_letter() {
    let (ran, errors) = reread::<Event>(Encoding::Postcard);
    assert!(ran.is_empty(), "{ran:?}");
    assert!(
        errors.len() == 1 && errors[0].contains("other fields or variants"),
        "{errors:?}"
    );
    let (ran, errors) = reread::<Event>(Encoding::MessagePack);
    assert_eq!((ran, errors.len()), (vec![], 1));
}

#[test]
fn a_record_names_its_own_encoding() {
    assert_eq!(reread(Encoding::MessagePack), (vec![ORDER], vec![]));
}

#[test]
fn a_skipped_field_is_refused_under_postcard() {
    let file = File::new();
    let spill = Spill::keyless(file.open()).mode(Mode::Always);
    let pool = Pool::single("orders", 1).policy(spill).build_with(|_| drop);
    let refusal = pool.unwrap().submit(Event::Note { text: None });
    assert_eq!(refusal.unwrap_err().reason(), Reason::SpillFailed);
}

fn an_older_schema_is_migrated(backend: &impl Backend) {
    let postponed = |id| Order { id, cents: 5 };
    store_only(
        Spill::keyless(backend.open()),
        [ORDER, postponed(2), postponed(3)],
    );
    let events = || Spill::keyless(backend.open()).schema(1);

    let (ran, errors) = drain::<Event>(events());
    assert_eq!((ran, errors.len()), (vec![], 3));
    assert!(
        errors[0].contains("no migration from it to 1"),
        "{errors:?}"
    );

    // The first migration does not fit, so the second is tried.
    let spill = events()
        .migrate(0, |_: Swapped| unreachable!())
        .migrate(0, |old: Order| {
            assert!(old.id != 2, "no such customer");
            Event::Place(old)
        });
    assert_eq!(spill.handle().requeue_all().unwrap(), 3);
    let (ran, errors) = drain(spill);
    assert_eq!(ran, [Event::Place(ORDER), Event::Place(postponed(3))]);
    assert!(
        errors.len() == 1 && errors[0].contains("no such customer"),
        "{errors:?}"
    );
}

fn a_newer_schema_waits_for_its_program(backend: &impl Backend) {
    let newer = || Spill::new(backend.open(), |_: &Event| "new").schema(1);
    store_only(newer(), [Event::Cancel { id: 1 }]);

    let rolled_back = Rig::new(spill(backend.open()).mode(Mode::Always).max_attempts(1));
    rolled_back.store([5]);
    wait_until("it has been looked at twice", || {
        rolled_back.figure("newer_schema") >= 2
    });
    rolled_back.finish();
    assert_eq!(rolled_back.started(), [5]);
    assert_eq!(
        rolled_back.handle.state("new").unwrap(),
        KeyState::Pending { attempts: 0 }
    );
    let waiting = rolled_back.handle.list_pending(None, 9).unwrap();
    assert!(
        waiting[0].error.as_ref().unwrap().contains("schema 1"),
        "{waiting:?}"
    );
    drop(rolled_back);

    assert_eq!(drain(newer()), (vec![Event::Cancel { id: 1 }], vec![]));
}

#[test]
fn a_record_of_the_first_release_has_schema_0() {
    let file = File::new();
    let mut store = file.open();
    let body = [&[1][..], &[0; 17], &[1, 0xe7, 0x07]].concat();
    store.append(&[Record::new("1", body)]).unwrap();
    let spill = Spill::keyless(store).schema(1).migrate(0, Event::Place);
    assert_eq!(drain(spill).0, [Event::Place(ORDER)]);
}

#[test]
fn a_migration_must_come_from_an_older_schema() {
    let file = File::new();
    let spill = spill(file.open()).migrate(0, order);
    let error = Pool::single("orders", 1).policy(spill).build_with(|_| drop);
    assert_eq!(error.unwrap_err().setting(), "migrate");
}

#[test]
fn a_stored_body_begins_with_its_format_and_schema() {
    let file = File::new();
    store_only(Spill::keyless(file.open()).schema(3), [Event::Place(ORDER)]);
    let body = &file.open().list_pending(None, 1).unwrap()[0].record.body;
    assert_eq!(
        body[..23],
        [&[3][..], &[0; 17], &[3, 0, 0, 0], &[0]].concat()
    );
    assert_eq!(body[31..39], [0; 8]);
    assert_eq!(body[39..], [0, 1, 0xe7, 0x07]);
}
