//! A thread that submits in every way there is, and now and then meddles with the pool.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_executor::block_on;
use ringpool::policy::Policy;
use ringpool::{AfterPanic, Feed, JoinHandle, Options, Pool, Reason, Rejected, State};

use crate::book::{Ending, Ticket};
use crate::cargo::Cargo;
use crate::coverage::{Action, Actions};
use crate::operator::{Operator, close};
use crate::scenario::{BRIEF, Pace, Rule, Scenario, one_in, pick};

const LONGEST_STREAM: usize = 2048;

pub(crate) struct Producer<'a, T> {
    pool: &'a Pool<T, Box<dyn Policy<T>>>,
    scenario: &'a Scenario,
    rng: Rng,
    feed: Option<Feed<T>>,
    spare_feeds: Vec<Feed<T>>,
    operator: Operator<'a, T>,
    told_closing: bool,
    actions: Actions,
    output: Output,
}

/// What a producer leaves to be checked.
pub(crate) struct Output {
    pub(crate) issued: Range<u32>,
    pub(crate) handles: Vec<(u32, JoinHandle<u32>)>,
    pub(crate) drained: u64,
}

impl<'a, T: Cargo> Producer<'a, T> {
    pub(crate) fn new(
        pool: &'a Pool<T, Box<dyn Policy<T>>>,
        scenario: &'a Scenario,
        rng: Rng,
        first_id: u32,
    ) -> Self {
        Self {
            pool,
            scenario,
            rng,
            feed: None,
            spare_feeds: Vec::new(),
            operator: Operator::new(pool, scenario),
            told_closing: false,
            actions: Actions::default(),
            output: Output {
                issued: first_id..first_id,
                handles: Vec::new(),
                drained: 0,
            },
        }
    }

    pub(crate) fn run(mut self) -> Output {
        let Scenario {
            tasks,
            closes_early,
            ..
        } = *self.scenario;
        let stop_after = if closes_early {
            self.rng.u32(tasks / 2..=tasks)
        } else {
            tasks
        };
        // A degraded task is dropped inside its submit.
        let degrades = self.scenario.uses(Rule::Degrade);
        let cause = if degrades {
            Ending::Degraded
        } else {
            Ending::Vanished
        };
        for _ in 0..self.scenario.spare_feeds + usize::from(self.scenario.feeds) {
            self.spare_feeds.extend(self.feed.take());
            self.open_feed();
        }
        cause.during(|| {
            // A short lifetime has as much meddling as a long one.
            let calm = (tasks as usize / 8).max(16);
            let mut meddles_at = self.rng.usize(..2 * calm);
            let streams = self.scenario.pace == Pace::Streaming;
            while self.output.issued.len() < stop_after as usize && !self.told_closing {
                let issued = self.output.issued.len();
                let left = stop_after as usize - issued;
                if issued >= meddles_at {
                    self.meddle();
                    meddles_at += self.rng.usize(..2 * calm);
                } else if !self.spare_feeds.is_empty() && one_in(&mut self.rng, 8) {
                    self.change_feed();
                } else if streams && one_in(&mut self.rng, 32) {
                    self.stream(left.min(meddles_at - issued));
                } else if one_in(&mut self.rng, 32) {
                    let (count, fed) = (self.rng.usize(1..=left.min(24)), self.rng.bool());
                    self.submit_many(count, fed);
                } else {
                    self.submit();
                }
            }
        });
        if closes_early {
            self.output.drained += close(self.pool, self.scenario.close);
        }
        self.output
    }

    fn ticket(&mut self) -> Ticket {
        let mut ticket = Ticket::new(self.output.issued.end);
        self.output.issued.end += 1;
        // The first panic ends a pool that stops, so there it must be rare enough to come late.
        let rarity = match self.scenario.after_panic {
            AfterPanic::Stop => self.scenario.tasks * self.scenario.producers,
            _ => self.scenario.tasks.clamp(64, 4096),
        };
        match self.rng.u32(..rarity) {
            0 => ticket.panics = true,
            1 => ticket.spins = 500,
            _ => {}
        }
        ticket
    }

