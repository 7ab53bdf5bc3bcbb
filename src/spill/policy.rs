use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::Schema;
use super::custody::{Custody, custody};
use super::error::shorten;
use super::eviction::Eviction;
use super::flushes::Flushes;
use super::intake::Intake;
use super::keys::Keys;
use super::outflow::{DeadLetterHook, Outflow};
use super::replayer::Replayer;
use super::settings::Settings;
use super::shared::Shared;
use super::staging::{Returned, Slot, Staging};
use super::writer::Writer;
use super::{DeadLetter, Encoding, Handle, Mode, Store, figures};
use crate::policy::{Backoff, Compose, Ending, Figure, Link, Pending, Policy, Verdict};
use crate::{BuildError, Options, Reason, Remote};

/// Both threads recurse through tasks, which may have been built on a main thread's stack.
const STACK: usize = 8 << 20;

/// Moves tasks to a [`Store`], and replays them when the pool has room, after a restart too.
///
/// The submitter measures the task and pushes it to a staging ring: no lock, allocation or I/O.
/// `submit` then returns [`Deferred`](crate::Admission::Deferred), and the task is **not durable
/// yet**; [`Handle::wait_durable`] waits until it is. From then on it is handled at least once, or
/// becomes a dead letter.
///
/// A task that cannot be staged is handed back with [`Reason::SpillFull`], [`Reason::SpillFailed`]
/// or [`Reason::TooLarge`]. The [module's page](super) has an example.
pub struct Spill<T> {
    settings: Settings,
    shared: Arc<Shared>,
    /// Until the pool is built. Then its parts belong to the threads.
    parts: Option<Parts<T>>,
    staging: Option<Arc<Staging<T>>>,
    /// The pool has only a weak reference to it.
    custody: Option<Arc<Custody<T>>>,
    pool: Option<Remote>,
}

struct Parts<T> {
    handle: Handle,
    keys: Keys<T>,
    schema: Schema<T>,
    on_dead_letter: DeadLetterHook,
}

impl<T> Spill<T> {
    /// Spills to `store`. `key` gives a task's idempotency key: a spilled task is not stored or run
    /// if its key is pending, dead or [recently](Self::remember) done, and is reported as
    /// [`Loss::Duplicate`](crate::Loss::Duplicate).
    ///
    /// The key must be owned: `K` cannot borrow from the task. Write
    /// `|order: &Order| order.id.clone()`, not `&order.id`.
    ///
    /// `key` runs on the writer thread. If it panics, the task is stored under a random key.
    pub fn new<K: fmt::Display>(
        store: impl Into<Box<dyn Store>>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        Self::with_keys(
            store,
            Keys::Given(Box::new(move |task| key(task).to_string())),
        )
    }

    /// Spills tasks that have no natural key, such as log lines. Each gets a key that no other task
    /// has, across restarts and hosts, so none is ever a duplicate.
    ///
    /// Finished keys are not [remembered](Self::remember), unless you say so.
    pub fn keyless(store: impl Into<Box<dyn Store>>) -> Self {
        Self::with_keys(store, Keys::serial()).remember(Duration::ZERO)
    }

    fn with_keys(store: impl Into<Box<dyn Store>>, keys: Keys<T>) -> Self {
        let handle = Handle::new(store);
        let shared = Arc::clone(&handle.shared);
        let parts = Parts {
            handle,
            keys,
            schema: Schema::new(),
            on_dead_letter: Box::new(|_| {}),
        };
        Self {
            settings: Settings::default(),
            shared,
            parts: Some(parts),
            staging: None,
            custody: None,
            pool: None,
        }
    }

