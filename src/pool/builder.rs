//! Describing a pool, and starting it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::draft::Draft;
use super::{Pool, Submitter};
use crate::engine::Engine;
use crate::engine::close::Hold;
use crate::engine::hooks::Hooks;
use crate::policy::{Abort, Link, Policy};
use crate::{BuildError, Handler, Job, Loss, Panic, Wait, WorkerInfo};

/// The settings of a pool, from [`Pool::builder`]. Only the [`capacity`](Self::capacity) is
/// required. A bad setting is an error from the build that names it.
#[must_use]
pub struct Builder<T, P = Abort> {
    draft: Draft,
    hooks: Hooks<T>,
    policy: P,
}

impl<T: 'static> Pool<T> {
    /// Begins a pool. Its threads are named `name-index`.
    pub fn builder(name: impl Into<String>) -> Builder<T> {
        Builder {
            draft: Draft::new(name.into()),
            hooks: Hooks::new(),
            policy: Abort,
        }
    }

    /// Begins a pool like the JDK's `newFixedThreadPool`, but with a bounded queue.
    pub fn fixed(name: impl Into<String>, workers: usize, capacity: usize) -> Builder<T> {
        Self::builder(name).workers(workers).capacity(capacity)
    }

    /// Begins a pool like the JDK's `newSingleThreadExecutor`, but with a bounded queue. It runs
    /// tasks one at a time, in order.
    pub fn single(name: impl Into<String>, capacity: usize) -> Builder<T> {
        Self::fixed(name, 1, capacity)
    }

    /// Begins a pool like the JDK's `newCachedThreadPool`, but with at most `max` workers. It has
    /// no queue, and no workers while it is idle.
    pub fn cached(name: impl Into<String>, max: usize) -> Builder<T> {
        Self::builder(name).core(0).max(max).capacity(0)
    }
}

impl<T, P> Builder<T, P> {
    /// How many tasks can wait, exactly. With 0, only an idle or a new worker takes a task.
    ///
    /// The ring is allocated up front, and may take at most 4 GiB.
    pub fn capacity(mut self, tasks: usize) -> Self {
        self.draft.capacity = Some(Some(tasks));
        self
    }

    /// Lets the queue grow without limit, in place of a [`capacity`](Self::capacity).
    ///
    /// The pool is then never full: the policy is never asked, `max` does nothing without
    /// [`eager_growth`](Self::eager_growth), and overload ends in running out of memory. Submits
    /// may allocate.
    pub fn unbounded(mut self) -> Self {
        self.draft.capacity = Some(None);
        self
    }

    /// Sets both [`core`](Self::core) and [`max`](Self::max). The default is the available CPUs.
    pub fn workers(mut self, count: usize) -> Self {
        self.draft.set_workers(count);
        self
    }

    /// How many workers stay when the pool is idle. Alone, it also sets `max`.
    pub fn core(mut self, count: usize) -> Self {
        self.draft.core = Some(count);
        self
    }

    /// How many workers there can be, up to 4,096. Those above `core` start only when the queue is
    /// full. Alone, it sets `core` to the available CPUs or to itself, whichever is less.
    pub fn max(mut self, count: usize) -> Self {
        self.draft.max = Some(count);
        self
    }

    /// How long a worker above `core` may be idle. The default is 60 s.
    pub fn keep_alive(mut self, idle: Duration) -> Self {
        self.draft.keep_alive = idle;
        self
    }

    /// Whether core workers start with the first submits, as in the JDK. By default they are
    /// running, pinned and set up when the build returns.
    pub fn lazy_start(mut self, lazy: bool) -> Self {
        self.draft.settings.lazy_start = lazy;
        self
    }

    /// Whether a task that finds no idle worker starts one, up to `max`, before anything queues.
    pub fn eager_growth(mut self, eager: bool) -> Self {
        self.draft.settings.eager_growth = eager;
        self
    }

