//! Admission through a feed: no gate, no counter and, while the worker is busy, no fence.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::Engine;
use crate::engine::ledger::{Event, Sampler};
use crate::engine::lifecycle::ctl::Snapshot;
use crate::engine::queue::feed::{Producer, Sending};
use crate::engine::queue::pacing::{Pacing, SHORTEST_RUN};
use crate::engine::settings::Settings;
use crate::engine::worker::NotStarted;
use crate::error::BuildError;
use crate::sys::fork::Registration;
use crate::sys::sync::spin_for;
use crate::task::{Reason, Rejected};

/// The positions at which a feed's tasks are stamped, if any are.
pub(in crate::engine) fn stamped_positions(settings: &Settings) -> Option<Sampler> {
    (settings.stamps_all().then_some(Sampler(1))).or(settings.sampler())
}

/// A feed's producer, with its pool.
pub(crate) struct FeedSender<T> {
    engine: Arc<Engine<T>>,
    producer: Producer<T>,
    /// Whether each task must pass the policy's `screen`, and so may not take
    /// [`FeedSender::try_offer`].
    is_screened: bool,
    stamps: Option<Sampler>,
    pacing: Pacing,
    /// The position and the time at which it last found the ring nearly full.
    run_began: (u64, u64),
    /// Whether it has seen the pool closed. A closing pool waits for each claim on slots, so it
    /// then makes no more.
    is_closed: bool,
    /// When the submit that is waiting for room was made, if the pool stamps its tasks.
    waiting_since: Option<u64>,
    _fork: Option<Registration>,
}

