//! The thread that decodes claimed records and moves them into the pool as it has room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Mode;
use super::codec::{Header, Schema};
use super::flight::{Flight, News, PAST_DEADLINE};
use super::inbox::{Claimed, Slot};
use super::settings::Settings;
use super::shared::Shared;
use crate::policy::{Ending, Link, Porch, Prepared, Receipt};
use crate::{Options, Reason, Remote, State};

/// How long a task under suspicion is kept apart from a slow one. Without a limit, one task that
/// hangs would stop the backlog.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How often a record under suspicion looks whether its pool is still paused.
const PAUSE_CHECK: Duration = Duration::from_millis(10);

pub(super) struct Replayer<T> {
    shared: Arc<Shared>,
    settings: Settings,
    schema: Arc<Schema<T>>,
    pool: Remote,
    /// Keeps the workers of a closing pool, until no more is replayed.
    late: Option<Link<T>>,
    /// The first record, decoded, while it waits for room. It is known by its slot and id.
    prepared: Option<((Slot, u128), Prepared<T>)>,
    /// Whether a group under suspicion is in the pool, and so no other task may follow.
    is_after_group: bool,
    /// When the wait for the running tasks began, and how many have outlasted such a wait.
    waits_since: Option<Instant>,
    outlasting: usize,
    /// A clone travels with each interrupted task, until it ends or a call of the sink returns.
    suspects: Arc<()>,
    isolates: bool,
}

/// Why the replayer cannot go on, unless it is woken first.
struct Wait(Option<Duration>);

