//! `fixtures/v1.redb` was written by the first release. Every later one must open it, so it is
//! never regenerated: a new format adds a file.

use std::fs;
use std::sync::mpsc;

use ringpool::Pool;
use ringpool::spill::{DeadLetter, KeyState, Usage};

use crate::backend::{Backend, File};
use crate::common::PATIENCE;
use crate::rig::{Order, spill};

#[test]
fn a_store_from_the_first_release_opens_and_runs() {
    let file = File::new();
    fs::write(file.path(), include_bytes!("fixtures/v1.redb")).unwrap();
    let spill = spill(file.open());
    let handle = spill.handle();
    let states = ["1", "2", "3", "4"].map(|key| handle.state(key).unwrap());
    let expected = [
        KeyState::Done,
        KeyState::Dead(DeadLetter::new("2", 5, "card declined")),
        KeyState::Pending { attempts: 2 },
        KeyState::Pending { attempts: 0 },
    ];
    assert_eq!(states, expected);
    assert_eq!(
        handle.usage().unwrap(),
        Usage {
            pending: 2,
            dead: 1,
            bytes: 3 * (18 + 9)
        }
    );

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
