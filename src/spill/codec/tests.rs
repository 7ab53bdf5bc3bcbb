//! A task that is written as one type, and read as another.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Encoding, Schema, encode, measure};
use crate::Options;

trait Task: Serialize + DeserializeOwned + Debug {}

impl<T: Serialize + DeserializeOwned + Debug> Task for T {}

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

fn body(task: &impl Task, schema: u32, encoding: Encoding) -> Vec<u8> {
    let length = measure(task, encoding).unwrap();
    encode(task, Options::new(), length, schema, encoding).unwrap()
}

fn reread<New: Task>(encoding: Encoding, task: impl Task) -> Result<New, String> {
    Schema::new().read_body(&body(&task, 0, encoding))
}

#[track_caller]
fn assert_refused<New: Task>(task: impl Task) {
    let error = reread::<New>(Encoding::Postcard, task).unwrap_err();
    assert!(error.contains("other fields or variants"), "{error}");
}

#[test]
fn a_changed_type_never_reads_with_wrong_values() {
    assert_refused::<Event>(ORDER);
    assert_refused::<Swapped>(ORDER);
    assert_refused::<Signed>(ORDER);
    assert_refused::<Reordered>(Event::Cancel { id: 1 });
    assert_refused::<Vec<Swapped>>(vec![ORDER]);
    assert_refused::<Option<Signed>>(Some(ORDER));
    assert_refused::<BTreeMap<i32, u32>>(BTreeMap::from([(1_u32, 2_i32)]));
    assert_refused::<u32>((200_u8, 0_u8));
}

#[test]
fn changes_that_postcard_can_bear_need_no_migration() {
    let postcard = Encoding::Postcard;
    assert_eq!(
        reread::<Wider>(postcard, ORDER),
        Ok(Wider { id: 1, cents: 999 })
    );
    assert_eq!(
        reread::<Extended>(postcard, Event::Place(ORDER)),
        Ok(Extended::Place(ORDER))
    );
    let map: HashMap<_, _> = (0..50)
        .map(|n| (n, (n % 2 == 0).then_some(ORDER)))
        .collect();
    assert_eq!(
        reread::<HashMap<u32, Option<Order>>>(postcard, map.clone()),
        Ok(map)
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
        reread::<Tidy>(Encoding::Postcard, Tidy { note }),
        Ok(Tidy { note: None })
    );
}

#[test]
fn message_pack_follows_fields_by_name() {
    let named = Encoding::MessagePack;
    let noted = WithNote {
        id: 1,
        note: None,
        cents: 999,
    };
    assert_eq!(reread::<WithNote>(named, ORDER), Ok(noted.clone()));
    assert_eq!(reread::<Order>(named, noted), Ok(ORDER));
    assert_eq!(
        reread::<Swapped>(named, ORDER),
        Ok(Swapped { cents: 999, id: 1 })
    );
    assert_eq!(
        reread::<Signed>(named, ORDER),
        Ok(Signed { id: 1, cents: 999 })
    );
    assert!(reread::<Event>(named, ORDER).is_err());
}

/// Stored records hold these bytes, so no later release may compute another shape.
#[test]
fn the_body_of_format_3_is_fixed() {
    let task = (
        Event::Place(ORDER),
        Some(vec![(true, 1_u8, -1_i8, -1_i32, 'x')]),
        BTreeMap::from([(String::new(), (0_f32, 0_f64))]),
    );
    let body = body(&task, 3, Encoding::Postcard);
    let header = [&[3][..], &[0; 17], &[3, 0, 0, 0], &[0]].concat();
    assert_eq!(body[..23], header);
    assert_eq!(body[23..31], [10, 188, 30, 220, 99, 17, 107, 99]);
    assert_eq!(body[31..39], [0; 8]);
    assert_eq!(body[39..43], [0, 1, 0xe7, 0x07]);
}
