//! The thread that does all of the spill's I/O.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::custody::Drains;
use super::eviction::Eviction;
use super::flushes::Flushes;
use super::intake::Intake;
use super::outflow::Outflow;
use super::shared::Shared;
use super::{Error, ErrorKind, time};
use crate::policy::Link;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long a closed pool goes on trying a store that fails.
const GRACE: Duration = Duration::from_secs(2);
/// How often it looks whether the workers of a closed pool, whose sinks may yet fail, have gone.
const WORKER_CHECK: Duration = Duration::from_millis(10);

/// While the pool is catching up with a backlog, commits of new tasks are this far apart, unless a
/// caller waits for one or staging is filling. Each commit holds up the replay for two syncs.
const REST: Duration = Duration::from_millis(5);

pub(super) struct Writer<T> {
    pub(super) shared: Arc<Shared>,
    pub(super) intake: Intake<T>,
    pub(super) outflow: Outflow,
    pub(super) eviction: Option<Eviction<T>>,
    pub(super) drains: Drains<T>,
    pub(super) flushes: Flushes,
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
            self.end_pass(error.as_ref());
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
        (self.shared.is_evicting).store(self.eviction.is_some(), SeqCst);
        self.intake.step(link)?;
        if let Some(delay) = self.intake.longest_delay.take() {
            self.flushes.postpone(time::millis(delay), u64::MAX);
        }
        if let Some(eviction) = &self.eviction {
            eviction.make_room(&mut self.outflow, link)?;
            self.shared.is_evicting.store(false, SeqCst);
        }
        self.intake.confirm();
        Ok(())
    }

    /// `is_last` says that the pool has closed, and that all it deferred is stored.
    fn give_out(&mut self, is_last: bool) -> Result<(), Error> {
        let shared = &*self.shared;
        let is_draining = self.drains.admit() && !shared.backlog.is_shared();
        self.outflow.settle()?;
        for (wait, stored_at) in self.outflow.postponed.drain(..) {
            self.flushes.postpone(wait, stored_at);
        }
        self.flushes.admit(shared);
        let is_open = !is_draining && !shared.inbox.is_finished.load(SeqCst);
        let glance = self.outflow.claim(is_open)?;
        if is_last && glance.is_exhaustive {
            shared.inbox.is_exhausted.store(true, SeqCst);
        }
        self.flushes.check(&glance, &self.outflow, shared);
        self.drains.serve(&mut self.outflow)
    }

    fn end_pass(&mut self, error: Option<&Error>) {
        if error.is_some() {
            self.drains.admit();
            self.drains.answer_early(&mut self.outflow);
        }
        let wakers = self.shared.progress.pass(error.cloned());
        self.shared.backlog.set_health(error);
        self.shared.inbox.wake();
        for waker in wakers {
            self.shared.guard(|| waker.wake());
        }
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
            let is_finished = shared.inbox.is_finished.load(SeqCst);
            // A worker whose sink fails still can. Once this is false too, nothing more is staged.
            let may_fail = closed_at.is_some() && link.batch_size().is_some() && {
                let stats = pool.stats();
                stats.workers + stats.queued > 0
            };
            let may_rest =
                closed_at.is_none() && inward.error.is_none() && self.outflow.is_catching_up(REST);
            let rests_until = self.intake.may_rest_until(REST).filter(|_| may_rest);
            if rests_until.is_none() {
                inward.attempt(&shared, || self.take_in(link));
            }
            while let Some(letter) = shared.dead.pop() {
                self.outflow.report(&letter);
            }
            // Checked between the steps too, since each can take a store's whole time limit.
            inward.check_grace(closed_at)?;
            let is_last = closed_at.is_some() && self.intake.is_idle();
            outward.attempt(&shared, || self.give_out(is_last));

            self.end_pass(inward.error.as_ref().or(outward.error.as_ref()));
            if is_last {
                if is_finished && self.outflow.holds_nothing() && !may_fail {
                    return Ok(());
                }
                outward.check_grace(closed_at)?;
            }

            let after = |wait| Instant::now().checked_add(wait);
            let wake_at = [
                after(WORKER_CHECK).filter(|_| may_fail),
                self.flushes
                    .next_check()
                    .map(Duration::from_millis)
                    .and_then(after),
                rests_until.or(inward.retry_at),
                outward.retry_at.or(self.outflow.next_claim()),
            ];
            shared.parker.park(wake_at.into_iter().flatten().min(), || {
                shared.wake_requested.load(SeqCst)
                    || (rests_until.is_none() && inward.error.is_none() && !self.intake.is_idle())
                    || (outward.error.is_none() && !shared.news.is_empty())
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
