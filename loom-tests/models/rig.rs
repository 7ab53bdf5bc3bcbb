//! What the models share: tasks that record their endings, and ways to wait for them.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

pub use loom_shim::Signal;
use loom_shim::thread::{self, Thread};
use loom_shim::{UnsafeCell, model};
use ringpool::policy::Policy;
use ringpool::{Builder, Feed, Loss, Pool, Reason, Rejected, Stats, Wait};

pub const FOREVER: Duration = Duration::MAX;
pub const SECOND: Duration = Duration::from_secs(1);

/// Memory with no synchronisation of its own. Loom fails the model if two uses are not ordered.
#[derive(Default)]
pub struct Plain(UnsafeCell<()>);

// SAFETY: there is no value to share.
unsafe impl Sync for Plain {}

impl Plain {
    pub fn touch(&self) {
        self.0.with_mut(|_| {});
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Ran,
    Refused(Reason),
    Lost(Loss),
    Drained,
}

/// What a model knows of one task.
#[derive(Default)]
pub struct Trace {
    /// Written when the task is made and when it ends.
    memory: Plain,
    end: Mutex<Option<End>>,
    ended: Signal,
}

impl Trace {
    /// How the task has ended. It must have, in a way that this thread is ordered after.
    #[track_caller]
    pub fn end(&self) -> End {
        let end = self.peek().expect("the task has not ended");
        self.memory.touch();
        end
    }

    /// How the task has ended so far, as no real thread could know.
    pub fn peek(&self) -> Option<End> {
        *self.end.lock().unwrap()
    }

    /// Waits for the task's ending. If there is none, loom reports a deadlock.
    pub fn wait(&self) -> End {
        self.ended.wait();
        self.end()
    }
}

pub struct Task {
    /// Its weight or its key, where the pool asks for one.
    pub tag: usize,
    trace: Arc<Trace>,
    work: Option<Box<dyn FnOnce() + Send>>,
}

pub fn task() -> (Task, Arc<Trace>) {
    task_that(|| {})
}

pub fn task_that(work: impl FnOnce() + Send + 'static) -> (Task, Arc<Trace>) {
    let trace = Arc::new(Trace::default());
    trace.memory.touch();
    let task = Task {
        tag: 0,
        trace: Arc::clone(&trace),
        work: Some(Box::new(work)),
    };
    (task, trace)
}

pub fn tagged(tag: usize) -> (Task, Arc<Trace>) {
    let (mut task, trace) = task();
    task.tag = tag;
    (task, trace)
}

/// A task that runs until `release` is set.
pub fn held(release: &Arc<Signal>) -> Task {
    let release = Arc::clone(release);
    task_that(move || release.wait()).0
}

/// Submits a task, which must be accepted.
pub fn queue(pool: &Pool<Task>) -> Arc<Trace> {
    let (task, trace) = task();
    pool.submit(task).unwrap();
    trace
}

/// A task that must not start until `earlier` has ended.
pub fn task_after(earlier: &Arc<Trace>) -> (Task, Arc<Trace>) {
    let earlier = Arc::clone(earlier);
    task_that(move || assert!(earlier.peek().is_some(), "a task ran out of order"))
}

/// Keeps one worker in a task until the signal is set.
pub fn occupy<P: Policy<Task>>(pool: &Pool<Task, P>) -> Arc<Signal> {
    occupy_by(|task| pool.try_submit(task).unwrap())
}

pub fn occupy_by(submit: impl FnOnce(Task)) -> Arc<Signal> {
    let (started, release) = (Arc::new(Signal::default()), Arc::new(Signal::default()));
    let (start, released) = (Arc::clone(&started), Arc::clone(&release));
    let (task, _) = task_that(move || {
        start.set();
        released.wait();
    });
    submit(task);
    started.wait();
    release
}

/// Has a worker that is held by `release` run enough of the feed's tasks to drop its fence, which
/// is two. It stays in the last until the new signal is set.
pub fn unfence(feed: &mut Feed<Task>, release: Arc<Signal>) -> Arc<Signal> {
    (0..2).fold(release, |release, _| {
        occupy_by(|task| {
            feed.try_submit(task).unwrap();
            release.set();
        })
    })
}

/// Lets the other threads run until they block, without ordering this one after them.
pub fn let_settle() {
    thread::yield_now();
}

/// Has a worker run a task and go back to sleep, in a way that no other thread is ordered after.
pub fn run_unseen(pool: &Pool<Task>) {
    let (task, trace) = task();
    pool.submit(task).unwrap();
    while trace.peek().is_none() {
        let_settle();
    }
}

/// Spins until the pool has `count` workers. If it never does, loom runs out of branches.
pub fn await_workers(pool: &Pool<Task>, count: usize) {
    model::end();
    while pool.stats().workers != count {
        let_settle();
    }
}

impl Task {
    pub fn run(mut self) {
        self.work.take().expect("a task runs once")();
        self.finish(End::Ran);
    }

