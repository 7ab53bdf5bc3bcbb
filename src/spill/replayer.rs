//! The thread that decodes claimed records and waits for room in the pool.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::codec;
use super::settings::Settings;
use super::shared::Shared;
use super::store::{Delivery, Outcome, Settlement};
use crate::policy::{Ending, Link, Receipt};
use crate::{Reason, Remote, State};

/// How much of a handler's error a dead letter keeps.
const LONGEST_ERROR: usize = 4096;

pub(super) struct Context {
    pub(super) shared: Arc<Shared>,
    pub(super) settings: Settings,
    pub(super) pool: Remote,
}

pub(super) fn run<T>(context: Context, deliveries: Receiver<Delivery>, link: Link<T>)
where
    T: DeserializeOwned + Send + 'static,
{
    let context = Arc::new(context);
    for Delivery {
        id,
        record,
        attempts,
        requeued,
    } in deliveries
    {
        let settlement = Settlement {
            id,
            key: record.key,
            outcome: Outcome::Release,
        };
        let flight = Arc::new(Flight {
            context: Arc::clone(&context),
            attempts,
            settlement: Mutex::new(settlement),
        });
        // In the pool it would keep its place among the `in_flight` for the whole delay.
        if let Some(after) = codec::starts_in(&record.body, requeued) {
            flight.decide(Outcome::Retry { attempts, after });
            continue;
        }
        let (task, options) = match codec::decode(&record.body, requeued) {
            Ok(decoded) => decoded,
            Err(error) => {
                flight.decide(Outcome::Dead { attempts, error });
                continue;
            }
        };
        if let Err(refusal) = link.replay(task, options, Some(flight.receipt()), Duration::MAX) {
            if refusal.reason() == Reason::Unsupported {
                let error = "this pool was not built for its priority or deadline".to_owned();
                flight.decide(Outcome::Dead { attempts, error });
            }
            context.shared.guard(|| drop(refusal));
        }
    }
}

/// A claimed record. Its settlement goes to the writer when both the replayer and the pool have
/// finished with it.
struct Flight {
    context: Arc<Context>,
    attempts: u32,
    settlement: Mutex<Settlement>,
}

impl Flight {
    fn receipt(self: &Arc<Self>) -> Receipt {
        let flight = Arc::clone(self);
        Receipt::new(move |ending| flight.decide(flight.outcome_of(ending)))
    }

    fn outcome_of(&self, ending: Ending) -> Outcome {
        let Context { settings, pool, .. } = &*self.context;
        match ending {
            Ending::Completed => Outcome::Done {
                remember: settings.remember,
            },
            Ending::Panicked(mut error) => {
                error.truncate(
                    (0..=LONGEST_ERROR)
                        .rfind(|&at| error.is_char_boundary(at))
                        .unwrap_or(0),
                );
                settings.after_failure(self.attempts, error)
            }
            // Evicted, shed or abandoned: no fault of the task's, so not an attempt.
            _ if pool.state() == State::Running => Outcome::Retry {
                attempts: self.attempts,
                after: settings.backoff.pause(self.attempts),
            },
            _ => Outcome::Release,
        }
    }

    fn decide(&self, outcome: Outcome) {
        self.settlement
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .outcome = outcome;
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let settlement = self
            .settlement
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let outcome = std::mem::replace(&mut settlement.outcome, Outcome::Release);
        let key = std::mem::take(&mut settlement.key);
        self.context.shared.settlements.push(Settlement {
            id: settlement.id,
            key,
            outcome,
        });
        self.context.shared.bell.ring();
    }
}
