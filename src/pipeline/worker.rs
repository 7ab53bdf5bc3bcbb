//! A thread's duty cycle: give each of its stages a turn, and idle when none has an event.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::task::Poll;

use super::reader::MakeReader;
use super::ring::Place;
use super::runner::{LONGEST_RUN, Runner};
use super::shared::Shared;
use crate::Wait;
use crate::engine::queue::pacing::Stream;
use crate::sys::affinity;
use crate::sys::panic::{catch, dispose, message_of};
use crate::sys::runtime::{DESERTED, Step, Stepper};
use crate::sys::sync::{POLLS, spin_for, spin_loop};
use crate::sys::time::{NEVER, nanos};

/// What a thread is started with.
pub(super) struct Plan {
    pub(super) shared: Arc<Shared>,
    /// Its place in [`Shared::bells`].
    pub(super) thread: usize,
    /// Each comes after those of its earlier stages that are here.
    pub(super) stages: Vec<PlannedStage>,
    pub(super) pin: Option<usize>,
    pub(super) idling: Idling,
}

pub(super) struct PlannedStage {
    pub(super) index: usize,
    pub(super) sees_batches: bool,
    pub(super) make_reader: MakeReader,
}

/// How a thread waits for events.
#[derive(Clone, Copy)]
pub(super) struct Idling {
    /// How many times it looks in one step, and whether it yields after them.
    polls: u32,
    yields: bool,
    /// The nanoseconds after which it sleeps, if it ever does.
    sleeps_after: Option<u64>,
}

impl Idling {
    /// A driver looks again whenever it is stepped, so nobody need wake it.
    pub(super) const DRIVEN: Self = Self {
        polls: 0,
        yields: true,
        sleeps_after: None,
    };

    /// `is_crowded` says that the threads leave no CPU for a publisher.
    pub(super) fn new(wait: Wait, is_crowded: bool) -> Self {
        let (polls, yields, sleeps_after) = match wait {
            Wait::Spin => (POLLS, false, None),
            Wait::Yield => (0, true, None),
            // A long spin would keep the CPU from the very thread that has the next event.
            Wait::SpinThenPark(spin) if is_crowded => (POLLS / 4, true, Some(nanos(spin))),
            Wait::SpinThenPark(spin) => (POLLS, false, Some(nanos(spin))),
            Wait::Park => (0, false, Some(0)),
        };
        Self {
            polls,
            yields,
            sleeps_after,
        }
    }

    pub(super) fn may_sleep(self) -> bool {
        self.sleeps_after.is_some()
    }
}

impl Plan {
    /// The whole life of the thread.
    pub(super) async fn run(self, stepper: Stepper) {
        let shared = &*self.shared;
        shared.bells[self.thread]
            .wake
            .get_or_init(|| stepper.wake());
        if let Some(Err(error)) = self.pin.map(affinity::pin) {
            shared.fail(self.stages[0].index, &error.to_string());
        }
        let is_driven = matches!(stepper, Stepper::Driven(..));
        let _inside = (!is_driven).then(|| shared.enter());
        let runners = (self.stages.into_iter()).filter_map(|it| it.start(shared, is_driven));
        let mut worker = Worker {
            shared,
            thread: self.thread,
            stepper: &stepper,
            idling: self.idling,
            runners: runners.collect(),
            committed: Place::default(),
            streak: Streak::default(),
        };
        shared.started_threads.fetch_add(1, Release);
        let mut work = pin!(worker.run());
        poll_fn(
            |context| match is_driven && shared.is_deserted.load(Relaxed) {
                true => Poll::Ready(()),
                false => work.as_mut().poll(context),
            },
        )
        .await;
    }
}

impl PlannedStage {
    fn start(self, shared: &Shared, is_driven: bool) -> Option<Runner<'_>> {
        let _inside = shared.enter();
        let is_wanted = !(is_driven && shared.is_deserted.load(Relaxed));
        match catch(move || is_wanted.then(self.make_reader)) {
            Ok(Some(reader)) => {
                let runner = Runner::new(shared, self.index, reader, self.sees_batches, is_driven);
                return Some(runner);
            }
            Ok(None) => shared.fail(self.index, DESERTED),
            Err(payload) => {
                shared.fail(self.index, message_of(&payload));
                dispose(payload, || ());
            }
        }
        shared.end_stage(self.index);
        None
    }
}

struct Worker<'a> {
    shared: &'a Shared,
    thread: usize,
    stepper: &'a Stepper,
    idling: Idling,
    /// The stages that have not ended, in their order, so those that come after no other are first.
    runners: Vec<Runner<'a>>,
    /// How many events are known to be committed. The index is kept only for following marks.
    committed: Place,
    streak: Streak,
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        // Stages are left only if a driver's thread exits, and no other can take their steps.
        self.runners.drain(..).for_each(Runner::abandon);
        // Release: pairs with `Shared::has_terminated`.
        self.shared.live_threads.fetch_sub(1, Release);
    }
}

/// What pacing needs to know of the turns since the thread was last idle or close behind.
#[derive(Default)]
struct Streak {
    stream: Stream,
    events: u64,
    /// `None` after idling, when a look at the clock would have delayed the first event.
    began: Option<u64>,
}

/// What came of giving the stages their turns.
#[derive(Default)]
struct Round {
    /// The longest batch.
    events: u64,
    /// The stage whose batch must run in pieces, and how many events are ready for it.
    declined: Option<(usize, u64)>,
}

