//! A task is never confirmed unless it reads back.

use std::net::IpAddr;

use ringpool::spill::{Encoding, ErrorKind, Spill};
use ringpool::{Loss, Pool, Reason};
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, File};
use crate::common::{Log, PATIENCE};
use crate::rig::{drain, store_only};

/// One type for all the cases, since the engine is compiled again for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Task {
    Json(serde_json::Value),
    Amount(Amount),
    Side(Side),
    Line(Line),
    Secretive {
        #[serde(skip_serializing)]
        id: u32,
    },
}

/// Like a `Decimal`, it asks the format what comes next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Amount {
    Whole(u64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Side {
    #[serde(skip)]
    _Unset,
    Buy,
    Sell,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    peer: Peer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Peer {
    address: IpAddr,
}

/// The error that `task` draws, which must leave nothing in the store.
fn refusal(task: Task, encoding: Encoding) -> String {
    let (file, lost) = (File::new(), Log::new());
    let (spill, log) = (Spill::keyless(file.open()).encoding(encoding), lost.clone());
    let handle = spill.handle();
    let builder = Pool::single("tasks", 8).policy(spill);
    let builder = builder.on_loss(move |task, why| log.push((task, why)));
    let pool = builder.build_with(|_| |_: Task| unreachable!()).unwrap();
    if let Err(refused) = pool.submit(task.clone()) {
        assert_eq!(refused.reason(), Reason::SpillFailed);
        return refused.to_string();
    }
    let error = handle.wait_durable(PATIENCE).unwrap_err();
    drop(pool);
    assert_eq!(error.kind(), ErrorKind::Lost);
    assert_eq!(lost.items(), [(task, Loss::SpillFailed)]);
    assert_eq!(handle.usage().unwrap(), Default::default());
    error.to_string()
}

#[track_caller]
fn needs_message_pack(task: Task) {
    let error = refusal(task.clone(), Encoding::Postcard);
    assert!(error.contains("Encoding::MessagePack"), "{error}");
    let file = File::new();
    let cured = || Spill::keyless(file.open()).encoding(Encoding::MessagePack);
    store_only(cured(), [task.clone()]);
    assert_eq!(drain(cured()), (vec![task], vec![]));
}

#[test]
fn the_error_names_a_cure_that_works() {
    let json = serde_json::json!({ "id": 7, "tags": ["a", null, 1.5] });
    needs_message_pack(Task::Json(json));
    needs_message_pack(Task::Amount(Amount::Text("1.50".into())));
    // Postcard would read the first as the second, and the second not at all.
    needs_message_pack(Task::Side(Side::Buy));
    needs_message_pack(Task::Side(Side::Sell));
    let address = IpAddr::from([192, 0, 2, 1]);
    needs_message_pack(Task::Line(Line {
        peer: Peer { address },
    }));
}

#[test]
fn no_encoding_is_advised_that_would_fail_too() {
    for encoding in [Encoding::Postcard, Encoding::MessagePack] {
        let error = refusal(Task::Secretive { id: 7 }, encoding);
        assert!(
            error.contains("its `Deserialize`") && !error.contains("MessagePack"),
            "{error}"
        );
    }
}
