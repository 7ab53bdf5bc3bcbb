//! The submitter's side of the spill: a bounded ring of tasks that wait for the writer.

use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use serde::Serialize;

use super::settings::Settings;
use super::shared::Shared;
use super::{Encoding, backlog, codec};
use crate::policy::{Pending, Room, Verdict};
use crate::{BuildError, Options, Reason};

/// A waiter tries again at least this often. A try can fail on room that another submitter has
/// reserved and then gives back, which the writer never hears of.
const RECHECK: Duration = Duration::from_millis(50);

/// A place in the staging ring.
pub(super) struct Staged<T> {
    pub(super) task: T,
    pub(super) options: Options,
    /// The length of its payload, as the submitter measured it.
    pub(super) length: usize,
    /// It is boxed to keep the ring small.
    pub(super) returned: Option<Box<Returned>>,
}

/// Where a task that a sink failed on goes, if not to the back.
pub(super) enum Returned {
    /// Before the backlog, which is younger.
    Ahead,
    /// To the dead letters, with this error.
    Dead(String),
}

/// A slot of an `ArrayQueue` also holds a stamp.
pub(super) type Slot<T> = (usize, Staged<T>);

pub(super) struct Staging<T> {
    pub(super) ring: ArrayQueue<Staged<T>>,
    pub(super) encoding: Encoding,
    shared: Arc<Shared>,
    max_task_size: usize,
    quota: u64,
    /// What staged and stored tasks may add up to before a submit is refused.
    limit: u64,
    bytes: u64,
    /// Whether the writer has gone. It guards `keep`, which can be called after the pool has closed.
    is_sealed: Mutex<bool>,
}

impl<T: Serialize> Staging<T> {
    pub(super) fn new(settings: &Settings, shared: Arc<Shared>) -> Result<Self, BuildError> {
        // `ArrayQueue::new` would abort.
        if Vec::<Slot<T>>::new()
            .try_reserve_exact(settings.staging)
            .is_err()
        {
            let slot = size_of::<Slot<T>>();
            let problem = format!("there is no memory for a ring of that many {slot}-byte slots");
            return Err(BuildError::new("staging", settings.staging, problem));
        }
        Ok(Self {
            ring: ArrayQueue::new(settings.staging),
            encoding: settings.encoding,
            shared,
            max_task_size: settings.max_task_size,
            quota: settings.quota,
            limit: if settings.drop_oldest {
                u64::MAX
            } else {
                settings.quota
            },
            bytes: settings.staging_bytes(),
            is_sealed: Mutex::new(false),
        })
    }

    /// Stages the task, or hands it back and counts that.
    #[inline]
    pub(super) fn offer<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        let verdict = match codec::measure(task.task(), self.encoding) {
            None => Err(task.because(Reason::SpillFailed)),
            Some(length) if length > self.max_task_size => Err(task.because(Reason::TooLarge)),
            Some(length) => self.push(task, length),
        };
        if let Err(task) = &verdict
            && task.reason() != Reason::Closing
        {
            self.shared.counts.refused.add(1);
        }
        verdict
    }

    #[inline]
    fn push<'a>(&self, task: Pending<'a, T>, length: usize) -> Verdict<'a, T> {
        let options = task.options();
        let staged = |task| Staged {
            task,
            options,
            length,
            returned: None,
        };
        task.store(|task| self.stage(staged(task)))
    }

    #[inline]
    fn stage(&self, staged: Staged<T>) -> Result<(), (T, Reason)> {
        let Shared {
            backlog, parker, ..
        } = &*self.shared;
        let cost = backlog::cost(staged.length);
        if cost > self.quota {
            return Err((staged.task, Reason::SpillFull));
        }
        if let Err(reason) = backlog.reserve(cost, self.limit, self.bytes) {
            return Err((staged.task, reason));
        }
        if let Err(staged) = self.ring.push(staged) {
            backlog.cancel(cost);
            return Err((staged.task, Reason::SpillFull));
        }
        parker.unpark();
        Ok(())
    }

    /// Stages a task that a sink failed on, or hands it back and counts that.
    pub(super) fn keep(
        &self,
        task: T,
        options: Options,
        returned: Option<Returned>,
    ) -> Result<(), T> {
        let length = codec::measure(&task, self.encoding);
        let returned = returned.map(Box::new);
        let is_sealed = self
            .is_sealed
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        match length.filter(|&length| length <= self.max_task_size && !*is_sealed) {
            Some(length) => (self.stage(Staged {
                task,
                options,
                length,
                returned,
            }))
            .map_err(|(task, _)| task),
            None => Err(task),
        }
        .inspect_err(|_| self.shared.counts.refused.add(1))
    }

    /// Has `keep` hand every later task back.
    pub(super) fn seal(&self) {
        *self
            .is_sealed
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = true;
    }
}

impl<T: Serialize + Send> Room<T> for Staging<T> {
    fn wake_on_room(&self, task: &T, waker: &Waker) -> bool {
        let length = codec::measure(task, self.encoding);
        let can_fit = length.is_some_and(|length| backlog::cost(length) <= self.quota);
        if can_fit {
            self.shared.progress.wake_after_pass(waker);
        }
        can_fit
    }

    fn wait<'a>(&self, mut task: Pending<'a, T>, timeout: Duration) -> Verdict<'a, T> {
        let progress = &self.shared.progress;
        let can_fit = |&length: &usize| backlog::cost(length) <= self.quota;
        let length = codec::measure(task.task(), self.encoding).filter(can_fit);
        let Some(length) = length.filter(|_| !self.shared.is_own_thread()) else {
            return Err(task);
        };
        let start = Instant::now();
        loop {
            let seen = progress.passes();
            task = match self.push(task, length) {
                Err(task) if task.reason() == Reason::SpillFull => task,
                verdict => return verdict,
            };
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                return Err(task);
            }
            progress.await_pass(seen, left.min(RECHECK));
        }
    }
}
