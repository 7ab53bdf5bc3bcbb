//! A real store that fails when the test says so.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringpool::spill::store::{Claim, Record, Settlement, Store};
use ringpool::spill::{DeadLetter, Error, ErrorKind, KeyState, Usage};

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

pub(crate) struct Flaky<S> {
    store: S,
    fault: Box<dyn FnMut(Call) -> Option<Fault> + Send>,
    is_plain: bool,
}

impl<S: Store> Flaky<S> {
    pub(crate) fn new(store: S, fault: impl FnMut(Call) -> Option<Fault> + Send + 'static) -> Self {
        let fault = Box::new(fault);
        Self {
            store,
            fault,
            is_plain: false,
        }
    }

    /// It never fails, but keeps only a record's key and body, as a store written for 0.1 does.
    pub(crate) fn plain(store: S) -> Self {
        Self {
            is_plain: true,
            ..Self::new(store, |_| None)
        }
    }

    /// Claims fail until the flag is set.
    pub(crate) fn gated(store: S) -> (Self, Arc<AtomicBool>) {
        let gate = Arc::new(AtomicBool::new(false));
        let open = Arc::clone(&gate);
        let fault =
            move |call| (call == Call::Claim && !open.load(SeqCst)).then_some(Fault::Refused);
        (Self::new(store, fault), gate)
    }

    fn call<R>(
        &mut self,
        call: Call,
        make: impl FnOnce(&mut S) -> Result<R, Error>,
    ) -> Result<R, Error> {
        match (self.fault)(call) {
            None => return make(&mut self.store),
            // A store recovers a lost claim by itself, and this one would not know of the loss.
            Some(Fault::ReplyLost) if call != Call::Claim => drop(make(&mut self.store)?),
            Some(Fault::Fails(error)) => return Err(error),
            Some(_) => {}
        }
        Err(Error::new(ErrorKind::Unavailable, "the cable is out"))
    }
}

impl<S: Store> Store for Flaky<S> {
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error> {
        let plain = |record: &Record| Record::new(&record.key, record.body.clone());
        let plain = self
            .is_plain
            .then(|| Vec::from_iter(records.iter().map(plain)));
        self.call(Call::Append, |store| {
            store.append(plain.as_deref().unwrap_or(records))
        })
    }
    fn claim(&mut self, max: usize) -> Result<Claim, Error> {
        self.claim_within(max, usize::MAX)
    }
    fn claim_within(&mut self, max: usize, bytes: usize) -> Result<Claim, Error> {
        self.call(Call::Claim, |store| store.claim_within(max, bytes))
    }
    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        self.call(Call::Settle, |store| store.settle(settlements))
    }
    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        self.store.state(key)
    }
    fn usage(&mut self) -> Result<Usage, Error> {
        self.store.usage()
    }
    fn dead_letters(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        self.store.dead_letters(after, limit)
    }
    fn requeue(&mut self, key: &str) -> Result<bool, Error> {
        self.store.requeue(key)
    }
    fn remove_dead_letter(&mut self, key: &str) -> Result<bool, Error> {
        self.store.remove_dead_letter(key)
    }
}