impl<T> FeedSender<T> {
    pub(crate) fn open(
        engine: &Arc<Engine<T>>,
        level: u8,
        capacity: usize,
        is_screened: bool,
    ) -> Result<Self, BuildError> {
        let refuse = |problem: &str| BuildError::new("feed", capacity, problem);
        let settings = &engine.settings;
        let conflicts = [
            ("max_bytes", settings.max_bytes.is_some()),
            ("conflate", settings.keys.is_some()),
            ("propagate_spans", settings.spans),
        ];
        if let Some((setting, _)) = conflicts.into_iter().find(|&(_, is_set)| is_set) {
            let problem = format!("a feed's tasks bypass the queue, and with it `{setting}`");
            return Err(refuse(&problem));
        }
        if usize::from(level) >= settings.levels {
            let problem = format!(
                "that level does not exist, since `priorities` is {}",
                settings.levels
            );
            return Err(BuildError::new("feed_at", level, problem));
        } else if !engine.lifecycle.ctl().load().is_running() {
            return Err(refuse("the pool has been shut down"));
        }
        let stamps = stamped_positions(settings);
        let producer = Producer::new(capacity, stamps.is_some(), level, engine.feeds.next_bell())?;
        let mark = |ctl: Snapshot| match (ctl.core(), ctl.max()) {
            _ if !ctl.is_running() => Err(refuse("the pool has been shut down")),
            (1, 1) => Ok(ctl.fed(true)),
            (core, max) => Err(refuse(&format!(
                "a feed needs a pool of 1 permanent worker, and this one has `core` {core} and \
                 `max` {max}; use `workers(1)`, or lanes"
            ))),
        };
        let allow = || engine.lifecycle.ctl().try_update(mark).map(drop);
        engine.feeds.add(producer.ring(), allow)?;
        Ok(Self {
            engine: Arc::clone(engine),
            waiting_since: None,
            _fork: (!settings.runtime.is_driven())
                .then(|| Registration::new(producer.ring().door())),
            producer,
            is_screened,
            stamps,
            pacing: settings.pacing(Some(capacity)),
            run_began: (0, 0),
            is_closed: false,
        })
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> &Engine<T> {
        &self.engine
    }

    pub(crate) fn capacity(&self) -> usize {
        self.producer.ring().capacity()
    }

    /// The fast path: sends the task if a slot is known to be free and no screen, timestamp or
    /// fence is due. If not, it needs [`FeedSender::offer`].
    #[inline(always)]
    pub(crate) fn try_offer(&mut self, task: T) -> Result<(), T> {
        let Some(sending) = self.producer.try_claim(1) else {
            return Err(task);
        };
        sending.send(task);
        Ok(())
    }

    /// The same fast path for a vector: sends all the tasks or none, and says whether it has.
    #[inline(always)]
    pub(crate) fn try_offer_all(&mut self, tasks: &mut Vec<T>) -> bool {
        let sending = self.producer.try_claim(tasks.len());
        sending.map(|sending| sending.send_from(tasks)).is_some()
    }

    pub(crate) fn offer(&mut self, task: T) -> Result<(), Rejected<T>> {
        let mut task = Some(task);
        let sent = self.send(1, |sending| {
            sending.send(task.take().expect("it sends once"))
        });
        sent.map(drop)
            .map_err(|reason| Rejected::new(task.expect("it has not sent"), reason))
    }

    /// Sends the first `count` of `tasks`, or as many as fit.
    pub(crate) fn offer_many(
        &mut self,
        tasks: &mut Vec<T>,
        mut count: usize,
    ) -> Result<(), Reason> {
        while count > 0 {
            count -= self.send(count, |sending| sending.send_from(tasks))?;
        }
        Ok(())
    }

    /// Has `fill` send up to `wanted` tasks if the pool is open and has its worker, which it starts
    /// or wakes if need be. It says how many fitted.
    #[inline(always)]
    fn send(&mut self, wanted: usize, fill: impl FnOnce(Sending<'_, T>)) -> Result<usize, Reason> {
        let count = self.reserve(wanted)?;
        let (engine, level) = (&*self.engine, self.producer.ring().priority());
        loop {
            let sending = self.producer.claim(count);
            if sending.is_unfenced() {
                fill(sending);
                return Ok(count);
            }
            sending.fence();
            let ctl = engine.lifecycle.ctl().load();
            if ctl.is_running() {
                engine.check_level(level)?;
            }
            if ctl.is_running() && ctl.workers() > 0 {
                sending.rouse(&engine.feeds);
                fill(sending);
                if engine.sleepers.any() {
                    engine.wake_one_worker();
                }
                return Ok(count);
            }
            drop(sending);
            if !ctl.is_running() {
                self.is_closed = true;
                self.producer.clear_until(0);
                return Err(Reason::Closing);
            }
            if let Err(NotStarted::Failed(failed)) = engine.start_idle(ctl) {
                failed.rescue();
                return Err(Reason::SpawnFailed);
            }
        }
    }

    /// Finds room for up to `wanted` tasks, stamps those that need it, and says how many fit.
    #[inline]
    fn reserve(&mut self, wanted: usize) -> Result<usize, Reason> {
        let since = self.waiting_since.take();
        if self.is_closed {
            return Err(Reason::Closing);
        }
        if self.producer.room() < wanted as u64 {
            self.producer.refresh();
            self.fall_back();
        }
        let (start, room) = (self.producer.position(), self.producer.room());
        if room == 0 {
            let refusal = self
                .engine
                .check_level(self.producer.ring().priority())
                .err();
            return Err(self
                .engine
                .unless_closing(refusal.unwrap_or(Reason::Saturated)));
        }
        let end = start + room.min(wanted as u64);
        let mut clear_until = if self.is_screened { 0 } else { u64::MAX };
        if let Some(stamps) = self.stamps {
            let (mut position, mut now) = (stamps.next(start), since);
            // If this send fails, the next must stamp these positions again.
            clear_until = clear_until.min(position);
            while position < end {
                let now = *now.get_or_insert_with(|| self.engine.settings.runtime.rough_now());
                self.producer.stamp(position, now);
                position = stamps.next(position + 1);
            }
        }
        self.producer.clear_until(clear_until);
        Ok((end - start) as usize)
    }

    /// Lets the worker pull ahead, if a fast run of tasks has all but filled the ring.
    fn fall_back(&mut self) {
        let (position, settings) = (self.producer.position(), &self.engine.settings);
        let tasks = position - self.run_began.0;
        if tasks >= SHORTEST_RUN && self.pacing.is_close(self.producer.room() as usize) {
            let now = settings.runtime.now();
            spin_for(
                self.pacing
                    .spin(tasks, now.saturating_sub(self.run_began.1)),
            );
            self.run_began = (position, now);
            self.producer.refresh();
        }
    }

    /// Waits until there is room or the pool closes, or for `timeout`.
    ///
    /// It polls, so that the worker pays nothing for a producer that may be waiting.
    pub(crate) fn await_room(&mut self, timeout: Duration) {
        let Self {
            engine, producer, ..
        } = self;
        let runtime = &engine.settings.runtime;
        self.waiting_since = engine.settings.stamps_all().then(|| runtime.now());
        if !engine.is_own_worker() {
            runtime.poll(runtime.after(timeout), || {
                producer.refresh();
                producer.room() > 0
                    || !engine.lifecycle.ctl().load().is_running()
                    || engine.check_level(producer.ring().priority()).is_err()
            });
        }
    }

    /// Counts a submit that found the feed full.
    pub(crate) fn count_saturation(&self) {
        let Engine {
            ledger, settings, ..
        } = &*self.engine;
        if ledger.wants_saturation(ledger.count(Event::SaturatedElsewhere)) {
            ledger.note_saturation(settings.runtime.now(), self.capacity());
        }
    }
}

impl<T> Drop for FeedSender<T> {
    fn drop(&mut self) {
        if self.engine.lifecycle.ctl().load().is_orphaned() {
            return;
        }
        self.producer.close();
        self.engine.prune_feeds();
        // The worker shares the ring, which is freed only when it has let go too.
        self.engine.wake_all_workers();
    }
}

impl<T> Engine<T> {
    /// Forgets the feeds that have been dropped and are empty.
    pub(in crate::engine) fn prune_feeds(&self) {
        let unmark = || _ = self.lifecycle.ctl().update(|ctl| ctl.fed(false));
        self.feeds.prune(unmark);
    }
}
