//! Running pools without threads of their own.

mod schedule;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use self::schedule::{Id, Schedule};
use crate::sys::runtime::{Body, Client, Launch, Runtime, Scheduler, Step, Stepper};
use crate::sys::time::{CENTURY, nanos};

/// How long a thread that waits in real time naps between two looks.
const NAP: Duration = Duration::from_micros(200);

/// Takes the steps of workers that have no thread, on a clock that you move.
///
/// A pool built with [`Builder::driver`](crate::Builder::driver) is the real engine, but nothing
/// happens in it until the driver is run. So a test of a full queue, a keep-alive or a deadline
/// needs no sleep, and gives the same result every time. One driver can serve several pools.
///
/// ```
/// use std::time::Duration;
/// use ringpool::{Driver, Pool};
///
/// let driver = Driver::new();
/// let clock = driver.clone();
/// let pool = Pool::single("orders", 1).driver(&driver).build_with(move |_| {
///     let clock = clock.clone();
///     move |_order: u32| clock.spend(Duration::from_secs(60))
/// })?;
/// pool.submit(1)?;
/// pool.submit(2)?;
/// assert!(pool.submit(3).is_err()); // One is with the worker, and one is queued.
///
/// driver.advance(Duration::from_secs(90));
/// assert_eq!((pool.stats().completed, pool.stats().running), (1, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A call that blocks runs the driver and moves its time until the call can return: a waiting
/// submit, `flush`, `await_termination`, dropping the pool, and [`join`](crate::JoinHandle::join). If
/// nothing more can happen, such a call times out, even with no limit.
///
/// Handlers need not be `Send`, so all steps are taken on one thread: the first to take any. Other
/// threads may submit, and their blocking calls wait for that thread. If it exits, the driver's pools
/// and pipelines stop, as after a panic, and their `stop_cause` says so.
#[derive(Clone)]
pub struct Driver(Arc<Shared>);

struct Shared {
    epoch: Instant,
    /// `None` on the system's clock.
    now: Option<AtomicU64>,
    has_spent: AtomicBool,
    schedule: Mutex<Schedule>,
    this: Weak<Shared>,
}

/// Where a virtual clock begins. Earlier instants are all time 0, which must have passed.
const START: u64 = 1;

struct Started {
    body: Body,
    step: Rc<Cell<Step>>,
}

thread_local! {
    /// The bodies that this thread steps, by the address of their driver. Each owns its driver.
    static BODIES: RefCell<BTreeMap<(usize, Id), Option<Started>>> = RefCell::default();
    static DRIVERS: RefCell<Drivers> = RefCell::default();
    /// `thread::current` would cost each step two locked instructions.
    static THIS_THREAD: ThreadId = thread::current().id();
}

fn this_thread() -> ThreadId {
    THIS_THREAD.with(|id| *id)
}

/// The drivers whose steps this thread takes. It is dropped as the thread exits.
#[derive(Default)]
struct Drivers(Vec<Weak<Shared>>);

impl Drop for Drivers {
    fn drop(&mut self) {
        (self.0.iter().filter_map(Weak::upgrade)).for_each(|driver| driver.leave());
    }
}

