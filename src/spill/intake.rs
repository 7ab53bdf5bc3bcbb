//! The way into the store: from the staging ring, in groups.

use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use serde::Serialize;

use super::backlog::cost;
use super::store::Record;
use super::{Error, ErrorKind, Handle, codec, unique_name};
use crate::policy::Link;
use crate::{Loss, Options};

/// A group is committed when the ring runs dry, or when it reaches either of these.
const GROUP_TASKS: usize = 8192;
const GROUP_BYTES: usize = 4 << 20;

pub(super) type KeyFn<T> = Box<dyn Fn(&T) -> String + Send + Sync>;

/// A place in the staging ring.
pub(super) struct Staged<T> {
    pub(super) task: T,
    pub(super) options: Options,
    /// The length of its encoding, as the submitter measured it.
    pub(super) length: usize,
}

pub(super) struct Intake<T> {
    handle: Handle,
    staging: Arc<ArrayQueue<Staged<T>>>,
    key: KeyFn<T>,
    /// The group being committed. It is kept, and tried again, while the store fails.
    records: Vec<Record>,
    tasks: Vec<Staged<T>>,
    /// A ticket that callers wait for, and how many more tasks must leave the ring to reach it.
    awaited: Option<(u64, usize)>,
}

impl<T: Serialize + Send + 'static> Intake<T> {
    pub(super) fn new(handle: Handle, staging: Arc<ArrayQueue<Staged<T>>>, key: KeyFn<T>) -> Self {
        Self {
            handle,
            staging,
            key,
            records: Vec::new(),
            tasks: Vec::new(),
            awaited: None,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.tasks.is_empty()
            && self.staging.is_empty()
            && self.handle.shared.progress.awaited().is_none()
    }

    /// Commits one group.
    pub(super) fn step(&mut self, link: &Link<T>) -> Result<(), Error> {
        if self.awaited.is_none() {
            self.awaited = self
                .handle
                .shared
                .progress
                .awaited()
                .map(|ticket| (ticket, self.staging.len()));
        }
        if self.tasks.is_empty() {
            self.gather(link);
        }
        if !self.tasks.is_empty() {
            self.commit(link)?;
        }
        if let Some((ticket, _)) = self.awaited.take_if(|(_, ahead)| *ahead == 0) {
            self.handle.shared.progress.reach(ticket);
        }
        Ok(())
    }

    fn gather(&mut self, link: &Link<T>) {
        let mut bytes = 0;
        while self.tasks.len() < GROUP_TASKS
            && bytes < GROUP_BYTES
            && let Some(staged) = self.staging.pop()
        {
            if let Some((_, ahead)) = &mut self.awaited {
                *ahead = ahead.saturating_sub(1);
            }
            let Some(body) = codec::encode(&staged.task, staged.options, staged.length) else {
                self.lose(staged, "it could not be serialised", link);
                continue;
            };
            // Without its key a task cannot be told from a duplicate, but it can still be kept.
            let key = self.handle.shared.guard(|| (self.key)(&staged.task));
            let key = key.unwrap_or_else(|| format!("unkeyed-{}", unique_name()));
            bytes += key.len() + body.len();
            self.records.push(Record { key, body });
            self.tasks.push(staged);
        }
    }

    fn commit(&mut self, link: &Link<T>) -> Result<(), Error> {
        let Handle { shared, store } = &self.handle;
        let added = store.with(|store| {
            let added = store.append(&self.records)?;
            if added.len() != self.records.len() {
                let message = format!(
                    "`Store::append` answered for {} of {} records",
                    added.len(),
                    self.records.len()
                );
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            for (staged, &added) in self.tasks.iter().zip(&added) {
                shared.counts.stored.add(added.into());
                shared.backlog.unstage(cost(staged.length), added);
            }
            Ok(added)
        })?;
        self.records.clear();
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
        let group = std::mem::take(&mut self.tasks);
        for staged in group
            .into_iter()
            .chain(std::iter::from_fn(|| self.staging.pop()))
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
