//! Runs a sequence of operations on a pool's feeds, and on a plain queue for each. A feed must have
//! its exact capacity and keep its order, and each task must end once.
//!
//! The pool is paused between operations, so that every answer is certain even on a thread.

#![no_main]

mod input;

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ringpool::{Driver, Feed, Loss, Options, Pool, Reason};
use ringpool_fuzz::{Census, Endings, Script, Token};

use crate::input::{Close, Op, PERIOD, Setup};

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_OPS: usize = 200;

struct Task {
    token: Token,
    panics: bool,
}

/// A feed, or the shared queue, and the ids that it should hold.
#[derive(Default)]
struct Source {
    /// `None` for the shared queue, and once it has been dropped.
    feed: Option<Feed<Task>>,
    capacity: usize,
    ids: VecDeque<usize>,
}

struct Pair {
    pool: Pool<Task>,
    driver: Option<Driver>,
    delays: bool,
    rate_limit: Option<usize>,
    /// When each task began, on the driver's clock.
    starts: Arc<Mutex<Vec<Duration>>>,
    endings: Endings,
    census: Census,
    /// The shared queue is first.
    sources: Vec<Source>,
    accepted: u64,
    rejected: u64,
}

impl Pair {
    fn new(setup: &Setup) -> Self {
        let (driver, endings) = ((!setup.threaded).then(Driver::new), Endings::default());
        let (runs, losses) = (endings.clone(), endings.clone());
        let starts = Arc::<Mutex<Vec<_>>>::default();
        let (clock, log) = (driver.clone(), Arc::clone(&starts));
        let handler = move |task: Task| {
            (log.lock().unwrap()).extend(clock.as_ref().map(Driver::elapsed));
            runs.push((task.token.0, None));
            if task.panics {
                // Not `panic!`, since the fuzzer's hook takes that for a finding.
                resume_unwind(Box::new(()));
            }
        };
        let builder = driver.iter().fold(setup.builder(), |b, d| b.driver(d));
        let builder =
            builder.on_loss(move |task: Task, why| losses.push((task.token.0, Some(why))));
        let pool = builder.build_with(move |_| handler.clone()).unwrap();
        Self {
            pool,
            driver,
            delays: setup.delays,
            rate_limit: setup.rate_limit(),
            starts,
            endings,
            census: Census::default(),
            sources: vec![Source::default()],
            accepted: 0,
            rejected: 0,
        }
    }

    fn task(&self, panics: bool) -> Task {
        let token = self.census.token();
        Task { token, panics }
    }

    fn queued(&self) -> Vec<usize> {
        self.sources.iter().flat_map(|s| &s.ids).copied().collect()
    }

    fn choose(&mut self, choice: u8) -> Option<&mut Source> {
        let count = self.sources.iter().filter(|s| s.feed.is_some()).count();
        let mut open = self.sources.iter_mut().filter(|s| s.feed.is_some());
        open.nth(usize::from(choice).checked_rem(count)?)
    }

    /// Has `send` move `tasks` into a feed, which must take exactly those that fit.
    fn send(
        &mut self,
        choice: u8,
        mut tasks: Vec<Task>,
        send: impl FnOnce(&mut Feed<Task>, &mut Vec<Task>) -> Result<(), Reason>,
    ) {
        let Some(source) = self.choose(choice) else {
            return;
        };
        let ids = Vec::from_iter(tasks.iter().map(|task| task.token.0));
        let (fit, rest) = ids.split_at(ids.len().min(source.capacity - source.ids.len()));
        let answer = send(source.feed.as_mut().unwrap(), &mut tasks);
        assert_eq!(answer.err(), rest.first().map(|_| Reason::Saturated));
        assert!(tasks.iter().map(|task| &task.token.0).eq(rest));
        source.ids.extend(fit);
        self.accepted += fit.len() as u64;
        self.rejected += u64::from(answer.is_err());
    }

