//! A pool whose tasks block until the test lets them through, and which records how each ends.

use std::fs;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicIsize, AtomicU64};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use ringpool::policy::{Abort, Discard, DiscardOldest, Inline, Policy};
use ringpool::{Admission, Builder, Executor, Job, Loss, Options, Pool, Reason, Rejected, Wait};
use ringpool::{State, Stats};

use crate::common::{Latch, Log, PATIENCE, assert_ledger, wait_until};

pub(crate) const MS: Duration = Duration::from_millis(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) const WAITS: [Wait; 4] = [
    Wait::Park,
    Wait::SpinThenPark(Duration::from_micros(30)),
    Wait::Yield,
    Wait::Spin,
];

pub(crate) fn sized<T: 'static>(core: usize, max: usize, capacity: usize) -> Builder<T> {
    Pool::builder("test").core(core).max(max).capacity(capacity)
}

/// A pool of these sizes with each kind of bounded queue. Capacity 0 has fewer kinds.
pub(crate) fn kinds<T: 'static>(
    core: usize,
    max: usize,
    capacity: usize,
) -> impl Iterator<Item = Builder<T>> {
    let base = || sized(core, max, capacity);
    let mut kinds = vec![("plain", base()), ("timed", base().max_wait(HOUR))];
    if capacity > 0 {
        kinds.push(("priorities", base().priorities(3)));
        kinds.push(("delays", base().delays(true)));
    }
    kinds.into_iter().map(move |(kind, builder)| {
        println!("{core}/{max}/{capacity}, {kind}");
        builder
    })
}

/// The JDK's four policies. The caller runs a task by dropping it.
pub(crate) fn four_policies<T: 'static>() -> [Box<dyn Policy<T>>; 4] {
    [
        Box::new(Abort),
        Box::new(Inline(drop::<T>)),
        Box::new(Discard),
        Box::new(DiscardOldest),
    ]
}

/// Counts live [`Token`]s. A leak leaves it above zero and a double drop below.
#[derive(Clone, Debug, Default)]
pub(crate) struct Census(Arc<AtomicIsize>);

impl Census {
    pub(crate) fn token(&self) -> Token {
        self.0.fetch_add(1, SeqCst);
        Token(self.clone())
    }

    pub(crate) fn alive(&self) -> isize {
        self.0.load(SeqCst)
    }
}

#[derive(Debug)]
pub(crate) struct Token(Census);

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) id: u32,
    _token: Token,
}

/// Lets a given number of tasks through.
#[derive(Clone, Default)]
struct Turnstile(Arc<(Mutex<usize>, Condvar)>);

impl Turnstile {
    fn allow(&self, tasks: usize) {
        let mut allowed = self.0.0.lock().unwrap();
        *allowed = allowed.saturating_add(tasks);
        self.0.1.notify_all();
    }

    fn pass(&self) {
        let (allowed, changed) = &*self.0;
        let waited = changed.wait_timeout_while(allowed.lock().unwrap(), PATIENCE, |n| *n == 0);
        let mut allowed = waited.unwrap().0;
        *allowed = allowed.saturating_sub(1);
    }
}

pub(crate) struct Rig<P = Abort> {
    pool: Pool<Task, P>,
    turnstile: Turnstile,
    census: Census,
    /// How many submits the pool should count: one for each task that the rig has made.
    submits: AtomicU64,
    pub(crate) started: Log<u32>,
    pub(crate) lost: Log<(u32, Loss)>,
}

/// What became of a rig's tasks.
pub(crate) struct Endings {
    pub(crate) ran: Vec<u32>,
    pub(crate) lost: Vec<(u32, Loss)>,
    pub(crate) stats: Stats,
}

impl<P: Policy<Task>> Rig<P> {
    pub(crate) fn new(builder: Builder<Task, P>) -> Self {
        let (turnstile, started, lost) = (Turnstile::default(), Log::new(), Log::new());
        let (gate, starts, losses) = (turnstile.clone(), started.clone(), lost.clone());
        let handler = move |task: Task| {
            starts.push(task.id);
            gate.pass();
        };
        let builder = builder.on_loss(move |task, why| losses.push((task.id, why)));
        Self {
            pool: builder.build_with(move |_| handler.clone()).unwrap(),
            turnstile,
            census: Census::default(),
            submits: AtomicU64::new(0),
            started,
            lost,
        }
    }

    /// A rig that has taken `ids`, of which the first are in its workers' hands.
    #[track_caller]
    pub(crate) fn holding(builder: Builder<Task, P>, ids: Range<u32>) -> Self {
        let rig = Self::new(builder);
        rig.fill(ids);
        rig
    }

    pub(crate) fn task(&self, id: u32) -> Task {
        self.submits.fetch_add(1, SeqCst);
        Task {
            id,
            _token: self.census.token(),
        }
    }