/// Adds to a list, and clears its dead entries before it would grow.
fn enlist<T: ?Sized>(list: &mut Vec<Weak<T>>, entry: Weak<T>) {
    if list.len() == list.capacity() {
        list.retain(|entry| entry.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push(entry);
}

impl Driver {
    /// A driver whose clock stands still until it is moved.
    #[expect(clippy::new_without_default, reason = "neither clock is the default")]
    pub fn new() -> Self {
        Self::with_clock(Some(AtomicU64::new(START)))
    }

    /// A driver on the system's clock, for running workers on a thread of your own, such as in an
    /// event loop. Call [`step`](Self::step) until the pool has terminated.
    ///
    /// The factory runs at the first step, so the build cannot report its failure. A policy with
    /// threads of its own, such as a spill, works here. If a pool is dropped and no thread has taken
    /// a step 2 s later, the thread that drops it becomes the one to take them.
    ///
    /// ```
    /// use ringpool::{Driver, Pool, State};
    ///
    /// let driver = Driver::real_time();
    /// let pool = Pool::single("ui", 64).driver(&driver).build()?;
    /// pool.execute(|| println!("on the main thread"))?;
    /// pool.shutdown();
    /// while pool.state() != State::Terminated {
    ///     if !driver.step() {
    ///         std::thread::yield_now(); // Or poll a socket, or draw a frame.
    ///     }
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn real_time() -> Self {
        Self::with_clock(None)
    }

    fn with_clock(now: Option<AtomicU64>) -> Self {
        Self(Arc::new_cyclic(|this| Shared {
            epoch: Instant::now(),
            schedule: Mutex::new(Schedule::new(match now {
                Some(_) => fastrand::Rng::with_seed(0),
                None => fastrand::Rng::new(),
            })),
            now,
            has_spent: AtomicBool::new(false),
            this: this.clone(),
        }))
    }

    pub(crate) fn runtime(&self) -> Runtime {
        Runtime::driven(self.0.clone())
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The time on this driver's clock. Make deadlines and start times from it.
    pub fn now(&self) -> Instant {
        self.0.epoch + Duration::from_nanos(self.0.now())
    }

    /// How far the clock has moved since the driver was made.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.0.now().saturating_sub(START))
    }

    /// Takes one step, which runs at most one task, and says whether there was any to take. It
    /// moves no time.
    ///
    /// # Panics
    ///
    /// If another thread takes this driver's steps. So do the other methods that run it.
    pub fn step(&self) -> bool {
        self.0.step_from(self.0.enter())
    }

    /// Takes steps until every worker is idle or busy. It moves no time.
    pub fn run_until_idle(&self) {
        drop(self.0.enter());
        self.0.run_until_idle();
    }

    /// Moves the clock on by `span`, and runs all that happens on the way, each thing at its time.
    /// The clock stops at a century. On the system's clock, it takes that long.
    pub fn advance(&self, span: Duration) {
        drop(self.0.enter());
        let until = self.0.now().saturating_add(nanos(span)).min(nanos(CENTURY));
        while self.0.run_towards(until) {}
    }

    /// Says that the calling handler took `span`: its worker stays busy, and its task counts as
    /// running, until that much time has passed. The handler itself returns at once.
    ///
    /// Outside a handler, as in a task that its caller runs, it is [`advance`](Self::advance).
    pub fn spend(&self, span: Duration) {
        let mut schedule = self.0.lock();
        let is_home = schedule.home == Some(this_thread());
        match schedule.spent.as_mut().filter(|_| is_home) {
            Some(spent) => {
                *spent = spent.saturating_add(nanos(span));
                self.0.has_spent.store(true, Relaxed);
            }
            None => {
                drop(schedule);
                self.advance(span);
            }
        }
    }
}

/// Whether this thread's workers are being dropped. One of them may own a pool, which then cannot
/// wait for its own workers.
fn thread_is_exiting() -> bool {
    BODIES.try_with(|_| ()).is_err()
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> u64 {
        (self.virtual_now()).unwrap_or_else(|| nanos(self.epoch.elapsed()))
    }

    /// The schedule, if the calling thread takes the steps. If nobody does, it `may_begin` to.
    #[inline]
    fn lock_at_home(&self, may_begin: bool) -> Option<MutexGuard<'_, Schedule>> {
        let (mut schedule, this) = (self.lock(), this_thread());
        if may_begin && schedule.home.is_none() {
            schedule.home = Some(this);
            self.leave_at_exit();
        }
        (schedule.home == Some(this)).then(|| {
            // The caller may have submitted since the last step.
            schedule.wake_pollers();
            schedule
        })
    }

    #[cold]
    fn leave_at_exit(&self) {
        // This look makes `BODIES` first, and so it is dropped last. On a system where it is not,
        // the clients still stop, but their bodies take no last steps.
        if !thread_is_exiting() {
            _ = DRIVERS.try_with(|all| enlist(&mut all.borrow_mut().0, self.this.clone()));
        }
    }

    /// Stops the clients, and steps their bodies to the end, since no other thread can. The driver
    /// is then as good as new.
    #[cold]
    fn leave(&self) {
        loop {
            let clients = std::mem::take(&mut self.lock().clients);
            (clients.iter().filter_map(Weak::upgrade)).for_each(|client| client.desert());
            let mut schedule = self.lock();
            if !schedule.clients.is_empty() {
                continue;
            } else if schedule.actors.is_empty() || thread_is_exiting() {
                schedule.home = None;
                return;
            }
            // Those that are busy or asleep too.
            let all = Vec::from_iter(schedule.actors.keys().copied());
            schedule.ready.clear();
            all.iter().for_each(|&id| schedule.make_ready(id));
            drop(schedule);
            all.iter().for_each(|_| _ = self.step());
        }
    }

    #[inline]
    fn enter(&self) -> MutexGuard<'_, Schedule> {
        (self.lock_at_home(true)).expect("another thread runs this `Driver`")
    }

    fn waker(&self, id: Id) -> Waker {
        Arc::new(ActorWaker(self.this.clone(), id)).into()
    }

    fn step(&self) -> bool {
        self.step_from(self.lock())
    }

    /// Takes steps until one does more than poll in vain, and says whether one did.
    fn step_from<'a>(&'a self, mut schedule: MutexGuard<'a, Schedule>) -> bool {
        while !thread_is_exiting() {
            while let Some(&(time, id)) = schedule.alarms.first()
                && time <= self.now()
            {
                schedule.make_ready(id);
            }
            let Some(id) = schedule.ready.pop_front() else {
                return false;
            };
            let (launch, outer) = (schedule.actor(id).launch.take(), schedule.spent.replace(0));
            drop(schedule);

            let is_first = launch.is_some();
            let step = self.poll(id, launch);

            schedule = self.lock();
            let spent = std::mem::replace(&mut schedule.spent, outer).unwrap_or(0);
            let has_worked = is_first || !matches!(step, Some(Step::Yield(_)));
            if has_worked {
                schedule.wake_pollers();
            }
            match step {
                Some(step) => schedule.reschedule(id, step, || self.now(), spent),
                None => _ = schedule.actors.remove(&id),
            }
            if has_worked {
                return true;
            }
        }
        false
    }

    /// The step that the actor took, or `None` if it has ended.
    fn poll(&self, id: Id, launch: Option<Launch>) -> Option<Step> {
        let key = (std::ptr::from_ref(self).addr(), id);
        // It is taken out, since it may block and so step others.
        let mut started = match launch {
            Some(launch) => {
                let step = Rc::new(Cell::new(Step::Again));
                let body = launch(Stepper::Driven(self.waker(id), Rc::clone(&step)));
                Started { body, step }
            }
            None => BODIES.with_borrow_mut(|bodies| bodies.get_mut(&key)?.take())?,
        };
        let mut context = Context::from_waker(Waker::noop());
        if started.body.as_mut().poll(&mut context).is_ready() {
            BODIES.with_borrow_mut(|bodies| bodies.remove(&key));
            return None;
        }
        let step = started.step.get();
        BODIES.with_borrow_mut(|bodies| bodies.insert(key, Some(started)));
        Some(step)
    }

    fn run_until_idle(&self) -> bool {
        let has_worked = self.step();
        while has_worked && self.step() {}
        has_worked
    }

    /// Does the next thing that can happen by `deadline`, and says whether there was one.
    fn run_towards(&self, deadline: u64) -> bool {
        let Some(clock) = &self.now else {
            let is_in_time = self.now() < deadline;
            if !self.step() && is_in_time {
                thread::sleep(NAP);
                self.lock().wake_pollers();
            }
            return is_in_time && !thread_is_exiting();
        };
        if self.run_until_idle() {
            return true;
        }
        let mut schedule = self.lock();
        let next = (schedule.alarms.first()).map_or(deadline, |&(time, _)| time.min(deadline));
        if next > nanos(CENTURY) || next <= self.now() {
            return false;
        }
        clock.store(next, Relaxed);
        schedule.wake_pollers();
        drop(schedule);
        self.run_until_idle();
        true
    }
}