    fn apply(&mut self, op: &Op) {
        match *op {
            Op::Open { capacity } => {
                let capacity = usize::from(capacity % 20);
                let (feed, ids) = (self.pool.feed(capacity).ok(), VecDeque::new());
                assert_eq!(feed.is_some(), capacity > 0);
                self.sources.push(Source {
                    feed,
                    capacity,
                    ids,
                });
            }
            Op::Drop { feed } => drop(self.choose(feed).map(|source| source.feed.take())),
            Op::Send {
                feed,
                waits,
                panics,
            } => {
                self.send(feed, vec![self.task(panics)], |feed, tasks| {
                    let answer = match waits {
                        true => feed.submit_timeout(tasks.remove(0), Duration::ZERO),
                        false => feed.try_submit(tasks.remove(0)),
                    };
                    answer.map_err(|refused| {
                        let reason = refused.reason();
                        tasks.push(refused.into_inner());
                        reason
                    })
                });
            }
            Op::SendFrom { feed, tasks } => {
                let tasks = (0..tasks % 24).map(|_| self.task(false)).collect();
                self.send(feed, tasks, Feed::submit_from);
            }
            Op::SubmitShared => {
                let task = self.task(false);
                self.sources[0].ids.push_back(task.token.0);
                self.pool.try_submit(task).unwrap();
                self.accepted += 1;
            }
            Op::Step(steps) => {
                if let Some(driver) = &self.driver {
                    self.pool.resume();
                    (0..steps % 16).for_each(|_| _ = driver.step());
                    self.pool.pause();
                    driver.run_until_idle();
                    self.account(None);
                }
            }
            Op::Flush => {
                self.pool.resume();
                assert!(self.pool.flush(PATIENCE));
                self.pool.pause();
                self.account(None);
                assert_eq!(self.queued(), []);
            }
            Op::Drain => self.take_back(self.pool.drain()),
            Op::CloseLevel => {
                self.take_back(self.pool.close_level(0));
                self.check_refusals(Reason::LevelClosed);
                self.pool.open_level(0);
            }
            Op::Every(periods) => self.recur((periods % 4).into()),
            Op::Resize => {
                let is_fed = |source: &Source| source.feed.is_some() || !source.ids.is_empty();
                let expected = !self.sources[1..].iter().any(is_fed);
                assert_eq!(self.pool.resize(1, 2).is_ok(), expected);
                self.pool.resize(1, 1).unwrap();
            }
        }
    }

    /// The first task waits, since the pool is paused, and so the later periods are skipped.
    fn recur(&mut self, periods: u32) {
        let Some(driver) = &self.driver else {
            return;
        };
        let (census, (made, ids)) = (self.census.clone(), mpsc::channel());
        let periodic = self.pool.every(PERIOD, Options::new(), move || {
            let (token, panics) = (census.token(), false);
            made.send(token.0).unwrap();
            Task { token, panics }
        });
        assert_eq!(periodic.is_ok(), self.delays);
        driver.advance(periods * PERIOD);
        drop(periodic);
        driver.run_until_idle();
        let ids = Vec::from_iter(ids.try_iter());
        assert_eq!(ids.len(), usize::from(self.delays && periods > 0));
        self.accepted += ids.len() as u64;
        self.sources[0].ids.extend(ids);
    }

    fn check_refusals(&mut self, reason: Reason) {
        let refused = self.pool.try_submit(self.task(false)).unwrap_err();
        assert_eq!(refused.reason(), reason);
        self.rejected += 1;
        for feed in self.sources.iter_mut().flat_map(|source| &mut source.feed) {
            let (token, panics) = (self.census.token(), false);
            let refused = feed.try_submit(Task { token, panics }).unwrap_err();
            assert_eq!(refused.reason(), reason);
            self.rejected += 1;
        }
    }

    fn take_back(&mut self, tasks: Vec<Task>) {
        assert!(tasks.iter().map(|task| task.token.0).eq(self.queued()));
        self.sources.iter_mut().for_each(|s| s.ids.clear());
    }

    /// Each task that has ended must have done so as `expected`, and have been first in its source.
    fn account(&mut self, expected: Option<Loss>) {
        for (id, loss) in self.endings.take() {
            assert_eq!(loss, expected);
            let source = self.sources.iter_mut().find(|s| s.ids.front() == Some(&id));
            source.expect("a task was out of order").ids.pop_front();
        }
    }

    fn compare(&self) {
        let (s, queued) = (self.pool.stats(), self.queued());
        assert_eq!(self.endings.take(), [], "a task ended in a pause");
        assert_eq!((s.accepted, s.rejected), (self.accepted, self.rejected));
        assert_eq!((s.queued, s.running), (queued.len(), 0));
        assert_eq!(s.feed_queued, queued.len() - self.sources[0].ids.len());
        let ended = s.completed + s.panicked + s.drained + s.abandoned;
        assert_eq!(ended + queued.len() as u64, self.accepted);
        self.census.check(queued);
    }

    fn close(mut self, how: Close) {
        match how {
            Close::Shutdown => self.pool.resume(),
            Close::ShutdownNow => self.take_back(self.pool.shutdown_now()),
            Close::WhilePaused => {}
        }
        self.pool.shutdown();
        self.check_refusals(Reason::Closing);
        assert!(self.pool.await_termination(PATIENCE), "no termination");
        self.account(matches!(how, Close::WhilePaused).then_some(Loss::Closing));
        assert_eq!(self.queued(), []);
        self.compare();
        if let Some(most) = self.rate_limit {
            let starts = self.starts.lock().unwrap();
            let is_spread = |run: &[Duration]| run[most] - run[0] >= PERIOD;
            assert!(starts.windows(most + 1).all(is_spread), "{starts:?}");
        }
    }
}

fuzz_target!(|script: Script<Setup, Op>| {
    let mut pair = Pair::new(&script.setup);
    for op in script.ops.iter().take(MOST_OPS) {
        pair.apply(op);
        pair.compare();
    }
    pair.close(script.setup.close);
});
