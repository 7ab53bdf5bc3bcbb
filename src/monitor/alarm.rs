//! Turning a stream of readings into one report of trouble and one of recovery.

use std::collections::BTreeMap;
use std::time::Duration;

use super::sample::Sample;
use super::{Event, Trouble};

/// Trouble that is reported at once, and is over only after a spell without it.
#[derive(Default)]
pub(super) struct Alarm {
    raised: Option<Trouble>,
    last_seen: Duration,
}

impl Alarm {
    pub(super) fn raised(&self) -> Option<Trouble> {
        self.raised
    }

    pub(super) fn step(
        &mut self,
        now: Duration,
        trouble: Option<Trouble>,
        recover_after: Duration,
    ) -> Option<Event> {
        match trouble {
            Some(trouble) => {
                self.last_seen = now;
                let is_new = self.raised.is_none();
                is_new.then(|| Event::Trouble(*self.raised.insert(trouble)))
            }
            None if now - self.last_seen >= recover_after => {
                self.raised.take().map(Event::Recovered)
            }
            None => None,
        }
    }
}

/// The task that each busy worker is in, by worker index and task number.
#[derive(Default)]
pub(super) struct Tasks(BTreeMap<(usize, u64), Task>);

struct Task {
    first_seen: Duration,
    raised: Option<Trouble>,
}

impl Tasks {
    pub(super) fn raised(&self) -> impl Iterator<Item = Trouble> {
        self.0.values().filter_map(|task| task.raised)
    }

    pub(super) fn step(&mut self, sample: &Sample, limit: Duration, events: &mut Vec<Event>) {
        let mut ended = std::mem::take(self);
        let mut stuck = Vec::new();
        for &(worker, number) in &sample.busy {
            let mut task = ended.0.remove(&(worker, number)).unwrap_or(Task {
                first_seen: sample.at,
                raised: None,
            });
            let elapsed = sample.at - task.first_seen;
            if task.raised.is_none() && elapsed >= limit {
                stuck.push(*task.raised.insert(Trouble::Stuck { worker, elapsed }));
            }
            self.0.insert((worker, number), task);
        }
        events.extend(ended.raised().map(Event::Recovered));
        events.extend(stuck.into_iter().map(Event::Trouble));
    }
}
