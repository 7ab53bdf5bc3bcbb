//! A task type that changes while records are stored.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

use ringpool::spill::store::{Record, Store};
use ringpool::spill::{Encoding, KeyState, Mode, Spill};
use ringpool::{Pool, Reason};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::backend::{Backend, File};
use crate::common::wait_until;
use crate::rig::{Rig, drain, order, spill, store_only};

on_both_stores!(
    an_older_schema_is_migrated,
    a_newer_schema_waits_for_its_program,
);

trait Task: Serialize + DeserializeOwned + Debug + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Debug + Send + 'static> Task for T {}

macro_rules! tasks {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*
    };
}

tasks! {
    struct Order { id: u64, cents: u64 }
    struct Swapped { cents: u64, id: u64 }
    struct Signed { id: u64, cents: i64 }
    struct Wider { id: u128, cents: u64 }
    struct WithNote {
        id: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        cents: u64,
    }
    enum Event { Place(Order), Cancel { id: u64 } }
    enum Extended { Place(Order), Cancel { id: u64 }, Amend(u64) }
    enum Reordered { Amend(u64), Refund { id: u64 } }
}

const ORDER: Order = Order { id: 1, cents: 999 };

fn reread<New: Task>(encoding: Encoding, task: impl Task) -> (Vec<New>, Vec<String>) {
    let file = File::new();
    store_only(Spill::keyless(file.open()).encoding(encoding), [task]);
    drain(Spill::keyless(file.open()))
}

#[track_caller]
fn assert_dead<New: Task>(task: impl Task) {
    let (ran, errors) = reread::<New>(Encoding::Postcard, task);
    assert!(ran.is_empty(), "{ran:?}");
    assert!(
        errors.len() == 1 && errors[0].contains("other fields or variants"),
        "{errors:?}"
    );
}

#[test]
fn a_changed_type_never_runs_with_wrong_values() {
    assert_dead::<Event>(ORDER);
    assert_dead::<Swapped>(ORDER);
    assert_dead::<Signed>(ORDER);
    assert_dead::<Reordered>(Event::Cancel { id: 1 });
    assert_dead::<Vec<Swapped>>(vec![ORDER]);
    assert_dead::<Option<Signed>>(Some(ORDER));
    assert_dead::<BTreeMap<i32, u32>>(BTreeMap::from([(1_u32, 2_i32)]));
    assert_dead::<u32>((200_u8, 0_u8));
}

#[test]
fn changes_that_postcard_can_bear_need_no_migration() {
    let postcard = Encoding::Postcard;
    assert_eq!(
        reread::<Wider>(postcard, ORDER).0,
        [Wider { id: 1, cents: 999 }]
    );
    assert_eq!(
        reread::<Extended>(postcard, Event::Place(ORDER)).0,
        [Extended::Place(ORDER)]
    );
    let map: HashMap<_, _> = (0..50)
        .map(|n| (n, (n % 2 == 0).then_some(ORDER)))
        .collect();
    assert_eq!(
        reread::<HashMap<u32, Option<Order>>>(postcard, map.clone()).0,
        [map]
    );
}

#[test]
fn a_type_may_tidy_what_it_reads() {
    fn none_if_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
        Ok(Option::<String>::deserialize(from)?.filter(|text| !text.is_empty()))
    }
    tasks! {
        struct Tidy { #[serde(alias = "remark", deserialize_with = "none_if_empty")] note: Option<String> }
    }
    let note = Some(String::new());
    assert_eq!(
        reread::<Tidy>(Encoding::Postcard, Tidy { note }).0,
        [Tidy { note: None }]
    );
}

#[test]
fn a_skipped_field_is_refused_under_postcard() {
    let file = File::new();
    let spill = Spill::keyless(file.open()).mode(Mode::Always);
    let pool = Pool::single("orders", 1).policy(spill).build_with(|_| drop);
    let refusal = pool.unwrap().submit(WithNote {
        id: 1,
        note: None,
        cents: 0,
    });
    assert_eq!(refusal.unwrap_err().reason(), Reason::SpillFailed);
}

#[test]
fn message_pack_follows_fields_by_name() {
    let named = Encoding::MessagePack;
    let noted = WithNote {
        id: 1,
        note: None,
        cents: 999,
    };
    assert_eq!(
        reread::<WithNote>(named, ORDER).0,
        std::slice::from_ref(&noted)
    );
    assert_eq!(reread::<Order>(named, noted).0, [ORDER]);
    assert_eq!(
        reread::<Swapped>(named, ORDER).0,
        [Swapped { cents: 999, id: 1 }]
    );
    assert_eq!(
        reread::<Signed>(named, ORDER).0,
        [Signed { id: 1, cents: 999 }]
    );
    let (ran, errors) = reread::<Event>(named, ORDER);
    assert_eq!((ran, errors.len()), (vec![], 1));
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

/// Stored records hold these bytes, so no later release may compute another shape.
#[test]
fn the_body_of_format_3_is_fixed() {
    let file = File::new();
    let task = (
        Event::Place(ORDER),
        Some(vec![(true, 1_u8, -1_i8, -1_i32, 'x')]),
        BTreeMap::from([(String::new(), (0_f32, 0_f64))]),
    );
    store_only(Spill::keyless(file.open()).schema(3), [task]);
    let body = &file.open().list_pending(None, 1).unwrap()[0].record.body;
    let header = [&[3][..], &[0; 17], &[3, 0, 0, 0], &[0]].concat();
    assert_eq!(body[..23], header);
    assert_eq!(body[23..31], [10, 188, 30, 220, 99, 17, 107, 99]);
    assert_eq!(body[31..39], [0; 8]);
    assert_eq!(body[39..43], [0, 1, 0xe7, 0x07]);
}
