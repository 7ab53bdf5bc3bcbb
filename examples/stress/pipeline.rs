//! A lifetime of a [`Pipeline`]: each stage must see every event once, whole, in its publisher's
//! order, and after the stages that it follows.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ringpool::{Pipeline, Reason, Stage, Wait};

use crate::book::{Tally, planned_panic, sometimes_park};
use crate::scenario::{BRIEF, Pace, one_in, pick};

const MOST_STAGES: usize = 5;
const MOST_PUBLISHERS: usize = 3;
const LONGEST_RECORD: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ring {
    Slots,
    /// Slots, with several publishers.
    Shared,
    Bytes,
}

#[derive(Clone, Debug)]
struct Step {
    after: Vec<usize>,
    thread: Option<u8>,
}

#[derive(Debug)]
pub(crate) struct Plan {
    ring: Ring,
    slots: usize,
    /// For each publisher.
    events: u64,
    steps: Vec<Step>,
    /// Whether the first stage edits each event. All the others then follow it.
    edits: bool,
    wait: Wait,
    parks: bool,
    /// A stage, and the event at which it panics.
    panics_at: Option<(usize, u64)>,
    /// The event after which a publisher shuts the pipeline down.
    closes_at: Option<u64>,
}

/// The publisher, the event's number among its own, and whether it has been edited. Any further
/// bytes repeat the first.
type Event = [u8; 10];

fn write(bytes: &mut [u8], publisher: usize, number: u64) {
    bytes.fill(number as u8);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    (bytes[8], bytes[9]) = (publisher as u8, 0);
}

/// How many events each stage has returned from.
type Progress = [AtomicU64; MOST_STAGES];

/// What a publisher is asked for: its next `count` events, from `first`.
#[derive(Clone, Copy)]
struct Run {
    first: u64,
    count: usize,
    timeout: Duration,
}

/// Adds the plan's stages. The bound that slots and records share has no public name, so this cannot
/// be a function.
macro_rules! with_stages {
    ($plan:expr, $builder:expr, $progress:expr, $event:ty) => {{
        let mut builder = $builder.wait($plan.wait);
        for (index, step) in $plan.steps.iter().enumerate() {
            let (name, mut read) = (index.to_string(), $plan.reader(index, $progress));
            let stage = if $plan.edits && index == 0 {
                Stage::editing(name, move |event: &mut $event| {
                    read(event);
                    event[9] = 1;
                })
            } else {
                Stage::new(name, move |event: &$event| read(event))
            };
            let stage = stage.after(step.after.iter().map(usize::to_string));
            builder = builder.stage(match step.thread {
                Some(thread) => stage.on_thread(format!("shared-{thread}")),
                None => stage,
            });
        }
        builder
    }};
}

impl Plan {
    pub(crate) fn draw(rng: &mut Rng, share: u64) -> Self {
        let slots = pick(rng, [1, 2, 7, 64, 1000, 4096]);
        let pace = if slots < 1000 {
            Pace::Switching
        } else {
            Pace::Streaming
        };
        let (events, edits) = (u64::from(pace.tasks(share)), rng.bool());
        let steps = Vec::from_iter((0..rng.usize(1..=MOST_STAGES)).map(|stage| Step {
            after: Vec::from_iter((0..stage).filter(|&other| edits && other == 0 || rng.bool())),
            thread: rng.bool().then(|| rng.u8(..2)),
        }));
        let spins = one_in(rng, 16).then_some(Wait::Yield);
        Self {
            ring: pick(rng, [Ring::Slots, Ring::Shared, Ring::Bytes]),
            slots,
            events,
            edits,
            wait: spins.unwrap_or(pick(rng, [Wait::Park, Wait::default()])),
            parks: one_in(rng, 4),
            panics_at: one_in(rng, 8).then(|| (rng.usize(..steps.len()), rng.u64(..events))),
            closes_at: one_in(rng, 4).then(|| rng.u64(..events)),
            steps,
        }
    }

    pub(crate) fn settings(&self) -> Vec<String> {
        vec![format!("pipeline of {:?}", self.ring)]
    }

    /// What stage `index` does with each event.
    fn reader(&self, index: usize, progress: &Arc<Progress>) -> impl FnMut(&[u8]) + Send + use<> {
        let (after, progress) = (self.steps[index].after.clone(), Arc::clone(progress));
        let (is_edited, parks, panics_at) = (self.edits && index > 0, self.parks, self.panics_at);
        let (mut next, mut seen) = ([0; MOST_PUBLISHERS], 0);
        move |bytes| {
            let expected = &mut next[usize::from(bytes[8])];
            assert_eq!(bytes[..8], u64::to_le_bytes(*expected), "out of order");
            assert_eq!(bytes[9], u8::from(is_edited), "the edit");
            assert!(bytes[10..].iter().all(|&byte| byte == bytes[0]), "torn");
            let follows = after
                .iter()
                .all(|&other| progress[other].load(Acquire) > seen);
            assert!(follows, "stage {index} overtook one that it follows");
            parks.then(sometimes_park);
            if panics_at == Some((index, seen)) {
                planned_panic();
            }
            (*expected, seen) = (*expected + 1, seen + 1);
            progress[index].store(seen, Release);
        }
    }

