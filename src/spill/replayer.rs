//! The thread that decodes claimed records and waits for room in the pool.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{Header, Schema};
use super::flight::{Context, Flight};
use super::store::Delivery;
use crate::policy::Link;
use crate::{Options, Reason};

pub(super) struct Replayer<T> {
    pub(super) context: Arc<Context>,
    pub(super) schema: Schema<T>,
    /// Last, so that the user's migrations are dropped before the pool terminates.
    pub(super) link: Link<T>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Replayer<T> {
    pub(super) fn run(self) {
        let shared = &self.context.shared;
        shared.replay_thread.get_or_init(|| thread::current().id());
        let inbox = &shared.inbox;
        while let Some(delivery) = inbox.take() {
            let flight = Flight::new(&self.context, &delivery);
            let alone = flight.alone;
            if self.replay(delivery, flight) && alone {
                inbox.await_quiet(None);
            }
        }
    }

    /// Says whether the task got into the pool.
    fn replay(&self, delivery: Delivery, flight: Arc<Flight>) -> bool {
        let decoded = self.decode(&delivery, &flight);
        // The wait for room can be long, and the body is as large as the task.
        drop(delivery);
        let (task, options) = match decoded {
            Ok(Some(decoded)) => decoded,
            Ok(None) => return false,
            Err(error) => {
                flight.give_up(error);
                return false;
            }
        };
        let receipt = Some(flight.receipt());
        let Err(refusal) = self.link.replay(task, options, receipt, Duration::MAX) else {
            return true;
        };
        if let Some(error) = lasting_error(refusal.reason()) {
            flight.give_up(error.to_owned());
        }
        self.context.shared.guard(|| drop(refusal));
        false
    }

    /// `None` if the record stays stored for now, and `Err` if it can never run.
    fn decode(&self, delivery: &Delivery, flight: &Flight) -> Result<Option<(T, Options)>, String> {
        let Context {
            shared, settings, ..
        } = &*self.context;
        if !self.context.is_running() {
            return Ok(None);
        }
        let (header, payload) = Header::read(&delivery.record.body)?;
        if header.schema > self.schema.number {
            self.leave_for_a_newer_program(&header, flight);
            return Ok(None);
        }
        // A requeued task loses its options: they may be what made it a dead letter.
        let mut options = Options::new();
        if !delivery.requeued {
            // In the pool it would keep its place among the `in_flight` for the whole delay.
            if let Some(after) = header.starts_in() {
                flight.postpone(after, None);
                return Ok(None);
            }
            options = header.options()?;
        }
        if delivery.interrupted && delivery.attempts >= settings.max_attempts {
            return Err("the process ended while it was being decoded or handled".to_owned());
        }
        if flight.alone {
            shared.inbox.await_quiet(Some(delivery.id));
        }
        // Before the decoding, which can overflow the stack.
        if delivery.interrupted && !flight.count_attempt_first() {
            return Ok(None);
        }
        Ok(Some((self.schema.read(&header, payload)?, options)))
    }

    fn leave_for_a_newer_program(&self, header: &Header, flight: &Flight) {
        let shared = &self.context.shared;
        shared.counts.newer_schema.add(1);
        // Each look at such a record is a write, so a large backlog is looked at less often.
        let after = Duration::from_millis(shared.backlog.pending().clamp(1_000, 60_000));
        let why = format!(
            "it has schema {}, and waits for a program newer than schema {}",
            header.schema, self.schema.number
        );
        flight.postpone(after, Some(why));
    }
}

/// The dead letter's error, if the pool would refuse the task at every attempt.
fn lasting_error(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::Unsupported => Some("this pool was not built for its priority or deadline"),
        Reason::TooLarge => Some("it weighs more than this pool's `max_bytes`"),
        // A pool with a spill cannot conflate, so no other hook sees the task.
        Reason::HookPanicked => Some("the function given to `max_bytes` panicked on it"),
        _ => None,
    }
}
