//! Holds a pool's ledger to what its tasks, hooks and handles saw.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ringpool::{AfterPanic, JoinError, JoinHandle, Loss, Remote, State, Stats};

use crate::book::{Ending, Tally};
use crate::cargo::STAND_IN;
use crate::scenario::{MOST_WORKERS, Scenario, WINDOW};
use crate::sink::Failures;

/// How often `on_loss` was called, for each reason.
#[derive(Default)]
pub(crate) struct Heard([AtomicU64; 16]);

impl Heard {
    pub(crate) fn note(&self, why: Loss) {
        self.0[why as usize].fetch_add(1, Relaxed);
    }

    fn of(&self, reasons: &[Loss]) -> u64 {
        let counts = reasons.iter().map(|&why| &self.0[why as usize]);
        counts.map(|count| count.load(Relaxed)).sum()
    }
}

/// All that is known of a lifetime that has ended.
pub(crate) struct Audit<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) tally: Tally,
    pub(crate) heard: &'a Heard,
    pub(crate) failures: &'a Failures,
    /// How many tasks the pool handed back from its queues.
    pub(crate) drained: u64,
    pub(crate) stats: &'a Stats,
}

impl Audit<'_> {
    /// `spare` is the pool that tasks were forwarded to.
    pub(crate) fn check_endings(&self, spare: &Stats) -> Result<()> {
        let Self {
            tally,
            heard,
            stats: s,
            ..
        } = *self;
        let (bad, down) = (
            heard.of(&[Loss::Undeliverable]),
            heard.of(&[Loss::SinkDown]),
        );
        let begun = tally[Ending::Ran] + tally[Ending::Panicked] + tally[Ending::Degraded];
        let handled = s.completed + s.panicked + s.failed + spare.completed + spare.panicked;
        let retried = (s.replayed + s.deferred_lost).wrapping_sub(s.deferred);
        let mut sums = vec![
            ("submitted", tally.tasks(), s.submitted),
            ("returned", tally[Ending::Returned], s.rejected),
            (
                "begun",
                begun + bad + down + retried,
                handled + s.ran_in_caller,
            ),
            ("forwarded", spare.accepted, s.forwarded),
        ];
        // Those settings end tasks for which the sink has given no such answer.
        if self
            .scenario
            .batching
            .is_none_or(|b| !b.isolates && !b.names_times)
        {
            sums.push(("to retry", self.failures.down.load(Relaxed), down + retried));
        }
        check_sums(&sums, s)
    }

    pub(crate) fn check_losses(&self) -> Result<()> {
        let Self {
            heard, stats: s, ..
        } = *self;
        let by_reason = s
            .losses()
            .map(|(why, count)| (why.as_str(), heard.of(&[why]), count));
        let mut sums = Vec::from_iter(by_reason);
        sums.extend([
            (
                "evicted",
                heard.of(&[Loss::Evicted]),
                s.evicted - s.superseded,
            ),
            ("superseded", heard.of(&[Loss::Superseded]), s.superseded),
            ("shed", heard.of(&[Loss::Shed]), s.shed),
        ]);
        let given_up = heard.of(&[Loss::Closing, Loss::NoWorker, Loss::RetriesExhausted]);
        let others = [
            (
                "drained",
                self.drained + heard.of(&[Loss::Drained]),
                s.drained,
            ),
            (
                "dropped",
                heard.of(&[Loss::Discarded, Loss::Expired]),
                s.discarded + s.expired,
            ),
            ("given up", given_up, s.abandoned + s.deferred_lost),
        ];
        if self.scenario.periodic {
            // One that never got in counts as discarded, whatever the reason.
            let (seen, counted) = (others.map(|sum| sum.1), others.map(|sum| sum.2));
            sums.push(("lost", seen.iter().sum(), counted.iter().sum()));
        } else {
            sums.extend(others);
        }
        check_sums(&sums, s)
    }

    pub(crate) fn check_panics(&self, has_stopped: bool) -> Result<()> {
        let Self {
            scenario, stats: s, ..
        } = *self;
        let in_sink = self.failures.panicked.load(Relaxed);
        let panicked = scenario.batching.map_or(s.panicked, |_| in_sink);
        let stops = scenario.after_panic == AfterPanic::Stop && panicked > 0;
        let most = (MOST_WORKERS * scenario.most_in_hand()) as u64;
        ensure!(
            has_stopped == stops && (!stops || panicked <= most),
            "it did not stop at the first panic, and only then: {s:?}"
        );
        ensure!(
            scenario.flaky || s.hook_panics == 0,
            "a panic outside a task, in {s:?}"
        );
        Ok(())
    }

    pub(crate) fn check_rate(&self, lifetime: Duration) -> Result<()> {
        let windows = (lifetime.as_nanos() / WINDOW.as_nanos()) as u64 + 1;
        let most = self
            .scenario
            .rate_limit
            .map(|tasks| u64::from(tasks) * windows);
        let s = self.stats;
        ensure!(
            most.is_none_or(|most| s.completed + s.panicked <= most),
            "too many tasks began in {lifetime:?}: {s:?}"
        );
        Ok(())
    }
}

/// Each sum is a name, what the tasks saw, and what the pool counted.
pub(crate) fn check_sums(sums: &[(&str, u64, u64)], stats: &Stats) -> Result<()> {
    for (what, seen, counted) in sums {
        ensure!(
            seen == counted,
            "{what}: {seen} seen, {counted} counted, in {stats:?}"
        );
    }
    Ok(())
}

/// The figures of a pool that has terminated, if its ledger has an ending for each task.
pub(crate) fn final_stats(pool: &Remote) -> Result<Stats> {
    let s = pool.stats();
    let empty = (s.workers, s.running, s.queued, s.queued_bytes) == (0, 0, 0, 0);
    ensure!(
        pool.state() == State::Terminated && empty,
        "it is still at work: {s:?}"
    );
    let taken = s.completed + s.panicked + s.failed + s.cancelled;
    let lost = s.evicted + s.expired + s.shed + s.abandoned + s.drained;
    ensure!(
        s.accepted + s.replayed == taken + lost,
        "the ledger does not add up: {s:?}"
    );
    Ok(s)
}

pub(crate) fn check_handle(scenario: &Scenario, id: u32, handle: JoinHandle<u32>) -> Result<()> {
    let Ok(result) = handle.join_timeout(Duration::ZERO) else {
        bail!("the handle of task {id} never resolved");
    };
    let ending = Ending::of(id);
    let agrees = match result {
        Ok(STAND_IN) => ending == Some(Ending::Degraded),
        Ok(value) => ending == Some(Ending::Ran) && value == id,
        // The task that a sink panics on goes to `on_loss`.
        Err(JoinError::Panicked) if scenario.batching.is_some() && ending == Some(Ending::Lost) => {
            true
        }
        Err(JoinError::Panicked) => ending == Some(Ending::Panicked),
        Err(JoinError::Cancelled) => ending == Some(Ending::Cancelled),
        Err(JoinError::Drained) => ending == Some(Ending::Drained),
        Err(JoinError::Lost(Loss::Discarded)) if ending == Some(Ending::Returned) => true,
        // A reply knows nothing of a task that the pool has handed back.
        Err(JoinError::Lost(Loss::Discarded))
            if !scenario.closures && matches!(ending, Some(Ending::Drained | Ending::Degraded)) =>
        {
            true
        }
        Err(_) => ending == Some(Ending::Lost),
    };
    ensure!(
        agrees,
        "task {id} ended as {ending:?}, but its handle says {result:?}"
    );
    Ok(())
}
