//! Where a pool gets its time and its threads: from the system, or from a driver.
//!
//! Work that would have a thread is written once, as a future that stops only in
//! [`Stepper::suspend`]. On a thread that call blocks, so the future ends in its first poll. Under a
//! driver it returns to the driver, which polls again when the step's condition is met.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::sync::{Backoff, epoch, now, offer_cpu, rough_nanos, thread};
use super::thread_name;
use super::time::{CENTURY, NEVER, nanos};
use super::wake::{Parker, Wake, WakeCount};

const FIRST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// What to do after one step of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Step {
    /// Take the next step.
    Again,
    /// Let others run, and then poll again: at this time at the latest.
    Yield(u64),
    /// Sleep until woken, or until this time.
    Park(u64),
}

pub(crate) type Body = Pin<Box<dyn Future<Output = ()>>>;

/// Makes a [`Body`] on the thread that will poll it, so the body itself need not be `Send`.
pub(crate) type Launch = Box<dyn FnOnce(Stepper) -> Body + Send>;

/// A body's way to wait.
pub(crate) enum Stepper {
    Thread(Runtime, Parker),
    /// The cell tells the driver which step was taken.
    Driven(Waker, Rc<Cell<Step>>),
}

impl Stepper {
    /// What ends a [`Step::Park`].
    pub(crate) fn wake(&self) -> Wake {
        match self {
            Self::Thread(_, parker) => parker.wake(),
            Self::Driven(waker, _) => Wake::Future(waker.clone()),
        }
    }

    pub(crate) async fn suspend(&self, step: Step) {
        match (self, step) {
            (Self::Thread(..), Step::Again) => {}
            (Self::Thread(..), Step::Yield(_)) => thread::yield_now(),
            (Self::Thread(runtime, parker), Step::Park(until)) => _ = runtime.park(parker, until),
            (Self::Driven(_, taken), _) => {
                taken.set(step);
                let mut poll = Poll::Pending;
                poll_fn(|_| std::mem::replace(&mut poll, Poll::Ready(()))).await;
            }
        }
    }
}

/// What a driver does in the system's stead.
pub(crate) trait Scheduler: Send + Sync {
    fn epoch(&self) -> Instant;
    /// Nanoseconds since the epoch, or `None` if the driver goes by the system's clock.
    fn virtual_now(&self) -> Option<u64>;
    /// Whether a handler has ever said that it took time, which then passes after its step.
    fn has_spent(&self) -> bool;
    fn spawn(&self, launch: Launch) -> Waker;
    /// [`Runtime::park`], or `None` if the calling thread should park as usual.
    fn park(&self, deadline: u64) -> Option<bool>;
    fn random(&self) -> u64;
    /// Has the calling thread take the steps, if no thread has begun to.
    fn adopt(&self);
    fn serve(&self, client: Weak<dyn Client>);
}

/// A pool or a pipeline that a driver runs.
pub(crate) trait Client: Send + Sync {
    /// The thread that takes the steps is exiting. Each body must end in its next few steps, and
    /// begin no more work.
    fn desert(&self);
}

/// The cause with which a [`Client`] stops then.
pub(crate) const DESERTED: &str = "the thread that stepped its driver has exited";

/// A body that has been started.
pub(crate) enum Spawned {
    Thread(thread::JoinHandle<()>, WakeCount),
    Driven(Waker),
}

