//! A pool that a test can fill and release.

use std::time::Duration;

use ringpool::policy::Policy;
use ringpool::{Admission, Builder, Loss, Pool, Reason, Rejected, Remote, Stats};

use crate::common::{Latch, Log, PATIENCE, assert_ledger, wait_until};

pub(crate) const MS: Duration = Duration::from_millis(1);

/// One worker, which is held in its first task until the latch opens, and one place in the queue.
pub(crate) struct Rig<P> {
    pub(crate) pool: Pool<u32, P>,
    pub(crate) latch: Latch,
    pub(crate) ran: Log<u32>,
    pub(crate) lost: Log<(u32, Loss)>,
}

impl<P: Policy<u32>> Rig<P> {
    pub(crate) fn empty(policy: P) -> Self {
        Self::of(Pool::single("rig", 1).policy(policy))
    }

    pub(crate) fn of(builder: Builder<u32, P>) -> Self {
        let (latch, ran, lost) = (Latch::default(), Log::new(), Log::new());
        let (gate, runs, losses) = (latch.clone(), ran.clone(), lost.clone());
        let builder = builder.on_loss(move |task, why| losses.push((task, why)));
        let pool = builder.build_with(move |_| {
            let (gate, runs) = (gate.clone(), runs.clone());
            move |task| {
                runs.push(task);
                gate.wait();
            }
        });
        Self {
            pool: pool.unwrap(),
            latch,
            ran,
            lost,
        }
    }

    pub(crate) fn full(policy: P) -> Self {
        Self::empty(policy).filled()
    }

    /// Task 0 is running, and task 1 is queued.
    pub(crate) fn filled(self) -> Self {
        self.pool.try_submit(0).unwrap();
        wait_until("the worker is held", || self.ran.len() == 1);
        self.pool.try_submit(1).unwrap();
        self
    }

    #[track_caller]
    pub(crate) fn figure(&self, policy: &str, name: &str) -> u64 {
        figure(&self.pool.remote(), policy, name)
    }

    pub(crate) fn submit(&self, task: u32) -> Result<Admission, (u32, Reason)> {
        self.pool.submit(task).map_err(parts)
    }

    /// Lets the pool run out, and checks its ledger.
    #[track_caller]
    pub(crate) fn finish(&self) -> Stats {
        self.latch.open();
        self.pool.shutdown();
        assert!(self.pool.await_termination(PATIENCE));
        let stats = self.pool.stats();
        assert_ledger(&stats);
        assert_eq!(stats.completed, self.ran.len() as u64);
        assert_eq!(stats.deferred, stats.replayed + stats.deferred_lost);
        stats
    }
}

impl<P> Drop for Rig<P> {
    fn drop(&mut self) {
        self.latch.open();
    }
}

pub(crate) fn parts<T>(refused: Rejected<T>) -> (T, Reason) {
    let reason = refused.reason();
    (refused.into_inner(), reason)
}

/// The value of a figure that must be reported exactly once.
#[track_caller]
pub(crate) fn figure(pool: &Remote, policy: &str, name: &str) -> u64 {
    let mut figures = pool.figures();
    figures.retain(|figure| (figure.policy, figure.name) == (policy, name));
    assert_eq!(figures.len(), 1, "{policy}.{name} in {:?}", pool.figures());
    figures[0].value
}
