//! The thread that does all of the spill's I/O.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Error;
use super::intake::Intake;
use super::outflow::Outflow;
use super::shared::Shared;
use crate::State;
use crate::policy::Link;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long a closed pool goes on trying a store that fails.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Writer<T> {
    pub(super) shared: Arc<Shared>,
    pub(super) intake: Intake<T>,
    pub(super) outflow: Outflow,
    pub(super) in_flight: usize,
}

impl<T: Serialize + Send + 'static> Writer<T> {
    /// Drops the link last, so that the store is closed before the pool terminates.
    pub(super) fn run(mut self, link: Link<T>) {
        self.shared.bell.adopt();
        let cause = self
            .serve(&link)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        self.intake.close(
            &format!("the pool closed while the store was failing: {cause}"),
            &link,
        );
        let shared = Arc::clone(&self.shared);
        shared.guard(|| drop(self));
        drop(link);
    }

    fn serve(&mut self, link: &Link<T>) -> Result<(), Error> {
        let (shared, pool) = (Arc::clone(&self.shared), link.remote());
        // Apart, so that a store too full to take tasks can still be drained, if it can settle.
        let (mut inward, mut outward) = (Trouble::default(), Trouble::default());
        let mut failing_since_close = None;
        loop {
            shared.nudged.store(false, SeqCst);
            // Read before the ring is: once this is set, nothing more is staged.
            let closed = shared.closed.load(SeqCst);
            let in_flight = if pool.state() == State::Running {
                self.in_flight
            } else {
                0
            };
            inward.attempt(&shared, || self.intake.step(link));
            outward.attempt(&shared, || self.outflow.step(in_flight));

            let error = inward.error.as_ref().or(outward.error.as_ref());
            shared.progress.set_store_error(error.cloned());
            shared.backlog.set_health(error);
            match error {
                _ if !closed => {}
                _ if self.intake.is_idle() && self.outflow.holds_nothing() => return Ok(()),
                None => failing_since_close = None,
                Some(error) => {
                    if failing_since_close
                        .get_or_insert_with(Instant::now)
                        .elapsed()
                        >= GRACE
                    {
                        return Err(error.clone());
                    }
                }
            }

            let wake_at = [
                inward.retry_at,
                outward.retry_at.or(self.outflow.next_step()),
            ];
            shared.bell.sleep(wake_at.into_iter().flatten().min(), || {
                shared.nudged.load(SeqCst)
                    || (inward.error.is_none() && !self.intake.is_idle())
                    || (outward.error.is_none() && !shared.settlements.is_empty())
            });
        }
    }
}

/// Spaces out the attempts at a step that keeps failing.
#[derive(Default)]
struct Trouble {
    error: Option<Error>,
    retry_at: Option<Instant>,
    pause: Duration,
}

impl Trouble {
    fn attempt(&mut self, shared: &Shared, step: impl FnOnce() -> Result<(), Error>) {
        if self.retry_at.is_some_and(|at| Instant::now() < at) {
            return;
        }
        let Err(error) = step() else {
            return *self = Self::default();
        };
        shared.counts.store_errors.add(1);
        let pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        *self = Self {
            error: Some(error),
            retry_at: Some(Instant::now() + pause),
            pause,
        };
    }
}
