//! Calling user code so that its panics stay out of the pool.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, ptr};

use super::holder::Holder;
use super::ledger::Fate;
use super::queue::Entry;
use super::worker::BatchRules;
use crate::sys::panic::{Payload, catch, dispose, message_of};
use crate::sys::sync::{Mutex, thread_local};
use crate::task::{Ending, Failure, Job, Loss, Reason, Receipt, context};

/// How many loss reports may be nested on one thread before a submit stops causing more.
const DEEPEST: usize = 16;

/// The pools whose losses this thread is reporting, outermost first, by the address of their hooks.
struct Reporting {
    depth: Cell<usize>,
    pools: [Cell<usize>; DEEPEST],
}

thread_local! {
    static REPORTING: Reporting = const {
        Reporting { depth: Cell::new(0), pools: [const { Cell::new(0) }; DEEPEST] }
    };
}

/// Whether a submit on this thread must not lose a task: `on_loss` hooks that submit again have
/// nested as far as they may.
#[inline]
pub(crate) fn is_nested_too_deep() -> bool {
    REPORTING.with(|reporting| reporting.depth.get() >= DEEPEST)
}

/// A panic that the pool contained, as [`on_panic`](crate::Builder::on_panic) sees it.
pub struct Panic {
    payload: Payload,
    in_task: bool,
}

impl Panic {
    /// The panic's text, or a stand-in if its payload is not text.
    pub fn message(&self) -> &str {
        message_of(&self.payload)
    }

    /// The value that was thrown.
    pub fn payload(&self) -> &(dyn Any + Send) {
        &*self.payload
    }

    /// Whether a task panicked, and not a hook, a destructor or the handler factory.
    pub fn in_task(&self) -> bool {
        self.in_task
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Panic")
            .field("message", &self.message())
            .field("in_task", &self.in_task)
            .finish()
    }
}

type OnLoss<T> = Arc<dyn Fn(T, Loss) + Send + Sync>;
type OnPanic = Arc<dyn Fn(&Panic) + Send + Sync>;
type OnSinkFailure = Arc<dyn Fn(&Failure) + Send + Sync>;
pub(crate) type Inspect<T, R> = Arc<dyn Fn(&T) -> R + Send + Sync>;

type Callback = Box<dyn Fn() + Send + Sync>;

/// A list that only grows, so that a submit can go through it without a lock.
#[derive(Default)]
pub(crate) struct Callbacks(OnceLock<Box<(Callback, Callbacks)>>);

impl Callbacks {
    pub(crate) fn push(&self, callback: Callback) {
        let (mut rest, mut node) = (self, Some(Box::new((callback, Self::default()))));
        while node.is_some() {
            rest = &rest
                .0
                .get_or_init(|| node.take().expect("it is not placed yet"))
                .1;
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Callback> {
        std::iter::successors(self.0.get(), |node| node.1.0.get()).map(|node| &node.0)
    }
}

/// The user's code, other than handlers and policies, and the count of all contained panics that
/// were not a task's.
pub(crate) struct Hooks<T> {
    pub(crate) on_loss: Option<OnLoss<T>>,
    pub(crate) on_panic: Option<OnPanic>,
    pub(crate) on_sink_failure: Option<OnSinkFailure>,
    pub(crate) weigh: Option<Inspect<T, usize>>,
    pub(crate) key: Option<Inspect<T, Option<usize>>>,
    pub(crate) batch: Option<BatchRules<T>>,
    pub(crate) deferred_in_memory: Callbacks,
    /// Whether the policy has a spill, and whether every task goes through that. Set by the build.
    pub(crate) has_store: AtomicBool,
    pub(crate) stores_all: AtomicBool,
    /// Weak, since a policy's link owns the engine.
    pub(crate) holders: Mutex<Vec<Weak<dyn Holder<T>>>>,
    /// [`Job::within`], kept here so that code without a `T: 'static` bound can lose a task.
    as_job: fn(&T) -> Option<&Job>,
    panics: AtomicU64,
}

impl<T: 'static> Hooks<T> {
    pub(crate) fn new() -> Self {
        Self {
            on_loss: None,
            on_panic: None,
            on_sink_failure: None,
            weigh: None,
            key: None,
            batch: None,
            deferred_in_memory: Callbacks::default(),
            has_store: AtomicBool::new(false),
            stores_all: AtomicBool::new(false),
            holders: Mutex::default(),
            as_job: Job::within,
            panics: AtomicU64::new(0),
        }
    }

    /// The hooks that a builder sets, for one more pool.
    pub(crate) fn share(&self) -> Self {
        Self {
            on_loss: self.on_loss.clone(),
            on_panic: self.on_panic.clone(),
            on_sink_failure: self.on_sink_failure.clone(),
            weigh: self.weigh.clone(),
            key: self.key.clone(),
            ..Self::new()
        }
    }
}

impl<T> Hooks<T> {
    /// Runs user code other than a task. If it panics, returns the message.
    #[inline]
    pub(crate) fn contain<R>(&self, code: impl FnOnce() -> R) -> Result<R, String> {
        catch(code).map_err(|payload| self.report_panic(payload, false))
    }

