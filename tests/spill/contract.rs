//! The `Store` contract, which both stores must meet.

use std::time::{Duration, Instant};

use ringpool::spill::store::{Outcome, Record, Remedy, Store};
use ringpool::spill::{DeadLetter, KeyState, Usage};

use crate::backend::{
    Backend, DONE, Shortcuts, append, assert_nothing_to_claim, claim, dead, settle,
};
use crate::common::wait_until;

on_both_stores!(
    records_come_out_once_and_in_order,
    any_key_and_body_survive,
    a_known_key_is_not_added_again,
    a_done_key_is_forgotten_after_its_window,
    a_later_record_never_acknowledges_an_earlier_one,
    a_retry_waits_without_blocking_others,
    a_released_record_keeps_its_place,
    a_repeated_settlement_changes_nothing,
    dead_letters_are_listed_requeued_and_removed,
    a_pending_record_is_buried_wherever_it_is,
    seizing_takes_the_oldest_of_the_lowest_priority,
);

fn records_come_out_once_and_in_order(backend: &impl Backend) {
    let store = &mut backend.open();
    append(store, &["c", "a"]);
    append(store, &["b"]);
    assert_eq!(store.claim(0, usize::MAX).unwrap().deliveries, []);
    claim(store, ["c"]);
    claim(store, ["a", "b"]);
    assert_nothing_to_claim(store);
    assert_eq!(store.usage().unwrap(), Usage::new(3, 0, 3));
}

fn any_key_and_body_survive(backend: &impl Backend) {
    let store = &mut backend.open();
    let long = "k".repeat(100_000);
    for (key, length) in [("", 0), ("订单\n\"{}\0", 256), ("(-", 1), (&long, 1 << 20)] {
        let record = Record::new(key, Vec::from_iter((0..length).map(|n| n as u8)));
        assert_eq!(store.append(std::slice::from_ref(&record)).unwrap(), [true]);
        let [delivery] = claim(store, [key]);
        assert_eq!(delivery.record, record);
        settle(store, &delivery, DONE);
        assert_eq!(store.state(key).unwrap(), KeyState::Done);
    }
    assert_eq!(store.usage().unwrap(), Usage::default());
}

fn a_known_key_is_not_added_again(backend: &impl Backend) {
    let mut store = backend.open();
    let added = append(&mut store, &["done", "dead", "done", "pending"]);
    assert_eq!(added, [true, true, false, true]);
    let [first, second] = claim(&mut store, ["done", "dead"]);
    settle(&mut store, &first, DONE);
    settle(&mut store, &second, dead(1, "no"));
    drop(store);

    let added = append(&mut backend.open(), &["done", "dead", "pending", "new"]);
    assert_eq!(added, [false, false, false, true]);
}

fn a_done_key_is_forgotten_after_its_window(backend: &impl Backend) {
    let store = &mut backend.open();
    append(store, &["a", "b"]);
    let [a, b] = claim(store, ["a", "b"]);
    settle(
        store,
        &a,
        Outcome::Done {
            remember: Duration::from_millis(30),
        },
    );
    wait_until("the key is forgotten", || {
        store.state("a").unwrap() == KeyState::Unknown
    });
    assert_eq!(append(store, &["a"]), [true]);

    // This settlement sweeps out the old expiry, which must not take the new record with it.
    settle(
        store,
        &b,
        Outcome::Done {
            remember: Duration::ZERO,
        },
    );
    assert_eq!(store.state("a").unwrap(), KeyState::Pending { attempts: 0 });
    assert_eq!(store.state("b").unwrap(), KeyState::Unknown);
}

fn a_later_record_never_acknowledges_an_earlier_one(backend: &impl Backend) {
    let mut store = backend.open();
    append(&mut store, &["a", "b", "c", "d"]);
    let [_, b, _, d] = claim(&mut store, ["a", "b", "c", "d"]);
    settle(&mut store, &d, DONE);
    settle(&mut store, &b, DONE);
    drop(store);

    let store = &mut backend.open();
    claim(store, ["a", "c"]);
    assert_nothing_to_claim(store);
}

fn a_retry_waits_without_blocking_others(backend: &impl Backend) {
    let mut store = backend.open();
    append(&mut store, &["never", "soon"]);
    let [never, soon] = claim(&mut store, ["never", "soon"]);
    settle(
        &mut store,
        &never,
        Outcome::Retry {
            attempts: 7,
            after: Duration::MAX,
        },
    );
    assert!(store.claim(1, usize::MAX).unwrap().again_in.is_some());
    let start = Instant::now();
    settle(
        &mut store,
        &soon,
        Outcome::Retry {
            attempts: 2,
            after: Duration::from_millis(200),
        },
    );
    drop(store);

    let store = &mut backend.open();
    let [soon] = claim(store, ["soon"]);
    // The store's clock has whole milliseconds.
    assert!(start.elapsed() >= Duration::from_millis(199));
    assert_eq!(soon.attempts, 2);
    append(store, &["next"]);
    claim(store, ["next"]);
    assert_eq!(
        store.state("never").unwrap(),
        KeyState::Pending { attempts: 7 }
    );
}

