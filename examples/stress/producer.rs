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
use ringpool::{Feed, JoinHandle, Options, Pool, Reason, Rejected, State};

use crate::book::{Ending, Ticket};
use crate::cargo::Cargo;
use crate::operator::{Operator, close};
use crate::scenario::{Rule, Scenario, one_in, pick};

pub(crate) struct Producer<'a, T> {
    pool: &'a Pool<T, Box<dyn Policy<T>>>,
    scenario: &'a Scenario,
    rng: Rng,
    feed: Option<Feed<T>>,
    operator: Operator<'a, T>,
    told_closing: bool,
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
            operator: Operator::new(pool, scenario),
            told_closing: false,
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
        if self.scenario.feeds {
            self.open_feed();
        }
        cause.during(|| {
            // A short lifetime has as much meddling as a long one.
            let calm = (tasks / 8).max(16);
            while self.output.issued.len() < stop_after as usize && !self.told_closing {
                if one_in(&mut self.rng, calm) {
                    self.meddle();
                } else if one_in(&mut self.rng, 32) {
                    self.submit_many(stop_after as usize - self.output.issued.len());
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
        match self.rng.u32(..self.scenario.tasks.clamp(64, 4096)) {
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
            T::pack_with_handle(ticket)
        } else {
            (T::pack(ticket), None)
        };
        let feed = self.feed.as_mut().filter(|_| (16..48).contains(&way));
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

    /// Submits up to `most` tasks from a vector, each of them once.
    fn submit_many(&mut self, most: usize) {
        let count = self.rng.usize(1..=most.min(24));
        let mut tasks = Vec::from_iter((0..count).map(|_| T::pack(self.ticket())));
        while let Err(reason) = match self.feed.as_mut().filter(|_| self.rng.bool()) {
            Some(feed) => feed.submit_from(&mut tasks),
            None => self.pool.submit_from(&mut tasks),
        } {
            self.take_back(reason, tasks.remove(0));
        }
    }

    fn take_back<R>(&mut self, reason: Reason, refused: R) {
        match reason {
            Reason::TooLarge if self.scenario.limits.max_bytes.is_some() => {}
            Reason::KeyOutOfRange if self.scenario.limits.conflates => {}
            Reason::Closing => self.told_closing = true,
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
        let opened = self.pool.feed(pick(&mut self.rng, [1, 3, 64, 1000]));
        let may_fail = self.scenario.resizes || self.pool.state() != State::Running;
        assert!(opened.is_ok() || may_fail, "{opened:?}");
        self.feed = opened.ok();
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
