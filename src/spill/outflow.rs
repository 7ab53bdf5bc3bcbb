//! The way out of the store: claims records for the replayer, and records how they ended.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::error::shorten;
use super::flight::News;
use super::inbox::{Claimed, Rank, Slot};
use super::settings::Settings;
use super::store::{AHEAD, Delivery, Outcome, Settlement};
use super::{DeadLetter, Error, Handle, Status, Usage, backlog, time};
use crate::policy::Ending;
use crate::{Loss, Remote, State};

pub(super) type DeadLetterHook = Box<dyn Fn(&DeadLetter) + Send + Sync>;

pub(super) struct Outflow {
    handle: Handle,
    settings: Settings,
    pool: Remote,
    on_dead_letter: DeadLetterHook,
    /// Records that are claimed and not yet settled in the store, and the slots that are free.
    held: Vec<Option<Held>>,
    free: Vec<Slot>,
    /// How many of them are set aside, and the length of the others' bodies.
    set_aside: usize,
    held_bytes: usize,
    /// Kept, and tried again, while the store fails.
    settlements: Vec<Settlement>,
    afterwards: Vec<Afterwards>,
    /// How many retries must run alone: one for each task that failed together with its batch.
    solo_retries: usize,
    claim_at: Option<Instant>,
    /// When a record was last done.
    flowed_at: Option<Instant>,
    /// How long each record that was put back waits, and when it was stored, in milliseconds.
    pub(super) postponed: Vec<(u64, u64)>,
}

struct Held {
    id: u128,
    key: String,
    length: usize,
    /// How many attempts failed before this one, and whether the store has counted this one.
    attempts: u32,
    is_counted: bool,
    is_alone: bool,
    is_set_aside: bool,
    /// On the wall clock, no later than the truth.
    stored_at: u64,
}

/// What is left to do once the store has a settlement.
struct Afterwards {
    slot: Slot,
    /// Whether the replayer waits for it, as a count of an attempt or as the end of a running task.
    is_awaited: bool,
    is_dropped: bool,
}

/// What a claim has shown of the store.
pub(super) struct Glance {
    /// On the wall clock, just before it.
    pub(super) time: u64,
    pub(super) status: Status,
    /// Whether it left no record that was ready.
    pub(super) is_exhaustive: bool,
}

impl Outflow {
    pub(super) fn new(
        handle: Handle,
        settings: Settings,
        pool: Remote,
        on_dead_letter: DeadLetterHook,
    ) -> Self {
        Self {
            handle,
            settings,
            pool,
            on_dead_letter,
            held: Vec::new(),
            free: Vec::new(),
            set_aside: 0,
            held_bytes: 0,
            settlements: Vec::new(),
            afterwards: Vec::new(),
            solo_retries: 0,
            claim_at: None,
            flowed_at: None,
            postponed: Vec::new(),
        }
    }

    fn count(&self) -> usize {
        self.held.len() - self.free.len()
    }

    pub(super) fn holds_nothing(&self) -> bool {
        self.count() == 0
    }

    pub(super) fn holds_any_stored_by(&self, time: u64) -> bool {
        self.held
            .iter()
            .flatten()
            .any(|held| held.stored_at <= time)
    }

    /// Whether the pool has finished a stored task within this time, and more wait in the store.
    pub(super) fn is_catching_up(&self, within: Duration) -> bool {
        self.flowed_at.is_some_and(|at| at.elapsed() < within)
            && self.handle.shared.backlog.pending() > self.count() as u64
    }

    /// When the store wants another `claim`, whatever else happens.
    pub(super) fn next_claim(&self) -> Option<Instant> {
        self.claim_at
    }

    /// Claims as much as may be in flight if the pool is `open`, and otherwise nothing.
    pub(super) fn claim(&mut self, open: bool) -> Result<Glance, Error> {
        let bytes = (self.settings.in_flight_bytes()).saturating_sub(self.held_bytes);
        let room = (self.settings.in_flight).saturating_sub(self.count() - self.set_aside);
        let (max, time) = (if open && bytes > 0 { room } else { 0 }, time::now());
        let (status, claim) = self.handle.with(|store| {
            let status = store.status()?;
            self.handle.shared.backlog.observe(&status);
            Ok((status, store.claim(max, bytes)?))
        })?;
        self.claim_at = (claim.again_in).and_then(|wait| Instant::now().checked_add(wait));
        for (slot, held) in self
            .held
            .iter()
            .enumerate()
            .filter(|_| !claim.revoked.is_empty())
        {
            if held
                .as_ref()
                .is_some_and(|held| claim.revoked.contains(&held.id))
            {
                self.handle.shared.inbox.revoke(slot);
            }
        }
        let mut claimed = self.hold(claim.deliveries, time);
        let is_full = claimed.len() >= max || self.held_bytes >= self.settings.in_flight_bytes();
        claimed
            .last_mut()
            .into_iter()
            .for_each(|last| last.ends_claim = is_full);
        self.handle.shared.inbox.push(claimed);
        Ok(Glance {
            time,
            status,
            is_exhaustive: !is_full && claim.again_in != Some(Duration::ZERO),
        })
    }