    /// Which tasks go through the store. The default is [`Mode::Always`].
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// How new tasks are encoded. The default is [`Encoding::Postcard`].
    #[must_use]
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.settings.encoding = encoding;
        self
    }

    /// Your number for today's task type, which is stored with each task. The default is 0.
    ///
    /// A record with a lower number needs a [migration](Self::migrate), or becomes a dead letter.
    /// One with a higher number stays stored, for the newer program that wrote it.
    #[must_use]
    pub fn schema(mut self, number: u32) -> Self {
        if let Some(parts) = &mut self.parts {
            parts.schema.number = number;
        }
        self
    }

    /// Reads records of the older schema `from` as `Old`, and converts them to today's type.
    ///
    /// `convert` runs on the replay thread at each attempt; the record itself is never rewritten.
    /// If it panics, the record becomes a dead letter. Of several migrations from one schema, the
    /// first whose `Old` fits the record is used.
    #[must_use]
    pub fn migrate<Old: Serialize + DeserializeOwned>(
        mut self,
        from: u32,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        if let Some(parts) = &mut self.parts {
            parts.schema.add_migration(from, convert);
        }
        self
    }

    /// How many tasks can wait for the writer. The default is 8,192, or under [`Mode::Always`] the
    /// pool's capacity if that is more, up to 1,048,576.
    #[must_use]
    pub fn staging(mut self, tasks: usize) -> Self {
        self.settings.staging = tasks;
        self.settings.is_staging_set = true;
        self
    }

    /// The most that staged tasks may add up to, counted as for the [`quota`](Self::quota). One
    /// task always fits. The default is 32 MiB, or 256 bytes for each place of
    /// [`staging`](Self::staging) if that is more.
    #[must_use]
    pub fn staging_bytes(mut self, bytes: usize) -> Self {
        self.settings.staging_bytes = Some(bytes);
        self
    }

    /// The most that staged tasks, stored tasks and dead letters may add up to. Each counts as its
    /// encoding plus 64 bytes. The default is 1 GiB.
    #[must_use]
    pub fn quota(mut self, bytes: u64) -> Self {
        self.settings.quota = bytes;
        self
    }

    /// At the [`quota`](Self::quota), gives up the oldest pending tasks of the lowest priority to
    /// make room, where by default the new task is refused. They go to `on_loss` as
    /// [`Evicted`](crate::Loss::Evicted). Dead letters, tasks that a worker has, and those that were
    /// never stored are kept.
    #[must_use]
    pub fn drop_oldest(mut self, on: bool) -> Self {
        self.settings.drop_oldest = on;
        self
    }

    /// The longest encoding of one task, up to 256 MiB. The default is 1 MiB.
    #[must_use]
    pub fn max_task_size(mut self, bytes: usize) -> Self {
        self.settings.max_task_size = bytes;
        self
    }

    /// How many stored tasks may be out of the store and unacknowledged. This bounds how many run
    /// at once, and how many run again after a crash. The default is 256, or in a batched pool
    /// a batch for each worker and one more, if that is more. Those that
    /// [`isolate_after`](crate::Batch::isolate_after) has set aside do not count.
    #[must_use]
    pub fn in_flight(mut self, tasks: usize) -> Self {
        self.settings.in_flight = tasks;
        self.settings.is_in_flight_set = true;
        self
    }

    /// Stops replay from taking more while the records [in flight](Self::in_flight) add up to this
    /// many bytes. The default is 32 MiB.
    #[must_use]
    pub fn in_flight_bytes(mut self, bytes: usize) -> Self {
        self.settings.in_flight_bytes = bytes;
        self
    }

    /// How many times a stored task's handler may fail before the task becomes a dead letter. The
    /// default is 5.
    #[must_use]
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.settings.max_attempts = attempts;
        self
    }

    /// The waits after a task's failures. The default is [exponential](Backoff::exponential), from
    /// 100 ms to 30 s.
    #[must_use]
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.settings.backoff = backoff;
        self
    }

    /// How long the key of a finished task keeps duplicates out. The default is 10 minutes.
    #[must_use]
    pub fn remember(mut self, window: Duration) -> Self {
        self.settings.remember = window;
        self
    }

    /// Calls `hook` once the store has recorded a dead letter. It runs on the writer thread, so it
    /// must be quick, and must not wait for the pool or drop it.
    #[must_use]
    pub fn on_dead_letter(mut self, hook: impl Fn(&DeadLetter) + Send + Sync + 'static) -> Self {
        if let Some(parts) = &mut self.parts {
            parts.on_dead_letter = Box::new(hook);
        }
        self
    }

    /// A handle to this spill.
    ///
    /// # Panics
    ///
    /// If the spill is already attached to a pool, which only a policy that wraps it could see.
    pub fn handle(&self) -> Handle {
        let parts = self
            .parts
            .as_ref()
            .expect("take a spill's handle before its pool is built");
        parts.handle.clone()
    }

    fn close(&self) {
        let inbox = &self.shared.inbox;
        inbox.most_offered.get_or_init(|| {
            let stats = self.pool.as_ref().map(Remote::stats);
            let room = stats.and_then(|stats| Some(stats.capacity?.saturating_sub(stats.queued)));
            room.map_or(u64::MAX, |room| inbox.offered.load(SeqCst) + room as u64)
        });
        self.shared.closed_at.get_or_init(Instant::now);
        self.shared.wake_writer();
        self.shared.inbox.wake();
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Policy<T> for Spill<T> {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        let Some(staging) = &self.staging else {
            self.shared.counts.refused.add(1);
            return Err(task.because(Reason::SpillFailed));
        };
        let is_barred = task.reason() == Reason::BreakerOpen;
        // The store is this pool's queue, which the breaker is there to let drain.
        if is_barred && self.settings.mode == Mode::Always {
            return Err(task);
        }
        staging.offer(task).map_err(|task| match task.reason() {
            Reason::SpillFull if is_barred => task.because(Reason::BreakerOpen),
            Reason::SpillFull if task.is_screened() => task.waits_for(Arc::clone(staging) as _),
            _ => task,
        })
    }

    #[inline]
    fn screen(&self, _: &T) -> Result<(), Reason> {
        match self.settings.mode {
            Mode::Overflow => Ok(()),
            Mode::Ordered if self.shared.backlog.is_drained() => Ok(()),
            Mode::Ordered | Mode::Always => Err(Reason::Backlog),
        }
    }

    fn on_failure(&self, task: T, options: Options, ending: &Ending) -> Result<(), T> {
        let returned = match ending {
            Ending::Undeliverable(error) => Some(Returned::Dead(shorten(error.clone()))),
            // It was let into the pool when nothing was stored.
            Ending::SinkDown(_) if self.settings.mode == Mode::Ordered => Some(Returned::Ahead),
            _ => None,
        };
        match &self.staging {
            Some(staging) => staging.keep(task, options, returned),
            None => Err(task),
        }
    }

    fn wants_receipts(&self) -> bool {
        true
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        let failed =
            |problem: &dyn fmt::Display| BuildError::new("policy", "Spill", problem.to_string());
        let stats = link.remote().stats();
        self.settings.fit_queue(stats.capacity.unwrap_or(0));
        if let Some(size) = link.batch_size() {
            self.settings.fit_batches(size, stats.max);
        }
        self.settings.check(size_of::<Slot<T>>())?;
        let Parts {
            handle,
            keys,
            schema,
            on_dead_letter,
        } = self
            .parts
            .take()
            .ok_or_else(|| failed(&"it serves a pool already; make one for each"))?;
        schema.check()?;
        let schema = Arc::new(schema);
        // The quota and the order must count what is already stored from the first submit on.
        let observed = handle.with(|store| {
            store
                .status()
                .map(|status| self.shared.backlog.observe(&status))
        });
        observed.map_err(|error| failed(&error))?;

        let shared = Arc::clone(&self.shared);
        link.on_deferred_in_memory(move || shared.progress.record_bypass());

        let staging = Arc::new(Staging::new(&self.settings, Arc::clone(&self.shared))?);
        let (pool, stores_all) = (link.remote(), self.settings.mode == Mode::Always);
        link.note_store(stores_all);
        let (custody, drains) = custody(&self.shared, Arc::clone(&schema));
        let late = link.hold(self.custody.insert(Arc::new(custody)));
        let writer = Writer {
            drains,
            flushes: Flushes::default(),
            shared: Arc::clone(&self.shared),
            intake: Intake::new(
                handle.clone(),
                Arc::clone(&staging),
                keys,
                schema.number,
                self.settings.remember,
            ),
            eviction: self.settings.drop_oldest.then(|| Eviction {
                handle: handle.clone(),
                schema: Arc::clone(&schema),
                quota: self.settings.quota,
                owns_queue: stores_all,
            }),
            outflow: Outflow::new(handle, self.settings, pool.clone(), on_dead_letter),
        };
        let replayer = Replayer::new(Arc::clone(&self.shared), self.settings, schema, late);
        let named = |job| {
            let name = format!("{}-{job}", pool.name());
            thread::Builder::new().name(name).stack_size(STACK)
        };
        let (link, replayer_link) = (link.clone(), link.clone());
        named("replay")
            .spawn(move || replayer.run(replayer_link))
            .and_then(|_| named("spill").spawn(move || writer.run(link)))
            .map_err(|error| failed(&format_args!("its thread did not start: {error}")))?;
        (self.staging, self.pool) = (Some(staging), Some(pool));
        Ok(())
    }

    fn on_close(&self) {
        self.close();
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let staged = self
            .staging
            .as_ref()
            .map_or(0, |staging| staging.ring.len());
        figures::report(&self.shared, staged, self.settings.quota, figures);
    }
}

impl<T> Compose for Spill<T> {}

impl<T> Drop for Spill<T> {
    /// Stops the threads even if a wrapping policy never passed on `on_close`.
    fn drop(&mut self) {
        self.close();
    }
}

impl<T> fmt::Debug for Spill<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spill")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