    fn options(&mut self) -> Options {
        let Self { rng, scenario, .. } = self;
        let soon = |rng: &mut Rng| Instant::now() + Duration::from_micros(rng.u64(..300));
        let mut options = Options::new().priority(rng.u8(..scenario.levels));
        if scenario.delays && one_in(rng, 4) {
            options = options.at(soon(rng));
        }
        if scenario.deadlines && one_in(rng, 4) {
            options = options.deadline(soon(rng));
        }
        options
    }

    fn submit(&mut self) {
        let (pool, way) = (self.pool, self.rng.u32(..64));
        let mut ticket = self.ticket();
        let options = (way >= 48).then(|| self.options());
        ticket.not_before = options.and_then(|options| options.get_at());
        let id = ticket.id;
        let (task, handle) = if one_in(&mut self.rng, 16) {
            let (task, handle) = T::pack_with_handle(ticket);
            (task, Some(handle))
        } else {
            (T::pack(ticket), None)
        };
        let feed = self.feed.as_mut().filter(|_| (16..48).contains(&way));
        let is_fed = feed.is_some();
        // A task that the caller runs may panic here.
        let outcome = catch_unwind(AssertUnwindSafe(|| match (way, options) {
            (48, Some(options)) => pool.submit_timeout_with(task, options, Duration::MAX),
            (49, Some(options)) => block_on(pool.submit_async_with(task, options)),
            (50, Some(options)) => pool.try_submit_with(task, options),
            (_, Some(options)) => pool.submit_with(task, options).map(drop),
            (0, _) => pool.submit_timeout(task, Duration::MAX),
            (1, _) => pool.submit_timeout(task, Duration::from_micros(20)),
            (2, _) => block_on(pool.submit_async(task)),
            (3, _) => give_up_waiting(pool, task, id.is_multiple_of(2)),
            (4..8, _) => pool.try_submit(task),
            (8, _) => pool
                .submit_batch(&mut [task].into_iter())
                .1
                .map_or(Ok(()), Err),
            _ => match feed {
                Some(feed) if way == 16 => feed.submit_timeout(task, Duration::MAX),
                Some(feed) => feed.try_submit(task),
                None => pool.submit(task).map(drop),
            },
        }));
        let was_fed = is_fed && matches!(outcome, Ok(Ok(())));
        self.actions.count(Action::Fed, was_fed.into());
        self.actions.count(Action::Mixed, 1);
        if let Ok(Err(refused)) = outcome {
            self.take_back(refused.reason(), refused);
        }
        if let Some(handle) = handle {
            if one_in(&mut self.rng, 4) {
                Ending::Cancelled.during(|| handle.cancel());
            }
            self.output.handles.push((id, handle));
        }
    }

    /// Submits up to `most` tasks in one way, which brings both sides into their hot loops.
    fn stream(&mut self, most: usize) {
        let end = self.output.issued.len() + self.rng.usize(1..=most.min(LONGEST_STREAM));
        let fed = self.feed.is_some() && !one_in(&mut self.rng, 4);
        let chunk = pick(
            &mut self.rng,
            [None, None, None, Some(16), Some(100), Some(1500)],
        );
        // Asking a policy that waits would cost a switch of threads for each task.
        let waits = self.scenario.uses(Rule::Block) || self.scenario.uses(Rule::Retry);
        let asks_policy = !waits && self.rng.bool();
        let priority = self.rng.u8(..self.scenario.levels);
        let options = (priority > 0).then(|| Options::new().priority(priority));
        while self.output.issued.len() < end && !self.told_closing {
            if let Some(chunk) = chunk {
                self.submit_many(chunk.min(end - self.output.issued.len()), fed);
                continue;
            }
            let (pool, task) = (self.pool, T::pack(self.ticket()));
            let feed = self.feed.as_mut().filter(|_| fed);
            let outcome = catch_unwind(AssertUnwindSafe(|| match (feed, options) {
                (Some(feed), _) => feed.try_submit(task),
                (None, Some(options)) if asks_policy => pool.submit_with(task, options).map(drop),
                (None, Some(options)) => pool.try_submit_with(task, options),
                (None, None) if asks_policy => pool.submit(task).map(drop),
                (None, None) => pool.try_submit(task),
            }));
            match outcome {
                Ok(Err(refused)) => self.take_back(refused.reason(), refused),
                _ => self.actions.count(Action::Fed, fed.into()),
            }
        }
    }

