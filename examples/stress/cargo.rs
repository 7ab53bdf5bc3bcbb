//! The two kinds of task: a typed value that may have a reply, and a closure that may have a handle.

use std::sync::Arc;

use ringpool::policy::{CallerRuns, Degrade, Inline, Policy};
use ringpool::{BuildError, Builder, Job, JoinHandle, Pool};

use crate::book::Ticket;
use crate::sink::{Batching, Failures};

/// What a degraded job's handle gives in place of its id.
pub(crate) const STAND_IN: u32 = u32::MAX;

pub(crate) trait Cargo: Send + Sized + 'static {
    fn pack(ticket: Ticket) -> Self;
    fn pack_with_handle(ticket: Ticket) -> (Self, JoinHandle<u32>);
    fn run(self);
    /// The number that its weight and its key are made from.
    fn mark(&self) -> u32;
    fn caller_runs() -> Box<dyn Policy<Self>>;
    fn degrade() -> Box<dyn Policy<Self>>;

    fn build_batched<P: Policy<Self>>(
        _: Builder<Self, P>,
        _: Batching,
        _: Arc<Failures>,
    ) -> Result<Pool<Self, P>, BuildError> {
        unreachable!("a sink cannot run a closure that it only borrows")
    }
}

impl Cargo for Ticket {
    fn pack(ticket: Ticket) -> Self {
        ticket
    }

    fn pack_with_handle(mut ticket: Ticket) -> (Self, JoinHandle<u32>) {
        let (reply, handle) = ringpool::reply();
        ticket.reply = Some(reply);
        (ticket, handle)
    }

    fn run(self) {
        Ticket::run(self);
    }

    fn mark(&self) -> u32 {
        self.id
    }

    fn caller_runs() -> Box<dyn Policy<Self>> {
        Box::new(Inline(<Self as Cargo>::run))
    }

    /// A typed task has no result to stand in for, so it is only dropped.
    fn degrade() -> Box<dyn Policy<Self>> {
        Box::new(Inline(drop))
    }

    fn build_batched<P: Policy<Self>>(
        builder: Builder<Self, P>,
        batching: Batching,
        failures: Arc<Failures>,
    ) -> Result<Pool<Self, P>, BuildError> {
        builder.build_batched(batching.batch(), move |_| {
            let failures = Arc::clone(&failures);
            move |tickets: &[Self]| batching.send(tickets, &failures)
        })
    }
}

impl Cargo for Job {
    fn pack(ticket: Ticket) -> Self {
        if ticket.id.is_multiple_of(64) {
            let too_large = [0_u8; 64];
            return Self::new(move || _ = (std::hint::black_box(too_large), ticket.run()));
        }
        Self::new(move || _ = ticket.run())
    }

    fn pack_with_handle(ticket: Ticket) -> (Self, JoinHandle<u32>) {
        Self::with_handle(move || ticket.run())
    }

    fn run(self) {
        Job::run(self);
    }

    /// Nothing can look into a job, so it has another weight and key at each attempt.
    fn mark(&self) -> u32 {
        fastrand::u32(..)
    }

    fn caller_runs() -> Box<dyn Policy<Self>> {
        Box::new(CallerRuns)
    }

    fn degrade() -> Box<dyn Policy<Self>> {
        Box::new(Degrade::to(STAND_IN))
    }
}