impl Spawned {
    /// What ends its [`Step::Park`].
    pub(crate) fn wake(&self) -> Wake {
        match self {
            Self::Thread(handle, count) => {
                Wake::Thread(handle.thread().clone(), Some(Arc::clone(count)))
            }
            Self::Driven(waker) => Wake::Future(waker.clone()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Runtime {
    epoch: Instant,
    driver: Option<Arc<dyn Scheduler>>,
}

impl Runtime {
    pub(crate) fn system() -> Self {
        Self {
            epoch: epoch(),
            driver: None,
        }
    }

    pub(crate) fn driven(driver: Arc<dyn Scheduler>) -> Self {
        Self {
            epoch: driver.epoch(),
            driver: Some(driver),
        }
    }

    #[inline]
    pub(crate) fn is_driven(&self) -> bool {
        self.driver.is_some()
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.virtual_now().is_some()
    }

    /// Whether a driver takes the steps, and each takes its real time and no more.
    #[inline]
    pub(crate) fn is_event_loop(&self) -> bool {
        (self.driver.as_ref()).is_some_and(|it| it.virtual_now().is_none() && !it.has_spent())
    }

    #[inline]
    fn virtual_now(&self) -> Option<u64> {
        self.driver.as_ref()?.virtual_now()
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.virtual_now().unwrap_or_else(|| self.time_of(now()))
    }

    /// A cheaper [`Runtime::now`], for a task's age. It may be a little early or late, so nothing
    /// that is promised for an `Instant` can rest on it.
    #[inline(always)]
    pub(crate) fn rough_now(&self) -> u64 {
        match self.driver {
            None => rough_nanos(),
            Some(_) => self.driver_now(),
        }
    }

    #[inline(never)]
    fn driver_now(&self) -> u64 {
        self.now()
    }

    #[inline(always)]
    pub(crate) fn has_come(&self, time: u64) -> bool {
        time != NEVER && self.now() >= time
    }

    /// The time `span` from now. Any `Duration` works.
    pub(crate) fn after(&self, span: Duration) -> u64 {
        self.now().saturating_add(nanos(span))
    }

    #[inline]
    pub(crate) fn time_of(&self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.epoch))
    }

    pub(crate) fn instant_of(&self, time: u64) -> Instant {
        self.epoch + Duration::from_nanos(time).min(CENTURY)
    }

    pub(crate) fn instant(&self) -> Instant {
        self.instant_of(self.now())
    }

    /// A random number. A driver gives the same ones in every run.
    pub(crate) fn random(&self) -> u64 {
        let driver = self.driver.as_ref();
        driver.map_or_else(|| fastrand::u64(..), |driver| driver.random())
    }

    /// Has the calling thread take a driver's steps, if no thread has begun to.
    pub(crate) fn adopt(&self) {
        if let Some(driver) = &self.driver {
            driver.adopt();
        }
    }

    /// Has a driver, if there is one, tell `client` when no more steps will be taken.
    pub(crate) fn serve(&self, client: &Arc<impl Client + 'static>) {
        if let Some(driver) = &self.driver {
            driver.serve(Arc::downgrade(client) as _);
        }
    }

    /// Waits until `parker` is woken or `deadline` comes, or less. `false` means that there is
    /// no time left to wait, or, under a driver, that nothing more can happen.
    #[must_use]
    pub(crate) fn park(&self, parker: &Parker, deadline: u64) -> bool {
        if let Some(waited) = self.driver.as_ref().and_then(|d| d.park(deadline)) {
            return waited;
        }
        if deadline == NEVER {
            parker.park(None);
            return true;
        }
        let left = deadline.saturating_sub(self.now());
        if left > 0 {
            parker.park(Some(Duration::from_nanos(left)));
        }
        left > 0
    }

    /// For a thread that expects to be woken soon. If the thread that will do so needs this CPU, it
    /// then has no system call to make.
    pub(crate) fn yield_before_parking(&self) {
        if !self.is_driven() {
            offer_cpu();
        }
    }

    /// Waits until `done` holds, and says whether it does. It spins and then naps, so that whoever
    /// makes it true has nobody to wake.
    pub(crate) fn poll(&self, deadline: u64, mut done: impl FnMut() -> bool) -> bool {
        let backoff = Backoff::new();
        let mut nap = FIRST_NAP;
        while !done() {
            if self.is_virtual() {
                if !self.park(&Parker::bare(), deadline) {
                    return false;
                }
            } else if self.has_come(deadline) {
                return false;
            } else if backoff.is_completed() {
                let until = self.after(nap).min(deadline);
                if !self.park(&Parker::bare(), until) && !self.has_come(until) {
                    // This thread takes a driver's steps, and is exiting.
                    return false;
                }
                nap = LONGEST_NAP.min(nap + nap / 2);
            } else {
                backoff.snooze();
            }
        }
        true
    }

    pub(crate) fn spawn(
        &self,
        name: String,
        stack_size: Option<usize>,
        launch: Launch,
    ) -> io::Result<Spawned> {
        if let Some(driver) = &self.driver {
            return Ok(Spawned::Driven(driver.spawn(launch)));
        }
        let mut builder = thread::Builder::new().name(name.clone());
        if let Some(size) = stack_size {
            builder = builder.stack_size(size);
        }
        let (runtime, count) = (self.clone(), WakeCount::default());
        let parker = Parker::counting(Arc::clone(&count));
        let thread = builder.spawn(move || {
            thread_name::show(&name);
            let mut body = launch(Stepper::Thread(runtime, parker));
            let polled = body.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert!(polled.is_ready(), "a thread's stepper blocks");
        });
        thread.map(|thread| Spawned::Thread(thread, count))
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_driven() { "Driven" } else { "System" })
    }
}
