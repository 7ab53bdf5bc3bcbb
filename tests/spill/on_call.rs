//! Looking into a store, and mending it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use ringpool::spill::store::{Outcome, Record, Settlement, Store};
use ringpool::spill::{Encoding, Entry, Error, Handle, Mode};

use crate::backend::{Backend, DONE, append, claim, dead, settle};
use crate::common::wait_until;
use crate::rig::{Order, Rig, order, spill};

on_both_stores!(
    records_are_listed_with_their_times_errors_and_payloads,
    pages_cover_every_record_once,
    the_oldest_record_keeps_its_age_through_a_retry,
    the_age_gauge_grows_while_nothing_happens,
);

fn all(page: impl Fn(Option<&Entry>) -> Result<Vec<Entry>, Error>) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    loop {
        let more = page(entries.last()).unwrap();
        if more.is_empty() {
            return entries;
        }
        entries.extend(more);
    }
}

fn records_are_listed_with_their_times_errors_and_payloads(backend: &impl Backend) {
    let start = SystemTime::now() - Duration::from_millis(1);
    let hour = Duration::from_secs(3600);
    let spill = spill(backend.open()).mode(Mode::Always).schema(4);
    let spill = spill.backoff(ringpool::policy::Backoff::fixed(hour));
    let rig = Rig::start(spill, false, |_, _| Err("declined".into()));
    rig.store([7]);
    wait_until("it has failed", || rig.figure("retries") == 1);

    let [entry] = &rig.handle.list_pending(None, 10).unwrap()[..] else {
        panic!("one should be pending");
    };
    assert_eq!((&*entry.record.key, entry.attempts), ("7", 1));
    assert_eq!(entry.error.as_deref(), Some("declined"));
    assert_eq!(
        (entry.schema(), entry.encoding()),
        (Some(4), Some(Encoding::Postcard))
    );
    assert_eq!(
        (entry.payload(), entry.decode::<Order>().unwrap()),
        (&[7, 0][..], order(7))
    );
    let end = SystemTime::now() + Duration::from_millis(1);
    let times = [
        start,
        entry.stored_at.unwrap(),
        entry.due_at.unwrap() - hour,
        end,
    ];
    assert!(times.is_sorted() && entry.dead_at.is_none(), "{times:?}");
}

fn pages_cover_every_record_once(backend: &impl Backend) {
    let mut store = backend.open();
    let records = Vec::from_iter((0..1500).map(|n| {
        let mut record = Record::new(n.to_string(), [1]);
        record.priority = (n % 3) as u8;
        record
    }));
    store.append(&records).unwrap();
    for (count, outcome) in [
        (600, dead(1, "no")),
        (500, dead(1, "no")),
        (
            50,
            Outcome::Retry {
                attempts: 1,
                after: Duration::MAX,
            },
        ),
    ] {
        let claimed = store.claim(count, usize::MAX).unwrap().deliveries;
        let end = |delivery| Settlement::new(delivery, outcome.clone());
        store
            .settle(&Vec::from_iter(claimed.iter().map(end)))
            .unwrap();
    }
    let store = Handle::new(store);
    let (pending, dead) = (
        all(|after| store.list_pending(after, 7)),
        all(|after| store.list_dead(after, usize::MAX)),
    );
    assert_eq!((pending.len(), dead.len()), (400, 1100));
    let keys = pending.iter().chain(&dead).map(|entry| &entry.record.key);
    assert_eq!(BTreeSet::from_iter(keys).len(), 1500);
    assert!(
        dead.iter()
            .all(|entry| entry.stored_at.is_some() && entry.stored_at <= entry.dead_at)
    );
    assert_eq!(store.dead_letters(None, usize::MAX).unwrap().len(), 1100);
    assert_eq!(store.list_pending(None, 0).unwrap(), []);

    assert_eq!(store.requeue_all().unwrap(), 1100);
    assert_eq!(store.usage().unwrap().pending, 1500);
}

fn the_oldest_record_keeps_its_age_through_a_retry(backend: &impl Backend) {
    let store = &mut backend.open();
    assert_eq!(store.status().unwrap().oldest, None);
    append(store, &["old"]);
    let pause = Duration::from_millis(200);
    wait_until("it has aged", || {
        store.status().unwrap().oldest > Some(pause)
    });
    let second = Instant::now();
    append(store, &["new"]);

    let [old, _] = claim(store, ["old", "new"]);
    let after = Duration::ZERO;
    settle(store, &old, Outcome::Retry { attempts: 1, after });
    let [old] = claim(store, ["old"]);
    assert!(store.status().unwrap().oldest > Some(pause));
    settle(store, &old, DONE);
    let age = store.status().unwrap().oldest.unwrap();
    assert!(age <= second.elapsed() + Duration::from_millis(2));
}

fn the_age_gauge_grows_while_nothing_happens(backend: &impl Backend) {
    let rig = Rig::paused(spill(backend.open()).mode(Mode::Always).quota(5000));
    assert_eq!(
        ["oldest_age_seconds", "quota_bytes"].map(|name| rig.figure(name)),
        [0, 5000]
    );
    rig.store([1]);
    wait_until("it is a second old", || {
        rig.figure("oldest_age_seconds") >= 1
    });
    rig.resume();
    wait_until("nothing is old", || rig.figure("oldest_age_seconds") == 0);
}
