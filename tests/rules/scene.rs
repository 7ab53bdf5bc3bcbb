//! A pool of one worker, with two tasks waiting in a chosen place.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringpool::policy::{Backoff, RetryLater};
use ringpool::{
    Admission, AfterPanic, Batch, Builder, Driver, Failure, Feed, Job, JoinError, JoinHandle, Loss,
    Options, Pool, Reason, Reply, Stats,
};

use crate::common::{Log, assert_ledger};
use crate::recorder::{HOUR, level};

/// The level of tasks 1 and 2. The pool has one below it and one above.
pub(crate) const LEVEL: u8 = 1;
/// When those tasks begin if nothing is done, in seconds. One in a mailbox begins at the next step.
pub(crate) const DUE: u64 = 10;
const CAPACITY: usize = 8;

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Queue,
    Delayed,
    Feed,
    /// Task 1 has been handed to the idle worker, and task 2 is queued behind it.
    Mailbox,
    RetryLater,
    Lingering,
    Retrying,
}

/// A cell of the table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    pub(crate) place: Place,
    pub(crate) is_sink: bool,
}

/// Runs `test` for each place, under a handler and under a sink, and names all that fail.
#[track_caller]
pub(crate) fn everywhere(test: impl Fn(Cell)) {
    use Place::*;
    let of_both = [Queue, Delayed, Feed, Mailbox, RetryLater];
    let cells = (of_both.into_iter())
        .flat_map(|place| [(place, false), (place, true)])
        .chain([(Lingering, true), (Retrying, true)])
        .map(|(place, is_sink)| Cell { place, is_sink });
    let fails = |&cell: &Cell| catch_unwind(AssertUnwindSafe(|| test(cell))).is_err();
    let failed = Vec::from_iter(cells.filter(fails));
    assert!(failed.is_empty(), "it fails in {failed:?}");
}

pub(crate) trait Task: Send + Sized + 'static {
    fn new(id: u32) -> (Self, Option<JoinHandle<u32>>);
    fn id(&self) -> u32;
    fn answer(&self) {}
}

pub(crate) struct Order(u32, Reply<u32>);

impl Task for Order {
    fn new(id: u32) -> (Self, Option<JoinHandle<u32>>) {
        let (reply, handle) = ringpool::reply();
        (Self(id, reply), Some(handle))
    }

    fn id(&self) -> u32 {
        self.0
    }

    fn answer(&self) {
        self.1.send(self.0);
    }
}

/// Only a job can be cancelled. Nothing can look into one, so each but task 1 passes for task 2.
impl Task for Job {
    fn new(id: u32) -> (Self, Option<JoinHandle<u32>>) {
        let (job, handle) = (id == 1).then(|| Self::with_handle(|| 1_u32)).unzip();
        (job.unwrap_or_else(|| Self::new(|| {})), handle)
    }

    fn id(&self) -> u32 {
        if self.returns::<u32>() { 1 } else { 2 }
    }
}

/// What the consumer does in a call.
#[derive(Clone, Copy)]
pub(crate) enum Act {
    Succeed,
    Take(Duration),
    Fail,
    PanicOn(u32),
}

#[derive(Clone)]
struct Consumer {
    driver: Driver,
    act: Arc<Mutex<Act>>,
    /// Each task that has begun, and the second in which it did.
    begun: Arc<Mutex<Vec<(u32, u64)>>>,
}

impl Consumer {
    fn call<T: Task>(&self, tasks: &[T]) -> Result<(), Failure> {
        let now = self.driver.elapsed().as_secs();
        (self.begun.lock().unwrap()).extend(tasks.iter().map(|task| (task.id(), now)));
        let act = *self.act.lock().unwrap();
        match act {
            Act::Take(time) => self.driver.spend(time),
            Act::Fail => return Err(Failure::retry("down")),
            Act::PanicOn(id) if tasks.iter().any(|task| task.id() == id) => {
                resume_unwind(Box::new("planned"))
            }
            Act::Succeed | Act::PanicOn(_) => {}
        }
        tasks.iter().for_each(T::answer);
        Ok(())
    }
}