fn a_released_record_keeps_its_place(backend: &impl Backend) {
    let store = &mut backend.open();
    append(store, &["a", "b"]);
    let [a] = claim(store, ["a"]);
    settle(store, &a, Outcome::Release);
    claim(store, ["a", "b"]);
}

fn a_repeated_settlement_changes_nothing(backend: &impl Backend) {
    let store = &mut backend.open();
    append(store, &["a", "b"]);
    let [a, b] = claim(store, ["a", "b"]);
    for _ in 0..2 {
        settle(store, &a, DONE);
        settle(
            store,
            &b,
            Outcome::Retry {
                attempts: 1,
                after: Duration::ZERO,
            },
        );
    }
    claim(store, ["b"]);
    assert_nothing_to_claim(store);
    assert_eq!(store.usage().unwrap(), Usage::new(1, 0, 1));
}

fn dead_letters_are_listed_requeued_and_removed(backend: &impl Backend) {
    let store = &mut backend.open();
    append(store, &["b", "", "c", "pending"]);
    for delivery in claim(store, ["b", "", "c"]) {
        settle(store, &delivery, dead(3, "declined"));
    }
    let letter = |key| DeadLetter::new(key, 3, "declined");
    assert_eq!(store.state("b").unwrap(), KeyState::Dead(letter("b")));
    assert_eq!(store.dead_letters(None, 0).unwrap(), []);
    assert_eq!(
        store.dead_letters(None, 2).unwrap(),
        [letter(""), letter("b")]
    );
    assert_eq!(
        store.dead_letters(Some(""), usize::MAX).unwrap(),
        [letter("b"), letter("c")]
    );

    for key in ["pending", "absent"] {
        assert!(!store.requeue(key).unwrap());
        assert!(!store.remove_dead_letter(key).unwrap());
    }
    assert!(store.requeue("b").unwrap());
    assert!(store.remove_dead_letter("c").unwrap());
    assert_eq!(store.state("c").unwrap(), KeyState::Unknown);
    assert_eq!(store.usage().unwrap(), Usage::new(2, 1, 8));
    let [pending, b] = claim(store, ["pending", "b"]);
    assert!(!pending.requeued);
    assert_eq!(
        (b.attempts, b.requeued, &b.record.body[..]),
        (0, true, &b"b"[..])
    );
}

fn a_pending_record_is_buried_wherever_it_is(backend: &impl Backend) {
    let store = &mut backend.open();
    append(store, &["done", "held", "waiting"]);
    let [done, held, waiting] = claim(store, ["done", "held", "waiting"]);
    settle(store, &done, DONE);
    let (attempts, after) = (2, Duration::MAX);
    settle(store, &waiting, Outcome::Retry { attempts, after });
    let more = Vec::from_iter((0..1500).map(|n| Record::new(n.to_string(), [])));
    store.append(&more).unwrap();

    let keys = ["held", "waiting", "1499", "done", "absent", "held"].map(String::from);
    let found = store.mend(Remedy::Bury("stuck"), &keys).unwrap();
    assert_eq!(found, [true, true, true, false, false, false]);
    assert_eq!(store.claim(0, 0).unwrap().revoked, [held.id]);
    settle(store, &held, Outcome::Release);
    let letters = [("1499", 0), ("held", 0), ("waiting", 2)];
    let letters = letters.map(|(key, attempts)| DeadLetter::new(key, attempts, "stuck"));
    assert_eq!(store.dead_letters(None, 9).unwrap(), letters);
    assert_eq!(store.usage().unwrap(), Usage::new(1499, 3, 11));
    claim(store, ["0"]);
}

fn seizing_takes_the_oldest_of_the_lowest_priority(backend: &impl Backend) {
    let store = &mut backend.open();
    append(store, &["held", "waiting", "ready"]);
    let [_, waiting] = claim(store, ["held", "waiting"]);
    let (attempts, after) = (1, Duration::MAX);
    settle(store, &waiting, Outcome::Retry { attempts, after });
    let mut urgent = ["urgent", "urgent too"].map(|key| Record::new(key, []));
    urgent.iter_mut().for_each(|record| record.priority = 2);
    store.append(&urgent).unwrap();

    let mut seize = |level, max| {
        let seized = store.seize(level, max, usize::MAX).unwrap();
        Vec::from_iter(seized.into_iter().map(|delivery| delivery.record.key))
    };
    assert_eq!(seize(1, 1), ["urgent"]);
    assert_eq!(seize(0, 1), ["waiting"]);
    assert_eq!(seize(0, 9), ["ready"]);
    assert_eq!(seize(0, 9), ["urgent too"]);
    assert_eq!(seize(0, 9), [""; 0]);
}
