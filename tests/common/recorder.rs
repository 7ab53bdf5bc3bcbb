//! A pool of numbers that records every call of its handlers, and how each task ends.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use ringpool::policy::{Abort, Pending, Policy, Verdict};
use ringpool::{
    Admission, BuildError, Builder, Driver, Exit, Feed, Handler, Idle, Loss, Options, Pool, Reason,
    Rejected, Stats, SubmitFuture, WorkerInfo,
};

use crate::{Log, PATIENCE, assert_ledger};

pub const MS: Duration = Duration::from_millis(1);
/// How long a task takes on a driver.
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
/// The task on which a handler panics.
pub const POISON: u32 = u32::MAX;

pub fn single(capacity: usize) -> Builder<u32> {
    Pool::single("test", capacity)
}

pub fn level(priority: u8) -> Options {
    Options::new().priority(priority)
}

pub fn lost_as(why: Loss, tasks: impl IntoIterator<Item = u32>) -> Vec<(u32, Loss)> {
    tasks.into_iter().map(|task| (task, why)).collect()
}

/// Checks that `result` is an error whose text has each of `words`.
#[track_caller]
pub fn assert_names<R>(result: Result<R, BuildError>, words: &[&str]) {
    let text = result.err().expect("it was not refused").to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Factory,
    Handle(u32),
    EndOfBatch,
    Tick,
    Idle,
    Exit(Exit),
}

#[derive(Clone)]
pub struct Recorder {
    pub calls: Log<Call>,
    driver: Option<Driver>,
    script: Arc<dyn Fn(Call) + Send + Sync>,
    idle: Arc<dyn Fn() -> Idle + Send + Sync>,
}

impl Recorder {
    /// One whose tasks take no time.
    pub fn new() -> Self {
        Self {
            calls: Log::new(),
            driver: None,
            script: Arc::new(|_| {}),
            idle: Arc::new(|| Idle::Unused),
        }
    }

    /// One whose tasks take a [`SECOND`] each.
    pub fn on(driver: &Driver) -> Self {
        Self {
            driver: Some(driver.clone()),
            ..Self::new()
        }
    }

    /// Runs `script` inside each call.
    pub fn doing(mut self, script: impl Fn(Call) + Send + Sync + 'static) -> Self {
        self.script = Arc::new(script);
        self
    }

    pub fn idling(mut self, answer: impl Fn() -> Idle + Send + Sync + 'static) -> Self {
        self.idle = Arc::new(answer);
        self
    }

    pub fn factory(&self) -> impl Fn(&WorkerInfo) -> Self + Send + Sync + use<> {
        let this = self.clone();
        move |_| {
            this.note(Call::Factory);
            this.clone()
        }
    }

    pub fn ran(&self) -> Vec<u32> {
        let task = |call| match call {
            Call::Handle(task) => Some(task),
            _ => None,
        };
        self.calls.items().into_iter().filter_map(task).collect()
    }

    pub fn count(&self, call: Call) -> usize {
        self.calls.items().iter().filter(|&&c| c == call).count()
    }

    fn note(&self, call: Call) {
        self.calls.push(call);
        (self.script)(call);
    }
}

impl Handler<u32> for Recorder {
    fn handle(&mut self, task: u32) {
        self.note(Call::Handle(task));
        assert_ne!(task, POISON, "poisoned");
        if let Some(driver) = &self.driver {
            driver.spend(SECOND);
        }
    }

    fn end_of_batch(&mut self) {
        self.note(Call::EndOfBatch);
    }

    fn tick(&mut self) {
        self.note(Call::Tick);
    }

    fn idle(&mut self) -> Idle {
        self.note(Call::Idle);
        (self.idle)()
    }

    fn on_exit(&mut self, why: Exit) {
        self.note(Call::Exit(why));
    }
}