pub(crate) struct Scene<T: Task = Order> {
    pub(crate) pool: Pool<T, RetryLater<T>>,
    pub(crate) driver: Driver,
    pub(crate) lost: Log<(u32, Loss)>,
    place: Place,
    consumer: Consumer,
    feed: Option<Feed<T>>,
    handles: BTreeMap<u32, JoinHandle<u32>>,
    /// The figures once the tasks were in place.
    before: Stats,
    /// How many of its own tasks had yet to complete by then.
    unfinished: u64,
}

impl Scene {
    pub(crate) fn of(cell: Cell) -> Self {
        Self::with(cell, |builder| builder, None)
    }
}

impl<T: Task> Scene<T> {
    /// A scene at second 0, with more settings. A feed's tasks cannot have the `deadline`.
    pub(crate) fn with(
        cell: Cell,
        settings: fn(Builder<T>) -> Builder<T>,
        deadline: Option<Duration>,
    ) -> Self {
        let mut scene = Self::build(cell, settings);
        // So that the worker has started, and a rate limit has a task in its window.
        scene.submit(0, LEVEL).unwrap();
        assert!(scene.pool.flush(HOUR));
        scene.driver.run_until_idle();

        let (now, mut options) = (scene.driver.now(), level(LEVEL));
        options = deadline.map_or(options, |span| options.deadline(now + span));
        match cell.place {
            Place::Queue | Place::Feed => {
                scene.act(Act::Take(secs(DUE)));
                scene.submit(0, LEVEL).unwrap();
                scene.driver.run_until_idle();
                scene.act(Act::Succeed);
                scene.unfinished = 1;
            }
            Place::Delayed => options = options.at(now + secs(DUE)),
            Place::RetryLater => {
                scene.pool.pause();
                (0..CAPACITY).for_each(|_| scene.submit(0, LEVEL).unwrap());
            }
            Place::Retrying => scene.act(Act::Fail),
            Place::Mailbox | Place::Lingering => {}
        }
        for id in [1, 2] {
            scene.send(id, options).unwrap();
        }
        if cell.place != Place::Mailbox {
            scene.pool.resume();
            scene.driver.run_until_idle();
        }
        scene.act(Act::Succeed);
        scene.consumer.begun.lock().unwrap().clear();
        scene.before = scene.pool.stats();
        scene.check_place();
        scene
    }

    fn build(Cell { place, is_sink }: Cell, settings: fn(Builder<T>) -> Builder<T>) -> Self {
        let (driver, lost) = (Driver::new(), Log::new());
        let consumer = Consumer {
            driver: driver.clone(),
            act: Arc::new(Mutex::new(Act::Succeed)),
            begun: Arc::default(),
        };
        let (losses, own, backoff) = (lost.clone(), consumer.clone(), Backoff::fixed(secs(DUE)));
        let builder = Pool::single("rules", CAPACITY)
            .priorities(3)
            .delays(true)
            .deadlines(true)
            .after_panic(AfterPanic::Replace)
            .driver(&driver)
            .on_loss(move |task: T, why| losses.push((task.id(), why)));
        let builder = settings(builder).policy(RetryLater::new(1000, backoff, 8));
        let linger = secs(if place == Place::Lingering { DUE } else { 0 });
        let pool = if is_sink {
            builder.build_batched(Batch::new(3).linger(linger).backoff(backoff), move |_| {
                let own = own.clone();
                move |tasks: &[T]| own.call(tasks)
            })
        } else {
            builder.build_with(move |_| {
                let own = own.clone();
                move |task: T| own.call(&[task]).unwrap()
            })
        };
        let pool = pool.unwrap();
        Self {
            feed: (place == Place::Feed).then(|| pool.feed_at(LEVEL, CAPACITY).unwrap()),
            pool,
            driver,
            lost,
            place,
            consumer,
            handles: BTreeMap::new(),
            before: Stats::default(),
            unfinished: 0,
        }
    }

    /// Checks that the tasks are where the scene says.
    fn check_place(&self) {
        let s = &self.before;
        let is_handed_over = self.pool.remote().workers()[0].occupied;
        let is_so = match self.place {
            Place::Queue => (s.running, s.queued, s.feed_queued) == (1, 2, 0),
            Place::Feed => (s.running, s.feed_queued) == (1, 2),
            Place::Delayed => (s.running, s.queued) == (0, 2),
            Place::Mailbox => is_handed_over && s.running + s.queued == 2,
            Place::RetryLater => (s.running, s.queued, s.deferred, s.replayed) == (0, 0, 2, 0),
            Place::Lingering => (s.running, s.failed) == (2, 0),
            Place::Retrying => (s.running, s.failed) == (2, 2),
        };
        assert!(is_so && self.driver.elapsed().is_zero(), "{s:#?}");
    }

