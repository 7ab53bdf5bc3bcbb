//! What a pipeline's publishers, stages and handles have in common, apart from the ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::inlet::Inlet;
use super::marks::Marks;
use super::stamps::Stamps;
use super::stats::{Progress, Refusals};
use crate::engine::ledger::latency::Recorder;
use crate::engine::queue::pacing::Pacing;
use crate::sys::fork::Orphan;
use crate::sys::runtime::{Client, Runtime};
use crate::sys::sync::{AtomicBool, AtomicU64, AtomicUsize, OnceLock};
use crate::sys::wake::Wake;

pub(super) struct Shared {
    pub(super) name: String,
    /// The driver's, if any stage has one.
    pub(super) runtime: Runtime,
    /// The size of the ring.
    pub(super) units: usize,
    pub(super) usual_units: usize,
    pub(super) pacing: Pacing,
    pub(super) inlet: Inlet,
    /// The position after the last record, for the figures. For slots, that is the claim.
    pub(super) written: Option<CachePadded<std::sync::atomic::AtomicU64>>,
    /// `Some` if there are several publishers.
    pub(super) marks: Option<Marks>,
    pub(super) stamps: Option<Stamps>,
    /// In the order in which they were declared.
    pub(super) stages: Box<[StageState]>,
    /// The stages that no other comes after.
    pub(super) last_stages: Box<[usize]>,
    /// One for each thread.
    pub(super) bells: Box<[CachePadded<Bell>]>,
    /// The threads that have a stage that comes after no other.
    pub(super) first_threads: Box<[usize]>,
    pub(super) started_threads: AtomicUsize,
    pub(super) live_threads: AtomicUsize,
    pub(super) refusals: CachePadded<Refusals>,
    pub(super) stop: OnceLock<Stop>,
    /// Whether this is a forked child's copy, which has no threads.
    pub(super) is_orphaned: std::sync::atomic::AtomicBool,
    /// Whether the thread that steps its driver is exiting. No other reads it.
    pub(super) is_deserted: std::sync::atomic::AtomicBool,
}

impl Client for Shared {
    fn desert(&self) {
        self.is_deserted.store(true, Relaxed);
    }
}

impl Orphan for Shared {
    fn orphan(&self) {
        self.is_orphaned.store(true, Relaxed);
        self.inlet.close_alone();
        (self.stages.iter()).for_each(|stage| stage.cursor.has_ended.store(true, Relaxed));
        (self.bells.iter()).for_each(|bell| bell.is_asleep.store(false, Relaxed));
        self.live_threads.store(0, Relaxed);
    }
}

/// The first panic.
pub(super) struct Stop {
    pub(super) stage: usize,
    pub(super) cause: String,
}

pub(super) struct StageState {
    pub(super) name: String,
    /// The stages that it comes directly after.
    pub(super) after: Box<[usize]>,
    /// The other threads that may sleep until its cursor moves.
    pub(super) wakes: Box<[usize]>,
    pub(super) cursor: CachePadded<Cursor>,
    pub(super) progress: CachePadded<Progress>,
    pub(super) recorder: Option<Recorder>,
}

/// How far a stage has come. Only its own thread writes to it, once for each batch.
#[derive(Default)]
pub(super) struct Cursor {
    /// It is done with the events before this one.
    pub(super) sequence: AtomicU64,
    /// The same, in the ring's units.
    pub(super) position: AtomicU64,
    /// Whether it will never move again.
    pub(super) has_ended: AtomicBool,
}

/// How a sleeping thread is woken.
#[derive(Default)]
pub(super) struct Bell {
    pub(super) is_asleep: AtomicBool,
    /// Set before the thread first sleeps.
    pub(super) wake: OnceLock<Wake>,
}

impl Shared {
    /// The position before which publishers may write.
    pub(super) fn free_until(&self) -> u64 {
        // Acquire: pairs with `Runner::pass_on`. The last stages have acquired the others' cursors.
        let position = |&stage: &usize| self.stages[stage].cursor.position.load(Acquire);
        let slowest = self.last_stages.iter().map(position).min();
        slowest.expect("a graph has a last stage") + self.units as u64
    }

    /// Wakes those of `threads` that are asleep. What they wait for was written with `SeqCst`.
    #[inline]
    pub(super) fn wake(&self, threads: impl IntoIterator<Item = usize>) {
        for thread in threads {
            let bell = &self.bells[thread];
            // SeqCst: pairs with the first swap in `Worker::sleep`.
            if bell.is_asleep.load(SeqCst) && bell.is_asleep.swap(false, Relaxed) {
                let wake = bell.wake.get();
                wake.expect("it was set before the sleep").wake();
            }
        }
    }

    #[cold]
    pub(super) fn wake_first_threads(&self) {
        self.wake(self.first_threads.iter().copied());
    }

    pub(super) fn close(&self) {
        self.inlet.close();
        self.wake(0..self.bells.len());
    }

    /// Closes the pipeline for a failure of `stage`.
    pub(super) fn fail(&self, stage: usize, cause: &str) {
        let cause = cause.to_owned();
        self.stages[stage].progress.has_failed.store(true, Relaxed);
        self.stop.get_or_init(|| Stop { stage, cause });
        self.close();
    }

    /// It is kept back until publishers are refused.
    pub(super) fn stop_cause(&self) -> Option<&str> {
        Some(&self.stop.get().filter(|_| self.inlet.is_closed())?.cause)
    }

    /// Says that the cursor of `stage` will never move again.
    pub(super) fn end_stage(&self, stage: usize) {
        let stage = &self.stages[stage];
        // SeqCst: with the load in `wake`, it pairs with `Worker::sleep`.
        stage.cursor.has_ended.store(true, SeqCst);
        self.wake(stage.wakes.iter().copied());
    }

    pub(super) fn flush(&self, timeout: Duration) -> bool {
        if self.is_inside() {
            return false;
        }
        let accepted = self.inlet.accepted();
        // A close may yet refuse the last claims.
        let has_passed = |stage: &StageState| {
            stage.cursor.sequence.load(Acquire) >= accepted.min(self.inlet.end())
        };
        let is_done =
            |stage: &StageState| stage.cursor.has_ended.load(Acquire) || has_passed(stage);
        let deadline = self.runtime.after(timeout);
        (self.runtime).poll(deadline, || self.stages.iter().all(is_done));
        self.stages.iter().all(has_passed)
    }

    /// Whether every stage has ended and has been dropped.
    pub(super) fn has_terminated(&self) -> bool {
        // Acquire: pairs with the drop of a `Worker`.
        self.live_threads.load(Acquire) == 0
    }
}