    /// What idle workers do. By default they spin for 30 µs and then sleep.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.draft.settings.wait = wait;
        self
    }

    /// Pins worker `i` to entry `i`, modulo the length, of these operating-system CPU ids.
    ///
    /// Isolated CPUs can be named. Without this, workers may run wherever the thread that builds
    /// the pool may.
    pub fn pin(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.draft.set_pins(cpus);
        self
    }

    /// The size of each worker's stack, in bytes. The default is that of [`std::thread`].
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.draft.settings.stack_size = Some(bytes);
        self
    }

    /// The most tasks that a handler gets before an [`end_of_batch`](Handler::end_of_batch). The
    /// default is 1,024.
    pub fn max_batch(mut self, tasks: usize) -> Self {
        self.draft.settings.max_batch = tasks;
        self
    }

    /// Calls each handler's [`tick`](Handler::tick) this often. It costs a clock read for each task.
    pub fn tick_every(mut self, period: Duration) -> Self {
        self.draft.settings.tick_every = Some(period);
        self
    }

    /// Whether to record queue wait and run time for [`Pool::latency`]. It costs three clock reads
    /// for each task and 80 KiB for each worker.
    pub fn record_latency(mut self, record: bool) -> Self {
        self.draft.settings.record_latency = record;
        self
    }

    /// Gives the queue this many [priority](crate::Options::priority) levels, up to 16, numbered
    /// from 0. Higher levels run first, each is FIFO, and they share the one capacity.
    ///
    /// A busy high level starves the lower ones. Each level has a ring of the full capacity.
    pub fn priorities(mut self, levels: usize) -> Self {
        self.draft.settings.levels = levels;
        self
    }

    /// Whether tasks may be [delayed](Pool::submit_after). They count towards the capacity while
    /// they wait. Submitting one takes a lock and may allocate.
    pub fn delays(mut self, allow: bool) -> Self {
        self.draft.settings.delays = allow;
        self
    }

    /// Whether tasks may have a [deadline](crate::Options::deadline).
    pub fn deadlines(mut self, allow: bool) -> Self {
        self.draft.settings.deadlines = allow;
        self
    }

    /// A task that has waited longer than this is not run, but lost as [`Loss::Expired`] when a
    /// worker reaches it. It also allows [`deadlines`](Self::deadlines).
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.draft.settings.max_wait = Some(wait);
        self
    }

    /// Sheds stale work, in the manner of CoDel. Once every task for a whole `interval` has waited
    /// longer than `target`, such tasks are lost as [`Loss::Shed`], until an interval passes
    /// without one. A burst that drains within the interval loses nothing.
    pub fn shed(mut self, target: Duration, interval: Duration) -> Self {
        self.draft.settings.shed = Some((target, interval));
        self
    }

    /// Makes the pool a lane, with one worker for good.
    pub(crate) fn lane(mut self, index: usize) -> Self {
        self.draft.settings.lane = Some(index);
        self.workers(1)
    }

    /// What happens to a task that finds the pool full. The default is [`Abort`].
    pub fn policy<Q>(self, policy: Q) -> Builder<T, Q> {
        Builder {
            draft: self.draft,
            hooks: self.hooks,
            policy,
        }
    }

    /// Receives each task that will never run, with the reason. It runs on the thread that lost the
    /// task, often a submitter. Losses are counted in [`Stats`](crate::Stats) with or without it.
    pub fn on_loss(mut self, hook: impl Fn(T, Loss) + Send + Sync + 'static) -> Self {
        self.hooks.on_loss = Some(Box::new(hook));
        self
    }

    /// Hears of each panic that the pool contains, after Rust's own panic hook has.
    pub fn on_panic(mut self, hook: impl Fn(&Panic) + Send + Sync + 'static) -> Self {
        self.hooks.on_panic = Some(Box::new(hook));
        self
    }
}

impl<T: Send + 'static, P: Policy<T>> Builder<T, P> {
    /// Starts a pool in which each worker has its own [`Handler`].
    ///
    /// `factory` runs on the worker's thread, after pinning, and again after a handler panics.
    pub fn build_with<F, H>(self, factory: F) -> Result<Pool<T, P>, BuildError>
    where
        F: Fn(&WorkerInfo) -> H + Send + Sync + 'static,
        H: Handler<T>,
    {
        let Self {
            draft,
            hooks,
            mut policy,
        } = self;
        let (mut settings, sizes) = draft.check()?;
        settings.receipts = policy.wants_receipts();
        let engine = Arc::new(Engine::new(settings, sizes, hooks)?);
        let started = engine.open(factory).and_then(|()| {
            let link = Link(Hold::take(&engine).expect("nothing has closed the pool"));
            engine
                .contain(|| policy.attach(&link))
                .unwrap_or_else(|message| {
                    let problem = format!("it panicked: {message}");
                    Err(BuildError::new(
                        "policy",
                        std::any::type_name::<P>(),
                        problem,
                    ))
                })
        });
        // After a failure, dropping the pool ends whatever did start.
        let pool = Pool::new(Submitter::new(engine, policy));
        started.map(|()| pool)
    }
}

impl<P: Policy<Job>> Builder<Job, P> {
    /// Starts a pool of closures.
    pub fn build(self) -> Result<Pool<Job, P>, BuildError> {
        self.build_with(|_| Job::run)
    }
}

impl<T, P> fmt::Debug for Builder<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.draft).finish()
    }
}
