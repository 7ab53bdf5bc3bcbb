//! Turning a stream of readings into one report of trouble and one of recovery.

use std::collections::BTreeMap;
use std::time::Duration;

use super::sample::{Call, Sample};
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

/// The call of its handler that each worker is in.
#[derive(Default)]
pub(super) struct Calls(BTreeMap<Call, Seen>);

struct Seen {
    since: Duration,
    raised: Option<Trouble>,
}

impl Calls {
    pub(super) fn raised(&self) -> impl Iterator<Item = Trouble> {
        self.0.values().filter_map(|seen| seen.raised)
    }

    pub(super) fn step(&mut self, sample: &Sample, limit: Duration, events: &mut Vec<Event>) {
        let mut ended = std::mem::take(self);
        let mut stuck = Vec::new();
        for &call in &sample.calls {
            let mut seen = ended.0.remove(&call).unwrap_or(Seen {
                since: sample.at,
                raised: None,
            });
            let elapsed = sample.at - seen.since;
            if seen.raised.is_none() && elapsed >= limit {
                stuck.push(*seen.raised.insert(Trouble::Stuck {
                    worker: call.worker,
                    elapsed,
                    in_task: call.is_task,
                }));
            }
            self.0.insert(call, seen);
        }
        events.extend(ended.raised().map(Event::Recovered));
        events.extend(stuck.into_iter().map(Event::Trouble));
    }
}