    /// Claims the records that are first to be given up. The caller must [`end`](Self::end) each.
    pub(super) fn seize(&mut self, level: u8, max: usize) -> Result<Vec<Claimed>, Error> {
        let (bytes, time) = (self.settings.in_flight_bytes, time::now());
        let seized = self.handle.with(|store| store.seize(level, max, bytes))?;
        Ok(self.hold(seized, time))
    }

    fn hold(&mut self, deliveries: Vec<Delivery>, now: u64) -> Vec<Claimed> {
        let settings = self.settings;
        let hold = |mut delivery: Delivery| {
            let Delivery {
                attempts,
                interrupted,
                ..
            } = delivery;
            let apart = if interrupted {
                Some(settings.suspects_together(attempts))
            } else if attempts > 0 && self.solo_retries > 0 {
                self.solo_retries -= 1;
                Some(1)
            } else {
                // A restart forgets the solo retries, but not that a batch has used up the attempts.
                (attempts >= settings.max_attempts).then_some(1)
            };
            let held = Held {
                id: delivery.id,
                key: std::mem::take(&mut delivery.record.key),
                length: delivery.record.body.len(),
                attempts,
                is_counted: false,
                is_alone: apart == Some(1),
                is_set_aside: false,
                stored_at: (delivery.age)
                    .map_or(0, |age| now.saturating_sub(age.as_millis() as u64)),
            };
            self.held_bytes += held.length;
            let slot = self.free.pop().unwrap_or_else(|| {
                self.held.push(None);
                self.held.len() - 1
            });
            self.held[slot] = Some(held);
            let times_alone = attempts.saturating_sub(settings.attempts_until_alone());
            Claimed {
                slot,
                rank: Rank {
                    priority: Reverse(delivery.record.priority & !AHEAD),
                    times_alone: Reverse(interrupted.then_some(Reverse(times_alone))),
                },
                delivery,
                apart,
                is_grouped: false,
                ends_group: false,
                ends_claim: false,
            }
        };
        deliveries.into_iter().map(hold).collect()
    }

    /// Takes in the news from the pool, and returns how much of the quota the dropped records took.
    pub(super) fn read_news(&mut self) -> u64 {
        let mut freed = 0;
        while let Some((slot, news, was_running)) = self.handle.shared.news.pop() {
            match news {
                News::SetAside => self.set_aside(slot),
                news => freed += self.note(slot, news, was_running),
            }
        }
        freed
    }

    /// Has a record count against neither `in_flight` nor its bytes.
    fn set_aside(&mut self, slot: Slot) {
        if let Some(held) = &mut self.held[slot] {
            held.is_set_aside = true;
            self.set_aside += 1;
            self.held_bytes -= held.length;
        }
    }

    /// Has the next `settle` end a record that never reached the pool. It returns as `read_news` does.
    pub(super) fn end(&mut self, record: &Claimed, news: News) -> u64 {
        // Its attempt may be waiting to be counted.
        self.read_news() + self.note(record.slot, news, false)
    }

    fn note(&mut self, slot: Slot, news: News, was_running: bool) -> u64 {
        let mut held = self.held[slot]
            .take()
            .expect("news is of a record that is held");
        let (is_dropped, attempts) = (matches!(news, News::Dropped), held.attempts);
        let is_count = matches!(news, News::Starting | News::Survived);
        let (outcome, error) = self.decide(&mut held, news);
        let mut settle = |key, outcome, error, is_awaited| {
            let id = held.id;
            self.settlements.push(Settlement {
                id,
                key,
                outcome,
                error,
            });
            self.afterwards.push(Afterwards {
                slot,
                is_awaited,
                is_dropped,
            });
        };
        if held.is_counted && outcome == Outcome::Release {
            // The attempt was never made.
            settle(held.key.clone(), Outcome::Started { attempts }, None, false);
        }
        let key = if is_count {
            held.key.clone()
        } else {
            std::mem::take(&mut held.key)
        };
        settle(key, outcome, error.map(shorten), was_running || is_count);
        let cost = backlog::stored(Usage::new(1, 0, held.length as u64));
        self.held[slot] = Some(held);
        if is_dropped { cost } else { 0 }
    }

