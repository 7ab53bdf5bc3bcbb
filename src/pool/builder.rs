//! Describing a pool.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::draft::Draft;
use crate::engine::hooks::Hooks;
use crate::policy::Abort;
use crate::{AfterPanic, Driver, Failure, Loss, Panic, Wait};

/// The settings of a pool, from [`Pool::builder`]. Only the [`capacity`](Self::capacity) is
/// required, or what takes its place. A bad setting is an error from the build that names it.
///
/// `K` tells it from a [`LanesBuilder`](crate::LanesBuilder). Leave that parameter out.
#[must_use]
pub struct Builder<T, P = Abort, K = OnePool> {
    pub(super) draft: Draft,
    pub(super) hooks: Hooks<T>,
    pub(super) policy: P,
    pub(crate) kind: K,
}

/// Marks the builder of a single pool. Users cannot name it.
#[derive(Debug)]
pub struct OnePool;

impl<T: 'static, K> Builder<T, Abort, K> {
    pub(crate) fn new(name: String, kind: K) -> Self {
        Self {
            draft: Draft::new(name),
            hooks: Hooks::new(),
            policy: Abort,
            kind,
        }
    }
}

impl<T: 'static, P: Clone, K> Builder<T, P, K> {
    /// These settings, for lane `index` alone.
    pub(crate) fn for_lane(&self, index: usize) -> Builder<T, P> {
        Builder {
            draft: self.draft.for_lane(index),
            hooks: self.hooks.share(),
            policy: self.policy.clone(),
            kind: OnePool,
        }
    }
}

