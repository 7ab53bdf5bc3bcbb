//! Every decision about one pool: samples in, events out.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::alarm::{Alarm, Calls};
use super::sample::Sample;
use super::scaler::Scaler;
use super::{Event, Trouble, Watch};

pub(super) struct Judge {
    watch: Watch,
    last: Sample,
    /// The latest sample up to which the queue is not known to have stood still.
    moved_at: Duration,
    /// The queue's depth when the pool was last full, unless it has accepted a task since.
    full_at: Option<usize>,
    saturation: Alarm,
    wait: Alarm,
    calls: Calls,
    scaler: Option<Scaler>,
}

impl Judge {
    /// What happened before `first` is not judged.
    pub(super) fn new(watch: Watch, mut first: Sample) -> Self {
        first.count_occupied(&Sample::default());
        let scaler = |bounds| Scaler::new(bounds, watch.shrink_after);
        Self {
            scaler: watch.scale.clone().map(scaler),
            watch,
            moved_at: first.at,
            last: first,
            full_at: None,
            saturation: Alarm::default(),
            wait: Alarm::default(),
            calls: Calls::default(),
        }
    }

    /// `resize` gives the pool a size, and says whether it took it.
    pub(super) fn step(
        &mut self,
        mut now: Sample,
        resize: impl FnOnce(usize) -> bool,
    ) -> Vec<Event> {
        now.count_occupied(&self.last);
        if now.stats.saturated > self.last.stats.saturated {
            self.full_at = Some(now.stats.queued);
        } else if now.stats.accepted > self.last.stats.accepted {
            self.full_at = None;
        }
        if !self.last.has_backlog() || !now.has_backlog() || now.started() != self.last.started() {
            self.moved_at = now.at;
        }
        let (saturated, long_wait) = (self.saturated(&now), self.long_wait(&now));
        let calm = self.watch.recover_after;
        let mut events = Vec::new();
        events.extend(self.saturation.step(now.at, saturated, calm));
        events.extend(self.wait.step(now.at, long_wait, calm));
        if let Some(limit) = self.watch.stuck {
            self.calls.step(&now, limit, &mut events);
        }
        events.extend(self.resize(&now, long_wait.is_some(), resize));
        self.last = now;
        events
    }

    /// Ends each trouble that is still open, for a pool that has terminated.
    pub(super) fn finish(&self) -> Vec<Event> {
        let alarms = [self.saturation.raised(), self.wait.raised()];
        let open = alarms.into_iter().flatten().chain(self.calls.raised());
        open.map(Event::Recovered).collect()
    }

    fn saturated(&self, now: &Sample) -> Option<Trouble> {
        let limit = self.watch.saturation?;
        let full = now.stats.saturated - self.last.stats.saturated;
        if full == 0 {
            // Submitters that are blocked, have given up or are kept out by a breaker add no
            // saturations, but that does not mean that the pool has recovered.
            let is_barred = now.stats.submitted > self.last.stats.submitted
                && now.stats.replayed == self.last.stats.replayed;
            let is_jammed = (now.is_still_full(self.full_at) || is_barred)
                && now.stats.accepted == self.last.stats.accepted;
            return self.saturation.raised().filter(|_| is_jammed);
        }
        // A submit that is waiting for room counts as saturated before it counts as submitted.
        let submits = (now.stats.submitted - self.last.stats.submitted).max(full);
        let share = full as f64 / submits as f64;
        (share > limit).then_some(Trouble::Saturated { share })
    }

    fn long_wait(&self, now: &Sample) -> Option<Trouble> {
        let (_, limit) = self.watch.wait?;
        let wait = now.wait.unwrap_or_default().max(now.at - self.moved_at);
        if wait > limit {
            return Some(Trouble::LongWait { wait });
        }
        // With a backlog and no wait recorded, nothing says that waits have got shorter.
        let is_unknown = now.wait.is_none() && now.has_backlog();
        self.wait.raised().filter(|_| is_unknown)
    }

    fn resize(
        &mut self,
        now: &Sample,
        waits_long: bool,
        resize: impl FnOnce(usize) -> bool,
    ) -> Option<Event> {
        let scaler = self.scaler.as_mut().filter(|_| !now.closing)?;
        let (before, stats) = (&self.last.stats, &now.stats);
        if before.paused || stats.paused {
            scaler.skip(now.at);
            return None;
        }
        let short = stats.saturated > before.saturated
            || now.has_backlog() && (waits_long || stats.queued >= before.queued);
        // More workers cannot pass a rate limit, or help a sink that is down.
        let is_throttled = (stats.throttled - before.throttled) * 2 > now.at - self.last.at;
        let short = short && !is_throttled && stats.sinks_down == 0;
        let unchanged = scaler.clone();
        let (from, to) = (stats.max, scaler.step(now, short));
        if (to, to) == (stats.core, from) {
            None
        } else if resize(to) {
            Some(Event::Resized { from, to })
        } else {
            // It is asked again at the next sample, if the reason still holds.
            *scaler = unchanged;
            None
        }
    }
}
