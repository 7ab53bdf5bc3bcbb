//! What the tests need of a place to keep a store, and helpers for driving one directly.

use std::path::PathBuf;
use std::time::Duration;

use ringpool::spill::RedbStore;
use ringpool::spill::store::{Delivery, Outcome, Record, Settlement, Store};
use tempfile::TempDir;

use crate::common::wait_until;

pub(crate) const DONE: Outcome = Outcome::Done {
    remember: Duration::MAX,
};

pub(crate) trait Backend {
    type Store: Store;

    fn open(&self) -> Self::Store;
}

pub(crate) struct File(TempDir);

impl File {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("spill.redb")
    }
}

impl Backend for File {
    type Store = RedbStore;

    fn open(&self) -> RedbStore {
        RedbStore::open(self.path()).unwrap()
    }
}

/// The stores of another backend, behind a trait object.
pub(crate) struct Boxed<B>(pub(crate) B);

impl<B: Backend> Backend for Boxed<B> {
    type Store = Box<dyn Store>;

    fn open(&self) -> Box<dyn Store> {
        Box::new(self.0.open())
    }
}

/// Appends each key with itself as the body.
pub(crate) fn append(store: &mut impl Store, keys: &[&str]) -> Vec<bool> {
    let record = |key: &&str| Record::new(*key, *key);
    store
        .append(&keys.iter().map(record).collect::<Vec<_>>())
        .unwrap()
}

/// Waits until exactly these keys have been claimed, in this order.
#[track_caller]
pub(crate) fn claim<const N: usize>(store: &mut impl Store, keys: [&str; N]) -> [Delivery; N] {
    let mut claimed = Vec::new();
    wait_until("the records are claimed", || {
        claimed.extend(store.claim(N - claimed.len()).unwrap().deliveries);
        claimed.len() == N
    });
    assert_eq!(
        claimed
            .iter()
            .map(|delivery| &delivery.record.key)
            .collect::<Vec<_>>(),
        keys
    );
    claimed.try_into().unwrap()
}

#[track_caller]
pub(crate) fn assert_nothing_to_claim(store: &mut impl Store) {
    assert_eq!(store.claim(usize::MAX).unwrap().deliveries, []);
}

pub(crate) fn settle(store: &mut impl Store, delivery: &Delivery, outcome: Outcome) {
    store.settle(&[Settlement::new(delivery, outcome)]).unwrap();
}

pub(crate) fn dead(attempts: u32, error: &str) -> Outcome {
    Outcome::Dead {
        attempts,
        error: error.to_owned(),
    }
}