    /// Submits `count` tasks from a vector, each of them once.
    fn submit_many(&mut self, count: usize, fed: bool) {
        let (fed, mut accepted) = (fed && self.feed.is_some(), count);
        let mut tasks = Vec::from_iter((0..count).map(|_| T::pack(self.ticket())));
        while let Err(reason) = match self.feed.as_mut().filter(|_| fed) {
            Some(feed) => feed.submit_from(&mut tasks),
            None => self.pool.submit_from(&mut tasks),
        } {
            self.take_back(reason, tasks.swap_remove(0));
            accepted -= 1;
        }
        self.actions.count(Action::FromVector, accepted);
        self.actions
            .count(Action::Fed, if fed { accepted } else { 0 });
    }

    fn take_back<R>(&mut self, reason: Reason, refused: R) {
        match reason {
            Reason::TooLarge if self.scenario.limits.max_bytes.is_some() => {}
            Reason::KeyOutOfRange if self.scenario.limits.conflates => {}
            Reason::LevelClosed if self.scenario.closes_levels => {}
            Reason::Closing => self.told_closing = true,
            // Or most tasks of a stream would only be refused.
            Reason::Saturated if self.scenario.pace == Pace::Streaming => thread::sleep(BRIEF),
            Reason::Saturated if one_in(&mut self.rng, 8) => thread::yield_now(),
            Reason::Saturated | Reason::BreakerOpen => {}
            other => panic!("a task was refused as {other}"),
        }
        Ending::Returned.end(refused);
    }

    fn meddle(&mut self) {
        match self.rng.u32(..8) {
            0 => self.flush(),
            1 if self.scenario.feeds => self.open_feed(),
            2 if self.scenario.resizes => self.feed = None,
            _ => self.output.drained += self.operator.act(&mut self.rng),
        }
    }

    /// Drops the feed that it has, with any tasks in it.
    fn open_feed(&mut self) {
        let capacity = self.scenario.pace.draw_feed_capacity(&mut self.rng);
        let opened = self
            .pool
            .feed_at(self.rng.u8(..self.scenario.levels), capacity);
        let may_fail = self.scenario.resizes || self.pool.state() != State::Running;
        assert!(opened.is_ok() || may_fail, "{opened:?}");
        self.feed = opened.ok();
    }

    /// Takes up a feed that has been idle.
    fn change_feed(&mut self) {
        let spare = self
            .spare_feeds
            .swap_remove(self.rng.usize(..self.spare_feeds.len()));
        self.spare_feeds.extend(self.feed.replace(spare));
    }

    fn flush(&mut self) {
        let ticket = self.ticket();
        let (id, task) = (ticket.id, T::pack(ticket));
        let outcome = match &mut self.feed {
            Some(feed) => feed.try_submit(task),
            None => self.pool.try_submit(task),
        };
        if let Err(refused) = outcome {
            return self.take_back(refused.reason(), refused);
        }
        assert!(self.pool.flush(Duration::MAX));
        self.actions.count(Action::Flush, 1);
        // Another thread may have taken it out of the queue, and not yet have dropped it.
        let excused = self.scenario.producers_remove_tasks() || self.pool.state() != State::Running;
        assert!(
            excused || Ending::of(id).is_some(),
            "a flush returned before task {id} ended"
        );
    }
}

/// Polls a future once, as a `select!` that another branch wins does. Then keeps the task, or drops
/// it with the future.
fn give_up_waiting<T: Cargo, P: Policy<T>>(
    pool: &Pool<T, P>,
    task: T,
    keep: bool,
) -> Result<(), Rejected<T>> {
    let mut future = pool.submit_async(task);
    let mut context = Context::from_waker(Waker::noop());
    if let Poll::Ready(outcome) = Pin::new(&mut future).poll(&mut context) {
        return outcome;
    }
    if keep {
        Ending::Returned.end(future.into_inner());
    }
    Ok(())
}
