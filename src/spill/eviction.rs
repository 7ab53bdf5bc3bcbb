//! `drop_oldest`: keeps the store within its quota by giving up the oldest pending tasks.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::Schema;
use super::flight::News;
use super::inbox::Claimed;
use super::outflow::Outflow;
use super::store::AHEAD;
use super::{Error, Handle, Usage, backlog};
use crate::Loss;
use crate::policy::Link;

/// The most records that one call of the store gives up.
const PAGE: u64 = 8192;

pub(super) struct Eviction<T> {
    pub(super) handle: Handle,
    pub(super) schema: Arc<Schema<T>>,
    pub(super) quota: u64,
    /// Whether the pool's queue is mostly stored tasks, and so worth a search.
    pub(super) owns_queue: bool,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Eviction<T> {
    pub(super) fn make_room(&self, outflow: &mut Outflow, link: &Link<T>) -> Result<(), Error> {
        loop {
            outflow.settle()?;
            let usage = self.handle.usage()?;
            let excess = backlog::stored(usage).saturating_sub(self.quota);
            if excess == 0 || !self.evict(excess, usage, outflow, link)? {
                return Ok(());
            }
        }
    }

    /// Gives up records towards `excess`, and says whether there were any. Within a priority, the
    /// oldest are in the pool's queue, the next in the inbox, and the rest in the store.
    fn evict(
        &self,
        mut excess: u64,
        usage: Usage,
        outflow: &mut Outflow,
        link: &Link<T>,
    ) -> Result<bool, Error> {
        let mut waiting = self.handle.shared.inbox.lock();
        let queued = || self.owns_queue.then(|| link.lowest_queued())?;
        let (mut seized, mut found) = (VecDeque::<Claimed>::new(), false);
        let has_lowest = queued() == Some(0) || waiting.lowest_priority() == Some(0);
        if !has_lowest {
            let average = backlog::stored(usage) / (usage.pending + usage.dead).max(1);
            let count = excess.div_ceil(average.max(1)).min(PAGE);
            seized = self.seize_lowest(count as usize, outflow)?.into();
        }
        // Past this priority, the store may have a lower one than the others do.
        let most = match seized.front() {
            Some(first) => first.rank.priority.0,
            None if has_lowest => 0,
            None => u8::MAX,
        };
        while excess > 0 {
            let (claimed, stored) = (waiting.lowest_priority(), seized.front().map(|_| most));
            let Some(level) = [queued(), claimed, stored]
                .into_iter()
                .flatten()
                .min()
                .filter(|&level| level <= most)
            else {
                break;
            };
            let freed = if queued() == Some(level) && link.evict_queued(level) {
                outflow.read_news()
            } else if let Some(oldest) = waiting
                .take(|other| other == level)
                .or_else(|| seized.pop_front())
            {
                outflow.end(&oldest, self.give_up(&oldest, link))
            } else {
                0
            };
            (excess, found) = (excess.saturating_sub(freed), true);
            if stored.is_some() && seized.is_empty() {
                break;
            }
        }
        for spared in seized {
            outflow.end(&spared, News::Released);
        }
        Ok(found)
    }

    /// The oldest records of the lowest level. A store takes those that are filed [`AHEAD`] for the
    /// most important, though they are only the oldest of their level.
    fn seize_lowest(&self, count: usize, outflow: &mut Outflow) -> Result<Vec<Claimed>, Error> {
        if self.owns_queue {
            return outflow.seize(0, count);
        }
        let mut lowest = outflow.seize(AHEAD, count)?;
        let mut other = outflow.seize(0, count);
        let level = |page: &[Claimed]| page.first().map_or(u8::MAX, |first| first.rank.priority.0);
        if let Ok(other) = other.as_mut()
            && level(other) < level(&lowest)
        {
            std::mem::swap(&mut lowest, other);
        }
        // Every record that is not returned must be released, even after an error.
        let spared = other.as_ref().unwrap_or(&lowest);
        (spared.iter()).for_each(|record| _ = outflow.end(record, News::Released));
        other.map(|_| lowest)
    }

    /// The loss is reported before the record is deleted, so that a crash between cannot hide it.
    fn give_up(&self, record: &Claimed, link: &Link<T>) -> News {
        match self.schema.read_body(&record.delivery.record.body) {
            Ok(task) => {
                link.lose(task, Loss::Evicted);
                News::Dropped
            }
            // `on_loss` cannot be given it.
            Err(error) => News::Dead(error),
        }
    }
}
