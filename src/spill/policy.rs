use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use crossbeam_queue::ArrayQueue;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::intake::{Intake, KeyFn, Staged};
use super::outflow::{DeadLetterHook, Outflow};
use super::settings::Settings;
use super::shared::{Shared, SharedStore};
use super::writer::Writer;
use super::{DeadLetter, Handle, Mode, Store, backlog, codec, replayer};
use crate::policy::{Backoff, Compose, Figure, Link, Pending, Policy, Verdict};
use crate::{BuildError, Reason};

/// Moves overflow to a [`Store`], and replays it when the pool has room, after a restart too.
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
    staging: Option<Arc<ArrayQueue<Staged<T>>>>,
}

struct Parts<T> {
    store: Arc<SharedStore>,
    key: KeyFn<T>,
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
        store: impl Store,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        let parts = Parts {
            store: Arc::new(SharedStore::new(store)),
            key: Box::new(move |task| key(task).to_string()),
            on_dead_letter: Box::new(|_| {}),
        };
        Self {
            settings: Settings::default(),
            shared: Arc::default(),
            parts: Some(parts),
            staging: None,
        }
    }

    /// Which tasks go through the store. The default is [`Mode::Overflow`].
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// How many tasks can wait for the writer. The default is 8,192.
    #[must_use]
    pub fn staging(mut self, tasks: usize) -> Self {
        self.settings.staging = tasks;
        self
    }

    /// The most that staged tasks, stored tasks and dead letters may add up to. Each counts as its
    /// encoding plus 64 bytes. The default is 1 GiB.
    #[must_use]
    pub fn quota(mut self, bytes: u64) -> Self {
        self.settings.quota = bytes;
        self
    }

    /// The longest encoding of one task, up to 256 MiB. The default is 1 MiB.
    #[must_use]
    pub fn max_task_size(mut self, bytes: usize) -> Self {
        self.settings.max_task_size = bytes;
        self
    }

    /// How many stored tasks may be out of the store and unacknowledged. This bounds how many run
    /// at once, and how many run again after a crash. The default is 256.
    #[must_use]
    pub fn in_flight(mut self, tasks: usize) -> Self {
        self.settings.in_flight = tasks;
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
        Handle {
            shared: Arc::clone(&self.shared),
            store: Arc::clone(&parts.store),
        }
    }

    fn close(&self) {
        self.shared.closed.store(true, SeqCst);
        self.shared.nudge();
    }

    #[cold]
    fn refuse(&self, reason: Reason) -> Reason {
        self.shared.counts.refused.add(1);
        reason
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Policy<T> for Spill<T> {
    #[inline]
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        let (Some(staging), Some(length)) = (&self.staging, codec::measure(task.task())) else {
            return Err(task.because(self.refuse(Reason::SpillFailed)));
        };
        if length > self.settings.max_task_size {
            return Err(task.because(self.refuse(Reason::TooLarge)));
        }
        let (options, cost) = (task.options(), backlog::cost(length));
        task.defer(|task| {
            if let Err(reason) = self.shared.backlog.reserve(cost, self.settings.quota) {
                return Err((task, self.refuse(reason)));
            }
            if let Err(staged) = staging.push(Staged {
                task,
                options,
                length,
            }) {
                self.shared.backlog.cancel(cost);
                return Err((staged.task, self.refuse(Reason::SpillFull)));
            }
            self.shared.bell.ring();
            Ok(())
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

    fn wants_receipts(&self) -> bool {
        true
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        let failed =
            |problem: &dyn fmt::Display| BuildError::new("policy", "Spill", problem.to_string());
        // A slot of an `ArrayQueue` also holds a stamp.
        self.settings.check(size_of::<(usize, Staged<T>)>())?;
        let Parts {
            store,
            key,
            on_dead_letter,
        } = self
            .parts
            .take()
            .ok_or_else(|| failed(&"it serves a pool already; make one for each"))?;
        let handle = Handle {
            shared: Arc::clone(&self.shared),
            store,
        };
        // The quota and the order must count what is already stored from the first submit on.
        let observed = handle.store.with(|store| {
            store
                .usage()
                .map(|usage| self.shared.backlog.observe(usage))
        });
        observed.map_err(|error| failed(&error))?;

        let staging = Arc::new(ArrayQueue::new(self.settings.staging));
        let (sender, deliveries) = mpsc::channel();
        let writer = Writer {
            shared: Arc::clone(&self.shared),
            intake: Intake::new(handle.clone(), Arc::clone(&staging), key),
            outflow: Outflow::new(handle, sender, on_dead_letter),
            in_flight: self.settings.in_flight,
        };
        let pool = link.remote();
        let named = |job| thread::Builder::new().name(format!("{}-{job}", pool.name()));
        let context = replayer::Context {
            shared: Arc::clone(&self.shared),
            settings: self.settings,
            pool: pool.clone(),
        };
        let (replayer_link, writer_link) = (link.clone(), link.clone());
        named("replay")
            .spawn(move || replayer::run(context, deliveries, replayer_link))
            .and_then(|_| named("spill").spawn(move || writer.run(writer_link)))
            .map_err(|error| failed(&format_args!("its thread did not start: {error}")))?;
        self.staging = Some(staging);
        Ok(())
    }

    fn on_close(&self) {
        self.close();
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let Shared {
            counts, backlog, ..
        } = &*self.shared;
        let counters = [
            (
                "refused",
                "Tasks that could not be staged and were handed back",
                &counts.refused,
            ),
            ("stored", "Tasks committed to the store", &counts.stored),
            (
                "duplicates",
                "Tasks not stored because their key was known",
                &counts.duplicates,
            ),
            (
                "completed",
                "Stored tasks acknowledged as done",
                &counts.completed,
            ),
            (
                "retries",
                "Times a stored task was put back to be tried later",
                &counts.retries,
            ),
            (
                "dead_lettered",
                "Tasks moved to the dead letters",
                &counts.dead_lettered,
            ),
            (
                "store_errors",
                "Store operations that failed and were tried again",
                &counts.store_errors,
            ),
            (
                "hook_panics",
                "Panics in the key function, the hook or a destructor",
                &counts.hook_panics,
            ),
        ];
        let staged = self.staging.as_ref().map_or(0, |staging| staging.len());
        let gauges = [
            ("staged", "Tasks in the staging ring", staged as u64),
            (
                "pending",
                "Stored tasks that are waiting, running or backing off",
                backlog.pending(),
            ),
            ("dead_letters", "Dead letters in the store", backlog.dead()),
            (
                "quota_used_bytes",
                "How much of the quota is taken",
                backlog.quota_used(),
            ),
            (
                "store_failing",
                "1 while the store is failing",
                backlog.is_failing().into(),
            ),
        ];
        figures.extend(
            counters.map(|(name, help, count)| Figure::counter("spill", name, help, count.get())),
        );
        figures.extend(gauges.map(|(name, help, value)| Figure::gauge("spill", name, help, value)));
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
