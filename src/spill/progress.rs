//! Lets callers wait until what they staged is in the store.
//!
//! A waiter takes a ticket. The writer notes the newest ticket, then how many tasks are staged, and
//! reaches that ticket once it has committed that many.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::{Error, ErrorKind};

#[derive(Debug, Default)]
pub(super) struct Progress {
    state: Mutex<State>,
    advanced: Condvar,
    passed: Condvar,
    /// Another policy has deferred a task. A caller that has learnt of that submit's result, by any
    /// means, sees this too, so it needs no ordering of its own.
    bypassed: AtomicBool,
}

#[derive(Debug, Default)]
struct State {
    issued: u64,
    reached: u64,
    /// How often the writer has gone round its loop. Each time it may have made room.
    passes: u64,
    /// Futures that wait for the next pass.
    wakers: Vec<Waker>,
    store_error: Option<Error>,
    loss: Option<Error>,
    /// That the store has lost tasks, until a waiter has been told.
    store_loss: Option<Error>,
    /// Likewise, until `store_error` has said so.
    unread_store_loss: Option<Error>,
}

impl Progress {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take_ticket(&self) -> u64 {
        let mut state = self.lock();
        state.issued += 1;
        state.issued
    }

    /// The newest ticket, if it has not been reached.
    pub(super) fn awaited(&self) -> Option<u64> {
        let state = self.lock();
        (state.issued > state.reached).then_some(state.issued)
    }

    pub(super) fn has_reached(&self, ticket: u64) -> bool {
        self.lock().reached >= ticket
    }

    pub(super) fn reach(&self, ticket: u64) {
        self.lock().reached = ticket;
        self.advanced.notify_all();
    }

    /// Ticket 0 is always reached.
    pub(super) fn wait(&self, ticket: u64, timeout: Duration) -> Result<(), Error> {
        let waited = self
            .advanced
            .wait_timeout_while(self.lock(), timeout, |state| state.reached < ticket);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(loss) = state.store_loss.take().or_else(|| state.loss.clone()) {
            return Err(loss);
        }
        if self.bypassed.load(Relaxed) {
            let message = "another policy of this pool has deferred tasks in memory, so `Deferred` \
                           no longer means stored; take it out of the chain, or use \
                           `spill.or(Block::up_to(..))`";
            return Err(Error::new(ErrorKind::Lost, message));
        }
        if state.reached >= ticket {
            return Ok(());
        }
        let cause = state
            .store_error
            .as_ref()
            .map_or_else(|| "the writer is behind".to_owned(), Error::to_string);
        let message = format!(
            "staged tasks were not durable after {timeout:?}, and are still being written: {cause}"
        );
        Err(Error::new(ErrorKind::TimedOut, message))
    }

    pub(super) fn record_loss(&self, cause: &str) {
        let message = format!("a deferred task was not stored and went to `on_loss`: {cause}");
        self.lock().loss = Some(Error::new(ErrorKind::Lost, message));
    }

    pub(super) fn record_store_loss(&self, error: &Error) {
        let mut state = self.lock();
        state.store_loss = Some(error.clone());
        state.unread_store_loss = Some(error.clone());
    }

    pub(super) fn record_bypass(&self) {
        self.bypassed.store(true, Relaxed);
    }

    /// Ends one of the writer's passes, with why the store is failing if it is. The caller wakes
    /// the futures.
    #[must_use]
    pub(super) fn pass(&self, error: Option<Error>) -> Vec<Waker> {
        let mut state = self.lock();
        state.store_error = error;
        state.passes += 1;
        self.passed.notify_all();
        std::mem::take(&mut state.wakers)
    }

    pub(super) fn wake_after_pass(&self, waker: &Waker) {
        let (waker, wakers) = (waker.clone(), &mut self.lock().wakers);
        // A future that is polled again and again, while nothing passes, is among the last.
        if !wakers
            .iter()
            .rev()
            .take(64)
            .any(|known| known.will_wake(&waker))
        {
            wakers.push(waker);
        }
    }

    pub(super) fn passes(&self) -> u64 {
        self.lock().passes
    }

    pub(super) fn await_pass(&self, seen: u64, timeout: Duration) {
        let not_yet = |state: &mut State| state.passes == seen;
        drop(
            self.passed
                .wait_timeout_while(self.lock(), timeout, not_yet),
        );
    }

    pub(super) fn store_error(&self) -> Option<Error> {
        let mut state = self.lock();
        (state.unread_store_loss.take()).or_else(|| state.store_error.clone())
    }
}