    pub(crate) fn act(&self, act: Act) {
        *self.consumer.act.lock().unwrap() = act;
    }

    fn task(&mut self, id: u32) -> T {
        let (task, handle) = T::new(id);
        self.handles.extend(handle.map(|handle| (id, handle)));
        task
    }

    /// Submits a task as tasks 1 and 2 were: to the feed, if there is one.
    pub(crate) fn send(&mut self, id: u32, options: Options) -> Result<(), Reason> {
        let task = self.task(id);
        let outcome = match &mut self.feed {
            Some(feed) => feed.try_submit(task),
            None => self.pool.submit_with(task, options).map(drop),
        };
        outcome.map_err(|refused| refused.reason())
    }

    pub(crate) fn submit(&mut self, id: u32, priority: u8) -> Result<(), Reason> {
        let task = self.task(id);
        let outcome = self.pool.submit_with(task, level(priority));
        let outcome = outcome.map(|how| assert_eq!(how, Admission::Accepted));
        outcome.map_err(|refused| refused.reason())
    }

    /// The second in which the tasks begin if nothing is done.
    pub(crate) fn due(&self) -> u64 {
        if self.place == Place::Mailbox { 0 } else { DUE }
    }

    pub(crate) fn pause_for(&self, time: Duration) {
        self.pool.pause();
        self.driver.advance(time);
        self.pool.resume();
    }

    /// The tasks that have begun since the scene was set, each with its second.
    pub(crate) fn begun_at(&self) -> Vec<(u32, u64)> {
        self.consumer.begun.lock().unwrap().clone()
    }

    pub(crate) fn begun(&self) -> Vec<u32> {
        self.begun_at().into_iter().map(|(id, _)| id).collect()
    }

    /// Lets an hour pass, checks that nothing still waits, and returns the tasks that have begun.
    #[track_caller]
    pub(crate) fn play(&self) -> Vec<u32> {
        self.driver.advance(HOUR);
        let stats = self.pool.stats();
        assert_ledger(&stats);
        assert_eq!((stats.queued, stats.running), (0, 0));
        assert!(self.pool.flush(Duration::ZERO), "{stats:#?}");
        self.begun()
    }

    pub(crate) fn handle(&mut self, id: u32) -> JoinHandle<u32> {
        self.handles.remove(&id).expect("it has a handle")
    }

    #[track_caller]
    pub(crate) fn outcome(&mut self, id: u32) -> Result<u32, JoinError> {
        let outcome = self.handle(id).join_timeout(Duration::ZERO);
        outcome.expect("its handle has resolved")
    }

    /// The counters of endings that have risen since the scene was set, and by how much.
    pub(crate) fn counted(&self) -> Vec<(&'static str, u64)> {
        const OTHERS: [&str; 5] = ["submitted", "accepted", "rejected", "replayed", "saturated"];
        let mut before = self.before.clone();
        before.completed += self.unfinished;
        let pairs = self.pool.stats().counters().zip(before.counters());
        pairs
            .map(|((name, now), (_, before))| (name, now - before))
            .filter(|(name, more)| *more > 0 && !OTHERS.contains(name))
            .collect()
    }

    /// Checks that tasks 1 and 2 never began, and that hook, handles and counters all say `why`.
    #[track_caller]
    pub(crate) fn assert_lost(&mut self, why: Loss, counter: &str) {
        assert_eq!(self.play(), []);
        assert_eq!(self.lost.items(), [(1, why), (2, why)]);
        let told = match why {
            Loss::Drained => JoinError::Drained,
            _ => JoinError::Lost(why),
        };
        assert_eq!([self.outcome(1), self.outcome(2)], [Err(told); 2]);
        assert_eq!(self.counted(), [(counter, 2)]);
        assert_eq!(self.losses(), [(why, 2)]);
    }

    pub(crate) fn losses(&self) -> Vec<(Loss, u64)> {
        Vec::from_iter(self.pool.stats().losses().filter(|loss| loss.1 > 0))
    }
}

pub(crate) fn ids<T: Task>(tasks: Vec<T>) -> Vec<u32> {
    tasks.iter().map(T::id).collect()
}
