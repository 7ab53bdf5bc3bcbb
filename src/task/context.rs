//! What code can learn of the pool and the task that it is running for.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::{JoinError, Loss};
use crate::sys::runtime::Runtime;
use crate::sys::sync::thread_local;

/// A pool, as its tasks see it.
pub(crate) struct Host {
    clock: Arc<Runtime>,
    stopped: AtomicBool,
    /// How many workers are not [`Joining`].
    free_workers: Arc<AtomicIsize>,
}

impl Host {
    pub(crate) fn new(clock: Runtime) -> Self {
        let clock = Arc::new(clock);
        _ = BUILT.try_with(|built| {
            let mut built = built.borrow_mut();
            if built.len() == built.capacity() {
                built.retain(|clock| clock.strong_count() > 0);
            }
            built.push(Arc::downgrade(&clock));
        });
        Self {
            clock,
            stopped: AtomicBool::new(false),
            free_workers: Arc::default(),
        }
    }

    /// Unique among the pools that exist, and never 0.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub(crate) fn add_workers(&self, more: isize) {
        self.free_workers.fetch_add(more, Relaxed);
    }

    /// Runs `code`, which may run this pool's tasks, on a worker or else on a submitter.
    #[inline]
    pub(crate) fn enter<R>(&self, is_worker: bool, code: impl FnOnce() -> R) -> R {
        let host = Some(self.into());
        let inner = |outer: Context| Context {
            host,
            is_worker: is_worker || outer.is_worker && outer.host == host,
            ..Context::NONE
        };
        with(inner, code)
    }
}

/// A worker that waits for a task of its own pool.
pub(super) struct Joining(Arc<AtomicIsize>);

impl Joining {
    /// `None` unless the caller is a worker of the pool `id`. It also says whether that leaves no
    /// worker free.
    pub(super) fn begin(id: usize) -> Option<(Self, bool)> {
        let context = CONTEXT.with(Cell::get);
        // SAFETY: as in `cancelled`.
        let host = unsafe { context.host?.as_ref() };
        (context.is_worker && host.id() == id).then(|| {
            let is_last = host.free_workers.fetch_sub(1, Relaxed) <= 1;
            (Self(Arc::clone(&host.free_workers)), is_last)
        })
    }
}

impl Drop for Joining {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[derive(Clone, Copy)]
struct Context {
    host: Option<NonNull<Host>>,
    is_worker: bool,
    /// Raised by the handle of the job that is running.
    asked_to_stop: Option<NonNull<AtomicBool>>,
    /// How the task that is being reported or dropped has ended.
    ending: Option<JoinError>,
}

impl Context {
    const NONE: Self = Self {
        host: None,
        is_worker: false,
        asked_to_stop: None,
        ending: None,
    };
}

thread_local! {
    static CONTEXT: Cell<Context> = const { Cell::new(Context::NONE) };
}

std::thread_local! {
    /// The clocks of the pools that this thread has built.
    static BUILT: RefCell<Vec<Weak<Runtime>>> = const { RefCell::new(Vec::new()) };
}

/// The clock for a wait whose pool is not known. If this thread's pools all run on virtual clocks,
/// as in a test, it is the newest pool's: nobody else would step that driver.
pub(super) fn virtual_clock() -> Option<Runtime> {
    let newest = BUILT.try_with(|built| {
        let built = built.borrow();
        let mut clocks = built.iter().rev().filter_map(Weak::upgrade);
        let newest = clocks.next().filter(|clock| clock.is_virtual())?;
        (clocks.all(|clock| clock.is_virtual())).then(|| Runtime::clone(&newest))
    });
    newest.ok().flatten()
}

/// Whether the task that is running on this thread should give up: its handle has
/// [cancelled](super::JoinHandle::cancel) it, or its pool has reached
/// [`State::Stop`](crate::State::Stop), as after [`shutdown_now`](crate::Submitter::shutdown_now).
/// It is `false` outside a task.
///
/// Nothing interrupts a task, so a long one should ask now and then. Asking costs two loads.
///
/// ```
/// let pool = ringpool::Pool::single("search", 8).build()?;
/// let search = pool.spawn(|| (0_u64..).find(|_| ringpool::cancelled()))?;
/// search.cancel();
/// drop(pool); // It would otherwise wait for ever.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn cancelled() -> bool {
    let context = CONTEXT.with(Cell::get);
    // SAFETY: a pointer is here only during the call of `with` that was lent its target.
    unsafe {
        (context.host).is_some_and(|host| host.as_ref().stopped.load(Relaxed))
            || (context.asked_to_stop).is_some_and(|flag| flag.as_ref().load(Relaxed))
    }
}

/// The time on the clock of the pool whose task, handler or sink is running on this thread: the
/// system's, or its [`Driver`](crate::Driver)'s. Anywhere else it is [`Instant::now`].
///
/// ```
/// let driver = ringpool::Driver::new();
/// let pool = ringpool::Pool::single("clock", 8).driver(&driver).build()?;
/// driver.advance(std::time::Duration::from_secs(3600));
/// assert_eq!(pool.spawn(ringpool::now)?.join()?, driver.now());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn now() -> Instant {
    let host = CONTEXT.with(Cell::get).host;
    host.map_or_else(Instant::now, |host| {
        // SAFETY: as in `cancelled`.
        unsafe { host.as_ref() }.clock.instant()
    })
}

/// Runs a job's `code`, which is also cancelled by `flag`.
#[inline]
pub(super) fn in_job<R>(flag: &AtomicBool, code: impl FnOnce() -> R) -> R {
    let asked_to_stop = Some(flag.into());
    with(
        |outer| Context {
            asked_to_stop,
            ..outer
        },
        code,
    )
}

/// Runs `code`, which drops a task that has ended so. A pool cannot see the replies and the jobs
/// inside a task, so they ask [`ending`] as they are dropped.
#[inline]
pub(crate) fn ending_as<R>(error: JoinError, code: impl FnOnce() -> R) -> R {
    let ending = Some(error);
    with(|outer| Context { ending, ..outer }, code)
}

/// Why a reply or a job is being dropped unused.
pub(super) fn ending() -> JoinError {
    match CONTEXT.with(Cell::get) {
        Context {
            ending: Some(error),
            ..
        } => error,
        Context { host: Some(_), .. } if std::thread::panicking() => JoinError::Panicked,
        _ => JoinError::Lost(Loss::Discarded),
    }
}

#[inline]
fn with<R>(change: impl FnOnce(Context) -> Context, code: impl FnOnce() -> R) -> R {
    struct Restore(Context);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CONTEXT.with(|context| context.set(self.0));
        }
    }

    let _restore = Restore(CONTEXT.with(|context| context.replace(change(context.get()))));
    code()
}