/// Submit through its methods, which keep a count that [`Rig::finish`] holds the ledger to.
pub struct Rig<P = Abort> {
    pool: Pool<u32, P>,
    pub driver: Driver,
    pub handler: Recorder,
    pub lost: Log<(u32, Loss)>,
    offered: Log<u32>,
    refused: Log<u32>,
    drained: Log<u32>,
}

impl<P: Policy<u32>> Rig<P> {
    pub fn driven(builder: Builder<u32, P>) -> Self {
        let driver = Driver::new();
        Self::stepped(builder, &driver, Recorder::on(&driver))
    }

    /// A driven pool whose worker has just begun task 0.
    pub fn busy(builder: Builder<u32, P>) -> Self {
        let rig = Self::driven(builder);
        rig.fill([0]);
        rig.driver.run_until_idle();
        rig
    }

    pub fn stepped(builder: Builder<u32, P>, driver: &Driver, handler: Recorder) -> Self {
        Self {
            driver: driver.clone(),
            ..Self::threaded(builder.driver(driver), handler)
        }
    }

    pub fn threaded(builder: Builder<u32, P>, handler: Recorder) -> Self {
        let lost = Log::new();
        let losses = lost.clone();
        let builder = builder.on_loss(move |task, why| losses.push((task, why)));
        Self {
            pool: builder.build_with(handler.factory()).unwrap(),
            driver: Driver::real_time(),
            handler,
            lost,
            offered: Log::new(),
            refused: Log::new(),
            drained: Log::new(),
        }
    }

    /// Counts a task that `submit` gives to the pool.
    pub fn counted<R>(
        &self,
        task: u32,
        submit: impl FnOnce(u32) -> Result<R, Rejected<u32>>,
    ) -> Result<R, Reason> {
        self.offered.push(task);
        submit(task).map_err(|refused| self.take_back(task, refused))
    }

    fn take_back(&self, task: u32, refused: Rejected<u32>) -> Reason {
        let reason = refused.reason();
        assert_eq!(refused.into_inner(), task);
        self.refused.push(task);
        reason
    }

    /// Counts the tasks that `submit` moves out of a vector, and returns the rest.
    pub fn counted_from(
        &self,
        tasks: impl IntoIterator<Item = u32>,
        submit: impl FnOnce(&mut Vec<u32>) -> Result<(), Reason>,
    ) -> (Result<(), Reason>, Vec<u32>) {
        let all = Vec::from_iter(tasks);
        let mut rest = all.clone();
        let outcome = submit(&mut rest);
        assert!(all.ends_with(&rest) && outcome.is_ok() == rest.is_empty());
        let moved = &all[..all.len() - rest.len()];
        moved.iter().for_each(|&task| self.offered.push(task));
        if let Some(&task) = rest.first() {
            self.offered.push(task);
            self.refused.push(task);
        }
        (outcome, rest)
    }

    pub fn offer(&self, task: u32) -> Result<Admission, Reason> {
        self.counted(task, |task| self.submit(task))
    }

    pub fn offer_with(&self, task: u32, options: Options) -> Result<Admission, Reason> {
        self.counted(task, |task| self.submit_with(task, options))
    }

    pub fn wait(&self, task: u32, timeout: Duration) -> Result<(), Reason> {
        self.counted(task, |task| self.submit_timeout(task, timeout))
    }

    pub fn send(&self, feed: &mut Feed<u32>, task: u32) -> Result<(), Reason> {
        self.counted(task, |task| feed.try_submit(task))
    }

    #[track_caller]
    pub fn fill(&self, tasks: impl IntoIterator<Item = u32>) {
        for task in tasks {
            assert_eq!(self.offer(task), Ok(Admission::Accepted), "task {task}");
        }
    }

    #[track_caller]
    pub fn fill_with(&self, tasks: impl IntoIterator<Item = u32>, options: Options) {
        for task in tasks {
            let outcome = self.offer_with(task, options);
            assert_eq!(outcome, Ok(Admission::Accepted), "task {task}");
        }
    }

