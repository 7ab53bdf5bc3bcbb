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
use ringpool::{JoinHandle, Options, Pool, Reason, Rejected, State, Stats};

use crate::book::{Ending, Ticket};
use crate::cargo::Cargo;
use crate::scenario::{Close, MOST_WORKERS, Rule, Scenario, draw_keep_alive, draw_sizes, one_in};

pub(crate) struct Producer<'a, T> {
    pool: &'a Pool<T, Box<dyn Policy<T>>>,
    scenario: &'a Scenario,
    rng: Rng,
    last_stats: Stats,
    told_closing: bool,
    output: Output,
}

/// What a producer leaves to be checked.
pub(crate) struct Output {
    pub(crate) issued: Range<u32>,
    pub(crate) handles: Vec<(u32, JoinHandle<u32>)>,
    pub(crate) drained: u64,
}

/// Closes the pool, and returns how many tasks that drained.
pub(crate) fn close<T, P>(pool: &Pool<T, P>, how: Close) -> u64 {
    if how != Close::ShutdownNow {
        pool.shutdown();
        return 0;
    }
    let drained = pool.shutdown_now();
    let count = drained.len() as u64;
    Ending::Drained.end(drained);
    count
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
            last_stats: Stats::default(),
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
        cause.during(|| {
            // A short lifetime has as much meddling as a long one.
            let calm = (tasks / 8).max(16);
            while self.output.issued.len() < stop_after as usize && !self.told_closing {
                if one_in(&mut self.rng, calm) {
                    self.meddle();
                } else {
                    self.submit();
                }
            }
        });
        if closes_early {
            self.output.drained = close(self.pool, self.scenario.close);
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
        // A task that the caller runs may panic here.
        let outcome = catch_unwind(AssertUnwindSafe(|| match (way, options) {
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
            _ => pool.submit(task).map(drop),
        }));
        if let Ok(Err(refused)) = outcome {
            self.take_back(refused);
        }
        if let Some(handle) = handle {
            if one_in(&mut self.rng, 4) {
                Ending::Cancelled.during(|| handle.cancel());
            }
            self.output.handles.push((id, handle));
        }
    }

    fn take_back(&mut self, refused: Rejected<T>) {
        match refused.reason() {
            Reason::Closing => self.told_closing = true,
            Reason::Saturated if one_in(&mut self.rng, 8) => thread::yield_now(),
            Reason::Saturated | Reason::BreakerOpen => {}
            other => panic!("a task was refused as {other}"),
        }
        Ending::Returned.end(refused);
    }

    fn meddle(&mut self) {
        let pool = self.pool;
        match self.rng.u32(..8) {
            0 | 1 if self.scenario.resizes => {
                let (core, max) = draw_sizes(&mut self.rng);
                pool.resize(core, max).expect("the sizes are valid");
            }
            2 if self.scenario.resizes => pool.set_keep_alive(draw_keep_alive(&mut self.rng)),
            3 => self.flush(),
            4 if self.scenario.latency => drop(pool.latency()),
            _ => self.read_stats(),
        }
    }

    fn flush(&mut self) {
        let ticket = self.ticket();
        let id = ticket.id;
        if let Err(refused) = self.pool.try_submit(T::pack(ticket)) {
            return self.take_back(refused);
        }
        assert!(self.pool.flush(Duration::MAX));
        // Another producer may have evicted or drained it, and not yet have dropped it.
        let evicts = self.scenario.uses(Rule::DiscardOldest) || self.scenario.uses(Rule::Sample);
        let excused = evicts || self.pool.state() != State::Running;
        assert!(
            excused || Ending::of(id).is_some(),
            "a flush returned before task {id} ended"
        );
    }

    fn read_stats(&mut self) {
        let (now, before) = (self.pool.stats(), &self.last_stats);
        let fell = now
            .counters()
            .zip(before.counters())
            .any(|(now, before)| now < before);
        assert!(!fell, "a counter fell from {before:?} to {now:?}");
        let max = if self.scenario.resizes {
            MOST_WORKERS
        } else {
            self.scenario.max
        };
        let fits = now.capacity.is_none_or(|capacity| now.queued <= capacity);
        assert!(
            fits && now.largest_workers <= max,
            "a bound was passed: {now:?}"
        );
        self.last_stats = now;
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