    pub fn finish(self, end: End) {
        self.trace.memory.touch();
        let earlier = self.trace.end.lock().unwrap().replace(end);
        assert_eq!(earlier, None, "a task ended twice");
        self.trace.ended.set();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        assert!(self.trace.peek().is_some(), "a task was dropped in silence");
    }
}

/// Records a refusal as the task's ending, and says whether the task was taken.
pub fn settle<A>(outcome: Result<A, Rejected<Task>>) -> bool {
    let refuse = |refused: Rejected<Task>| {
        let reason = refused.reason();
        refused.into_inner().finish(End::Refused(reason));
    };
    outcome.map_err(refuse).is_ok()
}

pub fn drain<P>(pool: &Pool<Task, P>) {
    for task in pool.shutdown_now() {
        task.finish(End::Drained);
    }
}

/// Like [`drain`], but leaves the pool open.
pub fn take_out<P>(pool: &Pool<Task, P>) {
    for task in pool.drain() {
        task.finish(End::Drained);
    }
}

/// Closes the lowest level.
pub fn close_level(pool: &Pool<Task>) {
    for task in pool.close_level(0) {
        task.finish(End::Drained);
    }
}

/// Pauses the pool, stops exploring, and checks that no worker takes another task.
pub fn pause_and_watch(pool: &Pool<Task>) {
    let started = || (pool.remote().workers().iter().map(|w| w.started)).sum::<u64>();
    pool.pause();
    model::end();
    let before = started();
    (0..3).for_each(|_| let_settle());
    assert_eq!(started(), before, "a task began in a pause");
}

pub fn builder(core: usize, max: usize, capacity: usize) -> Builder<Task> {
    let sized = Pool::builder("model").core(core).max(max);
    sized
        .capacity(capacity)
        .wait(Wait::Park)
        .on_loss(|task: Task, why| task.finish(End::Lost(why)))
}

pub fn build<P: Policy<Task>>(builder: Builder<Task, P>) -> Pool<Task, P> {
    builder.build_with(|_| Task::run).unwrap()
}

/// Submits from a new thread, which returns whether the task was taken.
pub fn submit_aside<P: Policy<Task>>(pool: &Pool<Task, P>, task: Task) -> thread::JoinHandle<bool> {
    let submitter = pool.submitter();
    thread::spawn(move || settle(submitter.submit(task)))
}

/// Like [`submit_aside`], waiting for room.
pub fn wait_aside<P: Policy<Task>>(pool: &Pool<Task, P>, task: Task) -> thread::JoinHandle<bool> {
    let submitter = pool.submitter();
    thread::spawn(move || settle(submitter.submit_timeout(task, FOREVER)))
}

/// Checks that every accepted task is counted as ended.
#[track_caller]
pub fn assert_ledger(stats: &Stats) {
    let ran = stats.completed + stats.panicked + stats.failed + stats.cancelled;
    let lost = stats.evicted + stats.expired + stats.shed + stats.abandoned + stats.drained;
    assert_eq!(stats.accepted + stats.replayed, ran + lost, "{stats:?}");
    assert_eq!((stats.queued, stats.running), (0, 0), "{stats:?}");
}

/// Stops exploring, closes the pool and checks its ledger.
#[track_caller]
pub fn finish<T, P>(pool: Pool<T, P>) -> Stats {
    model::end();
    let remote = pool.remote();
    drop(pool);
    let stats = remote.stats();
    assert_ledger(&stats);
    stats
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls once, with a waker that unparks this thread.
pub fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    Pin::new(future).poll(&mut Context::from_waker(&waker))
}

/// Polls once, with a waker that sets `woken`.
pub fn poll_with<F: Future + Unpin>(future: &mut F, woken: &Arc<Signal>) -> Poll<F::Output> {
    let waker = Waker::from(Arc::clone(woken));
    Pin::new(future).poll(&mut Context::from_waker(&waker))
}

pub fn block_on<F: Future + Unpin>(mut future: F) -> F::Output {
    loop {
        match poll(&mut future) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
