//! The way into the store: from the staging ring, in groups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backlog::cost;
use super::keys::Keys;
use super::staging::{Returned, Staged, Staging};
use super::store::{AHEAD, Arrival, Record, Store};
use super::{DeadLetter, Error, ErrorKind, Handle, KeyState, codec};
use crate::Loss;
use crate::policy::Link;

/// A group is committed when the ring runs dry, or when it reaches either of these.
const GROUP_TASKS: usize = 8192;
const GROUP_BYTES: usize = 4 << 20;

pub(super) struct Intake<T> {
    handle: Handle,
    staging: Arc<Staging<T>>,
    keys: Keys<T>,
    is_serial: bool,
    schema: u32,
    /// The group being committed. It is kept, and tried again, while the store fails.
    records: Vec<Record>,
    tasks: Vec<Staged<T>>,
    /// A ticket that callers wait for, and how many more tasks must leave the ring to reach it.
    awaited: Option<(u64, usize)>,
    committed_at: Instant,
    /// The longest delay of the tasks that were stored, until the writer has taken it in.
    pub(super) longest_delay: Option<Duration>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Intake<T> {
    pub(super) fn new(
        handle: Handle,
        staging: Arc<Staging<T>>,
        keys: Keys<T>,
        schema: u32,
        remember: Duration,
    ) -> Self {
        Self {
            is_serial: !keys.can_repeat() && remember.is_zero(),
            handle,
            staging,
            keys,
            schema,
            records: Vec::new(),
            tasks: Vec::new(),
            awaited: None,
            committed_at: Instant::now(),
            longest_delay: None,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.tasks.is_empty()
            && self.staging.ring.is_empty()
            && self.handle.shared.progress.awaited().is_none()
    }

    /// Until when the staged tasks can gather into a larger group, if nobody waits for them.
    pub(super) fn may_rest_until(&self, longest: Duration) -> Option<Instant> {
        let (ring, until) = (&self.staging.ring, self.committed_at + longest);
        let is_calm = ring.len() < ring.capacity() / 4 && self.tasks.is_empty();
        (is_calm && Instant::now() < until && self.handle.shared.progress.awaited().is_none())
            .then_some(until)
    }

    /// Commits one group.
    pub(super) fn step(&mut self, link: &Link<T>) -> Result<(), Error> {
        if self.awaited.is_none() {
            self.awaited = self
                .handle
                .shared
                .progress
                .awaited()
                .map(|ticket| (ticket, self.staging.ring.len()));
        }
        if self.tasks.is_empty() {
            self.gather(link);
        }
        if !self.tasks.is_empty() {
            self.commit(link)?;
        }
        Ok(())
    }

    /// Releases the callers whose tasks are all committed.
    pub(super) fn confirm(&mut self) {
        if let Some((ticket, _)) = self.awaited.take_if(|(_, ahead)| *ahead == 0) {
            self.handle.shared.progress.reach(ticket);
        }
    }

    fn gather(&mut self, link: &Link<T>) {
        let mut bytes = 0;
        while self.tasks.len() < GROUP_TASKS
            && bytes < GROUP_BYTES
            && let Some(staged) = self.staging.ring.pop()
        {
            if let Some((_, ahead)) = &mut self.awaited {
                *ahead = ahead.saturating_sub(1);
            }
            let record = match self.record_of(&staged) {
                Ok(record) => record,
                Err(cause) => {
                    self.lose(staged, &cause, link);
                    continue;
                }
            };
            bytes += record.key.len() + record.body.len();
            self.records.push(record);
            self.tasks.push(staged);
        }
    }

    fn record_of(&mut self, staged: &Staged<T>) -> Result<Record, String> {
        let Staged {
            ref task,
            options,
            length,
            ref returned,
        } = *staged;
        let body = codec::encode(task, options, length, self.schema, self.staging.encoding)?;
        let delay = options
            .get_at()
            .and_then(|at| at.checked_duration_since(Instant::now()));
        let level = options.get_priority();
        let (priority, arrival) = match returned.as_deref() {
            None => (level, delay.map_or(Arrival::Ready, Arrival::After)),
            Some(Returned::Ahead) => (level | AHEAD, Arrival::Ready),
            Some(Returned::Dead(error)) => {
                let error = error.clone();
                (level, Arrival::Dead { attempts: 1, error })
            }
        };
        Ok(Record {
            key: self.keys.next(task, &self.handle.shared),
            body,
            serial: self.is_serial,
            priority,
            arrival,
        })
    }

    fn commit(&mut self, link: &Link<T>) -> Result<(), Error> {
        let shared = &self.handle.shared;
        let added = self.handle.with(|store| {
            let mut added = store.append(&self.records)?;
            if added.len() != self.records.len() {
                let message = format!(
                    "`Store::append` answered for {} of {} records",
                    added.len(),
                    self.records.len()
                );
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            if !self.keys.can_repeat() {
                added.fill(true);
            }
            for (staged, &added) in self.tasks.iter().zip(&added) {
                shared.counts.stored.add(added.into());
                shared.backlog.unstage(cost(staged.length), added);
            }
            let records = self.records.iter().zip(&added).filter(|(_, added)| **added);
            let letters = records.filter_map(|(record, _)| dead_letter(record, store));
            letters.for_each(|letter| shared.dead.push(letter));
            Ok(added)
        })?;
        self.committed_at = Instant::now();
        for record in self.records.drain(..) {
            if let Arrival::After(delay) = record.arrival {
                self.longest_delay = self.longest_delay.max(Some(delay));
            }
        }
        for (Staged { task, .. }, added) in self.tasks.drain(..).zip(added) {
            if added {
                shared.guard(|| drop(task));
            } else {
                shared.counts.duplicates.add(1);
                link.lose(task, Loss::Duplicate);
            }
        }
        Ok(())
    }

    /// Reports every task that is still here as lost, and releases all waiters for good.
    pub(super) fn close(&mut self, cause: &str, link: &Link<T>) {
        self.staging.seal();
        let group = std::mem::take(&mut self.tasks);
        for staged in group
            .into_iter()
            .chain(std::iter::from_fn(|| self.staging.ring.pop()))
        {
            self.lose(staged, cause, link);
        }
        self.handle.shared.progress.reach(u64::MAX);
    }

    fn lose(&self, staged: Staged<T>, cause: &str, link: &Link<T>) {
        // In this order, so that a waiter who finds nothing staged also finds the loss.
        self.handle.shared.progress.record_loss(cause);
        self.handle
            .shared
            .backlog
            .unstage(cost(staged.length), false);
        link.lose(staged.task, Loss::SpillFailed);
    }
}

/// The dead letter that `record` has just become. A store may make it pending instead, and then it
/// is reported when it has failed again.
fn dead_letter(record: &Record, store: &mut dyn Store) -> Option<DeadLetter> {
    let Arrival::Dead { attempts, error } = &record.arrival else {
        return None;
    };
    let is_pending = matches!(store.state(&record.key), Ok(KeyState::Pending { .. }));
    (!is_pending).then(|| DeadLetter::new(&record.key, *attempts, error))
}