    pub(crate) fn live(&self, rng: &mut Rng) -> Result<Tally> {
        let progress = Arc::<Progress>::default();
        let slots = || {
            let builder = Pipeline::slots("stress", self.slots, Event::default);
            with_stages!(self, builder, &progress, Event)
        };
        let (pipeline, counts) = match self.ring {
            Ring::Slots => {
                let (pipeline, mut publisher) = slots().build()?;
                let counts = self.publish(&pipeline, &progress, rng.fork(), |run| {
                    let fill = |index, event: &mut Event| write(event, 0, run.first + index as u64);
                    match (run.count, run.timeout) {
                        (1, Duration::ZERO) => publisher.try_publish(|event| fill(0, event)),
                        (count, Duration::ZERO) => publisher.try_publish_many(count, fill),
                        (count, timeout) => publisher.publish_many_timeout(count, timeout, fill),
                    }
                });
                (pipeline, vec![counts])
            }
            Ring::Shared => {
                let (pipeline, publisher) = slots().build_shared()?;
                let counts = thread::scope(|scope| {
                    let threads = Vec::from_iter((0..MOST_PUBLISHERS).map(|own| {
                        let (mut publisher, rng) = (publisher.clone(), rng.fork());
                        let send = move |run: Run| {
                            let fill = |index, event: &mut Event| {
                                write(event, own, run.first + index as u64)
                            };
                            match run.timeout {
                                Duration::ZERO => publisher.try_publish_many(run.count, fill),
                                timeout => publisher.publish_many_timeout(run.count, timeout, fill),
                            }
                        };
                        scope.spawn(|| self.publish(&pipeline, &progress, rng, send))
                    }));
                    Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join()))
                });
                (pipeline, counts)
            }
            Ring::Bytes => {
                let builder = Pipeline::bytes("stress", 128 + self.slots * LONGEST_RECORD);
                let (pipeline, mut publisher) =
                    with_stages!(self, builder, &progress, [u8]).build()?;
                let counts = self.publish(&pipeline, &progress, rng.fork(), |run| {
                    publisher.write_timeout(LONGEST_RECORD, run.timeout, |bytes| {
                        write(bytes, 0, run.first);
                        rng.usize(size_of::<Event>()..=LONGEST_RECORD)
                    })
                });
                (pipeline, vec![counts])
            }
        };
        let (published, refused) = counts
            .iter()
            .fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        self.audit(pipeline, &progress, published, refused)
    }

    /// Has `send` publish until it is done or refused for good. It returns how many events were
    /// published, and how many calls were refused.
    fn publish(
        &self,
        pipeline: &Pipeline,
        progress: &Progress,
        mut rng: Rng,
        mut send: impl FnMut(Run) -> Result<(), Reason>,
    ) -> (u64, u64) {
        let (mut first, mut refused) = (0, 0);
        while first < self.events {
            let is_single = self.ring == Ring::Bytes || !one_in(&mut rng, 8);
            let count = if is_single {
                1
            } else {
                rng.usize(1..=self.slots.min(32))
            };
            let timeout = pick(&mut rng, [Duration::ZERO, BRIEF, Duration::MAX]);
            match send(Run {
                first,
                count,
                timeout,
            }) {
                Ok(()) => first += count as u64,
                Err(Reason::Saturated) if timeout < Duration::MAX => refused += 1,
                Err(Reason::Closing) => return (first, refused + 1),
                Err(other) => panic!("an event was refused as {other}"),
            }
            if self.closes_at.is_some_and(|event| first > event) {
                pipeline.shutdown();
            } else if one_in(&mut rng, self.events as u32 / 4) {
                let stages = &progress[..self.steps.len()];
                let is_done = pipeline.flush(Duration::MAX)
                    && stages.iter().all(|seen| seen.load(Acquire) >= first);
                assert!(
                    is_done || pipeline.stop_cause().is_some(),
                    "a flush returned early"
                );
            }
        }
        (first, refused)
    }

    fn audit(
        &self,
        pipeline: Pipeline,
        progress: &Progress,
        published: u64,
        refused: u64,
    ) -> Result<Tally> {
        let remote = pipeline.remote();
        drop(pipeline);
        let (s, has_stopped) = (remote.stats(), remote.stop_cause().is_some());
        let refusals: u64 = s.refusals.iter().map(|(_, count)| count).sum();
        ensure!(
            (s.published, refusals) == (published, refused),
            "{published} published and {refused} refused, in {s:?}"
        );
        let stops = self.panics_at.is_some_and(|(_, event)| event < published);
        ensure!(
            has_stopped == stops,
            "it did not stop at a panic, and only then: {s:?}"
        );
        for (stage, seen) in s
            .stages
            .iter()
            .zip(progress.iter().map(|seen| seen.load(Acquire)))
        {
            ensure!(
                stage.handled == seen && (stops || seen == published),
                "stage {} saw {seen} events, in {s:?}",
                stage.name
            );
        }
        let handled = s.stages.iter().map(|stage| stage.handled).min();
        Ok(Tally::of_events(handled.unwrap_or(0), refused))
    }
}