impl<T: 'static> Pool<T> {
    /// Begins a pool. Its threads are named `name-index`.
    pub fn builder(name: impl Into<String>) -> Builder<T> {
        Builder::new(name.into(), OnePool)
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

/// The settings that a pool and [`Lanes`](crate::Lanes) share. Each applies to every lane by itself.
impl<T, P, K> Builder<T, P, K> {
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

    /// Takes tasks only through [feeds](crate::Submitter::feed), in place of a
    /// [`capacity`](Self::capacity). The pool has one worker, and a submit comes back as
    /// [`Unsupported`](crate::Reason::Unsupported).
    pub fn feeds_only(mut self) -> Self {
        self.draft.settings.feeds_only = true;
        self
    }

    /// Lets [`set_capacity`](crate::Remote::set_capacity) change the capacity, up to this ceiling. The ring is allocated
    /// for the ceiling.
    pub fn max_capacity(mut self, tasks: usize) -> Self {
        self.draft.settings.max_capacity = Some(tasks);
        self
    }

    /// Bounds what the queued tasks weigh together, beside the [`capacity`](Self::capacity). The pool
    /// is full for a task that would pass either bound, under every policy. One that is over `limit`
    /// by itself comes back at once as [`TooLarge`](crate::Reason::TooLarge).
    ///
    /// `weigh` runs on the submitter, at each attempt. Tasks in a worker's hands do not count.
    pub fn max_bytes(
        mut self,
        limit: usize,
        weigh: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.draft.settings.max_bytes = Some(limit);
        self.hooks.weigh = Some(Arc::new(weigh));
        self
    }

    /// Keeps only the newest task of each key. It takes the queued one's place, even in a full pool,
    /// and that one is lost as [`Loss::Superseded`]. It never overtakes a task that has no key. The
    /// pool has one worker, unless you ask for more: several can run one key's tasks at once.
    ///
    /// `key` runs on the submitter, and again before each call of a sink, whose batch has one task to
    /// a key. It must not call the pool. A task for which it gives `None` is never replaced, and one
    /// whose key is not below `keys` comes back as [`KeyOutOfRange`](crate::Reason::KeyOutOfRange). A
    /// slot for each key is allocated with the pool.
    pub fn conflate(
        mut self,
        keys: usize,
        key: impl Fn(&T) -> Option<usize> + Send + Sync + 'static,
    ) -> Self {
        self.draft.settings.keys = Some(keys);
        self.hooks.key = Some(Arc::new(key));
        self
    }

    /// Lets no more than `tasks` begin in any span of `per`, over all workers and feeds. The others
    /// wait in the queue, where priorities, deadlines and drains reach them, and a sink's batch is
    /// cut to the budget. A shutdown finishes at that pace.
    ///
    /// A task holds its budget from its end, so that the limit is also true of what it sends. A slow
    /// one holds it from a twentieth of `per` after its start.
    ///
    /// [`set_rate_limit`](crate::Remote::set_rate_limit) changes it.
    pub fn rate_limit(mut self, tasks: u32, per: Duration) -> Self {
        self.draft.settings.rate_limit = Some((tasks, per));
        self
    }

    /// Whether the pool is built [paused](crate::Remote::pause), so that nothing begins before
    /// `resume`, not even a spill's backlog.
    pub fn start_paused(mut self, paused: bool) -> Self {
        self.draft.settings.start_paused = paused;
        self
    }

    /// What idle workers do. By default they spin for 30 µs and then sleep.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.draft.settings.wait = wait;
        self
    }

    /// Pins worker or lane `i` to entry `i`, modulo the length, of these operating-system CPU ids.
    ///
    /// Isolated CPUs can be named. Without this, a worker may run wherever the thread that builds
    /// the pool may, even if a pinned submitter starts it. Where the system cannot pin a thread, the
    /// build fails; macOS takes it as a hint.
    pub fn pin(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.draft.set_pins(cpus);
        self
    }

    /// The size of each worker's stack, in bytes. The default is that of [`std::thread`].
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.draft.settings.stack_size = Some(bytes);
        self
    }

    /// The most tasks that a handler gets before an [`end_of_batch`](crate::Handler::end_of_batch). The
    /// default is 1,024.
    pub fn max_batch(mut self, tasks: usize) -> Self {
        self.draft.max_batch = Some(tasks);
        self
    }

    /// Calls each handler's [`tick`](crate::Handler::tick) this often. It costs a clock read for each task.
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

    /// Like [`record_latency`](Self::record_latency), which it overrides, but for one task in
    /// `one_in`. The others cost no clock read.
    pub fn sample_latency(mut self, one_in: u32) -> Self {
        self.draft.settings.sample_latency = Some(one_in);
        self
    }

    /// What the pool does when a handler panics. By default a pool of one worker stops, and so does
    /// a lane, alone. Pools of several workers, of closures, of sinks or with a spill replace the handler.
    pub fn after_panic(mut self, action: AfterPanic) -> Self {
        self.draft.after_panic = Some(action);
        self
    }

    /// Whether each task runs inside the `tracing` span that was current at its submit. A submit
    /// inside a span then allocates. A task that a policy defers loses its span.
    #[cfg(feature = "tracing")]
    pub fn propagate_spans(mut self, propagate: bool) -> Self {
        self.draft.settings.spans = propagate;
        self
    }

    /// Gives the pool no threads: `driver` steps its workers, and is its clock.
    /// [`wait`](Self::wait) and [`stack_size`](Self::stack_size) then do nothing.
    pub fn driver(mut self, driver: &Driver) -> Self {
        self.draft.settings.runtime = driver.runtime();
        self
    }

    /// Whether tasks may have a [deadline](crate::Options::deadline).
    pub fn deadlines(mut self, allow: bool) -> Self {
        self.draft.settings.deadlines = allow;
        self
    }

    /// A task that has waited longer than this since its submit is not run, but lost as [`Loss::Expired`] when a
    /// worker reaches it or a submit needs its room. It also allows [`deadlines`](Self::deadlines).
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

    /// Receives each task that will never run, with the reason. It runs on the thread that lost the
    /// task, often a submitter. Losses are counted in [`Stats`](crate::Stats) with or without it.
    ///
    /// It may submit. Once 16 such calls are nested, a submit that finds its pool full, or that has
    /// a key to conflate by, is handed back without asking the policy.
    pub fn on_loss(mut self, hook: impl Fn(T, Loss) + Send + Sync + 'static) -> Self {
        self.hooks.on_loss = Some(Arc::new(hook));
        self
    }

    /// Hears of each [`Failure`] that a sink returns, except one that only has its batch split.
    pub fn on_sink_failure(mut self, hook: impl Fn(&Failure) + Send + Sync + 'static) -> Self {
        self.hooks.on_sink_failure = Some(Arc::new(hook));
        self
    }

    /// Hears of each panic that the pool contains, after Rust's own panic hook has.
    pub fn on_panic(mut self, hook: impl Fn(&Panic) + Send + Sync + 'static) -> Self {
        self.hooks.on_panic = Some(Arc::new(hook));
        self
    }

    /// Refuses a build for handlers, which would ignore a config's `batch`.
    #[cfg(feature = "config")]
    pub(crate) fn for_sinks_only(mut self) -> Self {
        self.draft.needs_sinks = true;
        self
    }

    pub(crate) fn with_policy<Q>(self, policy: Q) -> Builder<T, Q, K> {
        Builder {
            draft: self.draft,
            hooks: self.hooks,
            policy,
            kind: self.kind,
        }
    }
}