    /// What the store does with a record, and the error that it shows meanwhile.
    fn decide(&mut self, held: &mut Held, news: News) -> (Outcome, Option<String>) {
        let (settings, attempts) = (self.settings, held.attempts);
        let failed = attempts.saturating_add(1);
        let dead = |attempts, error: &str| {
            let error = shorten(error.to_owned());
            (Outcome::Dead { attempts, error }, None)
        };
        let (attempts, after, error) = match news {
            News::Starting | News::Survived => {
                held.is_counted = matches!(news, News::Starting);
                let attempts = if held.is_counted { failed } else { attempts };
                return (Outcome::Started { attempts }, None);
            }
            News::Ended(Ending::Completed) => {
                let remember = settings.remember;
                return (Outcome::Done { remember }, None);
            }
            News::Dropped => {
                let remember = Duration::ZERO;
                return (Outcome::Done { remember }, None);
            }
            News::SetAside => unreachable!("it settles nothing"),
            News::Released => return (Outcome::Release, None),
            News::Dead(error) => return dead(attempts, &error),
            News::Newer(after, why) => return (Outcome::Retry { attempts, after }, Some(why)),
            News::Early(after) => (attempts, after, None),
            News::Ended(Ending::Undeliverable(error)) => return dead(failed, &error),
            News::Ended(Ending::Lost(Loss::Drained)) => return dead(attempts, "it was drained"),
            News::Ended(Ending::Lost(Loss::Expired)) => {
                return dead(attempts, "it waited for longer than `max_wait`");
            }
            News::Ended(Ending::Lost(Loss::Shed)) => {
                return dead(attempts, "it was shed, since tasks were waiting too long");
            }
            // Any task of the batch may be at fault, so none is a dead letter by it.
            News::Ended(Ending::BatchPanicked(error)) if !held.is_alone => {
                self.solo_retries += 1;
                (failed, settings.backoff.pause(attempts), Some(error))
            }
            News::Ended(Ending::Panicked(error) | Ending::BatchPanicked(error)) => {
                if failed >= settings.max_attempts {
                    return dead(failed, &error);
                }
                (failed, settings.backoff.pause(attempts), Some(error))
            }
            // Evicted, or cut short: no fault of the task's, so not an attempt.
            News::Ended(_) if self.pool.state() == State::Running => {
                (attempts, settings.backoff.pause(attempts), None)
            }
            // It keeps its place for the next start, so no later task may pass it now.
            News::Ended(_) => {
                self.handle.shared.inbox.is_finished.store(true, SeqCst);
                return (Outcome::Release, None);
            }
        };
        self.postponed.push((time::millis(after), held.stored_at));
        (Outcome::Retry { attempts, after }, error)
    }

    /// Counts a dead letter that the store has recorded, and tells the hook.
    pub(super) fn report(&self, letter: &DeadLetter) {
        let shared = &self.handle.shared;
        shared.counts.dead_lettered.add(1);
        shared.guard(|| (self.on_dead_letter)(letter));
    }

    /// Has the store record all that has ended.
    pub(super) fn settle(&mut self) -> Result<(), Error> {
        self.read_news();
        if self.settlements.is_empty() {
            return Ok(());
        }
        self.handle.with(|store| store.settle(&self.settlements))?;
        let (inbox, counts) = (&self.handle.shared.inbox, &self.handle.shared.counts);
        let (mut completed, mut ended, mut letters) = (0, 0, Vec::new());
        for (settlement, afterwards) in self.settlements.drain(..).zip(self.afterwards.drain(..)) {
            if let Outcome::Started { .. } = settlement.outcome {
                inbox
                    .uncounted
                    .fetch_sub(afterwards.is_awaited.into(), SeqCst);
                continue;
            }
            ended += usize::from(afterwards.is_awaited);
            match self.held[afterwards.slot].take() {
                Some(held) if held.is_set_aside => self.set_aside -= 1,
                held => self.held_bytes -= held.map_or(0, |held| held.length),
            }
            self.free.push(afterwards.slot);
            let is_revoked = inbox.forget(afterwards.slot);
            match settlement.outcome {
                Outcome::Done { .. } if afterwards.is_dropped => counts.dropped.add(1),
                Outcome::Done { .. } => completed += 1,
                // The store has ignored it.
                _ if is_revoked => {}
                Outcome::Retry { .. } => counts.retries.add(1),
                Outcome::Dead { attempts, error } => {
                    letters.push(DeadLetter::new(settlement.key, attempts, error));
                }
                Outcome::Started { .. } | Outcome::Release => {}
            }
        }
        inbox.running.fetch_sub(ended, SeqCst);
        counts.completed.add(completed);
        if completed > 0 {
            self.flowed_at = Some(Instant::now());
        }
        letters.iter().for_each(|letter| self.report(letter));
        Ok(())
    }
}

impl Drop for Outflow {
    /// Ends the replayer.
    fn drop(&mut self) {
        self.handle.shared.inbox.is_closed.store(true, SeqCst);
        self.handle.shared.inbox.wake();
    }
}