impl Scheduler for Shared {
    fn epoch(&self) -> Instant {
        self.epoch
    }

    fn virtual_now(&self) -> Option<u64> {
        self.now.as_ref().map(|now| now.load(Relaxed))
    }

    fn has_spent(&self) -> bool {
        self.has_spent.load(Relaxed)
    }

    fn spawn(&self, launch: Launch) -> Waker {
        let id = self.lock().add(launch);
        self.waker(id)
    }

    fn park(&self, deadline: u64) -> Option<bool> {
        let is_virtual = self.now.is_some();
        if self.lock_at_home(is_virtual).is_some() {
            return Some(self.run_towards(deadline));
        }
        is_virtual.then(|| {
            let is_in_time = self.now() < deadline;
            thread::park_timeout(NAP);
            is_in_time
        })
    }

    fn random(&self) -> u64 {
        self.lock().random.u64(..)
    }

    fn adopt(&self) {
        drop(self.lock_at_home(true));
    }

    fn serve(&self, client: Weak<dyn Client>) {
        enlist(&mut self.lock().clients, client);
    }
}

struct ActorWaker(Weak<Shared>, Id);

impl Wake for ActorWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(driver) = self.0.upgrade() {
            driver.lock().wake(self.1);
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver")
            .field("elapsed", &self.elapsed())
            .finish_non_exhaustive()
    }
}