/// The settings that lanes lack, since they would change a lane's one worker or its order.
impl<T, P> Builder<T, P> {
    /// Sets both [`core`](Self::core) and [`max`](Self::max). The default is the CPUs that
    /// the calling thread may use, or its cgroup's CPU quota if that is less.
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

    /// Gives the queue this many [priority](crate::Options::priority) levels, up to 16, numbered
    /// from 0. Higher levels run first, each is FIFO, and they share the one capacity.
    ///
    /// A busy high level starves the lower ones. Each level has a ring of the full capacity.
    pub fn priorities(mut self, levels: usize) -> Self {
        self.draft.settings.levels = levels;
        self
    }

    /// Bounds the waiting tasks of one [priority](Self::priorities), beside the capacity. With
    /// [`unbounded`](Self::unbounded), the other levels are never refused. Tasks from a spill go
    /// past the bound while lower levels are queued, so that none of those begins before them.
    pub fn capacity_for(mut self, level: u8, slots: usize) -> Self {
        self.draft.settings.level_capacities.insert(level, slots);
        self
    }

    /// Keeps the last `slots` of the capacity for tasks of priority `level` or above: a lower task
    /// gets in only if that many stay free. Reserves for several levels add up. It needs
    /// [`priorities`](Self::priorities), and keeps none of [`max_bytes`](Self::max_bytes).
    pub fn reserve(mut self, level: u8, slots: usize) -> Self {
        self.draft.settings.reserved.insert(level, slots);
        self
    }

    /// Gives the tasks of priority `level` a [`max_wait`](Self::max_wait) of their own, in place of
    /// the pool's. With [`Duration::MAX`] they never expire.
    pub fn max_wait_for(mut self, level: u8, wait: Duration) -> Self {
        self.draft.settings.level_max_waits.insert(level, wait);
        self
    }

    /// Whether tasks may be [delayed](crate::Submitter::submit_after). They count towards the capacity while
    /// they wait. Submitting one takes a lock and may allocate.
    pub fn delays(mut self, allow: bool) -> Self {
        self.draft.settings.delays = allow;
        self
    }

    /// Makes the pool one of a set, as [`Lanes`](crate::Lanes) does: it has one worker for good,
    /// whose [`index`](crate::WorkerInfo::index) is `index`. Use it to route tasks in a way of your
    /// own, to pools that nothing can resize.
    pub fn lane(mut self, index: usize) -> Self {
        self.draft.set_lane(index);
        self
    }

    /// What happens to a task that finds the pool full. The default is [`Abort`].
    pub fn policy<Q>(self, policy: Q) -> Builder<T, Q> {
        self.with_policy(policy)
    }
}

impl<T, P, K> fmt::Debug for Builder<T, P, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.draft).finish()
    }
}
