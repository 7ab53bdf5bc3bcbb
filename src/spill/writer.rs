//! The thread that does all of the spill's I/O.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::eviction::Eviction;
use super::intake::Intake;
use super::outflow::Outflow;
use super::shared::Shared;
use super::{Error, ErrorKind};
use crate::State;
use crate::policy::Link;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long a closed pool goes on trying a store that fails.
const GRACE: Duration = Duration::from_secs(2);
/// How often it looks whether the workers of a closed pool, whose sinks may yet fail, have gone.
const WORKER_CHECK: Duration = Duration::from_millis(10);

pub(super) struct Writer<T> {
    pub(super) shared: Arc<Shared>,
    pub(super) intake: Intake<T>,
    pub(super) outflow: Outflow,
    pub(super) eviction: Option<Eviction<T>>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Writer<T> {
    /// Drops the link last, so that the store is closed before the pool terminates.
    pub(super) fn run(mut self, link: Link<T>) {
        self.shared.parker.register();
        #[cfg(feature = "tracing")]
        crate::logging::divert_this_thread_from(&link.remote());
        let error = self.serve(&link).err();
        let cause = error.as_ref().map(Error::to_string).unwrap_or_default();
        if error.is_some() {
            self.shared.backlog.set_health(error.as_ref());
            self.shared.progress.pass(error);
        }
        self.intake.close(
            &format!("the pool closed while the store was failing: {cause}"),
            &link,
        );
        let shared = Arc::clone(&self.shared);
        shared.guard(|| drop(self));
        drop(link);
    }

    fn take_in(&mut self, link: &Link<T>) -> Result<(), Error> {
        self.intake.step(link)?;
        if let Some(eviction) = &self.eviction {
            eviction.make_room(&mut self.outflow, link)?;
        }
        self.intake.confirm();
        Ok(())
    }

    fn serve(&mut self, link: &Link<T>) -> Result<(), Error> {
        let (shared, pool) = (Arc::clone(&self.shared), link.remote());
        // Intake and outflow back off separately, so that a store too full to take tasks can still
        // be drained, if it can settle.
        let (mut inward, mut outward) = (Retries::default(), Retries::default());
        loop {
            // A swap, so that whatever was done before a request that this clears is seen below.
            shared.wake_requested.swap(false, SeqCst);
            // Read before the ring is: once this is set, no submit stages a task.
            let closed_at = shared.closed_at.get().copied();
            // A worker whose sink fails still can. Once this is false too, nothing more is staged.
            let may_fail = closed_at.is_some() && link.batch_size().is_some() && {
                let stats = pool.stats();
                stats.workers + stats.queued > 0
            };
            inward.attempt(&shared, || self.take_in(link));
            while let Some(letter) = shared.dead.pop() {
                self.outflow.report(&letter);
            }
            // Checked between the steps too, since each can take a store's whole time limit.
            inward.check_grace(closed_at)?;
            let open = pool.state() == State::Running;
            outward.attempt(&shared, || self.outflow.step(open));

            let error = inward.error.as_ref().or(outward.error.as_ref());
            shared.progress.pass(error.cloned());
            shared.backlog.set_health(error);
            if closed_at.is_some() && self.intake.is_idle() {
                if self.outflow.holds_nothing() && !may_fail {
                    return Ok(());
                }
                outward.check_grace(closed_at)?;
            }

            let wake_at = [
                may_fail.then(|| Instant::now() + WORKER_CHECK),
                inward.retry_at,
                outward.retry_at.or(self.outflow.next_step()),
            ];
            shared.parker.park(wake_at.into_iter().flatten().min(), || {
                shared.wake_requested.load(SeqCst)
                    || (inward.error.is_none() && !self.intake.is_idle())
                    || (outward.error.is_none() && !shared.settlements.is_empty())
            });
        }
    }
}

/// Spaces out the attempts at a step that keeps failing.
#[derive(Default)]
struct Retries {
    error: Option<Error>,
    retry_at: Option<Instant>,
    pause: Duration,
    /// When the first of the failed attempts began.
    since: Option<Instant>,
}

impl Retries {
    fn attempt(&mut self, shared: &Shared, mut step: impl FnMut() -> Result<(), Error>) {
        let began = Instant::now();
        if self.retry_at.is_some_and(|at| began < at) {
            return;
        }
        // A store that has lost tasks says so once, and then works.
        let mut result = step();
        if result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Lost)
        {
            shared.counts.store_errors.add(1);
            result = step();
        }
        let Err(error) = result else {
            return *self = Self::default();
        };
        shared.counts.store_errors.add(1);
        let pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        *self = Self {
            error: Some(error),
            retry_at: Some(Instant::now() + pause),
            pause,
            since: self.since.or(Some(began)),
        };
    }

    /// Gives the error once the step has failed throughout a closed pool's time of grace.
    fn check_grace(&self, closed_at: Option<Instant>) -> Result<(), Error> {
        match (&self.error, self.since, closed_at) {
            (Some(error), Some(since), Some(closed)) if since.max(closed).elapsed() >= GRACE => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }
}
