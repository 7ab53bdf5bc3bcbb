//! A real store that fails when the test says so.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringpool::spill::store::{Claim, Delivery, Record, Remedy, Settlement, Store};
use ringpool::spill::{Entry, Error, ErrorKind, KeyState, Status};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Call {
    Append,
    Claim,
    Settle,
}

pub(crate) enum Fault {
    /// The call does not reach the store.
    Refused,
    /// Likewise, with this error.
    Fails(Error),
    /// The call takes effect, and the caller gets an error.
    ReplyLost,
}

pub(crate) struct Flaky {
    store: Box<dyn Store>,
    fault: Box<dyn FnMut(Call) -> Option<Fault> + Send>,
    is_plain: bool,
}

impl Flaky {
    pub(crate) fn new(
        store: impl Into<Box<dyn Store>>,
        fault: impl FnMut(Call) -> Option<Fault> + Send + 'static,
    ) -> Self {
        let fault = Box::new(fault);
        Self {
            store: store.into(),
            fault,
            is_plain: false,
        }
    }

    /// It never fails, but keeps only a record's key and body, as the plainest store may.
    pub(crate) fn plain(store: impl Into<Box<dyn Store>>) -> Self {
        Self {
            is_plain: true,
            ..Self::new(store, |_| None)
        }
    }

    /// Claims fail until the flag is set.
    pub(crate) fn gated(store: impl Into<Box<dyn Store>>) -> (Self, Arc<AtomicBool>) {
        let gate = Arc::new(AtomicBool::new(false));
        let open = Arc::clone(&gate);
        let fault =
            move |call| (call == Call::Claim && !open.load(SeqCst)).then_some(Fault::Refused);
        (Self::new(store, fault), gate)
    }

    fn call<R>(
        &mut self,
        call: Call,
        make: impl FnOnce(&mut dyn Store) -> Result<R, Error>,
    ) -> Result<R, Error> {
        match (self.fault)(call) {
            None => return make(&mut *self.store),
            // A store recovers a lost claim by itself, and this one would not know of the loss.
            Some(Fault::ReplyLost) if call != Call::Claim => drop(make(&mut *self.store)?),
            Some(Fault::Fails(error)) => return Err(error),
            Some(_) => {}
        }
        Err(Error::new(ErrorKind::Unavailable, "the cable is out"))
    }
}

impl Store for Flaky {
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error> {
        let plain = |record: &Record| Record::new(&record.key, record.body.clone());
        let plain = self
            .is_plain
            .then(|| Vec::from_iter(records.iter().map(plain)));
        self.call(Call::Append, |store| {
            store.append(plain.as_deref().unwrap_or(records))
        })
    }
    fn claim(&mut self, max: usize, bytes: usize) -> Result<Claim, Error> {
        self.call(Call::Claim, |store| store.claim(max, bytes))
    }
    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        self.call(Call::Settle, |store| store.settle(settlements))
    }
    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        self.store.state(key)
    }
    fn seize(&mut self, level: u8, max: usize, bytes: usize) -> Result<Vec<Delivery>, Error> {
        self.call(Call::Claim, |store| store.seize(level, max, bytes))
    }
    fn status(&mut self) -> Result<Status, Error> {
        self.store.status()
    }
    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.store.list_dead(after, limit)
    }
    fn mend(&mut self, remedy: Remedy<'_>, keys: &[String]) -> Result<Vec<bool>, Error> {
        self.store.mend(remedy, keys)
    }
}
