//! When a queued task is no longer worth running: its deadline, `max_wait`, and shedding.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::Meta;
use super::codel::Codel;
use crate::engine::settings::Settings;
use crate::sys::time::{NEVER, nanos};
use crate::task::Loss;

pub(crate) struct Staleness {
    /// In nanoseconds. It can change, and guards no other data.
    max_wait: AtomicU64,
    /// For each level, the limit that it has in place of `max_wait`.
    level_max_waits: Box<[Option<u64>]>,
    /// One for each level, if the pool sheds.
    codels: Box<[CachePadded<Codel>]>,
}

impl Staleness {
    pub(crate) fn new(settings: &Settings) -> Self {
        let own_limit = |level| settings.level_max_waits.get(&(level as u8)).copied();
        let codel = |_| {
            settings
                .shed
                .map(|(target, interval)| Codel::new(target, interval))
        };
        let levels = || 0..settings.levels;
        Self {
            max_wait: AtomicU64::new(settings.max_wait.map_or(NEVER, nanos)),
            level_max_waits: levels().map(|level| own_limit(level).map(nanos)).collect(),
            codels: levels().filter_map(codel).map(CachePadded::new).collect(),
        }
    }

    pub(crate) fn max_wait(&self) -> Duration {
        match self.max_wait.load(Relaxed) {
            NEVER => Duration::MAX,
            limit => Duration::from_nanos(limit),
        }
    }

    pub(crate) fn set_max_wait(&self, limit: Duration) {
        self.max_wait.store(nanos(limit), Relaxed);
    }

    /// How long a task of `level` may wait.
    #[inline]
    pub(crate) fn limit(&self, level: usize) -> u64 {
        self.level_max_waits[level].unwrap_or_else(|| self.max_wait.load(Relaxed))
    }

    #[inline]
    pub(crate) fn has_expired(&self, meta: &Meta, now: u64) -> bool {
        now > meta.deadline || now.saturating_sub(meta.ready) > self.limit(meta.level())
    }

    /// Why a task that a worker takes at `now` must not run, if it must not.
    #[inline]
    pub(crate) fn judge(&self, meta: &Meta, now: u64) -> Option<Loss> {
        if self.has_expired(meta, now) {
            return Some(Loss::Expired);
        }
        let codel = self.codels.get(meta.level())?;
        let waited = now.saturating_sub(meta.ready);
        codel.sheds(now, waited).then_some(Loss::Shed)
    }
}