    /// Submits a task, and waits until no worker has anything left to pick up.
    #[track_caller]
    pub(crate) fn offer(&self, id: u32) -> Result<Admission, (u32, Reason)> {
        let outcome = self.submit(self.task(id)).map_err(refusal);
        self.settle();
        outcome
    }

    pub(crate) fn offer_with(&self, id: u32, options: Options) -> Result<Admission, (u32, Reason)> {
        self.submit_with(self.task(id), options).map_err(refusal)
    }

    #[track_caller]
    pub(crate) fn fill(&self, ids: Range<u32>) {
        for id in ids {
            assert_eq!(self.offer(id), Ok(Admission::Accepted), "task {id}");
        }
    }

    #[track_caller]
    pub(crate) fn settle(&self) {
        wait_until("the workers have picked up what they can", || {
            let s = self.stats();
            let taken = s.completed + s.running as u64;
            let gone = s.evicted + s.expired + s.shed + s.abandoned + s.drained;
            (s.queued == 0 || s.running == s.workers)
                && self.started.len() as u64 == taken
                && s.accepted + s.replayed == taken + gone + s.queued as u64
        });
    }

    /// Lets this many tasks end, and waits until they have.
    #[track_caller]
    pub(crate) fn release(&self, tasks: usize) {
        let goal = self.stats().completed + tasks as u64;
        self.turnstile.allow(tasks);
        wait_until("the tasks have ended", || self.stats().completed == goal);
    }

    /// For a test that submits other tasks than those that the rig has made.
    pub(crate) fn expect_submits(&self, submits: u64) {
        self.submits.store(submits, SeqCst);
    }

    /// Stops holding tasks.
    pub(crate) fn open(&self) {
        self.turnstile.allow(usize::MAX);
    }

    /// Runs the pool to its end, and checks the ledger and that every task was dropped once.
    #[track_caller]
    pub(crate) fn finish(self) -> Endings {
        self.open();
        let stats = terminate(&self.pool);
        assert_eq!(stats.submitted, self.submits.load(SeqCst), "{stats:#?}");
        assert_eq!(self.census.alive(), 0, "tasks not dropped exactly once");
        Endings {
            ran: self.started.items(),
            lost: self.lost.items(),
            stats,
        }
    }
}

impl<P> Deref for Rig<P> {
    type Target = Pool<Task, P>;

    fn deref(&self) -> &Self::Target {
        &self.pool
    }
}

impl<P> Drop for Rig<P> {
    fn drop(&mut self) {
        self.turnstile.allow(usize::MAX);
    }
}

pub(crate) fn refusal(refused: Rejected<Task>) -> (u32, Reason) {
    let reason = refused.reason();
    (refused.into_inner().id, reason)
}

pub(crate) fn ids(tasks: Vec<Task>) -> Vec<u32> {
    tasks.into_iter().map(|task| task.id).collect()
}

pub(crate) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Shuts a pool down, waits for it, and returns its final figures once they add up.
#[track_caller]
pub(crate) fn terminate<T, P>(pool: &Pool<T, P>) -> Stats {
    pool.shutdown();
    assert!(pool.await_termination(PATIENCE), "{:#?}", pool.stats());
    assert_eq!(pool.state(), State::Terminated);
    let stats = pool.stats();
    assert_ledger(&stats);
    assert_eq!((stats.workers, stats.running, stats.queued), (0, 0, 0));
    stats
}

/// Keeps one of an executor's workers busy until the latch is opened.
pub(crate) fn occupy<P: Policy<Job>>(pool: &Executor<P>) -> Latch {
    let (begun, latch) = (Latch::default(), Latch::default());
    let (begin, hold) = (begun.clone(), latch.clone());
    let job = Job::new(move || {
        begin.open();
        hold.wait();
    });
    pool.submit_timeout(job, PATIENCE).unwrap();
    begun.wait();
    latch
}

/// Tells when threads have gone to sleep inside their calls. Where there is no /proc, it tells only
/// that they are about to make them.
pub(crate) struct Blocked(Log<Option<PathBuf>>);

impl Blocked {
    pub(crate) fn new() -> Self {
        Self(Log::new())
    }

    /// Wraps the body of a thread.
    pub(crate) fn in_call<R, F: FnOnce() -> R>(&self, call: F) -> impl FnOnce() -> R + use<R, F> {
        let threads = self.0.clone();
        move || {
            threads.push(fs::canonicalize("/proc/thread-self/status").ok());
            call()
        }
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, threads: usize) {
        let sleeps = |path| fs::read_to_string(path).is_ok_and(|text| text.contains("(sleeping)"));
        wait_until("they are blocked", || {
            self.0.len() == threads && self.0.items().into_iter().flatten().all(sleeps)
        });
    }
}

/// Runs `call`, which was told to wait for [`PATIENCE`], and checks that it did not sit that out.
#[track_caller]
pub(crate) fn without_waiting<R>(call: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let result = call();
    assert!(start.elapsed() < PATIENCE, "it waited for its timeout");
    result
}