impl<T: Serialize + DeserializeOwned + Send + 'static> Replayer<T> {
    pub(super) fn new(
        shared: Arc<Shared>,
        settings: Settings,
        schema: Arc<Schema<T>>,
        late: Link<T>,
    ) -> Self {
        Self {
            shared,
            settings,
            schema,
            pool: late.remote(),
            isolates: late.isolates(),
            late: Some(late),
            prepared: None,
            is_after_group: false,
            waits_since: None,
            outlasting: 0,
            suspects: Arc::default(),
        }
    }

    /// Drops the link last, so that the user's migrations are dropped before the pool terminates.
    pub(super) fn run(mut self, link: Link<T>) {
        let (shared, mut porch) = (Arc::clone(&self.shared), Porch::new(&link));
        shared.replay_thread.get_or_init(|| thread::current().id());
        shared.inbox.replayer.get_or_init(|| porch.wake());
        fence(SeqCst);
        while !shared.inbox.is_closed.load(SeqCst) {
            if let Err(Wait(limit)) = self.step(&shared, &mut porch) {
                if self.prepared.is_none() {
                    porch.leave();
                }
                porch.park(limit);
            }
        }
        self.unprepare();
        shared.guard(|| drop(self));
    }

    /// Sees to the first record.
    fn step(&mut self, shared: &Shared, porch: &mut Porch<'_, T>) -> Result<(), Wait> {
        // Read before the records are, since it is set after the last of them.
        let is_exhausted = shared.inbox.is_exhausted.load(SeqCst);
        let is_open = self.follow_pool()?;
        let mut waiting = shared.inbox.lock();
        let Some(records) = waiting.first() else {
            if is_exhausted {
                self.finish();
            }
            self.unprepare();
            return Err(Wait(None));
        };
        let (slot, id) = (records[0].slot, records[0].delivery.id);
        if !is_open
            || self
                .prepared
                .as_ref()
                .is_some_and(|first| first.0 != (slot, id))
            || shared.inbox.is_revoked(slot)
        {
            self.unprepare();
        }
        let prepared = match self.prepared.take() {
            Some((_, prepared)) => Ok(prepared),
            None if !is_open || shared.inbox.is_revoked(slot) => Err(News::Released),
            None => match self.check(&records[0]) {
                Ok(options) => {
                    self.keep_apart(records)?;
                    self.prepare(&records[0], options, porch)
                }
                Err(news) => Err(news),
            },
        };
        match prepared {
            Ok(prepared) => {
                shared.inbox.running.fetch_add(1, SeqCst);
                shared.inbox.offered.fetch_add(1, SeqCst);
                if let Err(prepared) = porch.offer(prepared) {
                    shared.inbox.running.fetch_sub(1, SeqCst);
                    shared.inbox.offered.fetch_sub(1, SeqCst);
                    self.prepared = Some(((slot, id), prepared));
                    return Err(Wait(None));
                }
            }
            Err(news) => shared.tell(slot, news, false),
        }
        self.is_after_group |= records.pop_front().is_some_and(|first| first.ends_group);
        Ok(())
    }

    /// Says whether the pool gets more tasks. One that is shutting down gets those that its queue
    /// would have held, had they not gone through the store.
    fn follow_pool(&mut self) -> Result<bool, Wait> {
        match self.pool.state() {
            State::Running => {}
            State::Shutdown if self.settings.mode == Mode::Always => {
                let inbox = &self.shared.inbox;
                let &most = inbox.most_offered.get().ok_or(Wait(None))?;
                if inbox.offered.load(SeqCst) >= most || inbox.is_finished.load(SeqCst) {
                    self.finish();
                }
            }
            _ => self.finish(),
        }
        Ok(self.late.is_some())
    }

    fn finish(&mut self) {
        if self.late.take().is_some() {
            self.shared.inbox.is_finished.store(true, SeqCst);
            self.shared.wake_writer();
        }
    }

    fn unprepare(&mut self) {
        if let Some((_, prepared)) = self.prepared.take() {
            self.shared.guard(|| prepared.cancel());
        }
    }

    /// The record's options, or else what becomes of it.
    fn check(&self, record: &Claimed) -> Result<(Options, Duration), News> {
        let (delivery, settings) = (&record.delivery, &self.settings);
        let (header, _) = Header::read(&delivery.record.body).map_err(News::Dead)?;
        if header.schema > self.schema.number {
            return Err(self.leave_for_a_newer_program(&header));
        }
        let most_attempts = (settings.max_attempts).max(settings.attempts_until_alone() + 1);
        if delivery.interrupted && delivery.attempts >= most_attempts {
            let error = "the process ended while it was being decoded or handled";
            return Err(News::Dead(error.to_owned()));
        }
        let stored_for = delivery.age.unwrap_or_default();
        // A requeued task loses its options: they may be what made it a dead letter.
        if delivery.requeued {
            return Ok((Options::new(), stored_for));
        }
        // In the pool it would keep its place among the `in_flight` for the whole delay.
        if let Some(after) = header.starts_in() {
            return Err(News::Early(after));
        }
        Ok((header.options(), header.age(stored_for)))
    }

    fn leave_for_a_newer_program(&self, header: &Header) -> News {
        self.shared.counts.newer_schema.add(1);
        // Each look at such a record is a write, so a large backlog is looked at less often.
        let after = Duration::from_millis(self.shared.backlog.pending().clamp(1_000, 60_000));
        let why = format!(
            "it has schema {}, and waits for a program newer than schema {}",
            header.schema, self.schema.number
        );
        News::Newer(after, why)
    }

    /// Lets records under suspicion into the pool in groups, each while no other stored task is
    /// there. The store counts the attempts of a group first, since even decoding may end the process.
    fn keep_apart(&mut self, records: &mut VecDeque<Claimed>) -> Result<(), Wait> {
        let first = &records[0];
        let size = first.apart.filter(|_| !first.is_grouped);
        if self.is_after_group || size.is_some() {
            self.await_quiet()?;
            self.is_after_group = false;
        }
        if let Some(size) = size {
            // A process that is killed while it is paused says nothing about its tasks.
            if first.delivery.interrupted && self.pool.stats().paused {
                return Err(Wait(Some(PAUSE_CHECK)));
            }
            let is_alike = |record: &&Claimed| record.apart == Some(size) && !record.is_grouped;
            let count = records.iter().take(size).take_while(is_alike).count();
            records[count - 1].ends_group = true;
            for record in records.range_mut(..count) {
                record.is_grouped = true;
                if record.delivery.interrupted {
                    self.shared.inbox.uncounted.fetch_add(1, SeqCst);
                    self.shared.tell(record.slot, News::Starting, false);
                }
            }
        }
        if records[0].is_grouped && self.shared.inbox.uncounted.load(SeqCst) > 0 {
            return Err(Wait(None));
        }
        Ok(())
    }

    /// Waits until the running tasks have ended. Those that outlast the wait are not waited for again.
    fn await_quiet(&mut self) -> Result<(), Wait> {
        let running = self.shared.inbox.running.load(SeqCst);
        // Tasks that the sink has survived may be bad data, which only later ones can show.
        if self.isolates
            && running > 0
            && Arc::strong_count(&self.suspects) == 1
            && self.pool.stats().sinks_down > 0
        {
            self.waits_since = None;
            return Ok(());
        }
        if running > self.outlasting {
            let waited = self.waits_since.get_or_insert_with(Instant::now).elapsed();
            if let Some(left) = LONGEST_WAIT.checked_sub(waited) {
                return Err(Wait(Some(left)));
            }
            // Those that wait for a resume, or for a sink, do not hang.
            let stats = self.pool.stats();
            if stats.paused || stats.sinks_down > 0 {
                self.waits_since = None;
                return Err(Wait(Some(Duration::ZERO)));
            }
        }
        (self.waits_since, self.outlasting) = (None, running);
        Ok(())
    }

    fn prepare(
        &self,
        record: &Claimed,
        (options, age): (Options, Duration),
        porch: &Porch<'_, T>,
    ) -> Result<Prepared<T>, News> {
        let (header, payload) = Header::read(&record.delivery.record.body).map_err(News::Dead)?;
        let task = self.schema.read(&header, payload).map_err(News::Dead)?;
        let receipt = || {
            let receipt = Receipt::stored(Box::new(Flight {
                shared: Arc::clone(&self.shared),
                slot: record.slot,
                deadline: options.get_deadline(),
                suspicion: (record.delivery.interrupted).then(|| Arc::clone(&self.suspects)),
                is_dropped: false,
            }));
            // No more will come, so a batch need not linger.
            if record.ends_group || record.ends_claim {
                receipt.awaited()
            } else {
                receipt
            }
        };
        porch
            .prepare(task, options, age, receipt)
            .map_err(|refused| {
                let reason = refused.reason();
                self.shared.guard(|| drop(refused));
                let is_late = options
                    .get_deadline()
                    .is_some_and(|time| time <= Instant::now());
                let error = match reason {
                    Reason::Unsupported if is_late => PAST_DEADLINE,
                    Reason::Unsupported => "this pool was not built for its priority or deadline",
                    Reason::TooLarge => "it weighs more than this pool's `max_bytes`",
                    // A pool with a spill cannot conflate, so no other hook sees the task.
                    Reason::HookPanicked => "the function given to `max_bytes` panicked on it",
                    _ => return News::Ended(Ending::Unfinished),
                };
                News::Dead(error.to_owned())
            })
    }
}