    /// Like [`Hooks::contain`], for code that looks at a task as it is submitted.
    #[inline(always)]
    pub(crate) fn inspect<R>(&self, code: impl FnOnce() -> R) -> Result<R, Reason> {
        catch(code).map_err(|payload| {
            self.report_panic(payload, false);
            Reason::HookPanicked
        })
    }

    /// Like [`Hooks::contain`], where nothing depends on the outcome.
    #[inline]
    pub(crate) fn call(&self, code: impl FnOnce()) {
        drop(self.contain(code));
    }

    /// Tells `on_panic`, disposes of the payload and returns the message.
    #[cold]
    pub(crate) fn report_panic(&self, payload: Payload, in_task: bool) -> String {
        let count = || _ = self.panics.fetch_add(1, Relaxed);
        if !in_task {
            count();
        }
        let panic = Panic { payload, in_task };
        let message = panic.message().to_owned();
        if let Some(on_panic) = &self.on_panic
            && let Err(payload) = catch(|| on_panic(&panic))
        {
            count();
            dispose(payload, count);
        }
        dispose(panic.payload, count);
        message
    }

    pub(crate) fn report_deferred_in_memory(&self) {
        self.deferred_in_memory
            .iter()
            .for_each(|hook| self.call(hook));
    }

    pub(crate) fn has_store(&self) -> bool {
        self.has_store.load(Relaxed)
    }

    pub(crate) fn stores_all(&self) -> bool {
        self.stores_all.load(Relaxed)
    }

    pub(crate) fn panics(&self) -> u64 {
        self.panics.load(Relaxed)
    }

    pub(crate) fn as_job<'a>(&self, task: &'a T) -> Option<&'a Job> {
        (self.as_job)(task)
    }

    /// Whether a waiting task's handle has ended it already. If not, the handle no longer can.
    #[inline]
    pub(crate) fn was_cancelled(&self, task: &T) -> bool {
        self.as_job(task).is_some_and(|job| !job.begin())
    }

    /// Ends a waiting task as lost, unless it was cancelled first.
    pub(crate) fn lose(&self, entry: Entry<T>, why: Loss) -> Fate {
        match self.was_cancelled(&entry.task) {
            true => self.end(entry, &Ending::Cancelled),
            false => self.end(entry, &Ending::Lost(why)),
        }
    }

    pub(crate) fn sign(&self, receipt: Option<Receipt>, ending: &Ending) {
        if let Some(receipt) = receipt {
            self.call(|| receipt.sign(ending.clone()));
        }
    }

    /// Whether ending this task would run no code at all.
    #[inline]
    pub(crate) fn ends_unseen(&self, entry: &Entry<T>) -> bool {
        !std::mem::needs_drop::<T>() && self.on_loss.is_none() && entry.meta.extra.is_none()
    }

    /// Tells a task's handle and its receipt how it has ended, and returns it.
    pub(crate) fn resolve(&self, Entry { task, meta }: Entry<T>, ending: &Ending) -> T {
        if let Some(job) = self.as_job(&task) {
            self.call(|| job.resolve(ending.join_error()));
        }
        if let Some(mut extra) = meta.extra {
            self.sign(extra.receipt.take(), ending);
            self.call(|| drop(extra));
        }
        task
    }

    /// Ends a task that the pool still has, and tells all who should know. It returns what to count.
    #[inline]
    pub(crate) fn end(&self, entry: Entry<T>, ending: &Ending) -> Fate {
        let loss = ending.loss().filter(|_| !entry.meta.is_retained());
        if !self.ends_unseen(&entry) {
            self.report(entry, ending, loss);
        }
        Fate::of(ending, loss)
    }

    fn report(&self, entry: Entry<T>, ending: &Ending, loss: Option<Loss>) {
        let outer = REPORTING.with(|reporting| {
            let outer = reporting.depth.replace(reporting.depth.get() + 1);
            if let Some(pool) = reporting.pools.get(outer) {
                pool.set(ptr::from_ref(self).addr());
            }
            outer
        });
        let task = self.resolve(entry, ending);
        context::ending_as(ending.join_error(), || {
            self.call(|| match self.on_loss.as_ref().zip(loss) {
                Some((on_loss, why)) => on_loss(task, why),
                None => drop(task),
            });
        });
        REPORTING.with(|reporting| reporting.depth.set(outer));
    }

    /// Whether this thread may be inside [`Hooks::end`], whose caller may be delaying termination.
    pub(crate) fn is_reporting(&self) -> bool {
        let is_this = |pool: &Cell<usize>| pool.get() == ptr::from_ref(self).addr();
        REPORTING.with(|reporting| {
            let known = reporting.pools.get(..reporting.depth.get());
            known.is_none_or(|pools| pools.iter().any(is_this))
        })
    }
}
