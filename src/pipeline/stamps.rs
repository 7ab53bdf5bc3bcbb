//! When the sampled events were published.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ring::{no_memory, try_table};
use crate::engine::ledger::latency::Sampler;
use crate::error::BuildError;

/// A time is written before its event is committed, and is not overwritten until that is freed.
pub(super) struct Stamps {
    sampler: Sampler,
    /// One for each of the sampler's groups that the ring can have a part of.
    times: Box<[AtomicU64]>,
}

impl Stamps {
    pub(super) fn new(one_in: u32, most_events: usize) -> Result<Self, BuildError> {
        if one_in == 0 {
            return Err(BuildError::new(
                "sample_latency",
                0,
                "it must be at least 1",
            ));
        }
        let times = try_table(most_events / one_in as usize + 2);
        Ok(Self {
            sampler: Sampler(one_in),
            times: times.ok_or_else(|| no_memory("sample_latency", one_in as usize))?,
        })
    }

    /// The first sampled sequence from `sequence` on.
    pub(super) fn next(&self, sequence: u64) -> u64 {
        self.sampler.next(sequence)
    }

    fn cell(&self, sequence: u64) -> &AtomicU64 {
        let group = sequence / u64::from(self.sampler.0);
        &self.times[(group % self.times.len() as u64) as usize]
    }

    /// Stamps the samples among `from..to`, and returns the next one.
    pub(super) fn stamp(&self, from: u64, to: u64, now: u64) -> u64 {
        let mut sample = self.next(from);
        while sample < to {
            self.cell(sample).store(now, Relaxed);
            sample = self.next(sample + 1);
        }
        sample
    }

    pub(super) fn time_of(&self, sample: u64) -> u64 {
        self.cell(sample).load(Relaxed)
    }
}
