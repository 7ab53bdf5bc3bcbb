//! A record in flight: claimed from the store, and with the replayer or the pool until it is known
//! how it ended.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::settings::Settings;
use super::shared::Shared;
use super::store::{Delivery, Outcome, Settlement};
use crate::policy::{Ending, Receipt};
use crate::{Remote, State};

/// How much of an error a store keeps.
const LONGEST_ERROR: usize = 4096;

/// What all of a spill's records in flight share.
pub(super) struct Context {
    pub(super) shared: Arc<Shared>,
    pub(super) settings: Settings,
    pool: Remote,
    /// How many retries must run alone: one for each task that failed together with its batch.
    solo_retries: AtomicUsize,
    /// How many records are in flight, and the length of their bodies.
    flights: AtomicUsize,
    bytes: AtomicUsize,
}

impl Context {
    pub(super) fn new(shared: Arc<Shared>, settings: Settings, pool: Remote) -> Self {
        Self {
            shared,
            settings,
            pool,
            solo_retries: AtomicUsize::new(0),
            flights: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.pool.state() == State::Running
    }

    /// Whether no record will be claimed until one that is in flight has ended.
    fn is_full(&self) -> bool {
        self.flights.load(Relaxed) >= self.settings.in_flight
            || self.bytes.load(Relaxed) >= self.settings.in_flight_bytes()
    }

    fn take_solo_retry(&self) -> bool {
        let one_less = |owed: usize| owed.checked_sub(1);
        let taken = self.solo_retries.fetch_update(Relaxed, Relaxed, one_less);
        taken.is_ok()
    }
}

/// One record in flight. Its settlement goes to the writer when both the replayer and the pool
/// have finished with it.
pub(super) struct Flight {
    context: Arc<Context>,
    /// How many attempts failed before this one.
    attempts: u32,
    length: usize,
    /// Whether no other stored task may be in the pool with it.
    pub(super) alone: bool,
    state: Mutex<FlightState>,
}

struct FlightState {
    settlement: Settlement,
    /// Whether the store has counted this attempt already.
    counted: bool,
}

impl Flight {
    pub(super) fn new(context: &Arc<Context>, delivery: &Delivery) -> Arc<Self> {
        let length = delivery.record.body.len();
        context.flights.fetch_add(1, Relaxed);
        context.bytes.fetch_add(length, Relaxed);
        // A restart forgets the solo retries, but not that a batch has used up the attempts.
        let alone = if delivery.interrupted {
            context.settings.suspects_together(delivery.attempts) == 1
        } else {
            delivery.attempts > 0 && context.take_solo_retry()
                || delivery.attempts >= context.settings.max_attempts
        };
        Arc::new(Self {
            length,
            context: Arc::clone(context),
            attempts: delivery.attempts,
            alone,
            state: Mutex::new(FlightState {
                settlement: Settlement::new(delivery, Outcome::Release),
                counted: false,
            }),
        })
    }

    fn lock(&self) -> MutexGuard<'_, FlightState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the store count this attempt before it is made, in case it ends the process.
    pub(super) fn count_attempt_first(&self) {
        let mut state = self.lock();
        state.counted = true;
        self.send_start(&state.settlement, self.attempts + 1);
    }

    fn send_start(&self, settlement: &Settlement, attempts: u32) {
        self.context.shared.inbox.expect_start();
        self.context.shared.settle(Settlement {
            outcome: Outcome::Started { attempts },
            ..settlement.clone()
        });
    }

    pub(super) fn receipt(self: &Arc<Self>, is_awaited: bool) -> Receipt {
        let flight = Arc::clone(self);
        let receipt = Receipt::new(move |ending| flight.end(ending)).retained();
        if is_awaited || self.context.is_full() {
            receipt.awaited()
        } else {
            receipt
        }
    }

    fn end(&self, ending: Ending) {
        let settings = &self.context.settings;
        match ending {
            Ending::Completed => {
                let remember = settings.remember;
                self.decide(Outcome::Done { remember }, None);
            }
            Ending::Panicked(error) => self.fail(error, false),
            Ending::BatchPanicked(error) => self.fail(error, true),
            // The worker does the backing off.
            Ending::SinkDown(error) => self.postpone(Duration::ZERO, Some(error)),
            Ending::Undeliverable(error) => {
                let (attempts, error) = (self.attempts.saturating_add(1), shorten(error));
                self.decide(Outcome::Dead { attempts, error }, None);
            }
            // Evicted, shed or abandoned: no fault of the task's, so not an attempt.
            _ if self.context.is_running() => {
                self.postpone(settings.backoff.pause(self.attempts), None);
            }
            _ => {}
        }
    }

    fn fail(&self, error: String, with_its_batch: bool) {
        let settings = &self.context.settings;
        let attempts = self.attempts.saturating_add(1);
        if !self.alone && with_its_batch {
            self.context.solo_retries.fetch_add(1, Relaxed);
        } else if attempts >= settings.max_attempts {
            let error = shorten(error);
            return self.decide(Outcome::Dead { attempts, error }, None);
        }
        let after = settings.backoff.pause(self.attempts);
        self.decide(Outcome::Retry { attempts, after }, Some(error));
    }

    /// Puts the record back for later, without using an attempt.
    pub(super) fn postpone(&self, after: Duration, why: Option<String>) {
        let attempts = self.attempts;
        self.decide(Outcome::Retry { attempts, after }, why);
    }

    /// Makes a dead letter of a record that no handler failed on this time.
    pub(super) fn give_up(&self, error: String) {
        let (attempts, error) = (self.attempts, shorten(error));
        self.decide(Outcome::Dead { attempts, error }, None);
    }

    fn decide(&self, outcome: Outcome, error: Option<String>) {
        let settlement = &mut self.lock().settlement;
        settlement.outcome = outcome;
        settlement.error = error.map(shorten);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.context.flights.fetch_sub(1, Relaxed);
        self.context.bytes.fetch_sub(self.length, Relaxed);
        let mut state = self.lock();
        if state.counted && state.settlement.outcome == Outcome::Release {
            // The attempt was never made.
            self.send_start(&state.settlement, self.attempts);
        }
        let settlement = &mut state.settlement;
        self.context.shared.settle(Settlement {
            id: settlement.id,
            key: std::mem::take(&mut settlement.key),
            outcome: std::mem::replace(&mut settlement.outcome, Outcome::Release),
            error: settlement.error.take(),
        });
    }
}

pub(super) fn shorten(mut error: String) -> String {
    let end = (0..=LONGEST_ERROR).rfind(|&at| error.is_char_boundary(at));
    error.truncate(end.unwrap_or(0));
    error
}