impl Worker<'_> {
    async fn run(&mut self) {
        let mut idle_since = None;
        while !self.runners.is_empty() {
            let mut round = self.poll();
            if round.events == 0 {
                self.idle(&mut idle_since).await;
                continue;
            }
            while let Some((index, ready)) = round.declined {
                self.runners[index].run_in_pieces(ready, self.stepper).await;
                self.stepper.suspend(Step::Again).await;
                round.declined = self.take_turns(index + 1).declined;
            }
            idle_since = None;
            if self.runners.iter().any(Runner::has_ended) {
                self.dismiss_ended();
            } else {
                self.fall_back(round.events);
            }
        }
    }

    /// Waits for an event, for as long as this thread polls at a time, and then gives the turns.
    ///
    /// A hand-off takes this path, so it is not `async`. It waits in a loop of its own, or the CPU
    /// would learn to expect no event at each stage's turn, and guess wrong once for each.
    #[inline(never)]
    fn poll(&mut self) -> Round {
        for left in (0..self.idling.polls + 1).rev() {
            // The event's lines then travel together with the news of it, and not after it.
            self.runners[0].prefetch();
            self.look();
            let committed = self.committed.position;
            if self.runners.iter().any(|it| it.ready(committed) > 0) {
                return self.take_turns(0);
            }
            (self.streak.events, self.streak.began) = (0, None);
            // As a pool's worker does, a thread that has a CPU to itself seldom pauses.
            if self.idling.may_sleep() || left == 0 {
                spin_loop();
            }
        }
        Round::default()
    }

    /// Learns what the publishers have committed, unless it knows of enough to be far behind them.
    #[inline(always)]
    fn look(&mut self) {
        let first = &self.runners[0];
        let enough = first.sequence() + first.batch_events().max(2 * LONGEST_RUN);
        if first.is_first() && self.committed.position < enough {
            match &self.shared.marks {
                None => self.committed.position = self.shared.inlet.tail(),
                Some(marks) => marks.follow(&mut self.committed, enough),
            }
        }
    }

    /// The most events that any stage has ready, after a look.
    fn most_ready(&mut self) -> u64 {
        self.look();
        let ready = self
            .runners
            .iter()
            .map(|it| it.ready(self.committed.position));
        ready.max().unwrap_or(0)
    }

    /// Lets each stage from the `first` on handle a batch, until one declines.
    #[inline(always)]
    fn take_turns(&mut self, first: usize) -> Round {
        let (committed, mut round) = (self.committed.position, Round::default());
        for (index, runner) in self.runners.iter_mut().enumerate().skip(first) {
            let ready = runner.ready(committed);
            if ready > 0 {
                round.events = round.events.max(ready.min(runner.batch_events()));
                if !runner.try_run(ready) {
                    round.declined = Some((index, ready));
                    break;
                }
            }
        }
        round
    }

    /// Lets the threads ahead pull away, if a fast stream has left this one close behind them.
    fn fall_back(&mut self, events: u64) {
        let (ready, shared) = (self.most_ready() as usize, self.shared);
        let streak = &mut self.streak;
        streak.events += events;
        if ready > 0 && shared.pacing.is_close(ready) {
            let now = shared.runtime.now();
            let run = (streak.began.unwrap_or(now), now);
            let spin = (streak.stream).after_run(shared.pacing, streak.events, run, ready);
            (streak.events, streak.began) = (0, Some(now + nanos(spin)));
            spin_for(spin);
        }
    }

    async fn idle(&mut self, since: &mut Option<u64>) {
        if self.runners.iter().any(Runner::is_exhausted) {
            let exhausted = self.runners.iter_mut().filter(|it| it.is_exhausted());
            exhausted.for_each(Runner::end);
            self.dismiss_ended();
            return self.stepper.suspend(Step::Again).await;
        }
        let is_tired = self.idling.sleeps_after.is_some_and(|spin| {
            let now = self.shared.runtime.now();
            now.saturating_sub(*since.get_or_insert(now)) >= spin
        });
        if is_tired {
            self.sleep().await;
        } else if self.idling.yields {
            self.stepper.suspend(Step::Yield(NEVER)).await;
        }
    }

    /// Announces the sleep, looks again at all that could end it, and only then parks.
    async fn sleep(&mut self) {
        let (inlet, bell) = (&self.shared.inlet, &self.shared.bells[self.thread]);
        let awaits_publishers = self.runners[0].is_first();
        // SeqCst: pairs with the load in `Shared::wake`.
        bell.is_asleep.swap(true, SeqCst);
        if awaits_publishers {
            inlet.begin_sleep();
        }
        // The only publisher looks for sleepers between its claim and its commit.
        let watches_claim = awaits_publishers && self.shared.marks.is_none();
        let step = if self.most_ready() > 0 || self.runners.iter().any(Runner::is_exhausted) {
            Step::Again
        } else if watches_claim && inlet.accepted() > self.committed.position {
            Step::Yield(NEVER)
        } else {
            Step::Park(NEVER)
        };
        self.stepper.suspend(step).await;
        bell.is_asleep.swap(false, Relaxed);
        if awaits_publishers {
            inlet.end_sleep();
        }
    }

    #[cold]
    fn dismiss_ended(&mut self) {
        let ended = self.runners.extract_if(.., |runner| runner.has_ended());
        ended.for_each(Runner::dismiss);
    }
}