    #[track_caller]
    pub fn fill_feed(&self, feed: &mut Feed<u32>, tasks: impl IntoIterator<Item = u32>) {
        for task in tasks {
            assert_eq!(self.send(feed, task), Ok(()), "task {task}");
        }
    }

    /// An async submit that has been polled once, and found the pool full.
    #[track_caller]
    pub fn waiter(&self, task: u32, options: Options) -> Waiter<'_, P> {
        self.offered.push(task);
        let mut waiter = Waiter {
            rig: self,
            task,
            future: self.submit_async_with(task, options),
            woken: Arc::new(Flag(true.into())),
        };
        assert_eq!(waiter.poll(), Poll::Pending);
        waiter
    }

    /// Counts tasks that the pool has given back.
    pub fn took(&self, tasks: Vec<u32>) -> Vec<u32> {
        tasks.iter().for_each(|&task| self.drained.push(task));
        tasks
    }

    pub fn ran(&self) -> Vec<u32> {
        self.handler.ran()
    }

    /// Runs the pool to its end, checks that each task had one ending, and returns those that ran.
    #[track_caller]
    pub fn finish(&self) -> Vec<u32> {
        self.shutdown();
        let is_virtual = self.handler.driver.is_some();
        let patience = if is_virtual { 999 * HOUR } else { PATIENCE };
        assert!(self.await_termination(patience), "{:#?}", self.stats());
        let (ran, stats) = (self.ran(), self.stats());
        let lost = self
            .lost
            .items()
            .into_iter()
            .map(|(task, _)| task)
            .collect();
        let mut ended = [
            ran.clone(),
            lost,
            self.refused.items(),
            self.drained.items(),
        ]
        .concat();
        let mut offered = self.offered.items();
        ended.sort_unstable();
        offered.sort_unstable();
        assert!(ended == offered, "a task had no ending, or two: {stats:#?}");
        self.check(&stats, ran.len());
        ran
    }

    #[track_caller]
    fn check(&self, s: &Stats, ran: usize) {
        assert_ledger(s);
        assert_eq!(s.submitted, self.offered.len() as u64);
        assert_eq!(s.rejected, self.refused.len() as u64);
        assert_eq!(s.completed + s.panicked, ran as u64);
        assert_eq!((s.queued, s.queued_bytes, s.running), (0, 0, 0));
    }
}

impl<P> Deref for Rig<P> {
    type Target = Pool<u32, P>;

    fn deref(&self) -> &Self::Target {
        &self.pool
    }
}

pub struct Flag(pub AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

pub struct Waiter<'a, P> {
    rig: &'a Rig<P>,
    task: u32,
    future: SubmitFuture<'a, u32>,
    woken: Arc<Flag>,
}

impl<P: Policy<u32>> Waiter<'_, P> {
    /// Polls as an executor would: only if the future has been woken.
    pub fn poll(&mut self) -> Poll<Result<(), Reason>> {
        if !self.woken.0.swap(false, SeqCst) {
            return Poll::Pending;
        }
        let waker = Waker::from(Arc::clone(&self.woken));
        let polled = Pin::new(&mut self.future).poll(&mut Context::from_waker(&waker));
        polled.map_err(|refused| self.rig.take_back(self.task, refused))
    }

    pub fn gets_in(&mut self) -> bool {
        self.poll().map(Result::unwrap).is_ready()
    }
}

/// A policy that screens out the odd tasks, and drops whatever it is asked about.
pub struct EvenOnly;

impl Policy<u32> for EvenOnly {
    fn on_full<'a>(&self, task: Pending<'a, u32>) -> Verdict<'a, u32> {
        task.discard()
    }

    fn screen(&self, task: &u32) -> Result<(), Reason> {
        task.is_multiple_of(2).then_some(()).ok_or(Reason::Backlog)
    }
}
