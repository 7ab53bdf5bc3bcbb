//! The thread that decodes claimed records and waits for room in the pool.

use std::collections::BTreeSet;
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
    pub(super) schema: Arc<Schema<T>>,
    /// Last, so that the user's migrations are dropped before the pool terminates.
    pub(super) link: Link<T>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Replayer<T> {
    pub(super) fn run(self) {
        let shared = &self.context.shared;
        shared.replay_thread.get_or_init(|| thread::current().id());
        while let Some(delivery) = shared.inbox.take() {
            let flight = Flight::new(&self.context, &delivery);
            if delivery.interrupted || flight.alone {
                self.replay_apart(delivery, flight);
            } else if let Some(options) = self.check(&delivery, &flight) {
                self.replay(delivery, &flight, options, false);
            }
        }
    }

    /// Replays a record that is under suspicion, with as many others as may share its blame, while
    /// no other stored task is in the pool.
    fn replay_apart(&self, first: Delivery, flight: Arc<Flight>) {
        let Context {
            shared, settings, ..
        } = &*self.context;
        let (inbox, attempts) = (&shared.inbox, first.attempts);
        let others = if flight.alone {
            0
        } else {
            settings.suspects_together(attempts) - 1
        };
        let is_alike = |next: &Delivery| next.interrupted && next.attempts == attempts;
        let others = std::iter::from_fn(|| inbox.take_if(is_alike)).take(others);
        let others = others.map(|next| (Flight::new(&self.context, &next), next));
        let check = |(flight, delivery): (Arc<Flight>, Delivery)| {
            Some((self.check(&delivery, &flight)?, delivery, flight))
        };
        let group = Vec::from_iter(
            [(flight, first)]
                .into_iter()
                .chain(others)
                .filter_map(check),
        );
        if group.is_empty() {
            return;
        }
        inbox.await_quiet(&group.iter().map(|(_, delivery, _)| delivery.id).collect());
        // Before the decoding, which can overflow the stack.
        for (_, _, flight) in group.iter().filter(|(_, delivery, _)| delivery.interrupted) {
            flight.count_attempt_first();
        }
        if !inbox.await_starts() {
            return;
        }
        let last = group.len() - 1;
        for (at, (options, delivery, flight)) in group.into_iter().enumerate() {
            self.replay(delivery, &flight, options, at == last);
        }
        inbox.await_quiet(&BTreeSet::new());
    }

    fn replay(&self, delivery: Delivery, flight: &Arc<Flight>, options: Options, is_last: bool) {
        let task = Header::read(&delivery.record.body)
            .and_then(|(header, payload)| self.schema.read(&header, payload));
        // The wait for room can be long, and the body is as large as the task.
        drop(delivery);
        let task = match task {
            Ok(task) => task,
            Err(error) => return flight.give_up(error),
        };
        let receipt = Some(flight.receipt(is_last));
        if let Err(refusal) = self.link.replay(task, options, receipt, Duration::MAX) {
            if let Some(error) = lasting_error(refusal.reason()) {
                flight.give_up(error.to_owned());
            }
            self.context.shared.guard(|| drop(refusal));
        }
    }

    /// The record's options, if it is to run now.
    fn check(&self, delivery: &Delivery, flight: &Flight) -> Option<Options> {
        let checked = self.options_of(delivery, flight);
        checked.map_err(|error| flight.give_up(error)).ok()?
    }

    /// `None` if the record stays stored for now, and `Err` if it can never run.
    fn options_of(&self, delivery: &Delivery, flight: &Flight) -> Result<Option<Options>, String> {
        let Context {
            shared, settings, ..
        } = &*self.context;
        if !self.context.is_running() || shared.inbox.is_revoked(delivery.id) {
            return Ok(None);
        }
        let (header, _) = Header::read(&delivery.record.body)?;
        if header.schema > self.schema.number {
            self.leave_for_a_newer_program(&header, flight);
            return Ok(None);
        }
        let most_attempts = (settings.max_attempts).max(settings.attempts_until_alone() + 1);
        if delivery.interrupted && delivery.attempts >= most_attempts {
            return Err("the process ended while it was being decoded or handled".to_owned());
        }
        // A requeued task loses its options: they may be what made it a dead letter.
        if delivery.requeued {
            return Ok(Some(Options::new()));
        }
        // In the pool it would keep its place among the `in_flight` for the whole delay.
        if let Some(after) = header.starts_in() {
            flight.postpone(after, None);
            return Ok(None);
        }
        header.options().map(Some)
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
