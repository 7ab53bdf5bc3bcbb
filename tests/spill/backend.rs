//! What the tests need of a place to keep a store, and helpers for driving one directly.

use std::path::PathBuf;
use std::time::Duration;

use ringpool::spill::store::{Delivery, Outcome, Record, Remedy, Settlement, Store};
use ringpool::spill::{DeadLetter, Entry, Error, RedbStore, Usage};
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

/// What a [`Handle`](ringpool::spill::Handle) makes of a store's methods, for a bare store.
pub(crate) trait Shortcuts: Store {
    fn usage(&mut self) -> Result<Usage, Error> {
        Ok(self.status()?.usage)
    }

    fn dead_letters(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        let after = after.map(|key| Entry::new(Record::new(key, []), 0));
        let letter =
            |dead: Entry| DeadLetter::new(dead.record.key, dead.attempts, dead.error.unwrap());
        Ok(self
            .list_dead(after.as_ref(), limit)?
            .into_iter()
            .map(letter)
            .collect())
    }

    fn mend_one(&mut self, remedy: Remedy<'_>, key: &str) -> Result<bool, Error> {
        Ok(self.mend(remedy, &[key.to_owned()])? == [true])
    }

    fn requeue(&mut self, key: &str) -> Result<bool, Error> {
        self.mend_one(Remedy::Requeue, key)
    }

    fn remove_dead_letter(&mut self, key: &str) -> Result<bool, Error> {
        self.mend_one(Remedy::Remove, key)
    }
}

impl<S: Store + ?Sized> Shortcuts for S {}

/// Appends each key with itself as the body.
pub(crate) fn append(store: &mut (impl Store + ?Sized), keys: &[&str]) -> Vec<bool> {
    let record = |key: &&str| Record::new(*key, *key);
    store
        .append(&keys.iter().map(record).collect::<Vec<_>>())
        .unwrap()
}

/// Waits until exactly these keys have been claimed, in this order.
#[track_caller]
pub(crate) fn claim<const N: usize>(
    store: &mut (impl Store + ?Sized),
    keys: [&str; N],
) -> [Delivery; N] {
    let mut claimed = Vec::new();
    wait_until("the records are claimed", || {
        claimed.extend(
            store
                .claim(N - claimed.len(), usize::MAX)
                .unwrap()
                .deliveries,
        );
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
pub(crate) fn assert_nothing_to_claim(store: &mut (impl Store + ?Sized)) {
    assert_eq!(store.claim(usize::MAX, usize::MAX).unwrap().deliveries, []);
}

pub(crate) fn settle(store: &mut (impl Store + ?Sized), delivery: &Delivery, outcome: Outcome) {
    store.settle(&[Settlement::new(delivery, outcome)]).unwrap();
}

pub(crate) fn dead(attempts: u32, error: &str) -> Outcome {
    Outcome::Dead {
        attempts,
        error: error.to_owned(),
    }
}
