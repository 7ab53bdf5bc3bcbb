//! A pipeline's figures. No protocol reads these counts, so loom need not model them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::marks::Marks;
use super::shared::Shared;
use crate::{Latency, Reason, State};

/// Why a publish can be refused.
const REASONS: [Reason; 3] = [Reason::Saturated, Reason::Closing, Reason::TooLarge];

#[derive(Default)]
pub(super) struct Refusals([AtomicU64; REASONS.len()]);

impl Refusals {
    #[cold]
    pub(super) fn count(&self, reason: Reason) -> Reason {
        let index = REASONS.iter().position(|&known| known == reason);
        self.0[index.expect("a pipeline has no other reason")].fetch_add(1, Relaxed);
        reason
    }
}

/// What a stage writes as it goes. No other stage reads this cache line.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) handled: AtomicU64,
    pub(super) is_busy: AtomicBool,
    pub(super) has_failed: AtomicBool,
}

/// A pipeline's figures, from [`Pipeline::stats`](crate::Pipeline::stats). They are read one after
/// another, so they agree exactly only while the pipeline is at rest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PipelineStats {
    /// `Shutdown` while it finishes what was published, or `Stop` if a stage has panicked.
    pub state: State,
    /// Events that were accepted, with those that a [`SharedPublisher`](crate::SharedPublisher) is
    /// writing.
    pub published: u64,
    /// Calls to publish that were refused, for each reason that a pipeline has.
    pub refusals: Vec<(Reason, u64)>,
    /// The share of the ring, from 0 to 1, that the slowest stage has yet to free.
    pub fill: f64,
    /// The stages, in the order in which they were added.
    pub stages: Vec<StageStats>,
}

/// One stage's part of [`PipelineStats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageStats {
    /// Its name.
    pub name: String,
    /// Events that it has returned from. If it panicked, this is the sequence of that event.
    pub handled: u64,
    /// Events that were published, and that it has yet to return from.
    pub lag: u64,
    /// Whether it is in a batch. A stage that stays busy while `handled` stands still is stuck;
    /// those that only wait for it are not busy.
    pub is_busy: bool,
    /// Whether it has panicked.
    pub has_failed: bool,
    /// From the publish of an event to this stage's start on it, and from there to its return.
    /// Empty without [`sample_latency`](crate::PipelineBuilder::sample_latency).
    pub latency: Latency,
}

impl Shared {
    pub(super) fn state(&self) -> State {
        match (self.has_terminated(), self.stop_cause()) {
            (true, _) => State::Terminated,
            (false, Some(_)) => State::Stop,
            (false, None) if self.inlet.is_closed() => State::Shutdown,
            (false, None) => State::Running,
        }
    }

    pub(super) fn stats(&self) -> PipelineStats {
        let state = self.state();
        let freed = self.free_until() - self.units as u64;
        let holes = self.marks.as_ref().map_or(0, Marks::holes);
        let accepted = self.inlet.accepted();
        let published = accepted.saturating_sub(holes);
        let written = (self.written.as_ref()).map_or(accepted, |words| words.load(Relaxed));
        let stages = self.stages.iter().map(|stage| {
            let handled = stage.progress.handled.load(Relaxed).min(published);
            StageStats {
                name: stage.name.clone(),
                handled,
                lag: published - handled,
                is_busy: stage.progress.is_busy.load(Relaxed),
                has_failed: stage.progress.has_failed.load(Relaxed),
                latency: Latency::merge(stage.recorder.iter()),
            }
        });
        let refused = self.refusals.0.iter().map(|count| count.load(Relaxed));
        PipelineStats {
            state,
            published,
            refusals: REASONS.into_iter().zip(refused).collect(),
            fill: (written.saturating_sub(freed) as f64 / self.units as f64).min(1.0),
            stages: stages.collect(),
        }
    }
}
